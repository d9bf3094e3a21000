// DOM helpers. Strings always become text nodes, so that users' text is never parsed as markup.

import "./repeat_guard.js";

/** @import { EmptyState } from "../state/types.js" */

/** @typedef {Node | string | null | undefined | false} Child */
/** @typedef {Record<string, () => unknown>} ActionMap */

/**
 * Create an HTML element. Children that are null, undefined or false are skipped.
 * @template {keyof HTMLElementTagNameMap} TagName
 * @param {TagName} tag
 * @param {Partial<HTMLElementTagNameMap[TagName]>} [properties]
 * @param {...Child} children
 * @returns {HTMLElementTagNameMap[TagName]}
 */
export function createElement(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter((child) => child !== null && child !== undefined && child !== false));
  return node;
}

/**
 * @param {string} tag
 * @param {Record<string, string | number>} [attributes]
 * @param {...(Node | string)} children
 */
export function createSvg(tag, attributes = {}, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, String(value));
  node.append(...children);
  return node;
}

/**
 * @param {string} text
 * @param {() => unknown} onclick
 */
export const createButton = (text, onclick) => createElement("button", { className: "button", onclick }, text);

/**
 * @param {string} text
 * @param {(event: MouseEvent) => unknown} onclick
 */
export const createLink = (text, onclick) => createElement("button", { className: "link", onclick }, text);

/**
 * Return the first descendant of `root` that matches `selector`. Throw unless it is an instance of `type`.
 * @template {Element} T
 * @param {ParentNode} root
 * @param {string} selector
 * @param {new () => T} type
 */
export function queryElement(root, selector, type) {
  const node = root.querySelector(selector);
  if (node instanceof type) return node;
  throw new TypeError(`expected ${selector} to be an ${type.name}, got ${node}`);
}

/**
 * Return the `data-ref` elements in `root` by name. `types` gives the class of those that need more than HTMLElement.
 * @template {Record<string, new () => HTMLElement>} Types
 * @param {HTMLElement} root
 * @param {Types} [types]
 */
export function getRefs(root, types = /** @type {Types} */ ({})) {
  const names = [...root.querySelectorAll("[data-ref]")].map((node) => node.getAttribute("data-ref") ?? "");
  const entries = names.map((name) => [name, queryElement(root, `[data-ref=${name}]`, types[name] ?? HTMLElement)]);
  return /** @type {{[Name in keyof Types]: InstanceType<Types[Name]>} & Record<string, HTMLElement>} */ (
    Object.fromEntries(entries)
  );
}

/** @param {Event} event */
export const getEventTarget = (event) => /** @type {HTMLElement} */ (event.target);

/** Remove the keyboard focus from whichever element has it. */
export function clearFocus() {
  if (document.activeElement instanceof HTMLElement) document.activeElement.blur();
}

/** @param {string} name */
export const showTab = (name) => document.getElementById(`${name}-tab-button`)?.click();

/** @param {HTMLElement} node */
export const isVisible = (node) => node.offsetParent !== null;

/**
 * Call `listener` when `node` is shown or hidden.
 * @param {HTMLElement} node
 * @param {(isVisible: boolean) => unknown} listener
 */
export function onVisibilityChange(node, listener) {
  /** @type {boolean | null} */
  let wasVisible = null;
  new ResizeObserver(() => {
    if (isVisible(node) === wasVisible) return;
    wasVisible = isVisible(node);
    listener(wasVisible);
  }).observe(node);
}

/**
 * Show `emptyState` in `node`, or hide `node` if it is null.
 * @param {HTMLElement} node
 * @param {EmptyState | null} emptyState
 */
export function renderEmptyState(node, emptyState) {
  node.hidden = !emptyState;
  if (!emptyState) return;
  const { title, text, action, run } = emptyState;
  if (node.dataset.key === title + text) return;
  node.dataset.key = title + text;
  const button = action ? createElement("button", { className: "button primary", onclick: run }, action) : "";
  node.replaceChildren(createElement("h2", {}, title), createElement("p", {}, text), button);
}

/**
 * Show "61–120 of 300", with buttons that call `loadPage`. The buttons are reused, so that they keep the focus.
 * @param {HTMLElement} node
 * @param {number} offset
 * @param {number} pageSize
 * @param {number} total
 * @param {(offset: number) => unknown} loadPage
 */
export function renderPager(node, offset, pageSize, total, loadPage) {
  if (!node.firstChild) {
    const buttons = [
      createElement("button", { className: "button", ariaLabel: "Previous page" }, "‹"),
      createElement("button", { className: "button", ariaLabel: "Next page" }, "›"),
    ];
    for (const button of buttons) button.dataset.repeat = "";
    node.append(createElement("span"), ...buttons);
  }
  const [range, previousButton, nextButton] = node.children;
  range.textContent = total
    ? `${offset + 1}–${Math.min(total, offset + pageSize)} of ${total.toLocaleString("en")}`
    : "";
  Object.assign(previousButton, { disabled: offset === 0, onclick: () => loadPage(offset - pageSize) });
  Object.assign(nextButton, { disabled: offset + pageSize >= total, onclick: () => loadPage(offset + pageSize) });
}

/**
 * Bind the `data-action` buttons in `root` to `actions`, and keys such as "ctrl+z" to `shortcuts`.
 * @param {HTMLElement} root
 * @param {ActionMap} actions
 * @param {ActionMap} shortcuts
 */
export function bindActions(root, actions, shortcuts) {
  root.addEventListener("click", (event) => {
    const control = getEventTarget(event).closest("button, input[type=checkbox]");
    if (!(control instanceof HTMLElement)) return;
    // A control that kept the focus after a mouse click would receive the next Enter or Space.
    if (event.detail) control.blur();
    actions[control.dataset.action ?? ""]?.();
  });
  document.addEventListener("keydown", (event) => {
    const target = getEventTarget(event);
    if (!isVisible(root) || event.altKey || target.matches("input:not([type=checkbox]), textarea, select")) return;
    if (event.key === "Enter" && root.contains(target) && target.matches("button")) return;
    let modifiers = "";
    if (event.ctrlKey || event.metaKey) modifiers = event.shiftKey ? "ctrl+shift+" : "ctrl+";
    const action = shortcuts[modifiers + event.key.toLowerCase()];
    if (!action) return;
    event.preventDefault();
    // Key auto-repeat must not submit images that the user has not seen.
    if (!event.repeat || modifiers) action();
  });
}
