// Hit testing, translation and resizing of marks, in image pixels.

/** @import { Coordinates, Size } from "../state/types.js" */

/**
 * @typedef {object} Handle
 * @property {Coordinates} position
 * @property {(number | null)[]} indices The indices of the box's x and y coordinates that a drag changes.
 */

/** @param {{at: Coordinates}} mark */
export const isBox = (mark) => mark.at.length === 4;

/**
 * Clip `coordinates` to the image, and round them to two decimals.
 * @param {Coordinates} coordinates
 * @param {Size} size
 */
export function clipToImage(coordinates, size) {
  return coordinates.map((value, index) => Math.round(Math.min(size[index % 2], Math.max(0, value)) * 100) / 100);
}

/**
 * Return the bounding box of `points`, clipped to the image.
 * @param {Coordinates[]} points
 * @param {Size} size
 */
export function getBoundingBox(points, size) {
  const [xs, ys] = [0, 1].map((axis) => points.map((point) => point[axis]));
  return clipToImage([Math.min(...xs), Math.min(...ys), Math.max(...xs), Math.max(...ys)], size);
}

/**
 * Return the centre of a box, or the point itself.
 * @param {Coordinates} coordinates
 */
export const getCentre = ([left, top, right = left, bottom = top]) => [(left + right) / 2, (top + bottom) / 2];

/**
 * @param {Coordinates} box
 * @param {number} minSide
 */
export const hasMinSide = ([left, top, right, bottom], minSide) => right - left >= minSide && bottom - top >= minSide;

/**
 * Return the handles at the four corners and the four edge midpoints of `box`.
 * @param {Coordinates} box
 * @returns {Handle[]}
 */
export function listHandles(box) {
  const centre = getCentre(box);
  const indexPairs = [0, 2, null].flatMap((xIndex) => [1, 3, null].map((yIndex) => [xIndex, yIndex]));
  return indexPairs
    .filter((indices) => indices.some((index) => index !== null))
    .map((indices) => ({
      position: indices.map((index, axis) => (index === null ? centre[axis] : box[index])),
      indices,
    }));
}

/**
 * @param {Coordinates} first
 * @param {Coordinates} second
 */
const getDistance = (first, second) => Math.hypot(first[0] - second[0], first[1] - second[1]);

/**
 * @param {Coordinates} first
 * @param {Coordinates} second
 * @param {number} maxDistance
 */
export const isNear = (first, second, maxDistance) => getDistance(first, second) <= maxDistance;

/**
 * @param {Coordinates} box
 * @param {Coordinates} point
 */
export const containsPoint = (box, point) => point.every((value, axis) => box[axis] < value && value < box[axis + 2]);

/**
 * Return the one of `items` whose centre is nearest to `point`.
 * @template {{at: Coordinates}} Item
 * @param {Item[]} items
 * @param {Coordinates} point
 */
export function findNearest(items, point) {
  const measure = (/** @type {Item} */ item) => getDistance(getCentre(item.at), point);
  return items.toSorted((first, second) => measure(first) - measure(second)).at(0);
}

/**
 * Return the handle radius: at most a quarter of the shorter side, so that the box's interior stays draggable.
 * @param {Coordinates} box
 * @param {number} maxRadius
 */
export function getHandleRadius([left, top, right, bottom], maxRadius) {
  return Math.min(maxRadius, (right - left) / 4, (bottom - top) / 4);
}

/**
 * Return the handle nearest to `point` if it is in range. Outside the box, the range is the full `maxRadius`.
 * @param {Coordinates} box
 * @param {Coordinates} point
 * @param {number} maxRadius
 */
export function findHandle(box, point, maxRadius) {
  const isInside = containsPoint(box, point);
  const [nearest] = listHandles(box).sort(
    (first, second) => getDistance(first.position, point) - getDistance(second.position, point),
  );
  return isNear(nearest.position, point, isInside ? getHandleRadius(box, maxRadius) : maxRadius) ? nearest : undefined;
}

/**
 * Return the index of the smallest mark at `point`, or null, so that a large box does not hide the marks inside it.
 * @param {{at: Coordinates}[]} marks
 * @param {Coordinates} point
 * @param {number} tolerance
 */
export function findMarkIndex(marks, [x, y], tolerance) {
  /** @type {number | null} */
  let bestIndex = null;
  let minArea = Infinity;
  for (const [index, mark] of marks.entries()) {
    const [left, top, right = left, bottom = top] = mark.at;
    const margin = isBox(mark) ? tolerance / 2 : tolerance;
    const area = (right - left) * (bottom - top);
    if (x < left - margin || x > right + margin || y < top - margin || y > bottom + margin || area > minArea) continue;
    bestIndex = index;
    minArea = area;
  }
  return bestIndex;
}

/**
 * Translate a point or a box by `end` - `start`, but no further than the image's border.
 * @param {Coordinates} coordinates
 * @param {Coordinates} start
 * @param {Coordinates} end
 * @param {Size} size
 */
export function translateMark(coordinates, start, end, size) {
  const maxCorner = coordinates.slice(-2);
  const offset = [0, 1].map((axis) =>
    Math.min(size[axis] - maxCorner[axis], Math.max(-coordinates[axis], end[axis] - start[axis])),
  );
  const translated = coordinates.map((value, index) => value + offset[index % 2]);
  return clipToImage(translated, size);
}

/**
 * Move `handle` to `point`. The result is a valid box even if the handle crosses the opposite edge.
 * @param {Coordinates} box
 * @param {Handle} handle
 * @param {Coordinates} point
 * @param {Size} size
 */
export function resizeBox(box, handle, point, size) {
  const resized = box.map((value, index) => (handle.indices.includes(index) ? point[index % 2] : value));
  return getBoundingBox([resized.slice(0, 2), resized.slice(2)], size);
}
