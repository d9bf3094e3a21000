// The instruction that the Label view shows for a task, and the checks before its submission.

import { isEmpty } from "../canvas/evidence.js";
import { isBox } from "../canvas/geometry.js";
import { TASK_TYPE_NAMES } from "./display_names.js";
import { getClassIds, getClassName, getCurrentUser } from "./project.js";
import { hasPendingEdit } from "./task_state.js";

/** @import { Evidence, Task, TaskType } from "./types.js" */

/** @typedef {{badge: string | null, text: string}} TaskDescription */

/**
 * The default tool and the instruction for each task type.
 * @type {Record<TaskType, {tool: string, text: string}>}
 */
export const TASK_TYPES = {
  boxes: { tool: "box", text: "Draw a tight box around every object." },
  points: { tool: "point", text: "Click each object once, near its centre. S tries another box." },
  counts: {
    tool: "select",
    text: "Count each class's objects: select the class, then press + and −, or type the count.",
  },
  tags: { tool: "select", text: "Tag each class that is present: select it, then press T." },
  check: { tool: "box", text: "Fix the wrong boxes, add the missed ones, then press Enter." },
};

const AUDIT_TEXT = "This image audits the model. Fix every wrong box, and box or click every missed object.";
const UNASSISTED_AUDIT_TEXT = "This image audits the model. Draw a box around every object.";
const REJECTED_BOX_TEXT = "The pseudo-label for a click was rejected. Replace each remaining click with a drawn box.";
const PENDING_EDIT_TEXT = "This edit is not exported or trained on until you press Enter.";
const SUGGESTIONS_TEXT = "Click a wrong ◇ to remove it, and click each missed object. Enter keeps the rest.";
const RESUBMIT_TEXT = "Changes take effect when you press Enter.";

/**
 * Return the reasons why a submitted image is back in the queue.
 * @param {Task} task
 */
function listRequeueReasons(task) {
  /** @type {TaskDescription[]} */
  const reasons = [];
  if (task.auditor === getCurrentUser().name) {
    reasons.push({ badge: "Audit", text: task.proposal || task.pseudo ? AUDIT_TEXT : UNASSISTED_AUDIT_TEXT });
  }
  if (task.requeue_reason === "sent_back")
    reasons.push({ badge: "Sent back", text: task.note ?? "Check this image again." });
  if (task.requeue_reason === "rejected_box") reasons.push({ badge: TASK_TYPE_NAMES.check, text: REJECTED_BOX_TEXT });
  const missingIds = getClassIds().filter((id) => task.covered && !task.covered.includes(id));
  if (missingIds.length) {
    const names = missingIds.map(getClassName).join(", ");
    reasons.push({ badge: "Missing classes", text: `Look for the newer classes: ${names}.` });
  }
  return reasons;
}

/**
 * @param {Task} task
 * @param {boolean} [hasSuggestions]
 * @returns {TaskDescription}
 */
export function describeTask(task, hasSuggestions = false) {
  const [firstReason, ...otherReasons] = listRequeueReasons(task);
  if (firstReason) {
    const texts = [firstReason.text, ...otherReasons.map(({ badge, text }) => `${badge}: ${text}`)];
    return { badge: firstReason.badge, text: texts.join(" ") };
  }
  if (task.proposal)
    return { badge: task.ask === "check" ? TASK_TYPE_NAMES.check : "Correcting", text: TASK_TYPES.check.text };
  if (hasPendingEdit(task)) return { badge: "Pending edit", text: PENDING_EDIT_TEXT };

  const isSubmitted = task.state === "finished";
  if (task.is_validation) {
    const purpose = "This image evaluates the model.";
    const text = isSubmitted ? `${purpose} ${RESUBMIT_TEXT}` : `Draw a box around every object. ${purpose}`;
    return { badge: "Validation", text };
  }
  if (isSubmitted) return { badge: "Submitted", text: RESUBMIT_TEXT };

  if (hasSuggestions) return { badge: task.ask && TASK_TYPE_NAMES[task.ask], text: SUGGESTIONS_TEXT };
  if (task.ask) return { badge: TASK_TYPE_NAMES[task.ask], text: TASK_TYPES[task.ask].text };
  return { badge: null, text: "Box, click, count or tag the objects." };
}

/**
 * Return the reason why `evidence` cannot be submitted for `task`, or null.
 * @param {Task} task
 * @param {Evidence} evidence
 * @param {boolean} [hasSuggestions]
 */
export function findSubmitProblem(task, evidence, hasSuggestions = false) {
  if (isEmpty(evidence) && hasSuggestions) return "Look at the suggestions first, then press Enter to keep them.";
  const wasConfirmedEmpty = task.label && isEmpty(task.label);
  if (isEmpty(evidence) && !wasConfirmedEmpty)
    return "Nothing is marked. Press N if the image has no objects, or D to skip.";
  const isFullyBoxed = !evidence.tags.length && evidence.marks.every((mark) => isBox(mark) && mark.class_id !== null);
  if (task.is_validation && !isFullyBoxed)
    return "A validation image needs a box and a class for every object, and no tags.";
  return null;
}
