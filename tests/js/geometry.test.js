import assert from "node:assert/strict";
import { test } from "node:test";
import * as geometry from "../../app/web/static/canvas/geometry.js";
import { createMark } from "./fixtures.js";

const IMAGE_SIZE = [100, 80];
const BOX = [10, 20, 50, 60];

test("getBoundingBox orders, clips and rounds the coordinates", () => {
  assert.deepEqual(
    geometry.getBoundingBox(
      [
        [120, 5.126],
        [-3, 90],
      ],
      IMAGE_SIZE,
    ),
    [0, 5.13, 100, 80],
  );
});

test("listHandles returns the corners and the edge midpoints", () => {
  const positions = geometry.listHandles(BOX).map(({ position }) => position.join());
  assert.deepEqual(positions, ["10,20", "10,60", "10,40", "50,20", "50,60", "50,40", "30,20", "30,60"]);
});

test("findHandle leaves the centre of a small box free, and uses the full radius outside it", () => {
  const smallBox = [10, 10, 18, 18];
  assert.equal(geometry.findHandle(smallBox, [14, 14], 8), undefined);
  assert.deepEqual(geometry.findHandle(smallBox, [23, 23], 8).position, [18, 18]);
  assert.equal(geometry.findHandle(smallBox, [25, 25], 8), undefined);
});

test("findMarkIndex returns the smallest mark within the tolerance", () => {
  const marks = [createMark([30, 40]), createMark([20, 30, 40, 50]), createMark(BOX)];
  const findIndex = (point) => geometry.findMarkIndex(marks, point, 4);
  assert.equal(findIndex([34, 40]), 0);
  assert.equal(findIndex([35, 40]), 1);
  assert.equal(findIndex([52, 40]), 2);
  assert.equal(findIndex([53, 40]), null);
});

test("translateMark stops at the image's border without changing the size", () => {
  assert.deepEqual(geometry.translateMark(BOX, [0, 0], [5, -5], IMAGE_SIZE), [15, 15, 55, 55]);
  assert.deepEqual(geometry.translateMark(BOX, [0, 0], [500, -500], IMAGE_SIZE), [60, 0, 100, 40]);
  assert.deepEqual(geometry.translateMark([10, 20], [0, 0], [-500, 500], IMAGE_SIZE), [0, 80]);
});

test("resizeBox moves only the edges of its handle", () => {
  assert.deepEqual(
    geometry.resizeBox(BOX, geometry.findHandle(BOX, [50, 40], 1), [70, 0], IMAGE_SIZE),
    [10, 20, 70, 60],
  );
});

test("resizeBox returns a valid box when a corner crosses the opposite one", () => {
  assert.deepEqual(geometry.resizeBox(BOX, geometry.findHandle(BOX, [50, 60], 1), [-8, 5], IMAGE_SIZE), [0, 5, 10, 20]);
});
