// The Accuracy tab: mAP and label quality against labelling time and cost, and AP by class.

import { formatQuery, getErrorMessage, request } from "../state/api.js";
import { formatLabelKind } from "../state/display_names.js";
import { openInCanvas, SETUP_REQUIRED } from "../state/navigation.js";
import { isSetUp, project, refreshOverview, watchOverview } from "../state/project.js";
import { buildMeasuredCurve, getTotalSeconds, renderChart } from "../widgets/chart.js";
import { createDisagreementCell } from "../widgets/crops.js";
import { createElement, createLink, getRefs, isVisible, renderEmptyState } from "../widgets/dom.js";
import {
  formatCost,
  formatCount,
  formatDuration,
  formatInterval,
  formatNumber,
  SECONDS_PER_HOUR,
} from "../widgets/formatting.js";
import { buildQualityTiles, renderQualityChart } from "../widgets/quality_chart.js";
import { renderTable, renderTiles } from "../widgets/tables.js";

/** @import { AblationSummary, AccuracyPoint, AccuracyReport, ClassAccuracy } from "../state/types.js" */
/** @import { Costs, DisagreementPage, EmptyState, LabellingTime, Overview, TaskPage } from "../state/types.js" */

/** @import { QualityMeasure, QualityReport } from "../widgets/quality_chart.js" */

/** @typedef {Record<string, HTMLElement>} Refs */
/** @typedef {{ap: number | null, mean_iou: number | null, bad_fraction: number | null}} Targets */
/** @typedef {AccuracyReport & {label_quality: QualityReport | null, targets: Targets}} Report */

const VALIDATION_INCREMENT = 10;
const VALIDATION_PAGE_SIZE = 200;
const MAX_ERROR_CROPS = 120;
const POINT_HEADERS = [
  "Time",
  "Cost",
  "mAP",
  "95% interval",
  "mAP on validation",
  "mAP@.5",
  "Label revision",
  "Steps",
  "Recipe",
  "Seed",
  "Validation set",
];

async function openUnboxedValidationImage() {
  let total = Infinity;
  for (let offset = 0; offset < total; offset += VALIDATION_PAGE_SIZE) {
    /** @type {TaskPage} */
    const page = await request(
      "GET",
      `images?${formatQuery({ filter: "validation", limit: VALIDATION_PAGE_SIZE, offset })}`,
    );
    const task = page.tasks.find(({ kind }) => kind !== "boxes" && kind !== "empty");
    if (task) return openInCanvas(task);
    total = page.total;
  }
}

/**
 * @param {Overview} overview
 * @param {ClassAccuracy[]} classes
 * @returns {EmptyState}
 */
function describeEmptyChart(overview, classes) {
  const { validation_boxed: boxedCount, images } = overview.totals;
  if (!isSetUp(overview)) return SETUP_REQUIRED;
  if (boxedCount && !classes.some(({ objects }) => objects)) {
    return {
      title: "mAP needs objects in the validation images",
      text: "Those submitted so far are empty. Box more of them, or add more.",
    };
  }
  if (boxedCount) return { title: "The curve starts with the first model", text: overview.worker.message };
  const title = "Accuracy needs validation images";
  if (!images.validation)
    return { title, text: "Add at least five unlabelled images, or import boxed ones for validation." };
  const text = `Box the random sample of ${formatCount(images.validation, "image")} to start the curve.`;
  return { title, text, action: "Box the first", run: openUnboxedValidationImage };
}

/**
 * Summarize a class's errors. The count covers only the images that the model has inspected.
 * @param {DisagreementPage} page
 */
function describeErrors(page) {
  const { disagreements, total, inspected_image_count: inspectedCount, image_count: imageCount } = page;
  if (!inspectedCount) return "errors not listed yet; they appear when the worker next evaluates the model";
  const scope =
    inspectedCount < imageCount
      ? `the ${formatNumber(inspectedCount)} of ${formatCount(imageCount, "validation image")} checked so far`
      : "the validation set";
  const truncationNote = disagreements.length < total ? `; the first ${disagreements.length} are shown` : "";
  return `${formatCount(total, "error")} on ${scope}${truncationNote}`;
}

/**
 * @param {Refs} ui
 * @param {ClassAccuracy} classAccuracy
 */
