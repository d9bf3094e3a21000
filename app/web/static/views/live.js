// The Live tab: an image's label with its pseudo-label on top, updated as the model trains.

import {
  CAPTION_HEIGHT,
  drawBox,
  drawCaption,
  drawMark,
  getClassColour,
  MAX_CAPTIONS,
  PSEUDO_LABEL_DASH,
} from "../canvas/draw.js";
import { convertPseudoLabel, getSourceEvidence } from "../canvas/evidence.js";
import { findMarkIndex } from "../canvas/geometry.js";
import { HeatmapLayer } from "../canvas/heatmap.js";
import { Viewport } from "../canvas/viewport.js";
import { findAcceptProblem, readUndoHistory, submitAcceptance, undoAcceptance } from "../state/acceptance.js";
import { formatQuery, generateToken, getErrorMessage, getErrorStatus, request } from "../state/api.js";
import { DROP_REASON_NAMES, formatTaskStatus } from "../state/display_names.js";
import { loadBitmap } from "../state/image_cache.js";
import { openInCanvas, SETUP_REQUIRED } from "../state/navigation.js";
import * as outbox from "../state/outbox.js";
import { formatDetection, getClassIds, getClassName, isSetUp, project, watchOverview } from "../state/project.js";
import { hasPendingEdit } from "../state/task_state.js";
import { ActivityTimer } from "../state/timer.js";
import {
  bindActions,
  createElement,
  getRefs,
  isVisible,
  onVisibilityChange,
  renderEmptyState,
  showTab,
} from "../widgets/dom.js";
import { formatCount, formatNumber } from "../widgets/formatting.js";
import { createThumbnail } from "../widgets/thumbnail.js";

/** @import { Coordinates, Detection, EmptyState, PseudoLabelledTask, Task } from "../state/types.js" */

/** @typedef {{tasks: PseudoLabelledTask[], total: number}} LivePage */

const PAGE_SIZE = 24;
const DROPPED_COLOUR = "#cbd5e1";

/**
 * @param {Task} task
 * @returns {task is PseudoLabelledTask}
 */
const hasPseudoLabel = (task) => Boolean(task.pseudo);

/** @param {PseudoLabelledTask} task */
const listPseudoMarks = (task) => task.pseudo.kept.map(({ corners, class_id }) => ({ at: corners, class_id }));

/** @param {Detection} detection */
const getDetectionColour = ({ dropped, class_id }) => (dropped ? DROPPED_COLOUR : getClassColour(class_id));

/**
 * Return a pseudo-box's expected IoU, or else the detection's score, and the reason if it was dropped.
 * @param {Detection} detection
 */
function formatCaption(detection) {
  const { class_id, dropped, expected_iou: expectedIou } = detection;
  if (dropped) return `${formatDetection(detection)}: ${DROP_REASON_NAMES[dropped]}`;
  if (typeof expectedIou !== "number") return formatDetection(detection);
  return `${getClassIds().length > 1 ? `${getClassName(class_id)} ` : ""}≈${expectedIou.toFixed(2)}`;
}

/** @param {PseudoLabelledTask} task */
function summarizeTask(task) {
  const { marks, tags } = getSourceEvidence(task);
  const labelParts = tags.map(({ class_id, count }) => `${count ?? "some"} ${getClassName(class_id)}`);
  if (marks.length) labelParts.unshift(formatCount(marks.length, "mark"));
  const result = `${formatCount(task.pseudo.kept.length, "box", "boxes")} at step ${formatNumber(task.pseudo_steps)}`;
  const countNote = task.pseudo.satisfied ? "" : ", fewer than were counted";
  return `${labelParts.join(", ") || "No label"} → ${result}${countNote}`;
}

/**
 * @param {boolean} showsUnlabelled
 * @returns {EmptyState}
 */
function describeEmptyList(showsUnlabelled) {
  const { overview } = project;
  if (!isSetUp(overview)) return SETUP_REQUIRED;
  const { worker, totals } = overview;
  const labelAction = { action: "Go to the canvas", run: () => showTab("label") };
  if (showsUnlabelled ? totals.images.untouched : totals.images.weak) {
    return {
      title: "Pseudo-labels will appear here",
      text: worker.message,
      ...(worker.phase === "waiting" && labelAction),
    };
  }
  if (showsUnlabelled)
    return { title: "No unlabelled images", text: "Add more on the Project tab to see their pseudo-labels." };
  return {
    title: "No weakly labelled images",
    text: "Click, count or tag the objects in some images, and the model boxes them.",
    ...labelAction,
  };
}

