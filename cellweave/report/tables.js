"use strict";
// The table of all cells of a stack: their markers, or one measure in each section.

const ROWS_A_PAGE = 15;

function fillCellTable(title, note, ids, columns, lines, find) {
  byId("marker-section").hidden = false;
  byId("marker-title").textContent = title;
  byId("marker-note").textContent = note;
  byId("markers").append(paged(ids.length, ROWS_A_PAGE, (shown) => {
    const rows = lines(shown).map((line, k) => [button(`${ids[shown[k]]}`, () => find(ids[shown[k]])), ...line]);
    return table(columns, rows);
  }));
}

function fillMarkers(find) {
  const { id } = arrays.markers, { names, rows } = facts.markers;
  const note = `${id.length < rows ? `${counted(id.length)} of ` : ""}${plural(rows, "cell")}. A blank was not measured.`;
  const lines = (shown) => shown.map((row) => valuesOf("markers", row).map(rounded));
  fillCellTable("Marker table", note, id, ["cell_id", ...names], lines, find);
}

function fillSections(find) {
  const ids = cells.track.slice().sort().filter((id, k, all) => id !== all[k - 1]), [name] = facts.measures.names;
  const bright = /intensity/i.test(name), text = (cell) => (bright ? rounded(valuesOf("measures", cell)[0]) : `${cells.label[cell]}`);
  const lines = (shown) => {
    const found = new Map(shown.map((k) => [ids[k], facts.frames.map(() => "")]));
    for (const cell of rowsWhere(cells.track, (id) => found.has(id))) found.get(cells.track[cell])[frameOf(cell)] = text(cell);
    return [...found.values()];
  };
  const columns = facts.frames.map(({ number }, k) => `section ${number} ${facts.stains[k] ?? ""}`.trim());
  const note = `Each cell's ${bright ? name : "label"} in each section. ` +
    "The command cellweave reconstruct joins the measurements into one column a marker.";
  fillCellTable("Cells through the stack", note, ids, ["track_id", ...columns], lines, find);
}
