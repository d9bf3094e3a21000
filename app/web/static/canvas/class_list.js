// The list beside the canvas: selects the class for new marks, and edits each class's tag and count.

import { getErrorMessage, request } from "../state/api.js";
import { getClassIds, getClassName, isLead, refreshOverview } from "../state/project.js";
import { createButton, createElement } from "../widgets/dom.js";
import { formatNumber } from "../widgets/formatting.js";
import { getClassColour } from "./draw.js";
import { countMarks, findTag, MAX_OBJECTS, setTag } from "./evidence.js";

/** @import { ClassId } from "../state/types.js" */

/** @import { Editor } from "./editor.js" */

/**
 * @typedef {object} ClassRow
 * @property {HTMLElement} root
 * @property {HTMLElement} button
 * @property {HTMLElement} name
 * @property {HTMLElement} markCount
 * @property {HTMLInputElement} tagField
 * @property {HTMLInputElement} countField
 */

/** The keys that select the first ten classes. */
export const CLASS_SHORTCUTS = [..."1234567890"];
const MAX_ROWS = 50;

/** @param {ClassId} classId */
export function createSwatch(classId) {
  const swatch = createElement("i", { className: "swatch" });
  swatch.style.background = getClassColour(classId);
  return swatch;
}

/**
 * Return the ids of the classes that match `text`: exact matches, then prefix matches, then substring matches.
 * @param {string} text
 */
export function findClassIds(text) {
  const query = text.toLowerCase();
  if (!query) return getClassIds();
  const matches = getClassIds().map((id) => {
    const name = getClassName(id).toLowerCase();
    return { id, rank: [name === query, name.startsWith(query), name.includes(query)].indexOf(true) };
  });
  return matches
    .filter(({ rank }) => rank >= 0)
    .sort((first, second) => first.rank - second.rank)
    .map(({ id }) => id);
}

export class ClassList {
  /** @type {Map<ClassId, ClassRow>} */
  #rows = new Map();
  #renderedClassIds = "";

  /**
   * @param {HTMLElement} container
   * @param {HTMLInputElement} searchField
   * @param {Editor} editor
   * @param {(message: string) => void} onProblem
   */
  constructor(container, searchField, editor, onProblem) {
    this.container = container;
    this.searchField = searchField;
    this.editor = editor;
    this.onProblem = onProblem;
    searchField.addEventListener("input", () => this.render());
    searchField.addEventListener("keydown", ({ key }) => {
      if (key === "Escape") this.#clearSearch();
      if (key !== "Enter") return;
      const [bestMatch] = findClassIds(this.#query);
      if (!this.#query) this.#clearSearch();
      else if (bestMatch) this.selectClass(bestMatch);
      else this.#addQueryAsClass();
    });
  }

  get #query() {
    return this.searchField.value.trim();
  }

  /**
   * Select `classId`, unless it is not an active class.
   * @param {ClassId} classId
   */
  selectClass(classId) {
    if (classId !== null && !getClassIds().includes(classId)) return;
    this.editor.setClass(classId);
    this.#clearSearch();
  }

  /** @param {ClassId} [classId] */
  toggleTag(classId = this.editor.classId) {
    this.#setTag(classId, findTag(this.editor.evidence, classId) ? 0 : null);
  }

  /**
   * Add `delta` to the selected class's count.
   * @param {number} delta
   */
  changeCount(delta) {
    const { evidence, classId } = this.editor;
    const count = findTag(evidence, classId)?.count ?? countMarks(evidence, classId);
    this.#setTag(classId, Math.max(0, count + delta));
  }

  /**
   * @param {ClassId} classId
   * @param {number | null} count
   */
  #setTag(classId, count) {
    const { editor } = this;
    if (classId !== null) {
      editor.commit(setTag(editor.evidence, classId, count && Math.min(MAX_OBJECTS, count)));
      const markCount = countMarks(editor.evidence, classId);
      if (count && count < markCount) {
        this.onProblem(
          `The count of ${getClassName(classId)} is ${markCount}, not ${count}: it includes the marked objects.`,
        );
      }
    }
    this.render();
  }

