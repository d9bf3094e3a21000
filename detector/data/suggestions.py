"""Chooses the candidates to suggest, from the clicks that each source would have saved on earlier images.

A correct suggestion saves one click, and a wrong one costs the click that removes it.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from detector.data.labels import BoxXYXY, Detection, Example, Mark, Origin, PseudoLabel
from detector.data.matching import compute_overlaps

THRESHOLDS = np.linspace(0.15, 0.95, 33)
DEFAULT_THRESHOLD = 0.3  # of a class without measurements
PRIOR_CLICKS = 10.0  # the saving that justifies moving the threshold by 1, which damps it while images are few
DECAY = 0.9  # of an image's weight, per later image: both sources keep learning
SAME_POINT_PIXELS = 0.1


class Source(StrEnum):
    DETECTOR = "detector"  # pseudo-labels, pre-labels and imported predictions
    PROBE = "probe"


@dataclass(frozen=True)
class Trial:
    """An image's submitted label, and each source's earlier candidates for it. Their `kept` were suggested."""

    example: Example
    candidates: Mapping[Source, PseudoLabel]


class _Savings(NamedTuple):
    """One class's result on one image, at each of THRESHOLDS."""

    clicks: NDArray[np.float64]
    candidate_counts: NDArray[np.float64]


def get_centre(box: BoxXYXY) -> tuple[float, float]:
    return round((box[0] + box[2]) / 2, 2), round((box[1] + box[3]) / 2, 2)


def find_fully_marked_classes(example: Example) -> frozenset[int]:
    """Return the classes of which every object in `example` has a mark with that class."""
    evidence = example.evidence
    if any(mark.class_id is None for mark in evidence.marks):
        return frozenset()
    unmarked_ids = {tag.class_id for tag in evidence.open_tags} | {crowd.class_id for crowd in evidence.crowds}
    return (example.covered or frozenset()) - unmarked_ids


def judge_candidates(candidates: PseudoLabel, marks: Sequence[Mark]) -> list[tuple[Detection, bool]]:
    """Return each candidate and whether it is an object of `marks`. A mark matches one candidate at most.

    If the user kept any suggestion, the others were removed, and are wrong even if a click is near them.
    """
    detections = [*candidates.kept, *candidates.dropped]
    if not marks or not detections:
        return [(detection, False) for detection in detections]
    centres = [Mark(get_centre(detection.corners)) for detection in detections]
    is_box = np.array([mark.is_box for mark in marks])
    overlaps = np.where(
        is_box,
        compute_overlaps(centres, [mark.corners for mark in marks]),
        compute_overlaps(marks, [detection.corners for detection in detections]).T,
    )
    if any(mark.origin == Origin.SUGGESTED for mark in marks):
        kept_centres = np.reshape([centre.at for centre in centres[: len(candidates.kept)]], (-1, 1, 2))
        offsets = np.abs(kept_centres - np.array([mark.at[:2] for mark in marks])).max(-1)
        overlaps[: len(kept_centres)] *= is_box | (offsets <= SAME_POINT_PIXELS)
    overlaps *= np.equal.outer([detection.class_id for detection in detections], [mark.class_id or 0 for mark in marks])

    results = []
    for index in sorted(range(len(detections)), key=lambda index: -detections[index].score):
        mark_index = overlaps[index].argmax()
        is_correct = bool(overlaps[index, mark_index] > 0)
        if is_correct:
            overlaps[:, mark_index] = 0
        results.append((detections[index], is_correct))
    return results


def _measure_savings(trials: Sequence[Trial], source: Source) -> dict[int, dict[int, _Savings]]:
    """Return the weighted savings of `source`, by class id and then by index in `trials`."""
    savings: dict[int, dict[int, _Savings]] = {}
    for index, trial in enumerate(trials):
        if source not in trial.candidates:
            continue
        class_ids = find_fully_marked_classes(trial.example)
        for detection, is_correct in judge_candidates(trial.candidates[source], trial.example.evidence.marks):
            if detection.class_id in class_ids:
                empty = _Savings(np.zeros_like(THRESHOLDS), np.zeros_like(THRESHOLDS))
                clicks, counts = savings.setdefault(detection.class_id, {}).setdefault(index, empty)
                is_suggested = detection.score >= THRESHOLDS
                clicks += (1 if is_correct else -1) * DECAY**index * is_suggested
                counts += is_suggested
    return savings


def _choose_threshold(savings: Collection[_Savings]) -> int | None:
    """Return the index of the best of THRESHOLDS, or None if suggestions do not save clicks.

    While no candidate has reached the default threshold, there is no evidence against it, and it is used.
    """
    clicks = sum((image.clicks for image in savings), np.zeros_like(THRESHOLDS))
    distances = np.abs(THRESHOLDS - DEFAULT_THRESHOLD)
    best_index = int((clicks - PRIOR_CLICKS * distances).argmax())
    is_measured = any(image.candidate_counts[distances.argmin()] for image in savings)
    return best_index if clicks[best_index] > 0 or not is_measured else None


def select_suggestions(
    trials: Sequence[Trial], candidates: Mapping[Source, Sequence[Detection]]
) -> dict[Source, PseudoLabel]:
    """Split `candidates` into those to suggest (`kept`) and the rest. `trials` are ordered newest first.

    Each class uses one source: the one that saved more on the images that both predicted, or else on all images.
    """
    savings = {source: _measure_savings(trials, source) for source in candidates}
    shared_indices = {index for index, trial in enumerate(trials) if trial.candidates.keys() >= set(Source)}
    thresholds: dict[tuple[Source, int], float] = {}
    for class_id in {detection.class_id for detections in candidates.values() for detection in detections}:
        options = []
        for source, detections in candidates.items():
            class_savings = savings[source].get(class_id, {})
            threshold_index = _choose_threshold(class_savings.values())
            if threshold_index is None:
                continue
            threshold = float(THRESHOLDS[threshold_index])
            clicks = {index: float(image.clicks[threshold_index]) for index, image in class_savings.items()}
            shared_clicks = sum(clicks.get(index, 0) for index in shared_indices)
            has_suggestion = any(box.class_id == class_id and box.score >= threshold for box in detections)
            rank = shared_clicks, sum(clicks.values()), has_suggestion, source == Source.DETECTOR
            options.append((rank, source, threshold))
        if options:
            _, source, threshold = max(options)
            thresholds[source, class_id] = threshold

    def split_candidates(source: Source) -> PseudoLabel:
        kept: list[Detection] = []
        dropped: list[Detection] = []
        for detection in candidates[source]:
            is_suggested = detection.score >= thresholds.get((source, detection.class_id), math.inf)
            (kept if is_suggested else dropped).append(detection)
        return PseudoLabel(tuple(kept), tuple(dropped))

    return {source: split_candidates(source) for source in candidates}
