"""A difference estimator of label quality: the boxes' expected IoU, corrected by the residuals of blind checks.

Checks are uniform samples of the boxes as they were then. Since then, users have refined the worst boxes and the model
has trained. The checks get the weights that minimise the error under a working model of those changes, and the
interval includes the error that remains. docs/quality.md describes the method, and `make bench-intervals` its coverage.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from db.metrics.intervals import Estimate, clip_fraction, compute_proportion_interval, compute_t_interval
from detector.data.quality import ACCEPTED_IOU, BAD_IOU, estimate_bad_probability

Vector = NDArray[np.float64]

MIN_CHECKS = 10  # for an interval
STEP_TOLERANCE = 20  # each verdict lowers the step count of its image's pseudo-label by 1, with the same model

# The working model. Each *_SIGMA is a prior standard deviation, in IoU.
RESIDUAL_SIGMA = 0.14  # of one box's IoU around its expected IoU
RESIDUAL_SIGMA_WEIGHT = 10  # in checks
IMAGE_CORRELATION = 0.3  # of the residuals of two boxes in one image
ACCEPTED_SIGMA = 0.06  # of the difference between the mean residuals of accepted boxes and pseudo-boxes
SLOPE_SIGMA = 0.3  # of the change of the mean residual per unit of expected IoU
DRIFT_SIGMA = 0.02  # of the change of the mean residual per doubling of the model's training steps


class Check(NamedTuple):
    """A model's box, and its IoU with the box that a user then drew without seeing it."""

    image_id: int
    expected_iou: float
    iou: float
    steps: int | None  # of the model that made the pseudo-box; None for an accepted box


@dataclass(frozen=True)
class BoxTotals:
    manual_count: int  # drawn or corrected by a user
    accepted_count: int
    pseudo_count: float
    expected_iou_sum: float  # of the pseudo-boxes
    bad_probability_sum: float  # of the pseudo-boxes
    image_count: int  # an upper bound on the images that have accepted boxes or pseudo-boxes

    @property
    def model_count(self) -> float:
        return self.accepted_count + self.pseudo_count

    @property
    def box_count(self) -> float:
        return self.manual_count + self.model_count


class QualityEstimates(NamedTuple):
    mean_iou: Estimate
    bad_fraction: Estimate


def estimate_quality(totals: BoxTotals, checks: Sequence[Check], model_steps: int) -> QualityEstimates:
    """Estimate the quality of at least one box, of which the manual ones count as IoU 1.

    `model_steps` is the step count of the model that made the pseudo-boxes.
    """
    if not totals.model_count:
        return QualityEstimates(Estimate(1, 1, 1), Estimate(0, 0, 0))
    mean_iou, bad_fraction = _estimate_model_boxes(totals, checks, model_steps)
    model_fraction = totals.model_count / totals.box_count
    return QualityEstimates(
        mean_iou.transform_linearly(model_fraction, 1 - model_fraction), bad_fraction.transform_linearly(model_fraction)
    )


