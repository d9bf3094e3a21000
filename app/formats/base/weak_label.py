"""The `weak_label` field: the part of a user's label that an export replaces with pseudo-labels.

An import discards the pseudo-labels and restores this part. Classes are stored by name, which survives renumbering.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace

from pydantic import Field

from app.formats.base.parsing import Record
from detector.data.labels import FULLY_BOXED, BoxXYXY, Evidence, Mark, Mask, Origin, Rejection, Tag


class _WeakMark(Record):
    index: int = Field(ge=0)  # among all marks of the label
    at: tuple[float, float] | BoxXYXY
    label: str | None = None
    origin: Origin = Origin.DRAWN
    mask: Mask | None = None


class _NamedTag(Record):
    label: str
    count: int | None = None


class _NamedRejection(Record):
    label: str
    corners: BoxXYXY


class WeakLabel(Record):
    """Coordinates are pixels."""

    marks: list[_WeakMark] = []  # points, and boxes without a class
    tags: list[_NamedTag] = []
    rejections: list[_NamedRejection] = []

    def normalize_marks(self, width: int, height: int) -> WeakLabel:
        """Return a copy whose marks are in fractions of the image size. Only a polygon mask can be scaled."""

        def normalize_coordinates(coordinates: tuple[float, ...]) -> tuple[float, ...]:
            return tuple(value / (width, height)[index % 2] for index, value in enumerate(coordinates))

        marks = []
        for mark in self.marks:
            polygons = tuple(map(normalize_coordinates, mark.mask.rings)) if mark.mask else ()
            fields = {"at": normalize_coordinates(mark.at), "mask": Mask(polygons) if polygons else None}
            marks.append(mark.model_copy(update=fields))
        return self.model_copy(update={"marks": marks})

    def restore_label(self, user_boxes: Evidence, get_class_id: Callable[[str], int]) -> Evidence:
        """Return the whole label, given its complete boxes and crowds in `user_boxes`."""
        marks = list(user_boxes.marks)
        for mark in self.marks:
            class_id = None if mark.label is None else get_class_id(mark.label)
            marks.insert(min(mark.index, len(marks)), Mark(mark.at, class_id, mark.origin, mark.mask))
        tags = (Tag(get_class_id(tag.label), tag.count) for tag in self.tags)
        rejections = (Rejection(get_class_id(rejection.label), rejection.corners) for rejection in self.rejections)
        return replace(user_boxes, marks=tuple(marks), tags=tuple(tags), rejections=tuple(rejections))


def serialize_weak_label(label: Evidence | None, class_names: Mapping[int, str]) -> dict[str, object]:
    """Return the JSON fields of a `WeakLabel`, which are empty if `label` is absent or fully boxed."""
    if label is None or label.kind in FULLY_BOXED:
        return {}
    weak_label = WeakLabel(
        marks=[
            _WeakMark(
                index=index,
                at=mark.corners if mark.is_box else mark.corners[:2],
                label=class_names[mark.class_id] if mark.class_id else None,
                origin=mark.origin,
                mask=mark.mask,
            )
            for index, mark in enumerate(label.marks)
            if not mark.is_box or mark.class_id is None
        ],
        tags=[_NamedTag(label=class_names[tag.class_id], count=tag.count) for tag in label.tags],
        rejections=[
            _NamedRejection(label=class_names[rejection.class_id], corners=rejection.corners)
            for rejection in label.rejections
        ],
    )
    return weak_label.model_dump(mode="json", exclude_defaults=True)
