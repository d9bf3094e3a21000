// Measures the active time in a view. It pauses while the view is hidden, and IDLE_TIMEOUT_MS after the last input.

import { isVisible, onVisibilityChange } from "../widgets/dom.js";

const IDLE_TIMEOUT_MS = 15_000;

export class ActivityTimer {
  #view;
  #elapsedMs = 0;
  /**
   * The start of the interval that is not yet in `#elapsedMs`, or null while paused.
   * @type {number | null}
   */
  #intervalStart = null;
  #lastInputTime = 0;
  #isStarted = false;

  /**
   * @param {HTMLElement} view
   * @param {() => void} [onPause]
   */
  constructor(view, onPause = () => {}) {
    this.#view = view;
    const handleVisibilityChange = () => {
      const wasRunning = this.#intervalStart !== null;
      this.#recordInput();
      if (wasRunning && this.#intervalStart === null) onPause();
    };
    for (const type of ["pointermove", "pointerdown", "keydown", "wheel"]) {
      document.addEventListener(type, () => this.#recordInput(), { passive: true, capture: true });
    }
    document.addEventListener("visibilitychange", handleVisibilityChange);
    onVisibilityChange(view, handleVisibilityChange);
    for (const type of ["blur", "pagehide"]) {
      addEventListener(type, () => {
        this.#accumulateTime();
        this.#intervalStart = null;
        onPause();
      });
    }
  }

  get seconds() {
    this.#accumulateTime();
    return Math.round(this.#elapsedMs / 10) / 100;
  }

  /**
   * Stop the timer and set it to `seconds`.
   * @param {number} [seconds]
   */
  reset(seconds = 0) {
    this.#elapsedMs = seconds * 1000;
    this.#intervalStart = null;
    this.#isStarted = false;
  }

  start() {
    this.#isStarted = true;
    this.#recordInput();
  }

  #accumulateTime() {
    if (this.#intervalStart === null) return;
    const intervalEnd = Math.min(performance.now(), this.#lastInputTime + IDLE_TIMEOUT_MS);
    this.#elapsedMs += Math.max(0, intervalEnd - this.#intervalStart);
    this.#intervalStart = intervalEnd;
  }

  #recordInput() {
    this.#accumulateTime();
    this.#lastInputTime = performance.now();
    const isRunning = this.#isStarted && !document.hidden && isVisible(this.#view);
    this.#intervalStart = isRunning ? this.#lastInputTime : null;
  }
}