  /**
   * @param {ClassId} classId
   * @param {HTMLInputElement} field
   */
  #commitCountField(classId, field) {
    if (!field.validity.valid) {
      this.onProblem(`The count was not changed: it must be a whole number from 0 to ${formatNumber(MAX_OBJECTS)}.`);
    } else if (field.value !== this.#getCountText(classId)) {
      this.#setTag(classId, field.value === "" ? null : field.valueAsNumber);
    }
    field.value = this.#getCountText(classId);
  }

  /** @param {ClassId} classId */
  #getCountText(classId) {
    return String(findTag(this.editor.evidence, classId)?.count ?? "");
  }

  #clearSearch() {
    this.searchField.value = "";
    this.searchField.blur();
    this.render();
  }

  async #addQueryAsClass() {
    try {
      /** @type {{id: number}} */
      const { id } = await request("POST", "classes", { name: this.#query });
      await refreshOverview();
      this.selectClass(id);
    } catch (error) {
      this.onProblem(`The class was not added: ${getErrorMessage(error)}.`);
    }
  }

  /** @param {ClassId} classId */
  #createCountField(classId) {
    const field = createElement("input", { className: "field", type: "number", min: "0", max: String(MAX_OBJECTS) });
    // Text that is not a number leaves an empty field's value unchanged, so it fires no `change`.
    for (const type of ["change", "blur"]) field.addEventListener(type, () => this.#commitCountField(classId, field));
    field.addEventListener("focus", () => field.select());
    field.addEventListener("keydown", ({ key }) => {
      if (key === "Escape") field.value = this.#getCountText(classId);
      if (key === "Enter" || key === "Escape") field.blur();
    });
    return field;
  }

  /**
   * @param {ClassId} classId
   * @returns {ClassRow}
   */
  #createRow(classId) {
    const name = createElement("span", { className: "class-name" });
    const markCount = createElement("span", { className: "mark-count" });
    const shortcut = classId === null ? "U" : CLASS_SHORTCUTS[getClassIds().indexOf(classId)];
    const button = createElement(
      "button",
      { onclick: () => this.selectClass(classId) },
      shortcut && createElement("kbd", {}, shortcut),
      createSwatch(classId),
      name,
      markCount,
    );
    const tagField = createElement("input", { type: "checkbox", onchange: () => this.toggleTag(classId) });
    const countField = this.#createCountField(classId);
    const root = createElement("div", { className: "class-row" }, button);
    if (classId !== null) root.append(tagField, countField);
    return { root, button, name, markCount, tagField, countField };
  }

  /**
   * Create or update the row of `classId`, and return its element.
   * @param {ClassId} classId
   */
  #renderRow(classId) {
    const row = this.#rows.get(classId) ?? this.#createRow(classId);
    this.#rows.set(classId, row);
    const { root, button, name, markCount, tagField, countField } = row;
    const { evidence } = this.editor;
    const className = getClassName(classId);
    if (name.textContent !== className) {
      name.textContent = className;
      button.title = className;
      tagField.ariaLabel = `Tag ${className}`;
      countField.ariaLabel = `Count of ${className}`;
    }
    button.ariaPressed = String(classId === this.editor.classId);
    markCount.textContent = String(countMarks(evidence, classId) || "");
    tagField.checked = Boolean(findTag(evidence, classId));
    // Keep the text that is being typed, unless the count itself has changed.
    const countText = this.#getCountText(classId);
    if (countField.dataset.count !== countText) {
      countField.dataset.count = countText;
      countField.value = countText;
    }
    return root;
  }

  render() {
    const { editor } = this;
    const classIds = getClassIds();
    if (this.#renderedClassIds !== classIds.join()) this.#rows.clear(); // the shortcuts may have changed
    this.#renderedClassIds = classIds.join();
    if (classIds.length && editor.classId !== null && !classIds.includes(editor.classId)) editor.classId = classIds[0];

    const query = this.#query;
    const matches = findClassIds(this.#query);
    const { tags, marks } = editor.evidence;
    const usedIds = [editor.classId, ...[...tags, ...marks].map(({ class_id }) => class_id)];
    // Without a query, the classes in use are listed even beyond MAX_ROWS, followed by "No class".
    const pinnedIds = query ? [] : [...usedIds.filter((id) => id !== null), null];
    const rows = [...new Set([...matches.slice(0, MAX_ROWS), ...pinnedIds])].map((id) => this.#renderRow(id));
    const hasExactMatch = matches.length > 0 && getClassName(matches[0]).toLowerCase() === query.toLowerCase();
    if (query && isLead() && !hasExactMatch) rows.push(createButton(`Add “${query}”`, () => this.#addQueryAsClass()));

    // Reinserting a row would take the focus from a count that is being typed.
    const { children } = this.container;
    const hasChanged = rows.length !== children.length || rows.some((row, index) => row !== children[index]);
    if (hasChanged) this.container.replaceChildren(...rows);
  }
}