class LiveView {
  showsUnlabelled = false;
  /** The value of `showsUnlabelled` that `page` was loaded with. */
  isPageUnlabelled = false;
  offset = 0;
  /** @type {LivePage} */
  page = { tasks: [], total: 0 };
  /** @type {PseudoLabelledTask | null} */
  task = null;
  /**
   * The id of the image that has been painted. No other image can be accepted.
   * @type {number | null}
   */
  displayedImageId = null;
  /**
   * The box that was last clicked, for the heatmap layer.
   * @type {{imageId: number, box: Coordinates} | null}
   */
  selection = null;
  /** Incremented for each page request, so that a superseded response can be ignored. */
  requestId = 0;
  hasLoadFailed = false;
  overviewKey = "";
  lastUndo = Promise.resolve();

  /** @param {HTMLElement} root */
  constructor(root) {
    const ui = getRefs(root, { showDropped: HTMLInputElement, showHeatmap: HTMLInputElement, undo: HTMLButtonElement });
    this.root = root;
    this.ui = ui;
    this.viewport = new Viewport(ui.stage, (context) => this.draw(context));
    this.heatmap = new HeatmapLayer(ui.inspection, () => this.viewport.requestRedraw());
    this.timer = new ActivityTimer(root);
    outbox.bindSaveIndicator(ui.saveState);
    this.bindControls();
    onVisibilityChange(root, (isShown) => {
      if (isShown) outbox.flush().then(() => this.load());
    });
    watchOverview(({ worker, totals }) => {
      const overviewKey = JSON.stringify([worker.published, totals]);
      const shouldRetry = this.hasLoadFailed && project.isReachable;
      if (isVisible(root) && (overviewKey !== this.overviewKey || shouldRetry)) this.load();
      this.overviewKey = overviewKey;
      if (!this.task) renderEmptyState(ui.empty, describeEmptyList(this.showsUnlabelled));
    });
  }

  bindControls() {
    const { ui, viewport } = this;
    const actions = {
      back: () => this.moveBy(-1),
      next: () => this.moveBy(1),
      accept: () => this.acceptPseudoLabel(),
      correct: () => this.correctPseudoLabel(),
      undo: () => {
        this.lastUndo = this.lastUndo.then(() => this.undoLastAcceptance());
      },
    };
    bindActions(this.root, actions, {
      a: actions.back,
      d: actions.next,
      enter: actions.accept,
      e: actions.correct,
      "ctrl+z": actions.undo,
      x: () => ui.showDropped.click(),
      s: () => ui.showHeatmap.click(),
      f: () => viewport.fitImage(),
    });
    viewport.surface.addEventListener("pointerdown", (event) => this.selectBox(viewport.toImage(event)));
    ui.showDropped.onchange = () => this.render();
    ui.showHeatmap.onchange = () => this.render();
    ui.weaklyLabelled.onclick = () => this.switchList(false);
    ui.unlabelled.onclick = () => this.switchList(true);
  }

  /** @param {boolean} showsUnlabelled */
  switchList(showsUnlabelled) {
    this.showsUnlabelled = showsUnlabelled;
    this.load(0);
  }

  /** @param {Coordinates} point */
  selectBox(point) {
    if (!this.task) return;
    const marks = listPseudoMarks(this.task);
    const index = findMarkIndex(marks, point, 0);
    this.selection = index === null ? null : { imageId: this.task.id, box: marks[index].at };
    this.render();
  }

  /**
   * Call `loadPage`. A failed load is retried on the next poll.
   * @param {number} [offset]
   * @param {number | null} [index]
   */
  async load(offset = this.offset, index = null) {
    this.hasLoadFailed = false;
    try {
      await this.loadPage(offset, index);
    } catch {
      this.hasLoadFailed = true;
    }
  }

