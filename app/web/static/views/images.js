// The Images tab: every image, filtered by state, class and name. A click opens one in the canvas.

import { formatQuery, request } from "../state/api.js";
import { formatTaskStatus, IMAGE_FILTER_NAMES } from "../state/display_names.js";
import { openImage, SETUP_REQUIRED } from "../state/navigation.js";
import { createClassOptions, project, watchOverview } from "../state/project.js";
import { hasPendingEdit } from "../state/task_state.js";
import { createElement, getRefs, isVisible, renderEmptyState, renderPager } from "../widgets/dom.js";
import { formatNumber } from "../widgets/formatting.js";
import { createThumbnail } from "../widgets/thumbnail.js";
import { createLoader } from "../widgets/view_loader.js";

/** @import { Task, TaskPage } from "../state/types.js" */

const PAGE_SIZE = 60;
const FILTERS_HIDDEN_WHEN_EMPTY = ["pending_edit", "test"];
const NO_MATCH = { title: "No image matches", text: "Choose another state or class above, or clear the file name." };

/** @param {Task} task */
function createImageCell(task) {
  const badges = [
    task.is_validation && createElement("span", { className: "badge" }, task.split === "test" ? "test" : "validation"),
    hasPendingEdit(task) && createElement("span", { className: "badge warning" }, "pending edit"),
  ];
  return createElement(
    "button",
    { className: "cell", title: task.name, onclick: () => openImage(task.id) },
    createThumbnail(task, (task.label ?? task.draft)?.marks ?? []),
    createElement("span", { className: "badges" }, ...badges),
    createElement(
      "span",
      { className: "cell-text" },
      createElement("span", { className: "name" }, task.name),
      createElement("b", { className: task.state }, formatTaskStatus(task)),
    ),
  );
}

/** @param {HTMLElement} root */
export function mount(root) {
  const ui = getRefs(root, { classFilter: HTMLSelectElement, search: HTMLInputElement });
  const load = createLoader(root, ui.error, loadPage);
  let activeFilter = "all";
  let currentOffset = 0;
  let lastRequestId = 0;
  let renderedTotalsKey = "";
  let renderedClassesKey = "";

  /**
   * @param {number} [offset]
   * @returns {Promise<void>}
   */
  async function loadPage(offset = currentOffset) {
    const requestId = ++lastRequestId;
    const classFilter = ui.classFilter.value ? { class_id: ui.classFilter.value } : null;
    const query = formatQuery({
      filter: activeFilter,
      offset,
      limit: PAGE_SIZE,
      search: ui.search.value,
      ...classFilter,
    });
    /** @type {TaskPage} */
    const { tasks, total } = await request("GET", `images?${query}`);
    if (requestId !== lastRequestId) return;
    if (!tasks.length && offset) return loadPage(0);
    if (offset !== currentOffset) ui.scroller.scrollTop = 0;
    currentOffset = offset;
    ui.grid.replaceChildren(...tasks.map(createImageCell));
    renderPager(ui.pager, offset, PAGE_SIZE, total, load);
    const emptyState = project.overview.totals.images.all ? NO_MATCH : SETUP_REQUIRED;
    renderEmptyState(ui.empty, total ? null : emptyState);
  }

  /** @param {string} filter */
  function selectFilter(filter) {
    activeFilter = filter;
    renderFilters();
    load(0);
  }

  function renderFilters() {
    const imageCounts = project.overview.totals.images;
    const buttons = Object.entries(IMAGE_FILTER_NAMES)
      .filter(
        ([filter]) => filter === activeFilter || !FILTERS_HIDDEN_WHEN_EMPTY.includes(filter) || imageCounts[filter],
      )
      .map(([filter, name]) => {
        const properties = { ariaPressed: String(filter === activeFilter), onclick: () => selectFilter(filter) };
        return createElement(
          "button",
          properties,
          `${name} `,
          createElement("small", {}, formatNumber(imageCounts[filter])),
        );
      });
    ui.filters.replaceChildren(...buttons);
  }

  ui.classFilter.onchange = () => load(0);
  ui.search.oninput = () => load(0);
  watchOverview(({ totals, classes }) => {
    const classesKey = JSON.stringify(classes);
    if (classesKey !== renderedClassesKey) {
      renderedClassesKey = classesKey;
      const { value } = ui.classFilter;
      ui.classFilter.replaceChildren(new Option("Any class", ""), ...createClassOptions());
      ui.classFilter.value = value;
    }
    const totalsKey = JSON.stringify(totals);
    if (totalsKey === renderedTotalsKey) return;
    renderedTotalsKey = totalsKey;
    renderFilters();
    if (isVisible(root)) load();
  });
}
