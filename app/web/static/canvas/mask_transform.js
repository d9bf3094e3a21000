// Moves and scales a mask together with its mark.

import { clipToImage } from "./geometry.js";

/** @import { Coordinates, Mask, MaskClick, Size } from "../state/types.js" */

/**
 * Return the function that maps a coordinate on `axis` from `source` to `target`. A point only translates.
 * @param {Coordinates} source
 * @param {Coordinates} target
 * @param {number} axis
 * @returns {(value: number) => number}
 */
function createAxisMap(source, target, axis) {
  const scale = source.length === 4 ? (target[axis + 2] - target[axis]) / (source[axis + 2] - source[axis]) : 1;
  return (value) => target[axis] + (value - source[axis]) * scale;
}

/**
 * Yield [column, top, bottom] for each vertical foreground segment. COCO's runs are column-major, and those at odd
 * indices are foreground.
 * @param {number[]} runs
 * @param {number} height
 */
export function* decodeRuns(runs, height) {
  let offset = 0;
  for (const [index, runLength] of runs.entries()) {
    const runEnd = offset + runLength;
    const isForeground = index % 2 === 1;
    while (isForeground && offset < runEnd) {
      const top = offset % height;
      const segmentLength = Math.min(runEnd - offset, height - top);
      yield [Math.floor(offset / height), top, top + segmentLength];
      offset += segmentLength;
    }
    offset = runEnd;
  }
}

/**
 * Resample `runs` by nearest neighbour. Return no runs if no foreground pixel is left.
 * @param {number[]} runs
 * @param {Coordinates} source
 * @param {Coordinates} target
 * @param {Size} size
 */
function transformRuns(runs, source, target, [width, height]) {
  const segmentsByColumn = Map.groupBy(decodeRuns(runs, height), ([column]) => column);
  const toSourceX = createAxisMap(target, source, 0);
  const toTargetY = createAxisMap(source, target, 1);
  const boundaries = [0]; // the pixel offsets at which a run starts or ends
  for (let x = 0; x < width; x++) {
    for (const [, ...rows] of segmentsByColumn.get(Math.floor(toSourceX(x + 0.5))) ?? []) {
      const [start, end] = rows.map((y) => x * height + Math.min(height, Math.max(0, Math.round(toTargetY(y)))));
      if (start === end) continue;
      const extendsLastRun = boundaries.length > 1 && start === boundaries.at(-1);
      if (extendsLastRun) boundaries.splice(-1, 1, end);
      else boundaries.push(start, end);
    }
  }
  if (boundaries.length === 1) return [];
  if (boundaries.at(-1) !== width * height) boundaries.push(width * height);
  return boundaries.slice(1).map((boundary, index) => boundary - boundaries[index]);
}

/**
 * Map `mask` from the mark coordinates `source` to `target`, in an image of `size`. Return null if nothing is left.
 * @param {Mask | null | undefined} mask
 * @param {Coordinates} source
 * @param {Coordinates} target
 * @param {Size} size
 * @returns {Mask | null}
 */
export function transformMask(mask, source, target, size) {
  if (!mask) return null;
  const axisMaps = [0, 1].map((axis) => createAxisMap(source, target, axis));
  /** @param {number[]} coordinates */
  const mapCoordinates = (coordinates) => {
    const mapped = coordinates.map((value, index) => axisMaps[index % 2](value));
    return clipToImage(mapped, size);
  };
  const rings = (mask.rings ?? []).map(mapCoordinates);
  const runs = mask.runs?.length ? transformRuns(mask.runs, source, target, size) : [];
  /** @type {MaskClick[]} */
  const clicks = (mask.clicks ?? []).map(([x, y, isInside]) => {
    const [targetX, targetY] = mapCoordinates([x, y]);
    return [targetX, targetY, isInside];
  });
  return rings.length || runs.length ? { rings, runs, clicks } : null;
}