  /**
   * Load a page and show its image at `index`. If `index` is null, the current image stays, even if it has left the
   * page.
   * @param {number} offset
   * @param {number | null} index
   * @returns {Promise<void>}
   */
  async loadPage(offset, index) {
    const requestId = ++this.requestId;
    const query = formatQuery({ unlabelled: this.showsUnlabelled, offset, limit: PAGE_SIZE });
    /** @type {LivePage} */
    const page = await request("GET", `live?${query}`);
    const isSamePage = offset === this.offset && this.isPageUnlabelled === this.showsUnlabelled;
    const retainedId = index === null && isSamePage ? this.task?.id : undefined;
    /** @type {Task | undefined} */
    let retainedTask = page.tasks.find(({ id }) => id === retainedId);
    if (retainedId && !retainedTask) retainedTask = await request("GET", `images/${retainedId}`);
    if (requestId !== this.requestId) return;
    if (retainedId && retainedId !== this.task?.id) return this.loadPage(offset, index); // the user has navigated

    const submittedIds = outbox
      .listEntries()
      .filter((entry) => entry.covered)
      .map((entry) => entry.image);
    page.tasks = page.tasks.filter(({ id }) => !submittedIds.includes(id));
    if (!page.tasks.length && offset) return this.load(0);
    this.page = page;
    this.offset = offset;
    this.isPageUnlabelled = this.showsUnlabelled;
    if (retainedTask && hasPseudoLabel(retainedTask) && !submittedIds.includes(retainedTask.id))
      this.showTask(retainedTask);
    else this.showTask(page.tasks.at(index ?? 0));
  }

  /** The index of the current task in the page, or -1. */
  get taskIndex() {
    return this.page.tasks.findIndex(({ id }) => id === this.task?.id);
  }

  /** @param {1 | -1} delta */
  moveBy(delta) {
    const task = this.page.tasks[this.taskIndex + delta];
    if (task) this.showTask(task);
    else if (delta > 0 && this.offset + PAGE_SIZE < this.page.total) this.load(this.offset + PAGE_SIZE, 0);
    else if (delta < 0 && this.offset > 0) this.load(this.offset - PAGE_SIZE, -1);
  }

  /** @param {PseudoLabelledTask | null} [task] */
  async showTask(task = null) {
    if (task?.id !== this.task?.id) this.ui.notice.hidden = true;
    this.task = task;
    renderEmptyState(this.ui.empty, task ? null : describeEmptyList(this.showsUnlabelled));
    this.render();
    if (task && task.id === this.displayedImageId) return;
    this.displayedImageId = null;
    this.root.dataset.image = "";
    this.viewport.setImage(null);
    this.timer.reset();
    if (task) await this.showImage(task);
  }

  /** @param {Task} task */
  async showImage(task) {
    const isCurrent = () => this.task?.id === task.id;
    try {
      const bitmap = await loadBitmap(task);
      if (!isCurrent()) return;
      this.viewport.setImage(bitmap, [task.width, task.height]);
    } catch (error) {
      if (!isCurrent()) return;
      this.hasLoadFailed = !getErrorStatus(error); // only a network failure is retried
      renderEmptyState(this.ui.empty, {
        title: "This image cannot be shown",
        text: `The reason: ${getErrorMessage(error)}.`,
      });
      return;
    }
    await new Promise(requestAnimationFrame);
    if (!isCurrent()) return;
    this.displayedImageId = task.id;
    this.root.dataset.image = String(task.id);
    this.timer.start();
    const nextTask = this.page.tasks[this.taskIndex + 1];
    if (nextTask) loadBitmap(nextTask);
  }

  /** Submit the boxes that are displayed, even if the worker has published newer ones. */
  acceptPseudoLabel() {
    const { task, taskIndex, page } = this;
    if (!task || !this.displayedImageId) return;
    const problem = findAcceptProblem(task);
    if (problem) return this.showNotice(problem);
    submitAcceptance({
      token: generateToken(),
      image: task.id,
      name: task.name,
      base_revision: task.revision,
      base_draft: task.draft_version,
      evidence: convertPseudoLabel(task, task.pseudo),
      active_seconds: task.draft_seconds + this.timer.seconds,
      covered: task.covered ?? getClassIds(),
    });
    page.tasks = page.tasks.filter(({ id }) => id !== task.id);
    this.showTask(page.tasks[Math.max(0, taskIndex)] ?? page.tasks.at(-1));
  }

  correctPseudoLabel() {
    const { task } = this;
    if (!task || !this.displayedImageId) return;
    // The pseudo-label belongs to the submitted label, so it must not replace a pending edit of that label.
    const proposal = hasPendingEdit(task) ? null : convertPseudoLabel(task, task.pseudo);
    openInCanvas({ ...task }, proposal, this.timer.seconds);
  }

