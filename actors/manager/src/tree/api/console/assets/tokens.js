// Each HSMDevice: its secrets, copies and backups, and its tokens by node.

import * as api from "./api.js";
import { app } from "./app.js";
import { h } from "./dom.js";
import { size, span } from "./format.js";
import { Remote } from "./remote.js";
import { ago, badge, empty, facts, notice, row } from "./widgets.js";

/** @import {Device, Token} from "./types.js" */

export class TokensView {
  #devices = new Remote(api.devices, 3000);

  view() {
    const none = h("div", { class: "card" }, empty("There is no HSMDevice. Create one in the operator's namespace."));
    return [
      h("h1", {}, "Tokens"),
      h(
        "div",
        { class: "stack" },
        this.#devices.show("the tokens", (devices) => (devices.length ? devices.map(deviceView) : none)),
      ),
    ];
  }
}

/** @param {string} name @param {import("./dom.js").Child} value @param {string} tone @param {string} remark */
const figure = (name, value, tone = "", remark = "") =>
  h("div", { class: "card" }, h("dt", {}, name), h("dd", { class: tone }, value, remark && h("small", {}, remark)));

/** @param {Device["backup"]} backup */
function lastBackup(backup) {
  if (!backup) return figure("Last backup", "None", "warn", "spec.backup is not set");
  const tone = backup.failure ? "bad" : backup.upToDate ? "" : "warn";
  if (!backup.time) return figure("Last backup", "None yet", tone);
  return figure("Last backup", ago(backup.time), tone, backup.upToDate ? "holds every write" : "lacks later writes");
}

/** @param {Device} device */
function deviceView({ name, ready, reason, message, secrets, singleCopySecrets: single, tokens, backup }) {
  const serving = tokens.filter((token) => token.connected).length;
  const count = (/** @type {?number} */ number) => number?.toLocaleString("en") ?? "Unknown";
  const nodes = [...new Set(tokens.map((token) => token.node))].sort().map((node) => {
    const title = h("h3", {}, "Node ", h("span", { class: "mono" }, node ?? "unknown"));
    return h("div", { class: "card node" }, title, tokens.filter((token) => token.node === node).map(tokenView));
  });
  return h(
    "section",
    { key: name, class: "stack tight" },
    row(h("h2", {}, `HSMDevice ${name}`), badge(reason, ready ? "good" : "bad")),
    !ready && message && notice("bad", message),
    backup?.failure && notice("bad", backup.failure),
    h(
      "dl",
      { class: "figures" },
      figure("Tokens serving", `${serving} of ${tokens.length}`, serving ? "" : "bad"),
      app.rights.counts && [
        figure("Secrets", count(secrets)),
        figure("Secrets with one copy", count(single), single ? "warn" : ""),
      ],
      lastBackup(backup),
    ),
    nodes,
  );
}

/** @param {Token} token */
function tokenView(token) {
  const waiting = ["Starting", "PendingApproval"].includes(token.state);
  const tone = token.state === "Ready" ? "good" : waiting || token.connected ? "warn" : "bad";
  return h(
    "article",
    { key: token.serial, class: "token stack padded" },
    row(h("span", { class: "serial mono spacer" }, token.serial), badge(token.state, tone)),
    room(token),
    facts([
      ["Model", token.info?.Model],
      ["Maker", token.info?.Manufacturer],
      ["Firmware", token.info?.FirmwareVersion],
      ["Secrets", token.secrets?.toLocaleString("en")],
      ["Mirror", token.inSync != null && (token.inSync ? "Up to date" : "Behind")],
      ["Agent removed in", token.graceDeadline && span(Date.now(), token.graceDeadline)],
    ]),
    token.message && notice(tone, token.message),
  );
}

/** @param {Token} token */
function room({ usedBytes: used, freeBytes: free }) {
  if (used == null) return null;
  if (free == null) return h("p", { class: "muted" }, `${size(used)} used, with no fixed limit`);
  const share = used / (used + free || 1);
  const tone = share > 0.9 ? "bad" : share > 0.75 ? "warn" : "";
  const bar = h("progress", { value: share, class: tone, "aria-label": "Space used" });
  return h("div", {}, bar, h("p", { class: "muted" }, `${size(used)} used, ${size(free)} free`));
}
