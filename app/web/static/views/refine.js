// The Refine view: one object at a time. It has no tab, and takes the place of the view that opens it.

import { CLASS_SHORTCUTS, createSwatch } from "../canvas/class_list.js";
import { ALTERNATIVE_SHORTCUTS, createAlternativeButtons, listAlternatives } from "../refine/alternatives.js";
import { ClassPicker } from "../refine/class_picker.js";
import { ObjectEditor } from "../refine/object_editor.js";
import { TaskBuffer } from "../refine/task_buffer.js";
import { fetchSummary, leaseTasks } from "../refine/task_sources.js";
import * as verdictOutbox from "../refine/verdict_outbox.js";
import { getErrorMessage, getErrorStatus, HttpStatus, request } from "../state/api.js";
import { loadBitmap } from "../state/image_cache.js";
import { openImage } from "../state/navigation.js";
import { getClassIds, getClassName, isLead, sleep, watchOverview } from "../state/project.js";
import { ActivityTimer } from "../state/timer.js";
import {
  bindActions,
  clearFocus,
  createElement,
  getRefs,
  isVisible,
  queryElement,
  renderEmptyState,
} from "../widgets/dom.js";
import { formatNumber } from "../widgets/formatting.js";

/** @import { ObjectTask, TaskSource, Verdict } from "../refine/types.js" */

/** @import { EmptyState, Mark } from "../state/types.js" */

const NOTICE_DURATION_MS = 5000;
// A key press that was meant for the previous view must not act on the next one.
const SWITCH_DELAY_MS = 300;
const TASK_TEXTS = {
  refine: "Accept the box, pick another, drag its edges or draw a new one.",
  check: "Draw a box around the object at the ringed point, to test the model.",
};
const UNREACHABLE = {
  title: "The app cannot be reached",
  text: "Your verdicts are kept in this browser. Refining resumes automatically.",
};

class RefineView {
  /**
   * Null while the view is closed.
   * @type {TaskBuffer | null}
   */
  buffer = null;
  /**
   * The task whose object has been painted. No other task can get a verdict.
   * @type {ObjectTask | null}
   */
  displayedTask = null;
  /** Incremented whenever the current task changes, so that a superseded load can be ignored. */
  loadId = 0;
  /** The last load failed or found no task, and is repeated at the next poll. */
  shouldRetry = false;
  isUndoing = false;
  /**
   * An undo that got no response. It is sent again instead of the next one.
   * @type {string | undefined}
   */
  unconfirmedUndoToken = undefined;
  /** @type {Set<string>} */
  rejectedUndoTokens = new Set();
  noticeTimer = 0;
  clearFrameId = 0;
  inputDelay = Promise.resolve();
  restoreHost = () => {};

  constructor() {
    const { content } = queryElement(document, "#refine-template", HTMLTemplateElement);
    const root = queryElement(document.importNode(content, true), "#refine-view", HTMLElement);
    const ui = getRefs(root, { search: HTMLInputElement });
    this.root = root;
    this.ui = ui;
    this.editor = new ObjectEditor(ui.stage, () => this.render());
    this.classPicker = new ClassPicker(ui.classes, ui.search, (classId) => this.pickClass(classId));
    this.timer = new ActivityTimer(root);
    this.bindControls();
    verdictOutbox.events.addEventListener("change", () => this.renderSaveState());
    watchOverview(() => {
      if (this.shouldRetry && !this.isUndoing && isVisible(root)) this.showCurrentTask();
    });
  }

