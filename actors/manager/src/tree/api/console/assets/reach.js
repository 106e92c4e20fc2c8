// The Secrets and workloads that a write reaches.

import { h } from "./dom.js";
import { badge } from "./widgets.js";

/** @import {ReachedSecret} from "./types.js" */

/** @param {string} title @param {import("./remote.js").Remote<ReachedSecret[]>} reach */
export const reachView = (title, reach) =>
  h(
    "section",
    { class: "stack tight reach" },
    h("h3", {}, title),
    reach.show("the Secrets that use it", (secrets) =>
      secrets.length ? h("ul", { class: "lines" }, secrets.map(line)) : h("p", {}, "No Secret is made from it."),
    ),
  );

/** @param {ReachedSecret} secret */
function line({ name, through, follows, workloads }) {
  const restarts = workloads?.length
    ? `Restarts ${workloads.join(", ")}, if a key that it uses changes.`
    : "No workload restarts for it by itself.";
  return h(
    "li",
    {},
    h(
      "p",
      { class: "row" },
      h("span", { class: "mono" }, `Secret ${name}`),
      h("span", { class: "muted" }, `through ${through}`),
      !follows && badge("autoSync is off", "warn"),
    ),
    follows && h("p", { class: "muted" }, workloads ? restarts : "Which workloads restart for it is not known here."),
  );
}
