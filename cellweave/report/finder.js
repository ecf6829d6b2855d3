"use strict";
// One track, found by its id or by the frame and label of one of its cells.

class Finder {
  constructor() {
    byId("find").onclick = () => this.search(byId("query").value);
    byId("query").onkeydown = (event) => {
      if (event.key === "Enter") byId("find").click();
    };
    byId("finder-note").textContent =
      `Give a ${trackNoun}'s id, as in ${facts.markers ? "markers.csv" : "tracks.csv"}, or a frame and a label, such as ${this.example()}.`;
    byId("measure").append(...facts.measures.names.map((name) => new Option(name)));
    byId("measure").onchange = () => this.drawTrace();
    byId("trace").parentElement.hidden = !facts.measures.names.length;
    byId("tree").parentElement.hidden = !facts.timelapse;
  }

  example() {
    return cells.label.length ? `${frameNumber(0)}:${cells.label[0]}` : "0:1";
  }

  search(query) {
    const numbers = (query.match(/-?\d+/g) ?? []).map((text) => `${BigInt(text)}`);
    if (numbers.length === 1) return this.show(Number(numbers[0]));
    if (numbers.length !== 2) return this.fail(`Give an id, or a frame and a label such as ${this.example()}.`);
    const frame = facts.frames.findIndex(({ number }) => number === numbers[0]);
    const within = frame < 0 ? [0, 0] : cells.start.subarray(frame, frame + 2);
    const [cell] = rowsWhere(cells.label, (label) => `${label}` === numbers[1], ...within);
    return cell === undefined ? this.fail(`Frame ${numbers[0]} has no label ${numbers[1]}`, true) : this.show(cells.track[cell]);
  }

  fail(text, sought = false) {
    const sampled = cells.label.length < facts.totals.cells ? " among the tracks that this page holds: see cells.csv" : "";
    byId("found-facts").textContent = sought ? `${text}${sampled}.` : text;
    byId("found").hidden = true;
  }

  // From elsewhere on the page.
  jump(id) {
    byId("query").value = id;
    byId("query").focus({ preventScroll: true });
    const shown = this.show(id);
    byId("finder").scrollIntoView();
    return shown;
  }

  show(id) {
    const rows = (this.rows = rowsWhere(cells.track, (track) => track === id));
    if (!rows.length) return this.fail(`There is no ${trackNoun} ${id}`, true);
    const relative = (cell) => button(`${cells.track[cell]}`, () => this.jump(cells.track[cell]));
    const mother = cells.previous[rows[0]], daughters = linksFrom(rows.at(-1));
    byId("found-facts").replaceChildren(
      `${facts.timelapse ? "Track" : "Cell"} ${id}: seen ${plural(rows.length, "time")}, from frame ${frameNumber(rows[0])} to ${frameNumber(rows.at(-1))}.`,
      ...(mother < 0 ? [] : [" Mother: ", relative(mother)]),
      ...(daughters.length ? [" Daughters: ", ...daughters.map(relative)] : []),
    );
    byId("found").hidden = false;
    const columns = ["", "frame", "label", "x", "y", "probability", ...facts.measures.names];
    byId("found-cells").replaceChildren(paged(rows.length, 10, (shown) => table(columns, shown.map((k) => this.line(rows[k])))));
    const marked = arrays.markers?.id.indexOf(id) ?? -1;
    byId("found-markers").replaceChildren(marked < 0 ? "" : table(facts.markers.names, [valuesOf("markers", marked).map(rounded)]));
    return Promise.all([this.drawTrace(), facts.timelapse && this.drawTree(id)]);
  }

  line(cell) {
    const { x, y } = placeOf(cell), link = cells.flags[cell] & CONTINUED ? probabilityOf(cell).toFixed(3) : "";
    const show = this.panels ? button("Show", () => this.panels.chooseCell(cell)) : "";
    return [show, frameNumber(cell), `${cells.label[cell]}`, rounded(x), rounded(y), link, ...valuesOf("measures", cell).map(rounded)];
  }

  drawTrace() {
    const column = byId("measure").selectedIndex;
    return replaceFigure("trace", column < 0 ? null : traceFigure(this.rows, column));
  }

  drawTree(id) {
    const { id: ids, lineage } = arrays.tracks, own = lineage[ids.indexOf(id)];
    return replaceFigure("tree", treeFigure(rowsWhere(lineage, (other) => other === own), 250, (other) => this.jump(other), id));
  }
}
