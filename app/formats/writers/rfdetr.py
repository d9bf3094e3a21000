"""The COCO layout of RF-DETR and Roboflow: `train`, `valid` and `test`, each with `_annotations.coco.json`."""

import shutil
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from types import MappingProxyType

from app.formats.base.items import ExportItem, ItemWriter
from app.formats.base.sinks import Sink
from app.formats.base.writer import TRAINING_AS_VALIDATION_WARNING, MaskSupport
from app.formats.writers.coco import ANNOTATIONS_FILE
from app.formats.writers.split_directories import SplitDirectoryWriter
from db.enums import Split

SPLIT_FILE = "_annotations.coco.json"


class RfDetrWriter(SplitDirectoryWriter):
    """It does not support crowds, because RF-DETR's loader discards `iscrowd` annotations."""

    mask_support = MaskSupport.OPTIONAL
    renamed_splits = MappingProxyType({Split.VAL: "valid"})

    def iterate_warnings(self, splits: Collection[str], splits_with_boxes: Collection[str]) -> Iterator[str]:
        if Split.VAL not in splits:
            yield TRAINING_AS_VALIDATION_WARNING

    @contextmanager
    def open_dataset(self, sink: Sink) -> Iterator[ItemWriter]:
        coco_writer = self.create_coco_writer()
        splits = set()
        # RF-DETR requires a validation file. This one lists the training images, in case no validation image follows.
        with tempfile.TemporaryFile() as fallback_file:
            with (
                coco_writer.open_files(sink) as get_writer,
                coco_writer.open_label_file(fallback_file, part_of=ANNOTATIONS_FILE) as write_fallback,
            ):

                def write_item(item: ExportItem) -> None:
                    get_writer(ANNOTATIONS_FILE)(self.prefix_directory(item))
                    if item.is_unlabelled:
                        return
                    splits.add(item.split)
                    get_writer(f"{self.get_directory(item.split_directory)}/{SPLIT_FILE}")(item)
                    if item.split == Split.TRAIN and Split.VAL not in splits:
                        write_fallback(replace(item, name=f"../{self.get_image_path(item)}"))

                yield write_item
            if Split.VAL not in splits:
                fallback_file.seek(0)
                with sink.open_file(f"{self.get_directory(Split.VAL)}/{SPLIT_FILE}") as file:
                    shutil.copyfileobj(fallback_file, file)
