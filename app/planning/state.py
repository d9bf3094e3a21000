"""The planner's view of a project: its image counts, the seconds per image of each task type, and the time spent."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from app.planning.allocation import DEFAULT_LABEL_VALUES, apply_mixture, count_images, optimize_allocation
from app.planning.verdicts import VerdictModel
from db import settings
from db.catalog import classes
from db.catalog.counters import ImageCounts
from db.enums import TaskType
from db.labelling import object_tasks
from db.metrics import costs, planning
from db.predictions import proposals
from db.store import Session
from detector.data.labels import DropReason

DEFAULT_IMAGE_STATISTICS = planning.ImageStatistics(objects=5, classes=1, objects_sigma=5)
PRIOR_WEIGHT = 3  # an estimate from the cost settings counts as this many timed labels
MIN_SECONDS_PER_IMAGE = 0.5
LOOKAHEAD_IMAGE_COUNT = 10
LOOKAHEAD_OBJECT_COUNT = 10
DEFAULT_LOWEST_IOU = 0.5  # the expected IoU of the next box to refine, while there is none
MAX_REFINED_FRACTION = 0.3  # of the clicks: a forecast assumes that changing more boxes is not worth its time
MIN_HORIZON_IMAGES = 10  # without a budget, the plan covers at least the time to box this many images


def _estimate_acceptance_rate(session: Session) -> float | None:
    """Return the probability that a box on the next images is accepted, or None if they have no pseudo-labels.

    A score approximates an IoU. A box that was dropped for its low score would have to be drawn.
    """
    records = planning.list_upcoming(session, LOOKAHEAD_IMAGE_COUNT)
    pseudo_labels = [record.pseudo_label for record in records if record.pseudo_label]
    scores = [box.score for pseudo_label in pseudo_labels for box in pseudo_label.kept]
    expected_missing_count = sum(
        box.score
        for pseudo_label in pseudo_labels
        for box in pseudo_label.dropped
        if box.dropped == DropReason.LOW_SCORE
    )
    return sum(scores) / (len(scores) + expected_missing_count) if scores else None


def _estimate_seconds_per_image(
    session: Session, unit_costs: settings.Costs, mean_image: planning.ImageStatistics
) -> dict[TaskType, float]:
    """Return a weighted mean, per task type, of recent timings and a prior from the cost settings."""
    further_object_count = mean_image.objects - mean_image.classes  # after the first of each class
    class_count = classes.get_max_id(session) - len(classes.get_retired(session))
    priors = {
        TaskType.BOXES: mean_image.objects * unit_costs.box_seconds,
        TaskType.POINTS: (
            mean_image.classes * unit_costs.first_click_seconds
            + further_object_count * unit_costs.further_click_seconds
        ),
        TaskType.COUNTS: (class_count + further_object_count) * unit_costs.tag_seconds,
        TaskType.TAGS: class_count * unit_costs.tag_seconds,
    }

    # Users who are slow at the timed task types are likely to be slow at the others, so all priors are scaled.
    timed_counts, timed_seconds = planning.get_recent_timings(session)
    expected_seconds = sum(prior * timed_counts[task_type] for task_type, prior in priors.items())
    actual_seconds = sum(timed_seconds[task_type] for task_type in priors)
    smoothing_seconds = 1 + PRIOR_WEIGHT * priors[TaskType.BOXES]
    prior_scale = (actual_seconds + smoothing_seconds) / (expected_seconds + smoothing_seconds)

    acceptance_rate = _estimate_acceptance_rate(session)
    if acceptance_rate is not None:
        seconds_per_box = unit_costs.check_seconds + (1 - acceptance_rate) * unit_costs.box_seconds
        priors[TaskType.CHECK] = mean_image.objects * seconds_per_box

    estimates = {}
    for task_type, prior in priors.items():
        total_seconds = PRIOR_WEIGHT * (prior_scale * prior) + timed_seconds[task_type]
        estimates[task_type] = max(MIN_SECONDS_PER_IMAGE, total_seconds / (PRIOR_WEIGHT + timed_counts[task_type]))
    return estimates


class VerdictCounts(NamedTuple):
    refined: int
    changed: float  # checks and Refine verdicts: an estimate of those that did not accept the model's box

    @classmethod
    def from_times(cls, times: Sequence[costs.LabellingTime], recent: Sequence[planning.RecentVerdict]) -> Self:
        label_counts = {row.kind: row.labels for row in times}
        checked_count, refined_count = (label_counts.get(kind, 0) for kind in (costs.CHECK, costs.REFINE))
        change_rate = sum(verdict.iou < 1 for verdict in recent) / max(1, len(recent))
        return cls(refined_count, checked_count + change_rate * refined_count)


@dataclass(frozen=True)
class ProjectState:
    image_counts: dict[TaskType, float]  # of every task type
    unlabelled_count: int
    seconds_per_image: dict[TaskType, float]  # has CHECK only once pseudo-labels exist
    label_values: dict[TaskType, float]
    mean_image: planning.ImageStatistics
    box_counts: proposals.BoxCounts
    verdict_counts: VerdictCounts
    lowest_expected_ious: Sequence[float]  # of the next boxes to refine
    verdict_model: VerdictModel
    verdicts_per_image: float  # the Refine verdicts that change as many boxes as an image has objects
    spent_seconds: float
    validation_seconds: float  # the part of `spent_seconds` that went to validation images
    validation_count: int  # of submitted validation images
    policy: settings.QueuePolicy
    mixture: dict[TaskType, float]  # the queue's weights; if empty, it maximises mAP

    @classmethod
    def from_session(cls, session: Session, can_refine: bool = True) -> ProjectState:
        """Without `can_refine`, the state's plans include no object tasks."""
        times = costs.get_time_by_kind(session)
        seconds_by_kind = {row.kind: row.seconds for row in times}
        counts = ImageCounts.from_session(session)
        policy = settings.read_setting(session, settings.QueuePolicy)
        unit_costs = settings.read_setting(session, settings.Costs)
        mean_image = planning.get_image_statistics(session) or DEFAULT_IMAGE_STATISTICS
        seconds_per_image = _estimate_seconds_per_image(session, unit_costs, mean_image)

        recent_verdicts = planning.list_recent_verdicts(session)
        verdict_counts = VerdictCounts.from_times(times, recent_verdicts)
        lowest_ious = object_tasks.list_lowest_ious(session, LOOKAHEAD_OBJECT_COUNT)
        draw_seconds = seconds_per_image[TaskType.BOXES] / mean_image.objects
        verdict_model = VerdictModel(recent_verdicts, unit_costs.check_seconds, draw_seconds)
        next_verdicts = verdict_model.predict(lowest_ious or [DEFAULT_LOWEST_IOU])
        verdicts_per_image = mean_image.objects / float(next_verdicts.change_rate.mean())
        if can_refine:
            seconds_per_image[TaskType.REFINE] = verdicts_per_image * float(next_verdicts.seconds.mean())
        image_counts: dict[TaskType, float] = dict.fromkeys(TaskType, 0)
        image_counts.update(counts.by_task_type)
        image_counts[TaskType.REFINE] = verdict_counts.changed / mean_image.objects
        return cls(
            image_counts=image_counts,
            unlabelled_count=counts.unlabelled,
            seconds_per_image=seconds_per_image,
            label_values={**DEFAULT_LABEL_VALUES, **settings.read_setting(session, settings.LabelValues).by_task_type},
            mean_image=mean_image,
            box_counts=proposals.get_box_counts(session),
            verdict_counts=verdict_counts,
            lowest_expected_ious=lowest_ious,
            verdict_model=verdict_model,
            verdicts_per_image=verdicts_per_image,
            spent_seconds=sum(seconds_by_kind.values()),
            validation_seconds=seconds_by_kind.get(costs.VALIDATION, 0),
            validation_count=counts.scorable,
            policy=policy,
            mixture=policy.mixture,
        )

    @property
    def remaining_budget_seconds(self) -> float | None:
        if self.policy.budget_hours is None:
            return None
        return max(0, 3600 * self.policy.budget_hours - self.spent_seconds)

    @property
    def horizon_seconds(self) -> float:
        """The time to plan for: the remaining budget, or else as much again as has been spent."""
        min_seconds = MIN_HORIZON_IMAGES * self.seconds_per_image[TaskType.BOXES]
        return self.remaining_budget_seconds or max(self.spent_seconds, min_seconds)

    def compute_queue_target(self) -> dict[TaskType, float]:
        """Return the image counts that the queue steers towards.

        Only a budget is a reason to choose more expensive tasks because the images will run out.
        """
        return self.allocate_time(self.horizon_seconds, unlimited_images=not self.remaining_budget_seconds)

    def allocate_time(self, seconds: float, unlimited_images: bool = False) -> dict[TaskType, float]:
        """Return the image counts after `seconds` more, spent on `mixture` or else optimally."""
        unlabelled_count = math.inf if unlimited_images else self.unlabelled_count
        if self.mixture:
            return self._apply_mixture(self.mixture, seconds, unlabelled_count)

        durations = dict(self.seconds_per_image)
        if self.policy.refine_fraction is not None:
            durations.pop(TaskType.REFINE, None)
        planned_count = unlabelled_count if self.remaining_budget_seconds else math.inf
        counts = optimize_allocation(self.image_counts, seconds, durations, self.label_values, planned_count)
        growth = {task_type: count - self.image_counts[task_type] for task_type, count in counts.items()}
        new_count = count_images(growth)
        if new_count > unlabelled_count or (new_count > 0 and self.policy.refine_fraction):
            weights = {task_type: count for task_type, count in growth.items() if count > 0}
            return self._apply_mixture(weights, seconds, unlabelled_count)
        return counts

    def _apply_mixture(
        self, weights: dict[TaskType, float], seconds: float, unlabelled_count: float
    ) -> dict[TaskType, float]:
        max_fraction = 1 if self.policy.has_quality_target else MAX_REFINED_FRACTION
        if self.policy.refine_fraction is not None and TaskType.REFINE in self.seconds_per_image:
            max_fraction = self.policy.refine_fraction * self.mean_image.objects / self.verdicts_per_image
            weights = {**weights, TaskType.REFINE: max_fraction * weights.get(TaskType.POINTS, 0)}
        return apply_mixture(
            self.image_counts, seconds, self.seconds_per_image, weights, unlabelled_count, max_fraction
        )
