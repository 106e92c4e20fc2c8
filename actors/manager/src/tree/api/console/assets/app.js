// What outlives a view: who is signed in, the chosen HSMDevice, the draft, the open question and the last outcome.

/** @import {Rights} from "./types.js" */

export const app = {
  /** @type {?{user: string, expires: string}} */
  identity: null,
  /** @type {Rights} */
  rights: { tokens: false, counts: false, actors: false, restart: false, writable: [], devices: [] },
  device: "",
  /** @type {?import("./saving.js").Editing} */
  editing: null,
  /** @type {?import("./dialog.js").Dialog} */
  dialog: null,
  /** @type {?import("./outcome.js").Outcome} */
  outcome: null,
};

/** The chosen HSMDevice stays, so that no other's secrets ever show in its place. @param {Rights} rights */
export function setRights(rights) {
  app.rights = rights;
  app.device ||= rights.devices[0] ?? "";
}

/** Fires `written`, with the secret as its `detail`, after a write that has or may have landed. */
export const writes = new EventTarget();

/** @param {import("./api.js").Secret} secret */
export const announceWrite = (secret) => writes.dispatchEvent(new CustomEvent("written", { detail: secret }));
