"""Detection of keypoints in a file that does not group them with their boxes."""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from app.formats.base.box_conventions import TOLERANCE_PIXELS
from app.formats.base.records import FileLabel
from detector.data.labels import Mark


def find_keypoint_class_ids(labels: Iterable[FileLabel]) -> set[int]:
    """Return the classes that have only points, all of them inside boxes, and never more than an image has boxes."""
    point_ids: set[int | None] = set()
    object_ids: set[int | None] = set()
    for label in labels:
        object_ids.update(prediction.mark.class_id for prediction in label.predictions)
        if not (evidence := label.evidence):
            continue
        boxes = [mark for mark in evidence.marks if mark.is_box]
        object_ids.update(box.class_id for box in boxes)
        object_ids.update((tag.class_id for tag in evidence.tags), (crowd.class_id for crowd in evidence.crowds))
        if len(boxes) == len(evidence.marks):
            continue
        points = [mark for mark in evidence.marks if not mark.is_box]
        counts = Counter(point.class_id for point in points)
        point_ids.update(counts)
        object_ids.update(class_id for class_id, count in counts.items() if count > len(boxes))
        candidates = [point for point in points if point.class_id not in object_ids]
        tolerance = 0 if label.is_normalized else TOLERANCE_PIXELS
        object_ids.update(point.class_id for point in _find_outside_points(candidates, boxes, tolerance))
    return set(filter(None, point_ids - object_ids))


def _find_outside_points(points: Sequence[Mark], boxes: Sequence[Mark], tolerance: float) -> list[Mark]:
    corners = np.array([box.corners for box in boxes])
    return [point for point in points if ((corners - point.corners) * (1, 1, -1, -1)).max(1).min() > tolerance]
