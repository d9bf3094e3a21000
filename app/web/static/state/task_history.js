// The Label view's tasks in order: the previous ones, the current one, and a few prefetched from the queue.

import { request } from "./api.js";
import { loadBitmap } from "./image_cache.js";
import * as outbox from "./outbox.js";
import { hasSameEvidence } from "./task_state.js";

/** @import { OutboxEntry, Task } from "./types.js" */

const PREFETCH_TASK_COUNT = 4;
const PREFETCH_BITMAP_COUNT = 2;
const MAX_PREVIOUS_TASKS = 200;

/**
 * Return `task` updated with `storedTask`, the server's copy.
 * @param {Task} task
 * @param {Task} storedTask
 * @returns {Task}
 */
function mergeTask(task, storedTask) {
  return {
    ...task,
    ...storedTask,
    ask: storedTask.ask ?? task.ask,
    draft_seconds: Math.max(task.draft_seconds, storedTask.draft_seconds),
    base_token: null,
    base_evidence: null,
  };
}

const listUndeliveredImageIds = () => outbox.listEntries().map((entry) => entry.image);

export class TaskHistory {
  /** @type {Task | null} */
  current = null;
  /** @type {Task[]} */
  #previousTasks = [];
  /** @type {Task[]} */
  #nextTasks = [];
  /** @type {Promise<void> | null} */
  #pendingFetch = null;
  /** Incremented when the next tasks are dropped, which invalidates a pending response. */
  #generation = 0;
  /**
   * The images left since the last queue request, whose response may still list them.
   * @type {Set<number>}
   */
  #recentlyLeftIds = new Set();

  constructor() {
    // An image that was submitted in another view no longer needs labelling.
    outbox.events.addEventListener("stored", (event) => {
      const { image } = /** @type {CustomEvent<OutboxEntry>} */ (event).detail;
      this.#nextTasks = this.#nextTasks.filter((task) => task.id !== image || task.wasShown);
    });
  }

  /** The current task, if there is one, followed by the next tasks. */
  get upcoming() {
    return this.current ? [this.current, ...this.#nextTasks] : [...this.#nextTasks];
  }

  get hasPrevious() {
    return this.#previousTasks.length > 0;
  }

  /** Lease tasks until PREFETCH_TASK_COUNT follow the current one. Rejects if the request fails. */
  fetchTasks() {
    this.#pendingFetch ??= this.#requestTasks().finally(() => {
      this.#pendingFetch = null;
    });
    return this.#pendingFetch;
  }

  /** Load the next tasks and their images in the background. */
  prefetch() {
    this.#prefetchBitmaps();
    this.fetchTasks().catch(() => {}); // the view requests tasks again when it has none
  }

  /** @returns {Promise<void>} */
  async #requestTasks() {
    const count = PREFETCH_TASK_COUNT - this.#nextTasks.length;
    if (count <= 0) return;
    this.#recentlyLeftIds.clear();
    const listHeldIds = () => this.upcoming.map((task) => task.id);
    const generation = this.#generation;
    const held = [...listHeldIds(), ...listUndeliveredImageIds()];
    /** @type {Task[]} */
    const tasks = await request("POST", "queue", { count, held, objects: true });
    if (generation !== this.#generation) return this.#requestTasks();
    const newTasks = tasks.filter(({ id }) => !listHeldIds().includes(id) && !this.#recentlyLeftIds.has(id));
    this.#nextTasks.push(...newTasks.map((task) => ({ ...task, isLeased: true })));
    this.#prefetchBitmaps();
  }

  #prefetchBitmaps() {
    for (const task of this.#nextTasks.slice(0, PREFETCH_BITMAP_COUNT)) loadBitmap(task);
  }

  /**
   * Renew the leases, drop the tasks that lost theirs, and update the others. A task whose evidence changed is replaced
   * by a new object. Return the current task if it was dropped or replaced, otherwise null. Rejects if a request fails.
   */
  async synchronize() {
    await outbox.flush();
    const startTime = performance.now();
    const undeliveredIds = listUndeliveredImageIds();
    const leasedTasks = this.upcoming.filter((task) => task.isLeased);
    const unleasedTasks = this.current && !this.current.isLeased ? [this.current] : [];
    const leases = leasedTasks.map(({ id, revision }) => ({ id, revision }));
    /** @type {Promise<Task | Task[]>[]} */
    const requests = leases.length ? [request("POST", "leases", { tasks: leases })] : [];
    for (const task of unleasedTasks) requests.push(request("GET", `images/${task.id}`));
    const storedTasks = (await Promise.all(requests)).flat();

    const { current } = this;
    for (const task of [...leasedTasks, ...unleasedTasks]) {
      // The response does not reflect this task's latest edit. If that edit conflicts, the server rejects it.
      if (undeliveredIds.includes(task.id) || (task.editedAt ?? -Infinity) >= startTime) continue;
      const storedTask = storedTasks.find(({ id }) => id === task.id);
      if (!storedTask) this.#swapTask(task, null);
      else if (hasSameEvidence(task, storedTask)) Object.assign(task, mergeTask(task, storedTask));
      else this.#swapTask(task, { ...mergeTask(task, storedTask), proposal: null });
    }
    return current === this.current ? null : current;
  }

  /**
   * Replace `task`, or drop it if `replacement` is null.
   * @param {Task} task
   * @param {Task | null} replacement
   */
  #swapTask(task, replacement) {
    if (this.current === task) this.current = replacement;
    this.#nextTasks = this.#nextTasks.flatMap((other) => (other === task ? (replacement ?? []) : other));
  }

  /**
   * Replace the previous and current copies of the image of `task`. `synchronize` updates the next tasks.
   * @param {Task} task
   */
  replaceTask(task) {
    this.#previousTasks = this.#previousTasks.map((other) => (other.id === task.id ? task : other));
    if (this.current?.id !== task.id) return;
    const { isLeased, ask } = this.current;
    this.current = task.state === "finished" ? task : Object.assign(task, { isLeased, ask });
  }

  #leaveCurrent() {
    if (!this.current) return;
    this.#recentlyLeftIds.add(this.current.id);
    this.current.isLeased = false;
    this.#previousTasks = [...this.#previousTasks.slice(-MAX_PREVIOUS_TASKS), this.current];
    this.current = null;
  }

  /** @param {Task | undefined} task */
  #setCurrent(task) {
    this.current = task ?? null;
    if (!task) return;
    this.#previousTasks = this.#previousTasks.filter(({ id }) => id !== task.id);
    this.#nextTasks = this.#nextTasks.filter(({ id }) => id !== task.id);
    task.wasShown = true;
  }

  goForward() {
    this.#leaveCurrent();
    this.#setCurrent(this.#nextTasks[0]);
  }

  goBack() {
    if (this.current) this.#nextTasks.unshift(this.current);
    this.#setCurrent(this.#previousTasks.at(-1));
  }

  /**
   * Make `task` current. An unsubmitted current task becomes the next one.
   * @param {Task} task
   */
  jumpTo(task) {
    if (this.current && this.current.state !== "finished") this.#nextTasks.unshift(this.current);
    else this.#leaveCurrent();
    this.#setCurrent(task);
  }

  /** Drop the next tasks, which may be stale after an import, a send-back or a change of the validation set. */
  dropNextTasks() {
    this.#nextTasks = [];
    this.#generation++;
  }

  /** Leave the current task and drop the next ones. The queue offers the current image again if it has a draft. */
  restart() {
    this.#leaveCurrent();
    this.dropNextTasks();
  }
}
