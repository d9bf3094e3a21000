"""CVAT for images 1.1 and CVAT for video 1.1: one XML file for a job, a task or a project."""

from bisect import bisect_left
from collections.abc import Iterable, Mapping
from itertools import takewhile
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np

from app.formats.base.attributes import ShapeAttributes, parse_attributes
from app.formats.base.geometry import Point, compute_bounding_box, compute_ellipse_bounds, rotate_box
from app.formats.base.label_builder import LabelFileBuilder
from app.formats.base.parsing import parse_number, parse_split, prefix_errors
from app.formats.base.reader import DatasetReader, SourceFile
from app.formats.base.records import FileLabel
from app.formats.base.shapes import ShapeCollector
from app.formats.readers import cvat_tracks
from detector.data import masks
from detector.data.errors import UserError
from detector.data.labels import Origin

ORIGINS_BY_SOURCE = {"manual": Origin.DRAWN, "semi-auto": Origin.CORRECTED}


class CvatReader(DatasetReader):
    format_name = "CVAT XML"
    suffixes = (".xml",)

    def read_file(self, file: SourceFile) -> bool:
        root = file.xml
        if (
            root is None
            or root.tag != "annotations"
            or not any(child.tag in ("meta", "image", "track") for child in root)
        ):
            return False
        # A label with a parent is a point of a skeleton.
        declarations = (label for label in root.iterfind("meta/*/labels/label") if not label.findtext("parent"))
        with prefix_errors(f"{file.path.name}, labels"):
            class_names = (label.findtext("name", "") for label in declarations if label.findtext("type") != "tag")
            builder = LabelFileBuilder(self.dataset, self.format_name, file.path, class_names)
        for number, image in enumerate(root.iterfind("image"), 1):
            label = FileLabel(image.get("name", ""), f"image {number}", None, split=parse_split(image.get("subset")))
            _add_image(builder, label, image.attrib, image)
        if root.find("track") is not None or root.find("tag") is not None:
            self._add_frames(builder, file.path, root)
        builder.finish()
        return True

    def _add_frames(self, builder: LabelFileBuilder, path: Path, root: Element) -> None:
        with prefix_errors(path.name):
            shapes_by_frame = cvat_tracks.group_shapes_by_frame(root)
        size = {side.tag: side.text or "0" for side in root.iterfind("meta//original_size/*")}
        split = parse_split(root.findtext("meta//subset"))
        # Every video's frames have the same names, so only those below the file's directory count.
        image_paths = self.dataset.image_paths  # sorted
        following_paths = map(image_paths.__getitem__, range(bisect_left(image_paths, path.parent), len(image_paths)))
        frame_paths = takewhile(lambda image: image.is_relative_to(path.parent), following_paths)
        paths_by_stem = {image.stem: image for image in frame_paths}
        for frame, shapes in sorted(shapes_by_frame.items()):
            name = f"frame_{frame:06d}"
            if image_path := paths_by_stem.get(name):
                name = image_path.relative_to(path.parent).as_posix()
            _add_image(builder, FileLabel(name, f"frame {frame}", None, split=split), size, shapes)


def _add_image(
    builder: LabelFileBuilder, label: FileLabel, size: Mapping[str, str], elements: Iterable[Element]
) -> None:
    with prefix_errors(f"{builder.file.name}, {label.location} ({label.image})"):
        width, height = (round(parse_number(size.get(side, "0"), side)) for side in ("width", "height"))
        label.size = width, height
        shapes = builder.create_collector(label.image, (width, height))
        for element in elements:
            _add_shape(shapes, element)
        builder.add_label(label, shapes)


def _parse_shape_attributes(shape: Element) -> ShapeAttributes:
    values = {child.get("name", "").lower(): child.text for child in shape.findall("attribute")}
    attributes = parse_attributes({"iscrowd": values["is_crowd"], **values} if "is_crowd" in values else values)
    source = shape.get("source", "")
    if source == "auto":
        return attributes._replace(prediction_cause='CVAT marks them with source="auto"')
    if source in ORIGINS_BY_SOURCE:  # a score is then only the default of a label's attribute
        attributes = attributes.as_checked(ORIGINS_BY_SOURCE[source])
    return attributes._replace(origin=Origin.ACCEPTED) if shape.get("keyframe") == "0" else attributes


def _add_shape(shapes: ShapeCollector, shape: Element) -> None:
    class_name = shape.get("label", "")
    degrees = parse_number(shape.get("rotation", "0"), "rotation")
    attributes = _parse_shape_attributes(shape)
    group = None if shape.get("group_id") in ("0", "") else shape.get("group_id")
    match shape.tag:
        case "box":
            left, top, right, bottom = _parse_numbers(shape, *cvat_tracks.BOX_ATTRIBUTES)
            box = compute_bounding_box(rotate_box((left, top, right, bottom), degrees))
            shapes.add_box(class_name, box, attributes, group)
        case "polygon":
            shapes.add_polygon(class_name, _parse_points(shape), attributes, group)
        case "polyline":
            shapes.add_region(class_name, _parse_points(shape), attributes, group)
        case "ellipse":
            x, y, radius_x, radius_y = _parse_numbers(shape, "cx", "cy", "rx", "ry")
            bounds = compute_ellipse_bounds(x, y, radius_x, radius_y, degrees)
            shapes.add_box(class_name, compute_bounding_box(bounds), attributes, group)
        case "mask":
            left, top, width, height = map(round, _parse_numbers(shape, "left", "top", "width", "height"))
            shapes.add_bitmap(class_name, _decode_mask(shape, width, height), (left, top), attributes, group)
        case "points":
            for point in _parse_points(shape):
                shapes.add_point(class_name, point, attributes, group)
        case "tag" if attributes.prediction_cause:
            shapes.skip_shape("Skipped a tag, because a model made it")
            shapes.skipped_class_names.append(class_name)
        case "tag":
            shapes.add_choice(class_name)
        case shape_type:
            shapes.add_unsupported(class_name, shape_type, attributes, group)


def _parse_numbers(shape: Element, *names: str) -> list[float]:
    return [parse_number(shape.get(name), name) for name in names]


def _parse_points(shape: Element) -> list[Point]:
    pairs = (pair.partition(",") for pair in shape.get("points", "").split(";"))
    return [(parse_number(x, "a point's x"), parse_number(y, "a point's y")) for x, _, y in pairs]


def _decode_mask(shape: Element, width: int, height: int) -> masks.Bitmap:
    """Decode CVAT's RLE, which is row-major within the mask's box and starts with background."""
    runs = [round(parse_number(run, "a run length")) for run in shape.get("rle", "").split(",")]
    if sum(runs) == (width + 1) * (height + 1):  # the first versions with masks omit the last row and column
        width, height = width + 1, height + 1
    patch = masks.create_bitmap(width, height)
    if min(runs) < 0 or sum(runs) != patch.size:
        raise UserError(f"a mask's run lengths must be non-negative and sum to its box's {width}×{height} pixels")
    is_foreground = np.arange(len(runs)) % 2 == 1
    return np.repeat(is_foreground, runs).reshape(patch.shape)
