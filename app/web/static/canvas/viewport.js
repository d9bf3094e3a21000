// An image with zoom and pan. Marks are on a second canvas above it, so that drawing them never repaints the image.

import { clearFocus, createElement, getEventTarget, isVisible } from "../widgets/dom.js";
import { getContext2d } from "./draw.js";

/** @import { Coordinates, Size } from "../state/types.js" */

const FIT_MARGIN_PIXELS = 8;
const MAX_SCALE = 40;
const MIN_DISPLAYED_SIDE_PIXELS = 100;
const WHEEL_PIXELS_PER_LINE = 30;
const WHEEL_PIXELS_PER_E_FOLD = 500;
const MIDDLE_BUTTON = 1;

export class Viewport {
  /** Screen pixels per image pixel. */
  scale = 1;
  /** The screen position of the image's top left corner. */
  origin = [0, 0];
  /** The original's size. The bitmap may be a downscaled copy. */
  imageSize = [0, 0];
  /** The upper canvas, which shows the marks and receives the input. */
  surface = createElement("canvas", { className: "surface" });
  #imageCanvas = createElement("canvas");
  /** @type {ImageBitmap | null} */
  #bitmap = null;
  #isFitted = true;
  /**
   * The part of the image that is fitted, or null for all of it.
   * @type {Coordinates | null}
   */
  #fittedRegion = null;
  #isImageDirty = true;
  /** @type {number | null} */
  #frameId = null;
  #isSpaceDown = false;
  /**
   * The pointer's offset from `origin` during a pan.
   * @type {Coordinates | null}
   */
  #panOffset = null;

  /**
   * `drawOverlay` draws the marks, in screen pixels.
   * @param {HTMLElement} stage
   * @param {(context: CanvasRenderingContext2D) => void} drawOverlay
   */
  constructor(stage, drawOverlay) {
    this.stage = stage;
    this.drawOverlay = drawOverlay;
    stage.prepend(this.#imageCanvas, this.surface);
    new ResizeObserver(() => this.#resizeCanvases()).observe(stage);
    this.#bindEvents();
  }

  get hasImage() {
    return this.#bitmap !== null;
  }

  /**
   * Show `bitmap`, or nothing if it is null.
   * @param {ImageBitmap | null} bitmap
   * @param {Size} [imageSize]
   * @param {Coordinates | null} [region]
   */
  setImage(bitmap, imageSize = [0, 0], region = null) {
    this.#bitmap = bitmap;
    this.imageSize = imageSize;
    this.fitImage(region);
  }

  /** @param {Coordinates | null} [region] */
  fitImage(region = null) {
    this.#isFitted = true;
    this.#fittedRegion = region;
    if (this.#bitmap) {
      const box = region ?? [0, 0, ...this.imageSize];
      const stageSize = [this.stage.clientWidth, this.stage.clientHeight];
      const scales = stageSize.map((side, axis) => (side - 2 * FIT_MARGIN_PIXELS) / (box[axis + 2] - box[axis]));
      this.scale = Math.max(1e-4, Math.min(...scales));
      this.origin = stageSize.map((side, axis) => (side - (box[axis] + box[axis + 2]) * this.scale) / 2);
    }
    this.#isImageDirty = true;
    this.requestRedraw();
  }

  /** @param {Coordinates} coordinates */
  toScreen(coordinates) {
    return coordinates.map((value, index) => value * this.scale + this.origin[index % 2]);
  }

  /**
   * Return the pointer's position in image pixels.
   * @param {MouseEvent} event
   */
  toImage(event) {
    const { left, top } = this.surface.getBoundingClientRect();
    return [event.clientX - left, event.clientY - top].map((value, axis) => (value - this.origin[axis]) / this.scale);
  }

  requestRedraw() {
    this.#frameId ??= requestAnimationFrame(() => {
      this.#frameId = null;
      this.#draw();
    });
  }

