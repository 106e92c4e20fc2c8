// One key of a draft. A removed key keeps its place and its height, so nothing slides under the pointer.

import { Failure } from "./api.js";
import { h } from "./dom.js";
import { nameOf, statesOf, takenBack } from "./draft.js";
import { size } from "./format.js";
import { readValue } from "./values.js";
import { afterTyping, asShown, marked, oddities, splice } from "./whitespace.js";
import { badge, button, notice, row, spacer } from "./widgets.js";

/** @import {Row, State} from "./draft.js" */
/** @import {Editing} from "./saving.js" */

/** The limit of a whole secret. */
const MOST_BYTES = 1 << 20;

/** @param {State} state */
export const stateBadge = (state) =>
  badge(state, state === "kept" ? "" : state === "removed" || state === "emptied" ? "bad" : "good");

/** @param {string} text @param {() => unknown} mine @param {() => unknown} theirs */
export const choice = (text, mine, theirs) =>
  notice(
    "warn",
    text,
    button("Keep mine", mine, { class: "small" }),
    button("Take theirs", theirs, { class: "small" }),
  );

/** @param {Editing} editing @param {Row} it */
export function entry(editing, it) {
  const [states, label] = [statesOf(it), it.stored ?? (nameOf(it) || "the new key")];
  /** @param {string} verb @param {() => unknown} press @param {unknown} isOffered */
  const action = (verb, press, isOffered) =>
    button(verb, () => isOffered && press(), {
      class: "small quiet",
      "aria-label": `${verb}: ${label}`,
      "aria-disabled": String(!isOffered),
    });
  const change = (/** @type {Partial<Row>} */ fields) => () => editing.changeRow(it, fields);
  const name = h("textarea", {
    ...VERBATIM,
    "aria-label": `Name of ${label}`,
    placeholder: "key",
    readonly: it.isRemoved,
    value: it.name,
    keydown: (event) => event.key === "Enter" && event.preventDefault(),
    input: (event) => editing.changeRow(it, { name: event.currentTarget.value }, "name"),
  });
  const picker = h("input", {
    type: "file",
    id: `file-${it.id}`,
    hidden: true,
    change: (event) => pick(editing, it, event.currentTarget),
  });
  const [odd, isLive] = [it.text && !it.file && oddities(it.text), !it.isRemoved];
  const theirs = it.stored ? takenBack(it) : { isRemoved: true, clashes: false };
  const clash = `${editing.rival} ${it.stored ? "changed" : "removed"} this key meanwhile.`;
  return h(
    "li",
    { key: String(it.id), class: `entry stack tight ${states[0]}` },
    h("div", { class: "pair" }, name, valueField(editing, it, label)),
    row(
      states.map(stateBadge),
      spacer(),
      it.stored && action("Load", () => load(editing, it), isLive && it.text === null && !it.file),
      it.stored && action("Empty", change({ text: "", file: null }), isLive && !states.includes("emptied")),
      picker,
      it.file
        ? action("Unpick", change({ file: null }), isLive)
        : action("File…", () => document.getElementById(`file-${it.id}`)?.click(), isLive),
      action("Remove", change({ isRemoved: true }), isLive),
      action(
        "Take back",
        change(isLive ? theirs : { isRemoved: false }),
        !isLive || (it.stored && states[0] !== "kept"),
      ),
    ),
    odd && [
      marked(it.text ?? ""),
      notice(
        "warn",
        `The value ${odd}.`,
        it.text !== it.text?.trim() && action("Trim", change({ text: it.text?.trim() }), isLive),
      ),
    ],
    it.clashes && choice(clash, change({ clashes: false }), change(theirs)),
  );
}

/** A spell checker may send what it checks to a server, and a phone would capitalise it. */
const VERBATIM = { rows: 1, spellcheck: "false", autocapitalize: "off", autocorrect: "off", autocomplete: "off" };

/** @param {Editing} editing @param {Row} it @param {string} label */
function valueField(editing, it, label) {
  const text = it.file ? "" : (it.text ?? "");
  const blank = it.isRemoved ? "" : it.text === null ? "stays as it is" : it.stored ? "will be empty" : "value";
  const [shown, isLocked] = [asShown(text), it.isRemoved || !!it.file];
  return h("textarea", {
    ...VERBATIM,
    rows: Math.min(shown.split("\n", 8).length, 8),
    "aria-label": `Value of ${label}`,
    placeholder: it.file ? `${it.file.name}, ${size(it.file.bytes.length)}` : blank,
    readonly: isLocked,
    value: shown,
    // People end a password with Enter. Shift and Enter starts a second line.
    keydown: (event) => event.key === "Enter" && !event.shiftKey && !shown.includes("\n") && event.preventDefault(),
    input: (event) => editing.changeRow(it, { text: afterTyping(text, event.currentTarget.value) }, "value"),
    // The field would turn CRLF into LF.
    paste: (event) => {
      const [pasted, field] = [event.clipboardData?.getData("text/plain"), event.currentTarget];
      if (isLocked || !pasted?.includes("\r")) return;
      event.preventDefault();
      const [from, to] = [field.selectionStart ?? 0, field.selectionEnd ?? 0];
      editing.changeRow(it, { text: splice(text, from, to, pasted) });
      field.setRangeText(asShown(pasted), from, to, "end");
    },
  });
}

/**
 * Changes a row by something that takes time, unless the user has moved on by then.
 * @param {Editing} editing @param {Row} it @param {() => Promise<Partial<Row>>} read
 */
async function changeLater(editing, it, read) {
  const change = await read().catch(Failure.of);
  if (editing.isReviewing || !editing.draft.rows.includes(it)) return;
  if (change instanceof Failure) editing.message = { tone: "bad", text: change.message };
  else editing.changeRow(it, change);
}

/** Puts the stored value into the field. @param {Editing} editing @param {Row} it */
function load(editing, it) {
  editing.message = { tone: "warn", text: `Loading the value of ${it.stored}…` };
  return changeLater(editing, it, async () => {
    const { text, isBinary } = await readValue(editing.secret, it.stored ?? "", editing.draft.base?.version);
    if (isBinary) throw new Failure(`The value of ${it.stored} is not text. Replace it with a file.`);
    return { text, read: text };
  });
}

/** @param {Editing} editing @param {Row} it @param {HTMLInputElement} picker */
function pick(editing, it, picker) {
  const file = picker.files?.[0];
  if (!file) return;
  return changeLater(editing, it, async () => {
    if (file.size > MOST_BYTES)
      throw new Failure(`The file ${file.name} has ${size(file.size)}; a secret holds 1 MiB at most.`);
    return { file: { name: file.name, bytes: new Uint8Array(await file.arrayBuffer()) } };
  }).finally(() => (picker.value = ""));
}
