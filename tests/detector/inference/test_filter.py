import itertools
import math
import random
from collections import Counter
from pathlib import Path

import pytest
import torch

from detector.data.labels import Evidence, Example, Mark, Rejection, Tag
from detector.inference.evidence import EvidenceTensors
from detector.inference.filter import FALLBACK_COST, Candidates, filter_candidates
from detector.recipe import Recipe
from detector.training.targets import Targets

CLASS_IDS = (1, 2, 3)
CLASS_COUNT = len(CLASS_IDS)
RECIPE = Recipe()
OBJECT_KINDS = ["counts", "points", "classless points", "classless boxes", "boxes"]
LABEL_KINDS = ["tags", *OBJECT_KINDS, "mixture"]


def create_example(evidence, covered=frozenset(CLASS_IDS)):
    return Example(1, Path(), "", 1, 1, evidence, covered)


def create_candidates(probabilities, boxes):
    return Candidates(torch.tensor(probabilities).view(-1, 3), torch.tensor(boxes).view(-1, 4), torch.ones(len(boxes)))


def sample_box(rng):
    (left, right), (top, bottom) = (sorted([rng.random(), rng.random()]) for _ in "xy")
    return 0.9 * left, 0.9 * top, 0.9 * right + 0.1, 0.9 * bottom + 0.1


def sample_candidates(rng, count):
    probabilities = [[rng.random() ** 3 for _ in CLASS_IDS] for _ in range(count)]
    return create_candidates(probabilities, [sample_box(rng) for _ in range(count)])


def sample_example(kind, rng):
    """Return an image with 1 to 4 objects and a label of `kind`."""
    if kind == "unlabelled":
        return create_example(Evidence(), covered=None)
    is_mixture = kind == "mixture"
    class_ids = [rng.randint(1, CLASS_COUNT) for _ in range(rng.randint(1, 4))]
    marks, tags = [], []
    for class_id in class_ids:
        object_kind = rng.choice(OBJECT_KINDS) if is_mixture else kind
        if object_kind not in ("tags", "counts"):
            coordinates = (rng.random(), rng.random()) if "points" in object_kind else sample_box(rng)
            marks.append(Mark(coordinates, None if "classless" in object_kind else class_id))
    if len(marks) < len(class_ids) or (is_mixture and rng.random() < 0.5):
        for class_id, count in Counter(class_ids).items():
            omits_count = kind == "tags" or (is_mixture and rng.random() < 0.3)
            tags.append(Tag(class_id, None if omits_count else count))
    evidence = Evidence(tuple(marks), tuple(tags))
    evidence.validate()
    return create_example(evidence)


def run_filter(example, detections, click_candidates):
    return filter_candidates(EvidenceTensors.from_example(example, CLASS_COUNT), detections, click_candidates, RECIPE)


def compute_centre(box):
    return (box[0] + box[2]) / 2, (box[1] + box[3]) / 2


def compute_area(left, top, right, bottom):
    return max(0, right - left) * max(0, bottom - top)


def compute_reference_box_cost(a, b):
    intersection = compute_area(*map(max, a[:2], b[:2]), *map(min, a[2:], b[2:]))
    if not intersection:
        return math.inf
    union = compute_area(*a) + compute_area(*b) - intersection
    hull = compute_area(*map(min, a[:2], b[:2]), *map(max, a[2:], b[2:]))
    l1 = sum(abs(p - q) for p, q in zip(compute_centre(a), compute_centre(b), strict=True))
    l1 += abs(a[2] - a[0] - b[2] + b[0]) + abs(a[3] - a[1] - b[3] + b[1])
    return 5 * l1 + 2 * (1 - intersection / union + (hull - union) / hull)


