"use strict";
// The two overlays of a pair. Only a sample of the cells in view is drawn; zooming in fills in the rest.

const MOST_DRAWN = 2500;

// Two frames, the links between them, and where the earlier frame's cells lie after alignment.
function makePair(stored) {
  const { first, second, matrix: [across, down, shift], step } = stored;
  const [earlier, later] = [[first, CONTINUES], [second, CONTINUED]].map(([frame, flag]) => {
    const begin = cells.start[frame], part = (values) => values.subarray(begin, cells.start[frame + 1]);
    const shifted = (axis) => new Float64Array(part(cells[axis])).map((value) => value + facts.origin[axis]);
    const label = part(cells.label), flags = part(cells.flags);
    return {
      begin, points: { x: shifted("x"), y: shifted("y") }, label, linked: new Uint8Array(label.length),
      elsewhere: (row) => flags[row] & flag,
    };
  });
  const links = { source: [], target: [], probability: [] };
  for (let target = 0; target < later.label.length; target++) {
    const source = cells.previous[later.begin + target] - earlier.begin;
    if (source < 0 || source >= earlier.label.length) continue;
    links.source.push(source), links.target.push(target), links.probability.push(probabilityOf(later.begin + target));
    earlier.linked[source] = later.linked[target] = 1;
  }
  const [shifts, part, marks] = ["shifts", "part", "tears"].map((name) => stored[name] && arrays.pairs[name].subarray(...stored[name]));
  const moved = makePoints(earlier.label.length);
  moved.x.fill(NaN), moved.y.fill(NaN);
  for (let k = 0; k < shifts.length / 2; k++) {
    const row = part ? part[k] : k, x = earlier.points.x[row], y = earlier.points.y[row];
    moved.x[row] = across[0] * x + down[0] * y + shift[0] + step * shifts[2 * k];
    moved.y[row] = across[1] * x + down[1] * y + shift[1] + step * shifts[2 * k + 1];
  }
  const tears = { x: marks.filter((_, k) => k % 2 === 0), y: marks.filter((_, k) => k % 2) };
  const regions = second > first + 1 ? { x: [], y: [], side: [] } : unlinkedRegions([{ ...earlier, points: moved }, later]);
  return { ...stored, earlier, later, links, moved, tears, regions };
}

// By a hash of the row, so that a row that is drawn stays drawn on zooming in.
const thin = (rows, share) => rows.filter((row) => Math.imul(row, 0x9e3779b1) >>> 0 < 2 ** 32 * share);

// Up to about `most` of the rows that pass `test`.
function sampleRows(count, most, test) {
  const rows = [];
  for (let row = 0; row < count; row++) if (test(row)) rows.push(row);
  return rows.length <= most ? rows : thin(rows, most / rows.length);
}

class PairView {
  // A click on a linked cell calls `choose` with the link.
  constructor(choose) {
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
    after.add("tears", "scatter", { ...at, marker: "diamond", size: 10, fill_color: colour("tear"), fill_alpha: 0.8, line_color: null });
    after.add("links", "scatter", {
      x: field("x1"), y: field("y1"), size: field("ring"), fill_color: null, line_color: colour("faint"), line_alpha: 0.5,
    });
    after.add("links", "segment", { ...line, line_width: 1.5 });
    const links = after.add("links", "scatter", { ...dot, fill_color: field("colour"), line_color: null });
    const lone = after.add("lone", "scatter", { ...dot, marker: field("marker"), color: field("colour"), line_width: 1.3 });
    for (const overlay of [before, after]) {
      overlay.add("chosenLink", "segment", { ...line, color: colour("ink"), line_width: 1.5, line_dash: "dashed" });
      overlay.add("chosen", "scatter", { ...dot, fill_color: null, line_color: field("colour"), line_width: 2.5 });
    }
    after.figure.on_event("tap", {
      execute: ({ x, y }) => {
        const drawn = after.layers.links.data, { start, end } = after.figure.x_range;
        const distances = drawn.link.map((_, k) => Math.hypot(drawn.x[k] - x, drawn.y[k] - y)), least = Math.min(...distances);
        if (least < (8 * (end - start)) / after.size.width) choose(drawn.link[distances.indexOf(least)]);
      },
    });
    addHover(after.figure, [links], [["labels", "@label"], ["probability", "@probability{0.000}"]]);
    addHover(after.figure, [lone], [["label", "@label"]]);
  }

  show() {
    return Promise.all([this.before.show(), this.after.show()]);
  }

  // Rings the `chosen` cells, which are one cell or a link's two, and closes in on them unless told to `stay`.
  open(pair, chosen = [], stay = false) {
    const { earlier, later, moved } = (this.pair = pair);
    this.chosen = chosen;
    for (const [overlay, points] of [[this.before, earlier.points], [this.after, moved]]) {
      overlay.whole = boundsOf(points, later.points);
      const { left, right, top, bottom } = boundsOf(this.chosenLayers(points).chosen);
      const margin = 3 * makeBins(boundsOf(later.points), later.label.length, 1).side;
      const close = { left: left - margin, right: right + margin, top: top - margin, bottom: bottom + margin };
      if (stay && overlay === this.after) overlay.draw();
      else overlay.frame(chosen.length ? close : overlay.whole);
    }
  }