  bindControls() {
    const { editor, ui } = this;
    const actions = {
      accept: () => this.acceptBox(),
      remove: () => this.submitVerdict({ verdict: "delete" }),
      skip: () => this.submitVerdict({ verdict: "skip" }),
      undo: () => editor.undoEdit() || this.undoVerdict(),
      openImage: () => this.openWholeImage(),
      // Deferred, or the view that reappears would also handle the key press.
      close: () => setTimeout(() => this.close()),
    };
    /** @type {Record<string, () => unknown>} */
    const shortcuts = {
      enter: actions.accept,
      delete: actions.remove,
      backspace: actions.remove,
      d: actions.skip,
      "ctrl+z": actions.undo,
      o: actions.openImage,
      escape: () => editor.cancelDrag() || actions.close(),
      f: () => editor.toggleWholeImage(),
      h: () => editor.toggleBoxes(),
      "/": () => ui.search.focus(),
    };
    for (const [index, key] of CLASS_SHORTCUTS.entries()) shortcuts[key] = () => this.pickClass(getClassIds()[index]);
    for (const [index, key] of ALTERNATIVE_SHORTCUTS.entries()) shortcuts[key] = () => this.pickAlternative(index);
    bindActions(this.root, actions, shortcuts);
  }

  /**
   * @param {HTMLElement} host
   * @param {TaskSource} source
   * @returns {Promise<void>}
   */
  open(host, source) {
    this.close();
    this.buffer = new TaskBuffer(source);
    this.inputDelay = sleep(SWITCH_DELAY_MS);
    this.ui.closeText.textContent = source.closeText;
    this.ui.notice.hidden = true;
    renderEmptyState(this.ui.empty, null);
    clearFocus();
    host.hidden = true;
    host.after(this.root);
    this.renderSaveState();
    this.showCurrentTask();
    return new Promise((resolve) => {
      this.restoreHost = () => {
        host.hidden = false;
        resolve();
      };
    });
  }

  close() {
    const { buffer } = this;
    if (!buffer) return;
    this.buffer = null;
    this.showCurrentTask();
    this.root.remove();
    this.restoreHost();
    // Release the prefetched tasks. If this fails, their leases expire.
    buffer
      .waitForFetch()
      .then(() => (this.buffer ? [] : leaseTasks("refine", 0, verdictOutbox.listUndeliveredTaskIds())))
      .catch(() => {});
  }

  /** Show the buffer's first task, requesting one if there is none. */
  async showCurrentTask() {
    const { buffer } = this;
    const loadId = ++this.loadId;
    const isSuperseded = () => loadId !== this.loadId;
    this.setDisplayedTask(null);
    this.shouldRetry = false;
    // A prefetched object is painted before the next frame, which saves the layout of a cleared view.
    cancelAnimationFrame(this.clearFrameId);
    this.clearFrameId = requestAnimationFrame(() => this.clearTask());
    if (!buffer) return;
    try {
      if (!buffer.tasks.length) await this.fillBuffer(buffer);
      if (isSuperseded()) return;
      const [task] = buffer.tasks;
      if (!task) return await this.showEnd(buffer.source, isSuperseded);
      const bitmap = await loadBitmap(task);
      if (isSuperseded()) return;
      this.paintTask(task, bitmap);
      await Promise.all([new Promise(requestAnimationFrame), this.inputDelay]);
      if (isSuperseded()) return;
      this.setDisplayedTask(task);
      // A failure is reported when the buffer is empty.
      setTimeout(() => this.buffer?.fetchTasks().catch(() => {}));
    } catch (error) {
      if (!isSuperseded()) this.showFailure(buffer, error);
    }
  }

  /** @param {TaskBuffer} buffer */
  async fillBuffer(buffer) {
    await buffer.waitForFetch();
    if (buffer.tasks.length) return;
    await verdictOutbox.flush();
    await buffer.fetchTasks();
  }

  /**
   * @param {ObjectTask} task
   * @param {ImageBitmap} bitmap
   */
  paintTask(task, bitmap) {
    const { editor, ui } = this;
    cancelAnimationFrame(this.clearFrameId);
    editor.open(task, bitmap);
    renderEmptyState(ui.empty, null);
    const onPick = this.pickAlternative.bind(this);
    ui.alternatives.replaceChildren(...createAlternativeButtons(task, bitmap, onPick, (box) => editor.previewBox(box)));
    this.render();
  }

  clearTask() {
    this.editor.open();
    this.ui.alternatives.replaceChildren();
    this.render();
  }

  /** @param {ObjectTask | null} task */
  setDisplayedTask(task) {
    this.displayedTask = task;
    this.root.dataset.task = String(task?.id ?? "");
    this.timer.reset();
    if (task) this.timer.start();
  }

