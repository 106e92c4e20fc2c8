// Builds the page from nodes. Strings become text nodes and never markup.

/** @typedef {Node | string | false | null | undefined} Child */
/** @typedef {Record<string, string | number | boolean | undefined | ((event: Event) => unknown)>} Attributes */

/** @param {Child[]} children */
const present = (children) => children.flatMap((child) => (child ? [child] : []));

/**
 * A function among the attributes listens for the event of that name.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value !== false && value !== undefined) element.setAttribute(name, value === true ? "" : String(value));
  }
  element.append(...present(children));
  return element;
}

/**
 * Replaces the content. Focus stays on the element with the same `data-key`, so a refresh does not
 * take the keyboard away.
 * @param {HTMLElement} parent
 * @param {Child[]} children
 */
export function fill(parent, ...children) {
  const key = parent.contains(document.activeElement) && document.activeElement?.getAttribute("data-key");
  parent.replaceChildren(...present(children));
  if (key) focusKey(parent, key);
}

/** @param {HTMLElement} parent @param {string} key */
export function focusKey(parent, key) {
  const element = parent.querySelector(`[data-key="${CSS.escape(key)}"]`);
  if (element instanceof HTMLElement) element.focus({ preventScroll: true });
}

/** @param {string} id */
export function byId(id) {
  const element = document.getElementById(id);
  if (!element) throw new Error(`the page has no #${id}`);
  return element;
}

/** @param {string} label @param {() => unknown} click @param {Attributes} attributes */
export const button = (label, click, attributes = {}) =>
  h("button", { type: "button", "data-key": label, ...attributes, click }, label);

/** @param {string} text @param {"good" | "warn" | "bad" | ""} tone */
export const badge = (text, tone = "") => h("span", { class: `badge ${tone}` }, text);

/** @param {string} label @param {HTMLElement} control */
export const field = (label, control) => h("label", { class: "field" }, label, control);

export const spacer = () => h("span", { class: "spacer" });

/** @param {unknown} error */
export function problem(error) {
  const message = error instanceof Error ? error.message : String(error);
  return h("p", { class: "notice bad", role: "alert" }, message);
}

/** Names and values; a pair without a value is left out. @param {[string, Child][]} pairs */
export const facts = (pairs) =>
  h(
    "dl",
    { class: "facts" },
    ...pairs.flatMap(([name, value]) => (value ? [h("dt", {}, name), h("dd", {}, value)] : [])),
  );

let toastTimer = 0;

/** @param {string} text */
export function toast(text) {
  byId("toast").textContent = text;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => byId("toast").replaceChildren(), 4000);
}

/**
 * A form that shows its own failure and stays as it is, so nothing typed is lost.
 * @param {Child[]} fields
 * @param {HTMLButtonElement[]} buttons
 * @param {() => Promise<unknown>} action
 */
export function form(fields, buttons, action) {
  const failure = h("div", { hidden: true });
  let busy = false;
  /** @param {Event} event */
  async function submit(event) {
    event.preventDefault();
    if (busy) return;
    busy = true;
    try {
      await action();
    } catch (error) {
      fill(failure, problem(error));
      failure.hidden = false;
    }
    busy = false;
  }
  const actions = h("div", { class: "row" }, spacer(), ...buttons);
  return h("form", { class: "stack", autocomplete: "off", submit }, ...fields, failure, actions);
}

/**
 * Opens a modal form, which closes once `action` has succeeded.
 * @param {string} title
 * @param {Child[]} fields
 * @param {{label: string, danger?: boolean}} confirm
 * @param {() => Promise<unknown>} action
 */
export function ask(title, fields, { label, danger }, action) {
  const dialog = h("dialog", { class: "card", "aria-label": title });
  dialog.addEventListener("close", () => dialog.remove());
  const buttons = [
    button("Cancel", () => dialog.close()),
    h("button", { class: danger ? "danger" : "primary" }, label),
  ];
  dialog.append(form([h("h2", {}, title), ...fields], buttons, () => action().then(() => dialog.close())));
  document.body.append(dialog);
  dialog.showModal();
}

/**
 * Runs `refresh` now and then again and again, while the page is visible and until `signal` aborts.
 * @param {() => Promise<unknown>} refresh @param {number} milliseconds @param {AbortSignal} signal
 */
export async function poll(refresh, milliseconds, signal) {
  await refresh();
  while (!signal.aborted) {
    await new Promise((resolve) => setTimeout(resolve, milliseconds));
    if (!signal.aborted && !document.hidden) await refresh();
  }
}

/** Lets the up and down arrows walk a list's buttons. @param {string} selector */
export const arrowKeys = (selector) => (/** @type {Event} */ event) => {
  if (!(event instanceof KeyboardEvent && event.currentTarget instanceof Element)) return;
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  const items = [...event.currentTarget.querySelectorAll(selector)];
  const next = step && items[items.findIndex((item) => item === event.target) + step];
  if (next instanceof HTMLElement) {
    event.preventDefault();
    next.focus();
  }
};
