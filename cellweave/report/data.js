"use strict";
// The page's data. A cell is its row among the held cells, and a link is the row of its target.

const ARRAY_TYPES = {
  uint8: Uint8Array, uint16: Uint16Array, int16: Int16Array, int32: Int32Array, int64: BigInt64Array,
  float32: Float32Array, float64: Float64Array,
};
const CONTINUES = 1, CONTINUED = 2;

function readArrays() {
  const tables = {};
  for (const block of document.querySelectorAll("script[data-type]")) {
    const text = atob(block.textContent), bytes = new Uint8Array(text.length), { table, name, type } = block.dataset;
    for (let k = 0; k < text.length; k++) bytes[k] = text.charCodeAt(k);
    (tables[table] ??= {})[name] = new ARRAY_TYPES[type](bytes.buffer);
    block.remove();
  }
  return tables;
}

const facts = JSON.parse(byId("facts").textContent), arrays = readArrays(), { cells } = arrays;

function rowsWhere(values, test, begin = 0, end = values.length) {
  const rows = [];
  for (let row = begin; row < end; row++) if (test(values[row], row)) rows.push(row);
  return rows;
}

const frameOf = (cell) => cells.start.findIndex((start) => start > cell) - 1;
const frameNumber = (cell) => facts.frames[frameOf(cell)].number;
const cellName = (cell) => `frame ${frameNumber(cell)}, label ${cells.label[cell]}`;
const placeOf = (cell) => ({ x: cells.x[cell] + facts.origin.x, y: cells.y[cell] + facts.origin.y });
const linksFrom = (cell) => rowsWhere(cells.previous, (source) => source === cell, cell);
const probabilityOf = (link) => cells.probability[link] / 1000;
const linkName = (link) => `${cellName(cells.previous[link])} → ${cellName(link)}`;
const trackNoun = facts.timelapse ? "track" : "cell";

// One row of a table of numbers, which is `measures` or `markers`.
function valuesOf(name, row) {
  const width = facts[name].names.length;
  return [...arrays[name].values.subarray(row * width, (row + 1) * width)];
}