async function showClassErrors(ui, { id, name }) {
  try {
    /** @type {DisagreementPage} */
    const page = await request("GET", `disagreements?${formatQuery({ class_id: id, limit: MAX_ERROR_CROPS })}`);
    ui.errorsTitle.textContent = `${name}: ${describeErrors(page)}`;
    ui.errorCrops.replaceChildren(
      ...page.disagreements.map((disagreement) => createDisagreementCell(disagreement, false)),
    );
  } catch (error) {
    ui.errorsTitle.textContent = `${name}: the errors could not be loaded (${getErrorMessage(error)})`;
    ui.errorCrops.replaceChildren();
  }
  ui.errors.togglePopover(true);
}

/** @param {AccuracyPoint} point */
const formatApInterval = ({ ap_low: low, ap_high: high }) =>
  low < high ? formatInterval({ low, high }) : "no interval";

/** @param {AccuracyPoint} point */
function describeUncertainty(point) {
  const images = point.new_images
    ? `${point.validation_images} validation and ${point.new_images} new images`
    : formatCount(point.validation_images, "validation image");
  return `${formatApInterval(point)}, on ${images}${point.is_current ? "" : "; to be rescored"}`;
}

/** @param {LabellingTime} time */
function describeTiming(time) {
  if (time.estimated_seconds) return `${formatDuration(time.estimated_seconds)} of it estimated`;
  return time.measured_seconds ? "all of it measured" : "not measured yet";
}

/** @param {LabellingTime} time */
const formatTime = (time) => `${time.estimated_seconds ? "≈ " : ""}${formatDuration(getTotalSeconds(time))}`;

/** @param {LabellingTime[]} times */
const sumTimes = (times) => ({
  measured_seconds: times.reduce((sum, time) => sum + time.measured_seconds, 0),
  estimated_seconds: times.reduce((sum, time) => sum + time.estimated_seconds, 0),
});

/**
 * Return the cells under POINT_HEADERS.
 * @param {AccuracyPoint} point
 * @param {Costs} costs
 */
function formatPointCells(point, costs) {
  const staleNote = point.is_current ? "" : " (to be rescored)";
  return [
    formatTime(point),
    formatCost(getTotalSeconds(point), costs),
    point.ap.toFixed(1),
    formatApInterval(point),
    point.validation_ap.toFixed(1),
    point.ap50.toFixed(1),
    ...[point.label_revision, point.steps, point.recipe, point.seed].map(String),
    `${point.validation_set}, ${formatCount(point.validation_images, "image")}${staleNote}`,
  ];
}

/** @param {AblationSummary | null} ablation */
function buildAblationCurves(ablation) {
  if (!ablation) return [];
  return [
    {
      name: `All labels, ${formatNumber(ablation.steps)} steps`,
      className: "ablation",
      samples: [ablation.everything],
    },
    { name: "Boxes only, the same steps", className: "boxes", samples: ablation.boxes_alone },
    { name: "Boxes only, projected", className: "boxes projected", samples: ablation.projected },
  ];
}

/**
 * @param {Refs} ui
 * @param {Report} report
 */
function renderSummary(ui, { points, spend, costs, label_quality: quality }) {
  const lastPoint = points.at(-1);
  const totalTime = sumTimes(spend);
  const totalSeconds = getTotalSeconds(totalTime);
  renderTiles(ui.tiles, [
    ["mAP@[.5:.95]", lastPoint?.ap.toFixed(1), lastPoint ? describeUncertainty(lastPoint) : "not measured yet"],
    [
      "mAP@.5",
      lastPoint?.ap50.toFixed(1),
      lastPoint ? `after ${formatCount(lastPoint.steps, "step")}` : "not measured yet",
    ],
    ...buildQualityTiles(quality),
    ["Labelling time", formatDuration(totalSeconds), describeTiming(totalTime)],
    ["Cost", formatCost(totalSeconds, costs), `at ${formatCost(SECONDS_PER_HOUR, costs)} an hour`],
  ]);
}

/** @param {AccuracyReport} report */
function formatCaption({ points, spend, costs, findings: ablation }) {
  const lastPoint = points.at(-1);
  if (!lastPoint) return "";
  const sentences = ["Time includes validation, review and refining. Bands are 95% intervals."];
  if (lastPoint.ap_low === lastPoint.ap_high) sentences.push("An interval needs 3 validation images.");
  if (lastPoint.new_images) sentences.push("Newly labelled images correct the mAP and narrow its band.");
  if (ablation && lastPoint.steps > ablation.steps)
    sentences.push("The project's model has trained longer than the ablation runs.");
  if (sumTimes(spend).estimated_seconds)
    sentences.push(`Hollow points and ≈ include untimed labels, estimated at ${costs.box_seconds} s per box.`);
  return sentences.join(" ");
}

