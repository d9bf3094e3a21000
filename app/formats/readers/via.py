"""The VGG Image Annotator: the JSON and CSV exports of versions 1 and 2, and the projects of versions 2 and 3."""

import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import Field, field_validator
from pydantic_core import from_json

from app.formats.base import tables
from app.formats.base.attributes import ATTRIBUTE_KEYS, parse_attributes
from app.formats.base.geometry import compute_ellipse_bounds
from app.formats.base.label_builder import LabelFileBuilder, select_default_class
from app.formats.base.parsing import Record, parse_record, prefix_errors
from app.formats.base.reader import DatasetReader, SourceFile
from app.formats.base.records import FileLabel
from app.formats.base.shapes import ShapeCollector
from detector.data.errors import UserError

# The attribute that holds the class is the only one in use, or the only one of the first group that has any.
CLASS_ATTRIBUTE_GROUPS = (
    {"class", "classes", "class_name", "label", "labels", "category"},
    {"name", "names", "type", "object", "objects", "species"},
)
CSV_COLUMNS = ("filename", "regionshapeattributes", "regionattributes")
# Version 3 stores a shape as a number, followed by these fields or else by x, y pairs.
VERSION_3_SHAPES = {
    1: ("point", "cx", "cy"),
    2: ("rect", "x", "y", "width", "height"),
    3: ("circle", "cx", "cy", "r"),
    4: ("ellipse", "cx", "cy", "rx", "ry"),
    5: ("polyline",),
    6: ("polyline",),
    7: ("polygon",),
    8: ("polyline",),  # four extreme points
}


class _Shape(Record):
    name: str
    x: float | None = None
    y: float | None = None
    width: float | None = None
    height: float | None = None
    cx: float | None = None
    cy: float | None = None
    r: float | None = None
    rx: float | None = None
    ry: float | None = None
    theta: float = 0  # in radians
    all_points_x: list[float] = []
    all_points_y: list[float] = []

    def get_numbers(self, *names: str) -> list[float]:
        if missing_names := [name for name in names if getattr(self, name) is None]:
            raise UserError(f"its {self.name} has no {missing_names[0]}")
        return [getattr(self, name) for name in names]


class _Region(Record):
    shape: _Shape = Field(alias="shape_attributes")
    attributes: dict[str, Any] = Field({}, alias="region_attributes")


class _Image(Record):
    filename: str
    regions: list[_Region]
    file_attributes: Any = None

    @field_validator("regions", mode="before")
    @classmethod
    def convert_regions(cls, regions: object) -> object:
        """Version 1 keys the regions by their index, and version 2 leaves null for a deleted one."""
        values = list(regions.values()) if isinstance(regions, dict) else regions
        return list(filter(None, values)) if isinstance(values, list) else values


class _Attribute(Record):
    aname: str
    options: dict[str, str] = {}


class _Metadata(Record):
    vid: str
    z: list[float] = []  # times in a video
    xy: list[float] = []
    av: dict[str, Any] = {}


class _View(Record):
    fid_list: list[str] = Field(min_length=1)


class _File(Record):
    fname: str


class _Version3Project(Record):
    attribute: dict[str, _Attribute]
    file: dict[str, _File]
    view: dict[str, _View]
    metadata: dict[str, _Metadata]


class ViaReader(DatasetReader):
    format_name = "VIA"
    suffixes = (".json",)

    def read_file(self, file: SourceFile) -> bool:
        if (entries := _read_entries(file)) is None:
            return False
        name = file.path.name
        images = [parse_record(_Image, entry, f"{name}, image {number}") for number, entry in enumerate(entries, 1)]
        with prefix_errors(name):
            class_attribute = self._find_class_attribute(images)
        has_regions = any(image.regions for image in images)
        default_class = select_default_class(self.dataset, name) if has_regions and not class_attribute else None
        builder = LabelFileBuilder(self.dataset, self.format_name, file.path)
        for image_number, image in enumerate(images, 1):
            shapes = builder.create_collector(image.filename)
            for number, region in enumerate(image.regions, 1):
                with prefix_errors(f"{name}, image {image_number} ({image.filename}), region {number}"):
                    _add_region(shapes, region, _get_class_name(region, class_attribute) or default_class)
            if isinstance(image.file_attributes, dict) and any(image.file_attributes.values()):
                shapes.add_note("Skipped VIA's file attributes")
            builder.add_label(FileLabel(image.filename, f"image {image_number}", None), shapes)
        builder.finish()
        return True

    def _find_class_attribute(self, images: Sequence[_Image]) -> str:
        """Return the name of the region attribute that holds the class, or "" if the regions have none."""
        regions = (region for image in images for region in image.regions)
        names = {name for region in regions for name, value in region.attributes.items() if _list_values(value)}
        names = {name for name in names if name.lower() not in ATTRIBUTE_KEYS}
        groups = ({name for name in names if name.lower() in group} for group in CLASS_ATTRIBUTE_GROUPS)
        candidates = sorted(next(filter(None, groups), names))
        if len(candidates) > 1:
            raise UserError(
                f"the class may be in any of the region attributes {', '.join(candidates)}; rename that one to class"
            )
        if other_names := names.difference(candidates):
            self.dataset.report.notes["Skipped VIA's region attributes other than the class"] += sorted(other_names)
        return candidates[0] if candidates else ""


