// The canvas of the Refine view: one object's box, which can be resized or redrawn, among its neighbours.

import { drawBox, drawCrosshair, drawMark, drawPoint, getClassColour, PSEUDO_LABEL_DASH } from "../canvas/draw.js";
import { getBoundingBox, getHandleRadius, hasMinSide, isNear, listHandles, resizeBox } from "../canvas/geometry.js";
import { Viewport } from "../canvas/viewport.js";

/** @import { Handle } from "../canvas/geometry.js" */

/** @import { Coordinates } from "../state/types.js" */

/** @import { ObjectTask } from "./types.js" */

/** @typedef {{verdict: "edit" | "draw", corners: Coordinates}} BoxEdit */

// In screen pixels.
const EDGE_TOLERANCE = 10;
const DRAG_THRESHOLD = 3;
const MIN_BOX_SIDE = 4;
const HANDLE_SIDE = 7;

const NEIGHBOUR_OPACITY = 0.45;
const LEFT_BUTTON = 0;

/**
 * Return the edge or corner of `box` at `point`, as a handle. An edge can be dragged anywhere along its length.
 * @param {Coordinates} box
 * @param {Coordinates} point
 * @param {number} tolerance
 * @returns {Handle | null}
 */
function findEdge(box, point, tolerance) {
  if (point.some((value, axis) => value < box[axis] - tolerance || value > box[axis + 2] + tolerance)) return null;
  const innerTolerance = getHandleRadius(box, tolerance);
  const indices = point.map((value, axis) => {
    if (value < box[axis] + innerTolerance) return axis;
    return value > box[axis + 2] - innerTolerance ? axis + 2 : null;
  });
  return indices.every((index) => index === null) ? null : { position: point, indices };
}

/** @param {Handle | null} handle */
function getCursorName(handle) {
  if (!handle) return "crosshair";
  const [xIndex, yIndex] = handle.indices;
  return `${yIndex === null ? "" : "_n_s"[yIndex]}${xIndex === null ? "" : "w_e"[xIndex]}-resize`;
}

export class ObjectEditor {
  /** @type {ObjectTask | null} */
  #task = null;
  classId = 0;
  /**
   * The user's edits of the box, oldest first.
   * @type {BoxEdit[]}
   */
  #edits = [];
  /** @type {{start: Coordinates, handle: Handle | null, result?: Coordinates} | null} */
  #drag = null;
  /** @type {Coordinates | null} */
  #cursor = null;
  /** @type {Coordinates | null} */
  #previewedBox = null;
  #areBoxesHidden = false;
  #showsWholeImage = false;

