"""Adapts a recipe's resolution, tiling and feature pyramid to the size of a project's objects."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from detector.capabilities import PATCH_SIZE
from detector.data.labels import BoxXYXY, Example
from detector.features.segmenter import Segmenter
from detector.inference.evidence import normalize_marks
from detector.inference.predictor import to_pixel_boxes
from detector.inference.sam_refiner import select_best_candidates
from detector.recipe import Recipe

MIN_DRAWN_BOXES = 5
MAX_SEGMENTED_IMAGES = 4
# Object sizes in pixels of a view. Small objects justify a larger view, and tiny ones need tiles.
SMALL_OBJECT_PIXELS = 18
TINY_OBJECT_PIXELS = 11
TILED_OBJECT_PIXELS = 28  # the size that tiling aims for
ENLARGEMENT_FACTOR = 1.25
MAX_ZOOM = 12
LARGE_OBJECT_FRACTION = 0.4  # of the image's longer side
LARGE_OBJECT_STRIDE = 4


class _ObjectSize(NamedTuple):
    class_id: int | None
    fraction: float  # the square root of the box's area, divided by the image's longer side

    @classmethod
    def from_box(cls, example: Example, class_id: int | None, box: BoxXYXY) -> "_ObjectSize":
        left, top, right, bottom = box
        return cls(class_id, math.sqrt((right - left) * (bottom - top)) / max(example.width, example.height))


def adapt_recipe(recipe: Recipe, examples: Iterable[Example], segmenter: Segmenter | None) -> Recipe:
    """Return `recipe`, which must not be adapted already, with `image_side`, `zoom` and `pyramid` for `examples`.

    With fewer than `MIN_DRAWN_BOXES` boxes, `segmenter` estimates the sizes of a few clicked objects.
    """
    marked_examples = [example for example in examples if example.evidence.marks] if recipe.adapts else []
    sizes = [
        _ObjectSize.from_box(example, mark.class_id, mark.corners)
        for example in marked_examples
        for mark in example.evidence.marks
        if mark.is_box
    ]
    has_enough_boxes = len(sizes) >= MIN_DRAWN_BOXES
    if segmenter and not has_enough_boxes:
        for example in marked_examples[:MAX_SEGMENTED_IMAGES]:
            sizes += _estimate_clicked_sizes(example, segmenter)
    if not sizes:
        return recipe

    # Classes have equal weight, as they do in mAP.
    class_counts = Counter(size.class_id for size in sizes)
    weights = [1 / class_counts[size.class_id] for size in sizes]
    small_quantile = 0.25 if has_enough_boxes else 0.5  # SAM 2's smallest boxes are mostly parts of objects
    small_fraction, median_fraction = np.quantile(
        [size.fraction for size in sizes], [small_quantile, 0.5], weights=weights, method="inverted_cdf"
    ).tolist()
    small_pixels = small_fraction * recipe.image_side
    enlarged_side = round(ENLARGEMENT_FACTOR * recipe.image_side / PATCH_SIZE) * PATCH_SIZE
    original_side = float(np.median([max(example.width, example.height) for example in marked_examples]))

    if median_fraction > LARGE_OBJECT_FRACTION:
        recipe = replace(recipe, pyramid=(*recipe.pyramid[:-1], max(LARGE_OBJECT_STRIDE, recipe.pyramid[-1])))
    if small_pixels >= SMALL_OBJECT_PIXELS or original_side < enlarged_side:
        return recipe
    if small_pixels >= TINY_OBJECT_PIXELS or original_side < 2 * recipe.image_side:
        return replace(recipe, image_side=enlarged_side)
    return replace(recipe, zoom=float(min(MAX_ZOOM, round(TILED_OBJECT_PIXELS / max(small_pixels, 1)))))


def _estimate_clicked_sizes(example: Example, segmenter: Segmenter) -> Iterator[_ObjectSize]:
    mark_boxes = normalize_marks(example)
    sam_candidates = segmenter.get_candidates(example, (mark_boxes[:, :2] + mark_boxes[:, 2:]) / 2)
    sam_boxes = to_pixel_boxes(select_best_candidates(sam_candidates), example)
    for mark, box in zip(example.evidence.marks, sam_boxes, strict=True):
        if not mark.is_box:
            yield _ObjectSize.from_box(example, mark.class_id, box)
