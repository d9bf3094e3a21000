// The searchable list of classes in the Refine view.

import { CLASS_SHORTCUTS, createSwatch, findClassIds } from "../canvas/class_list.js";
import { getClassIds, getClassName } from "../state/project.js";
import { createElement } from "../widgets/dom.js";

const MAX_ROWS = 50;

export class ClassPicker {
  #classId = 0;
  #renderedKey = "";

  /**
   * @param {HTMLElement} container
   * @param {HTMLInputElement} searchField
   * @param {(classId: number) => void} onPick
   */
  constructor(container, searchField, onPick) {
    this.container = container;
    this.searchField = searchField;
    this.onPick = onPick;
    searchField.addEventListener("input", () => this.render());
    searchField.addEventListener("keydown", ({ key }) => {
      const query = searchField.value.trim();
      const [bestMatch] = findClassIds(query);
      if (key === "Escape" || (key === "Enter" && !query)) this.#clearSearch();
      else if (key === "Enter" && bestMatch) this.#pickClass(bestMatch);
    });
  }

  /** @param {number} [classId] The class to highlight. */
  render(classId = this.#classId) {
    this.#classId = classId;
    const listedIds = findClassIds(this.searchField.value.trim()).slice(0, MAX_ROWS);
    const key = JSON.stringify([classId, listedIds, listedIds.map(getClassName)]);
    if (key === this.#renderedKey) return;
    this.#renderedKey = key;
    this.container.replaceChildren(...listedIds.map((id) => this.#createRow(id)));
  }

  /** @param {number} classId */
  #createRow(classId) {
    const shortcut = CLASS_SHORTCUTS[getClassIds().indexOf(classId)];
    const name = getClassName(classId);
    const button = createElement(
      "button",
      { title: name, ariaPressed: String(classId === this.#classId), onclick: () => this.#pickClass(classId) },
      shortcut && createElement("kbd", {}, shortcut),
      createSwatch(classId),
      createElement("span", { className: "class-name" }, name),
    );
    return createElement("div", { className: "class-row" }, button);
  }

  #clearSearch() {
    this.searchField.value = "";
    this.searchField.blur();
    this.render();
  }

  /** @param {number} classId */
  #pickClass(classId) {
    this.#clearSearch();
    this.onPick(classId);
  }
}
