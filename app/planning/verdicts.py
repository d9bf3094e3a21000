"""Predicts the outcome and duration of a Refine verdict from a box's expected IoU and from recent verdicts."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from db.metrics.planning import RecentVerdict
from detector.data.quality import BAD_IOU, estimate_bad_probability

type Values = NDArray[np.float64]

# The prior: users accept a box from about this IoU, and a box that they change has an IoU of at most MAX_CHANGED_IOU.
MIN_ACCEPTED_IOU = 0.7
MAX_CHANGED_IOU = 0.55
PRIOR_WEIGHT = 10  # in verdicts
KERNEL_SIGMA = 0.08  # in expected IoU


class VerdictForecast(NamedTuple):
    """Means per verdict, with one element per box."""

    change_rate: Values
    iou_gain: Values
    seconds: Values


@dataclass(frozen=True)
class VerdictModel:
    """A kernel regression of `verdicts` on the expected IoU, whose prior uses the seconds to look and to draw."""

    verdicts: Sequence[RecentVerdict]
    look_seconds: float
    draw_seconds: float

    def predict(self, expected_ious: ArrayLike) -> VerdictForecast:
        expected = np.asarray(expected_ious, float)
        change_rate = np.array([estimate_bad_probability(iou + BAD_IOU - MIN_ACCEPTED_IOU) for iou in expected])
        iou_gain = change_rate * (1 - np.minimum(expected, MAX_CHANGED_IOU))
        prior = np.stack([change_rate, iou_gain, self.look_seconds + change_rate * self.draw_seconds])

        past_expected, past_ious, past_seconds = np.reshape(self.verdicts, (-1, 3)).T
        observed = np.stack([past_ious < 1, 1 - past_ious, past_seconds])
        weights = np.exp(-0.5 * ((past_expected[:, None] - expected) / KERNEL_SIGMA) ** 2)  # [verdicts, boxes]
        return VerdictForecast(*(PRIOR_WEIGHT * prior + observed @ weights) / (PRIOR_WEIGHT + weights.sum(0)))
