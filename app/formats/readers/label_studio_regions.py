"""The results of a Label Studio annotation, with coordinates in percent of the image size."""

import math
from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import AliasChoices, Field

from app.formats.base.attributes import ShapeAttributes
from app.formats.base.geometry import Point, compute_bounding_box, compute_ellipse_bounds, rotate_box
from app.formats.base.parsing import Record
from app.formats.base.segment_maps import compute_bitmap_box
from app.formats.base.shapes import ShapeCollector
from app.formats.readers import label_studio_masks
from detector.data import masks
from detector.data.labels import Origin

ORIGINS_BY_NAME = {"prediction": Origin.ACCEPTED, "prediction-changed": Origin.CORRECTED}
REGION_TYPES = ("rectangle", "polygon", "keypoint", "ellipse", "brush", "bitmask", "vector")
LABEL_KEYS = AliasChoices(*(f"{region_type}labels" for region_type in (*REGION_TYPES, "")))
CURVE_SEGMENT_COUNT = 16


class _Position(Record):
    x: float
    y: float


class _Vertex(_Position):
    incoming: _Position | None = Field(None, alias="controlPoint1")
    outgoing: _Position | None = Field(None, alias="controlPoint2")
    is_bezier: bool = Field(False, alias="isBezier")


class _Value(Record):
    x: float | None = None
    y: float | None = None
    width: float = 0
    height: float | None = None
    radius_x: float | None = Field(None, alias="radiusX")
    radius_y: float = Field(0, alias="radiusY")
    rotation: float = 0
    points: list[tuple[float, float]] = []
    vertices: list[_Vertex] = []
    closed: bool = False
    rle: list[Annotated[int, Field(ge=0, le=255)]] = []
    bitmask: str | None = Field(None, alias="imageDataURL")
    labels: list[str] = Field([], validation_alias=LABEL_KEYS)
    choices: list[Any] = []

    @property
    def class_name(self) -> str | None:
        return self.labels[0] if self.labels else None

    @property
    def is_keypoint(self) -> bool:
        return self.x is not None and self.height is None and self.radius_x is None

    @property
    def has_geometry(self) -> bool:
        return self.x is not None or bool(self.points or self.vertices or self.rle or self.bitmask)


class Result(Record):
    id: str | None = None
    type: str = ""
    origin: str = ""
    from_name: str = ""
    to_name: str = ""
    source: Any = None  # in old exports, the data key as `$image`
    item_index: int = 0  # the image of a multi-image task
    original_width: int | None = None
    original_height: int | None = None
    value: _Value = _Value.model_validate({})
    score: float | None = None
    parent_id: str | None = Field(None, alias="parentID")
    # The two ends of a relation.
    from_id: str | None = None
    to_id: str | None = None


def add_results(
    shapes: ShapeCollector, results: Sequence[Result], relations: Sequence[Result], is_prediction: bool
) -> None:
    """Add the results on one image. If `shapes.size` is 0, coordinates become fractions of the image size."""
    # A region's label, and any choice about that region, can be a separate result with the region's id.
    region_ids = {result.id for result in results if result.value.has_geometry or result.value.labels} - {None}
    labelled_ids = {result.id for result in results if result.value.labels} - {None}
    owner_ids = _find_keypoint_owners(results, relations)
    added_ids = set()
    for result in results:
        value = result.value
        attributes, group = _parse_attributes(result, is_prediction), owner_ids.get(result.id, result.id)
        if value.labels:
            is_repeated = result.id in added_ids
            if is_repeated or len(value.labels) > 1:
                shapes.add_note("Imported only the first of a region's labels")
            if not is_repeated:
                _add_region(shapes, result, attributes, group)
            added_ids |= {result.id} - {None}
        elif value.has_geometry:
            if result.id not in labelled_ids and result.id not in added_ids:
                shapes.add_note("Imported a shape without a label as an object without a class")
                _add_region(shapes, result, attributes, group)
                added_ids |= {result.id} - {None}
        elif value.choices and result.id not in region_ids and not is_prediction:
            for choice in value.choices:
                shapes.add_choice(str(choice[-1] if choice and isinstance(choice, list) else choice), result.from_name)
        elif result.id in region_ids or result.type in ("choices", "taxonomy", "textarea", "rating", "number"):
            shapes.add_note(f"Skipped a result of type {result.type!r}")
        else:  # it may be a region of an unknown type
            shapes.skip_shape(f"Skipped a result of type {result.type!r}")


