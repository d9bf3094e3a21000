// The tables and summary tiles of the dashboards.

import { createElement } from "./dom.js";

/** @typedef {[title: string, value: string | null | undefined, note: string]} Tile */

/**
 * @param {HTMLElement} node
 * @param {Tile[]} tiles
 */
export function renderTiles(node, tiles) {
  const cards = tiles.map(([title, value, note]) =>
    createElement(
      "div",
      { className: "card" },
      createElement("span", {}, title),
      createElement("b", {}, value ?? "–"),
      createElement("small", {}, note),
    ),
  );
  node.replaceChildren(...cards);
}

/**
 * @param {"th" | "td"} cellTag
 * @param {(Node | string)[]} cells
 */
function createRow(cellTag, cells) {
  return createElement("tr", {}, ...cells.map((cell) => createElement(cellTag, {}, cell)));
}

/**
 * Fill `table` with `headers` and `rows`, or with `emptyText` if there are no rows.
 * @param {HTMLElement} table
 * @param {string[]} headers
 * @param {(Node | string)[][]} rows
 * @param {string} emptyText
 */
export function renderTable(table, headers, rows, emptyText) {
  if (rows.length) table.replaceChildren(createRow("th", headers), ...rows.map((cells) => createRow("td", cells)));
  else table.replaceChildren(createRow("td", [emptyText]));
}
