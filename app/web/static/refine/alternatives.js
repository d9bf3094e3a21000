// Thumbnails of the other boxes that the model proposes for an object.

import { drawBox, getClassColour, getContext2d } from "../canvas/draw.js";
import { getBoundingBox, getCentre } from "../canvas/geometry.js";
import { createElement } from "../widgets/dom.js";

/** @import { Coordinates } from "../state/types.js" */

/** @import { ObjectTask } from "./types.js" */

export const ALTERNATIVE_SHORTCUTS = [..."qwer"];
const THUMBNAIL_SIZE = [128, 104];
const FILL_FRACTION = 0.8;

/**
 * Return the alternatives that are shown, and can therefore be picked.
 * @param {ObjectTask} task
 */
export const listAlternatives = (task) => task.box?.alternatives.slice(0, ALTERNATIVE_SHORTCUTS.length) ?? [];

/**
 * Draw `box` on a view of `region`. All thumbnails share the region, so that their boxes can be compared.
 * @param {ObjectTask} task
 * @param {ImageBitmap} bitmap
 * @param {Coordinates} box
 * @param {Coordinates} region
 */
function createThumbnail(task, bitmap, box, region) {
  const [width, height] = THUMBNAIL_SIZE.map((side) => Math.round(side * devicePixelRatio));
  const canvas = createElement("canvas", { width, height });
  const scales = THUMBNAIL_SIZE.map((side, axis) => side / (region[axis + 2] - region[axis] || 1));
  const scale = FILL_FRACTION * Math.min(...scales);
  const origin = getCentre(region).map((value, axis) => THUMBNAIL_SIZE[axis] / 2 - value * scale);
  const context = getContext2d(canvas);
  context.scale(devicePixelRatio, devicePixelRatio);
  context.drawImage(bitmap, origin[0], origin[1], task.width * scale, task.height * scale);
  const screenBox = box.map((value, index) => value * scale + origin[index % 2]);
  drawBox(context, screenBox, getClassColour(task.class_id));
  return canvas;
}

/**
 * Return a button per alternative of `task`. `onPreview` gets the box under the pointer, or null.
 * @param {ObjectTask} task
 * @param {ImageBitmap} bitmap
 * @param {(index: number) => void} onPick
 * @param {(box: Coordinates | null) => void} onPreview
 */
export function createAlternativeButtons(task, bitmap, onPick, onPreview) {
  const boxes = listAlternatives(task);
  const points = boxes.flatMap((box) => [box.slice(0, 2), box.slice(2)]);
  const region = getBoundingBox(points, [task.width, task.height]);
  return boxes.map((box, index) =>
    createElement(
      "button",
      {
        className: "cell",
        title: "Accept this box instead",
        onclick: () => onPick(index),
        // Not `pointerenter`: a pointer that rests here would hide the box of every next object.
        onpointermove: ({ movementX, movementY }) => (movementX || movementY) && onPreview(box),
        onpointerleave: () => onPreview(null),
      },
      createThumbnail(task, bitmap, box, region),
      createElement("kbd", {}, ALTERNATIVE_SHORTCUTS[index].toUpperCase()),
    ),
  );
}