def _find_keypoint_owners(results: Sequence[Result], relations: Sequence[Result]) -> dict[str | None, str | None]:
    """Map the id of each keypoint that is nested under a shape, or related to one, to that shape's id."""
    keypoint_ids = {result.id for result in results if result.value.is_keypoint} - {None}
    links = [(result.id, result.parent_id) for result in results]
    links += [link for result in relations for link in ((result.from_id, result.to_id), (result.to_id, result.from_id))]
    return {child: owner for child, owner in links if child in keypoint_ids and owner and owner not in keypoint_ids}


def _parse_attributes(result: Result, is_prediction: bool) -> ShapeAttributes:
    if not is_prediction:  # a user submitted it, so it is checked even if it has a score
        return ShapeAttributes(ORIGINS_BY_NAME.get(result.origin, Origin.DRAWN))
    attributes = ShapeAttributes(prediction_cause="they are a task's predictions, which nobody has submitted")
    return attributes if result.score is None else attributes.with_score(result.score)


def _add_region(shapes: ShapeCollector, result: Result, attributes: ShapeAttributes, group: str | None) -> None:
    value = result.value
    class_name = value.class_name
    scale_x, scale_y = ((side or 1) / 100 for side in shapes.size)
    if points := value.points or _trace_vector(value.vertices, value.closed):
        points = [(x * scale_x, y * scale_y) for x, y in points]
        if len(points) == 1:
            shapes.add_point(class_name, points[0], attributes)
        else:
            add_outline = shapes.add_polygon if value.points or value.closed else shapes.add_region
            add_outline(class_name, points, attributes, group)
    elif all(shapes.size) and (value.rle or value.bitmask):
        _add_mask(shapes, value, attributes, group)
    elif value.x is None or value.y is None:
        shapes.add_unsupported(class_name, result.type, attributes)
    elif value.is_keypoint:
        shapes.add_point(
            class_name, (value.x * scale_x, value.y * scale_y), attributes, None if group == result.id else group
        )
    elif value.rotation and not all(shapes.size):  # a rotation in percent would shear the shape
        shapes.add_unsupported(class_name, f"rotated {result.type} without original_width", attributes)
    else:
        x, y = value.x * scale_x, value.y * scale_y
        if value.radius_x is not None:
            points = compute_ellipse_bounds(x, y, value.radius_x * scale_x, value.radius_y * scale_y, value.rotation)
        else:
            box = x, y, x + value.width * scale_x, y + (value.height or 0) * scale_y
            points = rotate_box(box, value.rotation, pivot=(x, y))
        shapes.add_box(class_name, compute_bounding_box(points), attributes, group)


def _add_mask(shapes: ShapeCollector, value: _Value, attributes: ShapeAttributes, group: str | None) -> None:
    if value.bitmask:
        bitmap = label_studio_masks.decode_bitmask(value.bitmask)
    else:
        bitmap = label_studio_masks.decode_brush(value.rle, *shapes.size)
    if bitmap.shape[::-1] != shapes.size:
        shapes.add_unsupported(value.class_name, "bitmask of another size than its image", attributes)
    elif bitmap.any():
        shapes.add_box(value.class_name, compute_bitmap_box(bitmap), attributes, group, masks.from_bitmap(bitmap))
    else:
        shapes.skip_shape("Skipped an empty mask")


def _trace_vector(vertices: Sequence[_Vertex], is_closed: bool) -> list[Point]:
    """Return the vertices of a path, with points along each of its cubic Bézier segments."""
    points: list[Point] = []
    for index, start in enumerate(vertices):
        points.append((start.x, start.y))
        end = vertices[(index + 1) % len(vertices)]
        if (start.is_bezier or end.is_bezier) and (is_closed or index + 1 < len(vertices)):
            controls = start, start.outgoing or start, end.incoming or end, end
            points += (_evaluate_curve(controls, step / CURVE_SEGMENT_COUNT) for step in range(1, CURVE_SEGMENT_COUNT))
    return points


def _evaluate_curve(controls: Sequence[_Position], t: float) -> Point:
    weights = (1 - t) ** 3, 3 * (1 - t) ** 2 * t, 3 * (1 - t) * t**2, t**3
    return math.sumprod(weights, [point.x for point in controls]), math.sumprod(
        weights, [point.y for point in controls]
    )
