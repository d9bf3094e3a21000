"""Recognition of exported images, whose names and digests both differ from those of their originals."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

from app.formats.base.image_content import prepare_for_export, sanitize_name
from app.formats.base.items import FLAT_NAME_SEPARATOR, UNLABELLED_DIRECTORY
from app.formats.base.parsing import parse_split
from app.formats.importer.image_matching import get_match_key, split_path
from db.catalog import images
from db.catalog.images import ImageFile
from db.store import Session
from detector.data import images as decoder
from detector.data import metadata

IMAGE_DIRECTORY_PATTERN = re.compile(f"(jpeg)?images|{UNLABELLED_DIRECTORY}", re.IGNORECASE)
NameKey = tuple[str, ...]


def _unflatten_name(name: str) -> str:
    return sanitize_name(name).replace(FLAT_NAME_SEPARATOR, "/")


def _make_name_key(name: str) -> NameKey:
    """Return the parts of `name` that no export format changes."""
    *directories, file_name = split_path(_unflatten_name(name)) or [""]
    unchanged = (part for part in directories if not (IMAGE_DIRECTORY_PATTERN.fullmatch(part) or parse_split(part)))
    return *unchanged, PurePosixPath(file_name).stem


def _iterate_original_keys(name: str) -> Iterator[NameKey]:
    """Yield the keys of the images that may have been exported as `name`, longest first."""
    key = _make_name_key(name)
    may_have_prefix = FLAT_NAME_SEPARATOR in name or any(map(IMAGE_DIRECTORY_PATTERN.fullmatch, split_path(name)))
    return (key[start:] for start in range(len(key) if may_have_prefix else 1))


class OriginalIndex:
    """Finds the project image that a file was exported from. It indexes only candidates for `imported_paths`."""

    def __init__(self, session: Session, project_directory: Path, imported_paths: Iterable[Path]) -> None:
        self._project_directory = project_directory
        self._files_by_key: dict[NameKey, dict[int, ImageFile]] = defaultdict(dict)
        match_keys = {get_match_key(_unflatten_name(path.name)) for path in imported_paths}
        for image_id, file in images.iterate_files(session) if match_keys else ():
            if get_match_key(_unflatten_name(file.name)) in match_keys:
                self._files_by_key[_make_name_key(file.name)][image_id] = file

    def find_originals(self, file: ImageFile) -> Iterator[tuple[int, ImageFile]]:
        """Yield the id and record of each project image whose export has the name and content of `file`."""
        for key in _iterate_original_keys(file.name):
            for image_id, original in self._files_by_key.get(key, {}).items():
                has_same_size = (original.width, original.height) == (file.width, file.height)
                if has_same_size and file.digest in self._iterate_export_digests(original):
                    yield image_id, original

    def _iterate_export_digests(self, original: ImageFile) -> Iterator[str]:
        """Yield each digest that an export of `original` can have, the cheapest to compute first."""
        yield original.digest
        with suppress(decoder.UnreadableImageError):
            content = decoder.read_verified(self._project_directory / original.path, original.digest)
            for keep_metadata in (False, True):
                yield decoder.compute_digest(prepare_for_export(content, keep_metadata))
            if decoder.inspect_image(content).format not in ("HEIF", "AVIF"):
                # Release 0.1.0 did not convert pixel formats.
                yield decoder.compute_digest(metadata.strip_metadata(content))
