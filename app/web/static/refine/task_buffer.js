// The current object task and the next few, whose images are loaded in advance.

import { loadBitmap } from "../state/image_cache.js";
import { listUndeliveredTaskIds } from "./verdict_outbox.js";

/** @import { Mark } from "../state/types.js" */

/** @import { ObjectTask, TaskSource } from "./types.js" */

const BUFFER_SIZE = 5;
const PREFETCH_BITMAP_COUNT = 4;

export class TaskBuffer {
  /**
   * The current task, followed by the next ones.
   * @type {ObjectTask[]}
   */
  tasks = [];
  /** The number of verdicts, minus those that were undone. */
  doneCount = 0;
  /** @type {Promise<void> | null} */
  #pendingFetch = null;

  /** @param {TaskSource} source */
  constructor(source) {
    this.source = source;
  }

  /** Request tasks once, unless the buffer is full. Rejects if the request fails. */
  fetchTasks() {
    this.#pendingFetch ??= this.#requestTasks().finally(() => {
      this.#pendingFetch = null;
    });
    return this.#pendingFetch;
  }

  /** Resolve when no request is pending, whether or not it succeeds. */
  async waitForFetch() {
    await this.#pendingFetch?.catch(() => {});
  }

  async #requestTasks() {
    if (this.tasks.length >= BUFFER_SIZE) return;
    const heldIds = [...this.tasks.map(({ id }) => id), ...listUndeliveredTaskIds()];
    this.tasks.push(...(await this.source.fetchTasks(BUFFER_SIZE - this.tasks.length, heldIds)));
    // A failed load is not cached, and is reported when its task is shown.
    for (const task of this.tasks.slice(0, PREFETCH_BITMAP_COUNT)) loadBitmap(task);
  }

  /**
   * Remove the current task. The next tasks on its image show `result` in place of its box, or nothing if it is null.
   * @param {Mark | null} [result] Undefined if the object is unchanged.
   */
  completeCurrent(result = undefined) {
    const completedTask = this.tasks.shift();
    this.doneCount++;
    if (result === undefined || !completedTask?.box) return;
    const oldCorners = String(completedTask.box.corners);
    for (const task of this.tasks.filter(({ image_id }) => image_id === completedTask.image_id)) {
      task.neighbours = task.neighbours.flatMap((mark) => (String(mark.at) === oldCorners ? (result ?? []) : mark));
    }
  }

  /**
   * Make `task`, whose verdict was undone, current.
   * @param {ObjectTask} task
   */
  restoreTask(task) {
    // A request may have leased the object again as soon as the undo was stored.
    const getKey = (/** @type {ObjectTask} */ { image_id, point, box }) => String([image_id, point ?? box?.corners]);
    this.tasks = [task, ...this.tasks.filter((other) => getKey(other) !== getKey(task))];
    this.doneCount = Math.max(0, this.doneCount - 1);
  }
}
