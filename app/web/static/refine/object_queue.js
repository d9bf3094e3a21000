// Opens the Refine view over the Label view when the queue says that object tasks are due.

import { request } from "../state/api.js";
import { loadBitmap } from "../state/image_cache.js";
import { canvasRequests } from "../state/navigation.js";
import * as outbox from "../state/outbox.js";
import { closeRefine, openRefine } from "../views/refine.js";
import { isVisible } from "../widgets/dom.js";
import { describeUnboxedImages, fetchSummary, leaseTasks, RunSource } from "./task_sources.js";
import { listUndeliveredTaskIds } from "./verdict_outbox.js";

/** @import { EmptyState } from "../state/types.js" */

/** @import { ObjectTaskKind } from "./types.js" */

/** @typedef {{kind: ObjectTaskKind | null, count: number, done: string | null}} DueRun */

/** @returns {Promise<DueRun>} */
const fetchDueRun = () => request("GET", "queue/objects");

/** Consecutive runs of object tasks, for as long as the queue says that one is due. */
class QueueSource extends RunSource {
  closeText = "Back to images";
  isFinished = false;

  /**
   * @param {number} count
   * @param {number[]} heldIds
   */
  async fetchTasks(count, heldIds) {
    // The queue's answer depends on the verdicts, so it is asked when all are stored.
    if (!heldIds.length && this.fetchedCount >= this.totalCount) {
      const run = await fetchDueRun();
      if (!run.kind) return [];
      this.kind = run.kind;
      this.totalCount += run.count;
    }
    return super.fetchTasks(count, heldIds);
  }

  async describeEnd() {
    this.isFinished = true;
    return null;
  }
}

export class ObjectQueue {
  /**
   * The run that starts when the current image has been submitted.
   * @type {QueueSource | null}
   */
  #nextRun = null;
  /** @type {Promise<void> | null} */
  #pendingPoll = null;
  /**
   * The queue's reason for having no work left.
   * @type {string | null}
   */
  #doneText = null;
  #isOpen = false;
  /** The user left a run early, so the next one must not open by itself on an empty queue. */
  #wasInterrupted = false;

  /**
   * @param {HTMLElement} labelView
   * @param {() => boolean} hasImage Whether the Label view has a current image.
   */
  constructor(labelView, hasImage) {
    this.labelView = labelView;
    this.hasImage = hasImage;
    // The run would otherwise hide the image that another view opens, or the audit that it starts.
    for (const type of ["open", "restart"]) canvasRequests.addEventListener(type, () => this.#isOpen && closeRefine());
  }

  /** Call this after an image is submitted or skipped, once the Label view has moved to its next one. */
  handleNextImage() {
    this.#wasInterrupted = false;
    if (this.#nextRun) this.#openRun();
    else this.#poll();
  }

  /**
   * Call this whenever the queue has no image. It opens a run that is due, and returns `emptyState` extended with the
   * state of the object tasks.
   * @param {EmptyState} emptyState
   * @returns {Promise<EmptyState>}
   */
  async handleEmptyQueue(emptyState) {
    if (!this.#nextRun && isVisible(this.labelView)) await this.#poll();
    if (!this.#nextRun) {
      const statusText = this.#doneText ?? (await fetchSummary().then(describeUnboxedImages, () => ""));
      return { ...emptyState, text: `${statusText} ${emptyState.text}`.trim() };
    }
    if (!this.#wasInterrupted && !this.hasImage() && isVisible(this.labelView)) this.#openRun();
    const text = "Some of the model's boxes are due for refining or checking.";
    return { title: emptyState.title, text, action: "Refine", run: () => this.#openRun() };
  }

  #poll() {
    this.#pendingPoll ??= this.#prepareRun()
      .catch(() => {}) // the next submission asks again
      .finally(() => {
        this.#pendingPoll = null;
      });
    return this.#pendingPoll;
  }

  async #prepareRun() {
    if (this.#isOpen) return;
    await outbox.flush();
    const { kind, count, done } = await fetchDueRun();
    this.#doneText = done;
    if (!kind) return;
    // The queue also counts objects whose images are in use, so a run that is due can be empty.
    const [firstTask] = await leaseTasks(kind, 1, listUndeliveredTaskIds());
    if (!firstTask) return;
    loadBitmap(firstTask);
    this.#nextRun = new QueueSource(kind, count);
  }

  async #openRun() {
    const source = this.#nextRun;
    if (!source) return;
    this.#nextRun = null;
    this.#isOpen = true;
    await openRefine(this.labelView, source);
    this.#isOpen = false;
    this.#wasInterrupted = !source.isFinished;
  }
}
