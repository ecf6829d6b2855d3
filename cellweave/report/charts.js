"use strict";
// The page's style of Bokeh figure, and the charts of the whole run.

const byId = (id) => document.getElementById(id);
const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
const field = (name) => ({ field: name });
const dataSource = (data) => new Bokeh.ColumnDataSource({ data });

// One colour for each hundredth of probability, as in the legend's ramp.
const RAMP = Array.from({ length: 101 }, (_, percent) => {
  const place = Math.max(percent - 50, 0) / 50;
  const [from, to, part] = place < 0.75 ? ["low", "middle", place / 0.75] : ["middle", "high", place * 4 - 3];
  const channel = (name, k) => parseInt(colour(name).slice(1 + 2 * k, 3 + 2 * k), 16);
  return `rgb(${[0, 1, 2].map((k) => Math.round(channel(from, k) * (1 - part) + channel(to, k) * part))})`;
});
const probabilityColour = (probability) => RAMP[Math.round(probability * 100)];

function makeFigure(options) {
  const figure = Bokeh.Plotting.figure({
    sizing_mode: "stretch_width", tools: [], toolbar_location: null, outline_line_color: null, ...options,
  });
  figure.toolbar.logo = null;
  for (const axis of [...figure.xaxes, ...figure.yaxes]) {
    axis.setv({
      axis_line_color: null, minor_tick_line_color: null, major_tick_line_color: colour("rule"),
      major_label_text_color: colour("faint"), axis_label_text_color: colour("faint"),
      axis_label_text_font_style: "normal",
    });
  }
  for (const grid of [...figure.xgrids, ...figure.ygrids]) grid.grid_line_color = "#f0f2f5";
  return figure;
}

function addHover(figure, renderers, tooltips) {
  figure.add_tools(new Bokeh.HoverTool({ renderers, tooltips, visible: false, limit: 3 }));
}

function addBars(figure, data, width, bottom, tooltips) {
  const source = dataSource(data);
  const bars = figure.vbar({
    x: field("x"), top: field("top"), bottom, width, fill_color: field("colour"), line_color: null, source,
  });
  addHover(figure, [bars], tooltips);
  return source;
}

// Returns a function that marks the pair in view.
function drawShares(facts, choose) {
  const { pairs, frames } = facts;
  const figure = makeFigure({ height: 120, y_range: [0, 100], x_range: [-0.6, pairs.length - 0.4] });
  const ticks = pairs.map((_, k) => k).filter((k) => k % Math.ceil(pairs.length / 16) === 0);
  const name = (k) => `${frames[k].number} → ${frames[k + 1].number}`;
  figure.xaxes[0].setv({
    ticker: new Bokeh.FixedTicker({ ticks }), major_label_overrides: new Map(ticks.map((k) => [k, name(k)])),
  });
  figure.yaxes[0].setv({
    ticker: new Bokeh.FixedTicker({ ticks: [0, 50, 100] }),
    formatter: new Bokeh.PrintfTickFormatter({ format: "%d%%" }),
  });
  figure.ygrids[0].ticker = figure.yaxes[0].ticker;
  const data = {
    x: pairs.map((_, k) => k), name: pairs.map((_, k) => name(k)), share: pairs.map((pair) => 100 * pair.share),
    top: pairs.map((pair) => Math.max(100 * pair.share, 3)),
  };
  const colours = (chosen) =>
    pairs.map((pair, k) => (!pair.linked ? colour("low") : k === chosen ? colour("earlier") : "#b3c6ea"));
  const tooltips = [["pair", "@name"], ["linked", "@share{0.0}%"]];
  const source = addBars(figure, { ...data, colour: colours(-1) }, 0.85, 0, tooltips);
  figure.on_event("tap", { execute: (event) => pairs[Math.round(event.x)] && choose(Math.round(event.x)) });
  const shown = Bokeh.Plotting.show(figure, "#shares");
  return { shown, mark: (chosen) => (source.data = { ...data, colour: colours(chosen) }) };
}

function drawHistogram(counts) {
  const figure = makeFigure({
    height: 190, x_range: [0, 1], y_axis_type: "log", y_range: [0.7, 2 * Math.max(...counts, 5)], y_axis_label: "links",
  });
  const x = counts.map((_, k) => (k + 0.5) / counts.length);
  const data = { x, count: counts, top: counts.map((n) => n || NaN), colour: x.map(probabilityColour) };
  addBars(figure, data, 0.9 / counts.length, 0.7, [["links", "@count{0,0}"]]);
  return Bokeh.Plotting.show(figure, "#histogram");
}

function drawLengths(counts) {
  const figure = makeFigure({ height: 200, x_axis_label: "frames in which the cell is seen", y_axis_label: "tracks" });
  figure.xaxes[0].ticker.min_interval = 1;
  const data = { x: counts.map((_, k) => k + 1), top: counts, colour: counts.map(() => "#7f9fdb") };
  addBars(figure, data, 0.85, 0, [["frames", "@x"], ["tracks", "@top{0,0}"]]);
  return Bokeh.Plotting.show(figure, "#lengths");
}

// Rows are [id, parent, first frame, last frame, probability], each mother before her daughters.
function drawLineages(rows) {
  const tracks = new Map(), roots = [];
  for (const [id, parent, first, last, probability] of rows) {
    const track = { id, first, last, probability, mother: tracks.get(parent), daughters: [] };
    (track.mother?.daughters ?? roots).push(track);
    tracks.set(id, track);
  }
  const all = [...tracks.values()];
  let leaves = 0;
  for (const stack = roots.reverse(); stack.length; ) {
    const track = stack.pop();
    leaves += track.mother ? 0 : 1;
    if (!track.daughters.length) track.x = leaves++;
    stack.push(...track.daughters);
  }
  for (const track of [...all].reverse()) track.x ??= (track.daughters[0].x + track.daughters.at(-1).x) / 2;

  const figure = makeFigure({
    height: 420, tools: "xpan,box_zoom,reset,save", toolbar_location: "right", y_axis_label: "frame",
    x_axis_type: null, y_range: new Bokeh.DataRange1d({ flipped: true, range_padding: 0.04 }),
    x_range: new Bokeh.DataRange1d({ range_padding: 0.02 }),
  });
  const column = (value) => all.map(value);
  const source = dataSource({
    id: column((t) => t.id), first: column((t) => t.first), last: column((t) => t.last),
    probability: column((t) => t.probability), colour: column((t) => probabilityColour(t.probability)),
    x: column((t) => t.x), motherX: column((t) => (t.mother ?? t).x), top: column((t) => t.mother?.last ?? t.first),
  });
  figure.segment({ x0: field("motherX"), x1: field("x"), y0: field("top"), y1: field("top"), color: colour("bridged"), source });
  const lines = figure.segment({
    x0: field("x"), x1: field("x"), y0: field("top"), y1: field("last"), color: field("colour"), line_width: 2, source,
  });
  addHover(figure, [lines], [["track", "@id{0}"], ["frames", "@first{0} to @last{0}"], ["lowest probability", "@probability"]]);
  return Bokeh.Plotting.show(figure, "#lineages");
}
