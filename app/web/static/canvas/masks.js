// The canvas's mask layer. SAM 2's masks are only displayed; a mask that the user refines is stored with its mark.

import { request } from "../state/api.js";
import { drawPoint, getClassColour } from "./draw.js";
import { isBox } from "./geometry.js";
import { decodeRuns } from "./mask_transform.js";

/** @import { Coordinates, Mark, Mask, MaskClick, Task } from "../state/types.js" */

/** @import { Viewport } from "./viewport.js" */

const MAX_PREDICTED_MASKS = 200;

/** @type {WeakMap<Mask, Path2D>} */
const pathCache = new WeakMap();

/**
 * @param {Mask} mask
 * @param {number} imageHeight
 */
function buildPath(mask, imageHeight) {
  const path = new Path2D();
  for (const polygon of mask.rings ?? []) {
    path.moveTo(polygon[0], polygon[1]);
    for (let index = 2; index < polygon.length; index += 2) path.lineTo(polygon[index], polygon[index + 1]);
    path.closePath();
  }
  for (const [column, top, bottom] of decodeRuns(mask.runs ?? [], imageHeight)) path.rect(column, top, 1, bottom - top);
  return path;
}

export class MaskLayer {
  showsPredictions = false;
  /** @type {Task | null} */
  #task = null;
  /** @type {Mark[]} */
  #marks = [];
  /**
   * SAM 2's mask for each mark, or null if it has none or the request failed.
   * @type {WeakMap<Mark, Mask | null>}
   */
  #predictedMasks = new WeakMap();
  #isFetching = false;

  /** @param {() => void} onUpdate */
  constructor(onUpdate) {
    this.onUpdate = onUpdate;
  }

  /** @param {Task} task */
  setTask(task) {
    this.#task = task;
    this.#marks = [];
  }

  get imageId() {
    return this.#task?.id;
  }

  /**
   * @param {Coordinates} coordinates
   * @param {MaskClick[]} [clicks]
   * @returns {Promise<Mask | null>}
   */
  #requestMask(coordinates, clicks = []) {
    return request("POST", `images/${this.imageId}/mask`, { at: coordinates, clicks });
  }

  #findUnpredictedMark() {
    const task = this.#task;
    if (!this.showsPredictions || !task) return undefined;
    // On a validation image, a click's mask would reveal the object's box.
    return this.#marks
      .slice(-MAX_PREDICTED_MASKS)
      .findLast((mark) => !mark.mask && !this.#predictedMasks.has(mark) && (isBox(mark) || !task.is_validation));
  }

  /**
   * Fetch the missing masks of `marks`, one request at a time, newest mark first.
   * @param {Mark[]} [marks]
   */
  async fetchMasks(marks = this.#marks) {
    this.#marks = marks;
    if (this.#isFetching) return;
    this.#isFetching = true;
    for (let mark = this.#findUnpredictedMark(); mark; mark = this.#findUnpredictedMark()) {
      this.#predictedMasks.set(mark, await this.#requestMask(mark.at).catch(() => null));
      this.onUpdate();
    }
    this.#isFetching = false;
  }

  /**
   * Return SAM 2's mask for `mark` with one more click, inside or outside the object.
   * @param {Mark} mark
   * @param {Coordinates} point
   * @param {boolean} isInside
   */
  refineMask(mark, [x, y], isInside) {
    return this.#requestMask(mark.at, [...(mark.mask?.clicks ?? []), [x, y, isInside]]);
  }

  /**
   * @param {CanvasRenderingContext2D} context
   * @param {Viewport} viewport
   * @param {Mark[]} marks
   * @param {Mark | undefined} selectedMark
   */
  draw(context, viewport, marks, selectedMark) {
    const { scale, origin, imageSize } = viewport;
    let maskCount = 0;
    context.save();
    context.transform(scale, 0, 0, scale, origin[0], origin[1]);
    for (const mark of marks) {
      const mask = mark.mask ?? (this.showsPredictions ? this.#predictedMasks.get(mark) : null);
      if (!mask) continue;
      const path = pathCache.get(mask) ?? buildPath(mask, imageSize[1]);
      pathCache.set(mask, path);
      context.fillStyle = getClassColour(mark.class_id);
      context.globalAlpha = mark === selectedMark ? 0.55 : 0.35;
      context.fill(path);
      maskCount++;
    }
    context.restore();
    viewport.surface.dataset.masks = String(maskCount);
    for (const [x, y, isInside] of selectedMark?.mask?.clicks ?? []) {
      drawPoint(context, viewport.toScreen([x, y]), isInside ? "#22c55e" : "#ef4444", 4);
    }
  }
}
