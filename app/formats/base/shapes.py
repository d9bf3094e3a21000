"""Conversion of one image's shapes to boxes, points, tags and predictions."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from app.common.report import Report
from app.formats.base.attributes import DRAWN, ShapeAttributes
from app.formats.base.class_list import ClassList
from app.formats.base.geometry import Point, compute_bounding_box
from app.formats.base.records import Prediction
from detector.data import masks
from detector.data.errors import UserError
from detector.data.labels import BoxXYXY, Crowd, Evidence, Mark, Mask, Tag

EMPTY_BOX_NOTE = "Skipped a box without area"
KEYPOINTS_NOTE = "Skipped keypoints, because they belong to a box"


@dataclass(slots=True)
class _Object:
    coordinates: tuple[float, ...]  # as in Mark.at
    class_id: int | None
    attributes: ShapeAttributes
    mask: Mask | None = None
    has_box: bool = False  # one of its shapes is a box, so it takes no second one from its group


class ShapeCollector:
    """Builds one image's label from its shapes. A `class_name` of None gives an object without a class.

    Shapes with the same `group` belong together: the regions of one class are one object, and points are keypoints if
    the group has a region.
    """

    def __init__(self, image_name: str, classes: ClassList, report: Report, size: tuple[int, int] = (0, 0)) -> None:
        self.image_name = image_name
        self.size = size  # 0 if the file does not state it
        self.choices: list[tuple[str, str]] = []  # the control's name and the chosen value
        self.skipped_class_names: list[str] = []  # of keypoints
        self.has_skipped_shapes = False
        self._classes = classes
        self._report = report
        self._objects: list[_Object] = []
        self._objects_by_group: dict[Hashable, dict[int | None, _Object]] = {}
        # Their meaning depends on the rest of their group: group, class name, attributes, and point or shape type.
        self._pending: list[tuple[Hashable, str | None, ShapeAttributes, Point | str]] = []
        self._tag_counts: dict[int, int | None] = {}
        self._notes: set[str] = set()

    def add_note(self, note: str) -> None:
        """List the image in the report under `note`, once."""
        if note not in self._notes:
            self._notes.add(note)
            self._report.notes[note].append(self.image_name)

    def skip_shape(self, note: str) -> None:
        """Report a shape that is not imported. Its image is then never confirmed empty."""
        self.has_skipped_shapes = True
        self.add_note(note)

    def add_box(
        self,
        class_name: str | None,
        box: BoxXYXY,
        attributes: ShapeAttributes = DRAWN,
        group: Hashable = None,
        mask: Mask | None = None,
    ) -> None:
        """Add a box, whose corners may be in either order."""
        left, top, right, bottom = box
        if left > right or top > bottom:
            box = compute_bounding_box([box[:2], box[2:]])
        self._add_object(_Object(box, self._use_class(class_name), attributes, mask, has_box=True), group)

    def add_region(
        self,
        class_name: str | None,
        points: Sequence[Point],
        attributes: ShapeAttributes = DRAWN,
        group: Hashable = None,
        mask: Mask | None = None,
    ) -> None:
        """Add the bounding box of `points`."""
        if not points:
            raise UserError("a shape has no points")
        self._add_object(_Object(compute_bounding_box(points), self._use_class(class_name), attributes, mask), group)

    def add_polygon(
        self,
        class_name: str | None,
        points: Sequence[Point],
        attributes: ShapeAttributes = DRAWN,
        group: Hashable = None,
    ) -> None:
        """Like `add_region`, and keep `points` as a mask if there are at least three."""
        polygon = tuple(coordinate for point in points for coordinate in point)
        self.add_region(class_name, points, attributes, group, Mask((polygon,)) if len(points) >= 3 else None)

    def add_bitmap(
        self,
        class_name: str,
        patch: masks.Bitmap,
        position: tuple[int, int],
        attributes: ShapeAttributes = DRAWN,
        group: Hashable = None,
    ) -> None:
        """Add a mask that fills its box, whose top-left corner is at `position`. It may extend past the image."""
        left, top = position
        height, width = patch.shape
        mask = masks.paste_bitmap(patch, left, top, *self.size)
        self.add_region(class_name, [(left, top), (left + width, top + height)], attributes, group, mask)

    def add_point(
        self, class_name: str | None, point: Point, attributes: ShapeAttributes = DRAWN, group: Hashable = None
    ) -> None:
        if group is None:
            self._objects.append(_Object(tuple(point), self._use_class(class_name), attributes))
        else:
            self._pending.append((group, class_name, attributes, point))

    def add_unsupported(
        self, class_name: str | None, shape_type: str, attributes: ShapeAttributes = DRAWN, group: Hashable = None
    ) -> None:
        """Record an unsupported shape as a tag. If it were skipped, its object would train as background."""
        if group is not None:
            self._pending.append((group, class_name, attributes, shape_type))
        elif attributes.prediction_cause or class_name is None:
            self.skip_shape(f"Skipped a shape of type {shape_type!r}")
        else:
            self.add_note(f"Imported a shape of type {shape_type!r} as a tag")
            self._tag_counts[self._classes.use_class(class_name)] = None

    def add_count(self, class_name: str, count: int | None) -> None:
        """Record that the class has `count` objects, or at least one if `count` is None."""
        if self._tag_counts.setdefault(self._classes.use_class(class_name), count) != count:
            raise UserError(f"{class_name!r} already has another count in {self.image_name}")

    def add_choice(self, value: str, control: str = "") -> None:
        """Record a whole-image choice. LabelFileBuilder decides whether it names a class of objects."""
        self.choices.append((control, value))

    def build_label(self) -> tuple[Evidence, tuple[Prediction, ...]]:
        """Return the users' label, which may be empty, and the predictions."""
        self._resolve_pending()
        marks, crowds, predictions = [], [], []
        for shape in self._objects:
            at, attributes = shape.coordinates, shape.attributes
            if len(at) == 4 and (at[0] == at[2] or at[1] == at[3]):
                self.skip_shape(EMPTY_BOX_NOTE)
                continue
            mark = Mark(at, shape.class_id, attributes.origin, shape.mask, attributes.difficult, attributes.truncated)
            if attributes.prediction_cause:
                self.add_note(f"Read shapes as predictions, because {attributes.prediction_cause}")
                predictions.append(Prediction(mark, attributes.score))
            elif (attributes.iscrowd or attributes.ignore) and shape.class_id and mark.is_box:
                crowds.append(Crowd(shape.class_id, mark.corners, shape.mask, attributes.iscrowd, attributes.ignore))
            else:
                marks.append(mark)
        tags = (Tag(class_id, count) for class_id, count in self._tag_counts.items() if count != 0)
        return Evidence(tuple(marks), tuple(tags), tuple(crowds)), tuple(predictions)

    def _use_class(self, class_name: str | None) -> int | None:
        return None if class_name is None else self._classes.use_class(class_name)

    def _add_object(self, shape: _Object, group: Hashable) -> None:
        if group is None:
            self._objects.append(shape)
            return
        previous = self._objects_by_group.setdefault(group, {}).setdefault(shape.class_id, shape)
        is_same_kind = bool(previous.attributes.prediction_cause) == bool(shape.attributes.prediction_cause)
        if previous is shape or (previous.has_box and shape.has_box) or not is_same_kind:
            self._objects.append(shape)
            return
        boxes = previous.coordinates, shape.coordinates
        previous.coordinates = compute_bounding_box(corner for box in boxes for corner in (box[:2], box[2:]))
        previous.mask = self._merge_masks(previous.mask, shape.mask)
        previous.has_box |= shape.has_box

    def _merge_masks(self, first: Mask | None, second: Mask | None) -> Mask | None:
        if not (first and second):
            return first or second
        if first.rings and second.rings:
            return Mask(first.rings + second.rings)
        return masks.from_bitmap(masks.to_bitmap(first, *self.size) | masks.to_bitmap(second, *self.size))

    def _resolve_pending(self) -> None:
        for group, class_name, attributes, shape in self._pending:
            if group in self._objects_by_group:
                self.add_note(KEYPOINTS_NOTE)
                self.skipped_class_names.append(class_name or "")
            elif isinstance(shape, str):
                self.add_unsupported(class_name, shape, attributes)
            else:
                self.add_point(class_name, shape, attributes)
