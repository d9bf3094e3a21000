// The display names of the API's enum values. The values themselves are public and stored, so they keep their spelling.

/** @import { Task, TaskType } from "./types.js" */

/** @type {Record<TaskType, string>} */
export const TASK_TYPE_NAMES = { boxes: "Boxes", points: "Clicks", counts: "Counts", tags: "Tags", check: "Verify" };

export const IMAGE_FILTER_NAMES = {
  all: "All",
  untouched: "Unlabelled",
  unfinished: "Draft",
  boxed: "Boxed",
  weak: "Weak labels",
  empty: "Empty",
  top_up: "Missing classes",
  pending_edit: "Pending edits",
  validation: "Validation",
  test: "Test",
};

/** @type {Record<string, string>} */
export const DROP_REASON_NAMES = {
  duplicate: "overlaps a kept box",
  class_absent: "class is not in this image",
  all_found: "every marked or counted object already has a box",
  low_score: "score is below the threshold",
  unmarked: "the image has not been checked for this class",
  rejected: "rejected by a user",
};

export const VERSION_STATUS_NAMES = {
  draft: "Draft",
  label: "Submitted label",
  earlier_label: "Earlier label",
  not_chosen: "Not chosen in a conflict",
};

const IMAGE_STATE_NAMES = { untouched: "unlabelled", unfinished: "draft", finished: "submitted" };

/** @param {string} kind */
export const formatLabelKind = (kind) => (kind === "reviewed" ? "verified" : kind);

/**
 * Return the kind of the task's label, or the image's state if it has no label.
 * @param {Task} task
 */
export const formatTaskStatus = ({ kind, state }) => (kind ? formatLabelKind(kind) : IMAGE_STATE_NAMES[state]);

/** The kinds of work that an ablation compares. No task has the type "refine". */
export const LABEL_KIND_NAMES = { ...TASK_TYPE_NAMES, refine: "Refine" };
