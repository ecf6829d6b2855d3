"use strict";
// Reads the page's data and fills its parts. Whatever a user named is only ever set as text.

const ARRAY_TYPES = { uint8: Uint8Array, uint16: Uint16Array, int32: Int32Array, int64: BigInt64Array, float32: Float32Array };
const counted = (number) => number.toLocaleString("en");

function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

function readCells() {
  const cells = {};
  for (const block of document.querySelectorAll("script[data-type]")) {
    const text = atob(block.textContent), bytes = new Uint8Array(text.length);
    for (let k = 0; k < text.length; k++) bytes[k] = text.charCodeAt(k);
    cells[block.id.replace("cell-", "")] = new ARRAY_TYPES[block.dataset.type](bytes.buffer);
    block.remove();
  }
  return cells;
}

function fillTable(id, { columns, rows }) {
  const line = (tag, texts) => element("tr", ...texts.map((text) => element(tag, text)));
  const body = element("tbody", ...rows.map((row) => line("td", row)));
  byId(id).append(element("table", element("thead", line("th", columns)), body));
  return body.rows;
}

const frameName = ({ number, name }) => (name ? `${number} (${name})` : number);

function fillHeader({ totals, timelapse, inputs, warnings, corrections, version }) {
  byId("mode").textContent = timelapse ? "time-lapse" : "serial sections";
  byId("inputs").textContent = inputs.length > 2 ? `${inputs[0]} to ${inputs.at(-1)}` : inputs.join(", ");
  const tiles = [
    [totals.frames, timelapse ? "frames" : "sections"], [totals.cells, "cells"], [totals.links, "links"],
    [totals.gaps, "links across gaps"], [totals.tracks, "tracks"], timelapse && [totals.divisions, "divisions"],
    [totals.doubtful, "doubtful links"], corrections && [corrections, "corrections"],
  ];
  for (const [number, name] of tiles.filter(Boolean)) byId("totals").append(element("div", element("b", counted(number)), name));
  byId("warnings").append(...warnings.map((text) => element("li", text)));
  byId("footer").textContent = `Written by Cellweave ${version}. Drawn with Bokeh.`;
}

function fillTimings(timings) {
  const longest = Math.max(...Object.values(timings));
  for (const [stage, seconds] of Object.entries(timings)) {
    const bar = element("i");
    bar.style.width = `${(100 * seconds) / longest}%`;
    byId("timings").append(element("span", stage), element("span", `${seconds.toFixed(3)} s`), bar);
    byId("timing-section").hidden = false;
  }
}

function fillMarkers(markers) {
  byId("marker-section").hidden = false;
  byId("marker-title").textContent = markers.title;
  byId("marker-note").textContent = markers.note;
  fillTable("markers", markers);
}

function fillDoubtful({ doubtful, totals, doubtfulBelow, frames }, open) {
  const listed = doubtful.rows.length;
  byId("doubtful-note").textContent = listed
    ? `Links below ${doubtfulBelow}: ${listed < totals.doubtful ? `the lowest ${listed} of ` : ""}${counted(totals.doubtful)}. Click one to see it.`
    : `No link is below ${doubtfulBelow}.`;
  if (!listed) return;
  const columns = ["from frame", "label", "to frame", "label", "probability"];
  const rows = doubtful.rows.map((row) => [...row.slice(0, 4), Number(row[4]).toFixed(3)]);
  [...fillTable("doubtful", { columns, rows })].forEach((line, k) => {
    const [first, , second, label] = rows[k], place = (number) => frames.findIndex((frame) => frame.number === number);
    line.tabIndex = 0;
    line.onclick = () => {
      open(place(first), place(second), label);
      byId("pair").scrollIntoView({ behavior: "smooth" });
    };
    line.onkeydown = (event) => event.key === "Enter" && line.onclick();
  });
}

function describePair({ links, pose, tears }, { timelapse }) {
  const parts = [`${counted(links.source.length)} links`];
  if (links.source.length) {
    parts.push(`${pose.mirrored ? "mirrored and " : ""}turned by ${Math.round(pose.degrees) || 0}°`);
    parts.push(`scaled by ${pose.scale.toFixed(2)}`);
  }
  if (!timelapse && tears.x.length >= 5) parts.push("torn or folded");
  return parts.join(", ");
}

// Returns the function that opens a pair.
async function startPairs(facts) {
  const { frames } = facts, cells = readCells(), view = new PairView(facts), select = byId("pair");
  const kept = cells.label.length / facts.totals.cells;
  let current = {};
  const open = (first, second = first + 1, label = undefined) => {
    if (current.first !== first || current.second !== second) {
      current = { first, second, pair: makePair(cells, facts.origin, first, second) };
    }
    view.open(current.pair, label);
    shares.mark(first);
    select.selectedIndex = first;
    byId("previous").disabled = first === 0;
    byId("next").disabled = first === frames.length - 2;
    const across = second > first + 1 ? `Shown against frame ${frames[second].number}: ` : "";
    byId("pair-facts").textContent = across + describePair(current.pair, facts);
  };
  view.onDraw = (share) => {
    byId("view-note").textContent = [
      "Drag to move; Ctrl and the wheel zoom. Each cell is aligned by its neighbours' links, so a wrong link shows as a line.",
      share < 1 && `${(100 * share).toPrecision(2)}% of the cells in view are drawn: zoom in for more.`,
      kept < 1 && `This page holds ${(100 * kept).toPrecision(2)}% of the tracks, and the pair's count is of those.`,
      facts.projected && "Volumes are seen along z.",
    ].filter(Boolean).join(" ");
  };
  const shares = drawShares(facts, open);
  frames.slice(1).forEach((frame, k) => select.add(new Option(`${frameName(frames[k])} → ${frameName(frame)}`)));
  select.onchange = () => open(select.selectedIndex);
  byId("previous").onclick = () => open(select.selectedIndex - 1);
  byId("next").onclick = () => open(select.selectedIndex + 1);
  await Promise.all([view.show(), shares.shown]);
  open(0);
  return { view, open };
}

async function start() {
  const facts = JSON.parse(byId("facts").textContent);
  fillHeader(facts);
  fillTimings(facts.timings);
  if (facts.markers) fillMarkers(facts.markers);
  if (facts.timelapse) document.querySelector("figcaption .sections").remove();
  byId("pairs").hidden = facts.frames.length < 2;
  byId("lineage-section").hidden = !facts.lineages.length;
  const pairs = facts.frames.length > 1 ? await startPairs(facts) : {};
  fillDoubtful(facts, pairs.open);
  await Promise.all([
    drawHistogram(facts.histogram), drawLengths(facts.lengths), facts.lineages.length && drawLineages(facts.lineages),
  ]);
  return pairs.view;
}

const started = start();
