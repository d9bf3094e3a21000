// The Label tab: shows the current task in the editor, and sends each edit to the outbox.

import { CLASS_SHORTCUTS, ClassList } from "../canvas/class_list.js";
import { Editor } from "../canvas/editor.js";
import { convertPseudoLabel, isEmpty } from "../canvas/evidence.js";
import { ObjectQueue } from "../refine/object_queue.js";
import { generateToken, getErrorMessage, getErrorStatus, HttpStatus, request } from "../state/api.js";
import { loadBitmap } from "../state/image_cache.js";
import { canvasRequests, SETUP_REQUIRED } from "../state/navigation.js";
import * as outbox from "../state/outbox.js";
import { getClassIds, getStorageKey, isLead, isSetUp, project, watchOverview } from "../state/project.js";
import { ResumeGuard } from "../state/resume_guard.js";
import { SuggestionRequests } from "../state/suggestion_requests.js";
import { TaskHistory } from "../state/task_history.js";
import { getLatestEvidence, hasPendingEdit } from "../state/task_state.js";
import { describeTask, findSubmitProblem, TASK_TYPES } from "../state/task_types.js";
import { ActivityTimer } from "../state/timer.js";
import { bindActions, getRefs, renderEmptyState, showTab } from "../widgets/dom.js";
import { formatCount, formatNumber } from "../widgets/formatting.js";
import { VersionDialog } from "../widgets/versions.js";

/** @import { EmptyState, Evidence, Overview, Task } from "../state/types.js" */

const OPEN_IMAGE_KEY = getStorageKey("open-image");
const OPEN_TASK_STATE_KEY = getStorageKey("open-task-state");
const SEEN_INSTRUCTIONS_KEY = getStorageKey("instructions");
const NOTICE_DURATION_MS = 5000;
const TOOL_SHORTCUTS = { b: "box", c: "point", x: "extreme", v: "select", g: "mask" };
const WAITING_FOR_SETUP = { title: "Nothing to label yet", text: "The lead has not added images and classes yet." };

/** @returns {EmptyState} */
function describeEmptyQueue() {
  const leasedCount = project.overview.leased_to_others;
  if (leasedCount) {
    return {
      title: "The remaining images are leased to other users",
      text: `Other users hold ${formatCount(leasedCount, "image")}. A lease expires after ten idle minutes.`,
    };
  }
  const title = "Every image is labelled";
  if (!isLead()) return { title, text: "More will appear here if the lead adds any." };
  return {
    title,
    text: "See the pseudo-labels that the model made from your labels, or add more images on the Project tab.",
    action: "Watch the model",
    run: () => showTab("live"),
  };
}

class LabelView {
  history = new TaskHistory();
  /**
   * The task whose image has been painted. No other task can be edited or submitted.
   * @type {Task | null}
   */
  displayedTask = null;
  preferredTool = "box";
  lastTaskType = "boxes";
  isStarted = false;
  hasImageLoadFailed = false;
  /** Incremented for each image load, so that a superseded load can be ignored. */
  loadId = 0;
  noticeTimer = 0;
  /**
   * The image counts at the last poll.
   * @type {string | null}
   */
  imageCountsKey = null;
  /**
   * The overview's `returned_ids` at the last poll.
   * @type {number[] | null}
   */
  returnedIds = null;

  /** @param {HTMLElement} root */
  constructor(root) {
    const ui = getRefs(root, {
      search: HTMLInputElement,
      usePseudoLabels: HTMLInputElement,
      showMasks: HTMLInputElement,
      versions: HTMLDialogElement,
    });
    const showNotice = this.showNotice.bind(this);
    this.root = root;
    this.ui = ui;
    this.toolButtons = ui.tools.querySelectorAll("button");
    this.editor = new Editor(
      ui.stage,
      () => this.handleEdit(),
      showNotice,
      () => this.renderTask(),
    );
    this.suggestionRequests = new SuggestionRequests(this.editor, showNotice);
    this.classList = new ClassList(ui.classes, ui.search, this.editor, showNotice);
    this.timer = new ActivityTimer(root, () => this.recordActiveTime());
    this.resumeGuard = new ResumeGuard(root, ui.renewing, () => this.synchronize());
    this.objectQueue = new ObjectQueue(root, () => this.history.current !== null);
    this.versionDialog = new VersionDialog(ui.versions, ui.conflictBanner, this.applyResolution.bind(this));
    this.updateSaveIndicator = outbox.bindSaveIndicator(ui.saveState, () => hasPendingEdit(this.history.current));
    this.bindControls();
    this.setTool(this.preferredTool);
    canvasRequests.addEventListener("open", (event) => {
      const { task, proposal, seconds } = /** @type {CustomEvent} */ (event).detail;
      this.openTask(task, proposal, seconds);
    });
    canvasRequests.addEventListener("restart", () => this.navigate(() => this.history.restart()));
    watchOverview((overview) => this.handleOverview(overview));
  }

