"""YOLO export, in the Ultralytics layout."""

from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import PurePosixPath

import yaml

from app.formats.base.items import ExportBox, ExportItem, ItemWriter
from app.formats.base.sinks import Sink
from app.formats.base.writer import TRAINING_AS_VALIDATION_WARNING, DatasetWriter, MaskSupport, combine_writers
from app.formats.writers import provenance
from db.enums import Split
from detector.data import masks

EDGE_QUANTUM = 2e-8  # edges are multiples of this, so a centre and a size with 8 decimals reproduce them exactly


class YoloWriter(DatasetWriter):
    mask_support = MaskSupport.OPTIONAL
    has_flat_names = True

    def get_image_path(self, item: ExportItem) -> str:
        return f"images/{item.split_directory}/{item.name}"

    def iterate_warnings(self, splits: Collection[str], splits_with_boxes: Collection[str]) -> Iterator[str]:
        if Split.VAL not in splits:
            yield TRAINING_AS_VALIDATION_WARNING

    def open_dataset(self, sink: Sink) -> AbstractContextManager[ItemWriter]:
        return combine_writers(self._open_labels(sink), provenance.open_writer(sink, self.classes, _get_label_path))

    @contextmanager
    def _open_labels(self, sink: Sink) -> Iterator[ItemWriter]:
        splits = set()

        def write_item(item: ExportItem) -> None:
            splits.add(item.split_directory)
            if not item.is_unlabelled:
                rows = format_rows(item, as_polygons=self.options.with_masks)
                sink.write_file(_get_label_path(item), "".join(rows).encode())

        yield write_item
        # Class indices never change, so a retired class leaves a placeholder.
        class_count = max(self.classes, default=0)
        names = {index: self.classes.get(index + 1, f"_retired_{index}") for index in range(class_count)}
        directories = {"train": "images/train", "val": "images/train"}  # Ultralytics requires both
        directories |= {split.value: f"images/{split}" for split in Split if split in splits}
        config = {**directories, "nc": class_count, "names": names}
        sink.write_file("data.yaml", yaml.safe_dump(config, sort_keys=False).encode())


def _get_label_path(item: ExportItem) -> str:
    return f"labels/{item.split_directory}/{PurePosixPath(item.name).with_suffix('.txt')}"


def format_rows(item: ExportItem, as_polygons: bool = False) -> Iterator[str]:
    """Yield the lines of the item's label file."""
    for box in item.objects:
        coordinates = _format_polygon(box, item) if as_polygons else _format_box(box, item)
        yield f"{box.class_id - 1} {coordinates}\n"


def _format_box(box: ExportBox, item: ExportItem) -> str:
    left, top, right, bottom = box.corners
    x, width = _compute_centre_and_size(left, right, item.width)
    y, height = _compute_centre_and_size(top, bottom, item.height)
    return f"{x:.8f} {y:.8f} {width:.8f} {height:.8f}"


def _compute_centre_and_size(low: float, high: float, image_side: int) -> tuple[float, float]:
    """Normalise two edges. They stay one quantum inside the image, or rounding could put a decoded edge past 1."""
    low, high = (
        min(max(round(edge / image_side / EDGE_QUANTUM) * EDGE_QUANTUM, EDGE_QUANTUM), 1 - EDGE_QUANTUM)
        for edge in (low, high)
    )
    return (low + high) / 2, high - low


def _format_polygon(box: ExportBox, item: ExportItem) -> str:
    """Format the mask, or else the box. A row holds one polygon, so several are joined by zero-width bridges."""
    left, top, right, bottom = box.corners
    polygons = masks.to_polygons(box.mask, item.width, item.height) if box.mask else ()
    first, *others = polygons or [(left, top, right, top, right, bottom, left, bottom)]
    coordinates = list(first)
    for polygon in others:
        coordinates += (*first[:2], *polygon, *polygon[:2])
    size = item.width, item.height
    return " ".join(f"{value / size[index % 2]:.6f}" for index, value in enumerate(coordinates))
