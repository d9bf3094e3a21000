"""Tracks the training images: schedules the feature extraction of their views, and samples batches.

A round is one view of each of an image's tiles. Round 0 is not augmented, and each later round is augmented anew.
"""

import random
from collections.abc import Iterable, Iterator
from enum import Enum
from itertools import islice

from detector.data.labels import FULLY_BOXED, Example, LabelKind, Origin
from detector.features.source import ViewKey, ViewSource
from detector.features.views import compute_tiles
from detector.recipe import Recipe

MIN_BOXED_ROUNDS = 4
MAX_BOXED_ROUNDS = 48
MAX_VIEW_ATTEMPTS = 3
MAX_COUNTED_BOXES = 4
MAX_EFFECTIVE_GROUP_SIZE = 50  # more images than this do not raise the sampling weight of a weak supervision level
MIN_UNLABELLED_IMAGES = 200
# Above this many images, the newest labels are extracted first.
LARGE_DATASET_SIZE = 500
PRIORITY_IMAGE_COUNT = 32


class Supervision(Enum):
    """How informative an image's evidence is. The value is the maximum fraction of a batch for such images."""

    BOXED = 1.0
    MARKED = 0.6
    PARTIAL = 0.4  # tags, counts or a draft
    UNLABELLED = 0.15


def get_supervision(example: Example) -> Supervision:
    if example.is_unlabelled:
        return Supervision.UNLABELLED
    if example.covered is None:
        return Supervision.PARTIAL
    kind = example.evidence.kind
    if kind == LabelKind.TAGS and len(example.covered) == 1 and not example.evidence.marks:
        return Supervision.UNLABELLED  # with a single class, a tag carries almost no information
    if kind in FULLY_BOXED:
        return Supervision.BOXED
    return Supervision.PARTIAL if kind in (LabelKind.TAGS, LabelKind.COUNTS) else Supervision.MARKED


def _count_boxes_among_clicks(example: Example) -> int:
    """Count the boxes that a user drew or corrected, up to a limit. An accepted box teaches nothing new."""
    marks = example.evidence.marks
    box_count = sum(mark.is_box and mark.class_id is not None and mark.origin != Origin.ACCEPTED for mark in marks)
    return min(MAX_COUNTED_BOXES, box_count)