  /** @param {HTMLCanvasElement} canvas */
  #clearCanvas(canvas) {
    const context = getContext2d(canvas);
    context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
    context.clearRect(0, 0, this.stage.clientWidth, this.stage.clientHeight);
    return context;
  }

  #draw() {
    if (this.#isImageDirty) this.#drawImage();
    const context = this.#clearCanvas(this.surface);
    if (this.#bitmap) this.drawOverlay(context);
  }

  #drawImage() {
    const { origin, scale, imageSize } = this;
    const context = this.#clearCanvas(this.#imageCanvas);
    context.imageSmoothingEnabled = scale < 6;
    context.imageSmoothingQuality = scale < 0.5 ? "medium" : "low";
    if (this.#bitmap) context.drawImage(this.#bitmap, origin[0], origin[1], imageSize[0] * scale, imageSize[1] * scale);
    this.surface.dataset.view = this.#bitmap ? [...origin, scale].join() : "";
    this.#isImageDirty = false;
  }

  #resizeCanvases() {
    if (!isVisible(this.stage)) return this.requestRedraw(); // so that `drawOverlay` learns that nothing is on screen
    for (const canvas of [this.#imageCanvas, this.surface]) {
      canvas.width = Math.round(this.stage.clientWidth * devicePixelRatio);
      canvas.height = Math.round(this.stage.clientHeight * devicePixelRatio);
    }
    if (this.#isFitted) this.fitImage(this.#fittedRegion);
    this.#isImageDirty = true;
    this.#draw();
  }

  /**
   * @param {Coordinates} origin
   * @param {number} scale
   */
  #setTransform(origin, scale) {
    this.origin = origin;
    this.scale = scale;
    this.#isFitted = false;
    this.#isImageDirty = true;
    this.requestRedraw();
  }

  /**
   * Zoom so that the image point under the pointer stays in place.
   * @param {WheelEvent} event
   */
  #handleWheel(event) {
    event.preventDefault();
    if (!this.#bitmap) return;
    const anchor = this.toImage(event);
    const wheelPixels = event.deltaY * (event.deltaMode ? WHEEL_PIXELS_PER_LINE : 1);
    const minScale = MIN_DISPLAYED_SIDE_PIXELS / Math.max(...this.imageSize);
    const scale = Math.min(
      MAX_SCALE,
      Math.max(minScale, this.scale * Math.exp(-wheelPixels / WHEEL_PIXELS_PER_E_FOLD)),
    );
    const origin = this.origin.map((value, axis) => value + anchor[axis] * (this.scale - scale));
    this.#setTransform(origin, scale);
  }

  /** @param {boolean} isDown */
  #setSpaceDown(isDown) {
    this.#isSpaceDown = isDown;
    this.surface.classList.toggle("panning", isDown);
  }

  #bindEvents() {
    const { surface } = this;
    surface.addEventListener("wheel", (event) => this.#handleWheel(event), { passive: false });
    surface.addEventListener("pointerdown", (event) => {
      clearFocus();
      surface.setPointerCapture(event.pointerId);
      if (event.button !== MIDDLE_BUTTON && !this.#isSpaceDown) return;
      event.preventDefault();
      event.stopImmediatePropagation(); // a pan must not reach the editor's tools
      this.#panOffset = [event.clientX - this.origin[0], event.clientY - this.origin[1]];
    });
    surface.addEventListener("pointermove", ({ clientX, clientY }) => {
      if (this.#panOffset) this.#setTransform([clientX - this.#panOffset[0], clientY - this.#panOffset[1]], this.scale);
    });
    surface.addEventListener("lostpointercapture", () => {
      this.#panOffset = null;
    });
    document.addEventListener("keydown", (event) => {
      if (event.code !== "Space" || !isVisible(surface) || getEventTarget(event).matches("input, aside button")) return;
      event.preventDefault();
      this.#setSpaceDown(true);
    });
    document.addEventListener("keyup", (event) => {
      if (event.code === "Space") this.#setSpaceDown(false);
    });
    addEventListener("blur", () => this.#setSpaceDown(false));
  }
}
