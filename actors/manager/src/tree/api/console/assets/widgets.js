// The small parts that views share.

import { h } from "./dom.js";
import { span } from "./format.js";

/** @import {Child, Props} from "./dom.js" */
/** @typedef {"good" | "warn" | "bad" | ""} Tone */

/**
 * The second click of a double click is dropped, since by then another button may be under the pointer.
 * @param {string} label @param {() => unknown} press @param {Props} props
 */
export const button = (label, press, props = {}) =>
  h("button", { type: "button", click: (event) => event.detail < 2 && press(), ...props }, label);

/** @param {string} text @param {Tone} tone */
export const badge = (text, tone = "") => h("span", { class: `badge ${tone}` }, text);

/** @param {Child[]} children */
export const row = (...children) => h("div", { class: "row" }, ...children);

export const spacer = () => h("span", { class: "spacer" });

/** @param {string} label @param {Child} control */
export const field = (label, control) => h("label", { class: "field" }, label, control);

/** @param {Tone} tone @param {string} text @param {Child[]} buttons */
export const notice = (tone, text, ...buttons) =>
  h("div", { class: `notice ${tone}`, role: tone === "bad" ? "alert" : "status" }, h("p", {}, text), ...buttons);

/** @param {string} text */
export const empty = (text) => h("p", { class: "empty" }, text);

/** Names and values; a pair without a value is left out. @param {[string, Child][]} pairs */
export const facts = (pairs) =>
  h(
    "dl",
    { class: "facts" },
    ...pairs.map(([name, value]) => (value ? [h("dt", {}, name), h("dd", {}, value)] : null)),
  );

/** @param {HTMLElement} element */
export const focus = (element) => element.focus();

/** @param {string} label @param {string} value @param {(value: string) => unknown} change */
export const searchBox = (label, value, change) =>
  h("input", {
    type: "search",
    placeholder: label,
    "aria-label": label,
    value,
    input: (event) => change(event.currentTarget.value),
  });

/** @param {string} time */
export const ago = (time) =>
  h("time", { datetime: time, title: new Date(time).toLocaleString() }, `${span(time, Date.now())} ago`);

/** @param {string} time When a certificate expires. */
export function expiry(time) {
  const days = (Date.parse(time) - Date.now()) / 86_400_000;
  if (days < 0) return badge(`Expired ${time.slice(0, 10)}`, "bad");
  return days < 30 ? badge(`Expires in ${span(Date.now(), time)}`, "warn") : badge(`Expires ${time.slice(0, 10)}`);
}

/** A write that is on its way. @param {string} doing @param {Flight} flight */
export const progress = (doing, flight) =>
  h(
    "div",
    { key: "progress", class: "notice", role: "status", tabindex: -1, created: focus },
    h("p", { class: "waiting" }, `${doing}… ${span(flight.since, Date.now())}`),
    button("Stop waiting", () => flight.stop.abort(), { class: "small" }),
  );

/** @typedef {{since: number, stop: AbortController}} Flight */
/** @returns {Flight} */
export const takeOff = () => ({ since: Date.now(), stop: new AbortController() });