def list_reference_objects(example, result, detections):
    """Return (mark or None, class id or None) for each object that the evidence of `example` implies."""
    marks = example.evidence.marks
    counts = {tag.class_id: tag.count for tag in example.evidence.tags}
    # If there are tags, the filter first gives each classless mark one of their classes.
    mark_class_ids = [mark.class_id or (int(result.classes[i]) + 1 if counts else None) for i, mark in enumerate(marks)]
    uncounted_ids = CLASS_IDS if example.is_unlabelled else [class_id for class_id in counts if not counts[class_id]]
    confident_counts = Counter()
    for probabilities in detections.probabilities.tolist() if uncounted_ids else ():
        score, class_id = max((probabilities[class_id - 1], class_id) for class_id in uncounted_ids)
        if score > RECIPE.threshold:
            confident_counts[class_id] += 1
    objects = list(zip(marks, mark_class_ids, strict=True))
    for class_id in CLASS_IDS:
        count = counts.get(class_id) or max(confident_counts[class_id], 1 if class_id in counts else 0)
        objects += [(None, class_id)] * (count - mark_class_ids.count(class_id))
    return objects


def compute_reference_costs(marks, objects, detections):
    """Return each object's cost for each detection and, last, for its click candidate, without tensors."""
    boxes, all_probabilities = detections.boxes_xyxy.tolist(), detections.probabilities.tolist()
    distances = [math.dist(mark.at, compute_centre(box)) for mark in marks if not mark.is_box for box in boxes]

    def compute_cost(mark, class_id, box, probabilities):
        class_cost = 0 if class_id is None else 1 - probabilities[class_id - 1]
        if mark is None:
            return class_cost
        if mark.is_box:
            return class_cost + compute_reference_box_cost(mark.at, box)
        if not (box[0] <= mark.at[0] <= box[2] and box[1] <= mark.at[1] <= box[3]):
            return math.inf
        distance = (math.dist(mark.at, compute_centre(box)) - min(distances)) / (max(distances) - min(distances))
        gamma = 0 if class_id is None else RECIPE.class_balance
        return gamma * class_cost + (1 - gamma) * (distance + 1 - max(probabilities))

    costs = []
    for mark, class_id in objects:
        row = [compute_cost(mark, class_id, *detection) for detection in zip(boxes, all_probabilities, strict=True)]
        costs.append([*row, math.inf if mark is None else FALLBACK_COST])
    return costs


def sum_costs(costs, columns):
    return sum(row[column] for row, column in zip(costs, columns, strict=True))


@pytest.mark.parametrize("kind", ["unlabelled", *LABEL_KINDS])
def test_matching_cost_equals_brute_force_minimum(kind):
    compared_count = 0
    for seed in range(80):
        rng = random.Random(seed)
        example = sample_example(kind, rng)
        marks = example.evidence.marks
        detections = sample_candidates(rng, 6)
        result = run_filter(example, detections, sample_candidates(rng, len(marks)))
        if not result.satisfied:
            continue
        objects = list_reference_objects(example, result, detections)
        costs = compute_reference_costs(marks, objects, detections)
        matchings = set(itertools.permutations([*range(6), *[-1] * len(marks)], len(objects)))
        min_cost = min(sum_costs(costs, matching) for matching in matchings)
        assert sum_costs(costs, result.matched.tolist()) == pytest.approx(min_cost, abs=1e-3)
        compared_count += 1
    assert compared_count > 70


@pytest.mark.parametrize("kind", LABEL_KINDS)
@pytest.mark.parametrize("detection_count", [0, 1, 12])
def test_result_never_contradicts_evidence(kind, detection_count):
    for seed in range(100):
        rng = random.Random(seed)
        example = sample_example(kind, rng)
        evidence = example.evidence
        detections = sample_candidates(rng, detection_count)
        result = run_filter(example, detections, sample_candidates(rng, len(evidence.marks)))
        boxes, class_ids = result.boxes_xyxy.tolist(), (result.classes + 1).tolist()
        assert len(boxes) >= len(evidence.marks)
        for mark, (left, top, right, bottom), class_id in zip(evidence.marks, boxes, class_ids, strict=False):
            assert mark.class_id in (None, class_id)
            if mark.is_box:
                assert (left, top, right, bottom) == pytest.approx(mark.at, abs=1e-6)
            else:
                assert left < mark.at[0] < right and top < mark.at[1] < bottom
        if evidence.tags:
            assert set(class_ids) <= evidence.class_ids
        else:
            assert len(boxes) == len(evidence.marks)
        assert result.satisfied or detection_count < 12
        for tag in evidence.tags if result.satisfied else ():
            if tag.count:
                assert class_ids.count(tag.class_id) == tag.count
            else:
                assert tag.class_id in class_ids


