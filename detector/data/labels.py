"""Data types for users' labels and the model's pseudo-labels.

Coordinates are pixels of the upright original image. Class ids start at 1 and never change.
The field names of Evidence, PseudoLabel and their parts are stored and public JSON keys: do not rename them.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path

from detector.data.errors import UserError

BoxXYXY = tuple[float, float, float, float]  # left, top, right, bottom

MAX_OBJECTS = 10_000  # per image


class Origin(StrEnum):
    """How a mark was made."""

    DRAWN = "drawn"
    EXTREME = "extreme"  # drawn as four extreme points
    ACCEPTED = "accepted"  # a model's box, unchanged
    CORRECTED = "corrected"  # a model's box, edited or redrawn while it was visible
    SUGGESTED = "suggested"  # a model's point, which the user kept in place of a click


class LabelKind(StrEnum):
    """The weakest kind of evidence in a label, which limits how the label can be used."""

    BOXES = "boxes"
    REVIEWED = "reviewed"  # the model's boxes, accepted or corrected; shown as "verified"
    CLASSLESS_BOXES = "classless boxes"
    POINTS = "points"
    COUNTS = "counts"
    TAGS = "tags"
    EMPTY = "empty"


FULLY_BOXED = (LabelKind.BOXES, LabelKind.REVIEWED, LabelKind.EMPTY)


@dataclass(frozen=True, slots=True)
class Mask:
    """An instance mask, as either polygons or run lengths."""

    rings: tuple[tuple[float, ...], ...] = ()  # polygons, each x0, y0, x1, y1, ...
    runs: tuple[int, ...] = ()  # COCO's uncompressed RLE: column-major, starting with background
    clicks: tuple[tuple[float, float, bool], ...] = ()  # refinement prompts: x, y and whether it is foreground

    def clip_to_image(self, width: int, height: int) -> "Mask":
        """Return the mask with its polygons clipped to the image. Raise UserError if it is malformed."""
        if self.runs and (min(self.runs) < 0 or sum(self.runs) != width * height):
            raise UserError(f"a mask's run lengths must be non-negative and sum to the image's {width}×{height} pixels")
        has_valid_polygons = all(len(polygon) >= 6 and len(polygon) % 2 == 0 for polygon in self.rings)
        is_finite = all(math.isfinite(value) for values in (*self.rings, *self.clicks) for value in values)
        if not (has_valid_polygons and is_finite) or bool(self.rings) == bool(self.runs):
            raise UserError("a mask must have either run lengths or polygons of at least 3 finite points")
        size = width, height
        polygons = (
            tuple(min(max(value, 0), size[index % 2]) for index, value in enumerate(polygon)) for polygon in self.rings
        )
        return replace(self, rings=tuple(polygons))


@dataclass(frozen=True, slots=True)
class Mark:
    """A point or box annotation of one object, with or without a class."""

    at: tuple[float, ...]  # (x, y) for a point, (left, top, right, bottom) for a box
    class_id: int | None = None
    origin: Origin = Origin.DRAWN
    mask: Mask | None = None
    difficult: bool = False  # Pascal VOC's flag: a training target, but neither a hit nor a miss in AP
    truncated: bool = False  # Pascal VOC's flag: the object extends beyond the box; it has no effect on AP

    @property
    def is_box(self) -> bool:
        return len(self.at) == 4

    @property
    def corners(self) -> BoxXYXY:
        """The mark as a box. A point gives a box of zero size."""
        return self.at[0], self.at[1], self.at[-2], self.at[-1]

    @property
    def is_manual(self) -> bool:
        return self.origin in (Origin.DRAWN, Origin.EXTREME)


@dataclass(frozen=True, slots=True)
class Tag:
    """An image-level label: the class is present. `count` includes the objects that have a mark."""

    class_id: int
    count: int | None = None


@dataclass(frozen=True, slots=True)
class Crowd:
    """A region that is neither target nor background: unseparated objects, or one object with COCO's `ignore`."""

    class_id: int
    corners: BoxXYXY
    mask: Mask | None = None
    iscrowd: bool = True  # False for a single object, which then has `ignore`
    ignore: bool = False


@dataclass(frozen=True, slots=True)
class Rejection:
    """A pseudo-label box that a user rejected. Later detections of that class at that position are dropped."""

    class_id: int
    corners: BoxXYXY


