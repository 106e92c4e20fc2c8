// The characters of a value that the eye misses, and that a text field would change.

import { h } from "./dom.js";

/** Spaces at either end of a line, and whatever else has no shape of its own. */
const UNSEEN = /(^ +|(?<! ) +$|(?! )[\p{Cc}\p{Cf}\p{Z}])/mu;
const MARKS = new Map(Object.entries({ "\n": "↵", "\r": "␍", "\t": "⇥" }));
/** Each mark is an element, and a value can be a megabyte long. */
const MOST_MARKS = 2000;

/** @param {string} character */
const codeOf = (character) => `U+${character.codePointAt(0)?.toString(16).toUpperCase().padStart(4, "0")}`;

/** The marks are drawn by CSS, so that selecting the text copies the value alone. @param {string} text */
export function marked(text) {
  const parts = text.split(UNSEEN);
  const mark = (/** @type {string} */ part) =>
    part.startsWith(" ") ? "␣".repeat(Math.min(part.length, 80)) : (MARKS.get(part) ?? codeOf(part));
  const first = parts
    .slice(0, 2 * MOST_MARKS)
    .map((part, index) => (index % 2 ? h("span", { class: "mark", "data-mark": mark(part) }, part) : part));
  return h("pre", {}, first, parts.slice(2 * MOST_MARKS).join(""));
}

/** What a person should know before this is stored; empty for most values. @param {string} text */
export function oddities(text) {
  const name = (/** @type {string} */ end) => (/[\r\n]/.test(end) ? "a line break" : "whitespace");
  const [first, last] = [text.slice(0, 1), text.slice(-1)];
  const hidden = text.match(/(?![ \t\r\n])[\p{Cc}\p{Cf}\p{Z}]/u)?.[0];
  const found = [
    /\s/.test(first) && `starts with ${name(first)}`,
    /\s/.test(last) && `ends with ${name(last)}`,
    text.includes("\r\n") && "has CRLF line ends",
    hidden && `holds the invisible character ${codeOf(hidden)}`,
  ];
  return found.filter(Boolean).join(", ");
}

/** What a text field makes of a value. @param {string} exact */
export const asShown = (exact) => exact.replace(/\r\n?/g, "\n");

/** Replaces a range of the field's text, and keeps the line ends outside it.
 * @param {string} exact @param {number} from @param {number} to @param {string} inserted */
export function splice(exact, from, to, inserted) {
  const locate = (/** @type {number} */ shown) => {
    let at = 0;
    for (; shown > 0; shown--) at += exact.startsWith("\r\n", at) ? 2 : 1;
    return at;
  };
  return exact.slice(0, locate(from)) + inserted + exact.slice(locate(to));
}

/** The value after its field has come to show `now`. @param {string} exact @param {string} now */
export function afterTyping(exact, now) {
  const before = asShown(exact);
  const most = Math.min(before.length, now.length);
  let [head, tail] = [0, 0];
  while (head < most && before[head] === now[head]) head++;
  while (tail < most - head && before.at(-1 - tail) === now.at(-1 - tail)) tail++;
  const typed = now.slice(head, now.length - tail);
  return splice(exact, head, before.length - tail, exact.includes("\r\n") ? typed.replaceAll("\n", "\r\n") : typed);
}
