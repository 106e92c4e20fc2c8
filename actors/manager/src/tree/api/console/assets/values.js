// Showing and copying the values of one secret. A value is fetched only when the user asks for it.

import { Failure } from "./api.js";
import { h, redraw } from "./dom.js";
import { textOf } from "./format.js";
import { Remote } from "./remote.js";
import { marked, oddities } from "./whitespace.js";
import { badge, button } from "./widgets.js";

/** A value left on an unattended screen hides itself. */
const REVEAL_MILLISECONDS = 60_000;

/** @param {import("./api.js").Secret} secret @param {string} key @param {string} version Empty for the current one. */
export async function readValue(secret, key, version = "") {
  const base64 = (await secret.values(version)).data.get(key);
  if (base64 === undefined) throw new Failure("this key has been removed; refresh");
  const text = textOf(base64);
  return { text: text ?? base64, isBinary: text === null };
}

/** @param {{text: string, isBinary: boolean}} value */
function valueView({ text, isBinary }) {
  const odd = oddities(text);
  return [
    isBinary && badge("Binary, as base64"),
    text ? marked(text) : badge("Empty"),
    odd && h("p", { class: "muted" }, `It ${odd}.`),
  ];
}

/** The values that are on show. */
export class Reveals {
  /** @type {Map<string, [string, Remote<{text: string, isBinary: boolean}>][]>} */
  #shown = new Map();

  /** @param {import("./api.js").Secret} secret */
  constructor(secret) {
    this.secret = secret;
  }

  /**
   * A button, and below it the key's value in each of some versions while they are revealed.
   * @param {string} key @param {[caption: string, version: string][]} versions
   */
  view(key, versions) {
    const id = `${key} ${versions}`;
    const shown = this.#shown.get(id);
    const reveal = () => {
      /** @type {NonNullable<typeof shown>} */
      const values = versions.map(([caption, it]) => [caption, new Remote(() => readValue(this.secret, key, it))]);
      this.#shown.set(id, values);
      setTimeout(() => this.#shown.get(id) === values && this.#shown.delete(id) && redraw(), REVEAL_MILLISECONDS);
    };
    const verb = shown ? "Hide" : "Reveal";
    const toggle = () => (shown ? this.#shown.delete(id) : reveal());
    return [
      button(verb, toggle, { class: "small", "aria-label": `${verb} ${key}` }),
      ...(shown ?? []).map(([caption, value]) =>
        h("div", { class: "value" }, caption && h("h3", {}, caption), value.show("the value", valueView)),
      ),
    ];
  }
}
