// The estimated label quality, as tiles and as a chart against labelling time.

import { getTotalSeconds, renderSeries } from "./chart.js";
import { renderEmptyState } from "./dom.js";
import { formatCount, formatDuration, formatInterval, formatNumber } from "./formatting.js";

/** @import { Costs, LabellingTime } from "../state/types.js" */
/** @import { Tile } from "./tables.js" */

/** @typedef {{value: number, low: number | null, high: number | null}} Estimate The bounds are null without an interval. */
/** @typedef {"mean_iou" | "bad_fraction"} QualityMeasure */

/**
 * @typedef {object} LabelQuality
 * @property {Estimate} mean_iou
 * @property {Estimate} bad_fraction
 * @property {number} box_count
 * @property {number} model_box_count
 * @property {number} check_count
 * @property {number} skipped_check_count
 */

/** @typedef {{points: (LabelQuality & LabellingTime)[], min_check_count: number}} QualityReport */

/** Values are multiplied by `scale` for display. The axis starts at the first of `axisStarts` that shows them all. */
const MEASURES = {
  mean_iou: { title: "Mean label IoU", scale: 1, digits: 2, unit: "", axisStarts: [0.6, 0.4, 0], minSpan: 1 },
  bad_fraction: { title: "Boxes with IoU < 0.5", scale: 100, digits: 1, unit: "%", axisStarts: [0], minSpan: 10 },
};

const NO_BOXES = {
  title: "No boxes to estimate yet",
  text: "The estimate starts when the model has boxed the objects of a submitted image.",
};

/**
 * @param {QualityMeasure} measure
 * @param {number} value
 */
function formatValue(measure, value) {
  const { scale, digits, unit } = MEASURES[measure];
  return (scale * value).toFixed(digits) + unit;
}

/**
 * @param {QualityMeasure} measure
 * @param {LabelQuality} point
 */
function describeInterval(measure, point) {
  const { low, high } = point[measure];
  if (!point.model_box_count) return "all boxes are hand-made";
  if (low === null || high === null) return "too few checks for an interval";
  const bounds = formatInterval({ low, high }, (bound) => formatValue(measure, bound));
  return `${bounds}, from ${formatCount(point.check_count, "check")}`;
}

/**
 * @param {QualityReport | null} report
 * @returns {Tile[]}
 */
export function buildQualityTiles(report) {
  const point = report?.points.at(-1);
  return /** @type {const} */ (["mean_iou", "bad_fraction"]).map((measure) => {
    const { title } = MEASURES[measure];
    if (!point) return [title, null, "no boxes yet"];
    const prefix = point.model_box_count ? "≈ " : "";
    return [title, prefix + formatValue(measure, point[measure].value), describeInterval(measure, point)];
  });
}

/** @param {QualityReport} report */
function formatCaption({ points, min_check_count: minCheckCount }) {
  const point = points[points.length - 1];
  const boxes = formatCount(point.box_count, "training box", "training boxes");
  const sentences = [`The model made ${formatNumber(point.model_box_count)} of ${boxes}; the others count as IoU 1.`];
  if (point.mean_iou.low === null)
    sentences.push(`For an interval, check ${minCheckCount - point.check_count} more on the Review tab.`);
  if (point.skipped_check_count)
    sentences.push(`${formatCount(point.skipped_check_count, "skipped check")} can bias the estimate.`);
  return sentences.join(" ");
}

/**
 * @param {Record<string, HTMLElement>} ui
 * @param {QualityReport | null} report
 * @param {QualityMeasure} measure
 * @param {number | null} target
 * @param {Costs} costs
 */
export function renderQualityChart(ui, report, measure, target, costs) {
  const { title, scale, unit, axisStarts, minSpan } = MEASURES[measure];
  const samples = (report?.points ?? []).map((point) => {
    const { value, low, high } = point[measure];
    const seconds = getTotalSeconds(point);
    return {
      seconds,
      interval: { value: scale * value, low: scale * (low ?? value), high: scale * (high ?? value) },
      title: `${formatValue(measure, value)} after ${formatDuration(seconds)}: ${describeInterval(measure, point)}`,
      className: point.estimated_seconds ? "estimated" : "",
    };
  });
  const minValue = Math.min(scale * (target ?? 1), ...samples.map(({ interval }) => interval.low));
  renderEmptyState(ui.qualityEmpty, report ? null : NO_BOXES);
  ui.qualityCaption.textContent = report && formatCaption(report);
  const series = { name: "Estimate, with its 95% interval", className: "model", samples };
  renderSeries(ui.qualityPlot, ui.qualityLegend, [series], costs, {
    title: unit ? `${title}, in ${unit}` : title,
    min: axisStarts.find((start) => start <= minValue) ?? 0,
    minSpan,
    max: scale,
    formatValue: (value) => formatValue(measure, value / scale),
    target: target === null ? null : scale * target,
  });
}
