"""Detection of YOLO label files among a dataset's other text files."""

from collections import defaultdict
from collections.abc import Iterable
from enum import Enum, auto
from pathlib import Path

from app.formats.base.parsing import read_prefix, read_text
from app.formats.base.reader import SourceDataset
from app.formats.readers.dota import starts_with_dota_row
from app.formats.readers.split_lists import parse_list_name
from app.formats.readers.yolo_config import ConfigIndex
from app.formats.readers.yolo_rows import BOX_LENGTH, ROW_PATTERN, is_normalized, parse_row
from detector.data.errors import UserError

DETECTION_BYTES = 400


class _Content(Enum):
    """What a text file starts with."""

    NOTHING = auto()
    YOLO_ROW = auto()
    OTHER_NUMBERS = auto()  # a YOLO row in pixels, or a row of another format, such as MOT
    DOTA_ROW = auto()
    TEXT = auto()


def _detect_content(path: Path) -> _Content:
    try:
        text = read_prefix(path, DETECTION_BYTES).replace("\0", "").lstrip("\ufffd")  # UTF-16 is refused on reading
    except OSError:
        return _Content.TEXT
    if not text.strip():
        return _Content.NOTHING
    if starts_with_dota_row(text):
        return _Content.DOTA_ROW
    if not (match := ROW_PATTERN.match(text)):
        return _Content.TEXT
    try:
        return _Content.YOLO_ROW if is_normalized(parse_row(match[0])[1:5]) else _Content.OTHER_NUMBERS
    except UserError:
        return _Content.OTHER_NUMBERS


def group_by_directory(paths: Iterable[Path]) -> dict[Path, list[Path]]:
    paths_by_directory = defaultdict(list)
    for path in paths:
        paths_by_directory[path.parent].append(path)
    return paths_by_directory


def find_label_files(dataset: SourceDataset, index: ConfigIndex) -> dict[Path, list[Path]]:
    """Return the label files of each directory that has any.

    In a directory of labels, a file that is named after an image is a label file whatever it holds, so that a
    malformed one is an error. Any other file must look like one, so that a note does not stop the import.
    """
    text_paths = [path for path in dataset.text_paths if path not in index.configs and path not in index.errors]
    if not text_paths:
        return {}
    image_names = dataset.image_names
    # Without the images, names cannot tell labels in pixels from another format.
    row_contents = {_Content.YOLO_ROW}
    if not image_names and (dataset.is_strict or index.has_class_names):
        row_contents.add(_Content.OTHER_NUMBERS)

    paths_by_directory = {}
    for directory, paths in group_by_directory(text_paths).items():
        named_paths = [path for path in paths if path.stem.casefold() in image_names and not parse_list_name(path)]
        contents = {path: _detect_content(path) for path in set(paths).difference(named_paths)}
        first_content = _detect_first_rows(named_paths)
        if first_content is _Content.DOTA_ROW or directory.name.lower() == "labeltxt":
            continue
        is_called_labels = "labels" in map(str.lower, directory.relative_to(dataset.root.parent).parts)
        if image_names and not (is_called_labels or dataset.is_strict):
            # A log of numbers can start like a label file. A single file of valid rows is more likely a log too.
            has_other_files = len(named_paths) + sum(content is not _Content.TEXT for content in contents.values()) > 1
            contents = {
                path: content
                for path, content in contents.items()
                if path.stem.casefold() in image_names or (has_other_files and _has_only_valid_rows(path, index))
            }
        is_label_directory = (
            first_content in (_Content.YOLO_ROW, _Content.OTHER_NUMBERS)
            or not row_contents.isdisjoint(contents.values())
            or (index.has_class_names and (is_called_labels or (named_paths and first_content is _Content.NOTHING)))
        )
        label_paths = list(named_paths)
        for path, content in contents.items():
            is_empty_list = parse_list_name(path) and path.stem.casefold() not in image_names
            if content in row_contents or (content is _Content.NOTHING and not is_empty_list):
                label_paths.append(path)
        if is_label_directory and label_paths:
            paths_by_directory[directory] = sorted(label_paths, key=lambda path: path.name)
    return paths_by_directory


def _has_only_valid_rows(path: Path, index: ConfigIndex) -> bool:
    try:
        rows = filter(None, map(parse_row, read_text(path).splitlines()))
        class_names = index.find_config(path.parent).names if index.has_class_names else None
        return all(
            len(row) > BOX_LENGTH and is_normalized(row[1:5]) and (class_names is None or row[0] in class_names)
            for row in rows
        )
    except UserError, OSError:
        return False


def _detect_first_rows(paths: Iterable[Path]) -> _Content:
    """Return the content of the first file that starts with numbers, or else TEXT, or NOTHING if all are empty."""
    result = _Content.NOTHING
    for content in map(_detect_content, paths):
        if content is _Content.TEXT:
            result = content
        elif content is not _Content.NOTHING:
            return content
    return result
