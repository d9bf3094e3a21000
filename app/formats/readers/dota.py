"""DOTA, which Roboflow calls YOLOv5 oriented boxes: one text file per image, with four corners in pixels per row."""

import re

from app.formats.base.attributes import ShapeAttributes
from app.formats.base.geometry import pair_coordinates
from app.formats.base.label_builder import PerImageReader
from app.formats.base.parsing import read_prefix, read_text
from app.formats.base.reader import SourceFile
from app.formats.base.records import FileLabel
from detector.data.errors import UserError

HEADER_PREFIXES = ("imagesource:", "gsd:")
ROW_PATTERN = re.compile(
    r"(?P<corners>(?:-?\d+(?:\.\d*)?(?:e[+-]?\d+)?\s+){8})(?P<name>\S.*?)"
    r"(?:\s+(?:(?P<difficulty>[012])(?:\.0*)?|(?P<score>0?\.\d+)))?"
)
WORD_PATTERN = re.compile(r"[\d_-]*[^\W\deE]|[eE]")  # a number, even with an exponent, does not match


def starts_with_dota_row(text: str) -> bool:
    first_row = text.lstrip().partition("\n")[0].strip()
    match = ROW_PATTERN.fullmatch(first_row)
    return first_row.startswith(HEADER_PREFIXES) or bool(match and WORD_PATTERN.match(match["name"]))


class DotaReader(PerImageReader):
    format_name = "DOTA"

    def read_file(self, file: SourceFile) -> bool:
        if file.suffix != ".txt":
            return False
        prefix = read_prefix(file.path, 1000)
        if file.path.parent.name.lower() == "labeltxt":
            is_label = not prefix.strip() or starts_with_dota_row(prefix) or bool(ROW_PATTERN.match(prefix))
        else:
            image_names = self.dataset.image_names
            is_label = starts_with_dota_row(prefix) and (not image_names or file.path.stem.casefold() in image_names)
        if not is_label:
            return False
        location = self.dataset.get_relative_name(file.path)
        shapes = self.builder.create_collector(location)
        for line_number, row in enumerate(map(str.strip, read_text(file.path).splitlines()), 1):
            if match := ROW_PATTERN.fullmatch(row):
                corners = pair_coordinates(list(map(float, match["corners"].split())))
                attributes = ShapeAttributes(difficult=match["difficulty"] in ("1", "2"))
                if match["score"]:
                    attributes = attributes.with_score(float(match["score"]))
                shapes.add_region(match["name"], corners, attributes)
            elif row and not row.startswith(HEADER_PREFIXES):
                raise UserError(f"{location}, line {line_number}: expected a DOTA row of 8 numbers and a class name")
        self.builder.add_label(FileLabel("", location, None, file=file.path), shapes, is_complete=True)
        return True