@dataclass(frozen=True, slots=True)
class Evidence:
    """The label of one image: any mixture of points, boxes, tags, counts, crowds and rejections."""

    marks: tuple[Mark, ...] = ()
    tags: tuple[Tag, ...] = ()
    crowds: tuple[Crowd, ...] = ()
    rejections: tuple[Rejection, ...] = ()

    @property
    def class_ids(self) -> set[int]:
        """The classes that are marked or tagged."""
        marked_ids = {mark.class_id for mark in self.marks if mark.class_id is not None}
        return marked_ids | {tag.class_id for tag in self.tags}

    @property
    def max_object_count(self) -> int:
        """An upper bound on the number of marked or counted objects."""
        return len(self.marks) + sum(tag.count or 0 for tag in self.tags)

    @property
    def open_tags(self) -> list[Tag]:
        """The tags that may include unmarked objects: those without a count, or with a count above their marks."""
        mark_counts = self.count_marks_by_class()
        return [tag for tag in self.tags if tag.count is None or tag.count > mark_counts[tag.class_id]]

    @property
    def kind(self) -> LabelKind:
        if self.tags and (tags := self.open_tags):
            return LabelKind.TAGS if any(tag.count is None for tag in tags) else LabelKind.COUNTS
        if not all(mark.is_box for mark in self.marks):
            return LabelKind.POINTS
        if any(mark.class_id is None for mark in self.marks):
            return LabelKind.CLASSLESS_BOXES
        if not all(mark.is_manual for mark in self.marks):
            return LabelKind.REVIEWED
        return LabelKind.BOXES if self.marks or self.crowds else LabelKind.EMPTY

    def count_marks_by_class(self) -> Counter[int | None]:
        return Counter(mark.class_id for mark in self.marks)

    def clip_to_image(self, width: int, height: int) -> "Evidence":
        """Return a copy with coordinates ordered and clipped to the image. Raise UserError for invalid geometry."""

        def clip_mask(mask: Mask | None) -> Mask | None:
            return mask and mask.clip_to_image(width, height)

        marks = []
        for index, mark in enumerate(self.marks):
            at = mark.at
            if len(at) == 4 and not mark.mask and 0 <= at[0] < at[2] <= width and 0 <= at[1] < at[3] <= height:
                marks.append(mark)  # the common case in an import, which clips every mark
                continue
            if len(at) not in (2, 4):
                raise UserError(f"marks[{index}].at must have 2 or 4 coordinates, got {len(at)}")
            box = _clip_box(mark.corners, width, height, require_area=mark.is_box)
            at = box if mark.is_box else box[:2]
            marks.append(Mark(at, mark.class_id, mark.origin, clip_mask(mark.mask), mark.difficult, mark.truncated))
        crowds = (
            replace(
                crowd, corners=_clip_box(crowd.corners, width, height, require_area=True), mask=clip_mask(crowd.mask)
            )
            for crowd in self.crowds
        )
        rejections = (
            Rejection(rejection.class_id, _clip_box(rejection.corners, width, height, require_area=False))
            for rejection in self.rejections
        )
        return Evidence(tuple(marks), self.tags, tuple(crowds), tuple(rejections))

    def remap_classes(self, new_ids: Mapping[int, int | None]) -> "Evidence":
        """Return a copy with each class in `new_ids` replaced by its value, or removed if the value is None."""

        def remap_regions[Region: (Mark, Crowd, Rejection)](regions: tuple[Region, ...]) -> tuple[Region, ...]:
            remapped = []
            for region in regions:
                if region.class_id is None or region.class_id not in new_ids:
                    remapped.append(region)
                elif (new_id := new_ids[region.class_id]) is not None:
                    remapped.append(replace(region, class_id=new_id))
            return tuple(remapped)

        tags = self._remap_tags(new_ids)
        return Evidence(remap_regions(self.marks), tags, remap_regions(self.crowds), remap_regions(self.rejections))

    def _remap_tags(self, new_ids: Mapping[int, int | None]) -> tuple[Tag, ...]:
        """Sum the counts of merged classes. An untagged class adds its marks, and an uncounted tag clears the count."""
        mark_counts = self.count_marks_by_class()
        tag_counts = {tag.class_id: tag.count for tag in self.tags}
        merged: dict[int | None, list[int | None]] = {new_ids.get(class_id, class_id): [] for class_id in tag_counts}
        for class_id in self.class_ids:
            if (new_id := new_ids.get(class_id, class_id)) in merged:
                merged[new_id].append(tag_counts.get(class_id, mark_counts[class_id]))
        return tuple(
            Tag(class_id, None if None in counts else sum(filter(None, counts)))
            for class_id, counts in merged.items()
            if class_id
        )

    def without_masks(self) -> "Evidence":
        marks = tuple(replace(mark, mask=None) for mark in self.marks)
        crowds = tuple(replace(crowd, mask=None) for crowd in self.crowds)
        return replace(self, marks=marks, crowds=crowds)

    def with_marks(self, marks: Sequence[Mark]) -> "Evidence":
        """Return a copy with `marks`. Counts include marked objects, so each is raised to its class's mark count."""
        mark_counts = Counter(mark.class_id for mark in marks)
        tags = (replace(tag, count=tag.count and max(tag.count, mark_counts[tag.class_id])) for tag in self.tags)
        return replace(self, marks=tuple(marks), tags=tuple(tags))

    def check_limits(self) -> None:
        """Raise UserError if the marks, crowds, rejections or summed counts exceed MAX_OBJECTS."""
        total_count = sum(abs(tag.count or 1) for tag in self.tags)
        if max(len(self.marks), len(self.crowds), len(self.rejections), total_count) > MAX_OBJECTS:
            raise UserError(f"an image holds at most {MAX_OBJECTS:,} objects")

    def validate(self) -> None:
        """Raise UserError if the label exceeds the limits, or if no set of boxes could satisfy it."""
        self.check_limits()
        tag_counts = {tag.class_id: tag.count for tag in self.tags}
        if len(tag_counts) < len(self.tags):
            raise UserError("a class is tagged twice")
        mark_counts = self.count_marks_by_class()
        for class_id, count in tag_counts.items():
            min_count = max(1, mark_counts[class_id])
            if count is not None and count < min_count:
                raise UserError(
                    f"a count of {count} is too low: it includes marked objects, and must be at least {min_count}"
                )
        is_fully_counted = tag_counts and all(tag_counts.get(class_id) for class_id in self.class_ids)
        total_count = sum(count or 0 for count in tag_counts.values())
        if is_fully_counted and len(self.marks) > total_count:
            raise UserError(f"there are more marks ({len(self.marks)}) than the counts allow ({total_count})")


