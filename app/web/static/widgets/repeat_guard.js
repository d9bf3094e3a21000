// Makes a double click or a held key activate a control once. Covers the whole page, Gradio's components included.

const CONTROLS = "button, a[href], summary, input:is([type=checkbox], [type=submit]), label:has([type=checkbox])";
const REPEATABLE_CONTROLS = "[data-repeat], [data-action=undo], [data-action=redo]";

/** @type {HTMLElement | null} */
let firstClickedControl = null;

/**
 * For `mousedown` and `click`, `event.detail` is the click count within the system's double-click interval.
 * @param {MouseEvent} event
 */
export const isRepeatedClick = (event) => event.detail > 1;

/** @param {Event} event */
function cancelEvent(event) {
  event.preventDefault();
  event.stopImmediatePropagation();
}

/** @param {MouseEvent} event */
function filterClick(event) {
  if (!event.isTrusted || !(event.target instanceof Element)) return;
  /** @type {HTMLElement | null} */
  const control = event.target.closest(CONTROLS);
  if (!isRepeatedClick(event)) firstClickedControl = control;
  if (!control || !isRepeatedClick(event)) return;
  // The first click may have put a different control under the pointer, which must not be activated.
  if (control === firstClickedControl && (control.matches(REPEATABLE_CONTROLS) || control.ondblclick)) return;
  cancelEvent(event);
  control.blur(); // a focused button would receive the next Enter
}

/**
 * Auto-repeat of Enter would click the focused button, or submit the focused field's form, on every repeat.
 * @param {KeyboardEvent} event
 */
function filterKeyDown(event) {
  const { target } = event;
  if (!event.repeat || event.key !== "Enter" || !(target instanceof Element)) return;
  if (target.matches(`${CONTROLS}, input`) && !target.matches(REPEATABLE_CONTROLS)) cancelEvent(event);
}

addEventListener("click", filterClick, { capture: true });
addEventListener("keydown", filterKeyDown, { capture: true });
