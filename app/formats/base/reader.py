"""The interface that each importable format implements."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import dataclass, field
from enum import IntEnum, auto
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, NamedTuple
from xml.etree.ElementTree import Element

from app.common.report import Report
from app.formats.base.directory_links import DirectoryLinks
from app.formats.base.image_content import is_image
from app.formats.base.parsing import read_json, read_xml
from app.formats.base.records import LabelFile
from db.enums import Split

SIDECAR_NAME = "omnilabel.json"


class SplitDeclaration(NamedTuple):
    """An entry of a dataset's configuration, such as `val: images/val`."""

    split: Split
    entry: str  # a directory or an image list; the path may be from another computer
    config_path: Path
    base_entry: str = ""  # the configuration's `path`, to which `entry` is relative


class SplitPrecedence(IntEnum):
    """The highest applies to an image that is in several splits."""

    COMBINED_LIST = auto()  # VOC's trainval.txt, which val.txt subdivides
    NAMED_LIST = auto()
    DECLARED = auto()


class SplitList(NamedTuple):
    """A text file with one image name per line."""

    split: Split
    path: Path
    precedence: SplitPrecedence


@dataclass
class SourceDataset:
    """The files of one import, and what the readers have extracted from them."""

    root: Path
    paths: list[Path]
    is_strict: bool  # the user selected these files individually, so an unrecognised label file is an error
    report: Report
    project_class_names: Collection[str] = ()  # a whole-image choice with one of these names is a tag
    config_path: Path | None = None  # the data.yaml that the user selected; it may lie outside `root`
    links: DirectoryLinks = field(default_factory=DirectoryLinks)
    label_files: list[LabelFile] = field(default_factory=list)
    mask_directories: list[Path] = field(default_factory=list)  # their image files are masks or plots, not inputs
    split_declarations: list[SplitDeclaration] = field(default_factory=list)
    split_lists: list[SplitList] = field(default_factory=list)
    run_paths: dict[Path, list[Path]] = field(default_factory=dict)  # a trainer's output files, by run directory

    @cached_property
    def text_paths(self) -> list[Path]:
        return [path for path in self.paths if path.suffix.lower() == ".txt"]

    @cached_property
    def image_paths(self) -> list[Path]:
        return list(filter(is_image, self.paths))

    @cached_property
    def image_names(self) -> set[str]:
        """The casefolded file names of the images, with and without their suffixes."""
        return {name.casefold() for path in self.image_paths for name in (path.stem, path.name)}

    @cached_property
    def _export_directories(self) -> list[Path]:
        return [path.parent for path in self.paths if path.name == SIDECAR_NAME]

    def is_exported(self, path: Path) -> bool:
        """Return whether `path` belongs to an omnilabel export with a sidecar file, whose labels need no repair."""
        return any(map(path.is_relative_to, self._export_directories))

    def get_relative_name(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix()


class SourceFile:
    """A file that is offered to the readers. It is parsed at most once, on first access."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.suffix = path.suffix.lower()

    @cached_property
    def json(self) -> Any:
        """The parsed content of a .json file, or None for any other suffix."""
        return read_json(self.path) if self.suffix == ".json" else None

    @cached_property
    def xml(self) -> Element | None:
        """The root element of an .xml file, or None for any other suffix."""
        return read_xml(self.path) if self.suffix == ".xml" else None


class DatasetReader(ABC):
    """Detects and parses one format, adding the results to `dataset`. Each import creates one instance."""

    format_name: ClassVar[str]  # shown to the user
    # A file with one of these suffixes is reported if no reader recognises it.
    suffixes: ClassVar[tuple[str, ...]] = ()

    def __init__(self, dataset: SourceDataset) -> None:
        self.dataset = dataset

    def start(self) -> None:  # noqa: B027 (an optional hook)
        """Run before any `read_file`. A format that is detected from the whole file listing reads here."""

    @abstractmethod
    def read_file(self, file: SourceFile) -> bool:
        """Read `file` and return True if it belongs to this format. Raise UserError if it does but is invalid."""

    def finish(self) -> None:  # noqa: B027 (an optional hook)
        """Run after the last `read_file` of all readers."""
