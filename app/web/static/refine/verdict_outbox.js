// The verdicts that the server has not stored yet. The token makes delivery idempotent.

import { generateToken, getErrorMessage, request } from "../state/api.js";
import { DeliveryQueue } from "../state/delivery_queue.js";
import { getStorageKey } from "../state/project.js";
import { createButton, createElement } from "../widgets/dom.js";
import { formatCount } from "../widgets/formatting.js";

/** @import { ObjectTask, Verdict } from "./types.js" */

/**
 * @typedef {object} Entry
 * @property {Verdict & {token: string, task_id: number, active_seconds: number}} body
 * @property {number} at Orders the entries.
 * @property {string} [rejection] The server's reason for not storing the verdict.
 */

// Browsers hold unsent verdicts under this prefix, so its spelling is fixed.
const KEY_PREFIX = getStorageKey("verdict/");
const DELIVERY_DELAY_MS = 60; // so that the request does not compete with painting the next object
const MAX_LISTED_REJECTIONS = 3;

/** Emits "change" when the entries or the delivery state change. */
export const events = new EventTarget();

/** Outside the Refine view, because a verdict can be rejected after the view has closed. */
const rejectionBanner = createElement("div", { className: "warnings rejected-verdicts", role: "alert", hidden: true });

/** @type {DeliveryQueue<Entry>} */
const verdicts = new DeliveryQueue(KEY_PREFIX, {
  findNext: () => listUndelivered()[0],
  async deliver({ body }) {
    await request("PUT", "objects/verdict", body);
    verdicts.removeEntry(body.token);
  },
  onRejected: (entry, error) => verdicts.writeEntry(entry.body.token, { ...entry, rejection: getErrorMessage(error) }),
  onChange: emitChange,
});

const listUndelivered = () => verdicts.listEntries().filter(({ rejection }) => !rejection);
const listRejected = () => verdicts.listEntries().filter(({ rejection }) => rejection);

export const listUndeliveredTaskIds = () => listUndelivered().map(({ body }) => body.task_id);
export const flush = () => verdicts.flush();

function renderRejections() {
  const entries = listRejected();
  const reasons = [...new Set(entries.map(({ rejection }) => rejection))].slice(0, MAX_LISTED_REJECTIONS);
  const text = `${formatCount(entries.length, "verdict")} could not be saved: ${reasons.join("; ")}.`;
  rejectionBanner.hidden = !entries.length;
  if (rejectionBanner.firstChild?.textContent === text) return;
  const dismissButton = createButton("Dismiss", () => {
    for (const entry of listRejected()) verdicts.removeEntry(entry.body.token);
    emitChange();
  });
  rejectionBanner.replaceChildren(createElement("span", {}, text), dismissButton);
}

function emitChange() {
  renderRejections();
  events.dispatchEvent(new Event("change"));
}

/**
 * @param {ObjectTask} task
 * @param {Verdict} verdict
 * @param {number} activeSeconds
 */
export function enqueue(task, verdict, activeSeconds) {
  const body = { ...verdict, token: generateToken(), task_id: task.id, active_seconds: activeSeconds };
  verdicts.writeEntry(body.token, { body, at: verdicts.getNextTimestamp() });
  verdicts.scheduleFlush(DELIVERY_DELAY_MS);
  emitChange();
}

/** Return the save indicator's state and text. */
export function getSaveState() {
  const undeliveredCount = listUndelivered().length;
  if (undeliveredCount && verdicts.transientError) {
    return { state: "offline", text: `Offline: ${undeliveredCount} kept in this ${verdicts.location}` };
  }
  if (listRejected().length) return { state: "refused", text: "Not saved" };
  return undeliveredCount ? { state: "saving", text: "Saving…" } : { state: "saved", text: "Saved" };
}

(document.querySelector(".gradio-container") ?? document.body).append(rejectionBanner);
flush();
