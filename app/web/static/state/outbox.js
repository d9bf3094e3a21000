// The edits of images that the server has not stored yet. Delivery is idempotent: see OutboxEntry's `token`.

import { getErrorMessage, getErrorStatus, HttpStatus, request } from "./api.js";
import { DeliveryQueue } from "./delivery_queue.js";
import { getStorageKey, project, refreshOverview } from "./project.js";

/** @import { OutboxEntry, StoredEntry, Task } from "./types.js" */

// Browsers hold unsent edits under this prefix, so its spelling is fixed.
const KEY_PREFIX = getStorageKey("sitting/");
const DRAFT_DELAY_MS = 400;
/** @type {(keyof StoredEntry)[]} */
const BODY_KEYS = [
  "token",
  "sequence",
  "evidence",
  "active_seconds",
  "covered",
  "resolves_conflict",
  "base_revision",
  "base_draft",
  "base_token",
  "base_evidence",
];

/** Emits "change" when the entries or the delivery state change, and "stored" with each delivered submission. */
export const events = new EventTarget();

let lastSequence = 0;

const emitChange = () => events.dispatchEvent(new Event("change"));

/**
 * Return a key that is unique to this write, so that removing a delivered write never removes a newer one.
 * @param {StoredEntry} entry
 */
const getKey = ({ token, sequence }) => token + (sequence ? `/${sequence}` : "");

/** @type {DeliveryQueue<StoredEntry>} */
const writes = new DeliveryQueue(KEY_PREFIX, {
  findNext: () => listEntries().find(({ refused }) => !refused),
  deliver: deliverEntry,
  onRejected(entry, error) {
    // The write may have been replaced or discarded during the request.
    if (writes.readEntry(getKey(entry)))
      writes.writeEntry(getKey(entry), { ...entry, refused: getErrorMessage(error), status: getErrorStatus(error) });
  },
  onChange: emitChange,
});

export const flush = () => writes.flush();

/**
 * @param {string} token
 * @param {number} maxSequence
 */
function removeWrites(token, maxSequence) {
  for (const entry of writes.listEntries()) {
    if (entry.token === token && (entry.sequence ?? 0) <= maxSequence) writes.removeEntry(getKey(entry));
  }
}

/**
 * Remove the writes of `token` whose sequence number is at most `maxSequence`.
 * @param {string} token
 * @param {number} [maxSequence]
 */
export function discard(token, maxSequence = Infinity) {
  removeWrites(token, maxSequence);
  emitChange();
}

/** Return the latest write of each token, oldest first. */
export const listEntries = () => [...new Map(writes.listEntries().map((entry) => [entry.token, entry])).values()];

/**
 * Store `entry` in place of its token's earlier writes, and schedule its delivery.
 * @param {OutboxEntry} entry
 */
export function enqueue(entry) {
  lastSequence++;
  const storedEntry = { ...entry, at: writes.getNextTimestamp(), sequence: lastSequence };
  writes.writeEntry(getKey(storedEntry), storedEntry);
  removeWrites(entry.token, lastSequence - 1);
  writes.scheduleFlush(entry.covered ? 0 : DRAFT_DELAY_MS);
  emitChange();
}

/** @param {StoredEntry} entry */
async function deliverEntry(entry) {
  const body = Object.fromEntries(BODY_KEYS.map((key) => [key, entry[key]]));
  await request("PUT", `images/${entry.image}/${entry.covered ? "label" : "draft"}`, body);
  writes.transientError = null;
  discard(entry.token, entry.sequence ?? 0);
  if (!entry.covered) return;
  events.dispatchEvent(new CustomEvent("stored", { detail: entry }));
  refreshOverview();
}

/**
 * Return the entry fields that tell the server which version of the image `task` shows.
 * @param {Task} task
 */
export function getBaseVersion({ revision, draft_version, base_token, base_evidence }) {
  return { base_revision: revision, base_draft: draft_version, base_token, base_evidence };
}

/**
 * Return the task fields that result from `entry`. If the server rejects `entry`, it rejects later edits of that task
 * too.
 * @param {OutboxEntry} entry
 * @returns {Partial<Task>}
 */
export function getTaskChanges(entry) {
  const { token, evidence, covered, active_seconds, base_revision, base_draft, base_token } = entry;
  const base = { revision: base_revision, draft_version: base_draft, base_token, base_evidence: evidence };
  if (!covered) return { ...base, draft: evidence, draft_seconds: active_seconds };
  return {
    ...base,
    state: "finished",
    label: evidence,
    covered,
    draft: null,
    draft_seconds: 0,
    draft_version: 0,
    base_token: token,
    base_evidence: null,
  };
}

/**
 * Return the server's copy of a task, with any undelivered edit applied.
 * @param {number} imageId
 * @returns {Promise<Task>}
 */
export async function fetchLatestTask(imageId) {
  await flush();
  const undelivered = listEntries().findLast(({ image, refused }) => image === imageId && !refused);
  /** @type {Task} */
  const task = await request("GET", `images/${imageId}`);
  return { ...task, ...(undelivered && getTaskChanges(undelivered)) };
}

/** Return the server's reason for not accepting writes (status 503) while entries are waiting, or null. */
export function getUnavailableReason() {
  const { transientError } = writes;
  const isUnavailable = getErrorStatus(transientError) === HttpStatus.UNAVAILABLE;
  return isUnavailable && listEntries().length ? getErrorMessage(transientError) : null;
}

/**
 * Return the save indicator's state and text. `hasPendingEdit` is true for an unsubmitted edit of a submitted label.
 * @param {boolean} hasPendingEdit
 */
export function getSaveState(hasPendingEdit) {
  const { transientError } = writes;
  const entries = listEntries();
  if (entries.some(({ refused }) => refused)) return { state: "refused", text: "Not saved" };
  if (!entries.length && hasPendingEdit) return { state: "pending", text: "Edit pending: Enter submits it" };
  if (!entries.length) return { state: "saved", text: "Saved" };
  if (!transientError) return { state: "saving", text: "Saving…" };
  let cause = getErrorStatus(transientError) === HttpStatus.UNAVAILABLE ? "Waiting" : "Offline";
  if (project.isLoggedOut) cause = "Logged out";
  return {
    state: "offline",
    text: `${cause}: ${entries.length} kept in this ${writes.location}`,
  };
}

/**
 * Keep the save state in `node` up to date, and return the function that updates it.
 * @param {HTMLElement} node
 * @param {() => boolean} [hasPendingEdit]
 */
export function bindSaveIndicator(node, hasPendingEdit = () => false) {
  const updateIndicator = () => {
    const { state, text } = getSaveState(hasPendingEdit());
    node.dataset.state = state;
    node.textContent = text;
  };
  events.addEventListener("change", updateIndicator);
  updateIndicator();
  return updateIndicator;
}
