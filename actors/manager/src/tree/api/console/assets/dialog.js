// A question that must be answered before anything else, and the progress of what it starts.

import { Failure } from "./api.js";
import { app } from "./app.js";
import { h, redraw } from "./dom.js";
import { button, focus, notice, progress, row, spacer, takeOff } from "./widgets.js";

/** @import {Child} from "./dom.js" */

export class Dialog {
  /** @type {?import("./widgets.js").Flight} */
  #flight = null;
  /** @type {?Failure} */
  #failure = null;
  #opener = document.activeElement;

  /**
   * @param {{title: string, body: () => Child, verb: string, cancel?: string, isDangerous?: boolean,
   *   run: (stop: AbortSignal) => unknown}} question
   */
  constructor(question) {
    this.question = question;
  }

  open() {
    app.dialog = this;
    return this;
  }

  #close() {
    if (app.dialog === this) app.dialog = null;
    redraw();
    const opener = this.#opener;
    queueMicrotask(() => document.activeElement === document.body && opener instanceof HTMLElement && opener.focus());
  }

  /** It stays open if the action fails. */
  async confirm() {
    if (this.#flight) return;
    [this.#flight, this.#failure] = [takeOff(), null];
    try {
      await this.question.run(this.#flight.stop.signal);
      this.#close();
    } catch (error) {
      this.#failure = Failure.of(error);
    }
    this.#flight = null;
  }

  view() {
    const { title, body, verb, cancel = "Cancel", isDangerous } = this.question;
    const [flight, failure] = [this.#flight, this.#failure];
    const show = (/** @type {HTMLElement} */ element) => element instanceof HTMLDialogElement && element.showModal();
    const form = h(
      "form",
      { class: "stack", autocomplete: "off", submit: (event) => (event.preventDefault(), this.confirm()) },
      h("h2", {}, title),
      body(),
      failure?.isUnknown
        ? notice("warn", `It is not known whether this was done: ${failure.message}. Trying again is safe.`)
        : failure && notice("bad", `Not done: ${failure.message}`),
      flight
        ? progress("Working", flight)
        : row(
            spacer(),
            button(failure ? "Close" : cancel, () => this.#close(), failure ? { key: "close", created: focus } : {}),
            h("button", { class: isDangerous ? "danger" : "primary" }, verb),
          ),
    );
    return h(
      "dialog",
      {
        key: title,
        class: "card",
        "aria-label": title,
        created: show,
        // The browser closes it on Escape. A request cannot be called back, so it returns while one is on its way.
        close: (/** @type {import("./dom.js").FieldEvent} */ event) =>
          this.#flight ? show(event.currentTarget) : this.#close(),
      },
      form,
    );
  }
}
