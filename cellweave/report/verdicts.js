"use strict";
// The reader's verdicts on links, and the table of corrections that `cellweave correct` reads.

const verdicts = new Map();
let unsaved = false;

function showVerdicts() {
  for (const one of document.querySelectorAll("button[data-link]")) {
    one.ariaPressed = verdicts.get(Number(one.dataset.link)) === one.dataset.action;
  }
  byId("saving").hidden = !verdicts.size;
  byId("verdict-count").textContent = `${plural(verdicts.size, "verdict")}${unsaved ? ", not saved" : ""}`;
}

// A second press takes the verdict back.
function verdictButton(text, link, action) {
  const made = button(text, () => {
    if (verdicts.get(link) === action) verdicts.delete(link);
    else verdicts.set(link, action);
    unsaved = true;
    showVerdicts();
  });
  Object.assign(made.dataset, { link, action });
  made.ariaPressed = verdicts.get(link) === action;
  return made;
}

// A link in words, with its buttons.
function linkLine(link, ...more) {
  const swatch = element("i.dot");
  swatch.style.color = probabilityColour(probabilityOf(link));
  const ends = linkName(link).split(/(?= →)/).map((text) => element("span.end", text.trim()));
  const words = element("span", ends[0], " ", ends[1], " ", element("b.end", swatch, `probability ${probabilityOf(link).toFixed(3)}`));
  const buttons = [verdictButton("Accept", link, "force"), verdictButton("Reject", link, "forbid"), ...more];
  return element("div.link", words, element("span.buttons", ...buttons));
}

function saveCorrections() {
  const ends = (link) => [cells.previous[link], link].flatMap((cell) => [frameNumber(cell), cells.label[cell]]);
  const rows = [...verdicts].map(([link, action]) => `${[...ends(link), action]}\n`);
  const file = new Blob(["source_frame,source_label,target_frame,target_label,action\n", ...rows], { type: "text/csv" });
  Object.assign(element("a"), { href: URL.createObjectURL(file), download: "corrections.csv" }).click();
  unsaved = false;
  showVerdicts();
}

byId("save").onclick = saveCorrections;
addEventListener("beforeunload", (event) => unsaved && verdicts.size && event.preventDefault());