class BatchSampler:
    def __init__(self, source: ViewSource, recipe: Recipe, rng: random.Random) -> None:
        self.source = source
        self.recipe = recipe
        self.rng = rng
        self.examples: dict[int, Example] = {}
        self.calibration_ids: set[int] = set()  # not sampled until `release_calibration_images`
        self._supervision: dict[int, Supervision] = {}  # by image id, the most recently changed last
        self._view_counts: dict[int, int] = {}  # by image id: the views whose features are computed
        self._ready_ids: dict[Supervision, list[int]] = {level: [] for level in Supervision}
        self._extra_marked_ids: list[int] = []  # repeats of the clicked images that have boxes, to sample them more
        self._round_counts = {**dict.fromkeys(Supervision, recipe.click_view_rounds), Supervision.UNLABELLED: 1}
        self._pending_views: Iterator[ViewKey] = iter(())

    def update(self, changed: Iterable[Example], removed_ids: Iterable[int] = ()) -> None:
        """Add or replace the `changed` examples, drop `removed_ids`, and reschedule feature extraction."""
        for example in changed:
            self.examples[example.id] = example
            self._supervision.pop(example.id, None)  # moves the image to the end
            self._supervision[example.id] = get_supervision(example)
            self._view_counts[example.id] = self.source.count_cached_views(example)
        for image_id in removed_ids:
            for table in (self.examples, self._supervision, self._view_counts):
                table.pop(image_id, None)
            self.calibration_ids.discard(image_id)
        if all(image_id in self.calibration_ids for image_id in self._iter_labelled_ids()):
            self.calibration_ids.clear()  # otherwise no image would be left for training
        self._ready_ids = {
            level: [
                image_id
                for image_id in self._list_image_ids(level)
                if self._view_counts[image_id] and image_id not in self.calibration_ids
            ]
            for level in Supervision
        }
        self._extra_marked_ids = [
            image_id
            for image_id in self._ready_ids[Supervision.MARKED]
            for _ in range(self.recipe.drawn_box_sampling * _count_boxes_among_clicks(self.examples[image_id]))
        ]
        views_per_round = sum(
            self._count_tiles(self.examples[image_id]) for image_id in self._list_image_ids(Supervision.BOXED)
        )
        boxed_rounds = self.recipe.boxed_views // max(1, views_per_round)
        self._round_counts[Supervision.BOXED] = min(MAX_BOXED_ROUNDS, max(MIN_BOXED_ROUNDS, boxed_rounds))
        self._pending_views = self._iter_missing_views()

    def release_calibration_images(self) -> None:
        self.calibration_ids.clear()
        self.update([])

    @property
    def has_boxes(self) -> bool:
        """Whether a fully boxed image with at least one object can be sampled."""
        return any(self.examples[image_id].evidence.marks for image_id in self._ready_ids[Supervision.BOXED])

    @property
    def is_ready(self) -> bool:
        """Whether a labelled image can be sampled."""
        return any(self._ready_ids[level] for level in Supervision if level is not Supervision.UNLABELLED)

    def is_boxed(self, example: Example) -> bool:
        return self._supervision[example.id] is Supervision.BOXED

    def compute_views(self, count: int) -> bool:
        """Compute the features of the next `count` missing views. Return False if none was missing."""
        views = list(islice(self._pending_views, count))
        if views:
            self.source.get_features(views)
        for example, view_index in views:
            if not self._view_counts[example.id] and example.id not in self.calibration_ids:
                self._ready_ids[self._supervision[example.id]].append(example.id)
            self._view_counts[example.id] = view_index + 1
        return bool(views)

    def sample_batch(self, count: int, boxed_only: bool) -> list[Example]:
        """Sample `count` images with replacement, favouring stronger supervision.

        Boxed images keep a minimum fraction, however few they are. `boxed_only` applies only if `has_boxes`.
        """
        ready_ids = self._ready_ids
        weak_levels = [level for level, ids in ready_ids.items() if ids and level is not Supervision.BOXED]
        boxed_image_count = len(ready_ids[Supervision.BOXED])
        if not boxed_image_count:
            weak_fraction = 1.0
        elif not weak_levels or (boxed_only and self.has_boxes):
            weak_fraction = 0.0
        else:
            weak_mass = sum(level.value * len(ready_ids[level]) for level in weak_levels)
            weak_fraction = min(weak_mass / (weak_mass + boxed_image_count), max(level.value for level in weak_levels))
        weak_count = min(count, int(count * weak_fraction + self.rng.random()))  # stochastic rounding
        levels = [Supervision.BOXED] * (count - weak_count)
        if weak_count:
            # The cap stops many unlabelled images from displacing a few clicked ones.
            weights = [level.value * min(len(ready_ids[level]), MAX_EFFECTIVE_GROUP_SIZE) for level in weak_levels]
            levels += self.rng.choices(weak_levels, weights, k=weak_count)
        pools = {**ready_ids, Supervision.MARKED: ready_ids[Supervision.MARKED] + self._extra_marked_ids}
        return [self.examples[self.rng.choice(pools[level])] for level in levels]

    def sample_view(self, example: Example) -> ViewKey:
        """Sample a computed view. One that contains a mark is preferred, as most tiles of a sparse image are empty."""
        tile_count = self._count_tiles(example)
        # Only scheduled views are used, so that a run does not depend on what other runs left in the cache.
        scheduled_count = self._round_counts[self._supervision[example.id]] * tile_count
        usable_count = self.source.count_usable_views(scheduled_count) if self.recipe.augments else tile_count
        marks = example.evidence.marks
        for _ in range(MAX_VIEW_ATTEMPTS):
            view_index = self.rng.randrange(min(usable_count, self._view_counts[example.id]))
            view = self.source.get_view(example, view_index)
            points = ((mark.at[0] / example.width, mark.at[1] / example.height) for mark in marks)
            if not marks or any(view.contains_point(*point) for point in points):
                break
        return example, view_index

    def _count_tiles(self, example: Example) -> int:
        return len(compute_tiles(example, self.recipe))

    def _list_image_ids(self, level: Supervision) -> list[int]:
        if level is Supervision.UNLABELLED and not self.recipe.learns_from_untouched:
            return []
        return [image_id for image_id, image_level in self._supervision.items() if image_level is level]

    def _iter_labelled_ids(self) -> Iterator[int]:
        """Yield the ids of the labelled images, the most recently changed first."""
        for image_id, level in reversed(self._supervision.items()):
            if level is not Supervision.UNLABELLED:
                yield image_id

    def _iter_missing_views(self) -> Iterator[ViewKey]:
        """Yield the scheduled views that fit in the cache and are not yet computed."""
        for image_id, view_index in islice(self._iter_scheduled_views(), self.source.cache.capacity):
            if view_index >= self._view_counts[image_id]:
                yield self.examples[image_id], view_index

    def _iter_scheduled_views(self) -> Iterator[tuple[int, int]]:
        """Yield (image id, view index) for every view that training should use, the most useful first."""
        boxed_ids = self._list_image_ids(Supervision.BOXED)
        weak_ids = self._list_image_ids(Supervision.MARKED) + self._list_image_ids(Supervision.PARTIAL)
        unlabelled_ids = self._list_image_ids(Supervision.UNLABELLED)
        boxed_rounds = self._round_counts[Supervision.BOXED]
        early_rounds = max(1, boxed_rounds // 4)
        priority_count = PRIORITY_IMAGE_COUNT if len(self.examples) > LARGE_DATASET_SIZE else 0
        stages = [
            (list(islice(self._iter_labelled_ids(), priority_count)), range(1)),
            (boxed_ids, range(early_rounds)),
            (weak_ids, range(1)),
            (boxed_ids, range(early_rounds, boxed_rounds)),
            (weak_ids, range(1, self.recipe.click_view_rounds)),
            # Unlabelled images help least, so they come last and their number is limited.
            (unlabelled_ids[: max(MIN_UNLABELLED_IMAGES, len(self.examples) - len(unlabelled_ids))], range(1)),
        ]
        for image_ids, round_indices in stages:
            for round_index in round_indices:
                for image_id in image_ids:
                    tile_count = self._count_tiles(self.examples[image_id])
                    for tile_index in range(tile_count):
                        yield image_id, round_index * tile_count + tile_index
