// An inline confirmation for a destructive action.

import { createButton, createElement } from "./dom.js";

/**
 * Show `question` in `container`, and call `onConfirm` only if the button named `confirmLabel` is pressed.
 * @param {HTMLElement} container
 * @param {string} question
 * @param {string} confirmLabel
 * @param {() => unknown} onConfirm
 */
export function requestConfirmation(container, question, confirmLabel, onConfirm) {
  const dismiss = () => {
    container.hidden = true;
  };
  const confirmButton = createButton(confirmLabel, () => {
    dismiss();
    onConfirm();
  });
  confirmButton.classList.add("danger");
  const dismissButton = createButton("Keep", dismiss);
  container.replaceChildren(createElement("span", {}, question), confirmButton, dismissButton);
  container.onkeydown = (event) => {
    if (event.key === "Escape") dismiss();
  };
  container.hidden = false;
  dismissButton.focus(); // a second Enter must not confirm
}
