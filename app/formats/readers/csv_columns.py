"""Recognition of a table's columns, under the names that tools and users give them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path, PureWindowsPath

from app.formats.base import tables
from app.formats.base.attributes import FLAG_KEYS, SCORE_KEYS
from app.formats.base.csv_cells import BOX_COLUMNS
from app.formats.base.parsing import UnknownFormatError
from detector.data.errors import UserError
from detector.data.images import SUFFIXES


class BoxLayout(Enum):
    CORNERS = auto()
    CORNER_AND_SIZE = auto()
    CENTRE_AND_SIZE = auto()
    POINT_AND_SIZE = auto()  # the header does not say which point; it is taken as the top-left corner


def _split_groups(text: str) -> list[tuple[str, ...]]:
    return [tuple(group.split(",")) for group in text.split()]


# All names are normalised by tables.normalize_column. Where a table has several, the first one applies.
NAMES_BY_FIELD = {
    "image": "image imagepath imagefile imagefilename imagename filepath filename file path imgpath imgname img fname"
    " imgfile imgfilename images filenames imageurl photo picture imageid imgid name",
    "label": "label labelname classname categoryname species name class category labels classes objectclass tag type"
    " cls classid categoryid labelid",
    "count": "count",
    "origin": "origin",
    "flags": "flags",
    "split": "split subset set",
    "score": " ".join(
        prefix + name
        for prefix in ("", "detection", "det", "prediction", "pred", "model", "box", "bbox", "class")
        for name in (*SCORE_KEYS, "prob", "scores", "confidencescore", "confscore", "likelihood")
    ),
    **{key: key for key in FLAG_KEYS},
}
CORNER_GROUPS = _split_groups(
    "left,top,right,bottom xmin,ymin,xmax,ymax minx,miny,maxx,maxy x0,y0,x1,y1 x1,y1,x2,y2 xtl,ytl,xbr,ybr"
)
CENTRE_GROUPS = _split_groups(
    "xcenter,ycenter centerx,centery xcentre,ycentre centrex,centrey cx,cy xc,yc centroidx,centroidy"
    " xcentroid,ycentroid"
)
POINT_GROUPS = _split_groups(
    "x,y pointx,pointy posx,posy xpos,ypos positionx,positiony xposition,yposition xcoord,ycoord coordx,coordy"
    " xcoordinate,ycoordinate pixelx,pixely xpixel,ypixel px,py column,row col,row"
)
SIZE_GROUPS = _split_groups("w,h width,height")  # if a table has both, the second is the image's size
IMAGE_SIZE_GROUPS = _split_groups(
    "imagewidth,imageheight imgwidth,imgheight imagew,imageh imgw,imgh framewidth,frameheight"
)
BOX_PREFIXES = ("bbox", "box", "bndbox", "bb", "rect", "object", "obj", "b", "")
# A column with such a name changes the meaning of a row's coordinates, so it is never ignored.
GEOMETRY_PATTERN = re.compile(
    r"(bbox|box|bndbox|bb|rect)?([xy]\d?|[xy](min|max)|left|top|right|bottom|[wh]|width|height)|b?box(es)?"
    r"|angle|rotation"
)
METADATA_KEYS = frozenset(
    {"width", "height", "w", "h", "angle", "rotation"}
)  # without coordinates, they describe the image
NUMBER_CELL_PATTERN = re.compile(r"-?\d+([.,]\d*)?([eE][+-]?\d+)?")
# The header of each table that a tool writes without one, by the types of its cells: Image, Number, Text or empty.
IMPLIED_HEADERS = {
    re.compile(
        "[TN]NNNNINN-?"
    ): "label,bbox_x,bbox_y,bbox_width,bbox_height,image,image_width,image_height",  # makesense
    re.compile("[TN]NNINN-?"): "label,x,y,image,image_width,image_height",  # makesense
    re.compile("(INNNNT|I-----)-?"): "image,xmin,ymin,xmax,ymax,label",  # Keras RetinaNet, which Roboflow exports
}


@dataclass(frozen=True)
class TableLayout:
    """Where a table keeps each field. Columns are given by their index."""

    start: tables.TableStart
    header: Sequence[str]
    fields: dict[str, int]  # by the keys of NAMES_BY_FIELD
    box: tuple[int, ...]
    box_layout: BoxLayout
    point: tuple[int, ...]
    image_size: tuple[int, ...]
    ignored_names: list[str]

    @property
    def has_header(self) -> bool:
        return self.header is self.start.cells

    @property
    def may_hold_image_size(self) -> bool:
        """Whether the box's size columns precede its centre, where TensorFlow's tables have the image's size."""
        return self.box_layout is BoxLayout.CENTRE_AND_SIZE and not self.image_size and self.box[2] < self.box[0]

    @property
    def is_native(self) -> bool:
        """Whether the table has no box columns, or those of omnilabel's own tables."""
        return tuple(self.header[index].casefold() for index in self.box) in ((), BOX_COLUMNS)


class _Columns:
    """The columns that no field has taken yet."""

    def __init__(self, header: Sequence[str]) -> None:
        self.keys = list(map(tables.normalize_column, header))
        self.free = {key: index for index, key in enumerate(self.keys) if key}

    def take_group(self, groups: Sequence[tuple[str, ...]], prefixes: Sequence[str] = ("",)) -> tuple[int, ...]:
        """Take the first of `groups` whose columns all exist with one of `prefixes`, and return their indices."""
        for prefix in prefixes:
            for group in groups:
                if all(prefix + key in self.free for key in group):
                    return tuple(self.free.pop(prefix + key) for key in group)
        return ()


