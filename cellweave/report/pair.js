"use strict";
// The two overlays of a pair. Only a sample of the cells in view is drawn; zooming in fills in the rest.

const MOST_DRAWN = 2500;
const CONTINUES = 1, CONTINUED = 2;

// Two frames, the tracks that join them directly or through the frames between, and their alignment.
function makePair(cells, origin, first, second) {
  const sides = [[first, CONTINUES], [second, CONTINUED]].map(([frame, flag]) => {
    const part = (values) => values.subarray(cells.start[frame], cells.start[frame + 1]);
    const shifted = (axis) => new Float64Array(part(cells[axis])).map((value) => value + origin[axis]);
    const label = part(cells.label), flags = part(cells.flags);
    return {
      points: { x: shifted("x"), y: shifted("y") }, label, linked: new Uint8Array(label.length),
      elsewhere: (row) => flags[row] & flag,
    };
  });
  const links = { source: [], target: [], probability: [] };
  for (let target = 0; target < sides[1].label.length; target++) {
    let row = cells.start[second] + target, lowest = 1000;
    for (; row >= cells.start[first + 1]; row = cells.previous[row]) lowest = Math.min(lowest, cells.probability[row]);
    const source = row - cells.start[first];
    if (source < 0) continue;
    links.source.push(source), links.target.push(target), links.probability.push(lowest / 1000);
    sides[0].linked[source] = sides[1].linked[target] = 1;
  }
  const [earlier, later] = sides;
  const { pose, moved, tears } = alignPair(earlier.points, links.source, takePoints(later.points, links.target));
  const regions = unlinkedRegions([{ ...earlier, points: moved }, later]);
  return { earlier, later, links, pose, moved, tears, regions };
}

// By a hash of the row, so that a row that is drawn stays drawn on zooming in.
const thin = (rows, share) => rows.filter((row) => Math.imul(row, 0x9e3779b1) >>> 0 < 2 ** 32 * share);

// Up to about `most` of the rows that pass `test`.
function sampleRows(count, most, test) {
  const rows = [];
  for (let row = 0; row < count; row++) if (test(row)) rows.push(row);
  return rows.length <= most ? rows : thin(rows, most / rows.length);
}

// A figure with equal scales and y downward. `fill` gives the data of each layer for the part in view.
class Overlay {
  constructor(id, fill) {
    const zoom = new Bokeh.WheelZoomTool({ modifiers: { ctrl: true }, zoom_on_axis: false });
    this.figure = makeFigure({
      height: 580, x_range: [0, 1], y_range: [1, 0], toolbar_location: "right", outline_line_color: colour("rule"),
      tools: ["pan", new Bokeh.BoxZoomTool({ match_aspect: true }), zoom, "zoom_in", "zoom_out", "reset", "save"],
      min_border_left: 56, reset_policy: "event_only",
    });
    this.figure.toolbar.active_scroll = zoom;
    this.figure.on_event("reset", { execute: () => this.frame(this.whole) });
    Object.assign(this, { id, fill, layers: {} });
    for (const { properties } of [this.figure.x_range, this.figure.y_range]) {
      properties.start.change.connect(() => {
        clearTimeout(this.timer);
        this.timer = setTimeout(() => this.draw(), 120);
      });
    }
  }

  add(name, glyph, style) {
    const source = (this.layers[name] ??= dataSource({}));
    for (const key of Object.values(style)) if (key?.field) source.data[key.field] = [];
    return this.figure[glyph]({ ...style, source });
  }

  async show() {
    this.view = await Bokeh.Plotting.show(this.figure, `#${this.id}`);
    await this.view.ready;
    // A new width would stretch the picture.
    this.figure.properties.inner_width.change.connect(() => this.whole && this.frame(this.whole));
  }

  frame({ left, right, top, bottom }) {
    const { width, height } = this.view.frame.bbox, x = (left + right) / 2, y = (top + bottom) / 2;
    const half = 0.52 * Math.max((right - left) / width, (bottom - top) / height) || 0.01;
    this.figure.x_range.setv({ start: x - half * width, end: x + half * width });
    this.figure.y_range.setv({ start: y + half * height, end: y - half * height });
    this.draw();
  }

  draw() {
    clearTimeout(this.timer);
    const { start: left, end: right } = this.figure.x_range, { start: bottom, end: top } = this.figure.y_range;
    const sees = ({ x, y }, row) => x[row] >= left && x[row] <= right && y[row] >= top && y[row] <= bottom;
    for (const [name, data] of Object.entries(this.fill(sees, right - left))) this.layers[name].data = data;
  }
}

class PairView {
  constructor(facts) {
    this.facts = facts;
    this.before = new Overlay("before", (sees, width) => this.fillBefore(sees, width));
    this.after = new Overlay("after", (sees) => this.fillAfter(sees));
    const at = { x: field("x"), y: field("y") }, dot = { ...at, size: field("size") };
    const line = { x0: field("x"), y0: field("y"), x1: field("x1"), y1: field("y1"), color: field("colour") };
    const { before, after } = this;

    before.add("links", "segment", { ...line, line_alpha: 0.55 });
    const cells = ["earlier", "later"].map((side) =>
      before.add(side, "scatter", { ...dot, fill_color: colour(side), fill_alpha: 0.75, line_color: null }));
    addHover(before.figure, cells, [["label", "@label"], ["x, y", "@x{0.[00]}, @y{0.[00]}"]]);

    after.add("regions", "rect", { ...at, width: field("side"), height: field("side"), color: colour("patch") });
    after.add("links", "scatter", {
      x: field("x1"), y: field("y1"), size: field("ring"), fill_color: null, line_color: colour("faint"), line_alpha: 0.5,
    });
    after.add("links", "segment", { ...line, line_width: 1.5 });
    const links = after.add("links", "scatter", { ...dot, fill_color: field("colour"), line_color: null });
    const lone = after.add("lone", "scatter", { ...dot, marker: field("marker"), color: field("colour"), line_width: 1.3 });
    after.add("tears", "scatter", { ...at, marker: "diamond", size: 10, fill_color: colour("tear"), fill_alpha: 0.8, line_color: null });
    after.add("chosen", "scatter", { ...at, size: 90, fill_color: null, line_color: colour("ink"), line_dash: "dashed" });
    addHover(after.figure, [links], [["labels", "@label"], ["probability", "@probability{0.000}"]]);
    addHover(after.figure, [lone], [["label", "@label"]]);
  }

