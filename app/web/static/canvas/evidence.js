// Edits of an image's evidence. Each returns a new object, so that the undo stack is a list of earlier objects.

import { formatNumber } from "../widgets/formatting.js";
import { isBox } from "./geometry.js";

/** @import { ClassId, Evidence, Mark, PseudoLabel, Tag, Task } from "../state/types.js" */

/** @typedef {Tag & {enteredCount: number | null}} RaisedTag */

/** @type {Evidence} */
export const EMPTY_EVIDENCE = { marks: [], tags: [], crowds: [] };
export const MAX_OBJECTS = 10_000;
/** @type {Map<Mark["origin"], Mark["origin"]>} */
const ORIGINS_AFTER_MOVE = new Map([
  ["accepted", "corrected"],
  ["suggested", "drawn"],
]);

/**
 * Maps a tag whose count was raised by marks to the count that the user entered.
 * @type {WeakMap<Tag, number | null>}
 */
const enteredCounts = new WeakMap();

/** @param {Evidence} evidence */
export const isEmpty = ({ marks, tags, crowds }) => !marks.length && !tags.length && !crowds.length;

/**
 * @param {{marks: Mark[]}} evidence
 * @param {ClassId} classId
 */
export const countMarks = ({ marks }, classId) => marks.filter((mark) => mark.class_id === classId).length;

/**
 * @param {Evidence} evidence
 * @param {ClassId} classId
 */
export const findTag = ({ tags }, classId) => tags.find((tag) => tag.class_id === classId);

/**
 * @param {Evidence} evidence
 * @returns {RaisedTag[]}
 */
export function listRaisedTags({ tags }) {
  return tags
    .filter((tag) => enteredCounts.has(tag))
    .map((tag) => ({ ...tag, enteredCount: enteredCounts.get(tag) ?? null }));
}

/**
 * Restore an earlier result of `listRaisedTags`. Tags whose count has changed since then are skipped.
 * @param {Evidence} evidence
 * @param {RaisedTag[]} raisedTags
 */
export function restoreRaisedTags(evidence, raisedTags) {
  for (const { class_id, count, enteredCount } of raisedTags) {
    const tag = findTag(evidence, class_id);
    if (tag?.count === count) enteredCounts.set(tag, enteredCount);
  }
}

/**
 * Replace the marks. A count includes the marked objects: it is the larger of their number and the entered count.
 * @param {Evidence} evidence
 * @param {Mark[]} marks
 * @returns {Evidence}
 */
function setMarks(evidence, marks) {
  const tags = evidence.tags.map((tag) => {
    const enteredCount = enteredCounts.get(tag) ?? tag.count;
    const count = enteredCount && Math.max(enteredCount, countMarks({ marks }, tag.class_id));
    const updatedTag = { ...tag, count };
    if (count !== enteredCount) enteredCounts.set(updatedTag, enteredCount);
    return updatedTag;
  });
  return { ...evidence, marks, tags };
}

/**
 * @param {Evidence} evidence
 * @param {...Mark} marks
 */
export const addMark = (evidence, ...marks) => setMarks(evidence, [...evidence.marks, ...marks]);

/**
 * @param {Evidence} evidence
 * @param {number} index
 */
export const removeMark = (evidence, index) => setMarks(evidence, evidence.marks.toSpliced(index, 1));

/**
 * @param {Evidence} evidence
 * @param {number} index
 * @param {Mark} mark
 */
export const replaceMark = (evidence, index, mark) => setMarks(evidence, evidence.marks.with(index, mark));

/**
 * Apply `changes` to the mark at `index`. Moving a model's mark changes its origin, and reclassing does not.
 * @param {Evidence} evidence
 * @param {number} index
 * @param {Partial<Mark>} changes
 */
export function updateMark(evidence, index, changes) {
  const mark = evidence.marks[index];
  const origin = (changes.at && ORIGINS_AFTER_MOVE.get(mark.origin)) ?? mark.origin;
  return replaceMark(evidence, index, { ...mark, ...changes, origin });
}

/**
 * Set the tag of `classId`. `count` is null for a tag without a count, and 0 to remove the tag.
 * @param {Evidence} evidence
 * @param {number} classId
 * @param {number | null} count
 */
export function setTag(evidence, classId, count) {
  const otherTags = evidence.tags.filter((tag) => tag.class_id !== classId);
  const tags = count === 0 ? otherTags : [...otherTags, { class_id: classId, count }];
  return setMarks({ ...evidence, tags }, evidence.marks);
}

/**
 * Return the message for evidence that the server's validation would reject, or null.
 * @param {Evidence} evidence
 * @param {(id: number) => string} getClassName
 */
export function findContradiction(evidence, getClassName) {
  const { marks, tags, crowds, rejections = [] } = evidence;
  const totalCount = tags.reduce((sum, tag) => sum + (tag.count ?? 1), 0);
  const objectCount = Math.max(marks.length, crowds.length, rejections.length, totalCount);
  if (objectCount > MAX_OBJECTS) {
    return `This image has ${formatNumber(objectCount)} objects, and the limit is ${formatNumber(MAX_OBJECTS)}.`;
  }
  for (const { class_id, count } of tags) {
    const markCount = countMarks(evidence, class_id);
    if (count && count < markCount)
      return `The count of ${getClassName(class_id)} is ${count}, but ${markCount} are marked.`;
  }
  const isFullyCounted = [...tags, ...marks].every(
    ({ class_id }) => class_id === null || findTag(evidence, class_id)?.count,
  );
  if (tags.length && isFullyCounted && marks.length > totalCount) {
    return `There are ${marks.length} marks, but the counts add up to ${totalCount}. Raise a count or delete a mark.`;
  }
  return null;
}

/**
 * Return the evidence that the pseudo-label was computed from: the label, or else the draft.
 * @param {Task} task
 */
export const getSourceEvidence = (task) => task.label ?? task.draft ?? EMPTY_EVIDENCE;

/**
 * Return `pseudoLabel` as evidence. A user's box gets only a missing class, and a click whose box was rejected stays a
 * click.
 * @param {Task} task
 * @param {PseudoLabel} pseudoLabel
 * @returns {Evidence}
 */
export function convertPseudoLabel(task, pseudoLabel) {
  const source = getSourceEvidence(task);
  /** @type {Mark[]} */
  const marks = pseudoLabel.kept.map((detection, index) => {
    const mark = source.marks.at(index);
    if (mark && detection.dropped) return mark;
    if (mark && isBox(mark)) return { ...mark, class_id: mark.class_id ?? detection.class_id };
    return { ...mark, at: detection.corners, class_id: detection.class_id, origin: "accepted" };
  });
  return { marks, tags: [], crowds: source.crowds, rejections: source.rejections };
}
