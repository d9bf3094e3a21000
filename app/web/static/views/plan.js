// The Plan tab: the goal, the queue's mixture of task types, and the forecasts of mAP and label quality.

import { request } from "../state/api.js";
import { LABEL_KIND_NAMES, TASK_TYPE_NAMES } from "../state/display_names.js";
import { restartQueue } from "../state/navigation.js";
import { project, watchOverview } from "../state/project.js";
import { buildMeasuredCurve, renderChart } from "../widgets/chart.js";
import { createElement, getRefs, isVisible } from "../widgets/dom.js";
import {
  formatCost,
  formatCount,
  formatDuration,
  formatInterval,
  formatSigned,
  SECONDS_PER_HOUR,
} from "../widgets/formatting.js";
import { onSubmit } from "../widgets/forms.js";
import { buildQualityTiles } from "../widgets/quality_chart.js";
import { renderTable, renderTiles } from "../widgets/tables.js";

/** @import { AblationSummary, Costs, CurveSample, TaskType } from "../state/types.js" */

/** @import { FormFields } from "../widgets/forms.js" */
/** @import { Tile } from "../widgets/tables.js" */
/** @import { Report } from "./accuracy.js" */

/**
 * @typedef {object} QueuePolicy
 * @property {number | null} budget_hours
 * @property {number | null} target_ap
 * @property {number | null} target_iou
 * @property {number | null} target_good_fraction The fraction of the boxes with an IoU of at least 0.5.
 * @property {number | null} refine_fraction The fraction of the model's boxes to refine. If null, the planner chooses.
 * @property {Record<string, number>} mixture The weight of each task type. If it is empty, the planner chooses.
 */

/**
 * The further seconds to reach a target. Null is more than can be forecast.
 * @typedef {{likely: number | null, least: number | null, most: number | null, needs_more_images: boolean}} TargetCost
 */

/**
 * @typedef {object} Plan
 * @property {QueuePolicy} policy
 * @property {number} spent In seconds.
 * @property {number} seconds The planning horizon.
 * @property {Record<string, number>} pace The seconds per image of each task type.
 * @property {Record<string, number>} mixture The further images of each task type.
 * @property {number} unlabelled_images
 * @property {number | null} seconds_until_exhausted
 * @property {number} refined_objects
 * @property {number} seconds_per_object
 * @property {TargetCost | null} quality_target
 * @property {string} verdict
 * @property {number | null} ap
 * @property {boolean} no_longer_pays
 * @property {TargetCost | null} target
 * @property {CurveSample[]} forecast
 */

/** @param {Plan} plan */
const getBudgetSeconds = ({ policy }) => SECONDS_PER_HOUR * (policy.budget_hours ?? 0);

/**
 * @param {Plan} plan
 * @param {Costs} costs
 * @returns {Tile}
 */
function buildSpentTile(plan, costs) {
  const remainingSeconds = getBudgetSeconds(plan) - plan.spent;
  let note = formatCost(plan.spent, costs);
  if (plan.policy.budget_hours)
    note += remainingSeconds > 0 ? `; ${formatDuration(remainingSeconds)} left` : "; the budget is used up";
  return ["Spent", formatDuration(plan.spent), note];
}

/**
 * @param {Plan} plan
 * @returns {Tile}
 */
function buildForecastTile(plan) {
  const title = `mAP after ${formatDuration(plan.seconds)} more`;
  const forecast = plan.forecast.at(-1)?.ap;
  if (!forecast) return [title, null, "too little evidence"];
  return [title, `≈ ${forecast.value.toFixed(1)}`, `projected: ${formatInterval(forecast)}`];
}

/** @param {number | null} fraction */
const toPercent = (fraction) => (fraction === null ? null : Number((100 * fraction).toPrecision(10)));

/**
 * @param {string} title
 * @param {TargetCost | null} target
 * @param {Costs} costs
 * @param {string} reachedNote
 * @returns {Tile}
 */
function buildTargetTile(title, target, costs, reachedNote) {
  if (!target) return [title, null, "too little evidence"];
  const { likely: expectedSeconds, least: minSeconds, most: maxSeconds } = target;
  if (expectedSeconds === 0) return [title, "Reached", reachedNote];
  if (expectedSeconds === null) {
    const note =
      minSeconds === null ? "more labels are unlikely to reach it" : `at least ${formatDuration(minSeconds)} more`;
    return [title, "Out of reach", note];
  }
  const notes = [`${formatCost(expectedSeconds, costs)} more`];
  if (minSeconds === null) notes.push("too few checks for an interval");
  else notes.push(`${formatDuration(minSeconds)} to ${maxSeconds === null ? "never" : formatDuration(maxSeconds)}`);
  if (target.needs_more_images) notes.push("needs more images");
  return [title, `≈ ${formatDuration(expectedSeconds)}`, notes.join("; ")];
}

