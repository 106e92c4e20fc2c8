// Creating, editing and deleting a secret. An edit sends only what changed, and never reads a value.

import { ask, button, field, h, toast } from "./dom.js";
import { counted, toBase64 } from "./format.js";

/** @typedef {import("./api.js").Store} Store */
/** @typedef {import("./api.js").Description} Description */

/** One key and its value. @param {string} stored The key's name, if the secret has it already. */
function entry(stored = "") {
  const key = h("input", { class: "mono", "aria-label": "Key", placeholder: "key", value: stored, readonly: !!stored });
  // A spell checker may send what it checks to a server.
  const value = h("textarea", {
    rows: 1,
    spellcheck: "false",
    "aria-label": stored ? `Value of ${stored}` : "Value",
    placeholder: stored ? "unchanged" : "value",
  });
  const picker = h("input", { type: "file", hidden: true });
  picker.addEventListener("change", () => {
    const file = picker.files?.[0];
    value.value = "";
    value.disabled = !!file;
    value.placeholder = file ? `the bytes of ${file.name}` : "";
  });
  const remove = () => {
    row.closest("form")?.querySelector("textarea")?.focus();
    row.remove();
  };
  const fromFile = button("File…", () => picker.click(), { class: "quiet" });
  const row = h("li", { class: "entry" }, key, value, picker, fromFile, button("Remove", remove, { class: "quiet" }));
  /** The bytes to store, or null to leave the key alone. */
  async function bytes() {
    const file = picker.files?.[0];
    if (file) return new Uint8Array(await file.arrayBuffer());
    return value.value || (!stored && key.value) ? new TextEncoder().encode(value.value) : null;
  }
  return { row, key, stored, bytes };
}

/** @param {ReturnType<typeof entry>[]} entries */
async function changesOf(entries) {
  const kept = entries.filter(({ row }) => row.isConnected);
  const names = kept.map(({ key }) => key.value.trim()).filter(Boolean);
  if (new Set(names).size < names.length) throw new Error("two rows have the same key; rename or remove one");
  const written = [];
  for (const { key, bytes } of kept) {
    const value = await bytes();
    if (value) written.push([key.value.trim(), toBase64(value)]);
  }
  const removed = entries.filter(({ stored }) => stored && !names.includes(stored)).map(({ stored }) => [stored, null]);
  return { data: Object.fromEntries(removed), dataBase64: Object.fromEntries(written) };
}

/** @param {Store} store @param {Description | null} secret Null for a new one. @param {(path: string) => unknown} saved */
export function edit(store, secret, saved) {
  const path = h("input", {
    class: "mono",
    name: "path",
    required: true,
    placeholder: "ns/NAMESPACE/NAME",
    value: secret?.path,
  });
  const description = h("textarea", { name: "description", class: "words", rows: 1 }, secret?.metadata.description);
  const entries = (secret?.keys ?? [""]).map((key) => entry(key));
  const rows = h("ul", { class: "stack tight" }, ...entries.map(({ row }) => row));
  function addKey() {
    const added = entry();
    entries.push(added);
    rows.append(added.row);
    added.key.focus();
  }
  const keys = h(
    "div",
    { class: "stack tight" },
    h("b", {}, "Keys"),
    rows,
    h("div", {}, button("Add key", addKey, { class: "small" })),
  );
  const fields = [!secret && field("Path", path), field("Description", description), keys];
  ask(secret ? `Edit ${secret.path}` : "New secret", fields, { label: "Save" }, async () => {
    const target = path.value.trim();
    const { copies } = await store.write(target, secret, {
      ...(await changesOf(entries)),
      metadata: { description: description.value },
    });
    toast(`Saved ${target} on ${counted(copies, "token")}`);
    saved(target);
  });
}

/** @param {Store} store @param {Description} secret @param {(path: string) => unknown} deleted */
export function confirmDelete(store, secret, deleted) {
  const typed = h("input", { class: "mono", required: true });
  const fields = [
    h("p", {}, "This deletes the secret from every token. kubectl hsm rollback can undo that."),
    secret.usedBy.length > 0 && h("p", { class: "notice warn" }, `It is used by ${secret.usedBy.join(", ")}.`),
    field("Type its path to confirm", typed),
  ];
  ask(`Delete ${secret.path}`, fields, { label: "Delete", danger: true }, async () => {
    if (typed.value.trim() !== secret.path) throw new Error("that is not this secret's path");
    await store.remove(secret);
    toast(`Deleted ${secret.path}`);
    deleted("");
  });
}
