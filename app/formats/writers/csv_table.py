"""CSV export of users' labels."""

import codecs
import csv
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from app.formats.base.csv_cells import (
    BOX_COLUMNS,
    COLUMNS,
    CROWD_ORIGIN,
    POINT_COLUMNS,
    escape_formula,
)
from app.formats.base.flags import list_flags
from app.formats.base.items import ExportItem, ItemWriter
from app.formats.base.sinks import Sink
from app.formats.base.writer import DatasetWriter, combine_writers
from app.formats.writers import provenance
from detector.data.labels import Crowd, Evidence, Mark

TABLE_FILE = "labels.csv"


class CsvWriter(DatasetWriter):
    """Writes users' labels of every kind, and no pseudo-labels."""

    labels_only_suffix = ".csv"
    identifies_images_by_stem = False
    supports_weak_labels = True
    supports_crowds = True
    supports_unchecked_classes = True

    def describe_unchecked_images(self) -> str:
        return "in an export with images, omnilabel.json lists those classes"

    @contextmanager
    def open_label_file(self, file: IO[bytes]) -> Iterator[ItemWriter]:
        # The byte-order mark makes spreadsheets decode the file as UTF-8.
        table = csv.DictWriter(codecs.getwriter("utf-8-sig")(file), COLUMNS)
        table.writeheader()

        def write_item(item: ExportItem) -> None:
            for class_id, cells in _serialize_label(item.label) if item.label else ():
                class_name = escape_formula(self.classes[class_id]) if class_id else ""
                table.writerow({"image": escape_formula(item.name), "label": class_name, "split": item.split, **cells})

        yield write_item

    @contextmanager
    def open_dataset(self, sink: Sink) -> Iterator[ItemWriter]:
        provenance_writer = provenance.open_writer(sink, self.classes, get_key=lambda item: item.name)
        with (
            sink.open_file(TABLE_FILE) as file,
            combine_writers(self.open_label_file(file), provenance_writer) as write,
        ):
            yield write


def _serialize_label(label: Evidence) -> list[tuple[int | None, dict[str, object]]]:
    """Return the class id and cells of each row. An empty label gives one row without a class."""

    def serialize_shape(region: Mark | Crowd, coordinates: tuple[float, ...], origin: str) -> dict[str, object]:
        columns = BOX_COLUMNS if len(coordinates) == 4 else POINT_COLUMNS
        return dict(zip(columns, coordinates, strict=True), origin=origin, flags=" ".join(list_flags(region)))

    rows = [(mark.class_id, serialize_shape(mark, mark.at, mark.origin)) for mark in label.marks]
    rows += [(crowd.class_id, serialize_shape(crowd, crowd.corners, CROWD_ORIGIN)) for crowd in label.crowds]
    rows += [(tag.class_id, {"count": tag.count}) for tag in label.tags]
    return rows or [(None, {})]
