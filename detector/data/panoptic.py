"""Panoptic segmentation: merging masks into a map with at most one segment per pixel, and panoptic quality."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

VOID = 0  # the segment id of unassigned pixels


class Segment(NamedTuple):
    class_id: Any  # an id, or a name when two files are compared
    is_crowd: bool = False


@dataclass(frozen=True)
class PanopticMap:
    ids: NDArray[np.int32]  # [height, width]: each pixel's segment id
    segments: dict[int, Segment]  # by segment id


class PanopticQuality(NamedTuple):
    """PQ, SQ and RQ from 0 to 1, averaged over the classes in the ground truth or the prediction."""

    pq: float
    sq: float
    rq: float
    classes: int  # the number of those classes


def merge_masks(
    scored_masks: Iterable[tuple[Segment, NDArray[Any]]],
    stuff_ids: Collection[int],
    size: tuple[int, int],
    min_pixels: int = 1,
) -> PanopticMap:
    """Assign each pixel to the segment with the highest positive score there.

    Scores are [height, width], and `size` is (width, height). All masks of a class in `stuff_ids` form one segment.
    Segments with fewer than `min_pixels` pixels become void.
    """
    ids = np.zeros(size[::-1], np.int32)
    max_scores = np.zeros(size[::-1], np.float32)
    segments_by_key: dict[Hashable, tuple[int, Segment]] = {}
    for index, (segment, scores) in enumerate(scored_masks):
        key = segment if segment.class_id in stuff_ids else index
        segment_id, _ = segments_by_key.setdefault(key, (len(segments_by_key) + 1, segment))
        ids[scores > max_scores] = segment_id
        np.maximum(max_scores, scores, out=max_scores)
    is_large_enough = np.bincount(ids.ravel(), minlength=len(segments_by_key) + 1) >= min_pixels
    segments = {segment_id: segment for segment_id, segment in segments_by_key.values() if is_large_enough[segment_id]}
    return PanopticMap(ids * is_large_enough[ids], segments)


def compute_panoptic_quality(pairs: Iterable[tuple[PanopticMap, PanopticMap]]) -> PanopticQuality:
    """Score `pairs`, each of which is an image's ground truth and prediction."""
    ious_by_class: dict[Any, list[float]] = defaultdict(list)
    error_counts: dict[Any, int] = defaultdict(int)
    for truth, prediction in pairs:
        matches, errors = _match_segments(truth, prediction)
        for class_id, iou in matches:
            ious_by_class[class_id].append(iou)
        for segment in errors:
            error_counts[segment.class_id] += 1
    class_scores = []
    for class_id in {*ious_by_class, *error_counts}:
        ious = ious_by_class[class_id]
        sq = sum(ious) / max(1, len(ious))
        rq = len(ious) / (len(ious) + error_counts[class_id] / 2)
        class_scores.append((sq * rq, sq, rq))
    pq, sq, rq = np.mean(class_scores or [(0, 0, 0)], 0).tolist()
    return PanopticQuality(pq, sq, rq, len(class_scores))


def _match_segments(truth: PanopticMap, prediction: PanopticMap) -> tuple[list[tuple[Any, float]], list[Segment]]:
    """Return the class and IoU of each true positive, and the false negatives and false positives.

    An unmatched prediction that lies mostly on void or on a crowd of its class is ignored.
    """
    packed_ids, pixel_counts = np.unique(truth.ids.astype(np.int64) << 32 | prediction.ids, return_counts=True)
    intersections = {
        (packed >> 32, packed & 0xFFFFFFFF): pixel_count
        for packed, pixel_count in zip(packed_ids.tolist(), pixel_counts.tolist(), strict=True)
    }
    true_areas, predicted_areas, ignored_areas = (defaultdict[int, int](int) for _ in range(3))
    for (true_id, predicted_id), area in intersections.items():
        true_areas[true_id] += area
        predicted_areas[predicted_id] += area
        if predicted_id in prediction.segments:
            crowd = Segment(prediction.segments[predicted_id].class_id, is_crowd=True)
            if true_id == VOID or truth.segments.get(true_id) == crowd:
                ignored_areas[predicted_id] += area

    matches = []
    unmatched_true = {true_id: segment for true_id, segment in truth.segments.items() if not segment.is_crowd}
    unmatched_predicted = dict(prediction.segments)
    for (true_id, predicted_id), area in intersections.items():
        if true_id not in unmatched_true or predicted_id not in unmatched_predicted:
            continue
        class_id = unmatched_true[true_id].class_id
        union = true_areas[true_id] + predicted_areas[predicted_id] - area - intersections.get((VOID, predicted_id), 0)
        if class_id == unmatched_predicted[predicted_id].class_id and area / union > 0.5:
            matches.append((class_id, area / union))
            del unmatched_true[true_id], unmatched_predicted[predicted_id]
    false_positives = [
        segment
        for predicted_id, segment in unmatched_predicted.items()
        if not segment.is_crowd and 2 * ignored_areas[predicted_id] <= predicted_areas[predicted_id]
    ]
    return matches, [*unmatched_true.values(), *false_positives]
