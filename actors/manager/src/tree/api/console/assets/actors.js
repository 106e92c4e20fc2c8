// The live supervision tree.

import * as api from "./api.js";
import { app } from "./app.js";
import { Dialog } from "./dialog.js";
import { h } from "./dom.js";
import { counted, span } from "./format.js";
import { say } from "./outcome.js";
import { Remote } from "./remote.js";
import { badge, button, facts, notice, row, searchBox, spacer } from "./widgets.js";

/** @import {Child, View} from "./dom.js" */
/** @import {Actor, Tree} from "./types.js" */

/** The server keeps unhealthy children when it cuts a long list. */
const MOST_CHILDREN = "100";
const HEADINGS = ["Actor", "State", "Since", "Restarts", "Mailbox", "Next timer"];

export class ActorsView {
  #query = { search: "", unhealthy: "false", limit: MOST_CHILDREN };
  #tree = new Remote(() => api.actors(this.#query), 2000);
  #chosen = "";
  /** @type {Set<string>} */
  #folded = new Set();

  /** @param {{search?: string, unhealthy?: string}} change */
  #filter(change) {
    Object.assign(this.#query, change);
    this.#tree.reset();
  }

  view() {
    const tree = this.#tree.get();
    const unhealthy = h("input", {
      type: "checkbox",
      checked: this.#query.unhealthy === "true",
      change: (event) => this.#filter({ unhealthy: String(event.currentTarget.checked) }),
    });
    return [
      row(
        h("h1", {}, "Actors"),
        tree && h("span", { class: "muted" }, `${counted(tree.total, "actor")}, ${tree.unhealthy} unhealthy`),
        spacer(),
        h("label", { class: "row" }, unhealthy, "Unhealthy only"),
        searchBox("Search actors", this.#query.search, (search) => this.#filter({ search })),
      ),
      h(
        "div",
        {},
        this.#tree.show("the actors", (it) => this.#table(it)),
      ),
    ];
  }

  /** @param {Tree} tree */
  #table({ root, now }) {
    const headings = HEADINGS.map((name, column) => h("th", { class: column > 1 && column < 5 && "number" }, name));
    const table = h(
      "table",
      { keydown: walk },
      h("thead", {}, h("tr", {}, headings)),
      h("tbody", {}, this.#branch(root, 0, now)),
    );
    const none = this.#query.search && !root.children && h("p", { class: "empty" }, "No actor has all of these words.");
    return h(
      "div",
      { class: "split wide" },
      h("div", { class: "card scroll" }, table, none),
      details(find(root, this.#chosen) ?? root, now),
    );
  }

  /** @param {Actor} actor @param {number} depth @param {string} now @returns {View[]} */
  #branch(actor, depth, now) {
    const [{ path, children = [] }, isOpen] = [actor, !this.#folded.has(actor.path)];
    const setOpen = (/** @type {boolean} */ wanted) => this.#folded[wanted ? "delete" : "add"](path);
    const fold = children.length
      ? button(isOpen ? "▾" : "▸", () => setOpen(!isOpen), {
          class: "fold",
          tabindex: -1,
          "aria-label": isOpen ? "Fold" : "Unfold",
        })
      : h("span", { class: "fold" });
    const name = button(actor.name, () => (this.#chosen = path), {
      class: "mono",
      tabindex: path === this.#chosen || depth === 0 ? 0 : -1,
      "aria-expanded": children.length > 0 && String(isOpen),
      keydown: (event) => /^Arrow(Left|Right)$/.test(event.key) && setOpen(event.key === "ArrowRight"),
    });
    const numbers = [span(actor.since, now), actor.restarts, actor.mailboxDepth];
    const line = h(
      "tr",
      { key: `actor ${path}`, class: path === this.#chosen && "chosen" },
      h("td", {}, indented(depth, fold, name)),
      h("td", {}, state(actor)),
      numbers.map((value) => h("td", { class: "number" }, String(value))),
      h("td", { class: "muted" }, timer(actor, now)),
    );
    if (!isOpen) return [line];
    const rest = h("td", { colspan: 6, class: "muted" }, indented(depth + 2, `and ${actor.omitted} more`));
    const more = actor.omitted ? [h("tr", { key: `more ${path}` }, rest)] : [];
    return [line, ...children.flatMap((child) => this.#branch(child, depth + 1, now)), ...more];
  }
}

/** The up and down arrows go from name to name. @param {KeyboardEvent & {currentTarget: HTMLElement}} event */
function walk(event) {
  const step = event.key === "ArrowDown" ? 1 : event.key === "ArrowUp" && -1;
  const names = [...event.currentTarget.querySelectorAll("button.mono")];
  const next = step && names[names.findIndex((name) => name === event.target) + step];
  if (!(next instanceof HTMLElement)) return;
  event.preventDefault();
  next.focus();
}

/** @param {Actor} actor @param {string} path @returns {Actor | undefined} */
const find = (actor, path) =>
  actor.path === path ? actor : actor.children?.map((child) => find(child, path)).find(Boolean);

/** @param {number} depth @param {Child[]} content */
const indented = (depth, ...content) => h("div", { class: "branch", style: { "--depth": String(depth) } }, ...content);

/** @param {Actor} actor */
const state = (actor) =>
  badge(actor.lifecycle === "Running" ? actor.state : actor.lifecycle, actor.healthy ? "good" : "bad");

/** @param {Actor} actor @param {string} now */
const timer = ({ nextTimer }, now) => nextTimer && `${nextTimer.name} in ${span(now, nextTimer.due)}`;

/** @param {string} path */
const askToRestart = (path) =>
  new Dialog({
    title: `Restart ${path}`,
    body: () => h("p", {}, "It stops with all that runs below it, and its supervisor starts it afresh."),
    verb: "Restart",
    run: (stop) => api.restart(path, stop).then(() => say(`Restarting ${path}.`)),
  }).open();

/** @param {Actor} actor @param {string} now */
function details(actor, now) {
  const transitions = actor.transitions
    .toReversed()
    .map(({ state, at }) =>
      h("li", { class: "row" }, state, spacer(), h("span", { class: "muted" }, `${span(at, now)} ago`)),
    );
  return h(
    "section",
    { class: "card stack padded", id: "detail", "aria-label": "Details" },
    row(
      h("h2", { class: "spacer" }, actor.name),
      actor.path && app.rights.restart && button("Restart", () => askToRestart(actor.path), { class: "small" }),
    ),
    facts([
      ["Path", h("span", { class: "mono" }, actor.path || "(root)")],
      ["State", state(actor)],
      ["Restarts", String(actor.restarts)],
      ["Busy for", actor.busySince && span(actor.busySince, now)],
      ["Next timer", timer(actor, now)],
    ]),
    actor.lastError && (actor.healthy ? notice("warn", `Earlier: ${actor.lastError}`) : notice("bad", actor.lastError)),
    transitions.length > 0 &&
      h("div", { class: "stack tight" }, h("h3", {}, "Recent states"), h("ol", {}, transitions)),
  );
}
