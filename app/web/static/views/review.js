// The Review tab: bulk verdicts on pseudo-labels, likely label errors, and the audit.

import { CropSource, fetchSummary, PendingSource, RunSource } from "../refine/task_sources.js";
import * as verdictOutbox from "../refine/verdict_outbox.js";
import { formatQuery, generateToken, getErrorStatus, HttpStatus, request } from "../state/api.js";
import { restartQueue } from "../state/navigation.js";
import { createClassOptions, getClassIds, getClassName, watchOverview } from "../state/project.js";
import { ActivityTimer } from "../state/timer.js";
import { requestConfirmation } from "../widgets/confirmation.js";
import { createCrop, createDisagreementCell } from "../widgets/crops.js";
import {
  bindActions,
  createElement,
  createLink,
  getRefs,
  isVisible,
  renderEmptyState,
  renderPager,
  showTab,
} from "../widgets/dom.js";
import { formatCount, formatNumber } from "../widgets/formatting.js";
import { runAndReport } from "../widgets/forms.js";
import { createLoader } from "../widgets/view_loader.js";
import { openRefine } from "./refine.js";

/** @import { TaskSource } from "../refine/types.js" */

/** @import { ClassId, Disagreement, DisagreementPage, EmptyState, Mark, Region } from "../state/types.js" */

/**
 * A pseudo-label box that awaits a verdict.
 * @typedef {object} PendingBox
 * @property {Region & {image_id: number}} crop Identifies the box in a verdict.
 * @property {string} name The image's name.
 * @property {number} expected_iou
 * @property {string} source The kind of evidence that the box was derived from.
 * @property {Mark | null} mark
 */

/**
 * @typedef {object} ReviewPage
 * @property {PendingBox[]} boxes
 * @property {ClassId} class_id
 * @property {Record<string, number>} pending_by_class
 * @property {string[]} undo_tokens The user's recent verdicts in the grid and in Refine, newest first.
 */

/** @typedef {{summary: string, done: number, remaining: number}} AuditResult */

const PAGE_SIZE = 60;
const CHECK_COUNT = 20;
const VERDICT_MESSAGES = { accept: "Accepted", reject: "Rejected", reclass: "Reclassed" };
const NO_PENDING_BOXES = {
  title: "No box awaits review",
  text: "The pseudo-labels of clicked, counted and tagged images appear here, lowest expected IoU first.",
};

/** @returns {Promise<AuditResult>} */
const fetchAudit = () => request("GET", "audit");

/** @param {PendingBox} box */
const getBoxKey = (box) => JSON.stringify(box.crop);

/**
 * Return the empty state of the label errors. It makes no claim about labels that the model has not inspected.
 * @param {DisagreementPage} page
 */
function describeNoLabelErrors({ inspected_image_count: inspectedCount, image_count: imageCount }) {
  if (!inspectedCount) {
    return {
      title: "The model has not checked the labels yet",
      text: "After some training, it lists the labels that it confidently disagrees with.",
    };
  }
  return {
    title: inspectedCount < imageCount ? "No likely label error so far" : "The model disagrees with no label",
    text: `It has checked ${formatNumber(inspectedCount)} of ${formatCount(imageCount, "labelled training image")}.`,
  };
}

class ReviewView {
  /** "boxes" or "disagreements". */
  activeList = "boxes";
  /** The class that the user chose, or 0 to let the server choose. */
  classId = 0;
  offset = 0;
  /** @type {PendingBox[]} */
  boxes = [];
  /** @type {Set<PendingBox>} */
  selectedBoxes = new Set();
  /** Where a range selection with Shift starts. */
  anchorIndex = 0;
  /**
   * Newest first.
   * @type {string[]}
   */
  undoTokens = [];
  /** @type {Set<string>} */
  rejectedUndoTokens = new Set();
  /**
   * An undo that got no response. It is sent again instead of the next one.
   * @type {string | null}
   */
  unconfirmedUndoToken = null;
  lastWrite = Promise.resolve();
  /** Incremented for each page request, so that a superseded response can be ignored. */
  requestId = 0;
  auditedImageCount = 0;