def _find_implied_header(cells: list[str]) -> list[str] | None:
    def get_cell_type(cell: str) -> str:
        if PureWindowsPath(cell).suffix.lower() in SUFFIXES:
            return "I"
        return "N" if NUMBER_CELL_PATTERN.fullmatch(cell) else "T" if cell else "-"

    types = "".join(map(get_cell_type, cells)) if 6 <= len(cells) <= 9 else ""
    return next((header.split(",") for pattern, header in IMPLIED_HEADERS.items() if pattern.fullmatch(types)), None)


def _is_table_start(cells: list[str]) -> bool:
    """Return whether `cells` name an image column and a column of labels, or imply such a header."""
    columns = _Columns(cells)
    if not columns.take_group(_split_groups(NAMES_BY_FIELD["image"])):
        return _find_implied_header(cells) is not None
    label_groups = _split_groups(f"{NAMES_BY_FIELD['label']} count")
    return bool(columns.take_group([*label_groups, *CORNER_GROUPS, *CENTRE_GROUPS, *POINT_GROUPS], BOX_PREFIXES))


def _take_box(columns: _Columns) -> tuple[tuple[int, ...], BoxLayout]:
    if corners := columns.take_group(CORNER_GROUPS, BOX_PREFIXES):
        return corners, BoxLayout.CORNERS
    for size_prefix in BOX_PREFIXES:
        for layout, groups in (
            (BoxLayout.CORNER_AND_SIZE, [group[:2] for group in CORNER_GROUPS]),
            (BoxLayout.CENTRE_AND_SIZE, CENTRE_GROUPS),
            (BoxLayout.POINT_AND_SIZE, POINT_GROUPS[:1]),
        ):
            box_groups = [
                (prefix + x, prefix + y, size_prefix + width, size_prefix + height)
                for prefix in (size_prefix, "")
                for x, y in groups
                for width, height in SIZE_GROUPS
            ]
            if box := columns.take_group(box_groups):
                is_makesense = columns.keys[box[0]] == "bboxx"
                return box, BoxLayout.CORNER_AND_SIZE if is_makesense else layout
    return (), BoxLayout.CORNERS


def detect_layout(path: Path, is_selected: bool) -> TableLayout:
    """Return the layout of a table of labels. Raise UnknownFormatError for any other table.

    Unless the user has selected the file itself (`is_selected`), a table that could be metadata is not one of labels.
    """
    start = tables.find_table_start(path, _is_table_start)
    implied_header = _find_implied_header(start.cells) if start else None
    if start is None or (implied_header and not start.is_first):  # then it has a header, with unknown names
        raise UnknownFormatError(
            f"{path.name} has no header row with an image column and a label, count or coordinate column",
            "it is not a table of labels",
        )
    header = implied_header or start.cells
    columns = _Columns(header)
    fields = {
        field: indices[0]
        for field, names in NAMES_BY_FIELD.items()
        if (indices := columns.take_group(_split_groups(names)))
    }
    box, box_layout = _take_box(columns)
    point = columns.take_group([*POINT_GROUPS, *CENTRE_GROUPS])
    image_size = columns.take_group([*IMAGE_SIZE_GROUPS, *(SIZE_GROUPS if box else ())])
    ignored_names = [header[index] for index in columns.free.values()]
    layout = TableLayout(start, header, fields, box, box_layout, point, image_size, ignored_names)
    _check_is_label_table(path, layout, columns, is_selected)
    _check_columns(path, layout, columns)
    return layout


def _check_is_label_table(path: Path, layout: TableLayout, columns: _Columns, is_selected: bool) -> None:
    has_label = "label" in layout.fields
    if layout.box or (has_label and (layout.point or "count" in layout.fields)):
        return
    if has_label and any(GEOMETRY_PATTERN.fullmatch(key) for key in columns.free.keys() - METADATA_KEYS):
        return  # _check_columns names them
    if layout.ignored_names and not (is_selected and (layout.point or "count" in layout.fields)):
        raise UnknownFormatError(
            f"{path.name} has a column {layout.ignored_names[0]!r}; name it x, y or count, or remove it to import tags",
            "it is a table with unknown columns, and without labelled coordinates or counts",
        )
    if not (is_selected or layout.point or {"image", "label"} <= {*columns.keys}):
        reason = "it is a table that may hold metadata; import it on its own to use it as tags or counts"
        raise UnknownFormatError(f"{path.name} was not read, because {reason}", reason)


def _check_columns(path: Path, layout: TableLayout, columns: _Columns) -> None:
    for index in (*layout.fields.values(), *layout.box, *layout.point):
        if columns.keys.count(columns.keys[index]) > 1:
            raise UserError(f"{path.name} has two columns named {layout.header[index]}")
    names = [layout.header[index] for key, index in columns.free.items() if GEOMETRY_PATTERN.fullmatch(key)]
    if len(names) == 1 and names[0].casefold() in ("x", "y"):
        raise UserError(f"{path.name} needs both an x and a y column, or neither")
    if names:
        raise UserError(
            f"{path.name} has a column {names[0]!r} that cannot be interpreted; the columns of a box are"
            f" {', '.join(BOX_COLUMNS)}, or xmin, ymin, xmax, ymax, or a corner or centre with width and height"
        )