/**
 * @param {Plan} plan
 * @param {Costs} costs
 * @returns {Tile[]}
 */
function buildTargetTiles({ policy, target, quality_target: qualityTarget }, costs) {
  const tiles = [];
  if (policy.target_ap)
    tiles.push(buildTargetTile(`To reach mAP ${policy.target_ap}`, target, costs, "by the current model"));
  const conditions = [];
  if (policy.target_iou) conditions.push(`mean IoU ${policy.target_iou}`);
  if (policy.target_good_fraction) conditions.push(`${toPercent(policy.target_good_fraction)}% at IoU ≥ 0.5`);
  if (conditions.length)
    tiles.push(buildTargetTile(`To reach ${conditions.join(", ")}`, qualityTarget, costs, "by the current estimate"));
  return tiles.length ? tiles : [["Cost of a target", null, "enter a target"]];
}

/**
 * @param {string} name
 * @param {string} unit
 * @param {number} count
 * @param {number} secondsEach
 */
const buildMixtureRow = (name, unit, count, secondsEach) => [
  name,
  formatCount(count, unit),
  formatDuration(secondsEach),
  formatDuration(count * secondsEach),
];

/** @param {Plan} plan */
function describeImageSupply({ unlabelled_images: count, seconds_until_exhausted: seconds, seconds: horizon }) {
  if (!count) return "No unlabelled image is left; add more on the Project tab.";
  if (seconds === null) return "";
  const advice = seconds < 0.99 * horizon ? ` Add more to use the other ${formatDuration(horizon - seconds)}.` : "";
  const supply = `${formatCount(count, "is", "are")} unlabelled`;
  return `The images run out after about ${formatDuration(seconds)}: ${supply}.${advice}`;
}

/** @param {AblationSummary | null} ablation */
function describeForecastBasis(ablation) {
  if (!ablation) return "Until then the mixture uses the default label values and this project's seconds per image.";
  const images = formatCount(ablation.validation_images, "validation image");
  return (
    `From ablation runs of ${formatCount(ablation.steps, "step")} on ${images}. ` +
    "The projection's band adds the uncertainty of the gain to that of the current mAP."
  );
}

/**
 * @param {Record<string, HTMLElement>} ui
 * @param {Plan} plan
 * @param {Report} report
 */
function renderPlan(ui, plan, { points, costs, findings: ablation, label_quality: quality }) {
  const isMixtureFixed = Object.keys(plan.policy.mixture).length > 0;
  renderTiles(ui.tiles, [
    buildSpentTile(plan, costs),
    ["Current mAP@[.5:.95]", plan.ap?.toFixed(1), plan.ap === null ? "not measured yet" : "measured"],
    buildForecastTile(plan),
    ...buildQualityTiles(quality),
    ...buildTargetTiles(plan, costs),
  ]);
  ui.verdict.textContent = plan.verdict;
  ui.verdict.classList.toggle("stop", plan.no_longer_pays);
  const projectedCurve = {
    name: `Projected, with the ${isMixtureFixed ? "chosen" : "best"} mixture`,
    className: "model projected",
    samples: plan.forecast,
  };
  renderChart(ui.plot, ui.legend, [buildMeasuredCurve(points), projectedCurve], costs, plan.policy.target_ap);
  ui.caption.textContent = describeForecastBasis(ablation);

  const hasBudgetLeft = getBudgetSeconds(plan) > plan.spent;
  const horizon = `${hasBudgetLeft ? "the remaining" : "a further"} ${formatDuration(plan.seconds)}`;
  ui.horizon.textContent = `${isMixtureFixed ? "Planned" : "Best"} use of ${horizon}`;
  ui.imageSupply.textContent = describeImageSupply(plan);
  const mixtureRows = Object.entries(plan.mixture).map(([taskType, imageCount]) =>
    buildMixtureRow(TASK_TYPE_NAMES[/** @type {TaskType} */ (taskType)], "image", imageCount, plan.pace[taskType]),
  );
  if (plan.refined_objects)
    mixtureRows.push(buildMixtureRow(LABEL_KIND_NAMES.refine, "object", plan.refined_objects, plan.seconds_per_object));
  renderTable(ui.mixture, ["Kind", "Amount", "Each", "Time"], mixtureRows, "No image is left to label.");
  const gainRows = (ablation?.gains ?? []).map(({ ask: taskType, seconds, ap }) => [
    LABEL_KIND_NAMES[taskType],
    formatDuration(seconds),
    formatSigned(ap.value),
    formatInterval(ap, formatSigned),
  ]);
  renderTable(ui.gains, ["Kind", "Time", "mAP", "95% interval"], gainRows, "Nothing has been measured yet.");
}

