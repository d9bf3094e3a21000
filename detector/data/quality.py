"""What a box's expected IoU implies. This module does not import torch."""

import math

from detector.data.labels import Detection

BAD_IOU = 0.5  # a box with a lower IoU is bad: mAP@.5 counts it as a miss
ACCEPTED_IOU = 0.8  # the mean IoU of the click boxes that reach 0.7, which users are assumed to accept
# The logistic fit of P(IoU < BAD_IOU) to the expected IoU.
BAD_MIDPOINT = 0.48
BAD_SLOPE = 13.6


def get_expected_iou(detection: Detection) -> float:
    """Return the expected IoU of a model's box. Pre-labels and older pseudo-labels have only a score."""
    return detection.score if detection.expected_iou is None else detection.expected_iou


def estimate_bad_probability(expected_iou: float) -> float:
    """Return the probability that a box with `expected_iou` has an IoU below `BAD_IOU`."""
    return 1 / (1 + math.exp(BAD_SLOPE * (expected_iou - BAD_MIDPOINT)))
