"""95% confidence intervals of quantities in [0, 1], from small samples."""

import math
from dataclasses import dataclass

NORMAL_QUANTILE = 1.959964


@dataclass(frozen=True)
class Estimate:
    """A value with its 95% interval. The bounds are None if the sample is too small for one."""

    value: float
    low: float | None = None
    high: float | None = None

    @property
    def width(self) -> float:
        return math.inf if self.low is None or self.high is None else self.high - self.low

    def transform_linearly(self, scale: float, offset: float = 0) -> Estimate:
        """Return the estimate of `scale * value + offset`. `scale` must not be negative."""
        if self.low is None or self.high is None:
            return Estimate(scale * self.value + offset)
        return Estimate(scale * self.value + offset, scale * self.low + offset, scale * self.high + offset)


def clip_fraction(value: float) -> float:
    return min(1.0, max(0.0, float(value)))


def compute_t_interval(value: float, variance: float, degrees_of_freedom: float) -> tuple[float, float]:
    """Return the bounds of Student's interval for an estimate `value` with `variance`, clipped to [0, 1]."""
    from scipy.special import stdtrit  # slow to import, and most commands compute no interval

    margin = float(stdtrit(degrees_of_freedom, 0.975)) * math.sqrt(variance)
    return clip_fraction(value - margin), clip_fraction(value + margin)


def compute_proportion_interval(
    value: float, variance: float, degrees_of_freedom: float, trial_count: float
) -> tuple[float, float]:
    """Return the union of Student's interval and Wilson's interval for `trial_count` trials.

    Near 0 and 1 the sample variance collapses, and Wilson's interval does not.
    """
    t_low, t_high = compute_t_interval(value, variance, degrees_of_freedom)
    value = clip_fraction(value)
    prior_weight = NORMAL_QUANTILE**2 / trial_count
    centre = (value + prior_weight / 2) / (1 + prior_weight)
    margin = math.sqrt(prior_weight * (value * (1 - value) + prior_weight / 4)) / (1 + prior_weight)
    return clip_fraction(min(t_low, centre - margin)), clip_fraction(max(t_high, centre + margin))
