// Loads a view's data whenever the view is shown, and retries a failed load as soon as the server responds.

import { getErrorMessage, getErrorStatus } from "../state/api.js";
import * as outbox from "../state/outbox.js";
import { project, watchOverview } from "../state/project.js";
import { isVisible, onVisibilityChange, renderEmptyState } from "./dom.js";

/**
 * Return a wrapper of `loadView` that never rejects: it shows a failure in `errorNode` instead.
 * @param {HTMLElement} root
 * @param {HTMLElement} errorNode
 * @param {(offset?: number) => Promise<void>} loadView
 */
export function createLoader(root, errorNode, loadView) {
  /** @type {(() => unknown) | null} */
  let retryLoad = null;

  /** @param {number} [offset] */
  async function load(offset = undefined) {
    retryLoad = null;
    try {
      await loadView(offset);
      renderEmptyState(errorNode, null);
    } catch (error) {
      retryLoad = () => load(offset);
      const reason = getErrorStatus(error) ? getErrorMessage(error) : "the app cannot be reached";
      renderEmptyState(errorNode, {
        title: "This view cannot be loaded",
        text: `The reason: ${reason}. It is retried automatically.`,
      });
    }
  }

  onVisibilityChange(root, (isShown) => {
    if (isShown) outbox.flush().then(() => load());
  });
  watchOverview(() => {
    if (retryLoad && project.isReachable && isVisible(root)) retryLoad();
  });
  return load;
}
