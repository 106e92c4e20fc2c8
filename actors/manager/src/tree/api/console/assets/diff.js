// How two versions of a secret differ.

import { h } from "./dom.js";
import { badge } from "./widgets.js";

/** @typedef {{key: string, change: "added" | "changed" | "removed"}} Difference */

/**
 * The values are compared here and dropped.
 * @param {import("./api.js").Secret} secret @param {?string} from Null for no secret. @param {?string} to
 * @returns {Promise<Difference[]>}
 */
export async function compare(secret, from, to) {
  const read = async (/** @type {?string} */ version) => (version ? (await secret.values(version)).data : new Map());
  const [before, after] = await Promise.all([read(from), read(to)]);
  return [...new Set([...before.keys(), ...after.keys()])]
    .filter((key) => before.get(key) !== after.get(key))
    .sort()
    .map((key) => ({ key, change: !before.has(key) ? "added" : after.has(key) ? "changed" : "removed" }));
}

/** @param {Difference[]} all @param {(difference: Difference) => import("./dom.js").Child} more */
export function differences(all, more = () => null) {
  if (!all.length) return h("p", { class: "muted" }, "No key differs.");
  const line = (/** @type {Difference} */ it) =>
    h(
      "li",
      { key: it.key, class: "row" },
      h("span", { class: "mono spacer" }, it.key),
      badge(it.change, it.change === "removed" ? "bad" : ""),
      more(it),
    );
  return h("ul", { class: "lines" }, all.map(line));
}
