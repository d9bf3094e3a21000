// The canvas's tools: creating, selecting, moving and resizing marks, with undo and redo.

import { getErrorMessage } from "../state/api.js";
import { getClassName, getStorageKey } from "../state/project.js";
import { isRepeatedClick } from "../widgets/repeat_guard.js";
import { ClickBoxes } from "./click_boxes.js";
import { drawBox, drawCrosshair, drawPoint, getClassColour } from "./draw.js";
import * as edits from "./evidence.js";
import * as geometry from "./geometry.js";
import { transformMask } from "./mask_transform.js";
import { MaskLayer } from "./masks.js";
import { drawEvidence } from "./overlay.js";
import { SuggestionLayer, toMark } from "./suggestions.js";
import { Viewport } from "./viewport.js";

/** @import { ClassId, Coordinates, Evidence, Mark, Size, Suggestion, SuggestionEdits } from "../state/types.js" */

/**
 * @typedef {object} Drag
 * @property {Coordinates} start The pointer's position at the button press.
 * @property {number | null} markIndex Null while a new box is drawn, or the box of a click is adjusted.
 * @property {{mark: Mark | Suggestion, at: Coordinates}} [clickBox] The model's box that is adjusted.
 * @property {() => void} [onClick] Runs instead if the button is released without a drag.
 * @property {geometry.Handle} [handle] Present while a box is resized.
 * @property {Coordinates} [result] The mark's new coordinates, once the pointer has moved beyond DRAG_THRESHOLD.
 */

/** @typedef {{evidence: Evidence, suggestionEdits: SuggestionEdits}} UndoState */

// In screen pixels.
const HIT_TOLERANCE = 8;
const DRAG_THRESHOLD = 4;
const CLICK_BOX_DRAG_THRESHOLD = 10; // a quick click on the next object may slip on a handle
const MIN_BOX_SIDE = 2;

const EXTREME_POINT_COUNT = 4;
const LEFT_BUTTON = 0;
const RIGHT_BUTTON = 2;

export class Editor {
  /** "box", "point", "extreme", "select" or "mask". */
  tool = "box";
  /** @type {ClassId} */
  classId = 1;
  evidence = edits.EMPTY_EVIDENCE;
  /** @type {number | null} */
  #selectedIndex = null;
  /** @type {number | null} */
  #hoveredIndex = null;
  /** @type {UndoState[]} */
  #undoStack = [];
  /** @type {UndoState[]} */
  #redoStack = [];
  /**
   * The marks that were deleted since the image was opened. The user has seen the model's boxes for them.
   * @type {Mark[]}
   */
  #removedMarks = [];
  /** @type {Drag | null} */
  #drag = null;
  /** @type {Coordinates[]} */
  #extremePoints = [];
  /**
   * The pointer's position in image pixels, or null outside the canvas.
   * @type {Coordinates | null}
   */
  #cursor = null;
  /**
   * The edits that are waiting for the model, oldest first.
   * @type {Set<Promise<void>>}
   */
  #pendingEdits = new Set();
  #areMarksHidden = false;

