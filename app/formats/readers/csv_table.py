"""Tables with one row per box, point, count or tag."""

import re
from pathlib import Path

from app.formats.base import tables
from app.formats.base.attributes import ShapeAttributes, parse_attributes
from app.formats.base.box_conventions import SWAPPED_CORNERS_NOTE, CornerCheck, SizeCheck, has_only_fractions
from app.formats.base.csv_cells import CROWD_ORIGIN, unescape_formula
from app.formats.base.geometry import convert_centre_box
from app.formats.base.image_content import is_image
from app.formats.base.label_builder import LabelFileBuilder, select_default_class
from app.formats.base.parsing import UnknownFormatError, parse_origin, parse_split
from app.formats.base.reader import DatasetReader, SourceDataset, SourceFile
from app.formats.base.records import ApplyOrder, FileLabel
from app.formats.base.shapes import ShapeCollector
from app.formats.readers.csv_columns import BoxLayout, TableLayout, detect_layout
from detector.data.errors import UserError
from detector.data.labels import BoxXYXY

NUMBER_PATTERN = re.compile(r"[+-]?(\d{1,20}([.,]\d*)?|[.,]\d+)(e[+-]?\d{1,2})?", re.IGNORECASE)
PLAIN_NUMBER_PATTERN = re.compile(r"[0-9]{1,20}(?:\.[0-9]*)?")
THOUSANDS_PATTERN = re.compile(r"[1-9]\d?,\d{3}")
THOUSANDS_POINT_PATTERN = re.compile(r"[1-9]\d?\.\d{3}")
POINT_AND_SIZE_HINT = (
    "x and y were read as a box's top-left corner; name them xmin and ymin, or x_center and y_center, or name the"
    " image's size image_width and image_height"
)
CENTRE_AND_SIZE_HINT = "if the size columns hold the image's size, name them image_width and image_height"


class CsvReader(DatasetReader):
    format_name = "CSV"
    suffixes = tables.TABLE_SUFFIXES

    def read_file(self, file: SourceFile) -> bool:
        if file.suffix not in self.suffixes:
            return False
        _TableParser(self.dataset, file.path, detect_layout(file.path, self.dataset.is_strict)).parse()
        return True


