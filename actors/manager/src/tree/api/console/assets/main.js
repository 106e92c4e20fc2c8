// Signing in and out, and choosing the view.

import { showActors } from "./actors.js";
import * as api from "./api.js";
import { byId, field, fill, form, h } from "./dom.js";
import { span } from "./format.js";
import { showSecrets } from "./secrets.js";
import { showTokens } from "./tokens.js";

/** @type {Map<string, (view: HTMLElement, signal: AbortSignal) => unknown>} */
const views = new Map([
  ["#/tokens", showTokens],
  ["#/secrets", showSecrets],
  ["#/actors", showActors],
]);

/** @type {{user: string, expires: string} | null} */
let identity = null;
let leave = new AbortController();

/** @param {string} reason Why the user has to sign in again. */
function show(reason = "") {
  leave.abort();
  leave = new AbortController();
  document.querySelector("dialog")?.close();
  byId("tabs").hidden = byId("sign-out").hidden = !identity;
  showIdentity();
  // Each view gets its own element, so a late reply cannot draw over the next one.
  const view = h("div", { class: "stack" });
  fill(byId("view"), view);
  if (!identity) return showSignIn(view, reason);
  const hash = views.has(location.hash) ? location.hash : "#/tokens";
  for (const tab of byId("tabs").querySelectorAll("a")) {
    tab.ariaCurrent = tab.hash === hash ? "page" : null;
  }
  views.get(hash)?.(view, leave.signal);
}

function showIdentity() {
  const name = identity?.user.replace(/^system:serviceaccount:(.*):/, "$1/");
  byId("identity").textContent = identity ? `${name} · ${span(Date.now(), identity.expires)} left` : "";
}

/** @param {HTMLElement} view @param {string} reason */
function showSignIn(view, reason) {
  const token = h("input", { type: "password", id: "token", class: "mono", required: true, autocomplete: "off" });
  const fields = [
    h("h1", {}, "Sign in"),
    reason && h("p", { class: "notice warn", role: "alert" }, reason),
    h("p", { class: "muted" }, "Paste a Kubernetes bearer token. You can see and change what its roles allow."),
    h("pre", {}, "kubectl -n NAMESPACE create token ACCOUNT"),
    field("Token", token),
  ];
  const signIn = form(fields, [h("button", { class: "primary" }, "Sign in")], async () => {
    identity = await api.signIn(token.value.trim());
    show();
  });
  view.append(h("section", { class: "card sign-in" }, signIn));
  token.focus();
}

function signOut(reason = "") {
  api.signOut();
  identity = null;
  show(reason);
}

byId("theme").addEventListener("click", () => {
  const { dataset } = document.documentElement;
  const dark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  dataset.theme = dark ? "light" : "dark";
});
byId("sign-out").addEventListener("click", () => signOut());
api.session.addEventListener("expired", () => signOut("Your session has ended. Sign in again."));
addEventListener("hashchange", () => show());
setInterval(showIdentity, 5000);
show();
