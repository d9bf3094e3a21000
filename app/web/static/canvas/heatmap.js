// The Live tab's model inspection: the feature heatmap, and a selected box's sampling locations and edge uncertainty.

import { getErrorMessage, request } from "../state/api.js";
import { createElement, createSvg } from "../widgets/dom.js";
import { drawPoint, getContext2d } from "./draw.js";

/** @import { Coordinates, Task } from "../state/types.js" */

/** @import { Viewport } from "./viewport.js" */

/**
 * @typedef {object} Inspection
 * @property {number[][]} heatmap A square grid of Co-DETR's discriminability score, row by row.
 * @property {number[][]} iob_iof_curve [IoB, IoF] at increasing thresholds.
 * @property {number[][]} points [x, y, attention weight] of each sampling location of the selected box.
 * @property {number[]} sigmas The standard deviation of each edge of the selected box, in pixels.
 */

const PLOT_SIZE = 100;

/** @param {number[][]} heatmap */
function renderHeatmap(heatmap) {
  const values = heatmap.flat();
  const minValue = Math.min(...values);
  const range = Math.max(...values) - minValue || 1;
  const rgba = values.flatMap((value) => {
    const intensity = (value - minValue) / range;
    return [255 * Math.min(1, 2 * intensity), 230 * intensity ** 2, 140 * (1 - intensity), 170];
  });
  const canvas = createElement("canvas", { width: heatmap.length, height: heatmap.length });
  getContext2d(canvas).putImageData(new ImageData(Uint8ClampedArray.from(rgba), heatmap.length), 0, 0);
  return canvas;
}

/** @param {number[][]} curve */
function createCurvePlot(curve) {
  const points = curve.map(([iob, iof]) => `${PLOT_SIZE * iob},${PLOT_SIZE * (1 - iof)}`).join(" ");
  return createSvg(
    "svg",
    { viewBox: `-16 -3 ${PLOT_SIZE + 20} ${PLOT_SIZE + 19}`, role: "img", "aria-label": "IoF against IoB" },
    createSvg("path", { d: `M0 0V${PLOT_SIZE}H${PLOT_SIZE}M0 ${PLOT_SIZE}L${PLOT_SIZE} 0` }),
    createSvg("polyline", { points }),
    createSvg("text", { x: PLOT_SIZE / 2, y: PLOT_SIZE + 13 }, "IoB"),
    createSvg("text", { x: -PLOT_SIZE / 2, y: -5, transform: "rotate(-90)" }, "IoF"),
  );
}

export class HeatmapLayer {
  /** @type {string | null} */
  #requestKey = null;
  /** @type {(Inspection & {task: Task, selectedBox: Coordinates | null, image: HTMLCanvasElement}) | null} */
  #result = null;

  /**
   * @param {HTMLElement} panel
   * @param {() => void} onUpdate
   */
  constructor(panel, onUpdate) {
    this.panel = panel;
    this.onUpdate = onUpdate;
  }

  /**
   * Fetch the inspection of `task` if it has changed, or hide the layer if `task` is null.
   * @param {Task | null} task
   * @param {Coordinates | null} selectedBox
   */
  async update(task, selectedBox) {
    const requestKey = task && JSON.stringify([task.id, task.pseudo_steps, selectedBox]);
    this.panel.hidden = !task;
    if (requestKey === this.#requestKey) return;
    this.#requestKey = requestKey;
    if (task?.id !== this.#result?.task.id) this.#result = null;
    if (!task) return;
    try {
      /** @type {Inspection} */
      const inspection = await request("POST", `images/${task.id}/inspection`, { selected_box: selectedBox });
      if (requestKey !== this.#requestKey) return;
      this.#result = { ...inspection, task, selectedBox, image: renderHeatmap(inspection.heatmap) };
      this.#renderPanel(inspection.iob_iof_curve, selectedBox !== null);
      this.onUpdate();
    } catch (error) {
      if (requestKey === this.#requestKey)
        this.panel.replaceChildren(createElement("p", {}, `${getErrorMessage(error)}.`));
    }
  }

  /**
   * @param {number[][]} curve
   * @param {boolean} hasSelectedBox
   */
  #renderPanel(curve, hasSelectedBox) {
    const text = [
      "Bright: strong features. The higher the curve, the better they separate objects from background.",
      hasSelectedBox
        ? "Dots: sampling locations. Bands: each edge's uncertainty."
        : "Click a box to see its sampling locations.",
    ].join(" ");
    this.panel.replaceChildren(curve.length ? createCurvePlot(curve) : "", createElement("p", {}, text));
  }

  /**
   * @param {CanvasRenderingContext2D} context
   * @param {Viewport} viewport
   */
  draw(context, viewport) {
    if (!this.#result) return;
    const { task, image, points, sigmas, selectedBox } = this.#result;
    const { origin, scale } = viewport;
    context.drawImage(image, origin[0], origin[1], task.width * scale, task.height * scale);
    if (!selectedBox) return;
    context.fillStyle = "#ffffff70";
    for (const [edge, sigma] of sigmas.entries()) {
      const axis = edge % 2;
      const band = selectedBox.with(axis, selectedBox[edge] - sigma).with(axis + 2, selectedBox[edge] + sigma);
      const [left, top, right, bottom] = viewport.toScreen(band);
      context.fillRect(left, top, right - left, bottom - top);
    }
    for (const [x, y, weight] of points)
      drawPoint(context, viewport.toScreen([x, y]), "#fff", 1.5 + 6 * Math.sqrt(weight));
  }
}
