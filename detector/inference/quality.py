"""Estimates the IoU of a model's box with the box that a user would draw.

A logistic model of the box's signals gives a default estimate. A Bayesian linear correction then adapts it to the
project, from drawn boxes that the model predicted before it trained on them.
"""

from collections.abc import Mapping
from enum import StrEnum

import torch
import torch.nn.functional as F
from torch import Tensor

from detector.inference.quality_signals import Signals


class BoxOrigin(StrEnum):
    """The predictors that produced a box. Each has its own signals."""

    BLEND = "blend"  # the click query and SAM 2
    QUERY = "query"
    SAM = "sam"
    MATCH = "match"  # the detection that the filter matched to a click
    DETECTION = "detection"  # a detection without a click


# Of the logit. They are fitted to simulated clicks on three public datasets: `make bench-quality` prints a new fit.
DEFAULT_WEIGHTS: Mapping[BoxOrigin, Mapping[str, float]] = {
    BoxOrigin.BLEND: {
        "bias": -1.19,
        "log_uncertainty": -0.4,
        "log_size": 0.13,
        "click_offset": -1.18,
        "neighbour_overlap": -0.86,
        "enclosed_marks": -0.08,
        "view_agreement": 0.23,
        "sam_agreement": 1.71,
        "sam_score": 0.19,
        "has_box_prompts": -0.14,
    },
    BoxOrigin.QUERY: {
        "bias": -0.63,
        "score": 0.23,
        "log_uncertainty": -0.43,
        "log_size": 0.08,
        "click_offset": 0.54,
        "neighbour_overlap": -0.8,
        "enclosed_marks": -0.13,
        "detection_agreement": 0.37,
        "query_offset": -1.79,
        "view_agreement": 0.48,
    },
    BoxOrigin.SAM: {
        "bias": -1.28,
        "log_size": 0.26,
        "click_offset": -1.88,
        "neighbour_overlap": -0.41,
        "enclosed_marks": -0.14,
        "sam_agreement": 1.54,
        "sam_score": 1.43,
    },
    BoxOrigin.MATCH: {
        "bias": -0.25,
        "score": 0.37,
        "log_uncertainty": -0.56,
        "log_size": -0.0,
        "click_offset": -4.21,
        "neighbour_overlap": -0.65,
        "enclosed_marks": -0.21,
    },
    BoxOrigin.DETECTION: {
        "bias": -1.93,
        "score": 2.45,
        "log_uncertainty": -0.44,
        "log_size": -0.12,
    },
}

IOU_RANGE = (0.01, 0.99)
MAX_SAMPLES = 400  # the newest, since the model keeps improving
# The standard deviation of a box's IoU around its estimate, inflated because the boxes of one image are correlated.
RESIDUAL_SIGMA = 0.18
# The prior standard deviations of the correction, in IoU: of its value at each of KNOTS, of its slope in the log
# size, and of each class's offset.
KNOTS = (0.45, 0.7, 0.95)
SHARED_SIGMA = 0.02
KNOT_SIGMA = 0.03
SIZE_SIGMA = 0.02
CLASS_SIGMA = 0.02


def describe_boxes(origin: BoxOrigin, signals: Signals, classes: Tensor) -> Tensor:
    """Return the input [n, 3] of `IouCalibrator`: the default estimate, the log size and the class of each box."""
    weights = DEFAULT_WEIGHTS[origin]
    logits = torch.full((len(classes),), weights["bias"])
    for name in weights.keys() & signals.keys():
        logits += weights[name] * signals[name]
    return torch.stack([logits.sigmoid(), signals["log_size"], classes.float()], 1)


class IouCalibrator:
    """Corrects default estimates. With few samples, the prior keeps the correction small."""

    def __init__(self, samples: Tensor | None = None) -> None:
        self.samples = torch.zeros(0, 4) if samples is None else samples  # a description, then the measured IoU
        self._fit()

    def add_samples(self, descriptions: Tensor, measured_iou: Tensor) -> None:
        self.samples = torch.cat([self.samples, torch.cat([descriptions, measured_iou[:, None]], 1)])[-MAX_SAMPLES:]
        self._fit()

    def estimate_iou(self, descriptions: Tensor) -> Tensor:
        """Return the expected IoU [n] of the boxes that `describe_boxes` described."""
        return (descriptions[:, 0] + self._compute_basis(descriptions) @ self._coefficients).clamp(*IOU_RANGE)

    def _fit(self) -> None:
        self._classes = self.samples[:, 2].unique()
        basis = self._compute_basis(self.samples)
        residuals = self.samples[:, 3] - self.samples[:, 0]
        precision = basis.T @ basis + RESIDUAL_SIGMA**2 * torch.eye(basis.shape[1])
        self._coefficients = torch.linalg.solve(precision, basis.T @ residuals)

    def _compute_basis(self, descriptions: Tensor) -> Tensor:
        """Return the correction's basis functions [n, k], each scaled by its prior standard deviation.

        They are piecewise linear in the estimate, so samples of only the worst boxes barely move the good ones.
        """
        estimates, log_sizes, classes = descriptions[:, :3].split(1, 1)
        knot_distances = (estimates.clamp(KNOTS[0], KNOTS[-1]) - torch.tensor(KNOTS)).abs()
        columns = [
            torch.full_like(estimates, SHARED_SIGMA),
            KNOT_SIGMA * F.relu(1 - knot_distances / (KNOTS[1] - KNOTS[0])),
            SIZE_SIGMA * log_sizes,
            CLASS_SIGMA * (classes == self._classes),
        ]
        return torch.cat(columns, 1)
