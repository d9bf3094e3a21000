// The Predict tab: the model's predictions for an image that is dropped, pasted or chosen. The image is not stored.

import { createSwatch } from "../canvas/class_list.js";
import { drawBox, drawCaption, getClassColour, MAX_CAPTIONS } from "../canvas/draw.js";
import { Viewport } from "../canvas/viewport.js";
import { fetchOrThrow, getErrorMessage } from "../state/api.js";
import { fetchBitmap } from "../state/image_cache.js";
import { formatDetection, getClassName } from "../state/project.js";
import { createElement, getRefs, isVisible, renderEmptyState } from "../widgets/dom.js";
import { formatCount } from "../widgets/formatting.js";

/** @import { Detection } from "../state/types.js" */

/** @param {HTMLElement} root */
export function mount(root) {
  const ui = getRefs(root, { minScore: HTMLInputElement, file: HTMLInputElement });
  const viewport = new Viewport(ui.stage, drawDetections);
  /** @type {Detection[]} */
  let detections = [];
  let lastRequestId = 0;

  const listVisibleDetections = () => detections.filter(({ score }) => score >= ui.minScore.valueAsNumber);

  /** @param {CanvasRenderingContext2D} context */
  function drawDetections(context) {
    for (const [index, detection] of listVisibleDetections().entries()) {
      const box = viewport.toScreen(detection.corners);
      const colour = getClassColour(detection.class_id);
      drawBox(context, box, colour);
      if (index < MAX_CAPTIONS) drawCaption(context, box, formatDetection(detection), colour);
    }
  }

  function render() {
    const visibleDetections = listVisibleDetections();
    ui.minScoreValue.textContent = ui.minScore.valueAsNumber.toFixed(2);
    ui.summary.textContent = viewport.hasImage ? formatCount(visibleDetections.length, "object") : "";
    const rows = [...Map.groupBy(visibleDetections, ({ class_id }) => class_id)].map(([classId, group]) => {
      const name = createElement("span", { className: "class-name" }, getClassName(classId));
      return createElement("div", { className: "check" }, createSwatch(classId), name, String(group.length));
    });
    ui.classes.replaceChildren(...rows);
    viewport.requestRedraw();
  }

  /**
   * Replace the image with a message.
   * @param {string} title
   * @param {string} text
   */
  function showMessage(title, text) {
    detections = [];
    viewport.setImage(null);
    renderEmptyState(ui.empty, { title, text });
    render();
  }

  /** @param {File | undefined} file */
  async function predictFile(file) {
    if (!file) return;
    const requestId = ++lastRequestId;
    ui.imageName.textContent = file.name;
    showMessage("Predicting…", "The first image takes longest, while the model loads.");
    try {
      const response = await fetchOrThrow("api/detections", { method: "POST", body: file });
      /** @type {{image: string, width: number, height: number, detections: Detection[]}} */
      const prediction = await response.json();
      const bitmap = await fetchBitmap(prediction.image);
      if (requestId !== lastRequestId) return;
      detections = prediction.detections;
      renderEmptyState(ui.empty, null);
      viewport.setImage(bitmap, [prediction.width, prediction.height]);
      render();
    } catch (error) {
      if (requestId === lastRequestId) showMessage("Prediction failed", `${getErrorMessage(error)}.`);
    }
  }

  ui.minScore.oninput = render;
  ui.chooseFile.onclick = () => ui.file.click();
  ui.file.onchange = () => {
    predictFile(ui.file.files?.[0]);
    ui.file.value = ""; // so that choosing the same file fires `change` again
  };
  root.ondragover = (event) => event.preventDefault();
  root.ondrop = (event) => {
    event.preventDefault();
    predictFile(event.dataTransfer?.files[0]);
  };
  document.addEventListener("paste", (event) => {
    if (isVisible(root)) predictFile(event.clipboardData?.files[0]);
  });
  showMessage(
    "Drop an image here",
    "Or paste one. The latest model predicts its boxes; it is not added to the project.",
  );
}
