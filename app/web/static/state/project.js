// The project's overview, polled once for all views. Importing this module waits for the first response.

import { getErrorMessage, getErrorStatus, HttpStatus, request, setIdentity } from "./api.js";

/** @import { ClassId, Detection, Overview } from "./types.js" */

export const ACTIVE_TAB_KEY = "omnilabel/tab";
const POLL_INTERVAL_MS = 1000;

/** @type {Set<(overview: Overview) => unknown>} */
const listeners = new Set();

/** @param {number} milliseconds */
export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

async function fetchOverview() {
  /** @type {Overview} */
  const overview = await request("GET", "overview");
  setIdentity(overview.project.uid, overview.me.id);
  return overview;
}

async function waitForOverview() {
  while (true) {
    try {
      return await fetchOverview();
    } catch {
      await sleep(POLL_INTERVAL_MS);
    }
  }
}

export const project = {
  overview: await waitForOverview(),
  isReachable: true,
  isLoggedOut: false,
  /** The server's message, if the last failed poll had status 503. */
  unavailableReason: /** @type {string | null} */ (null),
};

/** Fetch the overview and call every listener, whether or not the request succeeds. */
export async function refreshOverview() {
  try {
    project.overview = await fetchOverview();
    project.isReachable = true;
    project.isLoggedOut = false;
  } catch (error) {
    const status = getErrorStatus(error);
    if (status === HttpStatus.PRECONDITION_FAILED) return location.reload();
    project.isReachable = false;
    project.isLoggedOut = status === HttpStatus.UNAUTHORIZED;
    project.unavailableReason = status === HttpStatus.UNAVAILABLE ? getErrorMessage(error) : null;
  }
  for (const listener of listeners) listener(project.overview);
}

/**
 * Call `listener` now and after every poll.
 * @param {(overview: Overview) => unknown} listener
 */
export function watchOverview(listener) {
  listeners.add(listener);
  listener(project.overview);
}

/**
 * Open or leave the sample project, and reload the page.
 * @param {boolean} isShown
 */
export async function setSampleShown(isShown) {
  await request("PUT", "sample", { is_shown: isShown });
  sessionStorage.setItem(ACTIVE_TAB_KEY, isShown ? "live" : "project");
  location.reload();
}

export const getCurrentUser = () => project.overview.me;
export const isLead = () => getCurrentUser().role === "lead";

/** @param {Overview} overview */
export const isSetUp = ({ totals, classes }) => totals.images.all > 0 && classes.length > 0;

/**
 * Return the browser storage key for `name`, scoped to this project and user.
 * @param {string} name
 */
export function getStorageKey(name) {
  return ["omnilabel", project.overview.project.uid, getCurrentUser().id, name].filter(Boolean).join("/");
}

/** @param {ClassId} id */
export const getClassName = (id) => (id === null ? "No class" : (project.overview.classes[id - 1] ?? `class ${id}`));

/** Return the ids of the classes that are not retired. */
export const getClassIds = () => project.overview.classes.flatMap((name, index) => (name === null ? [] : index + 1));

export const createClassOptions = () => getClassIds().map((id) => new Option(getClassName(id), String(id)));

/**
 * Return the score, preceded by the class name if the project has several classes.
 * @param {Detection} detection
 */
export function formatDetection({ class_id, score }) {
  const prefix = getClassIds().length > 1 ? `${getClassName(class_id)} ` : "";
  return prefix + score.toFixed(2);
}

async function pollOverview() {
  while (true) {
    await sleep(POLL_INTERVAL_MS);
    if (!document.hidden) await refreshOverview();
  }
}

pollOverview();
