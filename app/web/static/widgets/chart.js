// An SVG chart of mAP or label quality against labelling time, with the cost on the upper axis.

import { createElement, createSvg } from "./dom.js";
import { formatCost, formatInterval, SECONDS_PER_HOUR } from "./formatting.js";

/** @import { AccuracyPoint, Costs, CurveSample, Interval, LabellingTime } from "../state/types.js" */

/** @typedef {{name: string, className: string, samples: CurveSample[]}} Curve */
/** @typedef {{seconds: number, interval: Interval, title: string, className?: string}} SeriesSample */
/** @typedef {{name: string, className: string, samples: SeriesSample[]}} Series */
/** @typedef {(value: number) => number} Scale */

/**
 * @typedef {object} ValueAxis
 * @property {string} title
 * @property {number} min
 * @property {number} minSpan The axis extends at least this far above `min`.
 * @property {number} max The axis ends here at the latest.
 * @property {(value: number) => string} formatValue
 * @property {number | null} target
 */

const MARGIN = { left: 56, right: 28, top: 46, bottom: 42 };
const MAX_TICK_INTERVALS = 7;
const AXIS_PADDING_FACTOR = 1.04;
const MAX_LARGE_MARKERS = 25;

/**
 * Return evenly spaced round values from `minValue` to at least `maxValue`.
 * @param {number} minValue
 * @param {number} maxValue
 */
function computeTicks(minValue, maxValue) {
  /** @param {number} value */
  const round = (value) => Number(value.toPrecision(6));
  const span = maxValue - minValue;
  const magnitude = 10 ** Math.floor(Math.log10(span / MAX_TICK_INTERVALS));
  const step = magnitude * ([1, 2, 5].find((factor) => magnitude * factor * MAX_TICK_INTERVALS >= span) ?? 10);
  return Array.from({ length: Math.ceil(round(span / step)) + 1 }, (_, index) => round(minValue + index * step));
}

/** @param {LabellingTime} time */
export const getTotalSeconds = (time) => time.measured_seconds + time.estimated_seconds;

/**
 * @param {AccuracyPoint[]} points
 * @param {(point: AccuracyPoint) => string} [formatTooltip]
 * @returns {Curve}
 */
export function buildMeasuredCurve(points, formatTooltip = () => "") {
  const samples = points.map((point) => ({
    seconds: getTotalSeconds(point),
    ap: { value: point.ap, low: point.ap_low, high: point.ap_high },
    title: formatTooltip(point),
    className: `${point.estimated_seconds ? "estimated" : ""} ${point.is_current ? "" : "stale"}`,
  }));
  return { name: "The project's model", className: "model", samples };
}

/**
 * Draw a line with its confidence band. Only a measured curve has markers. An interval of width 0 is not drawn.
 * @param {Series} series
 * @param {Scale} scaleX
 * @param {Scale} scaleY
 */
function createSeriesGroup({ className, samples }, scaleX, scaleY) {
  const line = samples.map(({ seconds, interval }) => [scaleX(seconds), scaleY(interval.value)]);
  const boundedSamples = samples.filter(({ interval }) => interval.low < interval.high);
  const [lowerBound, upperBound] = /** @type {const} */ (["low", "high"]).map((key) =>
    boundedSamples.map(({ seconds, interval }) => [scaleX(seconds), scaleY(interval[key])]),
  );
  const band = createSvg("polygon", { points: [...lowerBound, ...upperBound.toReversed()].join(" ") });
  const group = createSvg("g", { class: className }, band, createSvg("polyline", { points: line.join(" ") }));
  if (className.includes("projected")) return group;

  // The band of a single sample has no area, so draw an error bar.
  if (boundedSamples.length === 1) group.append(createSvg("path", { d: `M${lowerBound[0]}L${upperBound[0]}` }));
  const r = samples.length > MAX_LARGE_MARKERS ? 2 : 5;
  for (const [index, sample] of samples.entries()) {
    const [cx, cy] = line[index];
    group.append(
      createSvg("circle", { cx, cy, r, class: sample.className ?? "" }, createSvg("title", {}, sample.title)),
    );
  }
  return group;
}

/**
 * @param {number} x
 * @param {number} y
 * @param {string | number} content
 * @param {Record<string, string>} [attributes]
 */
function createText(x, y, content, attributes = {}) {
  return createSvg("text", { x, y, "text-anchor": "middle", ...attributes }, String(content));
}

