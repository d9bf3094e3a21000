"""labelme and X-AnyLabeling: one JSON file per image."""

import base64
import math
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Base64Bytes, Field

from app.formats.base.attributes import parse_attributes
from app.formats.base.geometry import compute_bounding_box, compute_ellipse_bounds
from app.formats.base.label_builder import PerImageReader
from app.formats.base.parsing import Record, parse_record, prefix_errors, read_json
from app.formats.base.reader import SourceFile
from app.formats.base.records import FileLabel
from app.formats.base.shapes import ShapeCollector
from detector.data import images
from detector.data.errors import UserError
from detector.data.labels import Origin

RESERVED_LABELS = ("__ignore__", "_background_")


class _Shape(Record):
    label: str
    points: list[tuple[float, float]] = Field(min_length=1)
    shape_type: str | None = None
    group_id: int | str | None = None
    mask: Base64Bytes | None = None  # an image of the mask's box
    flags: dict[str, Any] | None = None
    # X-AnyLabeling's.
    score: Any = None
    difficult: Any = None


class _Annotation(Record):
    shapes: list[_Shape]
    flags: dict[str, bool] | None = None
    image: str = Field(alias="imagePath")
    width: int | None = Field(None, alias="imageWidth")
    height: int | None = Field(None, alias="imageHeight")
    checked: bool | None = None  # X-AnyLabeling's review status


class LabelmeReader(PerImageReader):
    format_name = "labelme"
    suffixes = (".json",)

    def read_file(self, file: SourceFile) -> bool:
        match file.json:
            case {"shapes": _, "imagePath": _}:
                self._read_annotation(file)
                return True
        return False

    def _read_annotation(self, file: SourceFile) -> None:
        location = self.dataset.get_relative_name(file.path)
        annotation = parse_record(_Annotation, file.json, location)
        shapes = self.builder.create_collector(location, (annotation.width or 0, annotation.height or 0))
        for index, shape in enumerate(annotation.shapes):
            if shape.label in RESERVED_LABELS:
                shapes.skip_shape(f"Skipped a shape labelled {shape.label}")
                continue
            with prefix_errors(f"{location}, shapes.{index}"):
                _add_shape(shapes, shape, bool(annotation.checked))
        for flag, is_set in (annotation.flags or {}).items():
            if is_set and flag in RESERVED_LABELS:
                shapes.skip_shape(f"Skipped the flag {flag}")
            elif is_set:
                shapes.add_choice(flag)
        label = FileLabel(annotation.image, location, None, (annotation.width, annotation.height), file=file.path)
        if file.json.get("imageData"):
            label.read_embedded_image = partial(_read_image_data, file.path)
        # labelme lists an image as done once it has a file.
        self.builder.add_label(label, shapes, is_complete=annotation.checked is not False)


def _read_image_data(path: Path) -> bytes:
    """Read `path` again, so that an import never holds all embedded images in memory."""
    try:
        return base64.b64decode(read_json(path)["imageData"])
    except (KeyError, TypeError, ValueError) as error:
        raise UserError(f"{path.name}: imageData is not valid base64") from error


def _add_shape(shapes: ShapeCollector, shape: _Shape, is_checked: bool) -> None:
    values = {"score": shape.score, "difficult": shape.difficult}
    attributes = parse_attributes(values | {key.lower(): value for key, value in (shape.flags or {}).items()})
    if is_checked and attributes.prediction_cause:
        attributes = attributes.as_checked(Origin.ACCEPTED)
    group = shape.group_id
    if shape.shape_type in ("point", "points"):
        for point in shape.points:
            shapes.add_point(shape.label, point, attributes, group)
    elif shape.shape_type == "circle":
        centre = shape.points[0]
        radius = math.dist(centre, shape.points[-1])
        shapes.add_region(shape.label, compute_ellipse_bounds(*centre, radius, radius), attributes, group)
    elif shape.shape_type in ("polygon", None):
        shapes.add_polygon(shape.label, shape.points, attributes, group)
    elif shape.mask:
        left, top = map(int, shape.points[0])
        patch = np.asarray(images.decode_image(shape.mask))[..., 0] > 0
        shapes.add_bitmap(shape.label, patch, (left, top), attributes, group)
    elif shape.shape_type in ("rectangle", "rotation", "oriented_rectangle"):
        shapes.add_box(shape.label, compute_bounding_box(shape.points), attributes, group)
    else:
        shapes.add_region(shape.label, shape.points, attributes, group)
