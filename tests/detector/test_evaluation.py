import random
from pathlib import Path

import numpy as np
import pytest

from detector.data.labels import Crowd, Detection, Evidence, Example, Mark
from detector.evaluation import evaluate_detections

BOX = (10, 10, 30, 40)
OTHER_BOX = (60, 60, 80, 80)


def create_example(image_id, *marks, covered=(1, 2), crowds=()):
    return Example(image_id, Path(), "", 100, 100, Evidence(marks, crowds=crowds), frozenset(covered))


def test_exact_detection_has_ap_100():
    metrics = evaluate_detections([create_example(1, Mark(BOX, 1))], [[Detection(BOX, 1, 0.5)]])
    assert metrics.ap == pytest.approx(100)
    assert metrics.class_ap == {1: pytest.approx(100)}


def test_map_is_zero_without_detections():
    assert evaluate_detections([create_example(1, Mark(BOX, 1))], [[]]).ap == 0


def test_metrics_are_none_without_objects():
    assert evaluate_detections([create_example(1)], [[Detection(BOX, 1, 0.5)]]) is None


@pytest.mark.parametrize(
    ("second_example", "expected_ap"),
    [
        pytest.param(create_example(2), 50, id="confirmed empty"),
        pytest.param(create_example(2, covered=[1]), 100, id="class added later"),
        pytest.param(create_example(2, crowds=(Crowd(2, (50, 50, 100, 100)),)), 100, id="crowd"),
    ],
)
def test_detection_is_false_positive_only_on_known_background(second_example, expected_ap):
    examples = [create_example(1, Mark(BOX, 2)), second_example]
    detections = [[Detection(BOX, 2, 0.5)], [Detection(OTHER_BOX, 2, 0.9)]]
    assert evaluate_detections(examples, detections).ap == pytest.approx(expected_ap)


@pytest.mark.parametrize(("true_positive_score", "expected_count"), [(0.9, 0), (0.5, 1), (0.1, 2), (None, None)])
def test_false_positives_are_counted_at_half_recall(true_positive_score, expected_count):
    detections = [Detection(OTHER_BOX, 1, 0.7), Detection(OTHER_BOX, 1, 0.3)]
    if true_positive_score:
        detections.append(Detection(BOX, 1, true_positive_score))
    metrics = evaluate_detections([create_example(1, Mark(BOX, 1), Mark(BOX, 2))], [detections])
    assert metrics.false_positives == expected_count


def test_bootstrap_map_equals_coco_map_of_resampled_images():
    rng = random.Random(0)

    def jitter_box(box):
        return tuple(edge + rng.uniform(-4, 4) for edge in box)

    marks = [(Mark(BOX, 1), Mark(OTHER_BOX, rng.choice([1, 2]))) for _ in range(6)]
    detections = [
        [Detection(jitter_box(box), rng.choice([1, 1, 2]), rng.random()) for box in [BOX, OTHER_BOX] * 2] for _ in marks
    ]

    def evaluate_images(indices):
        examples = [create_example(image_id, *marks[index]) for image_id, index in enumerate(indices, 1)]
        return evaluate_detections(examples, [detections[index] for index in indices])

    bootstrap_ap = evaluate_images(range(6)).bootstrap_ap
    sample_counts = np.random.default_rng(0).multinomial(6, [1 / 6] * 6, 5)
    for ap, image_counts in zip(bootstrap_ap[:5], sample_counts, strict=True):
        assert ap == pytest.approx(evaluate_images(np.repeat(range(6), image_counts)).ap, abs=1e-3)


NEAR_BOX = (10, 10, 30, 39)


@pytest.mark.parametrize(
    ("marks", "crowds", "boxes", "expected_ap"),
    [
        pytest.param([Mark(OTHER_BOX, 1, truncated=True)], [], [], 100 * 51 / 101, id="truncated is missed"),
        pytest.param([Mark(OTHER_BOX, 1, difficult=True)], [], [], 100, id="difficult is not missed"),
        pytest.param([Mark(OTHER_BOX, 1, difficult=True)], [], [OTHER_BOX] * 2, 100, id="difficult absorbs all"),
        pytest.param([Mark(OTHER_BOX, 1, difficult=True)], [], [(60, 60, 65, 65)], 50, id="difficult uses IoU"),
        pytest.param([Mark(NEAR_BOX, 1, difficult=True)], [], [NEAR_BOX], 100, id="difficult overlaps another"),
        pytest.param([], [Crowd(1, OTHER_BOX, iscrowd=False, ignore=True)], [OTHER_BOX], 100, id="ignore absorbs one"),
        pytest.param([], [Crowd(1, OTHER_BOX, iscrowd=False, ignore=True)], [OTHER_BOX] * 2, 50, id="ignore, twice"),
    ],
)
def test_flags_count_as_in_the_voc_and_coco_benchmarks(marks, crowds, boxes, expected_ap):
    example = create_example(1, Mark(BOX, 1), *marks, crowds=tuple(crowds))
    detections = [Detection(BOX, 1, 0.5), *(Detection(box, 1, 0.9) for box in boxes)]
    assert evaluate_detections([example], [detections]).ap == pytest.approx(expected_ap)