  /** @param {HTMLElement} root */
  constructor(root) {
    const ui = getRefs(root, { classFilter: HTMLSelectElement, newClass: HTMLSelectElement, undo: HTMLButtonElement });
    this.root = root;
    this.ui = ui;
    this.listButtons = ui.lists.querySelectorAll("button");
    this.timer = new ActivityTimer(root);
    this.load = createLoader(root, ui.error, (offset) => this.loadPage(offset));
    this.bindControls(root);
    // A grid that is being reviewed must not change, so only an empty one reloads when the worker publishes.
    /** @type {number | null} */
    let lastPublishTime = null;
    watchOverview(({ worker }) => {
      const hasPublished = worker.published !== lastPublishTime;
      lastPublishTime = worker.published;
      if (hasPublished && isVisible(root) && !ui.grid.children.length) this.load();
    });
  }

  /** @param {HTMLElement} root */
  bindControls(root) {
    const { ui } = this;
    const actions = {
      selectAll: () => this.selectBoxes(this.selectedBoxes.size < this.boxes.length ? this.boxes : []),
      accept: () => this.submitVerdict("accept"),
      reject: () => this.submitVerdict("reject"),
      reclass: () => this.submitVerdict("reclass", Number(ui.newClass.value)),
      undo: () => this.activeList === "boxes" && this.enqueueWrite(() => this.undoVerdicts()),
      refine: () => this.refineBoxes(),
      check: () => this.showRefineView(new RunSource("check", CHECK_COUNT)),
      startAudit: () => this.enqueueWrite(() => this.startAudit()),
      finishAudit: () => this.closeAudit("finish", "The audit is finished."),
      cancelAudit: () => this.confirmAuditCancellation(),
    };
    bindActions(root, actions, {
      "ctrl+a": actions.selectAll,
      enter: actions.accept,
      r: actions.refine,
      delete: actions.reject,
      backspace: actions.reject,
      "ctrl+z": actions.undo,
      escape: () => this.selectBoxes([]),
    });
    for (const button of this.listButtons) {
      button.onclick = () => {
        this.activeList = button.value;
        this.load(0);
      };
    }
    ui.classFilter.onchange = () => {
      ui.classFilter.blur();
      this.selectClass(Number(ui.classFilter.value));
    };
  }

  /** Refine the selected boxes, or if none is selected, the boxes of all classes. */
  refineBoxes() {
    const crops = this.boxes.filter((box) => this.selectedBoxes.has(box)).map((box) => box.crop);
    if (crops.length) return this.showRefineView(new CropSource(crops));
    runAndReport(this.ui.outcome, async () => {
      await this.lastWrite;
      this.showRefineView(new PendingSource((await fetchSummary()).pending_count));
    });
  }

  /**
   * Show the Refine view in place of the grid, and then return to the same page and scroll position.
   * @param {TaskSource} source
   */
  async showRefineView(source) {
    const { scrollTop } = this.ui.scroller;
    this.selectBoxes([]);
    await openRefine(this.root, source);
    this.ui.scroller.scrollTop = scrollTop;
  }

  /** @param {number} classId */
  selectClass(classId) {
    this.classId = classId;
    this.load(0);
  }

  /**
   * @param {number} offset
   * @returns {Promise<ReviewPage | DisagreementPage>}
   */
  fetchPage(offset) {
    const range = { offset, limit: PAGE_SIZE };
    if (this.activeList !== "boxes") return request("GET", `disagreements?${formatQuery(range)}`);
    const classFilter = getClassIds().includes(this.classId) ? { class_id: this.classId } : null;
    return request("GET", `review?${formatQuery({ ...range, ...classFilter })}`);
  }

  /**
   * @param {number} [offset]
   * @returns {Promise<void>}
   */
  async loadPage(offset = this.offset) {
    const { ui, activeList } = this;
    const requestId = ++this.requestId;
    await verdictOutbox.flush();
    const [page, audit] = await Promise.all([this.fetchPage(offset), fetchAudit()]);
    if (requestId !== this.requestId) return;
    const total = "boxes" in page ? (page.pending_by_class[String(page.class_id)] ?? 0) : page.total;
    if (offset && offset >= total) return this.loadPage(Math.max(0, offset - PAGE_SIZE));
    if (offset !== this.offset) ui.scroller.scrollTop = 0;
    this.offset = offset;
    this.anchorIndex = 0;

    const selectedKeys = new Set([...this.selectedBoxes].map(getBoxKey));
    for (const button of this.listButtons) button.ariaPressed = String(button.value === activeList);
    ui.verdicts.hidden = activeList !== "boxes";
    if ("boxes" in page) this.renderBoxes(page, total);
    else this.renderDisagreements(page);
    renderPager(ui.pager, offset, PAGE_SIZE, total, this.load);
    ui.undo.disabled = !this.undoTokens.length;
    this.renderAudit(audit);
    this.selectBoxes(this.boxes.filter((box) => selectedKeys.has(getBoxKey(box))));
    this.timer.start();
  }

