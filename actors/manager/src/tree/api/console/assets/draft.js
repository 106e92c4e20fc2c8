// A draft of a secret, and the write that it amounts to. Nothing here touches the page or the network.

import { toBase64 } from "./format.js";

/** @import {Change, Description} from "./types.js" */

/**
 * @typedef {object} Row
 * @property {number} id
 * @property {?string} stored The key's name on the token; null for a new key.
 * @property {string} name
 * @property {?string} text Null keeps the stored value, unread.
 * @property {?string} read The stored value, if the user has asked to edit it.
 * @property {?{name: string, bytes: Uint8Array}} file It counts instead of `text`.
 * @property {boolean} isRemoved
 * @property {boolean} clashes Someone else has changed this key too, and the user has yet to choose.
 */
/**
 * @typedef {object} Draft
 * @property {?Description} base Null for a new secret.
 * @property {string} path
 * @property {string} description
 * @property {boolean} descriptionClashes
 * @property {Row[]} rows
 */
/** @typedef {"kept" | "changed" | "emptied" | "renamed" | "added" | "removed"} State */

const KEY = /^[A-Za-z0-9._-]{1,253}$/;
const PATH = /^[A-Za-z0-9._-]+(\/[A-Za-z0-9._-]+)*$/;

let rowsMade = 0;

/** @param {?string} stored @returns {Row} */
export const newRow = (stored) => ({
  id: ++rowsMade,
  stored,
  name: stored ?? "",
  text: stored ? null : "",
  read: null,
  file: null,
  isRemoved: false,
  clashes: false,
});

/** @param {?Description} base */
export const descriptionOf = (base) => base?.metadata.description ?? "";

/** @param {?Description} base @param {string} path @returns {Draft} */
export const newDraft = (base, path) => ({
  base,
  path,
  description: descriptionOf(base),
  descriptionClashes: false,
  rows: (base?.keys ?? [null]).map(newRow),
});

/** The row as it was before the user touched it. @param {Row} row @returns {Row} */
export const takenBack = (row) => ({ ...newRow(row.stored), id: row.id });

/** @param {Row} row */
export const nameOf = (row) => row.name.trim();

/** Whether the row brings a value of its own. @param {Row} row */
export const hasValue = (row) => row.file !== null || row.text !== row.read;

/** @param {Row} row */
export const bytesOf = (row) => row.file?.bytes ?? new TextEncoder().encode(row.text ?? "");

/** A renamed key can be changed or emptied as well. @param {Row} row @returns {State[]} */
export function statesOf(row) {
  if (row.isRemoved) return ["removed"];
  if (!row.stored) return ["added"];
  /** @type {State[]} */
  const states = nameOf(row) === row.stored ? [] : ["renamed"];
  if (hasValue(row)) states.push((row.file ? row.file.bytes.length : row.text) ? "changed" : "emptied");
  return states.length ? states : ["kept"];
}

/** A new row that is blank or was removed again stands for nothing. @param {Row} row */
const isVoid = (row) => !row.stored && (row.isRemoved || !(nameOf(row) || row.text || row.file));

/** @param {Row} row */
export const isTouched = (row) => !isVoid(row) && statesOf(row)[0] !== "kept";

/** @param {Draft} draft */
export const isDescribedAnew = (draft) => draft.description !== descriptionOf(draft.base);

/** @param {Draft} draft */
export const isChanged = (draft) => draft.rows.some(isTouched) || isDescribedAnew(draft);

/** @param {Draft} draft */
const remaining = (draft) => draft.rows.filter((row) => !row.isRemoved && !isVoid(row));

/** Why it cannot be saved, if so. @param {Draft} draft */
export function obstacle(draft) {
  const names = remaining(draft).map(nameOf).sort();
  const [bad, twice] = [names.find((name) => !KEY.test(name)), names.find((name, at) => name === names[at + 1])];
  const path = draft.path.trim();
  if (draft.descriptionClashes || draft.rows.some((row) => row.clashes)) return "Choose whose change counts first.";
  if (!PATH.test(path) || /(^|\/)\.\.?(\/|$)/.test(path)) {
    return "A path is names of letters, digits and . _ - with one / between them, such as ns/prod/orders-db.";
  }
  if (bad === "") return "A key has no name. Name it, or remove it.";
  if (bad) return `“${bad}” cannot be a key: use letters, digits and . _ - only.`;
  if (twice) return `Two keys are named ${twice}. Rename or remove one.`;
  if (!names.length) return `A secret needs a key.${draft.base ? " To remove them all, delete the secret." : ""}`;
  return isChanged(draft) ? null : "Nothing has changed.";
}

/** Only what has changed: the values of kept and renamed keys never pass through the browser.
 * @param {Draft} draft @param {boolean} allowCiphertext @returns {Change} */
export function changeOf(draft, allowCiphertext) {
  const written = new Map(remaining(draft).flatMap((row) => (hasValue(row) ? [[nameOf(row), row]] : [])));
  const moved = remaining(draft).filter((row) => !hasValue(row) && nameOf(row) !== row.stored);
  const gone = draft.rows.filter((row) => row.stored && (row.isRemoved || hasValue(row)) && !written.has(row.stored));
  return {
    data: Object.fromEntries(gone.map((row) => [row.stored, null])),
    dataBase64: Object.fromEntries([...written].map(([name, row]) => [name, toBase64(bytesOf(row))])),
    rename: Object.fromEntries(moved.map((row) => [row.stored, nameOf(row)])),
    metadata: isDescribedAnew(draft) ? { description: draft.description } : {},
    allowCiphertext,
    sparePushedKeys: true,
  };
}
