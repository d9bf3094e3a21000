"""Pascal VOC export. Box coordinates are 1-based and inclusive."""

import json
from collections.abc import Collection, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache
from pathlib import PurePosixPath
from typing import IO
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from app.formats.base.items import UNLABELLED_DIRECTORY, ExportItem, ItemWriter
from app.formats.base.sinks import Sink
from app.formats.base.voc_fields import BOX_TAGS
from app.formats.base.writer import DatasetWriter, combine_writers
from app.formats.writers import provenance
from db.enums import Split


class VocWriter(DatasetWriter):
    has_flat_names = True

    def get_image_path(self, item: ExportItem) -> str:
        return f"JPEGImages/{_get_relative_name(item)}"

    def iterate_warnings(self, splits: Collection[str], splits_with_boxes: Collection[str]) -> Iterator[str]:
        if Split.VAL not in splits:
            yield "The validation split is empty; most trainers need validation images."

    def open_dataset(self, sink: Sink) -> AbstractContextManager[ItemWriter]:
        return combine_writers(self._open_labels(sink), provenance.open_writer(sink, self.classes, _get_label_path))

    @contextmanager
    def _open_labels(self, sink: Sink) -> Iterator[ItemWriter]:
        with ExitStack() as stack:

            @cache
            def get_image_set(name: str) -> IO[bytes]:
                return stack.enter_context(sink.open_file(f"ImageSets/Main/{name}.txt"))

            def write_item(item: ExportItem) -> None:
                line = f"{PurePosixPath(_get_relative_name(item)).with_suffix('')}\n".encode()
                get_image_set(item.split_directory).write(line)
                if item.split_directory in ("train", "val"):
                    get_image_set("trainval").write(line)
                if not item.is_unlabelled:
                    sink.write_file(_get_label_path(item), _serialize_annotation(item, self.classes))

            for name in ("train", "val", "trainval"):  # written even if empty
                get_image_set(name)
            _write_class_names(sink, list(self.classes.values()))
            yield write_item


def _write_class_names(sink: Sink, names: list[str]) -> None:
    """Declare the classes for Datumaro and CVAT, which otherwise accept only the twenty of the VOC challenge."""
    if any(":" in name or name.startswith("#") for name in names):  # labelmap.txt has no escapes for these
        sink.write_file("dataset_meta.json", json.dumps({"labels": names}).encode())
    else:
        sink.write_file("labelmap.txt", "".join(f"{name}:::\n" for name in names).encode())


def _get_relative_name(item: ExportItem) -> str:
    """Unlabelled images go in a subdirectory, because a loader that lists JPEGImages would take them as empty."""
    return f"{UNLABELLED_DIRECTORY}/{item.name}" if item.is_unlabelled else item.name


def _get_label_path(item: ExportItem) -> str:
    return f"Annotations/{PurePosixPath(item.name).with_suffix('.xml')}"


def _serialize_annotation(item: ExportItem, classes: Mapping[int, str]) -> bytes:
    annotation = Element("annotation")
    SubElement(annotation, "filename").text = item.name
    _add_element(annotation, "size", width=item.width, height=item.height, depth=3)
    for box in item.objects:
        left, top, right, bottom = box.corners
        values = (f"{value:.4f}".rstrip("0").rstrip(".") for value in (left + 1, top + 1, right, bottom))
        flags = {name: int(name in box.flags) for name in ("truncated", "difficult")}
        element = _add_element(annotation, "object", name=classes[box.class_id], **flags)
        _add_element(element, "bndbox", **dict(zip(BOX_TAGS, values, strict=True)))
        if box.model_attributes:
            attributes = SubElement(element, "attributes")  # CVAT's extension
            _add_element(attributes, "attribute", name="source", value=box.source)
            _add_element(attributes, "attribute", name="expected_iou", value=box.model_attributes["expected_iou"])
    indent(annotation)
    return tostring(annotation, encoding="unicode").encode("ascii", "xmlcharrefreplace")


def _add_element(parent: Element, tag: str, **children: object) -> Element:
    """Append and return an element with one text child per keyword."""
    element = SubElement(parent, tag)
    for name, value in children.items():
        SubElement(element, name).text = str(value)
    return element
