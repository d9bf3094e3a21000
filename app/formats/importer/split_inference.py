"""Inference of a dataset's splits from its configuration, its image lists and its directory names."""

import codecs
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from app.formats.base.parsing import MAX_DETECTION_BYTES, find_split_name, read_text
from app.formats.base.paths import PathKey, count_common_parts, get_path_key, resolve_declaration
from app.formats.base.reader import SourceDataset, SplitList, SplitPrecedence
from app.formats.base.records import FileLabel, LabelFile
from app.formats.importer.image_matching import ImageMatcher, split_path
from app.formats.importer.label_conversion import is_prediction_file
from db.catalog.images import ImageFile
from db.enums import Split
from detector.data.errors import UserError
from detector.data.images import SUFFIXES

# If splits of equal precedence and size share an image, training applies, and then validation.
SPLIT_ORDER = (Split.TEST, Split.VAL, Split.TRAIN)

type Assignment = tuple[SplitPrecedence, Split, list[int]]


def infer_splits(
    dataset: SourceDataset,
    matches: Iterable[tuple[LabelFile, Mapping[int, FileLabel]]],
    matcher: ImageMatcher,
    files: Mapping[int, ImageFile],
) -> dict[int, Split]:
    """Return the split of each image in `files` that has one.

    In increasing precedence, it comes from the image's directory, its label file's path, an image list, or the
    dataset's configuration.
    """
    splits = {image_id: _find_directory_split(dataset, file.name) for image_id, file in files.items()}
    for label_file, labels_by_id in matches:
        if is_prediction_file(label_file):
            continue  # `runs/detect/val` is the name of a run
        for image_id, label in labels_by_id.items():
            name = dataset.get_relative_name(label.file or label_file.path)
            split = _find_directory_split(dataset, name) if label.file else find_split_name(name)
            splits[image_id] = split or splits[image_id]

    assignments = [*_read_lists(dataset, matcher, files), *_resolve_directories(dataset, files)]
    # The smaller split applies, as in `train: images` with `val: images/val`.
    assignments.sort(key=lambda assignment: (assignment[0], -len(assignment[2]), SPLIT_ORDER.index(assignment[1])))
    listed_splits = {image_id: split for _, split, image_ids in assignments for image_id in image_ids}
    # Without a training split, "test" in a path more likely means a trial than a split.
    allows_test = Split.TRAIN in (*splits.values(), *listed_splits.values())
    named_splits = {
        image_id: split for image_id, split in splits.items() if split and (allows_test or split != Split.TEST)
    }
    return named_splits | listed_splits


def _find_directory_split(dataset: SourceDataset, name: str) -> Split | None:
    """Return the split that the directories of the file `name` imply, or else that of a link to one of them."""
    if split := find_split_name(name.rpartition("/")[0]):
        return split
    link_splits = (find_split_name(alias.rpartition("/")[0]) for alias in dataset.links.list_aliases(name))
    return max(filter(None, link_splits), key=SPLIT_ORDER.index, default=None)


def _read_lists(dataset: SourceDataset, matcher: ImageMatcher, files: Mapping[int, ImageFile]) -> Iterator[Assignment]:
    for split_list in dataset.split_lists:
        list_key = get_path_key(dataset.get_relative_name(split_list.path))
        try:
            lines = _split_lines(read_text(split_list.path))
        except UserError:
            if _may_list_images(split_list, matcher, files):
                raise
            note = "Skipped, because it is not UTF-8 text and lists no image"
            dataset.report.notes[note].append(dataset.get_relative_name(split_list.path))
            continue
        image_ids = []
        for line in lines:
            matching_ids = _find_listed_image(line, split_list.path, list_key, matcher, files)
            if len(matching_ids) == 1:
                image_ids += matching_ids
            elif split_list.split != Split.TRAIN:  # its image would be trained on
                cause = "several images" if matching_ids else "no image"
                dataset.report.notes[f"Skipped a line of a {split_list.split} list that matches {cause}"].append(line)
        yield split_list.precedence, split_list.split, image_ids


def _split_lines(text: str) -> list[str]:
    return list(filter(None, map(str.strip, text.splitlines())))


def _may_list_images(split_list: SplitList, matcher: ImageMatcher, files: Mapping[int, ImageFile]) -> bool:
    """Return whether a file that is not UTF-8 may be an image list, and not a note with the name of a split."""
    with open(split_list.path, "rb") as file:
        content = file.read(MAX_DETECTION_BYTES)
    encoding = "utf-16" if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "cp1252"
    return split_list.precedence is SplitPrecedence.DECLARED or any(
        line.lower().endswith(tuple(SUFFIXES)) or _find_listed_image(line, split_list.path, (), matcher, files)
        for line in _split_lines(content.decode(encoding, "replace"))
    )


def _find_listed_image(
    line: str, list_path: Path, list_key: PathKey, matcher: ImageMatcher, files: Mapping[int, ImageFile]
) -> list[int]:
    """Return the best matches of `line`, whose leading directories may be those of another computer."""
    matches = filter(None, (matcher.find_by_stem(name, list_path.parent) for name in _iterate_name_variants(line)))
    candidates = [image_id for image_id in next(matches, ()) if image_id in files]
    if len(candidates) < 2:
        return candidates
    # Several datasets in one directory, such as VOC2007 and VOC2012, may use the same names.
    depths = {image_id: count_common_parts(list_key, get_path_key(files[image_id].name)) for image_id in candidates}
    max_depth = max(depths.values())
    return [image_id for image_id, depth in depths.items() if depth == max_depth]


def _iterate_name_variants(line: str) -> Iterator[str]:
    for name in dict.fromkeys([line.strip('"'), line.split()[0]]):  # further columns may follow the name
        yield name
        parts = split_path(name)
        for start in range(1, len(parts)):
            if start >= len(parts) - 2 and find_split_name(parts[start - 1]):
                break  # `train/images/1.jpg` does not name `val/images/1.jpg`
            yield "/".join(parts[start:])


def _resolve_directories(dataset: SourceDataset, files: Mapping[int, ImageFile]) -> Iterator[Assignment]:
    if not dataset.split_declarations:
        return
    ids_by_directory: dict[PathKey, list[int]] = defaultdict(list)
    for image_id, file in files.items():
        keys = map(get_path_key, (file.name, *dataset.links.list_aliases(file.name)))
        for directory_key in dict.fromkeys(key[:length] for key in keys for length in range(len(key))):
            ids_by_directory[directory_key].append(image_id)
    for declaration in dataset.split_declarations:
        if (directory := resolve_declaration(declaration, dataset.root, ids_by_directory)) is not None:
            yield SplitPrecedence.DECLARED, declaration.split, ids_by_directory[directory]
        elif declaration.split != Split.TRAIN:
            note = "Found no images for a split that the configuration declares"
            dataset.report.notes[note].append(f"{declaration.split}: {declaration.entry}")