  /**
   * @param {ReviewPage} page
   * @param {number} total
   */
  renderBoxes(page, total) {
    this.boxes = page.boxes;
    this.undoTokens = page.undo_tokens.filter((token) => !this.rejectedUndoTokens.has(token));
    this.renderClassOptions(page);
    this.ui.grid.replaceChildren(...page.boxes.map((box, index) => this.createBoxCell(box, index)));
    renderEmptyState(this.ui.empty, total ? null : this.describeEmptyGrid(page));
  }

  /** @param {DisagreementPage} page */
  renderDisagreements(page) {
    this.boxes = [];
    this.undoTokens = [];
    this.ui.grid.replaceChildren(...page.disagreements.map((disagreement) => this.createLabelErrorCell(disagreement)));
    renderEmptyState(this.ui.empty, page.total ? null : describeNoLabelErrors(page));
  }

  /**
   * @param {ReviewPage} page
   * @returns {EmptyState}
   */
  describeEmptyGrid({ pending_by_class: pendingByClass, class_id: classId }) {
    const [nextClassId] = Object.keys(pendingByClass).map(Number);
    if (!nextClassId) return NO_PENDING_BOXES;
    const boxCount = Object.values(pendingByClass).reduce((sum, count) => sum + count);
    return {
      title: `No box of ${getClassName(classId)} is left to review`,
      text: `Other classes have ${formatCount(boxCount, "box", "boxes")}, starting with ${getClassName(nextClassId)}.`,
      action: `Review ${getClassName(nextClassId)}`,
      run: () => this.selectClass(nextClassId),
    };
  }

  /** @param {AuditResult} audit */
  renderAudit({ summary, done, remaining }) {
    const { ui } = this;
    this.auditedImageCount = done;
    ui.auditSummary.textContent = summary;
    ui.startAudit.textContent = remaining ? `Resume the audit (${remaining} left)` : "Audit 20 random images";
    ui.finishAudit.hidden = !remaining;
    ui.cancelAudit.hidden = !remaining;
    if (!remaining) ui.confirmation.hidden = true;
  }

  /** @param {ReviewPage} page */
  renderClassOptions({ pending_by_class: pendingByClass, class_id: classId }) {
    const { classFilter, newClass } = this.ui;
    const filterOptions = getClassIds().map((id) => {
      const text = `${getClassName(id)} (${formatNumber(pendingByClass[id] ?? 0)})`;
      return new Option(text, String(id), false, id === classId);
    });
    classFilter.replaceChildren(...filterOptions);
    const newClassOptions = createClassOptions().filter(({ value }) => Number(value) !== classId);
    for (const option of newClassOptions) option.selected = option.value === newClass.value;
    newClass.replaceChildren(new Option("Reclass as…", ""), ...newClassOptions);
  }

  /**
   * @param {PendingBox} box
   * @param {number} index
   */
  createBoxCell(box, index) {
    const imageId = box.crop.image_id;
    return createElement(
      "button",
      {
        className: "cell",
        title: `${box.name}; a double click refines it`,
        onclick: ({ shiftKey }) => this.handleBoxClick(index, shiftKey),
        ondblclick: () => this.showRefineView(new CropSource([box.crop])),
      },
      createCrop(imageId, box.crop, box.mark),
      createElement(
        "span",
        { className: "cell-text" },
        createElement("b", { title: "Expected IoU" }, box.expected_iou.toFixed(2)),
        createElement("span", { className: "name" }, `from a ${box.source}`),
      ),
    );
  }

  /**
   * Toggle the box at `index`, or with `selectsRange`, add all boxes between it and the previous click.
   * @param {number} index
   * @param {boolean} selectsRange
   */
  handleBoxClick(index, selectsRange) {
    const { boxes, selectedBoxes, anchorIndex } = this;
    if (selectsRange)
      this.selectBoxes([
        ...selectedBoxes,
        ...boxes.slice(Math.min(index, anchorIndex), Math.max(index, anchorIndex) + 1),
      ]);
    else this.selectBoxes(selectedBoxes.symmetricDifference(new Set([boxes[index]])));
    this.anchorIndex = index;
  }

