"""Detection of a dataset's label files: each file is offered to the registered readers."""

import re
from pathlib import Path

from app.formats.base.image_content import is_image
from app.formats.base.parsing import UnknownFormatError
from app.formats.base.reader import DatasetReader, SourceDataset, SourceFile
from app.formats.readers.registry import READERS
from app.formats.readers.run_directories import separate_run_paths
from app.formats.readers.yolo_config import find_dataset_root
from detector.data.errors import UserError

__all__ = ["FORMAT_NAMES", "find_dataset_root", "read_label_files"]

FORMAT_NAMES = [reader.format_name for reader in READERS if reader.format_name]
# Documentation, and the caches of file managers and trainers. They hold no data, so they are not reported.
AUXILIARY_NAME_PATTERN = re.compile(r"(readme|licen[cs]e)(\..*)?|thumbs\.db|desktop\.ini|.*\.cache", re.IGNORECASE)
RUN_REASON = "they are plots, or copies with a model's boxes drawn on them"


def read_label_files(dataset: SourceDataset) -> None:
    """Fill `dataset.label_files`, in the order in which they are to be applied, and report the other files."""
    separate_run_paths(dataset)
    readers = [reader_type(dataset) for reader_type in READERS]
    for reader in readers:
        reader.start()
    for path in dataset.paths:
        if not is_image(path) and (reason := _read_file(dataset, readers, path)):
            name = dataset.get_relative_name(path).encode(errors="replace").decode()
            dataset.report.notes[f"Skipped, because {reason}"].append(name)
    for reader in readers:
        reader.finish()
    dataset.label_files.sort(key=lambda file: file.apply_order)
    _report_runs(dataset)


def _read_file(dataset: SourceDataset, readers: list[DatasetReader], path: Path) -> str:
    """Offer `path` to `readers`. Return why it is skipped, or "" if there is nothing to report."""
    file = SourceFile(path)
    try:
        if any(reader.read_file(file) for reader in readers):
            return ""
        if expected := [reader.format_name for reader in readers if file.suffix in reader.suffixes]:
            raise UnknownFormatError(
                f"{path.name} is not in a known label format; expected one of {', '.join(expected)}"
            )
    except UnknownFormatError as error:
        if dataset.is_strict:
            raise
        return error.reason
    except OSError as error:
        return f"it cannot be read ({error.strerror})"
    is_auxiliary = AUXILIARY_NAME_PATTERN.fullmatch(path.name) and not dataset.is_strict
    return "" if is_auxiliary else "it is neither an image nor a label file"


def _report_runs(dataset: SourceDataset) -> None:
    for directory in dataset.run_paths:
        name = dataset.get_relative_name(directory) if directory.parent.is_relative_to(dataset.root) else directory.name
        if not (dataset.label_files or dataset.image_paths):
            raise UserError(f"{name} is a model's run directory; its images are not imported, because {RUN_REASON}")
        dataset.report.notes["Skipped the images and logs of a model's run directory"].append(name)