  /**
   * @param {TaskSource} source
   * @param {() => boolean} isSuperseded
   */
  async showEnd(source, isSuperseded) {
    const emptyState = await source.describeEnd();
    if (!emptyState) await sleep(SWITCH_DELAY_MS);
    if (isSuperseded()) return;
    if (emptyState) this.showEmptyState(emptyState);
    else if (this.isUndoing) this.shouldRetry = true;
    else this.close();
  }

  /**
   * @param {TaskBuffer} buffer
   * @param {unknown} error
   */
  showFailure(buffer, error) {
    const [task] = buffer.tasks;
    const status = getErrorStatus(error);
    const text = `The reason: ${getErrorMessage(error)}.`;
    if (!task || (status !== HttpStatus.UNPROCESSABLE && status !== HttpStatus.NOT_FOUND)) {
      this.showEmptyState(status ? { title: "The next object cannot be loaded", text } : UNREACHABLE);
      return;
    }
    const skipCurrentTask = () => this.buffer?.tasks.length && this.completeTask(this.buffer, { verdict: "skip" });
    renderEmptyState(this.ui.empty, {
      title: "This image cannot be shown",
      text,
      action: "Skip it",
      run: skipCurrentTask,
    });
  }

  /** @param {EmptyState} emptyState */
  showEmptyState(emptyState) {
    this.shouldRetry = true;
    renderEmptyState(this.ui.empty, { ...emptyState, action: "Close", run: () => this.close() });
  }

  /** Update everything except the canvas and the alternatives. */
  render() {
    const { buffer, editor, ui } = this;
    const task = buffer?.tasks[0];
    const classId = editor.classId || (task?.class_id ?? 0);
    ui.badge.hidden = !task;
    ui.badge.textContent = task?.kind ?? "";
    ui.taskText.textContent = ui.taskText.title = task ? TASK_TEXTS[task.kind] : "";
    ui.imageName.textContent = task?.name ?? "";
    const className = createElement("span", { className: "class-name" }, getClassName(classId));
    ui.objectClass.replaceChildren(...(task ? [createSwatch(classId), className] : []));
    ui.quality.hidden = !task?.box;
    ui.qualityBar.style.width = `${100 * (task?.box?.expected_iou ?? 0)}%`;
    ui.qualityText.textContent = task?.box?.expected_iou.toFixed(2) ?? "";
    ui.acceptText.textContent = editor.edit || task?.kind === "check" ? "Save the box" : "Accept";
    ui.openImage.hidden = !isLead() || task?.kind === "check";
    const doneCount = buffer?.doneCount ?? 0;
    const totalCount = Math.max(buffer?.source.totalCount ?? 0, doneCount + (buffer?.tasks.length ?? 0));
    ui.progressBar.style.width = `${(100 * doneCount) / (totalCount || 1)}%`;
    ui.progressText.textContent = `${formatNumber(doneCount)} of ${formatNumber(totalCount)} done`;
    this.classPicker.render(classId);
  }

  renderSaveState() {
    const { state, text } = verdictOutbox.getSaveState();
    this.ui.saveState.dataset.state = state;
    this.ui.saveState.textContent = text;
  }

  /** Submit the box and the class that are shown. */
  acceptBox() {
    const { displayedTask: task, editor } = this;
    if (!task) return;
    const classChange = editor.classId === task.class_id ? null : { class_id: editor.classId };
    if (editor.edit) this.submitVerdict({ ...editor.edit, ...classChange });
    else if (task.box) this.submitVerdict({ verdict: classChange ? "reclass" : "accept", ...classChange });
    else this.showNotice("Draw the box first. If there is no object at the point, press Delete.");
  }

  /**
   * Give the object `classId`, and submit it if it has a box.
   * @param {number | undefined} classId
   */
  pickClass(classId) {
    const { displayedTask: task, editor } = this;
    if (!task || !classId || editor.isDragging) return;
    editor.classId = classId;
    editor.viewport.requestRedraw();
    this.render();
    if (task.box || editor.edit) this.acceptBox();
  }

