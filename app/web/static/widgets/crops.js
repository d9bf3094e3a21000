// Square crops of single objects, with the model's box dashed and the user's mark solid.

import { isBox } from "../canvas/geometry.js";
import { formatQuery } from "../state/api.js";
import { openImage } from "../state/navigation.js";
import { getClassName } from "../state/project.js";
import { createElement, createSvg } from "./dom.js";
import { createMarkShape } from "./thumbnail.js";

/** @import { Disagreement, Mark, Region } from "../state/types.js" */

const CROP_TO_OBJECT_RATIO = 1.7;
// In image pixels.
const MIN_BOX_CROP_SIDE = 48;
const MIN_POINT_CROP_SIDE = 144;

/** @param {number[]} values */
const getExtent = (values) => Math.max(...values) - Math.min(...values);

/**
 * Return a crop that contains `modelBox` and `mark`, at least one of which is not null.
 * @param {number} imageId
 * @param {Region | null} modelBox
 * @param {Mark | null} mark
 */
export function createCrop(imageId, modelBox, mark) {
  const coordinates = [...(modelBox?.corners ?? []), ...(mark?.at ?? [])];
  const [xs, ys] = [0, 1].map((axis) => coordinates.filter((_, index) => index % 2 === axis));
  const minSide = modelBox || (mark && isBox(mark)) ? MIN_BOX_CROP_SIDE : MIN_POINT_CROP_SIDE;
  const side = Math.round(Math.max(minSide, CROP_TO_OBJECT_RATIO * Math.max(getExtent(xs), getExtent(ys))));
  const [left, top] = [xs, ys].map((values) => Math.round(Math.min(...values) + (getExtent(values) - side) / 2));

  const overlay = createSvg("svg", { viewBox: `${left} ${top} ${side} ${side}` });
  if (modelBox) {
    const shape = createMarkShape({ at: modelBox.corners, class_id: modelBox.class_id }, 0);
    shape.classList.add("dashed");
    overlay.append(shape);
  }
  if (mark) overlay.append(createMarkShape(mark, side / 40));
  const src = `api/images/${imageId}/crop?${formatQuery({ left, top, side })}`;
  return createElement(
    "span",
    { className: "thumbnail square" },
    createElement("img", { src, loading: "lazy", alt: "" }),
    overlay,
  );
}

/**
 * A disagreement is a model error on a validation image, and a possible label error on a training image.
 * @param {Disagreement["disagreement"]} disagreement
 * @param {boolean} isLabelSuspect
 */
function describeDisagreement({ fault, mark, detection }, isLabelSuspect) {
  const labelled = mark && getClassName(mark.class_id);
  const predicted = detection && getClassName(detection.class_id);
  switch (fault) {
    case "unmarked": // a detection without a mark
      return isLabelSuspect ? `Missed ${predicted}?` : `False ${predicted}`;
    case "unseen": // a mark without a detection
      return isLabelSuspect ? `No ${labelled} here?` : `Missed ${labelled}`;
    case "class":
      return isLabelSuspect ? `${predicted}, not ${labelled}?` : `${labelled} taken for ${predicted}`;
    default:
      return isLabelSuspect ? "Box too loose or tight?" : "Low IoU";
  }
}

/**
 * @param {Disagreement} record
 * @param {boolean} isLabelSuspect
 * @param {Node | null} [footer]
 */
export function createDisagreementCell({ image_id, name, disagreement }, isLabelSuspect, footer = null) {
  const text = describeDisagreement(disagreement, isLabelSuspect);
  const button = createElement(
    "button",
    { title: `${text} Open ${name}`, onclick: () => openImage(image_id) },
    createCrop(image_id, disagreement.detection, disagreement.mark),
    createElement("span", { className: "cell-text" }, createElement("b", { className: "name" }, text)),
  );
  return createElement("div", { className: "cell" }, button, footer);
}
