// Drawing primitives for marks. Coordinates are screen pixels.

import { getHandleRadius, isBox, listHandles } from "./geometry.js";

/** @import { ClassId, Coordinates, Mark } from "../state/types.js" */

/** @import { Viewport } from "./viewport.js" */

const PALETTE = [
  "#22d3ee",
  "#facc15",
  "#f472b6",
  "#4ade80",
  "#fb923c",
  "#a78bfa",
  "#f87171",
  "#60a5fa",
  "#bef264",
  "#5eead4",
];
const NO_CLASS_COLOUR = "#f1f5f9";
const CONTRAST_COLOUR = "#0b1020";
const GOLDEN_ANGLE_DEGREES = 137.508;
export const CAPTION_HEIGHT = 16;
export const MAX_CAPTIONS = 60;
export const PSEUDO_LABEL_DASH = [7, 4];

/** @param {ClassId} id */
export function getClassColour(id) {
  if (id === null) return NO_CLASS_COLOUR;
  return PALETTE[id - 1] ?? `hsl(${Math.round(id * GOLDEN_ANGLE_DEGREES) % 360} 85% 68%)`;
}

/**
 * Draw a box over a wider dark line, which keeps it visible on any image.
 * @param {CanvasRenderingContext2D} context
 * @param {Coordinates} box
 * @param {string} colour
 * @param {{lineWidth?: number, dash?: number[], fillOpacity?: number}} [style]
 */
export function drawBox(context, [left, top, right, bottom], colour, style = {}) {
  const { lineWidth = 2, dash = [], fillOpacity = 0 } = style;
  const width = right - left;
  const height = bottom - top;
  if (fillOpacity) {
    context.globalAlpha = fillOpacity;
    context.fillStyle = colour;
    context.fillRect(left, top, width, height);
    context.globalAlpha = 1;
  }
  context.strokeStyle = `${CONTRAST_COLOUR}80`;
  context.lineWidth = lineWidth + 1.5;
  context.strokeRect(left, top, width, height);
  context.strokeStyle = colour;
  context.lineWidth = lineWidth;
  context.setLineDash(dash);
  context.strokeRect(left, top, width, height);
  context.setLineDash([]);
}

/**
 * @param {CanvasRenderingContext2D} context
 * @param {Coordinates} point
 * @param {string} colour
 * @param {number} radius
 */
export function drawPoint(context, [x, y], colour, radius) {
  context.beginPath();
  context.arc(x, y, radius, 0, 2 * Math.PI);
  context.fillStyle = colour;
  context.strokeStyle = CONTRAST_COLOUR;
  context.lineWidth = 1.5;
  context.fill();
  context.stroke();
}

/**
 * Draw a hollow diamond, which no mark resembles. Under the pointer it becomes a cross, since a click removes it.
 * @param {CanvasRenderingContext2D} context
 * @param {Coordinates} point
 * @param {ClassId} classId
 * @param {boolean} isHovered
 */
export function drawSuggestion(context, [x, y], classId, isHovered) {
  const path = new Path2D(isHovered ? `M${x - 6} ${y - 6}l12 12m0 -12l-12 12` : `M${x} ${y - 7}l7 7l-7 7l-7 -7z`);
  context.strokeStyle = CONTRAST_COLOUR;
  context.lineWidth = 4.5;
  context.stroke(path);
  context.strokeStyle = getClassColour(classId);
  context.lineWidth = 2;
  context.stroke(path);
}

/**
 * @param {CanvasRenderingContext2D} context
 * @param {Coordinates} box
 * @param {number} maxRadius
 */
export function drawHandles(context, box, maxRadius) {
  for (const { position } of listHandles(box)) drawPoint(context, position, "#fff", getHandleRadius(box, maxRadius));
}

/**
 * Draw `text` above `position`.
 * @param {CanvasRenderingContext2D} context
 * @param {Coordinates} position
 * @param {string} text
 * @param {string} colour
 */
export function drawCaption(context, [left, top], text, colour) {
  context.font = "600 11px system-ui, sans-serif";
  const y = Math.max(0, top - CAPTION_HEIGHT);
  context.fillStyle = colour;
  context.fillRect(left - 1, y, context.measureText(text).width + 8, CAPTION_HEIGHT);
  context.fillStyle = CONTRAST_COLOUR;
  context.fillText(text, left + 3, y + 12);
}

/**
 * @param {CanvasRenderingContext2D} context
 * @param {Coordinates} point
 */
export function drawCrosshair(context, [x, y]) {
  context.fillStyle = "#ffffff90";
  context.fillRect(0, Math.round(y), context.canvas.width, 1);
  context.fillRect(Math.round(x), 0, 1, context.canvas.height);
}

/**
 * @param {CanvasRenderingContext2D} context
 * @param {Viewport} viewport
 * @param {Mark} mark
 * @param {boolean} [isHighlighted]
 */
export function drawMark(context, viewport, mark, isHighlighted = false) {
  const coordinates = viewport.toScreen(mark.at);
  const colour = getClassColour(mark.class_id);
  if (!isBox(mark)) return drawPoint(context, coordinates, colour, isHighlighted ? 7 : 5);
  const dash = mark.origin === "accepted" ? PSEUDO_LABEL_DASH : [];
  drawBox(context, coordinates, colour, { fillOpacity: isHighlighted ? 0.18 : 0, dash });
}

/** @param {HTMLCanvasElement} canvas */
export const getContext2d = (canvas) => /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
