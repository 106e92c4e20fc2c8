// The editor: a draft's fields, and the way out of it.

import { app } from "./app.js";
import { Dialog } from "./dialog.js";
import { h } from "./dom.js";
import { descriptionOf, isChanged, newDraft, newRow } from "./draft.js";
import { choice, entry } from "./entry.js";
import { reviewView } from "./review.js";
import { Editing } from "./saving.js";
import { button, field, focus, notice, row, spacer } from "./widgets.js";

/** @param {?import("./types.js").Description} base Null for a new secret. @param {string} path */
export function edit(base, path) {
  app.editing = new Editing(newDraft(base, path));
  app.outcome = null;
}

/** Whether something would be lost with the draft. */
export function hasUnsavedWork() {
  const { editing } = app;
  return !!editing && (isChanged(editing.draft) || !!editing.unanswered || editing.draft.rows.some((it) => it.text));
}

/** Drops the draft, after asking if it holds anything. @param {() => unknown} then */
export function discard(then = () => {}) {
  const { editing } = app;
  const drop = () => {
    app.editing = null;
    then();
  };
  if (!editing || !hasUnsavedWork()) return drop();
  const mayLand = editing.flight || editing.unanswered;
  new Dialog({
    title: "Discard the draft?",
    body: () =>
      h("p", {}, mayLand ? "A save was sent and not answered, and may still land." : "What you typed is not saved."),
    cancel: "Keep editing",
    verb: "Discard",
    isDangerous: true,
    run: drop,
  }).open();
}

/** @param {Editing} editing */
export function editorView(editing) {
  const { draft, device } = editing;
  const title = draft.base || editing.isReviewing ? draft.path.trim() : "New secret";
  return h(
    "section",
    {
      key: String(editing.isReviewing),
      id: "editor",
      class: "card stack padded editor",
      keydown: (event) => {
        if (event.key !== "Escape" || editing.flight) return;
        event.preventDefault();
        if (editing.isReviewing) editing.isReviewing = false;
        else discard();
      },
    },
    h("h1", { tabindex: -1, created: focus }, draft.base && !editing.isReviewing && "Edit ", title),
    app.rights.devices.length > 1 && h("p", { class: "muted" }, `On HSMDevice ${device}`),
    ...(editing.isReviewing ? reviewView(editing) : fields(editing)),
  );
}

/** There is no form, so Enter saves nothing. @param {Editing} editing */
function fields(editing) {
  const { draft, message } = editing;
  const path = h("input", {
    class: "mono",
    "aria-label": "Path",
    placeholder: "ns/NAMESPACE/NAME",
    spellcheck: "false",
    autocomplete: "off",
    // It must stay the path that an unanswered save went to.
    readonly: !!editing.unanswered,
    value: draft.path,
    input: (event) => editing.change({ path: event.currentTarget.value }, "path"),
  });
  const description = h("textarea", {
    class: "words",
    "aria-label": "Description",
    rows: 1,
    value: draft.description,
    input: (event) => editing.change({ description: event.currentTarget.value }, "description"),
  });
  const theirs = descriptionOf(draft.base);
  const settle = (/** @type {string} */ text) => () => editing.change({ description: text, descriptionClashes: false });
  const addKey = () => {
    editing.change({ rows: [...draft.rows, newRow(null)] });
    setTimeout(() => document.querySelector(".entry:last-child")?.querySelector("textarea")?.focus());
  };
  const stepBack = () => editing.stepBack();
  return [
    !draft.base && field("Path", path),
    field("Description", description),
    draft.descriptionClashes &&
      choice(`${editing.rival} described it as “${theirs}”.`, settle(draft.description), settle(theirs)),
    h(
      "ul",
      { "aria-label": "Keys" },
      draft.rows.map((it) => entry(editing, it)),
    ),
    message && notice(message.tone, message.text),
    row(
      button("Add key", addKey),
      button("Step back", stepBack, { "aria-disabled": String(!editing.steps.length), click: stepBack }),
      spacer(),
      button("Cancel", discard),
      button("Save…", () => editing.review(), { class: "primary" }),
    ),
  ];
}
