// The tree of paths. Only the lines in view are in the document, so it stays quick however many there are.

import { h } from "./dom.js";
import { counted, hasWords } from "./format.js";
import { linesOf } from "./paths.js";
import { badge, expiry } from "./widgets.js";

/** @import {Line} from "./paths.js" */
/** @import {Item} from "./types.js" */

const LINE_PIXELS = 34;
/** Up to this many paths, folders start open. */
const FEW = 100;

export class PathTree {
  /** @type {Map<string, boolean>} */
  #opened = new Map();
  /** @type {?{items: Item[], matching: number, lines: Line[]}} */
  #laidOut = null;
  #cursor = "";
  #scrolled = 0;

  /** @param {string} search @param {(path: string) => unknown} choose */
  constructor(search, choose) {
    this.search = search;
    this.choose = choose;
  }

  /** @param {Item[]} items */
  layOut(items) {
    if (this.#laidOut?.items === items) return this.#laidOut;
    const matches = hasWords(this.search);
    const matching = items.filter(({ path }) => matches(path));
    const startsOpen = matching.length <= FEW || this.search.trim() !== "";
    const lines = linesOf(matching, (folder) => this.#opened.get(folder) ?? startsOpen);
    return (this.#laidOut = { items, matching: matching.length, lines });
  }

  /** @param {Line} line @param {boolean} open */
  #activate(line, open = !line.isOpen) {
    this.#cursor = line.id;
    if (line.item) return this.choose(line.id);
    this.#opened.set(line.id, open);
    this.#laidOut = null;
  }

  /** @param {KeyboardEvent & {currentTarget: HTMLElement}} event @param {Line[]} lines @param {number} at */
  #press(event, lines, at) {
    const [line, box] = [lines[at], event.currentTarget];
    if (!line) return;
    const page = Math.floor(box.clientHeight / LINE_PIXELS);
    const parent = lines.findLastIndex((it, index) => index < at && it.depth < line.depth);
    const moves = { ArrowDown: 1, ArrowUp: -1, PageDown: page, PageUp: -page, End: lines.length, Home: -at };
    let step = new Map(Object.entries(moves)).get(event.key);
    if (event.key === "Enter" || event.key === " ") this.#activate(line);
    else if (event.key === "ArrowRight" && line.isOpen === false) this.#activate(line, true);
    else if (event.key === "ArrowLeft" && line.isOpen) this.#activate(line, false);
    else if (event.key === "ArrowRight") step = line.isOpen ? 1 : 0;
    else if (event.key === "ArrowLeft") step = parent < 0 ? 0 : parent - at;
    else if (step === undefined) return;
    event.preventDefault();
    const to = Math.max(0, Math.min(lines.length - 1, at + (step ?? 0)));
    this.#cursor = lines[to]?.id ?? "";
    const top = to * LINE_PIXELS;
    this.#scrolled = box.scrollTop = Math.min(top, Math.max(box.scrollTop, top + LINE_PIXELS - box.clientHeight));
  }

  /** @param {Item[]} items @param {string | undefined} chosen */
  view(items, chosen) {
    const { lines } = this.layOut(items);
    const at = Math.max(
      0,
      lines.findIndex(({ id }) => id === this.#cursor),
    );
    const count = Math.ceil(innerHeight / LINE_PIXELS) + 20;
    const first = Math.max(0, Math.min(Math.floor(this.#scrolled / LINE_PIXELS) - 10, lines.length - count));
    /** @param {Line} line @param {number} index */
    const lineView = (line, index) =>
      h(
        "div",
        {
          key: line.id,
          id: `line-${first + index}`,
          role: "treeitem",
          class: first + index === at && "cursor",
          title: line.id,
          "aria-level": line.depth + 1,
          "aria-expanded": !line.item && String(line.isOpen),
          "aria-selected": String(line.id === chosen),
          style: { "--depth": String(line.depth), height: `${LINE_PIXELS}px` },
          click: () => this.#activate(line),
        },
        h("span", { class: "mono spacer" }, line.name),
        line.item ? marks(line.item) : h("span", { class: "muted" }, line.count?.toLocaleString("en")),
      );
    return h(
      "div",
      {
        key: this.search,
        id: "paths",
        role: "tree",
        class: "scroll paths",
        tabindex: 0,
        "aria-label": "Paths",
        "aria-activedescendant": `line-${at}`,
        created: (box) => (box.scrollTop = this.#scrolled),
        scroll: (event) => (this.#scrolled = event.currentTarget.scrollTop),
        keydown: (event) => this.#press(event, lines, at),
      },
      h(
        "div",
        {
          role: "none",
          style: { height: `${lines.length * LINE_PIXELS}px`, "padding-top": `${first * LINE_PIXELS}px` },
        },
        lines.slice(first, first + count).map(lineView),
      ),
    );
  }
}

/** @param {Item} item */
function marks({ expires = {}, usedBy, copies }) {
  const soonest = Object.values(expires).sort()[0];
  if (soonest) return expiry(soonest);
  return [usedBy.length > 0 && badge(counted(usedBy.length, "HSMSecret")), copies === 1 && badge("1 copy", "warn")];
}
