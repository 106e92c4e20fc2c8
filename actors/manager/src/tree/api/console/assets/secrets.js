// The secrets of one HSMDevice. A value is fetched only when the user asks for it.

import * as api from "./api.js";
import { arrowKeys, badge, button, facts, fill, h, problem, spacer, toast } from "./dom.js";
import { confirmDelete, edit } from "./editor.js";
import { counted, span, textOf } from "./format.js";

/** More than anyone scrolls through; the search reaches the rest. */
const MOST_ROWS = 200;
/** A value left on an unattended screen hides itself. */
const REVEAL_MILLISECONDS = 60_000;

/** @param {HTMLElement} view */
export async function showSecrets(view) {
  /** @type {api.Item[]} */
  let items = [];
  let chosen = "";
  const devices = h("select", { "aria-label": "HSMDevice", hidden: true, change: () => load("") });
  const store = () => api.store(devices.value);
  const search = h("input", {
    type: "search",
    placeholder: "Search paths",
    "aria-label": "Search paths",
    input: drawList,
  });
  const count = h("span", { class: "muted" });
  const list = h("ul", { class: "card scroll paths", "aria-label": "Secrets", keydown: arrowKeys("button") });
  const detail = h("section", { class: "card", id: "detail", "aria-label": "Details" });
  const create = button("New secret", () => edit(store(), null, load), { class: "primary" });
  const tools = [devices, search, button("Refresh", () => load(chosen)), create];
  view.append(h("div", { class: "row" }, h("h1", {}, "Secrets"), count, spacer(), ...tools));
  view.append(h("div", { class: "split" }, list, detail));

  function drawList() {
    const matching = items.filter((item) => item.path.toLowerCase().includes(search.value.trim().toLowerCase()));
    const shown = matching.slice(0, MOST_ROWS);
    // The list is one tab stop, and the arrows move within it.
    const stop = shown.find((item) => item.path === chosen) ?? shown[0];
    /** @param {api.Item} item */
    const row = (item) =>
      h(
        "button",
        {
          type: "button",
          class: item.path === chosen && "chosen",
          tabindex: item === stop ? 0 : -1,
          "data-key": item.path,
          click: () => choose(item.path),
        },
        h("span", { class: "mono" }, item.path),
        item.usedBy.length > 0 && badge(counted(item.usedBy.length, "HSMSecret")),
        badge(item.copies === 1 ? "1 copy" : `${item.copies} copies`, item.copies > 1 ? "good" : "warn"),
      );
    const more = matching.length - shown.length;
    const remark = more
      ? `And ${more} more. Search to find them.`
      : !shown.length && (items.length ? "No path matches." : "No secrets yet.");
    count.textContent =
      matching.length === items.length ? `${items.length} stored` : `${matching.length} of ${items.length}`;
    fill(list, ...shown.map((item) => h("li", {}, row(item))), remark && h("li", { class: "empty" }, remark));
  }

  /** @param {string} path */
  async function choose(path) {
    chosen = path;
    drawList();
    if (!path) return fill(detail, h("p", { class: "empty" }, "Choose a secret to see its keys and who uses it."));
    const from = store();
    const content = await from.describe(path).then((secret) => details(from, secret, load), problem);
    if (chosen === path) fill(detail, content);
  }

  /** @param {string} path The secret to show afterwards. */
  async function load(path) {
    try {
      items = await store().list();
      await choose(items.some((item) => item.path === path) ? path : "");
    } catch (error) {
      count.textContent = "";
      fill(list, h("li", {}, problem(error)));
      fill(detail, h("p", { class: "empty" }, "Nothing to show."));
    }
  }

  // Someone who may not see devices still reaches the default one.
  const known = await api.devices().catch(() => []);
  devices.append(...known.map((device) => h("option", { selected: device.default }, device.name)));
  devices.hidden = known.length < 2;
  await load("");
}

/** @param {api.Store} store @param {api.Description} secret @param {(path: string) => unknown} changed */
function details(store, secret, changed) {
  const labels = Object.entries(secret.metadata.labels ?? {}).filter(([name]) => !name.startsWith("sync."));
  /** @param {string[]} names */
  const badges = (names) => names.length > 0 && h("div", { class: "row" }, ...names.map((name) => badge(name)));
  return h(
    "div",
    { class: "stack padded" },
    h(
      "div",
      { class: "row" },
      h("h2", { class: "spacer" }, secret.path),
      button("Edit", () => edit(store, secret, changed)),
      button("Delete", () => confirmDelete(store, secret, changed), { class: "danger" }),
    ),
    secret.metadata.description && h("p", { class: "prose", id: "description" }, secret.metadata.description),
    facts([
      ["Used by", badges(secret.usedBy) || "No HSMSecret"],
      ["Readable by", secret.readers.includes("*") ? "Every namespace" : badges(secret.readers)],
      ["Copies", `On ${counted(secret.copies, "token")}`],
      ["Modified", secret.modified && `${span(secret.modified, Date.now())} ago`],
      ["Source", secret.metadata.source],
      ["Labels", badges(labels.map(([name, value]) => `${name}=${value}`))],
    ]),
    h("ul", { class: "keys", "aria-label": "Keys" }, ...secret.keys.map((key) => keyRow(store, secret.path, key))),
  );
}

/** @param {api.Store} store @param {string} path @param {string} key */
function keyRow(store, path, key) {
  const cell = h("div");
  const toggle = button("", () => (timer ? hide() : reveal()).catch(fail), {
    class: "small",
    "data-key": `reveal ${key}`,
  });
  let timer = 0;
  /** @param {unknown} error */
  const fail = (error) => fill(cell, problem(error));
  /** @param {string} verb */
  function label(verb) {
    toggle.textContent = verb;
    toggle.ariaLabel = `${verb} ${key}`;
  }
  async function fetchValue() {
    const base64 = new Map(Object.entries(await store.values(path))).get(key);
    if (base64 === undefined) throw new Error("this key has been removed; refresh");
    const text = textOf(base64);
    return { text: text ?? base64, binary: text === null };
  }
  async function hide() {
    clearTimeout(timer);
    timer = 0;
    label("Reveal");
    fill(cell, h("span", { class: "muted", role: "img", "aria-label": "hidden" }, "••••••••••••"));
  }
  async function reveal() {
    const { text, binary } = await fetchValue();
    label("Hide");
    fill(cell, binary && badge("Binary, as base64"), text ? h("pre", {}, text) : badge("Empty"));
    timer = setTimeout(hide, REVEAL_MILLISECONDS);
  }
  async function copy() {
    const { text, binary } = await fetchValue();
    await navigator.clipboard.writeText(text);
    toast(binary ? `Copied ${key} as base64` : `Copied ${key}`);
  }
  hide();
  const copier = button("Copy", () => copy().catch(fail), {
    class: "small",
    "aria-label": `Copy ${key}`,
    disabled: !isSecureContext,
  });
  return h("li", {}, h("span", { class: "mono" }, key), cell, toggle, copier);
}
