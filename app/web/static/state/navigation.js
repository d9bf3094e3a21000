// Lets any view open an image in the Label tab.

import { showTab } from "../widgets/dom.js";
import { fetchLatestTask } from "./outbox.js";

/** @import { EmptyState, Evidence, Task } from "./types.js" */

/** Emits "open" and "restart" for the Label view. */
export const canvasRequests = new EventTarget();

/** @type {EmptyState} */
export const SETUP_REQUIRED = {
  title: "No images and classes yet",
  text: "Add your images and name the classes, or open the sample project.",
  action: "Set up the project",
  run: () => showTab("project"),
};

/**
 * Open `task`, starting from `proposal` if there is one. `seconds` is the time already spent on it in another view.
 * @param {Task} task
 * @param {Evidence | null} [proposal]
 * @param {number} [seconds]
 */
export function openInCanvas(task, proposal = null, seconds = 0) {
  showTab("label");
  canvasRequests.dispatchEvent(new CustomEvent("open", { detail: { task, proposal, seconds } }));
}

/** @param {number} imageId */
export const openImage = async (imageId) => openInCanvas(await fetchLatestTask(imageId));

/** Drop the Label view's current and prefetched tasks, and request new ones. */
export const restartQueue = () => canvasRequests.dispatchEvent(new Event("restart"));
