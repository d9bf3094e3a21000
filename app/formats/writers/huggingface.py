"""The `imagefolder` layout of Hugging Face `datasets`: a directory per split, each with `metadata.jsonl`."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cache
from itertools import count
from types import MappingProxyType
from typing import IO

import yaml
from pydantic_core import to_json

from app.formats.base.items import ExportBox, ExportItem, ItemWriter
from app.formats.base.sinks import Sink
from app.formats.writers.coco import ANNOTATIONS_FILE
from app.formats.writers.split_directories import SplitDirectoryWriter
from db.enums import Split

METADATA_FILE = "metadata.jsonl"


class HuggingFaceWriter(SplitDirectoryWriter):
    """The columns are those that the object-detection examples of `transformers` read."""

    renamed_splits = MappingProxyType({Split.VAL: "validation"})

    def iterate_warnings(self, splits: Collection[str], splits_with_boxes: Collection[str]) -> Iterator[str]:
        for split in Split:
            if split in splits and split not in splits_with_boxes:
                yield f"The {split} split has no box, so `datasets` cannot infer its column types and may refuse it."

    def render_card_header(self, splits: Collection[str]) -> str:
        """Return the YAML front matter from which `load_dataset` and the Hub take the splits."""
        directories = [self.get_directory(split.value) for split in Split if split in splits]
        data_files = [{"split": directory, "path": f"{directory}/*"} for directory in directories]
        header = {
            "task_categories": ["object-detection"],
            "configs": [{"config_name": "default", "data_files": data_files}],
        }
        return f"---\n{yaml.safe_dump(header, sort_keys=False)}---\n\n"

    @contextmanager
    def open_dataset(self, sink: Sink) -> Iterator[ItemWriter]:
        image_ids, box_ids = count(1), count(1)
        with self.create_coco_writer().open_files(sink) as get_coco_writer, ExitStack() as stack:

            @cache
            def get_metadata_file(split_directory: str) -> IO[bytes]:
                return stack.enter_context(sink.open_file(f"{self.get_directory(split_directory)}/{METADATA_FILE}"))

            def write_item(item: ExportItem) -> None:
                get_coco_writer(ANNOTATIONS_FILE)(self.prefix_directory(item))
                row = {"file_name": item.name, "image_id": next(image_ids), "width": item.width, "height": item.height}
                if not item.is_unlabelled:
                    objects = _serialize_objects(item.objects, box_ids, self.classes)
                    get_metadata_file(item.split_directory).write(to_json({**row, "objects": objects}) + b"\n")

            yield write_item


def _serialize_objects(boxes: list[ExportBox], box_ids: Iterator[int], classes: Mapping[int, str]) -> dict[str, object]:
    """Return one list per field. `datasets` infers each file's types, so a number is never null, nor a float an int."""
    corners = (map(float, box.corners) for box in boxes)
    boxes_xywh = [(left, top, right - left, bottom - top) for left, top, right, bottom in corners]
    return {
        "id": [next(box_ids) for _ in boxes],
        "bbox": [[round(value, 4) for value in box] for box in boxes_xywh],
        "area": [round(width * height, 4) for _, _, width, height in boxes_xywh],
        "category": [box.class_id - 1 for box in boxes],
        "category_name": [classes[box.class_id] for box in boxes],
        "source": [box.source for box in boxes],
        "expected_iou": [float(box.model_attributes["expected_iou"] if box.model_attributes else 1) for box in boxes],
    }
