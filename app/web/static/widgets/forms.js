// Form submission, and the display of an operation's result.

import { getErrorMessage, getErrorStatus, HttpStatus } from "../state/api.js";
import { queryElement } from "./dom.js";

/** @typedef {Record<string, FormDataEntryValue>} FormFields */

/**
 * Run `operation`, and show the string that it returns, or its error, in `output`.
 * @param {HTMLElement} output
 * @param {() => unknown} operation
 */
export async function runAndReport(output, operation) {
  try {
    output.textContent = String((await operation()) ?? "");
    output.className = "";
  } catch (error) {
    const isPartial = getErrorStatus(error) === HttpStatus.INTERNAL_ERROR;
    const outcome = isPartial ? "The operation was interrupted" : "Nothing was changed";
    output.textContent = `${outcome}: ${getErrorMessage(error)}.`;
    output.className = "failed";
  }
}

/** @param {HTMLFormElement} form */
export const getFormOutput = (form) => queryElement(form, "output", HTMLOutputElement);

/**
 * Call `handler` on submit, and report its result in the form's <output>. Submits are ignored while it is pending.
 * @param {HTMLFormElement} form
 * @param {(fields: FormFields) => unknown} handler
 */
export function onSubmit(form, handler) {
  let isPending = false;
  form.onsubmit = async (event) => {
    event.preventDefault();
    if (isPending) return;
    isPending = true;
    await runAndReport(getFormOutput(form), () => handler(Object.fromEntries(new FormData(form))));
    isPending = false;
  };
}
