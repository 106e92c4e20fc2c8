// Deleting, rolling back and undoing. Each depends on the version that the user saw, and checks a lost answer.

import { Failure } from "./api.js";
import { announceWrite } from "./app.js";
import { Dialog } from "./dialog.js";
import { compare, differences } from "./diff.js";
import { h } from "./dom.js";
import { report } from "./outcome.js";
import { reachView } from "./reach.js";
import { Remote } from "./remote.js";
import { field, notice } from "./widgets.js";

/** @import {Secret} from "./api.js" */
/** @import {Description} from "./types.js" */

/**
 * Takes a secret from one version to the values of another. Null stands for no secret.
 * @param {string} verb @param {Secret} secret @param {?string} seen @param {?string} to @param {AbortSignal} stop
 */
async function move(verb, secret, seen, to, stop) {
  const remove = async () => {
    const { devices, warnings } = await secret.remove(seen ?? "", stop);
    return { version: null, copies: devices, warnings };
  };
  const answer = await (to ? secret.rollBack(seen, to, stop) : remove()).catch(Failure.of);
  if (!(answer instanceof Failure)) return report(verb, secret, seen, answer);
  if (!answer.isUnknown && answer.status !== 412) throw answer;
  const landed = await holds(secret, seen, to).catch(() => null);
  if (landed) return report(verb, secret, seen, landed);
  announceWrite(secret);
  throw answer.isUnknown ? answer : new Failure("someone has changed this secret meanwhile. Look at it again.");
}

/** @param {Secret} secret @param {?string} seen @param {?string} to */
async function holds(secret, seen, to) {
  const { version, copies, keys } = await secret.describe();
  if (!to) return keys.length ? null : { version: null, copies };
  if (!keys.length || version === seen) return null;
  return (await compare(secret, version, to)).length ? null : { version, copies };
}

/** @param {Secret} secret @param {Description} seen */
export function askToDelete(secret, seen) {
  const [reach, emptied] = [new Remote(secret.reach), seen.deletionReaches ?? []];
  let typed = "";
  new Dialog({
    title: `Delete ${secret.path}`,
    body: () => [
      h("p", {}, "This deletes the secret from every token. It can be brought back while its history keeps it."),
      emptied.length > 0 && notice("warn", `The Secrets of ${emptied.join(", ")} lose its keys at once.`),
      reachView("Used by", reach),
      field(
        "Type its path to confirm",
        h("input", { class: "mono", autofocus: true, input: (event) => (typed = event.currentTarget.value) }),
      ),
    ],
    verb: "Delete",
    isDangerous: true,
    run: (stop) => {
      if (typed.trim() !== secret.path) throw new Failure("that is not this secret's path.");
      return move("Deleted", secret, seen.version, null, stop);
    },
  }).open();
}

/** @param {Secret} secret @param {?string} seen Null if it is deleted. @param {string} to */
export function askToRollBack(secret, seen, to) {
  const [reach, changes] = [new Remote(secret.reach), new Remote(() => compare(secret, seen, to))];
  const verb = seen ? "Roll back" : "Bring back";
  new Dialog({
    title: `${verb} ${secret.path}`,
    body: () => [
      h("p", {}, "This writes the earlier values as a new version."),
      h("div", {}, changes.show("what changes", differences)),
      reachView("This reaches", reach),
    ],
    verb,
    run: (stop) => move(seen ? "Rolled back" : "Brought back", secret, seen, to, stop),
  }).open();
}

/** @param {import("./outcome.js").Step} step */
export const undo = ({ secret, before, after }) =>
  new Dialog({
    title: `Undo the change of ${secret.path}`,
    body: () => null,
    verb: "Undo",
    run: (stop) => move("Undid the change of", secret, after, before, stop),
  })
    .open()
    .confirm();
