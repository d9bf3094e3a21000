"""The base of the formats that keep each split's images and labels together in one directory."""

from collections.abc import Mapping
from dataclasses import replace
from typing import ClassVar

from app.formats.base.items import ExportItem
from app.formats.base.writer import DatasetWriter
from app.formats.writers.coco import CocoWriter


class SplitDirectoryWriter(DatasetWriter):
    """Subclasses also write a COCO `annotations.json` of all images, which an import reads."""

    has_flat_names = True
    renamed_splits: ClassVar[Mapping[str, str]]  # the directories that are not named after their split

    def get_directory(self, split_directory: str) -> str:
        return self.renamed_splits.get(split_directory, split_directory)

    def get_image_path(self, item: ExportItem) -> str:
        return f"{self.get_directory(item.split_directory)}/{item.name}"

    def create_coco_writer(self) -> CocoWriter:
        return CocoWriter(self.options, self.classes, self.stuff_ids, self.description)

    def prefix_directory(self, item: ExportItem) -> ExportItem:
        """Return a copy of `item` whose name is relative to the dataset root."""
        return replace(item, name=self.get_image_path(item))
