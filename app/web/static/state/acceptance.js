// Accepting a pseudo-label in the Live tab: its preconditions, and an undo history that survives a reload.

import { convertPseudoLabel, countMarks, findContradiction } from "../canvas/evidence.js";
import { getErrorStatus, HttpStatus, request } from "./api.js";
import * as outbox from "./outbox.js";
import { getClassName, getStorageKey } from "./project.js";
import { hasPendingEdit } from "./task_state.js";

/** @import { OutboxEntry, PseudoLabelledTask, Task } from "./types.js" */

/** @typedef {{token: string, name: string}} UndoEntry */

const HISTORY_KEY = getStorageKey("live-undo");
const MAX_HISTORY_LENGTH = 100;

/**
 * Return the reason why the pseudo-label of `task` must not be submitted as its label, or null.
 * @param {PseudoLabelledTask} task
 */
export function findAcceptProblem(task) {
  if (task.state === "unfinished" || hasPendingEdit(task))
    return "This image has an unsubmitted draft. Press E to complete it.";
  if (task.requeue_reason || task.auditor) return "This image is queued for correction. Press E to correct it.";
  const evidence = convertPseudoLabel(task, task.pseudo);
  if (!evidence.marks.length)
    return "There are no boxes to accept. Press E to label this image, or to confirm that it is empty.";
  for (const { class_id, count } of task.label?.tags ?? []) {
    const boxCount = countMarks(evidence, class_id);
    const minCount = count ?? 1;
    if (boxCount < minCount) {
      const className = getClassName(class_id);
      return `The model boxed ${boxCount} of at least ${minCount} × ${className}. Press E to add the rest.`;
    }
  }
  return findContradiction(evidence, getClassName);
}

/**
 * Return the acceptances that can be undone, oldest first.
 * @returns {UndoEntry[]}
 */
export const readUndoHistory = () => JSON.parse(sessionStorage.getItem(HISTORY_KEY) ?? "[]");

/** @param {UndoEntry[]} entries */
function writeUndoHistory(entries) {
  sessionStorage.setItem(HISTORY_KEY, JSON.stringify(entries.slice(-MAX_HISTORY_LENGTH)));
}

/** @param {string} token */
const removeUndoEntry = (token) => writeUndoHistory(readUndoHistory().filter((entry) => entry.token !== token));

/** @param {OutboxEntry} submission */
export function submitAcceptance(submission) {
  outbox.enqueue(submission);
  writeUndoHistory([...readUndoHistory(), { token: submission.token, name: submission.name }]);
}

/**
 * Return the task as it was before the acceptance. After a transient error, `token` stays in the history.
 * @param {string} token
 */
export async function undoAcceptance(token) {
  // The server may have stored a submission whose response was lost, so deliver it before reverting it.
  await outbox.flush();
  const undelivered = outbox.listEntries().find((submission) => submission.token === token);
  if (undelivered && !undelivered.refused) throw new Error("the acceptance has not reached the server yet");
  try {
    /** @type {Task} */
    const task = await (undelivered
      ? request("GET", `images/${undelivered.image}`)
      : request("POST", "live/undo", { token }));
    if (undelivered) outbox.discard(token);
    removeUndoEntry(token);
    return task;
  } catch (error) {
    if (getErrorStatus(error) === HttpStatus.UNPROCESSABLE) removeUndoEntry(token);
    throw error;
  }
}
