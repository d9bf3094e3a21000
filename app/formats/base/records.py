"""Parsed labels, before they are matched to a project's images and classes."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from enum import IntEnum, auto
from pathlib import Path

from db.enums import Split
from detector.data.errors import UserError
from detector.data.labels import Crowd, Evidence, Mark


@dataclass(frozen=True, slots=True)
class Prediction:
    """A model's box or point that no user has checked."""

    mark: Mark
    score: float | None = None  # from 0 to 1; None if the file states none


@dataclass
class FileLabel:
    """One image's label. Its class ids are 1-based indices into `LabelFile.classes`."""

    image: str  # the image's name; empty if only the name of `file` identifies it
    location: str  # the position in the label file, or the relative name of `file`; for messages
    evidence: Evidence | None  # None: the image is listed without objects, but is not confirmed empty
    size: tuple[int | None, int | None] = (None, None)  # width and height as declared
    split: Split | None = None
    file: Path | None = None  # set by formats with one label file per image
    aliases: tuple[str, ...] = ()  # other possible names of the image
    is_normalized: bool = False  # the marks' coordinates are fractions of the image size
    unchecked_class_ids: frozenset[int] = frozenset()  # classes for which the label is not exhaustive
    is_unlabelled: bool = False  # it may have objects without `evidence`, so it is never confirmed empty
    extra_crowds: tuple[Crowd, ...] = ()  # added to `evidence`; in pixels even if `is_normalized`
    predictions: tuple[Prediction, ...] = ()  # not part of `evidence`, but in its units and with its class ids
    # Set if the reader had to assume how boxes are given. A box that leaves the image is then an error with this hint.
    overhang_hint: str = ""
    # Returns the image file that the label file embeds, for use when no image matches `image`.
    read_embedded_image: Callable[[], bytes] | None = None

    @property
    def display_name(self) -> str:
        return self.image or self.location


class ApplyOrder(IntEnum):
    """The order in which label files are applied. Later boxes replace earlier ones, and tables add to them."""

    DEFAULT = auto()
    PER_IMAGE_FILES = auto()
    TABLE = auto()


@dataclass
class LabelFile:
    """The labels of one file, or of all files of a per-image format; `path` is then the dataset root."""

    format: str
    path: Path
    classes: list[str]
    labels: list[FileLabel]
    stuff_classes: list[str] = field(default_factory=list)
    apply_order: ApplyOrder = ApplyOrder.DEFAULT
    is_table: bool = False  # an image's rows are exhaustive for all project classes, not only for `classes`
    has_provenance: bool = False  # the format records box sources itself, so omnilabel.json does not apply

    @property
    def name(self) -> str:
        return f"the {self.format} files" if self.path.is_dir() else self.path.name

    def remove_classes(self, names: Collection[str]) -> None:
        """Remove `names`, which no label may use, and renumber the other classes."""
        kept_ids = [class_id for class_id, name in enumerate(self.classes, 1) if name not in names]
        new_ids = {old_id: new_id for new_id, old_id in enumerate(kept_ids, 1) if old_id != new_id}
        self.classes = [self.classes[class_id - 1] for class_id in kept_ids]
        for label in self.labels if new_ids else ():
            label.evidence = label.evidence and label.evidence.remap_classes(new_ids)
            marks = Evidence(tuple(prediction.mark for prediction in label.predictions)).remap_classes(new_ids).marks
            label.predictions = tuple(
                replace(old, mark=mark) for old, mark in zip(label.predictions, marks, strict=True)
            )

    def create_error(self, label: FileLabel, cause: object) -> UserError:
        """Return an error that prefixes `cause` with the location and image name of `label`."""
        location = label.location if label.file else f"{self.path.name}, {label.location}"
        image = f" ({label.image})" if label.image else ""
        return UserError(f"{location}{image}: {cause}")
