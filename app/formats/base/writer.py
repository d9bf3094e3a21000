"""The interface that each exportable format implements."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from enum import Enum, auto
from typing import IO, ClassVar

from app.formats.base.items import ExportItem, ExportOptions, ItemWriter
from app.formats.base.sinks import Sink
from detector.data.errors import UserError

TRAINING_AS_VALIDATION_WARNING = (
    "There are no validation images, so a trainer will validate on the training images, and overstate its mAP."
)


class MaskSupport(Enum):
    NONE = auto()
    OPTIONAL = auto()
    REQUIRED = auto()


@dataclass
class DatasetWriter(ABC):
    """Writes the label files of one format. The pipeline writes the images and the dataset card."""

    options: ExportOptions
    classes: Mapping[int, str]  # names by class id
    stuff_ids: Collection[int]
    description: str

    labels_only_suffix: ClassVar[str | None] = None  # set if `open_label_file` is implemented
    mask_support: ClassVar[MaskSupport] = MaskSupport.NONE
    has_flat_names: ClassVar[bool] = False  # its loaders do not search subdirectories
    identifies_images_by_stem: ClassVar[bool] = True  # its loaders confuse a.jpg with a.png
    reserved_directories: ClassVar[Collection[str]] = ()  # an image's name must not start with one
    supports_weak_labels: ClassVar[bool] = False  # it writes `ExportItem.label` instead of `ExportItem.boxes`
    supports_crowds: ClassVar[bool] = False
    supports_unchecked_classes: ClassVar[bool] = False

    @property
    def includes_predicted_masks(self) -> bool:
        if self.mask_support == MaskSupport.OPTIONAL:
            return self.options.with_masks
        return self.mask_support == MaskSupport.REQUIRED

    def get_image_path(self, item: ExportItem) -> str:
        """Return the path of the item's image, relative to the dataset root."""
        return f"images/{item.name}"

    def describe_unchecked_images(self) -> str:
        """Return what the export does with an included image that has `unchecked_class_ids`."""
        return "a trainer will see its objects as background"

    def iterate_warnings(self, splits: Collection[str], splits_with_boxes: Collection[str]) -> Iterator[str]:
        """Yield what the format's loaders will do badly, given the split directories that have images and boxes."""
        return iter(())

    def render_card_header(self, splits: Collection[str]) -> str:
        """Return the text that precedes the dataset card, given the split directories that have images."""
        return ""

    @abstractmethod
    def open_dataset(self, sink: Sink) -> AbstractContextManager[ItemWriter]:
        """Return a context that yields the function that writes one item, and completes the files on exit."""

    def open_label_file(self, file: IO[bytes]) -> AbstractContextManager[ItemWriter]:
        """Like `open_dataset`, for an export of the labels alone to a single file."""
        raise UserError(f"{self.options.format.upper()} cannot be written without images")


@contextmanager
def combine_writers(*contexts: AbstractContextManager[ItemWriter]) -> Iterator[ItemWriter]:
    """Enter `contexts`, and yield a function that passes an item to each of their writers."""
    with ExitStack() as stack:
        writers = [stack.enter_context(context) for context in contexts]

        def write_item(item: ExportItem) -> None:
            for writer in writers:
                writer(item)

        yield write_item
