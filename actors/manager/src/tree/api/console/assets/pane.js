// One secret: its keys, who uses it, and what the user may do with it. Choosing another makes a new pane.

import { askToDelete, askToRollBack } from "./actions.js";
import { Failure } from "./api.js";
import { h } from "./dom.js";
import { edit } from "./editor.js";
import { counted } from "./format.js";
import { History } from "./history.js";
import { Remote } from "./remote.js";
import { Reveals, readValue } from "./values.js";
import { ago, badge, button, expiry, facts, notice, row } from "./widgets.js";

/** @import {Description, PathRights} from "./types.js" */

/** @param {string[]} names */
const badges = (names) => names.length > 0 && row(names.map((name) => badge(name)));

export class Pane {
  /** How the last copy went. @type {?{key: string, tone: "good" | "bad" | "", text: string}} */
  #copy = null;

  /** @param {import("./api.js").Secret} secret */
  constructor(secret) {
    this.secret = secret;
    this.reveals = new Reveals(secret);
    this.history = new History(secret, this.reveals);
    this.details = new Remote(async () => {
      const rights = await secret.rights();
      return { rights, described: rights.get ? await secret.describe() : null };
    });
  }

  /** @param {() => ?Pane} chosen @param {() => unknown} back For a screen that has no room for the tree as well. */
  view(chosen, back) {
    const { device, path } = this.secret;
    const created = (/** @type {HTMLElement} */ element) => element.offsetParent && element.focus();
    return h(
      "div",
      { key: `${device} ${path}`, class: "stack padded" },
      button("‹ All secrets", back, { class: "small back", created }),
      h("h2", {}, path),
      this.details.show("the secret", ({ rights, described }) => {
        if (!described) return notice("", "You may not read this secret.");
        const isLive = described.keys.length > 0;
        return [
          isLive ? this.#live(described, rights, chosen) : this.#deleted(described, rights),
          this.history.view(rights.update),
        ];
      }),
    );
  }

  /** @param {Description} described @param {PathRights} rights */
  #deleted({ modified }, rights) {
    const history = this.history.revisions.get();
    const last = history?.find((it) => it.state !== "deleted" && it.state !== "conflict");
    const bringBack = () => last && askToRollBack(this.secret, null, last.version);
    return h(
      "div",
      { key: "deleted", class: "row" },
      badge("Deleted", "bad"),
      h("span", { class: "muted spacer" }, modified && ago(modified)),
      last?.state === "kept"
        ? rights.update && button("Bring back", bringBack, { class: "primary" })
        : history && h("p", {}, "Its last values are no longer kept. A backup may have them."),
    );
  }

  /** @param {Description} it @param {PathRights} rights @param {() => ?Pane} chosen */
  #live(it, rights, chosen) {
    const labels = Object.entries(it.metadata.labels ?? {}).filter(([name]) => !name.startsWith("sync."));
    const [expires, owners] = [new Map(Object.entries(it.expires ?? {})), new Map(Object.entries(it.owners ?? {}))];
    const keyView = (/** @type {string} */ key) => {
      const [until, copy] = [expires.get(key), this.#copy?.key === key && this.#copy];
      return h(
        "li",
        { key, class: "row" },
        h("span", { class: "mono spacer" }, key),
        until && expiry(until),
        owners.has(key) && badge(`From push ${owners.get(key)}`),
        isSecureContext &&
          button("Copy", () => this.#copyValue(key, chosen), { class: "small", "aria-label": `Copy ${key}` }),
        this.reveals.view(key, [["", ""]]),
        copy && h("div", { class: "value" }, notice(copy.tone, copy.text)),
      );
    };
    return h(
      "div",
      { key: "live", class: "stack" },
      (rights.update || rights.delete) &&
        row(
          rights.update && button("Edit", () => edit(it, it.path)),
          rights.delete && button("Delete", () => askToDelete(this.secret, it), { class: "danger" }),
        ),
      it.metadata.description && h("p", { class: "prose", id: "description" }, it.metadata.description),
      facts([
        ["Used by", badges(it.usedBy) || "No HSMSecret"],
        ["Readable by", it.readers.includes("*") ? "Every namespace" : badges(it.readers)],
        ["Copies", `On ${counted(it.copies, "token")}`],
        ["Modified", it.modified && ago(it.modified)],
        ["Source", it.metadata.source],
        ["Labels", badges(labels.map(([name, value]) => `${name}=${value}`))],
      ]),
      h("ul", { class: "lines", "aria-label": "Keys" }, it.keys.map(keyView)),
    );
  }

  /** @param {string} key @param {() => ?Pane} chosen */
  async #copyValue(key, chosen) {
    const asked = (this.#copy = { key, tone: "", text: "Copying…" });
    const isWanted = () => this.#copy === asked && chosen() === this;
    try {
      const { text, isBinary } = await readValue(this.secret, key);
      // The clipboard must not change under someone who has moved on.
      if (!isWanted()) return;
      await navigator.clipboard.writeText(text);
      this.#copy = { key, tone: "good", text: isBinary ? "Copied as base64." : "Copied." };
    } catch (error) {
      const text = `Not copied, so the clipboard holds what it did before: ${Failure.of(error).message}`;
      if (isWanted()) this.#copy = { key, tone: "bad", text };
    }
  }
}
