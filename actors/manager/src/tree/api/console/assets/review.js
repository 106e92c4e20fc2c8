// What a save will change and reach, and then its progress.

import { h } from "./dom.js";
import { bytesOf, hasValue, isDescribedAnew, isTouched, nameOf, statesOf } from "./draft.js";
import { stateBadge } from "./entry.js";
import { counted, size, textOf, toBase64 } from "./format.js";
import { reachView } from "./reach.js";
import { oddities } from "./whitespace.js";
import { button, focus, notice, progress, row, spacer } from "./widgets.js";

/** @param {import("./saving.js").Editing} editing */
export function reviewView(editing) {
  const { draft, flight, message } = editing;
  const kept = draft.rows.filter((it) => statesOf(it)[0] === "kept").length;
  const asItIs = message?.code === "ciphertext" && button("Store it as it is", () => editing.save(true));
  return [
    h(
      "section",
      { class: "stack tight" },
      h("h3", {}, draft.base ? "This changes" : "This makes a new secret"),
      h(
        "ul",
        { class: "lines" },
        draft.rows.filter(isTouched).map(line),
        isDescribedAnew(draft) && h("li", {}, "The description"),
      ),
      kept > 0 && h("p", { class: "muted" }, `${counted(kept, "other key")} kept.`),
    ),
    reachView("This reaches", editing.reach),
    message && notice(message.tone, message.text, asItIs),
    flight
      ? progress("Saving", flight)
      : row(
          spacer(),
          button("Back to the draft", () => (editing.isReviewing = false), message ? { created: focus } : {}),
          button("Save", () => editing.save(), { class: "primary" }),
        ),
  ];
}

/** Rows never change, and a large one is slow to look through. @type {WeakMap<object, import("./dom.js").View>} */
const lines = new WeakMap();

/** @param {import("./draft.js").Row} it */
function line(it) {
  const known = lines.get(it);
  if (known) return known;
  const states = statesOf(it);
  const bytes = !it.isRemoved && hasValue(it) && bytesOf(it);
  const odd = bytes && (bytes.length ? oddities(textOf(toBase64(bytes)) ?? "") : "is empty");
  const name = states.includes("renamed") ? `${it.stored} → ${nameOf(it)}` : (it.stored ?? nameOf(it));
  const view = h(
    "li",
    { class: "stack tight" },
    row(
      h("span", { class: "mono spacer" }, name),
      bytes && h("span", { class: "muted" }, size(bytes.length), it.file && ` from ${it.file.name}`),
      states.map(stateBadge),
    ),
    odd && notice("warn", `The value ${odd}.`),
  );
  lines.set(it, view);
  return view;
}