  /**
   * @param {HTMLElement} stage
   * @param {() => void} onEdit
   */
  constructor(stage, onEdit) {
    this.onEdit = onEdit;
    this.viewport = new Viewport(stage, (context) => this.#draw(context));
    const { surface } = this.viewport;
    surface.addEventListener("pointerdown", (event) => this.#handlePointerDown(event));
    surface.addEventListener("pointermove", (event) => this.#handlePointerMove(event));
    surface.addEventListener("pointerup", () => this.#handlePointerUp());
    surface.addEventListener("pointercancel", () => this.cancelDrag());
    surface.addEventListener("pointerleave", () => {
      this.#cursor = null;
      this.viewport.requestRedraw();
    });
  }

  /** The user's box, or undefined if there is only the model's. */
  get edit() {
    return this.#edits.at(-1);
  }

  get isDragging() {
    return Boolean(this.#drag?.result);
  }

  get #box() {
    return this.edit?.corners ?? this.#task?.box?.corners ?? null;
  }

  /**
   * Show `task`. Without arguments, clear the canvas.
   * @param {ObjectTask | null} [task]
   * @param {ImageBitmap | null} [bitmap]
   */
  open(task = null, bitmap = null) {
    this.#task = task;
    this.classId = task?.class_id ?? 0;
    this.#edits = [];
    this.#drag = this.#cursor = this.#previewedBox = null;
    this.#areBoxesHidden = this.#showsWholeImage = false;
    this.viewport.setImage(bitmap, [task?.width ?? 0, task?.height ?? 0], task?.region);
  }

  /** Return whether there was a drag to cancel. */
  cancelDrag() {
    const wasDragging = this.isDragging;
    this.#drag = null;
    this.viewport.requestRedraw();
    return wasDragging;
  }

  /** Return whether there was an edit to undo. */
  undoEdit() {
    if (!this.cancelDrag() && !this.#edits.pop()) return false;
    this.onEdit();
    return true;
  }

  /**
   * Show `box` in place of the object's, until this is called with null.
   * @param {Coordinates | null} box
   */
  previewBox(box) {
    this.#previewedBox = box;
    this.viewport.requestRedraw();
  }

  toggleBoxes() {
    this.#areBoxesHidden = !this.#areBoxesHidden;
    this.viewport.requestRedraw();
  }

  toggleWholeImage() {
    this.#showsWholeImage = !this.#showsWholeImage;
    this.viewport.fitImage(this.#showsWholeImage ? null : this.#task?.region);
  }

  /** @param {Coordinates} point */
  #findHandle(point) {
    const box = this.#box;
    return box && !this.#areBoxesHidden ? findEdge(box, point, EDGE_TOLERANCE / this.viewport.scale) : null;
  }

  /** @param {PointerEvent} event */
  #handlePointerDown(event) {
    if (!this.#task || event.button !== LEFT_BUTTON) return;
    const start = this.viewport.toImage(event);
    this.#drag = { start, handle: this.#findHandle(start) };
  }

  /** @param {PointerEvent} event */
  #handlePointerMove(event) {
    const { viewport } = this;
    const cursor = viewport.toImage(event);
    const drag = this.#drag;
    const box = this.#box;
    this.#cursor = cursor;
    if (drag && (drag.result || !isNear(drag.start, cursor, DRAG_THRESHOLD / viewport.scale))) {
      const size = viewport.imageSize;
      drag.result =
        box && drag.handle ? resizeBox(box, drag.handle, cursor, size) : getBoundingBox([drag.start, cursor], size);
    }
    viewport.surface.style.cursor = getCursorName(drag ? drag.handle : this.#findHandle(cursor));
    viewport.requestRedraw();
  }

  #handlePointerUp() {
    const drag = this.#drag;
    this.cancelDrag();
    if (!drag?.result || !hasMinSide(drag.result, MIN_BOX_SIDE / this.viewport.scale)) return;
    this.#edits.push({ verdict: drag.handle ? (this.edit?.verdict ?? "edit") : "draw", corners: drag.result });
    this.#areBoxesHidden = false;
    this.onEdit();
  }

  /** @param {CanvasRenderingContext2D} context */
  #draw(context) {
    const { viewport } = this;
    const task = this.#task;
    if (!task) return;
    const colour = getClassColour(this.classId);
    const box = this.#drag?.result ?? (this.#areBoxesHidden ? null : (this.#previewedBox ?? this.#box));
    if (!this.#areBoxesHidden) {
      context.globalAlpha = NEIGHBOUR_OPACITY;
      for (const mark of task.neighbours) drawMark(context, viewport, mark);
      context.globalAlpha = 1;
    }
    if (this.#cursor && (this.#drag || !this.#findHandle(this.#cursor)))
      drawCrosshair(context, viewport.toScreen(this.#cursor));
    if (box) this.#drawObjectBox(context, viewport.toScreen(box), colour);
    if (!task.point || this.#areBoxesHidden) return;
    const point = viewport.toScreen(task.point);
    drawPoint(context, point, "#ffffff", 8);
    drawPoint(context, point, colour, 5);
  }

  /**
   * Draw the model's box dashed, and the user's solid.
   * @param {CanvasRenderingContext2D} context
   * @param {Coordinates} box
   * @param {string} colour
   */
  #drawObjectBox(context, box, colour) {
    const isManual = this.isDragging || (this.edit && !this.#previewedBox);
    drawBox(context, box, colour, { lineWidth: 3, dash: isManual ? [] : PSEUDO_LABEL_DASH });
    if (this.isDragging || this.#previewedBox) return;
    context.fillStyle = "#ffffff";
    context.strokeStyle = "#0b1020";
    context.lineWidth = 1;
    context.beginPath();
    for (const { position } of listHandles(box))
      context.rect(position[0] - HANDLE_SIDE / 2, position[1] - HANDLE_SIDE / 2, HANDLE_SIDE, HANDLE_SIDE);
    context.fill();
    context.stroke();
  }
}
