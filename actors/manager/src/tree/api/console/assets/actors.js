// The live supervision tree.

import * as api from "./api.js";
import { arrowKeys, ask, badge, button, facts, fill, h, poll, problem, spacer, toast } from "./dom.js";
import { counted, span } from "./format.js";

/** The server keeps unhealthy children when it cuts a long list. */
const MOST_CHILDREN = "100";

/** @param {HTMLElement} view @param {AbortSignal} signal */
export function showActors(view, signal) {
  /** @type {api.Tree | null} */
  let tree = null;
  let chosen = "";
  /** @type {Set<string>} */
  const folded = new Set();
  const subtree = h("input", {
    type: "search",
    placeholder: "Subtree, such as pool/lab-pool",
    "aria-label": "Subtree",
    change: refresh,
  });
  const unhealthy = h("input", { type: "checkbox", change: refresh });
  const [summary, failure, rows] = [h("span", { class: "muted" }), h("div", { hidden: true }), h("tbody")];
  const detail = h("section", { class: "card stack padded", id: "detail", "aria-label": "Details" });
  const headings = ["Actor", "State", "Since", "Restarts", "Mailbox", "Next timer"].map((name, column) =>
    h("th", { class: column > 1 && column < 5 && "number" }, name),
  );
  const table = h("table", { keydown: arrowKeys("button.mono") }, h("thead", {}, h("tr", {}, ...headings)), rows);
  const filters = [h("label", { class: "row" }, unhealthy, "Unhealthy only"), subtree];
  view.append(h("div", { class: "row" }, h("h1", {}, "Actors"), summary, spacer(), ...filters), failure);
  view.append(h("div", { class: "split wide" }, h("div", { class: "card scroll" }, table), detail));

  /** @param {api.Actor} actor @param {number} depth @param {string} now @returns {HTMLElement[]} */
  function branch(actor, depth, now) {
    const [children, open] = [actor.children ?? [], !folded.has(actor.path)];
    /** @param {boolean} wanted */
    const setOpen = (wanted) => {
      folded[wanted ? "delete" : "add"](actor.path);
      draw();
    };
    const fold = children.length
      ? button(open ? "▾" : "▸", () => setOpen(!open), {
          class: "fold",
          tabindex: -1,
          "data-key": `fold ${actor.path}`,
          "aria-label": open ? "Fold" : "Unfold",
        })
      : h("span", { class: "fold" });
    const choose = () => {
      chosen = actor.path;
      draw();
    };
    const name = button(actor.name, choose, {
      class: "mono",
      tabindex: actor.path === chosen || depth === 0 ? 0 : -1,
      "data-key": `actor ${actor.path}`,
      "aria-expanded": children.length > 0 && String(open),
      keydown: (event) =>
        event instanceof KeyboardEvent && /^Arrow(Left|Right)$/.test(event.key) && setOpen(event.key === "ArrowRight"),
    });
    const row = h(
      "tr",
      { class: actor.path === chosen && "chosen" },
      h("td", {}, indented(depth, fold, name)),
      h("td", {}, state(actor)),
      ...[span(actor.since, now), actor.restarts, actor.mailboxDepth].map((value) =>
        h("td", { class: "number" }, String(value)),
      ),
      h("td", { class: "muted" }, timer(actor, now)),
    );
    if (!open) return [row];
    const more = h("tr", {}, h("td", { colspan: 6, class: "muted" }, indented(depth + 2, `and ${actor.omitted} more`)));
    return [row, ...children.flatMap((child) => branch(child, depth + 1, now)), ...(actor.omitted ? [more] : [])];
  }

  function draw() {
    if (!tree) return;
    summary.textContent = `${counted(tree.total, "actor")}, ${tree.unhealthy} unhealthy`;
    fill(rows, ...branch(tree.root, 0, tree.now));
    fill(detail, ...details(find(tree.root, chosen) ?? tree.root, tree.now));
  }

  async function refresh() {
    try {
      tree = await api.actors({
        path: subtree.value.trim(),
        unhealthy: String(unhealthy.checked),
        limit: MOST_CHILDREN,
      });
      failure.hidden = true;
      // Someone who is selecting an error to copy it keeps the selection.
      if (!detail.contains(getSelection()?.anchorNode ?? null) || getSelection()?.isCollapsed) draw();
    } catch (error) {
      failure.hidden = false;
      fill(failure, problem(error));
    }
    table.closest(".split")?.toggleAttribute("hidden", !tree);
  }

  poll(refresh, 2000, signal);
}

/** @param {api.Actor} actor @param {string} path @returns {api.Actor | undefined} */
const find = (actor, path) =>
  actor.path === path ? actor : actor.children?.map((child) => find(child, path)).find(Boolean);

/** @param {number} depth @param {(Node | string)[]} content */
function indented(depth, ...content) {
  const element = h("div", { class: "branch" }, ...content);
  element.style.setProperty("--depth", String(depth));
  return element;
}

/** @param {api.Actor} actor */
const state = (actor) =>
  badge(actor.lifecycle === "Running" ? actor.state : actor.lifecycle, actor.healthy ? "good" : "bad");

/** @param {api.Actor} actor @param {string} now */
const timer = ({ nextTimer }, now) => nextTimer && `${nextTimer.name} in ${span(now, nextTimer.due)}`;

/** @param {api.Actor} actor @param {string} now */
function details(actor, now) {
  const consequence = h("p", {}, "It stops with all that runs below it, and its supervisor starts it afresh.");
  const restart = () =>
    ask(`Restart ${actor.path}`, [consequence], { label: "Restart" }, async () => {
      await api.restart(actor.path);
      toast(`Restarting ${actor.path}`);
    });
  const transitions = actor.transitions
    .toReversed()
    .map(({ state, at }) =>
      h("li", { class: "row" }, state, spacer(), h("span", { class: "muted" }, `${span(at, now)} ago`)),
    );
  return [
    h(
      "div",
      { class: "row" },
      h("h2", { class: "spacer" }, actor.name),
      actor.path && button("Restart", restart, { class: "small" }),
    ),
    facts([
      ["Path", h("span", { class: "mono" }, actor.path || "(root)")],
      ["State", state(actor)],
      ["Busy for", actor.busySince && span(actor.busySince, now)],
      ["Next timer", timer(actor, now)],
    ]),
    actor.lastError &&
      h("p", { class: `notice ${actor.healthy ? "warn" : "bad"}` }, actor.healthy && "Earlier: ", actor.lastError),
    transitions.length > 0 &&
      h("div", { class: "stack tight" }, h("h3", {}, "Recent states"), h("ol", {}, ...transitions)),
  ];
}
