"""Matching of a label's marks to a reference label or to the model's detections."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

import numpy as np
from numpy.typing import NDArray

from detector.data.labels import BoxXYXY, Detection, Evidence, Example, Mark

SAME_OBJECT_IOU = 0.5
NEAR_MISS_IOU = 0.15
MIN_CENTREDNESS = 0.75  # a less central click may be on a small object in front of a large one
CONFIDENT_SCORE = 0.3
UNDETECTED_SCORE = 0.55  # of an unmatched mark, before the best overlapping detection's score is subtracted


def compute_overlaps(marks: Sequence[Mark], boxes: Sequence[BoxXYXY]) -> NDArray[np.float64]:
    """Return the [marks, boxes] overlaps: the IoU for a box mark, and the centredness for a point.

    Centredness is 1 at the centre of a box, 0.5 on its edge and 0 outside it.
    """
    marks_xyxy = np.reshape([mark.corners for mark in marks], (-1, 1, 4))
    boxes_xyxy = np.reshape(boxes, (1, -1, 4))
    mark_sizes = marks_xyxy[..., 2:] - marks_xyxy[..., :2]
    box_sizes = boxes_xyxy[..., 2:] - boxes_xyxy[..., :2]
    top_left = np.maximum(marks_xyxy[..., :2], boxes_xyxy[..., :2])
    bottom_right = np.minimum(marks_xyxy[..., 2:], boxes_xyxy[..., 2:])
    intersection = (bottom_right - top_left).clip(min=0).prod(-1)
    iou = intersection / (mark_sizes.prod(-1) + box_sizes.prod(-1) - intersection).clip(min=1e-9)
    centre_offset = np.abs((marks_xyxy[..., :2] - boxes_xyxy[..., :2]) / box_sizes.clip(min=1e-9) - 0.5).max(-1)
    centredness = np.where(centre_offset <= 0.5, 1 - centre_offset, 0)
    return np.asarray(np.where(mark_sizes.any(-1), iou, centredness))


def _match_greedily(overlaps: NDArray[np.float64], min_overlap: float) -> list[tuple[int, int]]:
    """Return (row, column) pairs in order of decreasing overlap, using each row and column at most once."""
    pairs = []
    rows, columns = np.nonzero(overlaps >= min_overlap)
    matched_rows, matched_columns = set(), set()
    for index in np.argsort(-overlaps[rows, columns], kind="stable"):
        row, column = int(rows[index]), int(columns[index])
        if row not in matched_rows and column not in matched_columns:
            matched_rows.add(row)
            matched_columns.add(column)
            pairs.append((row, column))
    return pairs


def _compare_classes(marks: Sequence[Mark], boxes: Sequence[Mark] | Sequence[Detection]) -> NDArray[np.bool_]:
    """Return [marks, boxes]: whether the classes are equal. A mark without a class matches any class."""
    mark_classes = np.array([mark.class_id or 0 for mark in marks])[:, None]
    box_classes = np.array([box.class_id for box in boxes])
    is_same_class: NDArray[np.bool_] = (mark_classes == box_classes) | (mark_classes == 0)
    return is_same_class


def match_marks(marks: Sequence[Mark], boxes: Sequence[Mark] | Sequence[Detection]) -> list[tuple[int, int]]:
    """Return the (mark index, box index) pairs that are the same object of the same class."""
    overlaps = compute_overlaps(marks, [box.corners for box in boxes])
    return _match_greedily(overlaps * _compare_classes(marks, boxes), SAME_OBJECT_IOU)


def compute_agreement(label: Evidence, truth: Evidence) -> float:
    """Return the F1 score of `label`, of any kind, against the boxes of `truth`.

    A tag without a count matches all remaining objects of its class.
    """
    pairs = match_marks(label.marks, truth.marks)
    true_positives = len(pairs)
    labelled_count = len(label.marks)
    matched_counts = Counter(truth.marks[index].class_id for _, index in pairs)
    unmatched_counts = Counter(mark.class_id for mark in truth.marks) - matched_counts
    mark_counts = label.count_marks_by_class()
    for tag in label.open_tags:
        if tag.count:
            implied_count = tag.count - mark_counts[tag.class_id]
        else:
            implied_count = max(unmatched_counts[tag.class_id], 0 if mark_counts[tag.class_id] else 1)
        true_positives += min(implied_count, unmatched_counts[tag.class_id])
        labelled_count += implied_count
    total = labelled_count + len(truth.marks)
    return 2 * true_positives / total if total else 1.0


class DisagreementKind(StrEnum):
    UNMARKED = "unmarked"  # a detection without a mark
    UNSEEN = "unseen"  # a mark without a detection
    CLASS = "class"  # the same object with different classes
    EXTENT = "extent"  # the same class with a low IoU


@dataclass(frozen=True, slots=True)
class Disagreement:
    """A difference between a label and the model's detections."""

    fault: DisagreementKind  # the name is a stored JSON key
    score: float  # the model's confidence that the label is wrong
    mark: Mark | None
    detection: Detection | None


def find_disagreements(example: Example, detections: Sequence[Detection]) -> list[Disagreement]:
    """Compare the label of `example` with `detections`, for the classes that the label covers."""
    evidence = example.evidence
    marks = evidence.marks
    detections = [detection for detection in detections if detection.class_id in (example.covered or ())]
    overlaps = compute_overlaps(marks, [detection.corners for detection in detections])
    is_same_class = _compare_classes(marks, detections)
    is_box = np.array([mark.is_box for mark in marks], bool)[:, None]
    scores = np.array([detection.score for detection in detections])
    unmatched_marks = np.ones(len(marks), bool)
    unmatched_detections = scores > CONFIDENT_SCORE

    disagreements = []
    for kind, is_candidate, min_overlap in [
        (None, is_same_class, SAME_OBJECT_IOU),  # agreements are matched first
        (DisagreementKind.CLASS, ~is_same_class & (is_box | (overlaps > MIN_CENTREDNESS)), SAME_OBJECT_IOU),
        (DisagreementKind.EXTENT, is_same_class & is_box, NEAR_MISS_IOU),
    ]:
        candidate_overlaps = overlaps * is_candidate * unmatched_marks[:, None] * unmatched_detections
        for row, column in _match_greedily(candidate_overlaps, min_overlap):
            unmatched_marks[row] = unmatched_detections[column] = False
            if kind:
                disagreements.append(Disagreement(kind, detections[column].score, marks[row], detections[column]))
    for row in np.flatnonzero(unmatched_marks).tolist():
        best_score = float(scores[overlaps[row] >= NEAR_MISS_IOU].max(initial=0))
        disagreements.append(Disagreement(DisagreementKind.UNSEEN, UNDETECTED_SCORE - best_score, marks[row], None))
    partly_marked_classes = {tag.class_id for tag in evidence.open_tags} | {crowd.class_id for crowd in evidence.crowds}
    for column in np.flatnonzero(unmatched_detections).tolist():
        detection = detections[column]
        if detection.class_id not in partly_marked_classes:
            # A duplicate detection of a marked object is the model's error, so overlap lowers the score.
            score = detection.score * (1 - float(overlaps[:, column].max(initial=0)))
            disagreements.append(Disagreement(DisagreementKind.UNMARKED, score, None, detection))
    return disagreements