  /**
   * `onEdit` is called after each change of `evidence`, and `onProblem` with a message for the user.
   * @param {HTMLElement} stage
   * @param {() => void} onEdit
   * @param {(message: string) => void} onProblem
   * @param {() => void} onSuggestionsChange
   */
  constructor(stage, onEdit, onProblem, onSuggestionsChange) {
    this.onEdit = onEdit;
    this.onProblem = onProblem;
    this.viewport = new Viewport(stage, (context) => this.#draw(context));
    this.masks = new MaskLayer(() => this.viewport.requestRedraw());
    this.clickBoxes = new ClickBoxes(() => this.viewport.requestRedraw());
    this.suggestions = new SuggestionLayer(() => {
      this.viewport.requestRedraw();
      this.clickBoxes.fetchBoxes(this.#prompts);
      onSuggestionsChange();
    });
    this.#bindPointerEvent("pointerdown", (event, cursor) => this.#handlePointerDown(event, cursor));
    // Pointer events carry no click count.
    this.#bindPointerEvent("mousedown", (event, cursor) => {
      if (isRepeatedClick(event)) return;
      if (this.#drag?.clickBox && event.button === LEFT_BUTTON)
        this.#drag.onClick = () => this.#handleClick(event, cursor);
      else this.#handleClick(event, cursor);
    });
    this.#bindPointerEvent("pointermove", (event, cursor) => this.#handlePointerMove(event, cursor));
    this.#bindPointerEvent("pointerup", (_, cursor) => this.#handlePointerUp(cursor));
    this.#bindPointerEvent("pointercancel", () => this.cancelInteraction());
    this.#bindPointerEvent("pointerleave", () => {
      this.#cursor = null;
      this.#hoveredIndex = null;
    });
    this.#bindPointerEvent("contextmenu", (event) => event.preventDefault());
  }

  /**
   * @param {`pointer${"down" | "move" | "up" | "cancel" | "leave"}` | "mousedown" | "contextmenu"} type
   * @param {(event: MouseEvent, cursor: Coordinates) => void} handler
   */
  #bindPointerEvent(type, handler) {
    this.viewport.surface.addEventListener(type, (event) => {
      if (!this.viewport.hasImage) return;
      // A mouse event's coordinates are rounded, unlike those of the pointer event before it.
      if (type !== "mousedown" || !this.#cursor) this.#cursor = this.viewport.toImage(event);
      handler(event, this.#cursor);
      this.viewport.requestRedraw();
    });
  }

  /**
   * Start editing `evidence` with an empty undo history. Without arguments, clear the canvas.
   * @param {ImageBitmap | null} [bitmap]
   * @param {Size} [imageSize]
   * @param {Evidence} [evidence]
   */
  open(bitmap = null, imageSize = undefined, evidence = edits.EMPTY_EVIDENCE) {
    this.evidence = evidence;
    this.#undoStack = [];
    this.#redoStack = [];
    this.#removedMarks = [];
    this.#areMarksHidden = false;
    edits.restoreRaisedTags(evidence, JSON.parse(sessionStorage.getItem(this.#raisedTagsKey) ?? "[]"));
    this.cancelInteraction();
    this.viewport.setImage(bitmap, imageSize);
    this.masks.fetchMasks(evidence.marks);
    this.suggestions.open(null, evidence.marks);
  }

  /**
   * The suggestions, then the marks: the user's own clicks get their boxes first.
   * @returns {(Mark | Suggestion)[]}
   */
  get #prompts() {
    return [...this.suggestions.items, ...this.evidence.marks];
  }

  /** The index of the selected mark, or else of the last one. */
  get activeIndex() {
    return this.#selectedIndex ?? this.evidence.marks.length - 1;
  }

  /** Return the evidence with the suggestions that the user has seen and not removed. */
  getSubmission() {
    const marks = this.suggestions.listSeen().map(toMark);
    return marks.length ? edits.addMark(this.evidence, ...marks) : this.evidence;
  }

  /** Clear the selection, and discard the drag, the extreme points and the edits that are waiting for the model. */
  cancelInteraction() {
    this.#drag = null;
    this.#extremePoints = [];
    this.#selectedIndex = null;
    this.#hoveredIndex = null;
    this.#pendingEdits = new Set();
    this.viewport.requestRedraw();
  }

  /** Return the reason why `evidence` cannot be submitted yet, or null. */
  findProblem(evidence = this.evidence) {
    const pointCount = this.#extremePoints.length;
    if (pointCount)
      return `This box has ${pointCount} of its 4 extreme points. Click the rest, or press Esc to discard it.`;
    if (this.#drag?.result) return "Release the mouse button to complete the drag first.";
    if (this.#pendingEdits.size) return "The last edit is waiting for the model. Press Esc to cancel it.";
    return edits.findContradiction(evidence, getClassName);
  }

  /** @param {string} tool */
  setTool(tool) {
    this.tool = tool;
    this.cancelInteraction();
  }

  /**
   * Use `classId` for new marks, and assign it to the selected mark.
   * @param {ClassId} classId
   */
  setClass(classId) {
    this.classId = classId;
    const index = this.#selectedIndex;
    if (index !== null && this.evidence.marks[index].class_id !== classId) {
      this.commit(edits.updateMark(this.evidence, index, { class_id: classId }));
    }
  }

  toggleMarks() {
    this.#areMarksHidden = !this.#areMarksHidden;
    this.cancelInteraction();
  }

  /**
   * Replace the evidence and the edits of the suggestions, as one undoable step.
   * @param {Evidence} evidence
   */
  commit(evidence, suggestionEdits = this.suggestions.edits) {
    if (!this.viewport.hasImage) return;
    this.#undoStack.push(this.#undoState);
    this.#redoStack = [];
    this.#setState({ evidence, suggestionEdits });
  }

  /** @returns {UndoState} */
  get #undoState() {
    return { evidence: this.evidence, suggestionEdits: this.suggestions.edits };
  }

  removeSuggestions(suggestions = this.suggestions.items) {
    if (suggestions.length) this.commit(this.evidence, this.suggestions.getEditsWithout(suggestions));
  }

  /** @param {number | null} [index] */
  removeMark(index = this.#selectedIndex ?? this.#hoveredIndex) {
    const suggestion = this.#selectedIndex === null && this.#findSuggestion(this.#cursor);
    this.cancelInteraction();
    if (suggestion) return this.removeSuggestions([suggestion]);
    if (index === null) return;
    this.#removedMarks.push(this.evidence.marks[index]);
    this.commit(edits.removeMark(this.evidence, index));
  }

  /** Replace the selected mark, or else the last one, with the model's next candidate box. */
  switchBox() {
    const index = this.activeIndex;
    const mark = this.evidence.marks[index];
    if (!mark || (geometry.isBox(mark) && mark.origin !== "accepted"))
      return this.onProblem("S switches only a click or an accepted box.");
    this.#enqueueEdit(index, "No other box", async (currentMark) => {
      const alternative = await this.clickBoxes.getNextAlternative(currentMark, this.viewport.imageSize);
      if (!alternative) throw new Error("the model has no other candidate");
      return alternative;
    });
  }

  /**
   * Replace the mark at `index` with the result of `computeMark`. Edits run in order, since each builds on the last.
   * @param {number} index
   * @param {string} errorPrefix
   * @param {(mark: Mark) => Promise<Mark>} computeMark
   */
  #enqueueEdit(index, errorPrefix, computeMark) {
    const queue = this.#pendingEdits;
    const isCancelled = () => queue !== this.#pendingEdits;
    /** @type {Promise<void>} */
    const edit = Promise.allSettled(queue).then(async () => {
      const mark = isCancelled() ? undefined : this.evidence.marks[index];
      const [result] = mark ? await Promise.allSettled([computeMark(mark)]) : [];
      queue.delete(edit);
      if (!result || isCancelled() || this.evidence.marks[index] !== mark) return;
      if (result.status === "rejected") this.onProblem(`${errorPrefix}: ${getErrorMessage(result.reason)}.`);
      else this.commit(edits.replaceMark(this.evidence, index, result.value));
    });
    queue.add(edit);
  }

  undo() {
    if (this.#extremePoints.length) this.#extremePoints.pop();
    else this.#restoreEvidence(this.#undoStack, this.#redoStack);
    this.viewport.requestRedraw();
  }

  redo() {
    this.#restoreEvidence(this.#redoStack, this.#undoStack);
  }

  /**
   * @param {UndoState[]} sourceStack
   * @param {UndoState[]} oppositeStack
   */
  #restoreEvidence(sourceStack, oppositeStack) {
    const state = sourceStack.pop();
    if (!state) return;
    this.cancelInteraction();
    oppositeStack.push(this.#undoState);
    this.#setState(state);
  }

  /** @param {UndoState} state */
  #setState({ evidence, suggestionEdits }) {
    const isSuggestionEdit = evidence === this.evidence && suggestionEdits !== this.suggestions.edits;
    this.evidence = evidence;
    this.#areMarksHidden = false;
    this.viewport.requestRedraw();
    this.suggestions.setEdits(suggestionEdits);
    if (isSuggestionEdit) return; // which must not create a draft
    this.clickBoxes.fetchBoxes(this.#prompts);
    this.masks.fetchMasks(evidence.marks);
    this.onEdit();
    const raisedTags = edits.listRaisedTags(evidence);
    if (raisedTags.length) sessionStorage.setItem(this.#raisedTagsKey, JSON.stringify(raisedTags));
    else sessionStorage.removeItem(this.#raisedTagsKey);
  }

  /**
   * A draft stores only the raised count, so the entered count is kept in sessionStorage to survive a reload.
   * @returns {string}
   */
  get #raisedTagsKey() {
    return getStorageKey(`raised-tags/${this.masks.imageId}`);
  }

  /**
   * @param {Coordinates} coordinates
   * @param {Mark["origin"]} [origin]
   */
  #addMark(coordinates, origin = "drawn") {
    /** @type {Mark} */
    const mark = { at: coordinates, class_id: this.classId, origin };
    const replaced = this.suggestions.findReplaced(mark);
    // Only a box that is drawn blind may judge the model.
    const seenPrompts = [...this.#prompts, ...this.#removedMarks, ...this.suggestions.edits.removed];
    if (geometry.isBox(mark) && this.clickBoxes.hasOverlap(seenPrompts, coordinates)) mark.origin = "corrected";
    this.commit(edits.addMark(this.evidence, mark), this.suggestions.getEditsWithout(replaced ? [replaced] : []));
  }

  /**
   * Replace `suggestion` with `mark`, which is part of the evidence and can be edited.
   * @param {Suggestion} suggestion
   */
  #adoptSuggestion(suggestion, mark = toMark(suggestion)) {
    if (!geometry.isBox(mark)) this.clickBoxes.copyBoxes(suggestion, mark);
    this.commit(edits.addMark(this.evidence, mark), this.suggestions.getEditsWithout([suggestion]));
  }

  /**
   * Replace a click or a suggestion with `box`, the user's adjustment of the model's box.
   * @param {Mark | Suggestion} prompt
   * @param {Coordinates} box
   */
  #correctClickBox(prompt, box) {
    if ("has_box" in prompt) return this.#adoptSuggestion(prompt, { ...toMark(prompt), at: box, origin: "corrected" });
    const index = this.evidence.marks.indexOf(prompt);
    if (index >= 0) this.commit(edits.replaceMark(this.evidence, index, { ...prompt, at: box, origin: "corrected" }));
  }

  /** @param {number} screenPixels */
  #toImagePixels(screenPixels) {
    return screenPixels / this.viewport.scale;
  }

  /** @param {Coordinates} coordinates */
  #isLargeEnough(coordinates) {
    return (
      coordinates.length === 2 || geometry.hasMinSide(coordinates, Math.max(0.1, this.#toImagePixels(MIN_BOX_SIDE)))
    );
  }

  /** @param {MouseEvent} event */
  #isSelectMode(event) {
    return this.tool === "select" || event.shiftKey;
  }

  /** @param {MouseEvent} event */
  #isMaskMode(event) {
    return this.tool === "mask" && !event.shiftKey;
  }

  /** @param {Coordinates} point */
  #findMarkIndex(point) {
    if (this.#areMarksHidden) return null;
    return geometry.findMarkIndex(this.evidence.marks, point, this.#toImagePixels(HIT_TOLERANCE));
  }

  /** @param {Coordinates | null} point */
  #findSuggestion(point) {
    if (!point || this.#areMarksHidden) return undefined;
    const suggestion = this.suggestions.findAt(point, this.#toImagePixels(HIT_TOLERANCE));
    const mark = this.evidence.marks[this.#findMarkIndex(point) ?? -1];
    const isMarkNearer =
      suggestion && mark && !geometry.isBox(mark) && geometry.findNearest([suggestion, mark], point) === mark;
    return isMarkNearer ? undefined : suggestion;
  }

  /**
   * Return the model's box that can be adjusted at `point`. In the other tools, a drag has another meaning.
   * @param {Coordinates | null} point
   */
  #findClickBox(point) {
    if (!point || this.#areMarksHidden || !["point", "select"].includes(this.tool)) return undefined;
    return this.clickBoxes.findBox(this.#prompts, point, this.#toImagePixels(HIT_TOLERANCE));
  }

  /**
   * @param {number | null} markIndex
   * @param {Coordinates} point
   */
  #findHandle(markIndex, point) {
    const mark = markIndex === null ? undefined : this.evidence.marks[markIndex];
    if (!mark || !geometry.isBox(mark)) return undefined;
    return geometry.findHandle(mark.at, point, this.#toImagePixels(HIT_TOLERANCE));
  }

  /**
   * Start a drag. With the box tool, only a mark that is already selected can be moved or resized.
   * @param {MouseEvent} event
   * @param {Coordinates} cursor
   */
  #handlePointerDown(event, cursor) {
    if (event.button !== LEFT_BUTTON || this.#isMaskMode(event)) return;
    const isOnHandle = this.#findHandle(this.#selectedIndex, cursor);
    const suggestion = !isOnHandle && this.#isSelectMode(event) && this.#findSuggestion(cursor);
    if (suggestion) this.#adoptSuggestion(suggestion);
    const markIndex = isOnHandle ? this.#selectedIndex : this.#findMarkIndex(cursor);
    const clickBox = this.#findClickBox(cursor);
    const isOnPoint = markIndex !== null && !geometry.isBox(this.evidence.marks[markIndex]);
    if (clickBox?.handle && !(this.#isSelectMode(event) && (isOnHandle || isOnPoint))) {
      this.#selectedIndex = null;
      this.#drag = { start: cursor, markIndex: null, handle: clickBox.handle, clickBox };
      return;
    }
    const isOnSelection = markIndex !== null && markIndex === this.#selectedIndex;
    if (this.#isSelectMode(event) || (this.tool === "box" && isOnSelection)) {
      this.#selectedIndex = markIndex;
      this.#drag =
        markIndex === null ? null : { start: cursor, markIndex, handle: this.#findHandle(markIndex, cursor) };
      return;
    }
    this.#selectedIndex = null;
    if (this.tool === "box") this.#drag = { start: cursor, markIndex: null };
  }

  /**
   * Run the actions that need a single click and no drag.
   * @param {MouseEvent} event
   * @param {Coordinates} cursor
   */
  #handleClick(event, cursor) {
    const point = geometry.clipToImage(cursor, this.viewport.imageSize);
    if (this.#isMaskMode(event)) {
      if (this.#selectedIndex === null) this.#selectedIndex = this.#findMarkIndex(cursor);
      else this.#refineMask(this.#selectedIndex, point, event.button === LEFT_BUTTON && !event.altKey);
      return;
    }
    if (event.button === RIGHT_BUTTON) {
      this.#selectedIndex = null;
      return this.removeMark(this.#findMarkIndex(cursor));
    }
    if (event.button !== LEFT_BUTTON || this.#isSelectMode(event)) return;
    const suggestion = this.tool === "point" && this.#findSuggestion(cursor);
    if (suggestion) return this.removeSuggestions([suggestion]);
    const isOnImage = geometry.isNear(cursor, point, this.#toImagePixels(HIT_TOLERANCE));
    if (this.tool === "extreme") this.#addExtremePoint(point);
    else if (this.tool === "point" && isOnImage) this.#addPoint(point);
  }

  /**
   * @param {number} markIndex
   * @param {Coordinates} point
   * @param {boolean} isInside
   */
  #refineMask(markIndex, point, isInside) {
    this.#enqueueEdit(markIndex, "No mask", async (mark) => {
      const mask = await this.masks.refineMask(mark, point, isInside);
      if (!mask) throw new Error("SAM 2 found no object there");
      return { ...mark, mask };
    });
  }

  /**
   * Add a point, unless one of its class is at the same position: the two would be drawn as one.
   * @param {Coordinates} point
   */
  #addPoint(point) {
    const minDistance = this.#toImagePixels(MIN_BOX_SIDE);
    const isDuplicate = this.evidence.marks.some(
      (mark) => !geometry.isBox(mark) && mark.class_id === this.classId && geometry.isNear(mark.at, point, minDistance),
    );
    if (isDuplicate)
      this.onProblem("This position already has a click. Zoom in to mark two objects so close together.");
    else this.#addMark(point);
  }

  /** @param {Coordinates} point */
  #addExtremePoint(point) {
    this.#extremePoints.push(point);
    if (this.#extremePoints.length < EXTREME_POINT_COUNT) return;
    const box = geometry.getBoundingBox(this.#extremePoints, this.viewport.imageSize);
    this.#extremePoints = [];
    if (this.#isLargeEnough(box)) this.#addMark(box, "extreme");
    else this.onProblem("No box was added: the 4 extreme points enclose no area.");
  }

  /**
   * Return the fields of `mark` that change when it is dragged to `coordinates`.
   * @param {Mark} mark
   * @param {Coordinates} coordinates
   */
  #getDragChanges(mark, coordinates) {
    return { at: coordinates, mask: transformMask(mark.mask, mark.at, coordinates, this.viewport.imageSize) };
  }

  /**
   * @param {MouseEvent} event
   * @param {Coordinates} cursor
   */
  #getCursorStyle(event, cursor) {
    if (this.#findHandle(this.#selectedIndex, cursor) || this.#findClickBox(cursor)?.handle) return "pointer";
    const isHovering = this.#hoveredIndex !== null;
    if (this.#isSelectMode(event)) return isHovering ? "move" : "default";
    return isHovering && this.#hoveredIndex === this.#selectedIndex ? "move" : "crosshair";
  }

  /**
   * @param {MouseEvent} event
   * @param {Coordinates} cursor
   */
  #handlePointerMove(event, cursor) {
    const drag = this.#drag;
    this.#hoveredIndex = drag ? null : this.#findMarkIndex(cursor);
    this.viewport.surface.style.cursor = this.#getCursorStyle(event, cursor);
    const threshold = drag?.clickBox && !this.#isSelectMode(event) ? CLICK_BOX_DRAG_THRESHOLD : DRAG_THRESHOLD;
    if (!drag || (!drag.result && geometry.isNear(drag.start, cursor, this.#toImagePixels(threshold)))) return;
    const { imageSize } = this.viewport;
    const mark = drag.markIndex === null ? drag.clickBox : this.evidence.marks[drag.markIndex];
    if (!mark) drag.result = geometry.getBoundingBox([drag.start, cursor], imageSize);
    else if (drag.handle) drag.result = geometry.resizeBox(mark.at, drag.handle, cursor, imageSize);
    else drag.result = geometry.translateMark(mark.at, drag.start, cursor, imageSize);
  }

  /** @param {Coordinates} cursor */
  #handlePointerUp(cursor) {
    if (!this.#drag) return;
    const { markIndex, result, clickBox, onClick } = this.#drag;
    this.#drag = null;
    if (clickBox && !result && this.tool === "point") return onClick?.();
    if (!result) {
      this.#selectedIndex = markIndex ?? this.#findMarkIndex(cursor);
      return;
    }
    if (!this.#isLargeEnough(result)) return;
    if (clickBox) return this.#correctClickBox(clickBox.mark, result);
    if (markIndex === null) return this.#addMark(result);
    const changes = this.#getDragChanges(this.evidence.marks[markIndex], result);
    this.commit(edits.updateMark(this.evidence, markIndex, changes));
  }

  /** @param {CanvasRenderingContext2D} context */
  #draw(context) {
    const { viewport } = this;
    const cursor = this.#cursor;
    const isBoxTool = this.tool === "box" || this.tool === "extreme";
    if (cursor && isBoxTool && this.#selectedIndex === null) drawCrosshair(context, viewport.toScreen(cursor));
    this.suggestions.recordFrame(viewport, this.#areMarksHidden);
    if (!this.#areMarksHidden) drawEvidence(context, this, this.#getInteraction());

    const colour = getClassColour((this.#drag?.clickBox?.mark ?? { class_id: this.classId }).class_id);
    if (this.#drag?.result && this.#drag.markIndex === null) {
      drawBox(context, viewport.toScreen(this.#drag.result), colour, { fillOpacity: 0.12 });
    }
    if (cursor && this.#extremePoints.length) {
      const box = geometry.getBoundingBox([...this.#extremePoints, cursor], viewport.imageSize);
      drawBox(context, viewport.toScreen(box), colour, { lineWidth: 1, dash: [4, 4] });
    }
    for (const point of this.#extremePoints) drawPoint(context, viewport.toScreen(point), colour, 3.5);
  }

  #getInteraction() {
    const drag = this.#drag;
    const marks = this.evidence.marks.map((mark, index) =>
      drag?.result && index === drag.markIndex ? { ...mark, ...this.#getDragChanges(mark, drag.result) } : mark,
    );
    const cursor = drag ? null : this.#cursor;
    return {
      marks,
      selectedMark: marks[this.#selectedIndex ?? -1],
      hoveredMark: marks[this.#hoveredIndex ?? -1],
      hoveredSuggestion: this.#findSuggestion(cursor),
      hoveredClickBox: this.#findClickBox(cursor)?.at,
      adjustedPrompt: drag?.result && drag.clickBox?.mark,
    };
  }
}