def test_result_is_unsatisfied_when_count_exceeds_detections():
    rng = random.Random(0)
    example = create_example(Evidence(tags=(Tag(1, 5),)))
    assert not run_filter(example, sample_candidates(rng, 3), sample_candidates(rng, 0)).satisfied


def test_single_point_and_detection_do_not_divide_by_zero():
    candidates = create_candidates([[0.1, 0.8, 0.1]], [[0.2, 0.2, 0.8, 0.8]])
    result = run_filter(create_example(Evidence((Mark((0.5, 0.5)),))), candidates, candidates)
    assert (result.matched.tolist(), result.classes.tolist()) == ([0], [1])


def compute_targets(example, expected_iou=None):
    """Return the targets given a confident detection of class 1 and an unconfident one of class 2."""
    detections = create_candidates([[0.95, 0, 0], [0, 0.3, 0]], [[0, 0, 0.4, 0.4], [0.5, 0.5, 1, 1]])
    result = run_filter(example, detections, sample_candidates(random.Random(0), len(example.evidence.marks)))
    evidence = EvidenceTensors.from_example(example, CLASS_COUNT)
    return Targets.from_filter_result(
        evidence, result, detections, torch.tensor(expected_iou or result.scores.tolist()), RECIPE
    )


def test_box_loss_weight_rises_with_expected_iou_and_is_full_for_drawn_box():
    marks = (Mark((0.1, 0.1), 1), Mark((0.3, 0.3), 1), Mark((0.7, 0.7), 2), Mark((0.5, 0.5, 0.6, 0.6), 2))
    targets = compute_targets(create_example(Evidence(marks)), expected_iou=[0.2, 0.6, 0.9, 1.0])
    bad_weight, fair_weight, good_weight, drawn_weight = targets.box_weights.tolist()
    assert 0 == bad_weight < fair_weight < good_weight < drawn_weight == 1
    assert targets.weights.tolist() == [1, 1, 1, 1]  # a click is an object, however bad its box


def test_confirmed_empty_image_is_all_background():
    targets = compute_targets(create_example(Evidence()))
    assert len(targets.classes) == 0
    assert len(targets.ignore_regions) == 0
    assert targets.exhaustive_classes.all()


def test_unlabelled_image_keeps_confident_detections_and_ignores_others():
    targets = compute_targets(create_example(Evidence(), covered=None))
    assert targets.classes.tolist() == [0]
    assert targets.ignore_regions.tolist() == [[0.5, 0.5, 1, 1]]


def test_draft_has_only_its_marks_and_no_background():
    targets = compute_targets(create_example(Evidence((Mark((0.7, 0.7), 2),)), covered=None))
    assert targets.classes.tolist() == [1]
    assert not targets.exhaustive_classes.any()


def test_class_added_later_is_neither_pseudo_labelled_nor_background():
    targets = compute_targets(create_example(Evidence(), covered=frozenset({2, 3})))
    assert len(targets.classes) == 0
    assert targets.exhaustive_classes.tolist() == [False, True, True]


def test_rejected_box_is_not_selected_again():
    boxes = [[0, 0, 0.4, 0.4], [0.01, 0, 0.4, 0.4], [0.5, 0.5, 0.9, 0.9]]
    detections = create_candidates([[0.9, 0, 0], [0.8, 0, 0], [0.1, 0, 0]], boxes)
    rejections = (Rejection(1, (0, 0, 0.4, 0.4)),)
    for tag in (Tag(1, 1), Tag(1, 3), Tag(1)):
        tagged_example = create_example(Evidence(tags=(tag,), rejections=rejections))
        assert run_filter(tagged_example, detections, detections[:0]).matched.tolist() == [2]
    clicked_example = create_example(Evidence((Mark((0.2, 0.2), 1),), rejections=rejections))
    result = run_filter(clicked_example, detections, detections[:1])
    assert result.is_rejected.tolist() == [True]
    assert not result.satisfied
