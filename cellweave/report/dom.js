"use strict";
// Small parts of the page. Whatever a user named is only ever set as text.

const byId = (id) => document.getElementById(id);
const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
const counted = (number) => number.toLocaleString("en");
const plural = (number, noun) => `${counted(number)} ${noun}${number === 1 ? "" : "s"}`;
const range = (begin, end) => Array.from({ length: Math.max(end - begin, 0) }, (_, k) => begin + k);
const rounded = (value) =>
  Number.isNaN(value) ? "" : `${Math.abs(value) >= 1e4 ? Number(value.toFixed(1)) : Number(value.toPrecision(5))}`;

// `kind` is a tag, or "tag.class".
function element(kind, ...children) {
  const [tag, name] = kind.split("."), made = document.createElement(tag);
  if (name) made.className = name;
  made.append(...children.filter((child) => child !== null));
  return made;
}

const button = (text, onclick) => Object.assign(element("button", text), { onclick });

function table(columns, rows) {
  const line = (tag, cells) => element("tr", ...cells.map((cell) => element(tag, cell)));
  const body = element("tbody", ...rows.map((row) => line("td", row)));
  return element("div.scroll", element("table", element("thead", line("th", columns)), body));
}

// Shows `count` things, `each` at a time. `draw` makes the content for a list of their numbers.
function paged(count, each, draw) {
  const content = element("div"), pages = Math.ceil(count / each), place = element("span");
  const number = Object.assign(element("input"), { type: "number", min: 1, max: pages, ariaLabel: "Page" });
  const turn = (page) => {
    number.value = page = Math.min(Math.max(Math.round(page) || 1, 1), pages);
    const shown = range((page - 1) * each, Math.min(page * each, count));
    place.textContent = `of ${counted(pages)}: ${counted(shown[0] + 1)} to ${counted(shown.at(-1) + 1)} of ${counted(count)}`;
    content.replaceChildren(draw(shown));
  };
  const step = (text, by) => button(text, () => turn(Number(number.value) + by));
  number.onchange = () => turn(Number(number.value));
  if (count) turn(1);
  const controls = element("div.controls", step("Previous", -1), step("Next", 1), "Page", number, place);
  return element("div", content, pages > 1 ? controls : null);
}
