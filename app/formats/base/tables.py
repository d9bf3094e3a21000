"""Reading of delimited tables, as spreadsheets and scripts save them."""

import csv
import io
import re
from _csv import Reader
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from app.formats.base.parsing import read_prefix, read_text
from detector.data.errors import UserError

TABLE_SUFFIXES = (".csv", ".tsv")
DELIMITERS = ",;\t|"
MAX_HEADER_ROW = 50
MAX_HEADER_BYTES = 1 << 16
UNIT_PATTERN = re.compile(r"[\s_(\[]+(px|pixels?)[)\]]?$")

Row = tuple[int, list[str]]  # the line number and the cells


class TableStart(NamedTuple):
    """The first row that identifies a table: its header, or its first data row if it has no header."""

    delimiter: str
    row_index: int
    cells: list[str]
    is_first: bool  # only titles and blank rows precede it


def normalize_column(name: str) -> str:
    """Return a key that is equal for `X min (px)`, `x_min` and `xmin`."""
    return re.sub(r"[\W_]+", "", UNIT_PATTERN.sub("", name.casefold()))


def _create_reader(text: str, delimiter: str) -> Reader:
    return csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)


def find_table_start(path: Path, is_start: Callable[[list[str]], bool]) -> TableStart | None:
    """Return the first row that satisfies `is_start` with one of DELIMITERS. Only the start of `path` is read."""
    text = read_prefix(path, MAX_HEADER_BYTES).replace("\0", "")  # UTF-16 is detected here, and refused on reading
    for delimiter in DELIMITERS:
        with suppress(csv.Error):
            max_cell_count = 0
            for index, row in enumerate(islice(_create_reader(text, delimiter), MAX_HEADER_ROW)):
                cells = [cell.strip() for cell in row]
                if is_start(cells):
                    return TableStart(delimiter, index, cells, max_cell_count <= 1)
                max_cell_count = max(max_cell_count, sum(map(bool, cells)))
    return None


def iterate_rows(path: Path, start: TableStart, has_header: bool = True) -> Iterator[Row]:
    """Yield the data rows, each as long as `start.cells`, without blank rows and repeated headers."""
    reader = _create_reader(read_text(path), start.delimiter)
    column_count = len(start.cells)
    header = [cell.casefold() for cell in start.cells] if has_header else [None]
    try:
        for row in islice(reader, start.row_index, None):
            cells = [cell.strip() for cell in row]
            if any(cells[column_count:]):
                raise UserError(f"{path.name}, line {reader.line_num}: more cells than the header has columns")
            if any(cells) and not (cells[0].casefold() == header[0] and [cell.casefold() for cell in cells] == header):
                yield reader.line_num, cells + [""] * (column_count - len(cells))
    except csv.Error as error:
        raise UserError(f"{path.name}, line {reader.line_num}: {error}") from error
