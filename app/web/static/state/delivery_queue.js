// Requests that wait in localStorage until the server has stored them, so that a reload or an outage loses nothing.
// All tabs share the entries, and any tab may deliver one, so delivery must be idempotent.

import { getErrorStatus, HttpStatus } from "./api.js";

const RETRY_DELAY_MS = 1000;
const REJECTION_STATUSES = [
  HttpStatus.FORBIDDEN,
  HttpStatus.NOT_FOUND,
  HttpStatus.CONFLICT,
  HttpStatus.CONTENT_TOO_LARGE,
  HttpStatus.UNPROCESSABLE,
];

/**
 * Return whether the server rejected the request, so that a retry would fail too.
 * @param {unknown} error
 */
export const isRejection = (error) => REJECTION_STATUSES.includes(getErrorStatus(error) ?? 0);

/**
 * @template Entry
 * @typedef {object} DeliveryHandlers
 * @property {() => Entry | undefined} findNext
 * @property {(entry: Entry) => Promise<void>} deliver Sends the entry, and then removes it.
 * @property {(entry: Entry, error: unknown) => void} onRejected Must keep `findNext` from returning the entry again.
 * @property {() => void} onChange
 */

/** @template {{at: number}} Entry */
export class DeliveryQueue {
  /**
   * The error of the last delivery attempt, if a retry may succeed.
   * @type {unknown}
   */
  transientError = null;
  /**
   * The entries that did not fit in localStorage, by key.
   * @type {Map<string, Entry>}
   */
  #overflowEntries = new Map();
  /** @type {Promise<void> | null} */
  #pendingFlush = null;
  #flushTimer = 0;
  #keyPrefix;
  #handlers;

  /**
   * @param {string} keyPrefix
   * @param {DeliveryHandlers<Entry>} handlers
   */
  constructor(keyPrefix, handlers) {
    this.#keyPrefix = keyPrefix;
    this.#handlers = handlers;
    // Another tab changed the entries, and may be closed before it delivers the change.
    addEventListener("storage", ({ key }) => {
      if (!key?.startsWith(keyPrefix)) return;
      this.scheduleFlush(RETRY_DELAY_MS);
      handlers.onChange();
    });
    addEventListener("beforeunload", (event) => {
      if (this.#overflowEntries.size) event.preventDefault();
    });
  }

  /** Where the entries are kept, for the save indicator. */
  get location() {
    return this.#overflowEntries.size ? "window" : "browser";
  }

  /**
   * @param {string} key
   * @returns {Entry | null}
   */
  readEntry(key) {
    return this.#overflowEntries.get(key) ?? JSON.parse(localStorage.getItem(this.#keyPrefix + key) ?? "null");
  }

  /** Return the entries, oldest first. */
  listEntries() {
    const storedKeys = Object.keys(localStorage)
      .filter((key) => key.startsWith(this.#keyPrefix))
      .map((key) => key.slice(this.#keyPrefix.length));
    const keys = new Set([...storedKeys, ...this.#overflowEntries.keys()]);
    return [...keys].flatMap((key) => this.readEntry(key) ?? []).sort((first, second) => first.at - second.at);
  }

  /** Return a value for `at` that orders a new entry last. */
  getNextTimestamp() {
    return Math.max(Date.now(), (this.listEntries().at(-1)?.at ?? 0) + 1);
  }

  /**
   * @param {string} key
   * @param {Entry} entry
   */
  writeEntry(key, entry) {
    try {
      localStorage.setItem(this.#keyPrefix + key, JSON.stringify(entry));
      this.#overflowEntries.delete(key);
    } catch {
      this.#overflowEntries.set(key, entry);
    }
  }

  /** @param {string} key */
  removeEntry(key) {
    localStorage.removeItem(this.#keyPrefix + key);
    this.#overflowEntries.delete(key);
  }

  /** @param {number} delayMs */
  scheduleFlush(delayMs) {
    clearTimeout(this.#flushTimer);
    this.#flushTimer = setTimeout(() => this.flush(), delayMs);
  }

  /** Deliver the entries in order. After a transient error, resolve and schedule a retry. */
  flush() {
    this.#pendingFlush ??= this.#deliverAll().finally(() => {
      this.#pendingFlush = null;
      this.#handlers.onChange();
    });
    return this.#pendingFlush;
  }

  async #deliverAll() {
    const { findNext, deliver, onRejected } = this.#handlers;
    for (let entry = findNext(); entry; entry = findNext()) {
      try {
        await deliver(entry);
        this.transientError = null;
      } catch (error) {
        this.transientError = isRejection(error) ? null : error;
        if (this.transientError) return this.scheduleFlush(RETRY_DELAY_MS);
        onRejected(entry, error);
      }
    }
    this.transientError = null;
  }
}
