"""The rows of YOLO label files: a class index, a box or a polygon, then any keypoints, confidence and track id."""

import math
import re
from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

from app.formats.base.box_conventions import MAX_NORMALIZED_COORDINATE
from app.formats.base.geometry import convert_centre_box
from app.formats.base.parsing import parse_number
from detector.data.errors import UserError

EDGE_TOLERANCE = 0.01
BOX_LENGTH = 4
MIN_INSIDE_FRACTION = 0.9  # some models do not clip their boxes to the image
ROW_PATTERN = re.compile(r"\s*\d+(\.0*|\.\d+e\+\d+)?([ \t,;]+[-+.\d][-+.,\deE]*){4}")
SEPARATOR_COMMA_PATTERN = re.compile(r",\s|\s,|\.\d*,|,\d*[,.]")

Row = tuple[float, ...]


class LeadingColumn(Enum):
    """What some tools write between the class and the box."""

    NONE = auto()
    TRACK_ID = auto()
    CONFIDENCE = auto()


class RowContent(NamedTuple):
    coordinates: Row  # a centre and a size, or a polygon's vertices
    score: float | None = None
    has_keypoints: bool = False
    has_track_id: bool = False


def parse_row(text: str) -> Row:
    """Return the numbers of a row. Commas either separate them or, between spaces, mark decimals."""
    try:
        values = tuple(map(float, text.split()))
        if math.isfinite(sum(values)):
            return values
    except ValueError:
        pass
    text = text.replace(";", " ").replace(",", " " if SEPARATOR_COMMA_PATTERN.search(text) else ".")
    return tuple(parse_number(cell, "a value") for cell in text.split())


def is_normalized(values: Sequence[float]) -> bool:
    return min(values) >= -MAX_NORMALIZED_COORDINATE and max(values) <= MAX_NORMALIZED_COORDINATE


def starts_with_box(values: Row) -> bool:
    box = convert_centre_box(*values[:BOX_LENGTH])
    return min(box) >= -EDGE_TOLERANCE and max(box) <= 1 + EDGE_TOLERANCE


def _has_visibility_flags(values: Row) -> bool:
    """Return whether a box is followed by keypoints of three values each, whose third is 0, 1 or 2."""
    return (len(values) - BOX_LENGTH) % 3 == 0 and set(values[BOX_LENGTH + 2 :: 3]) <= {0, 1, 2}


def detect_leading_column(rows: Sequence[Row]) -> LeadingColumn:
    """Return what precedes the box in `rows`, which have no class index. Raise UserError if that is ambiguous."""
    lengths = set(map(len, rows))
    if lengths in ({BOX_LENGTH + 1}, {BOX_LENGTH + 2}) and all(row[0].is_integer() for row in rows):
        # An id in rows with a confidence must be too large for a triangle's first x.
        has_ids = lengths == {BOX_LENGTH + 1} or not is_normalized([row[0] for row in rows])
        return LeadingColumn.TRACK_ID if has_ids else LeadingColumn.NONE
    if lengths != {BOX_LENGTH + 1} or all(row[-1].is_integer() for row in rows):
        return LeadingColumn.NONE
    # The numbers of boxes inside the image if the confidence is the last column, and if it is the first.
    trailing_count = sum(map(starts_with_box, rows))
    leading_count = sum(starts_with_box(row[1:]) for row in rows)
    if trailing_count > leading_count or not leading_count:
        return LeadingColumn.NONE
    if leading_count > trailing_count and leading_count >= MIN_INSIDE_FRACTION * len(rows):
        return LeadingColumn.CONFIDENCE
    raise UserError(
        "the rows may be `class x y w h confidence` or `class confidence x y w h`; move the confidence to the last"
        " column if it is not there, and add `task: detect` to data.yaml"
    )


class RowLayout:
    """Interprets rows without their class index. One row can be ambiguous, so all `rows` of a directory decide."""

    def __init__(self, rows: Sequence[Row], kpt_shape: tuple[int, int] | None, leading_column: LeadingColumn) -> None:
        self.leading_column = leading_column
        rows = list(map(self._reorder_columns, rows))
        self._pose_length = BOX_LENGTH + math.prod(kpt_shape) if kpt_shape else 0
        long_rows = [row for row in rows if len(row) > BOX_LENGTH + 1]
        has_one_length = len(set(map(len, long_rows))) == 1
        if has_one_length and not kpt_shape and all(map(_has_visibility_flags, long_rows)):
            flags = {flag for row in long_rows for flag in row[BOX_LENGTH + 2 :: 3]}
            if 2 in flags or all(map(starts_with_box, long_rows)):
                self._pose_length = len(long_rows[0])

        # A track id follows the confidence. Only its being a whole number tells it from a polygon's last y.
        even_rows = [row for row in long_rows if len(row) % 2 == 0]
        self._has_score_and_id = all(row[-1] >= 1 and row[-1].is_integer() for row in even_rows) and (
            any(row[-1] > 1 for row in even_rows) or all(len(row) == 6 and starts_with_box(row) for row in even_rows)
        )
        # A single extra value is a confidence, unless all are whole numbers and not all are 1.
        extras = {row[-1] for row in rows if self._count_extras(row) == 1}
        self._is_extra_a_track_id = bool(extras - {1}) and all(value.is_integer() for value in extras)
        self.has_only_scores = bool(rows) and all(map(self._has_score, rows))
        self.polygon_rows = [] if self._pose_length or (even_rows and self._has_score_and_id) else long_rows

    def _reorder_columns(self, row: Row) -> Row:
        """Return `row` without a leading track id, or with a leading confidence moved to the end."""
        if self.leading_column is LeadingColumn.NONE:
            return row
        return row[1:] + row[:1] if self.leading_column is LeadingColumn.CONFIDENCE else row[1:]

    def _count_extras(self, row: Row) -> int:
        if self._pose_length and len(row) >= self._pose_length:
            return len(row) - self._pose_length
        if len(row) % 2 or not row:
            return 1
        has_track_id = self._has_score_and_id or (row[-1] > MAX_NORMALIZED_COORDINATE and row[-1].is_integer())
        return 2 if len(row) > BOX_LENGTH and has_track_id else 0

    def _has_score(self, row: Row) -> bool:
        return self._count_extras(row) > self._is_extra_a_track_id

    def split_row(self, row: Row) -> RowContent:
        row = self._reorder_columns(row)
        if len(row) < BOX_LENGTH:
            raise UserError(f"it has {len(row)} numbers after the class; expected 4 for a box, or 3 or more pairs")
        content = RowContent(row)
        if len(row) > BOX_LENGTH:
            extra_count = self._count_extras(row)
            length = len(row) - extra_count
            if extra_count > 2 or (self._pose_length and length not in (BOX_LENGTH, self._pose_length)):
                raise UserError(f"it has {len(row)} numbers after the class; kpt_shape needs {self._pose_length}")
            has_keypoints = length == self._pose_length
            has_score = self._has_score(row)
            coordinates = row[: BOX_LENGTH if has_keypoints else length]
            content = RowContent(
                coordinates, row[length] if has_score else None, has_keypoints, extra_count > has_score
            )
        if not is_normalized(content.coordinates):
            raise UserError("its numbers must be fractions of the image size, from 0 to 1")
        if content.score is not None and not 0 <= content.score <= 100:
            raise UserError(f"the number after its shape is {content.score:g}, which is not a confidence")
        return content