  show() {
    return Promise.all([this.before.show(), this.after.show()]);
  }

  // With `targetLabel`, closes in on that cell's link.
  open(pair, targetLabel) {
    const { earlier, later, links, moved } = (this.pair = pair);
    this.before.whole = boundsOf(earlier.points, later.points);
    this.after.whole = boundsOf(moved, later.points);
    const link = targetLabel ? links.target.findIndex((row) => `${later.label[row]}` === targetLabel) : -1;
    this.chosen = { x: [], y: [] };
    if (link < 0) return [this.before, this.after].forEach((overlay) => overlay.frame(overlay.whole));
    const source = takePoints(moved, [links.source[link]]), target = takePoints(later.points, [links.target[link]]);
    const { left, right, top, bottom } = boundsOf(source, target);
    this.chosen = { x: [(left + right) / 2], y: [(top + bottom) / 2] };
    const margin = 2 * fineBins(later.points).side;
    const box = { left: left - margin, right: right + margin, top: top - margin, bottom: bottom + margin };
    this.before.frame(box), this.after.frame(box);
  }

  fillBefore(sees, width) {
    const { earlier, later, links } = this.pair, layers = {};
    for (const [name, { points, label }] of Object.entries({ earlier, later })) {
      const rows = sampleRows(label.length, MOST_DRAWN, (row) => sees(points, row)), size = dotSize(rows.length);
      layers[name] = { ...takePoints(points, rows), label: rows.map((row) => `${label[row]}`), size: rows.map(() => size) };
    }
    // Long links would hide the cells, so they get about ten widths of ink in all.
    const length = typical(links.source.length, (k) =>
      Math.hypot(...["x", "y"].map((axis) => earlier.points[axis][links.source[k]] - later.points[axis][links.target[k]])));
    const most = Math.min(MOST_DRAWN, 5 + (length < width / 25 ? MOST_DRAWN : (10 * width) / length));
    const rows = sampleRows(links.source.length, most, (k) => sees(later.points, links.target[k]));
    return { ...layers, links: this.linkLayer(rows, earlier.points) };
  }

  fillAfter(sees) {
    const { earlier, later, links, moved, tears, regions } = this.pair, count = links.source.length;
    const inView = (k) => sees(later.points, links.target[k]) || sees(moved, links.source[k]);
    const doubtful = (k) => links.probability[k] < this.facts.doubtfulBelow;
    // Sampled as one, so that the picture shows the true share of each kind. Doubtful links go on top.
    const kinds = [
      [count, inView],
      [earlier.label.length, (row) => !earlier.linked[row] && sees(moved, row)],
      [later.label.length, (row) => !later.linked[row] && sees(later.points, row)],
    ].map(([length, test]) => sampleRows(length, Infinity, test));
    const seen = kinds.reduce((sum, rows) => sum + rows.length, 0), share = Math.min((2 * MOST_DRAWN) / seen, 1);
    const [rows, ...unlinked] = kinds.map((all) => thin(all, share));
    const size = dotSize(seen * share), lone = { x: [], y: [], label: [], marker: [], colour: [], size: [] };
    [[earlier, moved, "x", colour("earlier")], [later, later.points, "cross", colour("later")]].forEach(
      ([side, points, marker, ink], k) => {
        const grey = colour("bridged");
        for (const row of unlinked[k]) {
          const skips = side.elsewhere(row);
          lone.x.push(points.x[row]), lone.y.push(points.y[row]), lone.label.push(`${side.label[row]}`);
          lone.marker.push(skips ? "circle" : marker), lone.colour.push(skips ? grey : ink);
          lone.size.push(skips ? size * 0.6 : size * 1.4);
        }
      });
    this.onDraw(share);
    const marks = this.facts.timelapse ? [] : sampleRows(tears.x.length, 400, (k) => sees(tears, k));
    return {
      links: this.linkLayer(rows.sort((a, b) => doubtful(a) - doubtful(b)), moved, size),
      lone, regions, tears: takePoints(tears, marks), chosen: this.chosen,
    };
  }

  linkLayer(rows, sourcePoints, size = 0) {
    const { earlier, later, links } = this.pair;
    const [source, target, probability] = [links.source, links.target, links.probability].map((all) => rows.map((k) => all[k]));
    const { x: x1, y: y1 } = takePoints(later.points, target);
    return {
      ...takePoints(sourcePoints, source), x1, y1, probability, colour: probability.map(probabilityColour),
      label: rows.map((_, k) => `${earlier.label[source[k]]} → ${later.label[target[k]]}`),
      size: rows.map(() => size), ring: rows.map(() => size * 1.5),
    };
  }
}

const dotSize = (count) => Math.min(10, Math.max(3, 170 / Math.sqrt(count + 1)));
