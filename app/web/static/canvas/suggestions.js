// The objects that the model suggests. They are outside the evidence, so no draft contains them, and a submission
// takes only those that the user has seen.

import { readSuggestionEdits, writeSuggestionEdits } from "../state/suggestion_edits.js";
import { containsPoint, findNearest, getCentre, isBox, isNear } from "./geometry.js";

/** @import { Coordinates, Mark, Suggestion, SuggestionEdits } from "../state/types.js" */

/** @import { Viewport } from "./viewport.js" */

/** A suggestion counts as seen once it has been on screen for this long, which exceeds a user's reaction time. */
const MIN_DISPLAY_MS = 400;

/**
 * @param {Suggestion} suggestion
 * @returns {Mark}
 */
export const toMark = ({ at, class_id }) => ({ at, class_id, origin: "suggested" });

/**
 * Return the one of `suggestions` that is the same object as `mark`, if any.
 * @param {Suggestion[]} suggestions
 * @param {{at: Coordinates}} mark
 */
function findDuplicate(suggestions, mark) {
  const centre = getCentre(mark.at);
  const overlapping = suggestions.filter(
    ({ at, corners }) => containsPoint(corners, centre) && (!isBox(mark) || containsPoint(mark.at, at)),
  );
  return findNearest(overlapping, centre);
}

/**
 * Return `suggestions` without one duplicate of each of `marks`.
 * @param {Suggestion[]} suggestions
 * @param {{at: Coordinates}[]} marks
 */
function removeDuplicates(suggestions, marks) {
  let remaining = suggestions;
  for (const mark of marks) {
    const duplicate = findDuplicate(remaining, mark);
    if (duplicate) remaining = remaining.filter((suggestion) => suggestion !== duplicate);
  }
  return remaining;
}

export class SuggestionLayer {
  /**
   * The suggestions that are displayed.
   * @type {Suggestion[]}
   */
  items = [];
  /**
   * Immutable, so that the editor's undo stack can hold earlier values.
   * @type {SuggestionEdits}
   */
  edits = { removed: [], similar: [] };
  /** @type {Suggestion[]} */
  #offered = [];
  /** @type {number | null} */
  #imageId = null;
  /**
   * `performance.now()` when each suggestion appeared on screen.
   * @type {WeakMap<Suggestion, number>}
   */
  #displayTimes = new WeakMap();

  /** @param {() => void} onChange */
  constructor(onChange) {
    this.onChange = onChange;
  }

  /**
   * Restore the user's edits of an image's suggestions. With null, show and store nothing.
   * @param {number | null} imageId
   * @param {Mark[]} marks
   */
  open(imageId, marks) {
    const { removed, similar } = readSuggestionEdits(imageId);
    this.#imageId = imageId;
    this.#offered = [];
    this.edits = { removed, similar: removeDuplicates(similar, [...removed, ...marks]) };
    this.#updateItems();
  }

  /**
   * Show `suggestions`, except those of objects that are marked, suggested or removed already.
   * @param {Suggestion[]} suggestions
   * @param {Mark[]} marks
   */
  offer(suggestions, marks) {
    this.#offered = [
      ...this.#offered,
      ...removeDuplicates(suggestions, [...this.edits.removed, ...this.items, ...marks]),
    ];
    this.#updateItems();
  }

  /** @param {SuggestionEdits} edits */
  setEdits(edits) {
    if (edits === this.edits) return;
    this.edits = edits;
    writeSuggestionEdits(this.#imageId, edits);
    this.#updateItems();
  }

  #updateItems() {
    const removed = new Set(this.edits.removed);
    this.items = [...this.#offered, ...this.edits.similar].filter((suggestion) => !removed.has(suggestion));
    this.onChange();
  }

  /**
   * Return the edits that also remove `suggestions`.
   * @param {Suggestion[]} suggestions
   */
  getEditsWithout(suggestions) {
    return suggestions.length ? { ...this.edits, removed: [...this.edits.removed, ...suggestions] } : this.edits;
  }

  /**
   * Return the edits that also show those of `suggestions` that are new objects, or null if none is.
   * @param {Suggestion[]} suggestions
   * @param {Mark[]} marks
   */
  getEditsWith(suggestions, marks) {
    const additions = removeDuplicates(suggestions, [...this.items, ...marks]);
    return additions.length ? { ...this.edits, similar: [...this.edits.similar, ...additions] } : null;
  }

  /** @param {Suggestion} suggestion */
  isSeen(suggestion) {
    return performance.now() - (this.#displayTimes.get(suggestion) ?? Infinity) >= MIN_DISPLAY_MS;
  }

  listSeen() {
    return this.items.filter((suggestion) => this.isSeen(suggestion));
  }

  /**
   * Return the suggestion that the user's new `mark` replaces. A click beside a seen one marks another object.
   * @param {Mark} mark
   */
  findReplaced(mark) {
    return findDuplicate(
      this.items.filter((suggestion) => isBox(mark) || !this.isSeen(suggestion)),
      mark,
    );
  }

  /**
   * Return the suggestion at `point`. One that appears just before a click is not that click's target.
   * @param {Coordinates} point
   * @param {number} tolerance
   */
  findAt(point, tolerance) {
    return findNearest(
      this.listSeen().filter((suggestion) => isNear(suggestion.at, point, tolerance)),
      point,
    );
  }

  /**
   * Record which suggestions the frame shows. One that leaves the screen before it is seen starts again.
   * @param {Viewport} viewport
   * @param {boolean} areHidden
   */
  recordFrame(viewport, areHidden) {
    const stageBox = [0, 0, viewport.stage.clientWidth, viewport.stage.clientHeight];
    for (const suggestion of this.items) {
      if (!areHidden && containsPoint(stageBox, viewport.toScreen(suggestion.at))) {
        if (!this.#displayTimes.has(suggestion)) this.#displayTimes.set(suggestion, performance.now());
      } else if (!this.isSeen(suggestion)) {
        this.#displayTimes.delete(suggestion);
      }
    }
  }
}
