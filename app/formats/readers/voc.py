"""Pascal VOC: one XML file per image. Box coordinates are 1-based and inclusive."""

import math
from pathlib import Path
from xml.etree.ElementTree import Element

from app.formats.base.attributes import parse_attributes, read_child_texts
from app.formats.base.box_conventions import SWAPPED_CORNERS_NOTE, CornerCheck, has_only_fractions
from app.formats.base.geometry import compute_bounding_box, convert_centre_box, rotate_box
from app.formats.base.label_builder import PerImageReader
from app.formats.base.parsing import parse_number, prefix_errors
from app.formats.base.reader import SourceDataset, SourceFile
from app.formats.base.records import FileLabel
from app.formats.base.shapes import ShapeCollector
from app.formats.base.voc_fields import BOX_TAGS
from detector.data.errors import UserError
from detector.data.labels import BoxXYXY

METADATA_NAMES = ("labelmap.txt", "dataset_meta.json")  # CVAT's and Datumaro's; they repeat the classes
MASK_DIRECTORY_NAMES = ("SegmentationClass", "SegmentationObject")


class VocReader(PerImageReader):
    format_name = "Pascal VOC"
    suffixes = (".xml",)

    def __init__(self, dataset: SourceDataset) -> None:
        super().__init__(dataset)
        self._corner_check = CornerCheck()

    def read_file(self, file: SourceFile) -> bool:
        if file.xml is None or file.xml.tag != "annotation":
            return file.path.name in METADATA_NAMES
        self._read_annotation(file.path, file.xml)
        return True

    def finish(self) -> None:
        self._corner_check.finish()
        super().finish()
        dataset = self.dataset
        directories = {path.parent for path in dataset.image_paths} if self.builder.file.labels else ()
        for directory in sorted(path for path in directories if path.name in MASK_DIRECTORY_NAMES):
            dataset.mask_directories.append(directory)
            dataset.report.notes["Skipped VOC's segmentation masks"].append(dataset.get_relative_name(directory))

    def _read_annotation(self, path: Path, annotation: Element) -> None:
        location = self.dataset.get_relative_name(path)
        with prefix_errors(f"{location}, size"):
            width, height = (
                round(parse_number(annotation.findtext(f"size/{side}") or "0", side)) for side in ("width", "height")
            )
        shapes = self.builder.create_collector(location, (width, height))
        for number, element in enumerate(annotation.findall("object"), 1):
            object_location = f"{location}, object {number}"
            try:
                self._add_object(shapes, element, object_location)
            except UserError as error:
                raise UserError(f"{object_location}: {error}") from error
        label = FileLabel(annotation.findtext("filename", "").strip(), location, None, (width, height), file=path)
        is_verified = annotation.get("verified") == "yes"  # labelImg's Verify Image
        self.builder.add_label(label, shapes, is_verified, detect_fractions=not self.dataset.is_exported(path))

    def _add_object(self, shapes: ShapeCollector, element: Element, location: str) -> None:
        values = read_child_texts(element)
        if "attributes" in values:  # CVAT's
            for attribute in element.iterfind("attributes/attribute"):
                values.setdefault(attribute.findtext("name", "").lower(), attribute.findtext("value", ""))
        class_name = values.get("name", "")
        attributes = parse_attributes(values)
        if "part" in values:
            shapes.add_note("Skipped the parts of an object")
        if (box_element := element.find("bndbox")) is not None:
            x_min, y_min, x_max, y_max = _parse_children(box_element, *BOX_TAGS)
            box = x_min, y_min, x_max, y_max
            is_fractional = max(x_min, y_min) < 1 and has_only_fractions([box])
            # The range is inclusive, so a box that is less than a pixel wide has xmin above xmax.
            if self._corner_check.add_box(box, shapes.size, location, tolerance=0 if is_fractional else 1):
                shapes.add_note(SWAPPED_CORNERS_NOTE)
            if not is_fractional:
                box = _convert_pixel_box(box)
            if rotation := values.get("rotation"):
                box = compute_bounding_box(rotate_box(box, parse_number(rotation, "rotation")))
            shapes.add_box(class_name, box, attributes)
        elif (box_element := element.find("robndbox")) is not None:  # roLabelImg's
            x, y, width, height, radians = _parse_children(box_element, "cx", "cy", "w", "h", "angle")
            corners = rotate_box(convert_centre_box(x, y, width, height), math.degrees(radians))
            shapes.add_region(class_name, corners, attributes)
        elif (point := element.find("point")) is not None:
            x, y = _parse_children(point, "x", "y")
            shapes.add_point(class_name, (x - 0.5, y - 0.5), attributes)  # the pixel's centre
        else:
            raise UserError("it has no bndbox, robndbox or point")


def _parse_children(element: Element, *tags: str) -> list[float]:
    return [parse_number(element.findtext(tag), tag) for tag in tags]


def _convert_pixel_box(box: BoxXYXY) -> BoxXYXY:
    left, right = _convert_pixel_range(box[0], box[2])
    top, bottom = _convert_pixel_range(box[1], box[3])
    return left, top, right, bottom


def _convert_pixel_range(first: float, last: float) -> tuple[float, float]:
    """Convert a 1-based inclusive range to continuous edges. Some tools write the two ends in reverse order."""
    return (round(first - 1, 4), last) if first - 1 < last else (round(last - 1, 4), first)
