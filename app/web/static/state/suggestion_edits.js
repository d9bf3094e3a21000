// The user's edits of the latest images' suggestions. They are not part of a draft, so the browser stores them.

import { getStorageKey } from "./project.js";

/** @import { SuggestionEdits } from "./types.js" */

const STORAGE_KEY = getStorageKey("suggestion-edits");
const MAX_STORED_IMAGES = 10;

/** @returns {[imageId: number, edits: SuggestionEdits][]} */
const readEntries = () => JSON.parse(localStorage.getItem(STORAGE_KEY) ?? "[]");

/**
 * @param {number | null} imageId
 * @returns {SuggestionEdits}
 */
export const readSuggestionEdits = (imageId) =>
  readEntries().find(([id]) => id === imageId)?.[1] ?? { removed: [], similar: [] };

/**
 * @param {number | null} imageId
 * @param {SuggestionEdits} edits
 */
export function writeSuggestionEdits(imageId, edits) {
  if (imageId === null) return;
  const entries = [...readEntries().filter(([id]) => id !== imageId), [imageId, edits]];
  try {
    localStorage.setItem(STORAGE_KEY, JSON.stringify(entries.slice(-MAX_STORED_IMAGES)));
  } catch {
    localStorage.removeItem(STORAGE_KEY); // the storage is full, and the outbox needs it more
  }
}
