import assert from "node:assert/strict";
import { test } from "node:test";
import * as edits from "../../app/web/static/canvas/evidence.js";
import { hasPendingEdit } from "../../app/web/static/state/task_state.js";
import { createEvidence, createMark, createTask } from "./fixtures.js";

const BOX = [10, 10, 30, 30];
const getClassName = (id) => `class ${id}`;
const getCount = (evidence) => edits.findTag(evidence, 1).count;
const createPoints = (count, classId = 1) =>
  Array.from({ length: count }, (_, index) => createMark([index, 0], classId));

test("edits do not mutate their input", () => {
  const evidence = createEvidence([createMark(BOX)], [{ class_id: 1, count: 1 }]);
  const original = structuredClone(evidence);
  edits.addMark(evidence, createMark([1, 1]));
  edits.removeMark(evidence, 0);
  edits.updateMark(evidence, 0, { class_id: 2 });
  edits.setTag(evidence, 1, 0);
  assert.deepEqual(evidence, original);
});

test("updateMark changes the origin only of a model's mark that is moved", () => {
  for (const [origin, expectedOrigin] of [
    ["accepted", "corrected"],
    ["suggested", "drawn"],
    ["drawn", "drawn"],
    ["extreme", "extreme"],
  ]) {
    const evidence = createEvidence([createMark(BOX, 1, { origin })]);
    assert.deepEqual(edits.updateMark(evidence, 0, { class_id: 2 }).marks, [createMark(BOX, 2, { origin })]);
    assert.equal(edits.updateMark(evidence, 0, { at: [0, 0, 5, 5] }).marks[0].origin, expectedOrigin);
  }
});

test("setTag sets a count, a tag without a count, or no tag", () => {
  const evidence = edits.setTag(createEvidence(createPoints(2)), 1, 5);
  assert.equal(getCount(evidence), 5);
  assert.equal(getCount(edits.setTag(evidence, 1, null)), null);
  assert.deepEqual(edits.setTag(evidence, 1, 0).tags, []);
});

test("a count rises with the marks and falls back to the entered count", () => {
  let evidence = edits.setTag(edits.EMPTY_EVIDENCE, 1, 2);
  for (const mark of createPoints(3)) evidence = edits.addMark(evidence, mark);
  assert.equal(getCount(evidence), 3);
  assert.equal(getCount(edits.removeMark(edits.removeMark(evidence, 0), 0)), 2);
});

test("restoreRaisedTags restores an entered count unless the count has changed", () => {
  const evidence = edits.setTag(createEvidence(createPoints(3)), 1, 1);
  const raisedTags = edits.listRaisedTags(evidence);
  for (const [storedCount, expectedCount] of [
    [3, 2],
    [7, 7],
  ]) {
    const reloaded = createEvidence(evidence.marks, [{ class_id: 1, count: storedCount }]);
    edits.restoreRaisedTags(reloaded, raisedTags);
    assert.equal(getCount(edits.removeMark(reloaded, 0)), expectedCount);
  }
});

test("findContradiction reports counts that are below the marks or above the limit", () => {
  const findProblem = (marks, count) =>
    edits.findContradiction(createEvidence(marks, [{ class_id: 1, count }]), getClassName);
  assert.equal(findProblem(createPoints(2), 2), null);
  assert.equal(findProblem(createPoints(2, null), null), null);
  assert.equal(findProblem(createPoints(2, 2), 1), null);
  assert.match(findProblem(createPoints(2), 1), /count of class 1 is 1, but 2 are marked/);
  assert.match(findProblem(createPoints(2, null), 1), /2 marks, but the counts add up to 1/);
  assert.match(findProblem([], edits.MAX_OBJECTS + 1), /the limit is 10,000/);
});

test("convertPseudoLabel keeps users' boxes and rejected clicks, and accepts the other detections", () => {
  const marks = [createMark(BOX), createMark([1, 1]), createMark([2, 2]), createMark(BOX, null)];
  const corners = [0, 0, 5, 5];
  const kept = [null, "rejected", null, null, null].map((dropped) => ({ corners, class_id: 2, dropped }));
  const task = createTask(1, { label: createEvidence(marks, [{ class_id: 2, count: 3 }]) });
  const acceptedMark = createMark(corners, 2, { origin: "accepted" });
  const evidence = edits.convertPseudoLabel(task, { kept });
  assert.deepEqual(evidence.marks, [marks[0], marks[1], acceptedMark, createMark(BOX, 2), acceptedMark]);
  assert.deepEqual(evidence.tags, []);
});

test("hasPendingEdit ignores the default values that the server spells out", () => {
  const label = { ...createEvidence([createMark(BOX, 1, { mask: null })]), rejections: [] };
  assert.equal(hasPendingEdit(createTask(1, { label, draft: createEvidence([{ at: BOX, class_id: 1 }]) })), false);
  assert.equal(hasPendingEdit(createTask(1, { label, draft: createEvidence([createMark(BOX, 2)]) })), true);
  assert.equal(hasPendingEdit(createTask(1, { draft: label })), false);
});
