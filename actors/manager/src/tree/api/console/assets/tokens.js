// The tokens of each HSMDevice, by node.

import * as api from "./api.js";
import { badge, facts, fill, h, poll, problem } from "./dom.js";
import { size, span } from "./format.js";

/** @param {HTMLElement} view @param {AbortSignal} signal */
export function showTokens(view, signal) {
  const content = h("div", { class: "stack" });
  view.append(h("h1", {}, "Tokens"), content);
  let shown = "";
  async function refresh() {
    const parts = await api.devices().then(overview, (error) => [problem(error)]);
    // Redrawing the same text would only drop the user's selection.
    const text = parts.map((part) => part.textContent).join();
    if (text !== shown) fill(content, ...parts);
    shown = text;
  }
  poll(refresh, 3000, signal);
}

/** @param {api.Device[]} devices */
function overview(devices) {
  if (!devices.length) {
    return [h("p", { class: "card empty" }, "There is no HSMDevice. Create one in the operator's namespace.")];
  }
  const tokens = devices.flatMap((device) => device.tokens);
  const serving = tokens.filter((token) => token.connected).length;
  /** @param {(device: api.Device) => ?number} count */
  const sum = (count) => devices.reduce((total, device) => total + (count(device) ?? 0), 0);
  const single = sum((device) => device.singleCopySecrets);
  /** @param {string} name @param {string | number} value @param {string} tone */
  const figure = (name, value, tone = "") =>
    h("div", { class: "card" }, h("dt", {}, name), h("dd", { class: tone }, value.toLocaleString("en")));
  const figures = h(
    "dl",
    { class: "figures" },
    figure("Tokens serving", `${serving} of ${tokens.length}`, serving ? "" : "bad"),
    figure("Nodes", new Set(tokens.map((token) => token.node)).size),
    figure("Secrets", serving ? sum((device) => device.secrets) : "Unknown"),
    figure("Secrets with one copy", serving ? single : "Unknown", single ? "warn" : ""),
  );
  return [figures, ...devices.map(deviceSection)];
}

/** @param {api.Device} device */
function deviceSection(device) {
  const nodes = [...new Set(device.tokens.map((token) => token.node))].sort().map((node) => {
    const title = h("h3", {}, "Node ", h("span", { class: "mono" }, node ?? "unknown"));
    return h(
      "div",
      { class: "card node" },
      title,
      ...device.tokens.filter((token) => token.node === node).map(tokenCard),
    );
  });
  return h(
    "section",
    { class: "stack tight" },
    h(
      "div",
      { class: "row" },
      h("h2", {}, `HSMDevice ${device.name}`),
      badge(device.reason, device.ready ? "good" : "bad"),
    ),
    !device.ready && device.message && h("p", { class: "notice bad" }, device.message),
    ...nodes,
  );
}

/** @param {api.Token} token */
function tokenCard(token) {
  const waiting = ["Starting", "PendingApproval"].includes(token.state);
  const tone = token.state === "Ready" ? "good" : waiting || token.connected ? "warn" : "bad";
  const name = h("span", { class: "serial mono spacer" }, token.serial);
  return h(
    "article",
    { class: "token stack padded" },
    h("div", { class: "row" }, name, badge(token.state, tone)),
    capacity(token),
    facts([
      ["Model", token.info?.Model],
      ["Maker", token.info?.Manufacturer],
      ["Firmware", token.info?.FirmwareVersion],
      ["Secrets", token.secrets?.toLocaleString("en")],
      ["Mirror", token.inSync != null && (token.inSync ? "Up to date" : "Behind")],
      ["Agent removed in", token.graceDeadline && span(Date.now(), token.graceDeadline)],
    ]),
    token.message && h("p", { class: `notice ${tone}` }, token.message),
  );
}

/** @param {api.Token} token */
function capacity({ usedBytes: used, freeBytes: free }) {
  if (used == null) return null;
  if (free == null) return h("p", { class: "muted" }, `${size(used)} used, with no fixed limit`);
  const share = used / (used + free || 1);
  const bar = h("progress", {
    value: share,
    class: share > 0.9 ? "bad" : share > 0.75 ? "warn" : "",
    "aria-label": "Space used",
  });
  return h("div", {}, bar, h("p", { class: "muted" }, `${size(used)} used, ${size(free)} free`));
}