  chosenLayers(earlierPoints) {
    const { earlier, later } = this.pair, chosen = { x: [], y: [], colour: [], size: [] };
    for (const cell of this.chosen) {
      const isLater = cell >= later.begin, row = cell - (isLater ? later : earlier).begin;
      for (const axis of "xy") chosen[axis].push((isLater ? later.points : earlierPoints)[axis][row]);
      chosen.colour.push(colour(isLater ? "later" : "earlier")), chosen.size.push(isLater ? 34 : 25);
    }
    const [[x, x1], [y, y1]] = [chosen.x, chosen.y].map((ends) => [ends.slice(0, ends.length - 1), ends.slice(1)]);
    return { chosen, chosenLink: { x, y, x1, y1 } };
  }

  fillBefore(sees, width) {
    const { earlier, later, links } = this.pair, layers = {};
    for (const [name, { points, label }] of Object.entries({ earlier, later })) {
      const rows = sampleRows(label.length, MOST_DRAWN, (row) => sees(points, row)), size = dotSize(rows.length, this.before);
      layers[name] = { ...takePoints(points, rows), label: rows.map((row) => `${label[row]}`), size: rows.map(() => size) };
    }
    // Long links would hide the cells, so they get about ten widths of ink in all.
    const length = typical(links.source.length, (k) =>
      Math.hypot(...["x", "y"].map((axis) => earlier.points[axis][links.source[k]] - later.points[axis][links.target[k]])));
    const most = Math.min(MOST_DRAWN, 5 + (length < width / 25 ? MOST_DRAWN : (10 * width) / length));
    const rows = sampleRows(links.source.length, most, (k) => sees(later.points, links.target[k]));
    return { ...layers, links: this.linkLayer(rows, earlier.points), ...this.chosenLayers(earlier.points) };
  }

  fillAfter(sees) {
    const { earlier, later, links, moved, tears, regions } = this.pair, count = links.source.length;
    const placed = (k) => !Number.isNaN(moved.x[links.source[k]]);
    const inView = (k) => placed(k) && (sees(later.points, links.target[k]) || sees(moved, links.source[k]));
    const doubtful = (k) => links.probability[k] < facts.doubtfulBelow;
    // Sampled as one, so that the picture shows the true share of each kind. Doubtful links go on top.
    const kinds = [
      [count, inView],
      [earlier.label.length, (row) => !earlier.linked[row] && sees(moved, row)],
      [later.label.length, (row) => !later.linked[row] && sees(later.points, row)],
    ].map(([length, test]) => sampleRows(length, Infinity, test));
    const seen = kinds.reduce((sum, rows) => sum + rows.length, 0), share = Math.min((2 * MOST_DRAWN) / seen, 1);
    const [rows, ...unlinked] = kinds.map((all) => thin(all, share));
    const size = dotSize(seen * share, this.after), lone = { x: [], y: [], label: [], marker: [], colour: [], size: [] };
    [[earlier, moved, "x", colour("earlier")], [later, later.points, "cross", colour("later")]].forEach(
      ([side, points, marker, ink], k) => {
        const grey = colour("bridged");
        for (const row of unlinked[k]) {
          const elsewhere = side.elsewhere(row);
          lone.x.push(points.x[row]), lone.y.push(points.y[row]), lone.label.push(`${side.label[row]}`);
          lone.marker.push(elsewhere ? "circle" : marker), lone.colour.push(elsewhere ? grey : ink);
          lone.size.push(elsewhere ? size * 0.6 : size * 1.4);
        }
      });
    this.onDraw(share);
    return {
      links: this.linkLayer(rows.sort((a, b) => doubtful(a) - doubtful(b)), moved, size),
      lone, regions, tears, ...this.chosenLayers(moved),
    };
  }

  linkLayer(rows, sourcePoints, size = 0) {
    const { earlier, later, links } = this.pair;
    const [source, target, probability] = [links.source, links.target, links.probability].map((all) => rows.map((k) => all[k]));
    const { x: x1, y: y1 } = takePoints(later.points, target);
    return {
      ...takePoints(sourcePoints, source), x1, y1, probability, colour: probability.map(probabilityColour),
      label: rows.map((_, k) => `${earlier.label[source[k]]} → ${later.label[target[k]]}`),
      link: target.map((row) => later.begin + row), size: rows.map(() => size), ring: rows.map(() => size * 1.5),
    };
  }
}

const dotSize = (count, { size }) => Math.min(10, Math.max(2, 0.32 * Math.sqrt((size.width * size.height) / (count + 1))));
