// Formats counts, durations, costs and intervals.

/** @import { Costs } from "../state/types.js" */

export const SECONDS_PER_HOUR = 3600;

/** @param {number} value */
export const formatNumber = (value) => value.toLocaleString("en");

/**
 * @param {number} count
 * @param {string} singular
 * @param {string} [plural]
 */
export function formatCount(count, singular, plural = `${singular}s`) {
  return `${formatNumber(count)} ${count === 1 ? singular : plural}`;
}

/** @param {number} seconds */
export function formatDuration(seconds) {
  if (seconds < 10) return `${seconds.toFixed(1)} s`;
  if (seconds < 90) return `${Math.round(seconds)} s`;
  if (seconds < 90 * 60) return `${(seconds / 60).toFixed(1)} min`;
  return `${(seconds / SECONDS_PER_HOUR).toFixed(1)} h`;
}

/**
 * Format the wage for `seconds` of labelling.
 * @param {number} seconds
 * @param {Costs} costs
 */
export function formatCost(seconds, costs) {
  const amount = (seconds / SECONDS_PER_HOUR) * costs.hourly_wage;
  const digits = amount < 100 ? 2 : 0;
  return costs.currency + amount.toLocaleString("en", { minimumFractionDigits: digits, maximumFractionDigits: digits });
}

/** @param {number} value */
export const formatSigned = (value) => `${value < 0 ? "−" : "+"}${Math.abs(value).toFixed(1)}`;

/**
 * @param {{low: number, high: number}} interval
 * @param {(bound: number) => string} [formatBound]
 */
export function formatInterval({ low, high }, formatBound = (bound) => bound.toFixed(1)) {
  return `${formatBound(low)} to ${formatBound(high)}`;
}
