// Where the Refine view gets its tasks: all doubtful boxes, a run of a fixed length, or crops of the Review grid.

import { getErrorMessage, getErrorStatus, HttpStatus, request } from "../state/api.js";
import { isLead } from "../state/project.js";
import { formatCount } from "../widgets/formatting.js";

/** @import { EmptyState } from "../state/types.js" */

/** @import { ObjectSummary, ObjectTask, ObjectTaskKind } from "./types.js" */

/** @returns {Promise<ObjectSummary>} */
export const fetchSummary = () => request("GET", "objects");

/**
 * Lease `count` tasks, renew `heldIds`, and release the user's other tasks.
 * @param {ObjectTaskKind} kind
 * @param {number} count
 * @param {number[]} heldIds
 * @returns {Promise<ObjectTask[]>}
 */
export const leaseTasks = (kind, count, heldIds) => request("POST", "objects/leases", { kind, count, held: heldIds });

/**
 * Return sentences about the images that wait for the model's boxes, or "" if none does.
 * @param {ObjectSummary} summary
 */
export const describeUnboxedImages = ({ unboxed_image_count: imageCount }) =>
  imageCount
    ? `The model has not boxed ${formatCount(imageCount, "labelled image")} yet. Doubtful boxes appear here when it has.`
    : "";

/**
 * Return why the server has no task of `kind`.
 * @param {ObjectTaskKind} kind
 * @returns {Promise<EmptyState>}
 */
async function describeNoTasks(kind) {
  const summary = await fetchSummary();
  if (summary.pending_count) {
    return {
      title: `${formatCount(summary.pending_count, "box is", "boxes are")} in use elsewhere`,
      text: "They are leased to other users, or their images are being edited or audited. They appear here when free.",
    };
  }
  if (summary.unboxed_image_count) return { title: "Waiting for the model", text: describeUnboxedImages(summary) };
  const title = `No box is left to ${kind}`;
  if (!summary.skipped_count) return { title, text: "The model's boxes for clicks, counts and tags appear here." };
  const location = isLead() ? "the Review grid" : "the lead's Review grid";
  return {
    title,
    text: `${formatCount(summary.skipped_count, "skipped box remains", "skipped boxes remain")} in ${location}.`,
  };
}

/** The boxes of all classes, lowest expected IoU first, until none is left. */
export class PendingSource {
  closeText = "Back to the grid";

  /** @param {number} totalCount */
  constructor(totalCount) {
    this.totalCount = totalCount;
  }

  /**
   * @param {number} count
   * @param {number[]} heldIds
   */
  fetchTasks(count, heldIds) {
    return leaseTasks("refine", count, heldIds);
  }

  describeEnd() {
    return describeNoTasks("refine");
  }
}

/** A fixed number of tasks of one kind. */
export class RunSource {
  closeText = "Back to the grid";
  fetchedCount = 0;

  /**
   * @param {ObjectTaskKind} kind
   * @param {number} totalCount
   */
  constructor(kind, totalCount) {
    this.kind = kind;
    this.totalCount = totalCount;
  }

  /**
   * @param {number} count
   * @param {number[]} heldIds
   */
  async fetchTasks(count, heldIds) {
    const tasks = await leaseTasks(this.kind, Math.min(count, this.totalCount - this.fetchedCount), heldIds);
    this.fetchedCount += tasks.length;
    return tasks;
  }

  /** @returns {Promise<EmptyState | null>} */
  async describeEnd() {
    if (this.fetchedCount < this.totalCount) return describeNoTasks(this.kind);
    return {
      title: `${formatCount(this.totalCount, "box", "boxes")} done`,
      text: "The Accuracy tab shows the estimated label quality.",
    };
  }
}

/** The objects of crops of the Review grid, in order. */
export class CropSource {
  closeText = "Back to the grid";
  /**
   * Why crops could not be opened.
   * @type {string[]}
   */
  #rejections = [];

  /** @param {object[]} crops */
  constructor(crops) {
    this.crops = [...crops];
    this.totalCount = crops.length;
  }

  /** Return at most one task, so that a failed request loses none. */
  async fetchTasks() {
    while (this.crops.length) {
      try {
        /** @type {ObjectTask} */
        const task = await request("POST", "objects/crop", this.crops[0]);
        this.crops.shift();
        return [task];
      } catch (error) {
        if (getErrorStatus(error) !== HttpStatus.UNPROCESSABLE) throw error;
        this.crops.shift();
        this.totalCount--;
        this.#rejections.push(getErrorMessage(error));
      }
    }
    return [];
  }

  async describeEnd() {
    const [reason] = this.#rejections;
    if (!reason) return null;
    const title = `${formatCount(this.#rejections.length, "box", "boxes")} could not be opened`;
    return { title, text: `The reason: ${reason}.` };
  }
}
