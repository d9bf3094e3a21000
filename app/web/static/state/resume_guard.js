// Renews a view's leases while the user works and when they return. After a long pause, input waits for the renewal.

import { getEventTarget, isVisible, onVisibilityChange } from "../widgets/dom.js";
import { sleep } from "./project.js";

const RENEW_INTERVAL_MS = 60_000;
const RETRY_INTERVAL_MS = 5000;
const MAX_LEASE_AGE_MS = 9 * 60_000; // the server's lease lasts ten minutes
const BLOCK_TIMEOUT_MS = 10_000; // labelling continues during an outage
const BLOCKED_EVENTS = ["pointerdown", "click", "keydown"];

export class ResumeGuard {
  /** Wall-clock time, which also advances while the computer sleeps. */
  #lastAttemptTime = Date.now();
  #hasFailed = false;

  /**
   * `indicator` is shown while input is blocked. `synchronize` rejects if the server cannot be reached.
   * @param {HTMLElement} view
   * @param {HTMLElement} indicator
   * @param {() => Promise<void>} synchronize
   */
  constructor(view, indicator, synchronize) {
    this.view = view;
    this.indicator = indicator;
    this.synchronize = synchronize;
    const renewIfVisible = () => {
      if (!document.hidden && isVisible(view)) this.renewLeases();
    };
    document.addEventListener("visibilitychange", renewIfVisible);
    addEventListener("focus", renewIfVisible);
    onVisibilityChange(view, renewIfVisible);
    for (const type of ["pointermove", ...BLOCKED_EVENTS]) {
      addEventListener(type, (event) => this.#filterInput(event), { capture: true });
    }
  }

  async renewLeases() {
    const isExpired = Date.now() - this.#lastAttemptTime > MAX_LEASE_AGE_MS;
    this.#lastAttemptTime = Date.now();
    const renewal = this.#trySynchronize();
    if (!isExpired) return;
    this.indicator.hidden = false;
    await Promise.race([renewal, sleep(BLOCK_TIMEOUT_MS)]);
    this.indicator.hidden = true;
  }

  async #trySynchronize() {
    try {
      await this.synchronize();
      this.#hasFailed = false;
    } catch {
      this.#hasFailed = true;
    }
  }

  /** @param {Event} event */
  #filterInput(event) {
    const isDue = Date.now() - this.#lastAttemptTime > (this.#hasFailed ? RETRY_INTERVAL_MS : RENEW_INTERVAL_MS);
    if (isDue && isVisible(this.view)) this.renewLeases();
    if (this.indicator.hidden || !BLOCKED_EVENTS.includes(event.type) || !isVisible(this.view)) return;
    const isInView = this.view.contains(getEventTarget(event));
    if (isInView || event.type === "keydown") event.stopImmediatePropagation();
    if (isInView) event.preventDefault();
  }
}
