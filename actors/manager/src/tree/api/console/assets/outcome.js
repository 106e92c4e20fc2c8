// What the last action did. It stays until it is dismissed, and offers Undo where that will work.

import { announceWrite, app } from "./app.js";
import { h, redraw } from "./dom.js";
import { counted } from "./format.js";
import { button, focus } from "./widgets.js";

/** @import {Secret} from "./api.js" */
/** @import {Written} from "./types.js" */

/**
 * The versions on either side of a write. Null stands for no secret.
 * @typedef {{secret: Secret, before: ?string, after: ?string}} Step
 * @typedef {{text: string, warnings: string[], step?: Step}} Outcome
 */

/** @param {string} text */
export function say(text) {
  app.outcome = { text, warnings: [] };
}

/**
 * @param {string} verb @param {Secret} secret @param {?string} before
 * @param {Omit<Written, "version"> & {version: ?string}} written
 */
export function report(verb, secret, before, { version: after, copies, result, warnings = [] }) {
  const isSame = result === "unchanged";
  const text = isSame
    ? `The secret ${secret.path} holds this already.`
    : `${verb} ${secret.path} on ${counted(copies, "token")}.`;
  /** @type {Outcome} */
  const outcome = { text, warnings };
  app.outcome = outcome;
  announceWrite(secret);
  if (isSame) return;
  const step = { secret, before, after };
  // Without an answer Undo is not offered; the secret's history still is.
  canUndo(step)
    .then((can) => can && (outcome.step = step))
    .then(redraw, () => {});
}

/** @param {Step} step */
async function canUndo({ secret, before, after }) {
  const rights = await secret.rights();
  if (!before) return rights.delete;
  if (!(rights.get && rights.update)) return false;
  const history = await secret.history();
  // Undo must not take somebody else's write with it.
  const isNext = history.some((it) => (after ? it.version === after : it === history[0]) && it.replaces === before);
  return isNext && history.some((it) => it.version === before && it.state === "kept");
}

/** @param {(step: Step) => unknown} undo */
export function outcomeView(undo) {
  if (!app.outcome) return null;
  const { text, warnings, step } = app.outcome;
  const tone = warnings.length ? "warn" : "good";
  return h(
    "div",
    { key: text, id: "outcome", class: `notice ${tone}`, role: "status", tabindex: -1, created: focus },
    h("div", { class: "spacer" }, ...[text, ...warnings].map((line) => h("p", {}, line))),
    step && button("Undo", () => undo(step), { class: "small" }),
    button("Dismiss", () => (app.outcome = null), { class: "small quiet" }),
  );
}
