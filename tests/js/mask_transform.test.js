import assert from "node:assert/strict";
import { test } from "node:test";
import { decodeRuns, transformMask } from "../../app/web/static/canvas/mask_transform.js";

const IMAGE_SIZE = [4, 4];
// The pixels of BOX in a 4 × 4 image, column by column.
const BOX = [1, 1, 3, 3];
const BOX_RUNS = [5, 2, 2, 2, 5];

const transformRuns = (target) => transformMask({ runs: BOX_RUNS }, BOX, target, IMAGE_SIZE)?.runs;

test("decodeRuns splits a run that spans several columns", () => {
  assert.deepEqual(
    [...decodeRuns([3, 7, 6], 4)],
    [
      [0, 3, 4],
      [1, 0, 4],
      [2, 0, 2],
    ],
  );
});

test("runs are unchanged by the identity transform", () => {
  assert.deepEqual(transformRuns(BOX), BOX_RUNS);
});

test("runs follow a translation", () => {
  assert.deepEqual(transformRuns([0, 0, 2, 2]), [0, 2, 2, 2, 10]);
  assert.deepEqual(transformRuns([2, 2, 4, 4]), [10, 2, 2, 2]);
});

test("adjacent runs are merged after scaling", () => {
  assert.deepEqual(transformRuns([0, 0, 4, 4]), [0, 16]);
});

test("a missing mask, or one that shrinks to no pixel, gives null", () => {
  assert.equal(transformMask(undefined, BOX, BOX, IMAGE_SIZE), null);
  assert.equal(transformMask({ runs: BOX_RUNS }, BOX, [1, 1, 1.2, 1.2], IMAGE_SIZE), null);
});

test("polygons and clicks scale with their box", () => {
  const mask = { rings: [[10, 10, 30, 10, 20, 20]], clicks: [[20, 15, false]] };
  assert.deepEqual(transformMask(mask, [10, 10, 30, 30], [40, 30, 80, 40], [100, 80]), {
    rings: [[40, 30, 80, 30, 60, 35]],
    runs: [],
    clicks: [[60, 32.5, false]],
  });
});

test("the polygon of a point is translated and clipped to the image", () => {
  const { rings } = transformMask({ rings: [[10, 10, 30, 10, 20, 30]] }, [20, 20], [95, 25], [100, 80]);
  assert.deepEqual(rings, [[85, 15, 100, 15, 95, 35]]);
});
