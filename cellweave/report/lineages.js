"use strict";
// Lineage trees. A lineage is a list of rows of `arrays.tracks`, each mother before her daughters.

const LINEAGES_A_PAGE = 20;

// The largest first.
function listLineages() {
  const lineages = new Map(), { lineage, first, last } = arrays.tracks;
  lineage.forEach((id, row) => (lineages.get(id) ?? lineages.set(id, []).get(id)).push(row));
  const length = ([root]) => last[root] - first[root];
  return [...lineages.values()].sort((a, b) => b.length - a.length || length(b) - length(a));
}

function layOutTrees(rows) {
  const tracks = new Map(), roots = [];
  for (const row of rows) {
    const [id, parent, first, last, probability] =
      ["id", "parent", "first", "last", "probability"].map((name) => arrays.tracks[name][row]);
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
  return all;
}

// A click on a track calls `choose` with its id. The track `marked` is drawn wide.
function treeFigure(rows, height, choose, marked = null) {
  const tracks = layOutTrees(rows), column = (value) => tracks.map(value), number = (k) => facts.frames[k].number;
  const figure = makeFigure({
    height, tools: "xpan,box_zoom,reset,save", toolbar_location: "right", y_axis_label: "frame", x_axis_type: null,
    y_range: new Bokeh.DataRange1d({ flipped: true, range_padding: 0.04 }),
    x_range: new Bokeh.DataRange1d({ range_padding: 1, range_padding_units: "absolute" }),
  });
  labelFrames(figure.yaxes[0], range(0, facts.frames.length));
  // A frame is a band around its number, so a track of one frame has a length.
  const source = dataSource({
    id: column((t) => `${t.id}`), frames: column((t) => `${number(t.first)} to ${number(t.last)}`),
    probability: column((t) => (Number.isNaN(t.probability) ? "none: it has no link" : t.probability.toFixed(3))),
    colour: column((t) => probabilityColour(t.probability)), width: column((t) => (t.id === marked ? 7 : 2.5)),
    x: column((t) => t.x), motherX: column((t) => (t.mother ?? t).x),
    top: column((t) => (t.mother ? t.mother.last + 0.5 : t.first - 0.5)), bottom: column((t) => t.last + 0.5),
  });
  figure.segment({ x0: field("motherX"), x1: field("x"), y0: field("top"), y1: field("top"), color: colour("bridged"), source });
  const lines = figure.segment({
    x0: field("x"), x1: field("x"), y0: field("top"), y1: field("bottom"), color: field("colour"), line_width: field("width"), source,
  });
  addHover(figure, [lines], [["track", "@id"], ["frames", "@frames"], ["lowest probability", "@probability"]]);
  figure.on_event("tap", {
    execute: ({ x, y }) => {
      const hit = tracks.find((t, k) => Math.abs(t.x - x) < 0.25 && source.data.top[k] <= y && y <= t.last + 0.5);
      if (hit) choose(hit.id);
    },
  });
  return figure;
}

function fillLineages(lineages, choose) {
  byId("lineage-section").hidden = false;
  byId("lineage-pages").append(paged(lineages.length, LINEAGES_A_PAGE, (shown) => {
    replaceFigure("lineages", treeFigure(shown.flatMap((k) => lineages[k]), 420, choose));
    return "";
  }));
}
