// A draft's life: the steps that can be taken back, and a save from the request to what really happened.

import * as api from "./api.js";
import { announceWrite, app } from "./app.js";
import { redraw } from "./dom.js";
import { changeOf, obstacle } from "./draft.js";
import { changesBetween, rebase } from "./merge.js";
import { report } from "./outcome.js";
import { Remote } from "./remote.js";
import { takeOff } from "./widgets.js";

/** @import {Draft, Row} from "./draft.js" */
/** @import {Change, Written} from "./types.js" */

/** A secret that others keep writing must not hold a save for ever. */
const MOST_MERGES = 3;

export class Editing {
  /** @type {Draft[]} */
  steps = [];
  #lastStep = "";
  isReviewing = false;
  /** @type {?import("./widgets.js").Flight} */
  flight = null;
  /** @type {?{tone: "warn" | "bad", text: string, code?: string}} */
  message = null;
  /** The last write that was sent and not answered. It may still land. @type {?Change} */
  unanswered = null;
  /** Who changed the keys that clash. */
  rival = "";
  reach = new Remote(() => this.secret.reach());

  /** @param {Draft} draft */
  constructor(draft) {
    this.draft = draft;
    this.device = app.device;
    this.user = app.identity?.user;
  }

  get secret() {
    return api.secret(this.device, this.draft.path.trim());
  }

  /** @param {Partial<Draft>} change @param {string} step Typing on in one field is one step. */
  change(change, step = "") {
    if (!step || step !== this.#lastStep) this.steps.push(this.draft);
    this.#lastStep = step;
    this.draft = { ...this.draft, ...change };
    this.message = null;
  }

  /** @param {Row} row @param {Partial<Row>} change @param {string} field */
  changeRow({ id }, change, field = "") {
    const rows = this.draft.rows.map((row) => (row.id === id ? { ...row, ...change } : row));
    this.change({ rows }, field && `${field} ${id}`);
  }

  stepBack() {
    this.draft = this.steps.pop() ?? this.draft;
    this.#lastStep = "";
    this.message = null;
  }

  review() {
    const text = obstacle(this.draft);
    this.message = text ? { tone: "bad", text } : null;
    this.isReviewing = !text;
    this.reach.reset();
  }

  async save(allowCiphertext = false) {
    if (this.flight) return;
    [this.flight, this.message] = [takeOff(), null];
    try {
      await this.#write(allowCiphertext, this.flight.stop.signal);
    } catch (error) {
      const { message, isUnknown, code } = api.Failure.of(error);
      const unknown = `It is not known whether this was saved: ${message}. Saving again is safe.`;
      this.message =
        isUnknown || this.unanswered ? { tone: "warn", text: unknown } : { tone: "bad", text: `Not saved: ${message}` };
      this.message.code = code;
      if (this.unanswered) announceWrite(this.secret);
    }
    this.flight = null;
    redraw();
  }

  /** @param {boolean} allowCiphertext @param {AbortSignal} stop */
  async #write(allowCiphertext, stop) {
    /** @type {string[]} */
    const merges = [];
    for (;;) {
      const change = changeOf(this.draft, allowCiphertext);
      const seen = this.draft.base?.version ?? null;
      const answer = await this.secret.write(seen, change, stop).catch(api.Failure.of);
      if (!(answer instanceof api.Failure)) return this.#finish(answer, merges);
      if (answer.isUnknown) this.unanswered = change;
      else if (answer.status !== 412) throw answer;
      // Even a refusal can mean that it landed, since browsers repeat a request whose connection broke.
      const landed = await this.#landed(change).catch((error) => {
        if (answer.isUnknown || api.Failure.of(error).isUnknown) throw answer.isUnknown ? answer : error;
      });
      // Undo must not delete a secret that was there before.
      if (landed) return this.#finish(seen || this.unanswered ? landed : { ...landed, result: "unchanged" }, merges);
      if (answer.isUnknown) throw answer;
      // The version is gone that an earlier write depended on, so none can land any more.
      const mayBeOurs = this.unanswered !== null;
      this.unanswered = null;
      if (!seen && !mayBeOurs) throw new api.Failure("this path exists already. Choose another, or edit that one.");
      if (merges.length === MOST_MERGES) throw new api.Failure("others keep changing this secret. Try again.");
      if (!(await this.#merge(seen))) return;
      merges.push(`It was merged with a change to other keys by ${this.rival}.`);
    }
  }

  /** The version that holds this change, if the secret does. @param {Change} change @returns {Promise<?Written>} */
  async #landed(change) {
    const [{ version, copies, keys }, seen] = [await this.secret.describe(), this.draft.base?.version];
    if (version === seen || !keys.length) return null;
    if (!seen && keys.length !== Object.keys(change.dataBase64).length) return null;
    const renames = Object.entries(change.rename);
    const [now, before] = await Promise.all([
      this.secret.values(version),
      renames.length ? this.secret.values(seen) : null,
    ]);
    const wanted = new Map([
      ...[...Object.keys(change.data), ...Object.keys(change.rename)].map((key) => pair(key, undefined)),
      ...renames.map(([old, name]) => pair(name, before?.data.get(old))),
      ...Object.entries(change.dataBase64),
    ]);
    const isDescribed = (change.metadata.description ?? now.description) === now.description;
    return isDescribed && [...wanted].every(([key, value]) => now.data.get(key) === value) ? { version, copies } : null;
  }

  /** Moves the draft onto the current version, and says whether it can be saved unasked. @param {?string} seen */
  async #merge(seen) {
    const now = await this.secret.describe();
    const { authors, touches } = changesBetween(await this.secret.history(), seen ?? "", now.version);
    const { draft, lostRenames } = rebase(this.draft, now, touches);
    Object.assign(this, { draft, steps: [], rival: authors });
    this.#lastStep = "";
    announceWrite(this.secret);
    if (seen && draft.base && !lostRenames.length && !obstacle(draft)) return true;
    const text = [
      `Not saved: ${authors} ${draft.base ? "changed" : "deleted"} this secret meanwhile. What you typed is still here.`,
      !draft.base && "Saving makes the secret anew, with only the keys below.",
      lostRenames.length > 0 && `${lostRenames.join(", ")} is gone, and cannot be renamed.`,
    ];
    [this.isReviewing, this.message] = [false, { tone: "warn", text: text.filter(Boolean).join(" ") }];
    return false;
  }

  /** @param {Written} written @param {string[]} remarks */
  #finish(written, remarks) {
    if (app.editing === this) app.editing = null;
    const { secret, draft } = this;
    const warnings = [...new Set(remarks), ...(written.warnings ?? [])];
    report("Saved", secret, draft.base?.version ?? null, { ...written, warnings });
  }
}

/** @param {string} key @param {string | undefined} value @returns {[string, string | undefined]} */
const pair = (key, value) => [key, value];
