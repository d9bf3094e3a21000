"""The posterior over learning curves given an ablation, and the accuracy gains that it predicts.

The model is mAP = ceiling / (1 + (midpoint / n)^slope), where n is the boxed equivalent of the labels. Curves, each
with its own value for every weak label type, are drawn from the prior and resampled by their likelihood.
"""

import math
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from app.planning.allocation import DEFAULT_LABEL_VALUES, ImagesByTaskType, compute_boxed_equivalent
from db.enums import TaskType
from db.settings import Ablation, Refit

Samples = NDArray[np.float64]

PRIOR_SAMPLE_COUNT = 40_000
POSTERIOR_SAMPLE_COUNT = 2_000
MIDPOINT_RANGE = (0.3, 3000)  # log-uniform prior, in boxed images
SLOPE_RANGE = (0.25, 1.0)  # uniform prior
LABEL_VALUE_LOG_SIGMA = 0.8  # log-normal prior whose mean is the default value
MAX_REFINE_VALUE = 5  # a weak label is worth at most 1
MODEL_ERROR_SIGMA = 0.7  # in mAP points: real curves follow the model only roughly
MIN_SEED_SIGMA = 0.3  # in mAP points


@dataclass(frozen=True)
class Interval:
    """An estimate with its 95% interval."""

    value: float
    low: float
    high: float

    @classmethod
    def from_samples(cls, samples: Samples) -> Interval:
        return cls(*np.quantile(samples, [0.5, 0.025, 0.975]).tolist())

    def add_ap(self, ap: float) -> Interval:
        """Return this interval shifted by `ap` and clipped to [0, 100]."""
        return Interval(*(min(100, max(0, ap + offset)) for offset in (self.value, self.low, self.high)))


def _list_unique_runs(ablation: Ablation) -> list[Refit]:
    """Return each run once: a run may be both a boxes-only run and a leave-one-out run."""
    runs = [*ablation.boxes_alone, *ablation.without.values(), ablation.everything]
    return list({repr(run.images): run for run in runs if run}.values())


def _estimate_seed_variance(ablation: Ablation) -> float:
    """Return the variance of mAP between seeds, pooled over all runs."""
    variances = [np.var(run.ap, ddof=1) for run in _list_unique_runs(ablation)]
    return max(MIN_SEED_SIGMA**2, float(np.mean(variances)))


@cache
def _compute_t_quantile(degrees_of_freedom: float) -> float:
    """Return the two-sided 95% quantile of Student's t distribution, which at infinity is the normal one."""
    from scipy import stats  # takes about a second, which would delay every command and the first page

    return float(stats.t.ppf(0.975, degrees_of_freedom))


def compute_ap_interval(ablation: Ablation, run: Refit, baseline: Refit | None = None) -> Interval:
    """Return the mAP of `run`, or its paired difference from `baseline`.

    The interval combines the bootstrap variance over validation images with the variance between seeds.
    """
    seed_count = len(run.ap)
    value = float(np.mean(run.ap))
    bootstrap_samples = np.array(run.resampled)
    seed_variance = _estimate_seed_variance(ablation) / seed_count
    if baseline:
        value -= float(np.mean(baseline.ap))
        bootstrap_samples = bootstrap_samples - baseline.resampled
        seed_variance *= 2
    t_quantile = _compute_t_quantile(len(_list_unique_runs(ablation)) * (seed_count - 1))
    normal_quantile = _compute_t_quantile(math.inf)
    margin = math.sqrt(normal_quantile**2 * np.var(bootstrap_samples) + t_quantile**2 * seed_variance)
    low = value - margin if baseline else max(0, value - margin)
    return Interval(value, low, min(100, value + margin))


class CurvePosterior:
    """POSTERIOR_SAMPLE_COUNT learning curves, drawn by importance resampling with a fixed seed."""

    def __init__(self, ablation: Ablation) -> None:
        rng = np.random.default_rng(0)
        min_midpoint, max_midpoint = MIDPOINT_RANGE
        self._midpoint = np.exp(rng.uniform(math.log(min_midpoint), math.log(max_midpoint), PRIOR_SAMPLE_COUNT))
        self._slope = rng.uniform(*SLOPE_RANGE, PRIOR_SAMPLE_COUNT)
        log_mean = -(LABEL_VALUE_LOG_SIGMA**2) / 2
        self._label_values = {
            task_type: np.minimum(
                default * rng.lognormal(log_mean, LABEL_VALUE_LOG_SIGMA, PRIOR_SAMPLE_COUNT),
                MAX_REFINE_VALUE if task_type == TaskType.REFINE else 1,
            )
            for task_type, default in DEFAULT_LABEL_VALUES.items()
        }

        # The runs are scored on the same validation images, so their errors are correlated.
        runs = _list_unique_runs(ablation)
        independent_variance = _estimate_seed_variance(ablation) / len(runs[0].ap) + MODEL_ERROR_SIGMA**2
        covariance = np.cov([run.resampled for run in runs]) + independent_variance * np.eye(len(runs))
        precision = np.linalg.inv(covariance)
        observed_ap = np.array([np.mean(run.ap) for run in runs])
        fractions = np.stack([self._compute_ceiling_fraction(run.images) for run in runs], 1)  # [samples, runs]

        # Given the other parameters the ceiling is Gaussian, so it is integrated out of the likelihood.
        ceiling_precision = ((fractions @ precision) * fractions).sum(1)
        ceiling_mean = (fractions @ precision @ observed_ap / ceiling_precision).clip(0, 100)
        residuals = observed_ap - ceiling_mean[:, None] * fractions
        squared_distances = ((residuals @ precision) * residuals).sum(1)
        log_weights = -0.5 * (squared_distances + np.log(ceiling_precision.clip(min=1e-3)))
        weights = np.exp(log_weights - log_weights.max())
        indices = rng.choice(PRIOR_SAMPLE_COUNT, POSTERIOR_SAMPLE_COUNT, p=weights / weights.sum())

        ceiling_noise = rng.normal(size=POSTERIOR_SAMPLE_COUNT) / np.sqrt(ceiling_precision[indices])
        self._ceiling = (ceiling_mean[indices] + ceiling_noise).clip(0, 100)
        self._midpoint = self._midpoint[indices]
        self._slope = self._slope[indices]
        self._label_values = {task_type: values[indices] for task_type, values in self._label_values.items()}

    def _compute_ceiling_fraction(self, image_counts: ImagesByTaskType) -> Any:
        """Return, for each curve, the fraction of its ceiling that `image_counts` reaches."""
        return 1 / (1 + (self._midpoint / compute_boxed_equivalent(image_counts, self._label_values)) ** self._slope)

    @property
    def label_values(self) -> dict[TaskType, float]:
        """The posterior mean of each weak label type's value."""
        return {task_type: float(values.mean()) for task_type, values in self._label_values.items()}

    def predict_gain(self, counts_before: ImagesByTaskType, counts_after: ImagesByTaskType) -> Interval:
        """Return the change in mAP from `counts_before` to `counts_after`."""
        fraction_gain = self._compute_ceiling_fraction(counts_after) - self._compute_ceiling_fraction(counts_before)
        return Interval.from_samples(self._ceiling * fraction_gain)
