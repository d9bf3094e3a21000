// A small copy of an image, with its marks in an SVG overlay.

import { getClassColour } from "../canvas/draw.js";
import { isBox } from "../canvas/geometry.js";
import { createElement, createSvg } from "./dom.js";

/** @import { Mark, Task } from "../state/types.js" */

const MAX_MARKS = 300;

/**
 * Return an SVG rectangle for a box, or a circle of `pointRadius` for a point.
 * @param {Mark} mark
 * @param {number} pointRadius
 */
export function createMarkShape(mark, pointRadius) {
  const [x, y, right, bottom] = mark.at;
  const colour = getClassColour(mark.class_id);
  if (isBox(mark)) return createSvg("rect", { x, y, width: right - x, height: bottom - y, stroke: colour });
  return createSvg("circle", { cx: x, cy: y, r: pointRadius, fill: colour });
}

/**
 * @param {Task} task
 * @param {Mark[]} marks
 * @param {string} [src]
 */
export function createThumbnail(task, marks, src = `${task.url}&thumbnail=true`) {
  const pointRadius = Math.max(task.width, task.height) / 70;
  const shapes = marks.slice(0, MAX_MARKS).map((mark) => createMarkShape(mark, pointRadius));
  return createElement(
    "span",
    { className: "thumbnail" },
    createElement("img", { src, loading: "lazy", alt: task.name }),
    createSvg("svg", { viewBox: `0 0 ${task.width} ${task.height}` }, ...shapes),
  );
}
