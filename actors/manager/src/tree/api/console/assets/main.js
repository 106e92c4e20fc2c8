// The frame of the page, and which view is in it.

import { undo } from "./actions.js";
import { ActorsView } from "./actors.js";
import * as api from "./api.js";
import { app, setRights, writes } from "./app.js";
import { h, redraw, start } from "./dom.js";
import { discard, editorView, hasUnsavedWork } from "./editor.js";
import { span } from "./format.js";
import { outcomeView } from "./outcome.js";
import { ResourcesView } from "./resources.js";
import { SecretsView } from "./secrets.js";
import { SignIn } from "./sign-in.js";
import { TokensView } from "./tokens.js";
import { button, notice, spacer } from "./widgets.js";

/** They hold what was read, so each sign-in gets its own. */
const newViews = () => ({
  tokens: new TokensView(),
  secrets: new SecretsView(),
  resources: new ResourcesView(),
  actors: new ActorsView(),
});
let views = newViews();
let signIn = newSignIn("");

/** @param {string} reason */
function newSignIn(reason) {
  return new SignIn(reason, () => (views = newViews()));
}

function signOut(reason = "") {
  api.signOut();
  Object.assign(app, { identity: null, dialog: null, outcome: null });
  [views, signIn] = [newViews(), newSignIn(reason)];
  redraw();
}

function switchTheme() {
  const { dataset } = document.documentElement;
  const dark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  dataset.theme = dark ? "light" : "dark";
}

function page() {
  const { identity, rights, editing } = app;
  const tabs = [
    { name: "Tokens", view: views.tokens, isOffered: rights.tokens },
    { name: "Secrets", view: views.secrets, isOffered: true },
    { name: "Resources", view: views.resources, isOffered: true },
    { name: "Actors", view: views.actors, isOffered: rights.actors },
  ].flatMap((tab) => (identity && tab.isOffered ? [{ ...tab, hash: `#/${tab.name.toLowerCase()}` }] : []));
  const tab = tabs.find(({ hash }) => hash === location.hash) ?? tabs[0];
  const links = tabs.map((it) => h("a", { href: it.hash, "aria-current": it === tab && "page" }, it.name));
  const user = identity?.user.replace(/^system:serviceaccount:(.*):/, "$1/");
  const bar = h(
    "div",
    { class: "bar" },
    h("span", { class: "brand" }, h("img", { src: "icon.svg", alt: "", width: 26, height: 26 }), "HSM Secrets"),
    identity && h("nav", { "aria-label": "Views" }, links),
    spacer(),
    identity && h("span", { class: "identity" }, `${user} · ${span(Date.now(), identity.expires)} left`),
    button("◐", switchTheme, { class: "quiet", "aria-label": "Switch between light and dark" }),
    identity && button("Sign out", () => discard(signOut)),
  );
  const isEditing = editing && tab?.view === views.secrets;
  const content = isEditing ? [editorView(editing)] : (tab?.view ?? signIn).view();
  const toDraft = h("a", { href: "#/secrets" }, "Back to the draft");
  return [
    h("header", {}, bar),
    h(
      "main",
      { class: "stack" },
      identity && outcomeView(undo),
      identity && editing && !isEditing && notice("warn", "You have a draft that is not saved.", toDraft),
      h("div", { key: isEditing ? "editor" : (tab?.name ?? ""), class: "stack" }, ...content),
    ),
    app.dialog?.view(),
  ];
}

api.signInEvents.addEventListener("expired", () => app.identity && signOut("Your sign-in has ended. Sign in again."));
writes.addEventListener("written", (event) => event instanceof CustomEvent && views.secrets.refresh(event.detail));
addEventListener("beforeunload", (event) => hasUnsavedWork() && event.preventDefault());
addEventListener("hashchange", () => {
  views.secrets.refresh();
  redraw();
  // Roles and HSMDevices change. Without an answer the last ones do, since the API checks each request anyway.
  const { identity } = app;
  const adopt = (/** @type {import("./types.js").Rights} */ rights) => app.identity === identity && setRights(rights);
  if (identity) api.rights().then(adopt).then(redraw, redraw);
});
document.addEventListener("visibilitychange", redraw);
// Drawing is what makes a view ask again.
setInterval(() => document.hidden || redraw(), 1000);
start(page);
