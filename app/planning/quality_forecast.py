"""Forecasts the label quality of the whole dataset: every image is labelled, and then the worst boxes are refined."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from app.planning.state import ProjectState
from app.planning.verdicts import Values
from db.enums import BoxStatus, TaskType
from db.metrics.quality import LabelQuality
from db.settings import QueuePolicy
from detector.data.quality import estimate_bad_probability


class QualityCurve(NamedTuple):
    """The quality against further seconds. It starts when no unlabelled image is left."""

    seconds: Values
    mean_iou: Values
    bad_fraction: Values


def meets_quality_target(policy: QueuePolicy, mean_iou: float, bad_fraction: float) -> bool:
    return mean_iou >= (policy.target_iou or 0) and 1 - bad_fraction >= (policy.target_good_fraction or 0)


def find_target_seconds(
    curve: QualityCurve, policy: QueuePolicy, iou_error_factor: float = 1, bad_factor: float = 1
) -> float | None:
    """Return the first time at which `curve` meets the quality target, or None if it never does.

    The factors multiply 1 - mean IoU and the bad fraction, to give the time for a bound of the current estimate.
    """
    for seconds, mean_iou, bad_fraction in np.column_stack(curve).tolist():
        if meets_quality_target(policy, 1 - iou_error_factor * (1 - mean_iou), bad_factor * bad_fraction):
            return float(seconds)
    return None


@dataclass(frozen=True)
class QualityForecaster:
    state: ProjectState
    quality: LabelQuality

    def predict_curve(self, task_type: TaskType) -> QualityCurve:
        """Return the curve for labelling the remaining images with `task_type`, which is BOXES or POINTS."""
        state, quality = self.state, self.quality
        new_box_count = (state.unlabelled_count + quality.pending_image_count) * state.mean_image.objects
        drawn_count = state.unlabelled_count * state.mean_image.objects if task_type == TaskType.BOXES else 0

        # New boxes resemble those that can be refined together with those that have been.
        bins = [iou_bin for iou_bin in state.box_counts.bins if iou_bin.status == BoxStatus.PENDING]
        refined_ious = [verdict.expected_iou for verdict in state.verdict_model.verdicts]
        expected = np.array([*(iou_bin.mean_iou for iou_bin in bins), *refined_ious])
        candidate_counts = np.array([*(iou_bin.box_count for iou_bin in bins), *(0 for _ in refined_ious)], float)
        weights = np.where(candidate_counts, candidate_counts, state.verdict_counts.refined / max(1, len(refined_ious)))
        new_counts = weights * (new_box_count - drawn_count) / max(1, weights.sum())

        # The checks correct the estimate of the bad boxes, so the probabilities are scaled to agree with it.
        bad_count = quality.bad_fraction.value * quality.box_count
        bad_probabilities = np.array([estimate_bad_probability(iou) for iou in expected])
        bad_probabilities = (bad_probabilities * bad_count / max(1e-9, candidate_counts @ bad_probabilities)).clip(0, 1)
        iou_sum = quality.mean_iou.value * quality.box_count + drawn_count + new_counts @ expected
        bad_count += new_counts @ bad_probabilities
        total_count = quality.box_count + drawn_count + new_counts.sum()

        order = expected.argsort()
        verdicts = state.verdict_model.predict(expected)

        def accumulate(values_per_box: Values) -> Values:
            return np.append(0, ((candidate_counts + new_counts) * values_per_box)[order].cumsum())

        return QualityCurve(
            state.unlabelled_count * state.seconds_per_image[task_type] + accumulate(verdicts.seconds),
            ((iou_sum + accumulate(verdicts.iou_gain)) / total_count).clip(max=1),
            ((bad_count - accumulate(bad_probabilities)) / total_count).round(6).clip(min=0),
        )

    def select_task_type(self) -> TaskType:
        """Return whether clicking and refining, or boxing, reaches the quality target sooner."""
        if self.quality.mean_iou.low is None:  # too few checks to justify the more expensive task
            return TaskType.POINTS
        click_seconds, box_seconds = (
            find_target_seconds(self.predict_curve(task_type), self.state.policy)
            for task_type in (TaskType.POINTS, TaskType.BOXES)
        )
        if click_seconds is None:
            return TaskType.BOXES
        return TaskType.BOXES if box_seconds is not None and box_seconds < click_seconds else TaskType.POINTS
