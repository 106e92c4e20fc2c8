// An answer that a view waits for. Each question has a Remote of its own, so a late answer cannot land elsewhere.

import { Failure } from "./api.js";
import { h, redraw } from "./dom.js";
import { button, notice } from "./widgets.js";

/** @import {Child} from "./dom.js" */

const RETRY_MILLISECONDS = 3000;
/** An answer this far past its refresh is from before the view was left or the tab was hidden. */
const STALE_MILLISECONDS = 15_000;

/** @template T */
export class Remote {
  /** Never kept beside a failure, so that nothing old passes for current. @type {T | undefined} */
  data;
  /** @type {Failure | undefined} */
  failure;
  isLoading = false;
  #answeredAt = 0;
  #asked = 0;

  /** @param {() => Promise<T>} read @param {number} every Milliseconds between refreshes while it is shown. */
  constructor(read, every = Infinity) {
    this.read = read;
    this.every = every;
  }

  /** Asks again. What is shown stays until the answer comes. */
  async load() {
    const asked = ++this.#asked;
    this.isLoading = true;
    const answer = await this.read().then(
      (data) => ({ data, failure: undefined }),
      (error) => ({ data: undefined, failure: Failure.of(error) }),
    );
    if (asked !== this.#asked) return;
    Object.assign(this, answer, { isLoading: false });
    this.#answeredAt = Date.now();
    redraw();
  }

  /** Forgets the answer, and any that is on its way. */
  reset() {
    this.#asked++;
    this.#answeredAt = 0;
    Object.assign(this, { data: undefined, failure: undefined, isLoading: false });
  }

  /** The answer, if there is one. Views call this as they draw, which is what makes it ask. */
  get() {
    const age = Date.now() - this.#answeredAt;
    const passes = this.failure?.isUnknown || this.failure?.status === 401 || this.failure?.status === 429;
    if (age > this.every + STALE_MILLISECONDS) this.data = undefined;
    if (!this.isLoading && (!this.#answeredAt || age > (passes ? RETRY_MILLISECONDS : this.every))) this.load();
    return this.data;
  }

  /** @param {string} what @param {(data: T) => Child} view @returns {Child} */
  show(what, view) {
    const data = this.get();
    if (data !== undefined) return view(data);
    if (!this.failure) return h("p", { class: "waiting", role: "status" }, `Loading ${what}…`);
    if (this.failure.isUnknown) return notice("warn", `Unknown: ${this.failure.message}. Asking again…`);
    const again = button("Try again", () => this.reset(), { class: "small" });
    return notice("bad", `Could not load ${what}: ${this.failure.message}`, again);
  }
}