/**
 * Read the policy form. Its `mode` is "best", "mixture" or a single task type.
 * @param {FormFields} fields
 * @returns {QueuePolicy}
 */
function parsePolicy(fields) {
  /** @type {Record<string, number>} */
  const mixture = {};
  for (const taskType of Object.keys(TASK_TYPE_NAMES)) {
    if (fields.mode === taskType) mixture[taskType] = 1;
    else if (fields.mode === "mixture" && Number(fields[taskType])) mixture[taskType] = Number(fields[taskType]);
  }
  if (fields.mode === "mixture" && !Object.keys(mixture).length)
    throw new Error("give at least one label kind a weight");
  return {
    budget_hours: Number(fields.budget) || null,
    target_ap: Number(fields.target) || null,
    target_iou: Number(fields.targetIou) || null,
    target_good_fraction: Number(fields.targetGoodPercent) / 100 || null,
    refine_fraction: fields.refinePercent ? Number(fields.refinePercent) / 100 : null,
    mixture,
  };
}

/** @param {HTMLElement} root */
export function mount(root) {
  const ui = getRefs(root, {
    policy: HTMLFormElement,
    budget: HTMLInputElement,
    mode: HTMLSelectElement,
    target: HTMLInputElement,
    targetIou: HTMLInputElement,
    targetGoodPercent: HTMLInputElement,
    refinePercent: HTMLInputElement,
  });
  let renderedKey = "";
  let filledPolicyKey = "";

  const weightFields = Object.entries(TASK_TYPE_NAMES).map(([taskType, displayName]) => {
    const field = createElement("input", {
      className: "field",
      type: "number",
      name: taskType,
      min: "0",
      max: "1000000",
      step: "any",
      placeholder: "0",
    });
    ui.weights.append(createElement("label", {}, displayName, field));
    return field;
  });

  function updateWeightsVisibility() {
    ui.weights.hidden = ui.mode.value !== "mixture";
  }

  /** @param {boolean} isDisabled */
  function setFormDisabled(isDisabled) {
    for (const control of ui.policy.elements) control.toggleAttribute("disabled", isDisabled);
  }

  /**
   * Fill the form only if the stored policy has changed, so that polling never erases what is being typed.
   * @param {QueuePolicy} policy
   */
  function fillForm({ budget_hours, target_ap, target_iou, target_good_fraction, refine_fraction, mixture }) {
    const policyKey = JSON.stringify([
      budget_hours,
      target_ap,
      target_iou,
      target_good_fraction,
      refine_fraction,
      mixture,
    ]);
    if (policyKey === filledPolicyKey) return;
    filledPolicyKey = policyKey;
    const taskTypes = Object.keys(mixture);
    ui.budget.value = String(budget_hours ?? "");
    ui.target.value = String(target_ap ?? "");
    ui.targetIou.value = String(target_iou ?? "");
    ui.targetGoodPercent.value = String(toPercent(target_good_fraction) ?? "");
    ui.refinePercent.value = String(toPercent(refine_fraction) ?? "");
    ui.mode.value = taskTypes.length > 1 ? "mixture" : (taskTypes[0] ?? "best");
    for (const field of weightFields) field.value = String(mixture[field.name] ?? "");
    setFormDisabled(false);
    updateWeightsVisibility();
  }

  async function update({ force = false } = {}) {
    const { totals, worker } = project.overview;
    const key = JSON.stringify([totals, worker.published, ui.plot.clientWidth, ui.plot.clientHeight]);
    if (!isVisible(root) || (key === renderedKey && !force)) return;
    renderedKey = key;
    /** @type {[Promise<Plan>, Promise<Report>]} */
    const requests = [request("GET", "plan"), request("GET", "accuracy")];
    const responses = await Promise.all(requests).catch(() => null);
    if (!responses) {
      renderedKey = ""; // the next poll retries, and the top bar reports the outage
      return;
    }
    const [plan, report] = responses;
    fillForm(plan.policy);
    renderPlan(ui, plan, report);
  }

  setFormDisabled(true); // submitted before its values arrive, the form would erase the budget
  ui.mode.onchange = updateWeightsVisibility;
  onSubmit(ui.policy, async (fields) => {
    await request("PUT", "plan", parsePolicy(fields));
    restartQueue();
    await update({ force: true });
    return "Applied.";
  });
  new ResizeObserver(() => update()).observe(ui.plot);
  watchOverview(() => project.isReachable && update());
}
