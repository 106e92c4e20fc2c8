// The secrets of one HSMDevice: the tree of their paths, beside the one that is chosen.

import * as api from "./api.js";
import { app } from "./app.js";
import { h } from "./dom.js";
import { edit } from "./editor.js";
import { counted } from "./format.js";
import { Pane } from "./pane.js";
import { Remote } from "./remote.js";
import { PathTree } from "./tree.js";
import { button, empty, notice, row, searchBox, spacer } from "./widgets.js";

/** @typedef {{name: string, query: Record<string, string>, none: string}} Scope */
/** @type {Scope} */
const LIVE = { name: "Live", query: {}, none: "No secrets yet." };
/** @type {Scope[]} */
const SCOPES = [
  LIVE,
  { name: "Certificates", query: { expiring: "36500d" }, none: "No secret holds a certificate." },
  { name: "Deleted", query: { deleted: "true" }, none: "No secret has been deleted." },
];
/** @type {import("./types.js").Item[]} */
const NO_ITEMS = [];

export class SecretsView {
  #scope = LIVE;
  #list = new Remote(() => api.list({ device: app.device, ...this.#scope.query }));
  /** @type {?Pane} */
  #pane = null;
  #tree = this.#newTree("");

  /** @param {string} search */
  #newTree(search) {
    return new PathTree(search, (path) => (this.#pane = new Pane(api.secret(app.device, path))));
  }

  /** Forgets what it shows, and asks again. @param {api.Secret} [written] */
  refresh(written) {
    if (written && written.device !== app.device) return;
    const secret = written ?? this.#pane?.secret;
    this.#pane = secret ? new Pane(secret) : null;
    this.#list.reset();
  }

  /** @param {string} device @param {Scope} scope */
  #turnTo(device, scope) {
    [app.device, this.#scope, this.#pane, this.#tree] = [device, scope, null, this.#newTree(this.#tree.search)];
    this.#list.reset();
  }

  view() {
    const { devices, writable } = app.rights;
    const list = this.#list.get();
    // A list with warnings may be whole in a moment.
    this.#list.every = list?.warnings?.length ? 15_000 : Infinity;
    const chooser = h(
      "select",
      {
        "aria-label": "HSMDevice",
        value: app.device,
        change: (event) => this.#turnTo(event.currentTarget.value, this.#scope),
      },
      devices.map((name) => h("option", {}, name)),
    );
    const scopes = SCOPES.map((it) =>
      button(it.name, () => this.#turnTo(app.device, it), { "aria-pressed": String(it === this.#scope) }),
    );
    const back = () => {
      this.#pane = null;
      setTimeout(() => document.getElementById("paths")?.focus());
    };
    return [
      row(
        h("h1", {}, "Secrets"),
        list && h("span", { class: "muted", id: "count" }, this.#count(list)),
        spacer(),
        devices.length > 1 && chooser,
        button("Refresh", () => this.refresh()),
        writable.length > 0 &&
          button("New secret", () => edit(null, writable.length > 1 ? "" : (writable[0] ?? "")), { class: "primary" }),
      ),
      h(
        "div",
        { class: "stack tight" },
        list?.warnings?.map((warning) => notice("warn", warning)),
      ),
      h(
        "div",
        { class: `split ${this.#pane ? "has-choice" : ""}` },
        h(
          "div",
          { class: "stack tight browse" },
          row(
            h("div", { class: "switch", role: "group", "aria-label": "Which secrets" }, scopes),
            searchBox("Search paths", this.#tree.search, (search) => (this.#tree = this.#newTree(search))),
          ),
          h(
            "div",
            { class: "card", id: "list" },
            this.#list.show("the list", (it) => this.#paths(it)),
          ),
        ),
        h(
          "section",
          { class: "card", id: "detail", "aria-label": "Details" },
          this.#pane?.view(() => this.#pane, back) ?? empty("Choose a secret to see its keys, users and history."),
        ),
      ),
    ];
  }

  /** @param {import("./types.js").List} list */
  #count({ items = NO_ITEMS, warnings }) {
    const { matching } = this.#tree.layOut(items);
    const all = `${warnings?.length ? "at least " : ""}${counted(items.length, "secret")}`;
    return matching === items.length ? all : `${matching.toLocaleString("en")} of ${all}`;
  }

  /** @param {import("./types.js").List} list */
  #paths({ items = NO_ITEMS, warnings }) {
    if (!items.length) return empty(warnings?.length ? "Unknown: none can be listed now." : this.#scope.none);
    if (!this.#tree.layOut(items).matching) return empty("No path has all of these words.");
    return this.#tree.view(items, this.#pane?.secret.path);
  }
}
