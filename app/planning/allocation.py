"""Converts a mixture of label types to an equivalent number of boxed images, and allocates labelling time.

TaskType.REFINE counts the boxes that users drew or corrected among clicks, divided by the mean objects per image.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from db.enums import TaskType

ImagesByTaskType = Mapping[TaskType, Any]  # image count per label type; scalars or arrays
LabelValueMap = Mapping[TaskType, Any]  # marginal value of the first label of each type, in boxed images

# Used until an ablation has measured the values. Redrawing the box with the lowest expected IoU teaches twice as much
# as redrawing a random one.
DEFAULT_LABEL_VALUES = {
    TaskType.POINTS: 0.35,
    TaskType.CHECK: 0.6,
    TaskType.COUNTS: 0.05,
    TaskType.TAGS: 0.005,
    TaskType.REFINE: 2.0,
}
# Weak labels rely on boxed images for object extents, so their value falls as they outnumber those images.
WEAK_LABEL_EXPONENT = 0.7
# Weak labels teach something even without a boxed image.
BOXED_COUNT_OFFSET = 0.5
# Images with these label types can later be upgraded to boxes.
UPGRADABLE_TYPES = (TaskType.POINTS, TaskType.COUNTS, TaskType.TAGS)
WEAK_TYPES = (TaskType.CHECK, *UPGRADABLE_TYPES)
GRID_SIZE = 51  # candidate splits of the time between boxes and a weak type
REFINE_GRID_SIZE = 21  # candidate fractions of the time for refining


def count_images(image_counts: ImagesByTaskType) -> float:
    """Return the number of labelled images, to which refining adds none."""
    return float(sum(count for task_type, count in image_counts.items() if task_type != TaskType.REFINE))


def _count_upgraded_images(image_counts: ImagesByTaskType, label_values: LabelValueMap) -> Any:
    """Return the number of clicked images that would have to be boxed to teach as much as the refined boxes do.

    The worst boxes are refined first, so the value of a further one falls linearly to 0 at the last.
    """
    clicked_count = image_counts.get(TaskType.POINTS, 0)
    fraction = np.minimum(1, image_counts.get(TaskType.REFINE, 0) / np.maximum(clicked_count, 1e-9))
    return clicked_count * np.minimum(1, label_values.get(TaskType.REFINE, 0) * fraction * (1 - fraction / 2))


def compute_boxed_equivalent(image_counts: ImagesByTaskType, label_values: LabelValueMap) -> Any:
    """Return the number of boxed images that would give the same accuracy as `image_counts`."""
    upgraded_count = _count_upgraded_images(image_counts, label_values)
    boxed_count = image_counts.get(TaskType.BOXES, 0) + upgraded_count + BOXED_COUNT_OFFSET
    weak_value = sum(label_values.get(task_type, 0) * image_counts.get(task_type, 0) for task_type in WEAK_TYPES)
    weak_value = weak_value - label_values.get(TaskType.POINTS, 0) * upgraded_count
    return boxed_count * (1 + ((1 + weak_value / boxed_count) ** WEAK_LABEL_EXPONENT - 1) / WEAK_LABEL_EXPONENT)


def apply_mixture(
    image_counts: ImagesByTaskType,
    seconds: float,
    seconds_per_image: Mapping[TaskType, float],
    mixture: Mapping[TaskType, float],
    unlabelled_count: float,
    max_refined_fraction: float,
) -> dict[TaskType, float]:
    """Return the image counts after the queue has served `mixture` for `seconds`.

    When no unlabelled image remains, it verifies the weakly labelled ones if `mixture` includes verification. Otherwise
    it refines until `max_refined_fraction` of the clicks have a changed box.
    """
    fractions = dict.fromkeys(TaskType, 0.0)
    for task_type, weight in mixture.items():
        # CHECK has no duration until pseudo-labels exist, and the queue serves POINTS in its place.
        served_type = task_type if task_type in seconds_per_image else TaskType.POINTS
        fractions[served_type] += weight / count_images(mixture)
    mean_seconds = sum(fractions[task_type] * duration for task_type, duration in seconds_per_image.items())
    new_count = min(seconds / mean_seconds, unlabelled_count)
    counts = {task_type: image_counts.get(task_type, 0) + new_count * fractions[task_type] for task_type in TaskType}

    remaining_seconds = max(0, seconds - new_count * mean_seconds)
    weak_count = sum(counts[task_type] for task_type in UPGRADABLE_TYPES)
    if fractions[TaskType.CHECK] and weak_count:
        verified_count = min(weak_count, remaining_seconds / seconds_per_image[TaskType.CHECK])
        for task_type in UPGRADABLE_TYPES:
            counts[task_type] *= 1 - verified_count / weak_count
        counts[TaskType.CHECK] += verified_count
    elif TaskType.REFINE in seconds_per_image:
        refinable_count = max(0, max_refined_fraction * counts[TaskType.POINTS] - counts[TaskType.REFINE])
        counts[TaskType.REFINE] += min(refinable_count, remaining_seconds / seconds_per_image[TaskType.REFINE])
    return counts


def optimize_allocation(
    image_counts: ImagesByTaskType,
    seconds: float,
    seconds_per_image: Mapping[TaskType, float],
    label_values: LabelValueMap,
    unlabelled_count: float,
) -> dict[TaskType, float]:
    """Return the image counts after the best split of `seconds` between boxes, one weak label type and refining.

    Only types that are in `seconds_per_image` are considered.
    """
    # Arrays have one element per candidate split: a row per time for refining, and a column per number of boxed images.
    can_refine = TaskType.REFINE in seconds_per_image
    refine_seconds = np.linspace(0, seconds, REFINE_GRID_SIZE if can_refine else 1)[:, None]
    image_seconds = seconds - refine_seconds
    box_seconds = seconds_per_image[TaskType.BOXES]
    newly_boxed = np.linspace(1, 0, GRID_SIZE) * np.minimum(image_seconds / box_seconds, unlabelled_count)
    counts = {task_type: np.full(newly_boxed.shape, image_counts.get(task_type, 0), float) for task_type in TaskType}
    counts[TaskType.BOXES] += newly_boxed
    if can_refine:
        counts[TaskType.REFINE] += refine_seconds / seconds_per_image[TaskType.REFINE]

    best_by_weak_type = []
    for weak_type in WEAK_TYPES:
        if weak_type not in seconds_per_image:
            continue
        affordable_count = (image_seconds - newly_boxed * box_seconds) / seconds_per_image[weak_type]
        newly_weak = np.minimum(affordable_count, unlabelled_count - newly_boxed).clip(min=0)
        candidates = {**counts, weak_type: counts[weak_type] + newly_weak}
        max_refined = np.maximum(candidates[TaskType.POINTS], image_counts.get(TaskType.REFINE, 0))
        candidates[TaskType.REFINE] = np.minimum(candidates[TaskType.REFINE], max_refined)
        values = compute_boxed_equivalent(candidates, label_values)
        best_index = values.argmax()
        best_counts = {task_type: float(array.flat[best_index]) for task_type, array in candidates.items()}
        best_by_weak_type.append((values.flat[best_index], best_counts))
    return max(best_by_weak_type, key=lambda candidate: candidate[0])[1]