  /** @param {number} index */
  pickAlternative(index) {
    const corners = this.displayedTask && listAlternatives(this.displayedTask)[index];
    if (corners) this.submitVerdict({ verdict: "alternative", corners });
  }

  /** @param {Verdict} verdict */
  submitVerdict(verdict) {
    if (!this.displayedTask || !this.buffer || this.isUndoing) return;
    if (this.editor.isDragging) this.showNotice("Release the mouse button to complete the drag first.");
    else this.completeTask(this.buffer, verdict);
  }

  /**
   * @param {TaskBuffer} buffer
   * @param {Verdict} verdict
   */
  completeTask(buffer, verdict) {
    const [task] = buffer.tasks;
    verdictOutbox.enqueue(task, verdict, this.timer.seconds);
    /** @type {Mark} */
    const result = {
      at: verdict.corners ?? task.box?.corners ?? [],
      class_id: verdict.class_id ?? task.class_id,
      origin: this.editor.edit && verdict.verdict !== "alternative" ? "corrected" : "accepted",
    };
    if (verdict.verdict === "skip") buffer.completeCurrent();
    else buffer.completeCurrent(verdict.verdict === "delete" ? null : result);
    this.unconfirmedUndoToken = undefined;
    this.ui.notice.hidden = true;
    this.showCurrentTask();
  }

  /** Undo the user's latest verdict, which may be from before a reload, and show its object again. */
  async undoVerdict() {
    const { buffer } = this;
    if (!buffer || this.isUndoing) return;
    this.isUndoing = true;
    try {
      const task = await this.requestUndo();
      if (!task) return;
      await buffer.waitForFetch();
      buffer.restoreTask(task);
      if (buffer === this.buffer) this.showCurrentTask();
    } catch (error) {
      const status = getErrorStatus(error);
      // Status 422 is final, and must not block the older verdicts. Any other failure can be retried.
      if (status === HttpStatus.UNPROCESSABLE && this.unconfirmedUndoToken) {
        this.rejectedUndoTokens.add(this.unconfirmedUndoToken);
        this.unconfirmedUndoToken = undefined;
      }
      this.showNotice(`Nothing was undone: ${status ? getErrorMessage(error) : "the app cannot be reached"}.`);
    } finally {
      this.isUndoing = false;
    }
  }

  /** @returns {Promise<ObjectTask | void>} */
  async requestUndo() {
    await verdictOutbox.flush();
    if (verdictOutbox.listUndeliveredTaskIds().length) return this.showNotice("Undo needs a connection to the app.");
    this.unconfirmedUndoToken ??= (await fetchSummary()).undo_tokens.find(
      (token) => !this.rejectedUndoTokens.has(token),
    );
    if (!this.unconfirmedUndoToken) return this.showNotice("There is nothing to undo.");
    /** @type {ObjectTask} */
    const task = await request("POST", "objects/undo", { token: this.unconfirmedUndoToken });
    this.unconfirmedUndoToken = undefined;
    return task;
  }

  async openWholeImage() {
    const task = this.displayedTask;
    if (!task || this.ui.openImage.hidden) return;
    await verdictOutbox.flush();
    try {
      await openImage(task.image_id);
      this.close();
    } catch (error) {
      this.showNotice(`The image cannot be opened: ${getErrorMessage(error)}.`);
    }
  }

  /** @param {string} text */
  showNotice(text) {
    const { notice } = this.ui;
    notice.textContent = text;
    notice.hidden = false;
    clearTimeout(this.noticeTimer);
    this.noticeTimer = setTimeout(() => {
      notice.hidden = true;
    }, NOTICE_DURATION_MS);
  }
}

/** @type {RefineView | null} */
let view = null;

/**
 * Hide `host`, which pauses its shortcuts and its timer, and show the tasks of `source` in its place.
 * Resolve when `host` is shown again.
 * @param {HTMLElement} host
 * @param {TaskSource} source
 */
export function openRefine(host, source) {
  view ??= new RefineView();
  return view.open(host, source);
}

export function closeRefine() {
  view?.close();
}
