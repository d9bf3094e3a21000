"""A Monte Carlo model of a project whose boxes are checked and refined while the model trains and recalibrates."""

from dataclasses import dataclass

import numpy as np

from db.metrics.quality_estimator import BoxTotals, Check, estimate_quality
from detector.data.quality import ACCEPTED_IOU, BAD_IOU, estimate_bad_probability

ROUND_COUNT = 6
GAMMA_SHAPE = 3  # of 1 - IoU: residuals have a standard deviation of about 0.14 and a skewness of about -1.2
CALIBRATION_PRIOR_CHECKS = 5
MIN_ACCEPTED_IOU = 0.65  # the simulated user corrects a worse box
PSEUDO, ACCEPTED, MANUAL = range(3)


@dataclass(frozen=True)
class QualityScenario:
    check_count: int = 30
    check_rounds: tuple[int, ...] = tuple(range(ROUND_COUNT))
    mean_iou: float = 0.72  # of the first model's boxes
    bias: float = 0.05  # of the first model's expected IoU
    slope: float = 1.0  # of the expected IoU against the true conditional mean
    gain: float = 0.05  # of the mean IoU over all rounds
    predicted_gain: float = 0.03  # the part of `gain` that the expected IoU shows without recalibration
    recalibrates: bool = True
    refined_fraction: float = 0.1
    image_count: int = 96
    boxes_per_image: int = 10
    image_sigma: float = 0.25  # of the logarithm of 1 - IoU


QUALITY_SCENARIOS = {
    "10 checks": QualityScenario(check_count=10),
    "30 checks": QualityScenario(),
    "120 checks": QualityScenario(check_count=120),
    "good boxes": QualityScenario(mean_iou=0.81, bias=-0.05, gain=0.03),
    "no recalibration": QualityScenario(bias=0.1, recalibrates=False, check_count=60),
    "early checks": QualityScenario(check_rounds=(0,), bias=0.08),
    "late checks": QualityScenario(check_rounds=(ROUND_COUNT - 1,), bias=-0.08),
    "heavy refining": QualityScenario(check_rounds=(0, 1, 2), refined_fraction=0.4, slope=1.5, check_count=60),
    "six dense images": QualityScenario(image_count=6, boxes_per_image=100, image_sigma=0.4),
}


def simulate_quality_run(scenario, generator):
    """Return the QualityEstimates after the last round, the true mean IoU and the true fraction of bad boxes."""
    image_ids = np.repeat(np.arange(scenario.image_count), scenario.boxes_per_image)
    total_count = len(image_ids)
    difficulty = np.exp(generator.normal(-0.045, 0.3, total_count))  # the part that the model can predict
    image_effects = np.exp(generator.normal(-(scenario.image_sigma**2) / 2, scenario.image_sigma, scenario.image_count))
    errors = difficulty * image_effects[image_ids] * generator.gamma(GAMMA_SHAPE, 1 / GAMMA_SHAPE, total_count)
    kinds = np.full(total_count, PSEUDO)
    iou = np.zeros(total_count)
    checks, calibration_residuals = [], []
    for round_index in range(ROUND_COUNT + 1):  # the last iteration only applies the final model
        progress = round_index / ROUND_COUNT
        steps = 400 * (round_index + 1)
        mean_error = 1 - scenario.mean_iou - scenario.gain * progress
        iou = np.where(kinds == PSEUDO, (1 - mean_error * errors).clip(min=0), iou)
        raw_expected = scenario.mean_iou + scenario.bias + scenario.predicted_gain * progress
        raw_expected -= scenario.slope * mean_error * (difficulty - 1)
        shift = sum(calibration_residuals) / (len(calibration_residuals) + CALIBRATION_PRIOR_CHECKS)
        expected = np.where(kinds == PSEUDO, (raw_expected + shift * scenario.recalibrates).clip(0, 1), ACCEPTED_IOU)
        if round_index == ROUND_COUNT:
            break

        is_submitted = image_ids < scenario.image_count * (round_index + 1) / ROUND_COUNT
        if round_index in scenario.check_rounds:
            due_count = scenario.check_count * (scenario.check_rounds.index(round_index) + 1)
            count = due_count // len(scenario.check_rounds) - len(checks)
            for index in generator.choice(np.flatnonzero(is_submitted & (kinds != MANUAL)), count, replace=False):
                is_pseudo = kinds[index] == PSEUDO
                checks.append(Check(image_ids[index], expected[index], iou[index], steps if is_pseudo else None))
                if is_pseudo:
                    calibration_residuals.append(iou[index] - raw_expected[index])
                kinds[index] = MANUAL
        candidates = np.flatnonzero(is_submitted & (kinds == PSEUDO))
        refined_count = round(scenario.refined_fraction * total_count / ROUND_COUNT)
        refined = candidates[np.argsort(expected[candidates])[:refined_count]]
        kinds[refined] = np.where(iou[refined] >= MIN_ACCEPTED_IOU, ACCEPTED, MANUAL)

    pseudo_expected = expected[kinds == PSEUDO]
    totals = BoxTotals(
        manual_count=int((kinds == MANUAL).sum()),
        accepted_count=int((kinds == ACCEPTED).sum()),
        pseudo_count=len(pseudo_expected),
        expected_iou_sum=pseudo_expected.sum(),
        bad_probability_sum=sum(map(estimate_bad_probability, pseudo_expected.tolist())),
        image_count=scenario.image_count,
    )
    iou[kinds == MANUAL] = 1
    return estimate_quality(totals, checks, steps), iou.mean(), (iou < BAD_IOU).mean()


def measure_quality_coverage(scenario, run_count, seed=0):
    """Return the coverage and the mean interval width, each an array of the mean IoU's and the bad fraction's."""
    generator = np.random.default_rng(seed)
    is_covered, widths = [], []
    for _ in range(run_count):
        estimates, *true_values = simulate_quality_run(scenario, generator)
        pairs = zip(estimates, true_values, strict=True)
        is_covered.append([estimate.low <= true_value <= estimate.high for estimate, true_value in pairs])
        widths.append([estimate.width for estimate in estimates])
    return np.mean(is_covered, 0), np.mean(widths, 0)