  async start() {
    const imageId = Number(sessionStorage.getItem(OPEN_IMAGE_KEY));
    if (imageId) await this.restoreTask(imageId);
    else await outbox.flush();
    this.isStarted = true;
    this.handleOverview(project.overview);
  }

  /**
   * Reopen the image that was open before a reload. A task from the queue is shown only if its lease can be renewed.
   * @param {number} imageId
   */
  async restoreTask(imageId) {
    const task = await outbox.fetchLatestTask(imageId).catch(() => null);
    if (!task || this.history.current) return;
    const { isLeased = false, revision, seconds = 0 } = JSON.parse(sessionStorage.getItem(OPEN_TASK_STATE_KEY) ?? "{}");
    if (isLeased && revision !== task.revision) return;
    this.history.jumpTo({ ...task, isLeased, draft_seconds: Math.max(task.draft_seconds, seconds) });
    await this.history.synchronize().catch(() => {}); // the resume guard retries
    this.showCurrentTask();
  }

  async synchronize() {
    const staleTask = await this.history.synchronize();
    if (!staleTask) return this.render();
    const reason = this.history.current
      ? "was changed elsewhere. This is its latest version"
      : "was submitted or leased elsewhere";
    this.showNotice(`${staleTask.name} ${reason}.`);
    this.navigate(() => {
      if (!this.history.current) this.history.goForward();
    });
  }

  bindControls() {
    const { editor, classList, ui } = this;
    const actions = {
      submit: () =>
        this.submitLabel(editor.getSubmission(), (task, evidence) =>
          findSubmitProblem(task, evidence, editor.suggestions.items.length > 0),
        ),
      submitEmpty: () =>
        this.submitLabel(editor.evidence, (_, evidence) =>
          isEmpty(evidence) ? null : "Delete the marks and tags first.",
        ),
      removeSuggestions: () => editor.removeSuggestions(),
      skip: () => this.skipTask(),
      back: () => this.history.hasPrevious && this.navigate(() => this.history.goBack()),
      discard: () => this.displayedTask?.label && editor.commit(this.displayedTask.label),
      versions: () => this.showVersions(),
      undo: () => editor.undo(),
      redo: () => editor.redo(),
      remove: () => editor.removeMark(),
      fit: () => editor.viewport.fitImage(),
      instructions: () => ui.instructions.togglePopover(),
      help: () => ui.help.togglePopover(),
    };
    /** @type {Record<string, () => unknown>} */
    const shortcuts = {
      enter: actions.submit,
      n: actions.submitEmpty,
      d: actions.skip,
      a: actions.back,
      "ctrl+z": actions.undo,
      "ctrl+shift+z": actions.redo,
      "ctrl+y": actions.redo,
      delete: actions.remove,
      backspace: actions.remove,
      f: actions.fit,
      "?": actions.help,
      i: actions.instructions,
      escape: () => {
        ui.help.togglePopover(false);
        ui.instructions.togglePopover(false);
        editor.cancelInteraction();
      },
      s: () => editor.switchBox(),
      r: actions.removeSuggestions,
      l: () => this.suggestionRequests.findSimilar(),
      m: () => ui.usePseudoLabels.click(),
      k: () => ui.showMasks.click(),
      h: () => editor.toggleMarks(),
      "/": () => ui.search.focus(),
      u: () => classList.selectClass(null),
      t: () => classList.toggleTag(),
      "+": () => classList.changeCount(1),
      "=": () => classList.changeCount(1),
      "-": () => classList.changeCount(-1),
    };
    for (const [index, key] of CLASS_SHORTCUTS.entries())
      shortcuts[key] = () => classList.selectClass(getClassIds()[index]);
    for (const [key, tool] of Object.entries(TOOL_SHORTCUTS)) shortcuts[key] = () => this.chooseTool(tool);
    bindActions(this.root, actions, shortcuts);

    for (const button of this.toolButtons) button.onclick = () => this.chooseTool(button.value);
    ui.usePseudoLabels.onchange = () => {
      const task = this.displayedTask;
      if (!task || task.draft || task.label) return;
      this.navigate(() => {
        task.proposal = null;
      });
    };
    ui.showMasks.onchange = () => {
      editor.masks.showsPredictions = ui.showMasks.checked;
      editor.masks.fetchMasks();
      editor.viewport.requestRedraw();
    };
  }

