// Moves a draft onto a version that someone else has written meanwhile.

import { descriptionOf, hasValue, isDescribedAnew, isTouched, nameOf, newRow, takenBack } from "./draft.js";

/** @import {Draft, Row} from "./draft.js" */
/** @import {Description, Revision} from "./types.js" */

/**
 * What happened between two versions. Where the history has a gap, any key may have changed.
 * @param {Revision[]} history @param {string} from @param {string} to
 */
export function changesBetween(history, from, to) {
  const [keys, authors] = [new Set(), new Set()];
  let [version, isWhole] = [to, true];
  for (const revision of history) {
    if (version === from || revision.version !== version) continue;
    revision.changed.forEach((key) => keys.add(key));
    if (revision.author) authors.add(revision.author);
    isWhole &&= revision.moreChanged === 0;
    version = revision.replaces ?? "";
  }
  const isKnown = isWhole && version === from;
  return {
    authors: [...authors].join(" and ") || "someone",
    touches: (/** @type {string} */ key) => !isKnown || keys.has(key),
  };
}

/**
 * @param {Draft} draft @param {Description} now @param {(key: string) => boolean} touches
 * @returns {{draft: Draft, lostRenames: string[]}} A key that is gone cannot be renamed.
 */
export function rebase(draft, now, touches) {
  const keys = new Set(now.keys);
  const unclaimed = new Set(now.keys.filter((key) => !draft.rows.some((row) => row.stored === key)));
  /** @type {string[]} */
  const lostRenames = [];
  /** @param {Row} row @returns {Row[]} */
  function moved(row) {
    if (row.stored && keys.has(row.stored)) {
      if (!touches(row.stored)) return [row];
      if (!isTouched(row)) return [takenBack(row)];
      return [{ ...row, text: hasValue(row) ? row.text : null, read: null, clashes: true }];
    }
    if (!row.stored) {
      const isTaken = isTouched(row) && unclaimed.delete(nameOf(row));
      return [isTaken ? { ...row, stored: nameOf(row), clashes: true } : row];
    }
    if (row.isRemoved || !isTouched(row)) return [];
    if (hasValue(row)) return [{ ...row, stored: null, text: row.text ?? "", read: null, clashes: true }];
    lostRenames.push(row.stored);
    return [];
  }
  const rows = [...draft.rows.flatMap(moved), ...[...unclaimed].map(newRow)];
  const [isMine, theirs] = [isDescribedAnew(draft), descriptionOf(now)];
  const descriptionClashes = isMine && ![descriptionOf(draft.base), draft.description].includes(theirs);
  const description = isMine ? draft.description : theirs;
  const base = now.keys.length ? now : null;
  return { draft: { base, path: draft.path, description, descriptionClashes, rows }, lostRenames };
}
