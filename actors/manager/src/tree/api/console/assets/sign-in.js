// Signing in. A draft waits here for the person who typed it.

import * as api from "./api.js";
import { app, setRights } from "./app.js";
import { h } from "./dom.js";
import { discard, hasUnsavedWork } from "./editor.js";
import { button, field, focus, notice, row, spacer } from "./widgets.js";

export class SignIn {
  #token = "";
  #isBusy = false;
  #failure = "";

  /** @param {string} reason Why the user has to sign in again. @param {() => unknown} done */
  constructor(reason, done) {
    this.reason = reason;
    this.done = done;
  }

  async #submit() {
    if (this.#isBusy) return;
    [this.#isBusy, this.#failure] = [true, ""];
    try {
      const identity = await api.signIn(this.#token.trim());
      if (app.editing?.user !== identity.user) {
        if (hasUnsavedWork()) throw new Error(`the draft is ${app.editing?.user}'s. Sign in as them, or discard it.`);
        app.editing = null;
      }
      app.device = app.editing?.device ?? "";
      setRights(await api.rights());
      Object.assign(app, { identity, outcome: null });
      this.#token = "";
      this.done();
    } catch (error) {
      api.signOut();
      this.#failure = api.Failure.of(error).message;
    }
    this.#isBusy = false;
  }

  view() {
    const token = h("input", {
      type: "password",
      id: "token",
      class: "mono",
      required: true,
      autocomplete: "off",
      created: focus,
      input: (event) => (this.#token = event.currentTarget.value),
    });
    const form = h(
      "form",
      { class: "stack", submit: (event) => (event.preventDefault(), this.#submit()) },
      h("h1", {}, "Sign in"),
      this.reason && notice("warn", this.reason),
      hasUnsavedWork() && notice("", "Your draft is kept.", button("Discard it", discard, { class: "small" })),
      h("p", { class: "muted" }, "Paste a Kubernetes bearer token. You can see and change what its roles allow."),
      h("pre", {}, "kubectl -n NAMESPACE create token ACCOUNT"),
      field("Token", token),
      this.#failure && notice("bad", this.#failure),
      row(spacer(), h("button", { class: "primary" }, this.#isBusy ? "Signing in…" : "Sign in")),
    );
    return [h("section", { class: "card sign-in" }, form)];
  }
}
