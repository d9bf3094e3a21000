// Compares the evidence of tasks. The server's copy spells out default values that the editor's copy omits.

import { EMPTY_EVIDENCE } from "../canvas/evidence.js";

/** @import { Evidence, Task } from "./types.js" */

/** @param {Evidence} evidence */
function serializeEvidence({ marks, tags, crowds, rejections }) {
  return JSON.stringify([
    marks.map(({ at, class_id, origin, mask }) => [
      at,
      class_id,
      origin ?? "drawn",
      mask && [mask.rings ?? [], mask.runs ?? []],
    ]),
    tags.map(({ class_id, count }) => [class_id, count]),
    [crowds, rejections ?? []].map((regions) => regions.map(({ class_id, corners }) => [class_id, corners])),
  ]);
}

/**
 * @param {Evidence} first
 * @param {Evidence} second
 */
const isSameEvidence = (first, second) => first === second || serializeEvidence(first) === serializeEvidence(second);

/**
 * Return the draft, or else the label, or else empty evidence.
 * @param {Task} task
 */
export const getLatestEvidence = (task) => task.draft ?? task.label ?? EMPTY_EVIDENCE;

/**
 * @param {Task} first
 * @param {Task} second
 */
export const hasSameEvidence = (first, second) => isSameEvidence(getLatestEvidence(first), getLatestEvidence(second));

/**
 * Return whether a submitted label has an unsubmitted edit, which is neither trained on nor exported.
 * @param {Task | null} task
 */
export const hasPendingEdit = (task) => Boolean(task?.label && task.draft && !isSameEvidence(task.draft, task.label));
