from dataclasses import replace
from pathlib import Path

import torch

from detector.data.labels import Crowd, Evidence, Example, Mark, Tag
from detector.data.suggestions import get_centre
from detector.inference.probe import Probe, find_similar

SIDE = 16
CELL_SIZE = (20, 10)  # in pixels; not square, so that swapped axes fail
CLASS_VECTORS = 12 * torch.eye(3, 32)


def build_scene(image_id, cells_by_class, covered=(1, 2)):
    """Return a clicked example and its features: noise, with a blob of the class's vector at each (column, row)."""
    features = torch.randn(SIDE, SIDE, 32, generator=torch.Generator().manual_seed(image_id)) / 2
    rows, columns = torch.meshgrid(torch.arange(SIDE), torch.arange(SIDE), indexing="ij")
    marks = []
    for class_id, cells in cells_by_class.items():
        for column, row in cells:
            blob = (-((columns - column) ** 2 + (rows - row) ** 2) / 2).exp()
            features += 4 * blob[..., None] * CLASS_VECTORS[class_id]
            marks.append(Mark(((column + 0.5) * CELL_SIZE[0], (row + 0.5) * CELL_SIZE[1]), class_id))
    size = SIDE * CELL_SIZE[0], SIDE * CELL_SIZE[1]
    return Example(image_id, Path("a.jpg"), str(image_id), *size, Evidence(tuple(marks)), frozenset(covered)), features


def list_cells(detections):
    """Return the (class id, column, row) of each confident detection."""
    centres = [
        (detection.class_id, *get_centre(detection.corners)) for detection in detections if detection.score > 0.3
    ]
    return sorted((class_id, int(x // CELL_SIZE[0]), int(y // CELL_SIZE[1])) for class_id, x, y in centres)


def fit_and_detect(probe, scenes):
    probe.fit(scenes)
    return probe.detect(*build_scene(9, {1: [(12, 3), (4, 11)], 2: [(11, 12)]}))


def test_one_clicked_image_finds_each_class_in_another():
    scenes = [build_scene(1, {1: [(3, 3), (12, 9)], 2: [(5, 12)]})]
    assert list_cells(fit_and_detect(Probe(), scenes)) == [(1, 4, 11), (1, 12, 3), (2, 11, 12)]
    assert fit_and_detect(Probe(), []) == fit_and_detect(Probe(), [build_scene(1, {})]) == []


def test_unmarked_objects_are_negatives_only_in_an_exhaustive_label():
    first_scene = build_scene(1, {1: [(3, 3)]})
    example, features = build_scene(2, {1: [(3, 3), (12, 4), (4, 12), (12, 12)]})
    expected = fit_and_detect(Probe(), [first_scene])
    for changes in (
        {"evidence": Evidence(), "covered": frozenset({2})},
        {"evidence": Evidence(tags=(Tag(1),))},
        {"evidence": Evidence((Mark((5, 5)),))},
        {"evidence": Evidence(crowds=(Crowd(1, (0, 0, 320, 160)),))},
    ):
        assert fit_and_detect(Probe(), [first_scene, (replace(example, **changes), features)]) == expected
    assert list_cells(expected)
    assert not list_cells(fit_and_detect(Probe(), [first_scene, (replace(example, evidence=Evidence()), features)]))


def test_incremental_fit_equals_a_new_fit():
    scenes = [
        build_scene(index, {1: [(3 + index, 3)], 2: [(5, 12)]}, covered=(1, 2)[: 1 + index % 2]) for index in range(6)
    ]
    probe = Probe()
    probe.fit(scenes[:5])
    assert fit_and_detect(probe, scenes[1:]) == fit_and_detect(Probe(), scenes[1:]) != []


def test_find_similar_returns_the_other_objects_of_that_appearance():
    example, features = build_scene(1, {1: [(3, 3), (12, 4), (8, 12)], 2: [(3, 9), (13, 13)]})
    features += 3 * torch.randn(features.shape, generator=torch.Generator().manual_seed(0))  # background texture
    for mark in (example.evidence.marks[0], Mark((40, 20, 100, 50), 1)):
        assert list_cells(find_similar(example, features, mark)) == [(1, 8, 12), (1, 12, 4)]
    assert find_similar(example, torch.zeros_like(features), mark) == []
