"""Treats a click as a noisy measurement of its object's centre.

The click query underweights the click, because it has memorized its training boxes. Each box is therefore shifted
towards its click by the gain `box_variance / (box_variance + offset_variance)`, where `offset_variance` is measured
between this project's clicks and boxes.
"""

import torch
from torch import Tensor

from detector.box_ops import box_xyxy_to_cxcywh

# Variances and standard deviations are in units of the box size.
PRIOR_VARIANCE = 0.02
PRIOR_CLICK_COUNT = 20  # the weight of PRIOR_VARIANCE
MIN_BOX_SIGMA = 0.03
BOX_SIGMA_PER_UNCERTAINTY = 0.45
MAX_GAIN = 0.3
LIKELIHOOD_VARIANCE_FACTOR = 1.25
MAX_RECENT_IMAGES = 200


def compute_click_offsets(boxes: Tensor, clicks: Tensor) -> Tensor:
    """Return each click's offset from its box's centre, in units of the box size and clamped to the box."""
    centre, size = box_xyxy_to_cxcywh(boxes).split(2, -1)
    return ((clicks - centre) / size.clamp(min=1e-6)).clamp(-0.5, 0.5)


class ClickPrior:
    def __init__(self) -> None:
        # Image id -> (sum of squared offsets, click count).
        self._offset_statistics: dict[int, tuple[float, int]] = {}

    @property
    def offset_variance(self) -> float:
        """Large if users click anywhere on an object, in which case boxes barely move."""
        statistics = [(PRIOR_VARIANCE * PRIOR_CLICK_COUNT, PRIOR_CLICK_COUNT), *self._offset_statistics.values()]
        return sum(squared_sum for squared_sum, _ in statistics) / sum(count for _, count in statistics)

    def compute_likelihood(self, boxes: Tensor, clicks: Tensor) -> Tensor:
        """Return the likelihood [n, k] of `clicks` [n, 2] given `boxes` [n, k, 4], scaled to 1 at a box's centre."""
        squared_distances = compute_click_offsets(boxes, clicks[:, None]).square().sum(-1)
        return (-squared_distances / (2 * LIKELIHOOD_VARIANCE_FACTOR * self.offset_variance)).exp()

    def shift_towards_clicks(self, image_id: int, boxes: Tensor, certainty: Tensor, clicks: Tensor) -> Tensor:
        """Return `boxes` [n, 4] with `certainty` [n] shifted towards `clicks` [n, 2], and update `offset_variance`."""
        offsets = compute_click_offsets(boxes, clicks)
        self._offset_statistics[image_id] = float(offsets.square().mean(1).sum()), len(clicks)
        if len(self._offset_statistics) > MAX_RECENT_IMAGES:
            del self._offset_statistics[next(iter(self._offset_statistics))]
        box_variance = (MIN_BOX_SIGMA + BOX_SIGMA_PER_UNCERTAINTY * (1 - certainty[:, None])).square()
        gain = (box_variance / (box_variance + self.offset_variance)).clamp(max=MAX_GAIN)
        shift = offsets * (boxes[:, 2:] - boxes[:, :2]) * gain
        # An edge on the image border is exact, so it stays.
        is_interior = (boxes > 0) & (boxes < 1)
        return torch.where(is_interior, boxes + shift.repeat(1, 2), boxes).clamp(0, 1)