  /**
   * Switch to `tool`, and keep it for later images.
   * @param {string} tool
   */
  chooseTool(tool) {
    this.preferredTool = tool;
    this.setTool(tool);
  }

  /** @param {string} tool */
  setTool(tool) {
    this.editor.setTool(tool);
    if (tool === "mask" && !this.ui.showMasks.checked) this.ui.showMasks.click();
    for (const button of this.toolButtons) button.ariaPressed = String(button.value === tool);
    this.renderClickModelState();
  }

  renderClickModelState() {
    const task = this.history.current;
    const needsClickModel = this.editor.tool === "point" && task && !task.is_validation;
    this.ui.modelLoading.hidden = !(needsClickModel && project.overview.is_click_model_loading);
  }

  /** @param {Overview} overview */
  handleOverview(overview) {
    const { finished: submittedCount, images } = overview.totals;
    this.ui.progressBar.style.width = `${(100 * submittedCount) / (images.all || 1)}%`;
    this.ui.progressText.textContent = `${formatNumber(submittedCount)} of ${formatNumber(images.all)} submitted`;
    this.dropStaleTasks(overview);
    this.render();
    this.renderInstructions(overview.instructions);
    if (!isSetUp(overview)) renderEmptyState(this.ui.empty, isLead() ? SETUP_REQUIRED : WAITING_FOR_SETUP);
    else if (this.isStarted && !this.history.current) this.fetchNextTask();
    else if (this.hasImageLoadFailed && project.isReachable) this.showCurrentTask();
  }

  /**
   * Drop the prefetched tasks if images were added, held out or returned to this user since the last poll.
   * @param {Overview} overview
   */
  dropStaleTasks({ totals, returned_ids: returnedIds }) {
    const imageCountsKey = [totals.images.all, totals.images.validation].join();
    if (this.imageCountsKey !== null && this.imageCountsKey !== imageCountsKey) this.history.dropNextTasks();
    this.imageCountsKey = imageCountsKey;

    const previousIds = this.returnedIds;
    if (previousIds && returnedIds.some((id) => !previousIds.includes(id))) {
      this.history.dropNextTasks();
      this.history.prefetch();
      this.resumeGuard.renewLeases(); // the returned image may be the current one
    }
    this.returnedIds = returnedIds;
  }

  /**
   * Update the instructions, and open them for an annotator who has not seen this version.
   * @param {string} text
   */
  renderInstructions(text) {
    const { ui } = this;
    if (ui.instructionsText.textContent === text) return;
    ui.instructionsText.textContent = text;
    ui.instructionsButton.hidden = !text;
    if (text && !isLead() && localStorage.getItem(SEEN_INSTRUCTIONS_KEY) !== text) ui.instructions.togglePopover(true);
    localStorage.setItem(SEEN_INSTRUCTIONS_KEY, text);
  }

  async fetchNextTask() {
    try {
      await this.history.fetchTasks();
    } catch (error) {
      const isUnavailable = getErrorStatus(error) === HttpStatus.UNAVAILABLE;
      const title = isUnavailable ? "The project cannot store labels at the moment" : "The app cannot be reached";
      const text = "Your labels are kept in this browser. Labelling resumes automatically.";
      if (!this.history.current) renderEmptyState(this.ui.empty, { title, text });
      return;
    }
    if (this.history.current) return;
    this.history.goForward();
    if (this.history.current) return this.showCurrentTask();
    const emptyState = await this.objectQueue.handleEmptyQueue(describeEmptyQueue());
    if (!this.history.current) renderEmptyState(this.ui.empty, emptyState);
  }

