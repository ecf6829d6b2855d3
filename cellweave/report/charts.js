"use strict";
// The page's style of Bokeh figure, and the charts of the whole run.

const field = (name) => ({ field: name });
const dataSource = (data) => new Bokeh.ColumnDataSource({ data });
const BAR = "#7f9fdb";

const STOPS = [[0, "lowest"], [50, "low"], [87, "middle"], [100, "high"]];
// One colour for each hundredth of probability.
const RAMP = range(0, 101).map((percent) => {
  const next = Math.max(STOPS.findIndex(([at]) => at >= percent), 1), [[begin, from], [end, to]] = STOPS.slice(next - 1);
  const part = (percent - begin) / (end - begin);
  const channel = (name, k) => parseInt(colour(name).slice(1 + 2 * k, 3 + 2 * k), 16);
  return `rgb(${[0, 1, 2].map((k) => Math.round(channel(from, k) * (1 - part) + channel(to, k) * part))})`;
});
const probabilityColour = (probability) => RAMP[Math.round(probability * 100)] ?? colour("faint");

function makeFigure(options) {
  const figure = Bokeh.Plotting.figure({
    sizing_mode: "stretch_width", tools: [], toolbar_location: null, outline_line_color: null, ...options,
  });
  figure.toolbar.logo = null;
  for (const axis of [...figure.xaxes, ...figure.yaxes]) {
    axis.setv({
      axis_line_color: null, minor_tick_line_color: null, major_tick_line_color: colour("rule"),
      major_label_text_color: colour("faint"), axis_label_text_color: colour("faint"),
      axis_label_text_font_style: "normal", major_label_policy: new Bokeh.NoOverlap({ min_distance: 10 }),
    });
  }
  for (const grid of [...figure.xgrids, ...figure.ygrids]) grid.grid_line_color = "#f0f2f5";
  return figure;
}

// For an axis along which frames are counted from 0. `name` gives the label of each.
function labelFrames(axis, frames, name = (k) => facts.frames[k].number) {
  const ticks = frames.filter((_, k) => k % Math.ceil(frames.length / 16) === 0);
  axis.setv({
    ticker: new Bokeh.FixedTicker({ ticks }), major_label_overrides: new Map(ticks.map((k) => [k, name(k)])),
  });
}

// Draws a figure in place of the last one that was drawn there.
const drawnIn = new Map();
function replaceFigure(id, figure) {
  const drawn = Promise.resolve(drawnIn.get(id)).then((last) => {
    last?.remove();
    byId(id).replaceChildren();
    return figure && Bokeh.Plotting.show(figure, `#${id}`);
  });
  drawnIn.set(id, drawn);
  return drawn;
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
function drawShares(choose) {
  const { shares: pairs, frames } = facts;
  const figure = makeFigure({ height: 120, y_range: [0, 100], x_range: [-0.6, pairs.length - 0.4] });
  const name = (k) => `${frames[k].number} → ${frames[k + 1].number}`;
  labelFrames(figure.xaxes[0], range(0, pairs.length), name);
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
  const data = { x: counts.map((_, k) => k + 1), top: counts, colour: counts.map(() => BAR) };
  addBars(figure, data, 0.85, 0, [["frames", "@x"], ["tracks", "@top{0,0}"]]);
  return Bokeh.Plotting.show(figure, "#lengths");
}

function drawCounts() {
  const { frames } = facts, y = frames.map((frame) => frame.cells);
  const figure = makeFigure({
    height: 200, x_axis_label: "frame", y_axis_label: "cells", y_range: [0, 1.08 * y.reduce((a, b) => Math.max(a, b), 1)],
  });
  labelFrames(figure.xaxes[0], range(0, frames.length));
  const source = dataSource({ x: range(0, frames.length), y, frame: frames.map((frame) => frame.number) });
  const line = figure.line({ x: field("x"), y: field("y"), source, line_color: colour("earlier"), line_width: 2 });
  addHover(figure, [line], [["frame", "@frame"], ["cells", "@y{0,0}"]]);
  return replaceFigure("counts", figure);
}

// `id` is "speeds" or "cycles".
function drawMotion(id, { counts, edges, median, unit }, noun) {
  const total = counts.reduce((sum, count) => sum + count, 0);
  byId(id).parentElement.hidden = false;
  byId(`${id}-note`).textContent = total
    ? `${plural(total, noun)}; the median is ${Number(median.toPrecision(3))} ${unit}.`
    : `No ${noun} could be measured.`;
  if (!total) return null;
  const figure = makeFigure({ height: 200, x_axis_label: unit, y_axis_label: "tracks" }), width = edges[1] - edges[0];
  const data = { x: counts.map((_, k) => edges[k] + width / 2), top: counts, colour: counts.map(() => BAR) };
  figure.yaxes[0].ticker.min_interval = 1;
  addBars(figure, data, 0.9 * width, 0, [["about", "@x"], ["tracks", "@top{0,0}"]]);
  return replaceFigure(id, figure);
}

// A track's value in one column of the measures, frame by frame.
function traceFigure(rows, column) {
  const [x, y] = [rows.map(frameOf), rows.map((row) => valuesOf("measures", row)[column])];
  const figure = makeFigure({ height: 220, x_axis_label: "frame" });
  labelFrames(figure.xaxes[0], x);
  const at = { x: field("x"), y: field("y"), source: dataSource({ x, y, frame: rows.map(frameNumber) }), color: colour("earlier") };
  figure.line(at);
  addHover(figure, [figure.scatter({ ...at, size: 6 })], [["frame", "@frame"], ["value", "@y"]]);
  return figure;
}