def _read_entries(file: SourceFile) -> list[Any] | None:
    """Return the images of `file` in the structure of version 2, or None if it is not a VIA file."""
    if file.suffix in tables.TABLE_SUFFIXES:
        start = tables.find_table_start(
            file.path, lambda cells: {*map(tables.normalize_column, cells)} >= {*CSV_COLUMNS}
        )
        return _convert_table(file.path, start) if start else None
    match file.json:
        case {"_via_img_metadata": dict(entries_by_id)}:
            return list(entries_by_id.values())
        case {"project": {"pid": _}, "metadata": _, "file": _}:
            project = parse_record(_Version3Project, file.json, file.path.name)
            with prefix_errors(file.path.name):
                return _convert_version_3(project)
    entries = list(file.json.values()) if isinstance(file.json, dict) else file.json
    match entries:
        case [{"filename": _, "regions": _}, *_]:
            return list(entries)
    return None


def _convert_table(path: Path, start: tables.TableStart) -> list[Any]:
    indices = list(map(list(map(tables.normalize_column, start.cells)).index, CSV_COLUMNS))
    regions_by_name: dict[str, list[object]] = {}
    for line_number, cells in tables.iterate_rows(path, start):
        name, *texts = (cells[index] for index in indices)
        try:
            shape, attributes = (from_json(text or "{}") for text in texts)
        except ValueError as error:
            raise UserError(f"{path.name}, line {line_number}: a region is not valid JSON: {error}") from error
        regions = regions_by_name.setdefault(name, [])
        if shape:
            regions.append({"shape_attributes": shape, "region_attributes": attributes})
    return [{"filename": name, "regions": regions} for name, regions in regions_by_name.items()]


def _convert_version_3(project: _Version3Project) -> list[Any]:
    entries: dict[str, Any] = {key: {"filename": file.fname, "regions": []} for key, file in project.file.items()}
    for key, metadata in project.metadata.items():
        view = project.view.get(metadata.vid)
        if metadata.z or not view or len(view.fid_list) > 1 or view.fid_list[0] not in entries:
            raise UserError(f"metadata.{key} is not on a single image")
        entry = entries[view.fid_list[0]]
        attributes = dict(_resolve_options(metadata.av, project.attribute))
        if not metadata.xy:
            entry["file_attributes"] = attributes
            continue
        shape_id, *numbers = metadata.xy
        name, *fields = VERSION_3_SHAPES.get(int(shape_id), (f"shape {shape_id:g}",))
        shape: dict[str, Any] = {"name": name, "all_points_x": numbers[::2], "all_points_y": numbers[1::2]}
        shape.update(zip(fields, numbers, strict=False))
        entry["regions"].append({"shape_attributes": shape, "region_attributes": attributes})
    return list(entries.values())


def _resolve_options(values: Mapping[str, Any], attributes: Mapping[str, _Attribute]) -> Iterator[tuple[str, object]]:
    """Yield each attribute's name and value. Version 3 stores option ids, separated by commas."""
    for key, value in values.items():
        if attribute := attributes.get(key):
            option_ids = str(value).split(",") if attribute.options and value != "" else []
            yield attribute.aname, {attribute.options.get(option, option): True for option in option_ids} or value


def _list_values(value: object) -> list[str]:
    """Return the text of an attribute, or the ticked options of a checkbox."""
    if isinstance(value, dict):
        return [option for option, is_ticked in value.items() if is_ticked]
    text = "" if value is None else str(value).strip()
    return [] if text in ("", "not_defined", "undefined") else [text]


def _get_class_name(region: _Region, class_attribute: str) -> str | None:
    class_names = _list_values(region.attributes.get(class_attribute))
    if len(class_names) > 1:
        raise UserError(f"its attribute {class_attribute!r} has several classes: {', '.join(class_names)}")
    return class_names[0] if class_names else None


def _add_region(shapes: ShapeCollector, region: _Region, class_name: str | None) -> None:
    shape = region.shape
    attributes = parse_attributes({name.lower(): value for name, value in region.attributes.items()})
    match shape.name:
        case "rect":
            x, y, width, height = shape.get_numbers("x", "y", "width", "height")
            shapes.add_box(class_name, (x, y, x + width, y + height), attributes)
        case "circle" | "ellipse":
            radius_names = ("r", "r") if shape.name == "circle" else ("rx", "ry")
            x, y, radius_x, radius_y = shape.get_numbers("cx", "cy", *radius_names)
            bounds = compute_ellipse_bounds(x, y, radius_x, radius_y, math.degrees(shape.theta))
            shapes.add_region(class_name, bounds, attributes)
        case "polygon" | "polyline":
            if len(shape.all_points_x) != len(shape.all_points_y):
                raise UserError("all_points_x and all_points_y differ in length")
            add_outline = shapes.add_polygon if shape.name == "polygon" else shapes.add_region
            add_outline(class_name, list(zip(shape.all_points_x, shape.all_points_y, strict=True)), attributes)
        case "point":
            shapes.add_point(class_name, shape.get_numbers("cx", "cy"), attributes)
        case shape_type:
            shapes.add_unsupported(class_name, shape_type, attributes)