  /** Update the line above the image. */
  renderTask() {
    const { ui } = this;
    const task = this.history.current;
    const suggestionCount = this.editor.suggestions.items.length;
    const { badge, text } = task ? describeTask(task, suggestionCount > 0) : { badge: null, text: "" };
    ui.removeSuggestions.hidden = !suggestionCount;
    ui.suggestionCount.textContent = formatCount(suggestionCount, "suggestion");
    ui.badge.hidden = !badge;
    ui.badge.textContent = badge;
    ui.imageName.textContent = task?.name ?? "";
    ui.taskText.textContent = text;
    ui.taskText.title = text;
    ui.taskText.classList.toggle("note", Boolean(task?.requeue_reason || task?.auditor));
    ui.discard.hidden = !hasPendingEdit(task);
  }

  /** Update everything except the canvas. */
  render() {
    this.renderTask();
    this.updateSaveIndicator();
    this.renderClickModelState();
    this.classList.render();
  }

  /**
   * Call `changeTask`, and show the task that is current afterwards.
   * @param {() => void} changeTask
   */
  navigate(changeTask) {
    this.recordActiveTime();
    changeTask();
    this.showCurrentTask();
    if (!this.history.current) outbox.flush().then(() => this.fetchNextTask());
    else if (!this.history.current.isLeased) this.resumeGuard.renewLeases(); // a revisited task may be stale
  }

  /**
   * Open a task from another view. If it is already the current one, keep its lease, task type and time.
   * @param {Task} task
   * @param {Evidence | null} proposal
   * @param {number} extraSeconds
   */
  openTask(task, proposal, extraSeconds) {
    this.recordActiveTime();
    const { current } = this.history;
    const openCopy = current?.id === task.id && current.revision === task.revision ? current : null;
    const openedTask = {
      ...task,
      proposal,
      draft_seconds: Math.max(task.draft_seconds, openCopy?.draft_seconds ?? 0) + extraSeconds,
      isLeased: openCopy?.isLeased,
      ask: task.ask ?? openCopy?.ask ?? null,
    };
    this.navigate(() => this.history.jumpTo(openedTask));
  }

  async showCurrentTask() {
    const task = this.history.current;
    const loadId = ++this.loadId;
    this.displayedTask = null;
    this.hasImageLoadFailed = false;
    this.root.dataset.image = "";
    this.editor.open();
    this.suggestionRequests.setTask(null);
    this.timer.reset(task?.draft_seconds);
    sessionStorage.setItem(OPEN_IMAGE_KEY, String(task?.id ?? ""));
    this.storeTaskState();
    this.render();
    if (!task) return;
    try {
      const bitmap = await loadBitmap(task);
      if (loadId !== this.loadId) return;
      this.openEditor(task, bitmap);
      await new Promise(requestAnimationFrame);
      if (loadId !== this.loadId) return;
      this.displayedTask = task;
      this.root.dataset.image = String(task.id);
      this.timer.start();
    } catch (error) {
      if (loadId !== this.loadId) return;
      this.hasImageLoadFailed = !getErrorStatus(error); // only a network failure is retried
      renderEmptyState(this.ui.empty, {
        title: "This image cannot be shown",
        text: `The reason: ${getErrorMessage(error)}.`,
        action: "Skip it",
        run: () => this.skipTask(),
      });
    }
    setTimeout(() => this.history.prefetch());
  }

  /**
   * @param {Task} task
   * @param {ImageBitmap} bitmap
   */
  openEditor(task, bitmap) {
    const { editor } = this;
    renderEmptyState(this.ui.empty, null);
    const isVerification = task.ask === "check";
    const startsFromPseudoLabel = isVerification || (this.ui.usePseudoLabels.checked && !task.label);
    const hasDraft = task.draft && !(isVerification && isEmpty(task.draft));
    if (startsFromPseudoLabel && task.pseudo && !hasDraft) task.proposal ??= convertPseudoLabel(task, task.pseudo);
    // The user's choice of tool lasts until the task type changes.
    if (task.ask && !task.is_validation && task.ask !== this.lastTaskType) {
      this.lastTaskType = task.ask;
      this.preferredTool = TASK_TYPES[task.ask].tool;
    }
    editor.masks.setTask(task);
    editor.clickBoxes.setTasks(this.history.upcoming);
    editor.open(bitmap, [task.width, task.height], task.proposal ?? getLatestEvidence(task));
    this.suggestionRequests.setTask(task);
    this.setTool(task.is_validation && this.preferredTool !== "extreme" ? "box" : this.preferredTool);
    this.render();
  }

