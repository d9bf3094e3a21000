"""The CSV columns and cell escaping that the reader and the writer share."""

import re

POINT_COLUMNS = ("x", "y")
BOX_COLUMNS = ("left", "top", "right", "bottom")
COLUMNS = ("image", "label", *POINT_COLUMNS, "count", *BOX_COLUMNS, "origin", "split", "flags")
CROWD_ORIGIN = "crowd"
FORMULA_PATTERN = re.compile(r"'*[=+\-@]")


def escape_formula(cell: str) -> str:
    """Prefix `cell` with an apostrophe if a spreadsheet would evaluate it as a formula."""
    return f"'{cell}" if FORMULA_PATTERN.match(cell) else cell


def unescape_formula(cell: str) -> str:
    return cell.removeprefix("'") if FORMULA_PATTERN.match(cell) else cell
