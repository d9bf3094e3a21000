"""Extraction of the images that label files embed, for labels that match no other image."""

from collections.abc import Mapping, Sequence
from itertools import count
from pathlib import Path, PurePosixPath, PureWindowsPath

from app.formats.base.reader import SourceDataset
from app.formats.base.records import FileLabel
from app.formats.importer import discovery
from app.formats.importer.image_matching import ImageMatcher, get_label_keys, get_match_key
from db.catalog import images
from db.catalog.images import ImageFile
from db.store import Store
from detector.data.images import SUFFIXES


def extract_missing_images(
    store: Store, dataset: SourceDataset, paths_by_root: Mapping[Path, Sequence[Path]], output_directory: Path
) -> list[Path]:
    """Write each embedded image that neither `paths_by_root` nor the project has, and return the new paths."""
    label_files = [file for file in dataset.label_files if any(label.read_embedded_image for label in file.labels)]
    if not label_files:
        return []
    match_keys = get_label_keys(label for file in label_files for label in file.labels)
    with store.read_transaction() as session:
        files = {key: file for key, file in images.iterate_files(session) if get_match_key(file.name) in match_keys}
    provisional_ids = count(-1, -1)
    for root, paths in paths_by_root.items():
        for path in paths:  # matching needs only the names
            files[next(provisional_ids)] = ImageFile(discovery.get_image_name(path, root), str(path), "", 0, 0)
    matcher = ImageMatcher(files, store.directory, dataset.root, [])
    extracted_paths = []
    for file in label_files:
        for label, match in matcher.iterate_matches(file):
            if match is None and label.read_embedded_image and label.file:
                path = output_directory / _get_image_name(label, dataset.get_relative_name(label.file))
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(label.read_embedded_image())
                extracted_paths.append(path)
    return extracted_paths


def _get_image_name(label: FileLabel, label_file_name: str) -> str:
    """Name the image after its label file, whose name is unique and, unlike `label.image`, a safe path."""
    stem = PurePosixPath(label_file_name).with_suffix("")
    if stem.suffix.lower() in SUFFIXES:
        return str(stem)
    suffix = PureWindowsPath(label.image).suffix
    return f"{stem}{suffix if suffix.lower() in SUFFIXES else '.jpg'}"