  /** @param {Disagreement} disagreement */
  createLabelErrorCell(disagreement) {
    const confirmLink = createLink("Confirm label", () =>
      runAndReport(this.ui.outcome, async () => {
        await request("POST", `images/${disagreement.image_id}/confirm`);
        await this.load();
      }),
    );
    const author = createElement("span", { className: "name" }, disagreement.author);
    return createDisagreementCell(
      disagreement,
      true,
      createElement("span", { className: "cell-text" }, author, confirmLink),
    );
  }

  /** @param {Iterable<PendingBox>} boxes */
  selectBoxes(boxes) {
    this.selectedBoxes = new Set(boxes);
    const selectedCount = this.selectedBoxes.size;
    this.ui.refineText.textContent = selectedCount ? `Refine ${selectedCount}` : "Refine";
    for (const [index, box] of this.boxes.entries())
      this.ui.grid.children[index].ariaPressed = String(this.selectedBoxes.has(box));
  }

  /**
   * Run `write` after the earlier writes, and then reload, so that an undo always sees the preceding verdict.
   * @param {() => Promise<string | void>} write
   */
  enqueueWrite(write) {
    this.lastWrite = this.lastWrite.then(() => runAndReport(this.ui.outcome, () => write().finally(() => this.load())));
  }

  /**
   * Send `verdict` for the selected boxes. `newClassId` is 0 if a class is needed and none is chosen.
   * @param {keyof typeof VERDICT_MESSAGES} verdict
   * @param {number | null} [newClassId]
   */
  submitVerdict(verdict, newClassId = null) {
    const boxes = [...this.selectedBoxes];
    if (!boxes.length) return runAndReport(this.ui.outcome, () => "Click the boxes first.");
    if (newClassId === 0) return runAndReport(this.ui.outcome, () => "Choose the new class first.");
    this.selectBoxes([]);
    this.enqueueWrite(async () => {
      try {
        await request("POST", "review", {
          token: generateToken(),
          verdict,
          crops: boxes.map((box) => box.crop),
          new_class: newClassId,
          active_seconds: this.timer.seconds,
        });
      } catch (error) {
        this.selectBoxes(boxes);
        throw error;
      }
      this.timer.reset();
      this.unconfirmedUndoToken = null;
      return `${VERDICT_MESSAGES[verdict]} ${formatCount(boxes.length, "box", "boxes")}.`;
    });
  }

  async undoVerdicts() {
    this.unconfirmedUndoToken ??= this.undoTokens[0];
    const token = this.unconfirmedUndoToken;
    if (!token) return "There is nothing to undo.";
    try {
      await request("POST", "review/undo", { token });
    } catch (error) {
      // Status 422 is final, and must not block the older batches. Any other failure can be retried.
      if (getErrorStatus(error) === HttpStatus.UNPROCESSABLE) {
        this.rejectedUndoTokens.add(token);
        this.unconfirmedUndoToken = null;
      }
      throw error;
    }
    this.unconfirmedUndoToken = null;
    return "Undone.";
  }

  /** Start an audit, or resume the open one. */
  async startAudit() {
    // Another tab may have started or closed the audit since the last load.
    const { remaining } = await fetchAudit();
    await request("POST", remaining ? "audit/resume" : "audit");
    restartQueue();
    showTab("label");
  }

  /**
   * @param {"finish" | "cancel"} action
   * @param {string} message
   */
  closeAudit(action, message) {
    this.enqueueWrite(async () => {
      await request("POST", `audit/${action}`);
      restartQueue(); // drops the prefetched audit tasks
      return message;
    });
  }

  confirmAuditCancellation() {
    const images = formatCount(this.auditedImageCount, "image");
    const question = `Cancel the audit and discard its scores on ${images}? Corrected labels are kept.`;
    requestConfirmation(this.ui.confirmation, question, "Discard the audit", () =>
      this.closeAudit("cancel", "The audit is cancelled."),
    );
  }
}

/** @param {HTMLElement} root */
export function mount(root) {
  new ReviewView(root);
}