/**
 * @param {Refs} ui
 * @param {Report} report
 */
function renderCurves(ui, report) {
  const { points, classes, costs, findings: ablation } = report;
  const hasPoints = points.length > 0;
  const rows = points.map((point) => formatPointCells(point, costs));
  renderTable(ui.points, POINT_HEADERS, rows, "There is no point yet.");
  renderEmptyState(ui.empty, hasPoints ? null : describeEmptyChart(project.overview, classes));
  const modelCurve = buildMeasuredCurve(points, (point) =>
    formatPointCells(point, costs)
      .map((cell, index) => `${POINT_HEADERS[index]}: ${cell}`)
      .join("\n"),
  );
  ui.downloads.hidden = !hasPoints && !report.label_quality;
  ui.caption.textContent = formatCaption(report); // before the chart, which takes the remaining height
  const curves = hasPoints ? [modelCurve, ...buildAblationCurves(ablation)] : [];
  renderChart(ui.plot, ui.legend, curves, costs, report.targets.ap);
}

/**
 * @param {Refs} ui
 * @param {AccuracyReport} report
 */
function renderSidebar(ui, { spend, classes }) {
  const { validation_boxed: boxedCount, images } = project.overview.totals;
  const progress = `${boxedCount} of ${formatCount(images.validation, "image")} boxed.`;
  ui.validation.textContent = `${progress} They are a random sample, boxed unassisted and never trained on.`;
  ui.boxValidation.hidden = boxedCount >= images.validation;

  const timeRows = spend.map((time) => [
    formatLabelKind(time.kind).replace(/^./, (letter) => letter.toUpperCase()),
    String(time.labels),
    formatTime(time),
    time.labels ? formatDuration(getTotalSeconds(time) / time.labels) : "–",
  ]);
  renderTable(ui.timeByKind, ["Kind", "Labels", "Time", "Per label"], timeRows, "Time is measured as you label.");

  const classRows = classes.map((classAccuracy) => {
    const { name, ap, objects, has_too_few: hasTooFew } = classAccuracy;
    const warning = hasTooFew && createElement("span", { className: "badge warning" }, "too few to judge");
    return [
      ap === null ? name : createLink(name, () => showClassErrors(ui, classAccuracy)),
      createElement("span", {}, warning, ` ${objects}`),
      ap?.toFixed(1) ?? "–",
    ];
  });
  renderTable(ui.classes, ["Class", "Validation objects", "AP"], classRows, "Name the classes on the Project tab.");
}

/** @param {HTMLElement} root */
export function mount(root) {
  /** @type {Refs} */
  const ui = getRefs(root);
  let renderedKey = "";
  /** @type {Report | null} */
  let lastReport = null;
  /** @type {QualityMeasure} */
  let qualityMeasure = "mean_iou";

  /** @param {QualityMeasure} measure */
  function showQuality(measure) {
    qualityMeasure = measure;
    ui.showIou.ariaPressed = String(measure === "mean_iou");
    ui.showBad.ariaPressed = String(measure === "bad_fraction");
    if (lastReport)
      renderQualityChart(ui, lastReport.label_quality, measure, lastReport.targets[measure], lastReport.costs);
  }

  async function update() {
    if (!isVisible(root)) return;
    /** @type {Report} */
    const report = await request("GET", "accuracy");
    const { totals, worker } = project.overview;
    const key = JSON.stringify([report, totals, worker.message, ui.plot.clientWidth, ui.plot.clientHeight]);
    if (key === renderedKey) return;
    renderSummary(ui, report);
    renderCurves(ui, report);
    renderSidebar(ui, report);
    lastReport = report;
    showQuality(qualityMeasure);
    renderedKey = key;
  }

  ui.showIou.onclick = () => showQuality("mean_iou");
  ui.showBad.onclick = () => showQuality("bad_fraction");
  ui.errorCrops.onclick = () => ui.errors.hidePopover();
  ui.boxValidation.onclick = openUnboxedValidationImage;
  ui.growValidation.onclick = async () => {
    /** @type {{added: number}} */
    const { added } = await request("POST", "validation", { count: VALIDATION_INCREMENT });
    ui.growValidation.textContent = added
      ? `Add ${VALIDATION_INCREMENT} images`
      : "None is left: import more, then retry";
    refreshOverview();
  };
  new ResizeObserver(update).observe(ui.plot);
  watchOverview(() => project.isReachable && update());
}
