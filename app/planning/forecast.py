"""Summarises the mAP that each label type has added, and forecasts the mAP that more labelling time would add.

The fields of these dataclasses are public: they are the keys of `GET /api/plan` and `omnilabel status --json`.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np

from app.planning.allocation import count_images
from app.planning.goal import read_planning_state
from app.planning.posterior import CurvePosterior, Interval, compute_ap_interval
from app.planning.quality_forecast import QualityForecaster, find_target_seconds
from app.planning.state import ProjectState
from db import settings
from db.catalog.counters import ImageCounts
from db.enums import TaskType
from db.labelling import validation
from db.metrics import costs, planning
from db.metrics.quality import estimate_label_quality
from db.settings import Ablation
from db.store import Session

MIN_BOXED_IMAGES = 8
MIN_USEFUL_GAIN = 1.0  # in mAP points, from doubling the time spent
MAX_EXTRAPOLATION_FACTOR = 30  # times the time spent; a forecast beyond it is unreliable
MIN_PROJECTION_FACTOR = 1.5  # times the time of the largest boxes-only run
CURVE_SAMPLE_COUNT = 12


@dataclass(frozen=True)
class CurveSample:
    seconds: float
    ap: Interval


@dataclass(frozen=True)
class Gain:
    """The mAP that the labels of the task type `ask` add to all the other labels."""

    ask: TaskType
    images: int
    seconds: float
    ap: Interval


@dataclass(frozen=True)
class AblationSummary:
    """The latest ablation. As on the accuracy curve, times include labelling the validation set."""

    steps: int
    validation_images: int
    boxes_alone: list[CurveSample]  # runs on subsets of the boxed images
    projected: list[CurveSample]  # the extrapolation of `boxes_alone`
    everything: CurveSample  # the run on all labels
    gains: list[Gain]


@dataclass(frozen=True)
class TargetCost:
    """The further seconds to reach a target: the median and its 95% interval. None is beyond the forecast."""

    likely: float | None
    least: float | None
    most: float | None
    needs_more_images: bool


@dataclass
class Plan:
    policy: settings.QueuePolicy
    spent: float  # seconds
    seconds: float  # the planning horizon
    pace: dict[TaskType, float]  # seconds per image
    mixture: dict[TaskType, int]  # images to label within the horizon
    unlabelled_images: int
    seconds_until_exhausted: float | None  # until no image is unlabelled; None if the mixture uses no such image
    refined_objects: int  # Refine verdicts within the horizon
    seconds_per_object: float  # of a Refine verdict
    quality_target: TargetCost | None = None  # includes labelling every image
    verdict: str = ""
    is_measured: bool = False  # whether an ablation exists; the fields below `ap` need one
    ap: float | None = None
    gain: Interval | None = None
    no_longer_pays: bool = False
    target: TargetCost | None = None
    forecast: list[CurveSample] = field(default_factory=list)


@lru_cache(maxsize=2)
def _fit_posterior(ablation_json: str) -> CurvePosterior:
    """Take JSON because an `Ablation` is not hashable."""
    return CurvePosterior(Ablation.model_validate_json(ablation_json))


def _project_boxes_only(ablation: Ablation, training_seconds: float, validation_seconds: float) -> list[CurveSample]:
    """Extrapolate the largest boxes-only run to `training_seconds`, as if all that time had gone to boxes."""
    posterior = _fit_posterior(ablation.model_dump_json())
    run = ablation.boxes_alone[-1]
    start = compute_ap_interval(ablation, run)
    max_factor = max(MIN_PROJECTION_FACTOR, training_seconds / max(1, run.seconds))
    samples = []
    for factor in np.linspace(1, max_factor, CURVE_SAMPLE_COUNT).tolist():
        gain = posterior.predict_gain(run.images, {TaskType.BOXES: factor * run.images[TaskType.BOXES]})
        # The errors of the start and of the gain add in quadrature.
        lower_margin = math.hypot(start.value - start.low, gain.value - gain.low)
        upper_margin = math.hypot(start.high - start.value, gain.high - gain.value)
        ap = Interval(0, -lower_margin, upper_margin).add_ap(start.value + gain.value)
        samples.append(CurveSample(validation_seconds + factor * run.seconds, ap))
    return samples


def summarize_ablation(session: Session) -> AblationSummary | None:
    """Return the summary of the latest ablation, or None if none has run."""
    ablation = settings.read_setting(session, Ablation)
    full_run = ablation.everything
    if not full_run:
        return None
    seconds_by_kind = {row.kind: row.seconds for row in costs.get_time_by_kind(session)}
    validation_seconds = seconds_by_kind.get(costs.VALIDATION, 0)
    training_seconds = sum(seconds_by_kind.values()) - validation_seconds
    gains = [
        Gain(
            ask=task_type,
            images=full_run.images.get(task_type, 0),
            seconds=full_run.seconds - baseline.seconds,
            ap=compute_ap_interval(ablation, full_run, baseline),
        )
        for task_type, baseline in ablation.without.items()
    ]
    *boxes_only_samples, full_sample = (
        CurveSample(validation_seconds + run.seconds, compute_ap_interval(ablation, run))
        for run in (*ablation.boxes_alone, full_run)
    )
    return AblationSummary(
        steps=ablation.steps,
        validation_images=ablation.validation_images,
        boxes_alone=boxes_only_samples,
        projected=_project_boxes_only(ablation, training_seconds, validation_seconds),
        everything=full_sample,
        gains=gains,
    )


def _describe_missing_data(session: Session, state: ProjectState) -> str:
    """Return what must happen before the first ablation can run."""
    missing_count = validation.MIN_EVALUATION_IMAGES - ImageCounts.from_session(session).scorable
    if missing_count > 0:
        advice = "" if state.policy.target_ap else " (a target mAP makes the queue ask for them sooner)"
        return f"box {missing_count} more validation images{advice}"
    missing_count = MIN_BOXED_IMAGES - round(state.image_counts[TaskType.BOXES])
    if missing_count > 0:
        return f"box {missing_count} more of the training images"
    return "the worker has not run an ablation yet"


def _count_new_images(state: ProjectState, planned_counts: Mapping[TaskType, float]) -> float:
    return count_images(planned_counts) - count_images(state.image_counts)


def _estimate_seconds_until_exhausted(state: ProjectState) -> float | None:
    """Extrapolate the plan until it has used every unlabelled image. Return None if it uses none."""
    if not state.unlabelled_count:
        return 0
    planned_counts = state.compute_queue_target()
    planned_seconds = sum(
        max(0, planned_counts[task_type] - state.image_counts[task_type]) * seconds
        for task_type, seconds in state.seconds_per_image.items()
    )
    new_count = _count_new_images(state, planned_counts)
    return planned_seconds * state.unlabelled_count / new_count if new_count > 0 else None


def _estimate_target_cost(required_gain: float, state: ProjectState, posterior: CurvePosterior) -> TargetCost:
    """Search a geometric grid of durations for the shortest that adds `required_gain` mAP points."""
    factors = np.geomspace(0.01, MAX_EXTRAPOLATION_FACTOR, 80)
    durations = [0.0, *(max(1, state.spent_seconds) * factors).tolist()]
    allocations = {seconds: state.allocate_time(seconds, unlimited_images=True) for seconds in durations}
    gains = {seconds: posterior.predict_gain(state.image_counts, counts) for seconds, counts in allocations.items()}
    likely_seconds, min_seconds, max_seconds = (
        next((seconds for seconds, gain in gains.items() if getattr(gain, bound) >= required_gain), None)
        for bound in ("value", "high", "low")
    )
    new_count = _count_new_images(state, allocations[likely_seconds]) if likely_seconds else 0
    return TargetCost(likely_seconds, min_seconds, max_seconds, new_count > state.unlabelled_count)


def _estimate_quality_cost(forecaster: QualityForecaster) -> TargetCost:
    """Return the seconds to reach the quality target. The interval is that of the current estimate."""
    state, iou, bad = forecaster.state, forecaster.quality.mean_iou, forecaster.quality.bad_fraction
    curve = forecaster.predict_curve(TaskType.BOXES if list(state.mixture) == [TaskType.BOXES] else TaskType.POINTS)
    likely_seconds = find_target_seconds(curve, state.policy)
    if iou.low is None or iou.high is None or bad.low is None or bad.high is None:
        return TargetCost(likely_seconds, None, None, needs_more_images=False)
    iou_error, bad_fraction = max(1 - iou.value, 1e-6), max(bad.value, 1e-6)
    min_seconds, max_seconds = (
        find_target_seconds(curve, state.policy, (1 - iou_bound) / iou_error, bad_bound / bad_fraction)
        for iou_bound, bad_bound in ((iou.high, bad.low), (iou.low, bad.high))
    )
    return TargetCost(likely_seconds, min_seconds, max_seconds, needs_more_images=False)


def _assess_doubling(state: ProjectState, posterior: CurvePosterior) -> tuple[bool, str]:
    """Return whether doubling the time spent would add less than MIN_USEFUL_GAIN, and a sentence that says so."""
    doubled_counts = state.allocate_time(state.spent_seconds, unlimited_images=True)
    gain = posterior.predict_gain(state.image_counts, doubled_counts)
    if gain.high < MIN_USEFUL_GAIN:
        subject = "More labels of the chosen kind" if state.policy.mixture else "More labels"
        return True, f"{subject} no longer pay: as much time again would add at most {gain.high:.1f} mAP."
    condition = ", with more images," if _count_new_images(state, doubled_counts) > state.unlabelled_count else ""
    return False, f"As much time again{condition} should add {gain.value:.1f} mAP ({gain.low:.1f} to {gain.high:.1f})."


def compute_plan(session: Session, target_ap: float | None = None) -> Plan:
    """Return the mixture for the planning horizon and its forecast. `target_ap` overrides the policy's target."""
    state = read_planning_state(session)
    planned_counts = state.allocate_time(state.horizon_seconds)
    added_counts = {task_type: count - state.image_counts[task_type] for task_type, count in planned_counts.items()}
    refined_count = added_counts.pop(TaskType.REFINE)
    plan = Plan(
        policy=state.policy,
        spent=state.spent_seconds,
        seconds=state.horizon_seconds,
        pace={task_type: pace for task_type, pace in state.seconds_per_image.items() if task_type != TaskType.REFINE},
        mixture={task_type: round(count) for task_type, count in added_counts.items() if round(count) > 0},
        unlabelled_images=state.unlabelled_count,
        seconds_until_exhausted=_estimate_seconds_until_exhausted(state),
        refined_objects=round(refined_count * state.verdicts_per_image),
        seconds_per_object=state.seconds_per_image[TaskType.REFINE] / state.verdicts_per_image,
        ap=planning.get_latest_ap(session),
    )
    if state.policy.has_quality_target and (quality := estimate_label_quality(session)):
        plan.quality_target = _estimate_quality_cost(QualityForecaster(state, quality))
    ablation = settings.read_setting(session, Ablation)
    if not ablation.everything:
        plan.verdict = f"Too little evidence for a forecast: {_describe_missing_data(session, state)}."
        return plan

    posterior = _fit_posterior(ablation.model_dump_json())
    plan.is_measured = True
    if plan.ap is None:
        plan.ap = compute_ap_interval(ablation, ablation.everything).value
    plan.gain = posterior.predict_gain(state.image_counts, planned_counts)
    for seconds in np.linspace(0, state.horizon_seconds, CURVE_SAMPLE_COUNT).tolist():
        gain = posterior.predict_gain(state.image_counts, state.allocate_time(seconds))
        plan.forecast.append(CurveSample(state.spent_seconds + seconds, gain.add_ap(plan.ap)))
    plan.no_longer_pays, plan.verdict = _assess_doubling(state, posterior)
    if target_ap := target_ap or state.policy.target_ap:
        plan.target = _estimate_target_cost(target_ap - plan.ap, state, posterior)
    return plan