def _estimate_model_boxes(totals: BoxTotals, checks: Sequence[Check], model_steps: int) -> QualityEstimates:
    """Estimate the quality of the accepted boxes and the pseudo-boxes."""
    mean_iou = (totals.expected_iou_sum + totals.accepted_count * ACCEPTED_IOU) / totals.model_count
    accepted_bad_count = totals.accepted_count * estimate_bad_probability(ACCEPTED_IOU)
    bad_fraction = (totals.bad_probability_sum + accepted_bad_count) / totals.model_count
    iou_residuals = np.array([check.iou - check.expected_iou for check in checks])
    bad_residuals = np.array([(check.iou < BAD_IOU) - estimate_bad_probability(check.expected_iou) for check in checks])
    if len(checks) < MIN_CHECKS:  # the missing residuals count as 0, so that one check cannot dominate
        return QualityEstimates(
            Estimate(clip_fraction(mean_iou + iou_residuals.sum() / MIN_CHECKS)),
            Estimate(clip_fraction(bad_fraction + bad_residuals.sum() / MIN_CHECKS)),
        )

    weights, error_ratio = _compute_weights(totals, checks, model_steps)
    # Recalibration has already moved the expected IoUs by between none and all of these weights' residuals.
    # The estimate assumes half, and the other half is an error term.
    absorbed_weights = weights * _bound_absorbed_fractions(checks, model_steps) / 2
    degrees_of_freedom = len(checks) - 1

    def correct_prediction(prediction: float, residuals: Vector, residual_variance: float) -> tuple[float, float]:
        absorbed = float(absorbed_weights @ residuals)
        return prediction + float(weights @ residuals) - absorbed, residual_variance * error_ratio + absorbed**2

    mean_iou, iou_variance = correct_prediction(mean_iou, iou_residuals, _estimate_residual_variance(iou_residuals))
    bad_fraction, bad_variance = correct_prediction(bad_fraction, bad_residuals, float(bad_residuals.var(ddof=1)))
    iou_bounds = compute_t_interval(mean_iou, iou_variance, degrees_of_freedom)
    bad_bounds = compute_proportion_interval(bad_fraction, bad_variance, degrees_of_freedom, 1 / error_ratio)
    return QualityEstimates(
        Estimate(clip_fraction(mean_iou), *iou_bounds), Estimate(clip_fraction(bad_fraction), *bad_bounds)
    )


def _compute_weights(totals: BoxTotals, checks: Sequence[Check], model_steps: int) -> tuple[Vector, float]:
    """Return the best linear unbiased predictor of the current mean residual.

    The result is the checks' weights, which sum to 1, and the mean squared error over the variance of one residual.
    """
    is_pseudo = np.array([check.steps is not None for check in checks])
    image_ids = np.array([check.image_id for check in checks])
    # How each check differs from the mean of the current boxes.
    accepted_offsets = totals.pseudo_count / totals.model_count - is_pseudo
    mean_expected_iou = totals.expected_iou_sum / max(1, totals.pseudo_count)
    iou_offsets = np.array([check.expected_iou - mean_expected_iou for check in checks]) * is_pseudo
    ages = np.abs(np.log2((model_steps + 1) / np.array([(check.steps or 0) + 1 for check in checks]))) * is_pseudo

    mismatch = ACCEPTED_SIGMA**2 * np.outer(accepted_offsets, accepted_offsets)
    if totals.pseudo_count:
        mismatch += SLOPE_SIGMA**2 * np.outer(iou_offsets, iou_offsets) + DRIFT_SIGMA**2 * np.minimum.outer(ages, ages)
    correlation = np.maximum(np.eye(len(checks)), IMAGE_CORRELATION * np.equal.outer(image_ids, image_ids))
    precisions = np.linalg.solve(correlation + mismatch / RESIDUAL_SIGMA**2, np.ones(len(checks)))
    # The current boxes share the checks' image effects, but not their own residuals: a checked box becomes manual.
    shared_ratio = IMAGE_CORRELATION / max(totals.image_count, len(set(image_ids)))
    error_ratio = 1 / precisions.sum() - shared_ratio + (1 - IMAGE_CORRELATION) / totals.model_count
    return precisions / precisions.sum(), float(error_ratio)


def _bound_absorbed_fractions(checks: Sequence[Check], model_steps: int) -> Vector:
    """Return, for each check, the fraction of `checks` that the current model has learned and its own had not."""
    steps = np.array([model_steps if check.steps is None else check.steps for check in checks])
    is_learned = np.abs(steps - model_steps) > STEP_TOLERANCE
    fractions: Vector = is_learned * (np.less_equal.outer(steps, steps) & is_learned).mean(1)
    return fractions


def _estimate_residual_variance(residuals: Vector) -> float:
    """Return the sample variance, raised towards RESIDUAL_SIGMA² if it is lower.

    Residuals are skewed: a sample without the rare bad boxes has both too high a mean and too low a variance.
    """
    variance = float(residuals.var(ddof=1))
    prior_fraction = RESIDUAL_SIGMA_WEIGHT / (RESIDUAL_SIGMA_WEIGHT + len(residuals) - 1)
    return variance + prior_fraction * max(0, RESIDUAL_SIGMA**2 - variance)
