"""ImageJ's Cell Counter: one XML file of points per image."""

from xml.etree.ElementTree import Element

from app.formats.base.label_builder import PerImageReader
from app.formats.base.parsing import parse_number, prefix_errors
from app.formats.base.reader import SourceFile
from app.formats.base.records import FileLabel
from app.formats.base.shapes import ShapeCollector
from detector.data import images
from detector.data.errors import UserError

WINDOW_PREFIX = "Counter Window - "
FILE_PREFIX = "CellCounter_"


class CellCounterReader(PerImageReader):
    format_name = "ImageJ Cell Counter"
    suffixes = (".xml",)

    def read_file(self, file: SourceFile) -> bool:
        if file.xml is None or file.xml.tag != "CellCounter_Marker_File":
            return False
        location = self.dataset.get_relative_name(file.path)
        shapes = self.builder.create_collector(location)
        for marker_type in file.xml.iterfind("Marker_Data/Marker_Type"):
            type_name = f"Type {marker_type.findtext('Type', '').strip()}"
            with prefix_errors(f"{location}, {type_name}"):
                _add_markers(shapes, marker_type.findtext("Name", "").strip() or type_name, marker_type)
        image_name = file.xml.findtext("Image_Properties/Image_Filename", "").strip().removeprefix(WINDOW_PREFIX)
        # The stored name is a window title, which may have no suffix or predate a conversion to another format.
        stem = file.path.stem.removeprefix(FILE_PREFIX)
        aliases = tuple(name + suffix for name in (image_name, stem) if name for suffix in sorted(images.SUFFIXES))
        self.builder.add_label(FileLabel(image_name, location, None, file=file.path, aliases=aliases), shapes)
        return True


def _add_markers(shapes: ShapeCollector, class_name: str, marker_type: Element) -> None:
    for marker in marker_type.iterfind("Marker"):
        if (slice_number := parse_number(marker.findtext("MarkerZ") or "1", "MarkerZ")) > 1:
            raise UserError(f"a marker has MarkerZ {slice_number:g}, but only the first slice of a stack is imported")
        shapes.add_point(class_name, [parse_number(marker.findtext(tag), tag) for tag in ("MarkerX", "MarkerY")])
