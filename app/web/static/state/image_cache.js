// A least-recently-used cache of decoded images.

import { fetchOrThrow } from "./api.js";

const CACHE_SIZE = 6;

/**
 * Keyed by URL, least recently used first.
 * @type {Map<string, Promise<ImageBitmap>>}
 */
const cache = new Map();

/** @param {string} url */
export async function fetchBitmap(url) {
  const response = await fetchOrThrow(url);
  return createImageBitmap(await response.blob());
}

/**
 * Return the image of `task`. A failed load is not cached.
 * @param {{url: string}} task
 */
export function loadBitmap({ url }) {
  const bitmap = cache.get(url) ?? fetchBitmap(url);
  cache.delete(url);
  cache.set(url, bitmap);
  bitmap.catch(() => cache.delete(url));
  const [oldestUrl] = cache.keys();
  if (cache.size > CACHE_SIZE) cache.delete(oldestUrl);
  return bitmap;
}
