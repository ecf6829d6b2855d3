"use strict";
// The lists for review: doubtful links, divisions and faulty masks, each with its pictures.

const CASES_A_PAGE = 12;

function picture({ frame, layers }) {
  const name = `frame ${facts.frames[frame].number}`;
  const images = layers.map((src, k) => Object.assign(element("img"), { src, alt: k ? "" : `The cells in ${name}` }));
  return element("figure", element("div.tile", ...images), element("figcaption", name));
}

function caseCard({ cell, targets, fault }, pictures, panels) {
  const show = (link) => (link === undefined ? panels.chooseCell(cell) : panels.chooseLink(link));
  const lines = targets.map((link) => linkLine(link, button("Show", () => show(link))));
  const card = element(
    "li",
    pictures && (pictures.length ? element("div.pictures", ...pictures.map(picture)) : element("p.note", "No picture: the page reads only so many frames.")),
    fault ? element("div.link", element("b", `${fault}: ${cellName(cell)}`), panels && !targets.length ? button("Show", () => show()) : null) : null,
    ...lines,
  );
  card.onclick = (event) => panels && !event.target.closest("button") && show(targets[0]);
  return card;
}

function fillCases(panels) {
  const { totals, doubtfulBelow, pictures, pixelNotes } = facts;
  const nouns = { doubtful: "doubtful link", divisions: "division", faults: "faulty mask" };
  for (const [kind, cases] of Object.entries(facts.cases)) {
    const some = cases.length < totals[kind] ? `The first ${counted(cases.length)} of ` : "";
    const words = [`${some}${plural(totals[kind], nouns[kind])}${kind === "faults" ? "" : ", the least probable first"}.`];
    if (kind === "doubtful") words.push(`A link is doubtful below ${doubtfulBelow}.`);
    if (pictures) words.push("Blue outlines the earlier cell, orange the later, and grey the others.");
    byId(`${kind}-note`).textContent = cases.length ? [...words, ...pixelNotes].join(" ") : `No link is below ${doubtfulBelow}.`;
    byId(kind).parentElement.hidden = !cases.length && kind !== "doubtful";
    const card = (k) => caseCard(cases[k], pictures?.[kind][k] ?? null, panels);
    byId(kind).append(paged(cases.length, CASES_A_PAGE, (shown) => element("ul.cases", ...shown.map(card))));
  }
}