  async undoLastAcceptance() {
    const entry = readUndoHistory().at(-1);
    if (!entry) return;
    try {
      const task = await undoAcceptance(entry.token);
      if (hasPseudoLabel(task)) {
        this.showsUnlabelled = task.state === "untouched";
        this.isPageUnlabelled = this.showsUnlabelled;
        this.showTask(task);
      }
      await this.load();
      this.showNotice(`The acceptance of ${entry.name} was undone.`);
    } catch (error) {
      const retryHint = readUndoHistory().some(({ token }) => token === entry.token) ? " Try again." : "";
      this.showNotice(`The acceptance of ${entry.name} was not undone: ${getErrorMessage(error)}.${retryHint}`);
    }
    this.render();
  }

  /**
   * Show `text` until another image is shown.
   * @param {string} text
   */
  showNotice(text) {
    this.ui.notice.textContent = text;
    this.ui.notice.hidden = false;
  }

  render() {
    const { ui, task, taskIndex, selection } = this;
    ui.undo.disabled = !readUndoHistory().length;
    ui.weaklyLabelled.ariaPressed = String(!this.showsUnlabelled);
    ui.unlabelled.ariaPressed = String(this.showsUnlabelled);
    ui.badge.hidden = !task;
    ui.badge.textContent = task && formatTaskStatus(task);
    ui.summary.textContent = task && summarizeTask(task);
    ui.imageName.textContent = task?.name ?? "";
    ui.position.textContent = taskIndex < 0 ? "" : `${this.offset + taskIndex + 1} of ${formatNumber(this.page.total)}`;
    this.renderFilmstrip();
    this.renderDropReasons();
    const selectedBox = selection && selection.imageId === task?.id ? selection.box : null;
    this.heatmap.update(ui.showHeatmap.checked ? task : null, selectedBox);
    this.viewport.requestRedraw();
  }

  renderFilmstrip() {
    const cells = this.page.tasks.map((task) => {
      const properties = {
        className: "cell",
        ariaPressed: String(task.id === this.task?.id),
        onclick: () => this.showTask(task),
      };
      return createElement("button", properties, createThumbnail(task, listPseudoMarks(task)));
    });
    this.ui.filmstrip.replaceChildren(...cells);
    if (this.task?.id !== this.displayedImageId) cells[this.taskIndex]?.scrollIntoView({ block: "nearest" });
  }

  renderDropReasons() {
    const { ui, task } = this;
    const detectionsByReason = Map.groupBy(
      task?.pseudo.dropped ?? [],
      ({ dropped }) => DROP_REASON_NAMES[dropped ?? ""],
    );
    const lines = [...detectionsByReason].map(([reason, detections]) => `${detections.length} × ${reason}`);
    if (!lines.length) lines.push("No likely candidate was dropped.");
    ui.dropReasons.hidden = !ui.showDropped.checked || !task;
    ui.dropReasons.replaceChildren(...lines.map((line) => createElement("li", {}, line)));
  }

  /** @param {CanvasRenderingContext2D} context */
  draw(context) {
    const { viewport, task } = this;
    if (!task) return;
    this.heatmap.draw(context, viewport);
    const droppedDetections = this.ui.showDropped.checked ? task.pseudo.dropped : [];
    for (const { corners } of droppedDetections) {
      drawBox(context, viewport.toScreen(corners), DROPPED_COLOUR, { lineWidth: 1, dash: [2, 3] });
    }
    for (const detection of task.pseudo.kept) {
      drawBox(context, viewport.toScreen(detection.corners), getDetectionColour(detection), {
        dash: PSEUDO_LABEL_DASH,
      });
    }
    for (const mark of getSourceEvidence(task).marks) drawMark(context, viewport, mark);

    const detections = [...droppedDetections, ...task.pseudo.kept];
    if (detections.length > MAX_CAPTIONS) return;
    for (const detection of detections) {
      const { corners, dropped } = detection;
      const [left, top, , bottom] = viewport.toScreen(corners);
      const text = formatCaption(detection);
      drawCaption(context, [left, dropped ? bottom + CAPTION_HEIGHT : top], text, getDetectionColour(detection));
    }
  }
}

/** @param {HTMLElement} root */
export function mount(root) {
  new LiveView(root);
}
