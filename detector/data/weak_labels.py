"""Simulation of weak labels from ground-truth boxes."""

import random
from collections import Counter

from detector.data.labels import Evidence, LabelKind, Mark, Tag

# Offsets from the box centre, as fractions of the box size.
CLICK_SIGMA = 0.12
MAX_CLICK_OFFSET = 0.4


def simulate_weak_label(
    ground_truth: Evidence, kind: LabelKind, rng: random.Random, uniform_clicks: bool = False
) -> Evidence:
    """Convert the boxes of `ground_truth` to points, counts or tags. Any other `kind` returns it unchanged.

    Clicks are normally distributed around the box centre, or uniformly over the box with `uniform_clicks`.
    """

    def sample_coordinate(low: float, high: float) -> float:
        if uniform_clicks:
            offset = rng.uniform(-0.5, 0.5)
        else:
            offset = max(-MAX_CLICK_OFFSET, min(MAX_CLICK_OFFSET, rng.gauss(0, CLICK_SIGMA)))
        return round(low + (high - low) * (0.5 + offset), 1)

    def sample_click(box: Mark) -> Mark:
        return Mark((sample_coordinate(*box.at[0::2]), sample_coordinate(*box.at[1::2])), box.class_id)

    if kind == LabelKind.POINTS:
        return Evidence(tuple(map(sample_click, ground_truth.marks)))
    if kind in (LabelKind.COUNTS, LabelKind.TAGS):
        counts = Counter(mark.class_id for mark in ground_truth.marks if mark.class_id)
        tags = (Tag(class_id, count if kind == LabelKind.COUNTS else None) for class_id, count in counts.items())
        return Evidence(tags=tuple(tags))
    return ground_truth