  /**
   * Put `evidence` in the outbox, as a submission if `covered` is given, and return the entry. Only an edit
   * or a submission calls this: viewing an image writes nothing.
   * @param {Task} task
   * @param {Evidence} evidence
   * @param {number[]} [covered]
   */
  enqueueEvidence(task, evidence, covered = undefined) {
    task.token ??= generateToken();
    task.editedAt = performance.now();
    const entry = {
      token: task.token,
      image: task.id,
      name: task.name,
      ...outbox.getBaseVersion(task),
      active_seconds: this.timer.seconds,
      evidence,
      covered,
    };
    outbox.enqueue(entry);
    return entry;
  }

  handleEdit() {
    const task = this.displayedTask;
    if (task) {
      task.draft = this.editor.evidence;
      task.proposal &&= this.editor.evidence;
      this.enqueueEvidence(task, this.editor.evidence);
    }
    this.render();
  }

  /** Time spent viewing an unsubmitted image counts towards its next edit. Viewing a submitted one does not count. */
  recordActiveTime() {
    const task = this.displayedTask;
    if (task && (task.draft || task.state !== "finished")) task.draft_seconds = this.timer.seconds;
    this.storeTaskState();
  }

  storeTaskState() {
    if (!this.history.current) return;
    const { isLeased, revision, draft_seconds: seconds } = this.history.current;
    sessionStorage.setItem(OPEN_TASK_STATE_KEY, JSON.stringify({ isLeased, revision, seconds }));
  }

  /**
   * @param {Evidence} evidence
   * @param {(task: Task, evidence: Evidence) => string | null} findProblem
   */
  submitLabel(evidence, findProblem) {
    const task = this.displayedTask;
    if (!task) return;
    const problem = this.editor.findProblem(evidence) ?? findProblem(task, evidence);
    if (problem) return this.showNotice(problem);
    const entry = this.enqueueEvidence(task, evidence, getClassIds());
    const clearedFields = { ask: null, note: null, requeue_reason: null, auditor: null, token: null, proposal: null };
    Object.assign(task, outbox.getTaskChanges(entry), clearedFields);
    this.displayedTask = null;
    this.navigate(() => this.history.goForward());
    this.objectQueue.handleNextImage();
  }

  skipTask() {
    const task = this.history.current;
    const isSkipped = task && (task.isLeased || task.state !== "finished");
    if (isSkipped) request("POST", `images/${task.id}/skip`).catch(() => {}); // at worst, it is offered again sooner
    this.navigate(() => this.history.goForward());
    if (isSkipped) this.objectQueue.handleNextImage(); // the queue is never empty while it has skipped images
  }

  /** @param {string} text */
  showNotice(text) {
    const { notice } = this.ui;
    notice.textContent = text;
    notice.hidden = !text;
    clearTimeout(this.noticeTimer);
    this.noticeTimer = setTimeout(() => {
      notice.hidden = true;
    }, NOTICE_DURATION_MS);
  }

  showVersions() {
    const task = this.displayedTask;
    if (!task) return;
    this.versionDialog.showHistory(task.id, (evidence) => {
      if (this.displayedTask === task) this.editor.commit(evidence);
    });
  }

  /**
   * Update the history with `task`, the result of resolving a rejected edit.
   * @param {Task} task
   * @param {boolean} shouldOpen
   */
  applyResolution(task, shouldOpen) {
    const { current } = this.history;
    const needsWork = task.state !== "finished" || hasPendingEdit(task) || task.requeue_reason || task.auditor;
    const shouldAdvance = current?.isLeased && !needsWork;
    this.history.replaceTask(task);
    if (shouldOpen) {
      this.navigate(() => this.history.jumpTo(task));
    } else if (current?.id === task.id) {
      this.navigate(() => {
        if (shouldAdvance) this.history.goForward();
      });
    }
  }
}

/** @param {HTMLElement} root */
export function mount(root) {
  new LabelView(root).start();
}