/**
 * Draw curves of mAP in `plot`.
 * @param {HTMLElement} plot
 * @param {HTMLElement} legend
 * @param {Curve[]} curves
 * @param {Costs} costs
 * @param {number | null} [target]
 */
export function renderChart(plot, legend, curves, costs, target = null) {
  /** @param {number} ap */
  const formatValue = (ap) => ap.toFixed(1);
  const allSeries = curves.map((curve) => ({
    ...curve,
    samples: curve.samples.map(({ ap, title, ...sample }) => ({
      ...sample,
      interval: ap,
      title: title || `mAP ${formatValue(ap.value)} (${formatInterval(ap)})`,
    })),
  }));
  const axis = { title: "mAP@[.5:.95]", min: 0, minSpan: 10, max: 100, formatValue, target };
  renderSeries(plot, legend, allSeries, costs, axis);
}

/**
 * Draw the non-empty series in `plot`, and label the last value of the first one.
 * @param {HTMLElement} plot
 * @param {HTMLElement} legend
 * @param {Series[]} allSeries
 * @param {Costs} costs
 * @param {ValueAxis} axis
 */
export function renderSeries(plot, legend, allSeries, costs, axis) {
  const series = allSeries.filter(({ samples }) => samples.length);
  legend.replaceChildren(
    ...series.map(({ name, className }) => createElement("span", { className }, createElement("i"), name)),
  );
  const lastSample = series[0]?.samples.at(-1);
  if (!lastSample) return plot.replaceChildren();

  const samples = series.flatMap(({ samples }) => samples);
  const maxSeconds = Math.max(1, ...samples.map((sample) => sample.seconds));
  const maxValue = AXIS_PADDING_FACTOR * Math.max(axis.target ?? 0, ...samples.map(({ interval }) => interval.high));
  const [unit, unitSeconds] = maxSeconds >= SECONDS_PER_HOUR ? ["hours", SECONDS_PER_HOUR] : ["minutes", 60];
  const xTicks = computeTicks(0, (AXIS_PADDING_FACTOR * maxSeconds) / unitSeconds);
  const yTicks = computeTicks(axis.min, Math.min(axis.max, Math.max(axis.min + axis.minSpan, maxValue)));

  const { clientWidth: width, clientHeight: height } = plot;
  const { left, top } = MARGIN;
  const right = width - MARGIN.right;
  const bottom = height - MARGIN.bottom;
  /** @type {Scale} */
  const scaleX = (seconds) => left + ((right - left) * seconds) / unitSeconds / Math.max(...xTicks);
  /** @type {Scale} */
  const scaleY = (value) => bottom - ((bottom - top) * (value - axis.min)) / (Math.max(...yTicks) - axis.min);

  const axes = [
    ...yTicks.flatMap((tick) => [
      createSvg("line", { x1: left, x2: right, y1: scaleY(tick), y2: scaleY(tick) }),
      createText(left - 8, scaleY(tick) + 4, tick, { "text-anchor": "end" }),
    ]),
    ...xTicks.flatMap((tick) => [
      createText(scaleX(tick * unitSeconds), bottom + 18, tick),
      createText(scaleX(tick * unitSeconds), top - 12, formatCost(tick * unitSeconds, costs)),
    ]),
    createText((left + right) / 2, height - 4, `Labelling time in ${unit}`, { class: "axis" }),
    createText((left + right) / 2, 13, "Cost", { class: "axis" }),
    createText(-(top + bottom) / 2, 13, axis.title, { class: "axis", transform: "rotate(-90)" }),
  ];
  if (axis.target !== null) {
    const y = scaleY(axis.target);
    axes.push(
      createSvg("line", { x1: left, x2: right, y1: y, y2: y, class: "target" }),
      createText(left + 4, y - 5, `Target ${axis.formatValue(axis.target)}`, { "text-anchor": "start" }),
    );
  }
  const { seconds, interval } = lastSample;
  const valueLabel = createText(scaleX(seconds) - 8, scaleY(interval.value) - 10, axis.formatValue(interval.value), {
    "text-anchor": "end",
    class: "latest",
  });
  const groups = series.toReversed().map((oneSeries) => createSeriesGroup(oneSeries, scaleX, scaleY));
  const attributes = { width, height, role: "img", "aria-label": `${axis.title} against labelling time` };
  plot.replaceChildren(createSvg("svg", attributes, ...axes, ...groups, valueLabel));
}
