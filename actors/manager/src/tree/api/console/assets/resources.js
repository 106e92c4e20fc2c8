// The resources of every kind that the user may see, failing ones first.

import * as api from "./api.js";
import { h } from "./dom.js";
import { counted } from "./format.js";
import { Remote } from "./remote.js";
import { badge, button, empty, notice, row, searchBox, spacer } from "./widgets.js";

const PAGE = 200;

export class ResourcesView {
  #search = "";
  #limit = PAGE;
  #list = new Remote(() => api.resources({ search: this.#search, limit: String(this.#limit) }), 5000);

  view() {
    const list = this.#list.get();
    const search = (/** @type {string} */ words) => {
      [this.#search, this.#limit] = [words, PAGE];
      this.#list.reset();
    };
    return [
      row(
        h("h1", {}, "Resources"),
        list && h("span", { class: "muted" }, `${counted(list.total, "resource")}, ${list.failing} failing`),
        spacer(),
        searchBox("Search resources", this.#search, search),
      ),
      h(
        "div",
        { class: "stack tight" },
        this.#list.show("the resources", (it) => this.#lines(it)),
      ),
    ];
  }

  /** @param {import("./types.js").Resources} list */
  #lines({ resources, total, matching, warnings }) {
    const more = () => {
      this.#limit += PAGE;
      return this.#list.load();
    };
    const none = total ? "No resource has all of these words." : "There are none that you may see.";
    return [
      ...warnings.map((warning) => notice("warn", warning)),
      h(
        "div",
        { class: "card padded" },
        matching ? h("ul", { class: "lines", id: "resources" }, resources.map(line)) : empty(none),
      ),
      matching > resources.length && row(button(`Show more of the other ${matching - resources.length}`, more)),
    ];
  }
}

/** @param {import("./types.js").Resource} resource */
function line({ kind, namespace, name, ready, reason, message }) {
  const title = namespace ? `${namespace}/${name}` : name;
  return h(
    "li",
    { key: `${kind} ${title}`, class: "stack tight" },
    row(
      h("span", { class: "muted kind" }, kind),
      h("span", { class: "mono spacer" }, title),
      badge(reason, ready ? "good" : "bad"),
    ),
    message && h("p", { class: "cause" }, message),
  );
}
