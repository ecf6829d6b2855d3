"use strict";
// Fills the parts of the page.

function fillHeader({ totals, timelapse, inputs, warnings, corrections, version }) {
  byId("mode").textContent = timelapse ? "time-lapse" : "serial sections";
  byId("inputs").textContent = inputs.length > 2 ? `${inputs[0]} to ${inputs.at(-1)}` : inputs.join(", ");
  const tiles = [
    [totals.frames, timelapse ? "frames" : "sections"], [totals.cells, "cells"], [totals.links, "links"],
    [totals.gaps, "links across gaps"], [totals.tracks, "tracks"], timelapse && [totals.divisions, "divisions"],
    [totals.doubtful, "doubtful links"], totals.faults && [totals.faults, "faulty masks"], corrections && [corrections, "corrections"],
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

function fillLegend() {
  document.querySelector(".ramp").style.background = `linear-gradient(90deg, ${RAMP})`;
  if (facts.timelapse) document.querySelector("#legend .sections").remove();
}

function drawTimelapse(find) {
  const { speeds, cycles } = facts.motion;
  byId("motion-section").hidden = false;
  fillLineages(listLineages(), find);
  return Promise.all([
    drawCounts(), speeds && drawMotion("speeds", speeds, "track"), cycles && drawMotion("cycles", cycles, "whole cycle"),
    drawnIn.get("lineages"),
  ]);
}

async function start() {
  fillHeader(facts);
  fillTimings(facts.timings);
  fillLegend();
  const finder = new Finder(), find = (id) => finder.jump(id);
  byId("pairs").hidden = !facts.pairs.length;
  const panels = (finder.panels = facts.pairs.length ? new Panels(find) : null);
  await panels?.show();
  fillCases(panels);
  if (!facts.timelapse) (facts.markers ? fillMarkers : fillSections)(find);
  await Promise.all([drawHistogram(facts.histogram), facts.lengths.length && drawLengths(facts.lengths), facts.timelapse && drawTimelapse(find)]);
  return panels?.view;
}

const started = start();