class _TableParser:
    def __init__(self, dataset: SourceDataset, path: Path, layout: TableLayout) -> None:
        self._dataset = dataset
        self._path = path
        self._layout = layout
        self._rows = list(tables.iterate_rows(path, layout.start, layout.has_header))
        self._check_image_names()
        coordinate_cells = [cells[index] for _, cells in self._rows for index in layout.point + layout.box]
        self._has_ambiguous_points = "origin" not in layout.fields and _has_thousands_points(coordinate_cells)
        self._has_decimal_commas = "," in "".join(coordinate_cells) and any(
            "," in cell and not THOUSANDS_PATTERN.fullmatch(cell) for cell in coordinate_cells
        )
        self._default_class = None if "label" in layout.fields else select_default_class(dataset, path.name)
        self._corner_check = CornerCheck()
        self._size_check = SizeCheck()

    def _check_image_names(self) -> None:
        """Raise UnknownFormatError for a table among images whose rows are about something else, such as sites."""
        dataset = self._dataset
        if dataset.is_strict or not (dataset.image_paths and self._rows):
            return
        names = (Path(cells[self._layout.fields["image"]].replace("\\", "/")) for _, cells in self._rows)
        if not any(is_image(name) or name.name.casefold() in dataset.image_names for name in names):
            reason = "it is a table that names no image"
            raise UnknownFormatError(f"{self._path.name} was not read, because {reason}", reason)

    def parse(self) -> None:
        """Add the table to the dataset. A row with only an image name, or with a count of 0, adds no object."""
        layout = self._layout
        builder = LabelFileBuilder(self._dataset, CsvReader.format_name, self._path)
        if layout.is_native:
            builder.file.is_table = True
            builder.file.apply_order = ApplyOrder.TABLE
        images: dict[str, tuple[FileLabel, ShapeCollector]] = {}
        for line_number, cells in self._rows:
            values = {field: cells[index] for field, index in layout.fields.items() if cells[index]}
            try:
                if not (name := unescape_formula(values.get("image", ""))):
                    raise UserError("the image is missing")
                if name not in images:
                    width, height = (round(side) for side in self._parse_numbers(cells, layout.image_size) or (0, 0))
                    label = FileLabel(
                        name, f"line {line_number}", None, (width, height), parse_split(values.get("split"))
                    )
                    images[name] = label, builder.create_collector(name, (width, height))
                self._add_row(images[name][1], cells, values, f"{self._path.name}, line {line_number}")
            except UserError as error:
                raise UserError(f"{self._path.name}, line {line_number}: {error}") from error
        self._corner_check.finish()
        overhang_hint = CENTRE_AND_SIZE_HINT if layout.may_hold_image_size else self._size_check.finish()

        # In a model's table, an image without objects is only a prediction too.
        is_complete = not ("score" in layout.fields and any(cells[layout.fields["score"]] for _, cells in self._rows))
        for label, shapes in images.values():
            label.overhang_hint = overhang_hint
            if layout.box_layout is BoxLayout.POINT_AND_SIZE:
                label.overhang_hint = POINT_AND_SIZE_HINT
                shapes.add_note("Read x and y as the top-left corner of a box")
            builder.add_label(label, shapes, is_complete, detect_fractions="origin" not in layout.fields)
        builder.finish()
        if layout.ignored_names:
            self._dataset.report.notes["Skipped a table's unknown columns"] += layout.ignored_names

    def _add_row(self, shapes: ShapeCollector, cells: list[str], values: dict[str, str], location: str) -> None:
        layout = self._layout
        class_name = unescape_formula(values.get("label", ""))
        attributes = _parse_attributes(values)
        if numbers := self._parse_numbers(cells, layout.box):
            if class_name or any(numbers):  # scripts write a box of zeros for an image without objects
                box = self._convert_box(shapes, numbers, location)
                shapes.add_box(class_name or self._default_class, box, attributes)
        elif point := self._parse_numbers(cells, layout.point):
            shapes.add_point(class_name or self._default_class, point, attributes)
        elif attributes.prediction_cause:
            shapes.skip_shape("Skipped a tag or count, because it has a confidence score")
        elif class_name and not layout.is_native:
            shapes.skip_shape("Skipped a row that has a class but no box")
        elif class_name or "count" in values:
            if not (class_name := class_name or self._default_class or ""):
                raise UserError("a count needs a label")
            shapes.add_count(class_name, _parse_count(values["count"]) if "count" in values else None)

    def _convert_box(self, shapes: ShapeCollector, numbers: tuple[float, ...], location: str) -> BoxXYXY:
        x, y, a, b = numbers
        match self._layout.box_layout:
            case BoxLayout.CORNERS:
                if self._corner_check.add_box(numbers, shapes.size, location):
                    shapes.add_note(SWAPPED_CORNERS_NOTE)
                return x, y, a, b
            case BoxLayout.CENTRE_AND_SIZE:
                return convert_centre_box(x, y, a, b)
            case BoxLayout.POINT_AND_SIZE if has_only_fractions([numbers]):
                raise UserError(
                    "its numbers are fractions of the image size, so x and y may be a corner or the centre; name them"
                    " xmin and ymin, or x_center and y_center"
                )
        self._size_check.add_box(numbers, shapes.size, location)
        return x, y, x + a, y + b

    def _parse_numbers(self, cells: list[str], indices: tuple[int, ...]) -> tuple[float, ...]:
        """Return the numbers in the columns `indices`, or an empty tuple if all those cells are empty."""
        texts = [cells[index] for index in indices]
        if not any(texts):
            return ()
        if not self._has_ambiguous_points and all(map(PLAIN_NUMBER_PATTERN.fullmatch, texts)):
            return tuple(map(float, texts))
        for index, text in zip(indices, texts, strict=True):
            if not NUMBER_PATTERN.fullmatch(text):
                raise UserError(f"{self._layout.header[index]} is {text[:40]!r}, not a number of pixels")
            if self._has_ambiguous_points and "." in text:
                raise UserError(
                    f"{self._layout.header[index]} is {text!r}, whose point may mark thousands or decimals; write it"
                    " without a separator, or with a fourth decimal"
                )
            if "," in text and not self._has_decimal_commas:
                raise UserError(
                    f"{self._layout.header[index]} is {text!r}, whose comma may mark thousands or decimals; write it"
                    " without a comma"
                )
        return tuple(float(text.replace(",", ".")) for text in texts)


def _has_thousands_points(cells: list[str]) -> bool:
    """Return whether every point is placed as in `1.200`, in a table whose other numbers reach 100 without one."""
    if not all(THOUSANDS_POINT_PATTERN.fullmatch(cell) for cell in cells if "." in cell):
        return False
    return any(len(cell.partition(",")[0]) == 3 for cell in cells)


def _parse_attributes(values: dict[str, str]) -> ShapeAttributes:
    origin = values.get("origin", "").casefold()
    flags = values.get("flags", "").casefold().split()
    if origin == CROWD_ORIGIN and "ignore" not in flags:
        flags.append("iscrowd")
    return parse_attributes(values | dict.fromkeys(flags, "1") if flags else values, parse_origin(origin))


def _parse_count(text: str) -> int:
    match = re.fullmatch(r"\+?(\d{1,9})([.,]00?)?", text)
    if not match:
        raise UserError(f"count is {text!r}, not a whole number written without separators")
    return int(match[1])
