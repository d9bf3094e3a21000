"""Export options, and the per-image record that writers receive."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any, NamedTuple

from db.enums import Split
from detector.data.labels import BoxXYXY, Evidence, Mask

MODEL_SOURCE = "model"  # the exported `source` of a pseudo-label, and `mask_source` of a predicted mask
UNLABELLED_DIRECTORY = "unlabelled"
FLAT_NAME_SEPARATOR = "__"  # replaces "/" in a format without subdirectories


class LabelSelection(StrEnum):
    HUMAN = "human"
    ALL = "all"  # pseudo-labels too


class Format(StrEnum):
    """The public names of the export formats."""

    COCO = "coco"
    YOLO = "yolo"
    VOC = "voc"
    PANOPTIC = "panoptic"
    CSV = "csv"
    RFDETR = "rfdetr"
    HUGGINGFACE = "huggingface"


@dataclass(frozen=True)
class ExportOptions:
    format: Format = Format.COCO
    labels: LabelSelection = LabelSelection.ALL
    include_unlabelled: bool = False
    with_images: bool = True
    min_score: float = 0  # for pseudo-labels
    first_category: int = 1  # the COCO category id of class 1
    with_masks: bool = False  # adds SAM 2's masks; users' masks are written whenever the format allows
    keep_metadata: bool = False  # the images' EXIF, XMP and IPTC, with location and device identifiers
    min_expected_iou: float = 0  # an image is excluded if one of its pseudo-labels has less
    include_partial: bool = False  # images with crowds or unchecked classes, even if a trainer will see background

    @property
    def includes_pseudo_labels(self) -> bool:
        return self.labels == LabelSelection.ALL and self.format != Format.CSV  # CSV holds the weak labels themselves


class ExportBox(NamedTuple):
    corners: BoxXYXY
    class_id: int
    source: str  # an Origin, or MODEL_SOURCE
    mask: Mask | None = None
    flags: tuple[str, ...] = ()  # from `flags.list_flags`
    model_attributes: dict[str, Any] | None = None  # a pseudo-label's `evidence`, `score` and `expected_iou`
    is_crowd: bool = False  # a crowd or another ignore region
    is_mask_predicted: bool = False


@dataclass(slots=True)
class ExportItem:
    """One image and its annotations."""

    name: str
    path: Path
    width: int
    height: int
    boxes: list[ExportBox]
    split: Split | None = None
    label: Evidence | None = None
    unchecked_class_ids: tuple[int, ...] = ()  # classes that were added after the label was submitted
    digest: str = ""
    has_pseudo_labels: bool = False  # they stand for the weak part of `label`, if there is one

    @property
    def objects(self) -> list[ExportBox]:
        """The boxes that are not crowds."""
        return [box for box in self.boxes if not box.is_crowd]

    @property
    def is_confirmed_empty(self) -> bool:
        return self.label is not None and not (self.label.marks or self.label.tags or self.label.crowds)

    @property
    def is_unlabelled(self) -> bool:
        """Whether the image has no label and no boxes. It must be in no split, or it would train as background."""
        return self.label is None and not self.boxes

    @property
    def split_directory(self) -> str:
        return UNLABELLED_DIRECTORY if self.is_unlabelled else str(self.split)


ItemWriter = Callable[[ExportItem], None]
