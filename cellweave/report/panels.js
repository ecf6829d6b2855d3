"use strict";
// The section "Pairs": which pair is open, which link or cell is chosen in it, and the way on from there.

const frameName = (k) => (facts.frames[k].name ? `${facts.frames[k].number} (${facts.frames[k].name})` : facts.frames[k].number);

function describePair({ links, mirrored, degrees, scale, tears, part }) {
  const parts = [plural(links.source.length, "link")];
  if (links.source.length && (!facts.timelapse || degrees)) {
    parts.push(`${mirrored ? "mirrored and " : ""}turned by ${Math.round(degrees) || 0}°`, `scaled by ${scale.toFixed(2)}`);
  }
  if (tears.x.length) parts.push("torn or folded");
  if (part) parts.push("aligned around its listed links");
  return parts.join(", ");
}

class Panels {
  // `find` is called with the id of a track that the reader asks for.
  constructor(find) {
    this.find = find;
    this.view = new PairView((link) => this.chooseLink(link, true));
    this.shares = drawShares((k) => this.open(k));
    const select = byId("pair"), across = Object.assign(element("optgroup"), { label: "Across gaps" });
    for (const { first, second } of facts.pairs) {
      (second > first + 1 ? across : select).append(new Option(`${frameName(first)} → ${frameName(second)}`));
    }
    if (across.children.length) select.append(across);
    select.onchange = () => this.open(select.selectedIndex);
    byId("previous").onclick = () => this.open(this.pair.first - 1);
    byId("next").onclick = () => this.open(this.pair.first + 1);
    const kept = cells.label.length / facts.totals.cells;
    this.view.onDraw = (share) => {
      byId("view-note").textContent = [
        "Drag to move; Ctrl and the wheel zoom; click a linked cell on the aligned panel to choose its link.",
        "Each cell is aligned by its neighbours' links, so a wrong link shows as a line.",
        share < 1 && `${(100 * share).toPrecision(2)}% of the cells in view are drawn: zoom in for more.`,
        kept < 1 && `This page holds ${(100 * kept).toPrecision(2)}% of the tracks, and the pair's count is of those.`,
        facts.projected && "Volumes are seen along z.",
      ].filter(Boolean).join(" ");
    };
  }

  async show() {
    await Promise.all([this.view.show(), this.shares.shown]);
    this.open(0);
  }

  open(index, chosen = [], stay = false) {
    if (this.index !== index) Object.assign(this, { index, pair: makePair(facts.pairs[index]) });
    const { first } = this.pair;
    this.view.open(this.pair, chosen, stay);
    this.shares.mark(index);
    byId("pair").selectedIndex = index;
    byId("previous").disabled = first === 0;
    byId("next").disabled = first === facts.frames.length - 2;
    byId("pair-facts").textContent = describePair(this.pair);
    byId("chosen").hidden = !chosen.length;
  }

  chooseLink(link, stay = false) {
    const source = cells.previous[link], [first, second] = [source, link].map(frameOf);
    const places = ({ part }) => !part || arrays.pairs.part.subarray(...part).includes(source - cells.start[first]);
    const index = facts.pairs.findIndex((pair) => pair.first === first && pair.second === second && places(pair));
    // Only the listed links have a pair across their gap. Another is shown by its later cell.
    if (index < 0) this.open(second - 1, [link]);
    else this.open(index, [source, link], stay);
    this.say([linkLine(link)], source, link, stay);
  }

  // The link into the cell, or else the one out of it, or else the cell alone.
  chooseCell(cell) {
    const link = cells.previous[cell] >= 0 ? cell : linksFrom(cell)[0];
    if (link !== undefined) return this.chooseLink(link);
    this.open(Math.min(frameOf(cell), facts.frames.length - 2), [cell]);
    this.say([element("span", `${cellName(cell)}, with no link`)], cell, cell, false);
  }

  say(words, earliest, latest, stay) {
    const onward = linksFrom(latest), id = cells.track[latest], bar = byId("chosen");
    const back = button("← Earlier", () => this.chooseLink(earliest));
    const on = (onward.length ? onward : [null]).map((link) =>
      Object.assign(button(onward.length > 1 ? `Label ${cells.label[link]} →` : "Later →", () => this.chooseLink(link)), { disabled: link === null }));
    back.disabled = cells.previous[earliest] < 0;
    const wentBack = document.activeElement?.textContent === back.textContent, followed = bar.contains(document.activeElement);
    bar.replaceChildren(...words, element("span.buttons", back, ...on, button(`Find ${trackNoun} ${id}`, () => this.find(id))));
    const next = wentBack ? back : on[0];
    (followed && !next.disabled ? next : bar).focus({ preventScroll: true });
    if (!stay && !followed) byId("pair-controls").scrollIntoView();
  }
}
