// The model's box for each click and suggestion. It is only displayed, unless the user selects or adjusts it.

import { request } from "../state/api.js";
import { drawBox, getClassColour } from "./draw.js";
import { containsPoint, findHandle, findMarkIndex, getCentre, isBox } from "./geometry.js";
import { transformMask } from "./mask_transform.js";

/** @import { Coordinates, Mark, Size, Suggestion, Task } from "../state/types.js" */

/** @import { Viewport } from "./viewport.js" */

/** @typedef {Mark | Suggestion} Prompt */

const MAX_PREDICTED_MARKS = 200;
const MAX_PREPARED_IMAGES = 4;
const MIN_DIFFERENCE_PIXELS = 0.5;

export class ClickBoxes {
  /** @type {Task | null} */
  #task = null;
  /** @type {Prompt[]} */
  #marks = [];
  /**
   * The candidate boxes of each click, most likely first.
   * @type {WeakMap<Prompt, Coordinates[]>}
   */
  #candidateBoxes = new WeakMap();
  /**
   * The alternatives that each mark cycles through, itself included.
   * @type {WeakMap<Mark, Mark[]>}
   */
  #cycles = new WeakMap();
  #isFetching = false;

  /** @param {() => void} onUpdate */
  constructor(onUpdate) {
    this.onUpdate = onUpdate;
  }

  /**
   * Switch to the first of `upcomingTasks`, and have the server compute their features. Validation images get no
   * boxes.
   * @param {Task[]} upcomingTasks
   */
  setTasks(upcomingTasks) {
    this.#task = upcomingTasks[0]?.is_validation ? null : upcomingTasks[0];
    this.#marks = [];
    const imageIds = upcomingTasks.filter((task) => !task.is_validation).map((task) => task.id);
    if (imageIds.length)
      request("POST", "upcoming", { images: imageIds.slice(0, MAX_PREPARED_IMAGES) }).catch(() => {});
  }

  /** @param {Prompt} mark */
  getBox(mark) {
    return "has_box" in mark && mark.has_box ? mark.corners : this.#candidateBoxes.get(mark)?.[0];
  }

  /**
   * Show the boxes of `suggestion` for `mark`, which replaces it.
   * @param {Suggestion} suggestion
   * @param {Mark} mark
   */
  copyBoxes(suggestion, mark) {
    const boxes = suggestion.has_box ? [suggestion.corners] : this.#candidateBoxes.get(suggestion);
    if (boxes) this.#candidateBoxes.set(mark, boxes);
  }

  /**
   * Return the smallest displayed box with a handle at `point`, or else the smallest that contains it.
   * @param {Prompt[]} marks
   * @param {Coordinates} point
   * @param {number} tolerance
   */
  findBox(marks, point, tolerance) {
    const boxes = marks.flatMap((mark) => {
      const at = this.getBox(mark);
      return at ? [{ mark, at, handle: findHandle(at, point, tolerance) }] : [];
    });
    const candidates = boxes.some(({ handle }) => handle) ? boxes.filter(({ handle }) => handle) : boxes;
    const index = findMarkIndex(candidates, point, 2 * tolerance);
    return index === null ? undefined : candidates[index];
  }

  /**
   * Return whether the model's box for one of `marks`, displayed or accepted, shows the same object as `box`.
   * @param {Prompt[]} marks
   * @param {Coordinates} box
   */
  hasOverlap(marks, box) {
    if (!this.#task) return false; // a validation image needs drawn boxes, also in place of imported accepted ones
    return marks.some((mark) => {
      const modelBox = "origin" in mark && mark.origin === "accepted" && isBox(mark) ? mark.at : this.getBox(mark);
      return modelBox && containsPoint(box, getCentre(mark.at)) && containsPoint(modelBox, getCentre(box));
    });
  }

  /**
   * @param {CanvasRenderingContext2D} context
   * @param {Viewport} viewport
   * @param {Prompt[]} marks
   */
  draw(context, viewport, marks) {
    let clickCount = 0;
    for (const mark of marks) {
      const box = this.getBox(mark);
      if (!box) continue;
      const style = "has_box" in mark ? { lineWidth: 1, dash: [1, 3] } : { lineWidth: 1.5, dash: [3, 3] };
      drawBox(context, viewport.toScreen(box), getClassColour(mark.class_id), style);
      if (!("has_box" in mark)) clickCount++;
    }
    viewport.surface.dataset.suggested = String(clickCount);
  }

  #findUnpredictedClick() {
    const needsBox = (/** @type {Prompt} */ mark) =>
      !isBox(mark) && !this.getBox(mark) && !this.#candidateBoxes.has(mark);
    return this.#task && this.#marks.findLast(needsBox);
  }

  /**
   * Fetch the missing boxes of `marks`, one request at a time, the last mark first.
   * @param {Prompt[]} marks
   */
  async fetchBoxes(marks) {
    this.#marks = marks.slice(-MAX_PREDICTED_MARKS);
    if (this.#isFetching) return;
    this.#isFetching = true;
    for (let mark = this.#findUnpredictedClick(); mark; mark = this.#findUnpredictedClick()) {
      this.#candidateBoxes.set(mark, await this.#requestBoxes(mark).catch(() => []));
      this.onUpdate();
    }
    this.#isFetching = false;
  }

  /**
   * The click behind an accepted box is not stored, so the box's centre is the prompt.
   * @param {Prompt} mark
   * @returns {Promise<Coordinates[]>}
   */
  async #requestBoxes({ at, class_id }) {
    return this.#task ? request("POST", `images/${this.#task.id}/boxes`, { point: getCentre(at), class_id }) : [];
  }

  /**
   * Return `mark` followed by its alternatives. For a click, the box that is already displayed comes last.
   * @param {Mark} mark
   * @param {Size} imageSize
   * @returns {Promise<Mark[]>}
   */
  async #buildCycle(mark, imageSize) {
    const cachedBoxes = this.#candidateBoxes.get(mark);
    const boxes = cachedBoxes?.length ? cachedBoxes : await this.#requestBoxes(mark);
    if (!isBox(mark)) this.#candidateBoxes.set(mark, boxes);
    const alternativeBoxes = isBox(mark)
      ? boxes.filter((box) => box.some((value, index) => Math.abs(value - mark.at[index]) > MIN_DIFFERENCE_PIXELS))
      : [...boxes.slice(1), ...boxes.slice(0, 1)];
    /** @type {Mark[]} */
    const alternatives = alternativeBoxes.map((box) => {
      const mask = isBox(mark) ? transformMask(mark.mask, mark.at, box, imageSize) : mark.mask;
      return { ...mark, at: box, origin: "accepted", mask };
    });
    return [mark, ...alternatives];
  }

  /**
   * Return the next alternative for a click or an accepted box, or null if the model has none.
   * @param {Mark} mark
   * @param {Size} imageSize
   */
  async getNextAlternative(mark, imageSize) {
    const cycle = this.#cycles.get(mark) ?? (await this.#buildCycle(mark, imageSize));
    if (cycle.length === 1) return null;
    for (const member of cycle) this.#cycles.set(member, cycle);
    return cycle[(cycle.indexOf(mark) + 1) % cycle.length];
  }
}
