// A secret's versions: who changed which keys, how each differs from the secret now, and the way back.

import { askToRollBack } from "./actions.js";
import { compare, differences } from "./diff.js";
import { h } from "./dom.js";
import { Remote } from "./remote.js";
import { ago, badge, button, row, spacer } from "./widgets.js";

/** @import {Difference} from "./diff.js" */
/** @import {Revision} from "./types.js" */

const STATES = {
  current: badge("Current", "good"),
  kept: null,
  notKept: badge("Values not kept"),
  deleted: badge("Deletion", "bad"),
  conflict: badge("Lost a conflict", "warn"),
};

export class History {
  /** By version. @type {Map<string, Remote<Difference[]>>} */
  #diffs = new Map();

  /** @param {import("./api.js").Secret} secret @param {import("./values.js").Reveals} reveals */
  constructor(secret, reveals) {
    this.secret = secret;
    this.reveals = reveals;
    this.revisions = new Remote(secret.history);
  }

  /** @param {boolean} mayRollBack */
  view(mayRollBack) {
    const list = (/** @type {Revision[]} */ all) => {
      const now = all.find((it) => it.state === "current")?.version ?? null;
      return h(
        "ol",
        { class: "lines" },
        all.map((it) => this.#line(it, now, mayRollBack)),
      );
    };
    const title = h("h3", {}, "History");
    return h("section", { class: "stack tight", id: "history" }, title, this.revisions.show("the history", list));
  }

  /** @param {Revision} it @param {?string} now @param {boolean} mayRollBack */
  #line({ version, modified, author, changed, moreChanged, state }, now, mayRollBack) {
    const [hasValues, diff] = [state === "kept" || state === "conflict", this.#diffs.get(version)];
    const toggle = () =>
      this.#diffs.delete(version) || this.#diffs.set(version, new Remote(() => compare(this.secret, version, now)));
    const values = (/** @type {Difference} */ { key, change }) => {
      /** @type {[string, string][]} */
      const versions = change === "added" ? [] : [["Then", version]];
      return this.reveals.view(key, now && change !== "removed" ? [...versions, ["Now", now]] : versions);
    };
    const keys = [...changed, ...(moreChanged ? [`${moreChanged} more`] : [])].join(", ");
    return h(
      "li",
      { key: version, class: "stack tight" },
      row(
        h("b", { title: version }, modified ? ago(modified) : "From the Go operator"),
        STATES[state],
        spacer(),
        hasValues && button("Compare with now", toggle, { class: "small", "aria-expanded": String(!!diff) }),
        hasValues &&
          mayRollBack &&
          button("Roll back", () => askToRollBack(this.secret, now, version), { class: "small" }),
      ),
      h("p", { class: "muted" }, author || "Author unknown", keys && ` · ${keys}`),
      diff &&
        h(
          "div",
          { class: "diff" },
          diff.show("the differences", (all) => differences(all, values)),
        ),
    );
  }
}