def _clip_box(box: BoxXYXY, width: int, height: int, require_area: bool) -> BoxXYXY:
    if 0 <= box[0] < box[2] <= width and 0 <= box[1] < box[3] <= height:
        return box  # nearly every box of an import
    if not all(map(math.isfinite, box)):
        raise UserError("a coordinate is not a finite number")
    left, right = sorted(min(max(x, 0.0), width) for x in box[0::2])
    top, bottom = sorted(min(max(y, 0.0), height) for y in box[1::2])
    if require_area and (left == right or top == bottom):
        raise UserError("a box has no area inside the image")
    return left, top, right, bottom


@dataclass(frozen=True, slots=True)
class Example:
    """An image and its label: the detector's input."""

    id: int
    path: Path
    digest: str
    width: int
    height: int
    evidence: Evidence = Evidence()
    # The classes for which the label is exhaustive; None until a label is submitted.
    covered: frozenset[int] | None = None

    def without_labels(self) -> "Example":
        return replace(self, evidence=Evidence(), covered=None)

    @property
    def is_unlabelled(self) -> bool:
        return self.covered is None and not (self.evidence.marks or self.evidence.tags)


class PseudoLabelSource(StrEnum):
    """The evidence that supports a pseudo-label box. SCORE means only the model's confidence."""

    BOX = "box"
    POINT = "point"
    COUNT = "count"
    TAG = "tag"
    SCORE = "score"


class DropReason(StrEnum):
    """Why the filter dropped a detection. The values are stored and public; the page has the display text."""

    DUPLICATE = "duplicate"
    CLASS_ABSENT = "class_absent"
    ALL_FOUND = "all_found"  # every marked or counted object already has a box
    LOW_SCORE = "low_score"
    UNMARKED = "unmarked"  # the label is not exhaustive for the class
    REJECTED = "rejected"

    @classmethod
    def _missing_(cls, value: object) -> "DropReason | None":
        return _LEGACY_DROP_REASONS.get(str(value))


# The values that release 0.1.0 stored. A row keeps them until its pseudo-label is next written.
_LEGACY_DROP_REASONS = {
    "overlaps a kept box": DropReason.DUPLICATE,
    "class is not in this image": DropReason.CLASS_ABSENT,
    "every marked or counted object already has a box": DropReason.ALL_FOUND,
    "score is below the threshold": DropReason.LOW_SCORE,
    "nobody has checked this image for the class": DropReason.UNMARKED,
    "a person rejected it": DropReason.REJECTED,
}


@dataclass(frozen=True, slots=True)
class Detection:
    corners: BoxXYXY
    class_id: int
    score: float
    source: PseudoLabelSource = PseudoLabelSource.SCORE
    dropped: DropReason | None = None
    # The estimated IoU with the box that a user would draw. None for a user's box, and outside `PseudoLabel.kept`.
    expected_iou: float | None = None
    alternatives: tuple[BoxXYXY, ...] = ()  # other boxes for the same click, the most likely first


@dataclass(frozen=True, slots=True)
class PseudoLabel:
    """The filter's output for one image. `kept` starts with one box per mark, in the order of the marks."""

    kept: tuple[Detection, ...]
    dropped: tuple[Detection, ...] = ()
    # False if a count exceeds the number of candidate boxes, or if a click's only box was rejected.
    satisfied: bool = True


@dataclass(frozen=True)
class ModelInspection:
    """The model's internal state on one image, for the Live tab."""

    heatmap: list[list[float]]  # Co-DETR's discriminability scores, row by row over the whole image
    iob_iof_curve: list[tuple[float, float]]  # the heatmap's IoB and IoF at increasing thresholds
    points: list[list[float]]  # x, y and weight of each sampling location of the selected box, in the last layer
    sigmas: list[float]  # the standard deviation of each edge of the selected box, in pixels
