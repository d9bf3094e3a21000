"""Matching of the image names in label files to project images. Such a name is never opened as a path."""

import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path, PureWindowsPath
from urllib.parse import unquote

from app.common.report import Report
from app.formats.base.directory_links import DirectoryLinks
from app.formats.base.parsing import find_split_name
from app.formats.base.records import FileLabel, LabelFile
from db.catalog.images import ImageFile
from db.enums import Split
from detector.data.errors import UserError
from detector.data.images import SUFFIXES

PathParts = tuple[str, ...]
# Directories that only separate a dataset's labels from its images.
LAYOUT_DIRECTORY_PATTERN = re.compile(r"(jpeg)?images|imgs?|labels|annotations", re.IGNORECASE)
IMAGE_AND_LABEL_SUFFIXES = SUFFIXES | {".txt", ".xml", ".json"}
# Label Studio puts 8 random hexadecimal digits before the name of an upload. A date is not such a prefix.
UPLOAD_PREFIX_PATTERN = re.compile(r"^(?!(19|20)\d\d(0\d|1[0-2])[0-3]\d)[0-9a-f]{8}(-|__)")
UNSAFE_CHARACTER_PATTERN = re.compile(r"[^-\w.]")
UNMATCHED_NOTE = "Skipped the labels, because the image is not in the project"
SUPERSEDED_NOTE = "Skipped the predictions, because another file describes the image"
DUPLICATE_NOTE = "Skipped a label file, because another file gives its image the same label"
IMAGES_HINT = "--images names the images' directory"


class _OutsideRootError(UserError):
    """A name matches no image, and leaves the dataset with `..`."""


def split_path(name: str | Path) -> PathParts:
    """Return the normalised parts of a POSIX or Windows path."""
    text = posixpath.normpath(unicodedata.normalize("NFC", str(name)).replace("\\", "/"))
    return tuple(part for part in text.split("/") if part not in ("", "."))


def _split_stem_path(name: str | Path) -> PathParts:
    """Like `split_path`, without the suffix and layout directories: equal for an image and its label file."""
    *directories, file_name = split_path(name) or [""]
    stem, suffix = posixpath.splitext(file_name)
    directories = [directory for directory in directories if not LAYOUT_DIRECTORY_PATTERN.fullmatch(directory)]
    return *directories, stem if suffix.lower() in IMAGE_AND_LABEL_SUFFIXES else file_name


def _get_upload_name(name: str | Path) -> str:
    """Return the file name of `name` as Label Studio stores an upload, without the prefix and letter case."""
    file_name = str(name).replace("\\", "/").rstrip("/").rpartition("/")[2]
    file_name = unicodedata.normalize("NFC", unquote(file_name))
    return UNSAFE_CHARACTER_PATTERN.sub("", file_name.strip().replace(" ", "_")).casefold()


def get_match_key(name: str | Path) -> str:
    """Return a key that is equal for any two names that may refer to one image, to prefilter project images."""
    key = _get_upload_name(name).partition(".")[0]
    while prefix := UPLOAD_PREFIX_PATTERN.match(key):
        key = key[prefix.end() :]
    return key


def get_label_keys(labels: Iterable[FileLabel]) -> set[str]:
    """Return the match keys of all names that `labels` give their images."""
    return {get_match_key(name) for label in labels for name in (label.image, label.file, *label.aliases) if name}


def is_prediction_only(label: FileLabel) -> bool:
    return bool(label.predictions) and label.evidence is None


def _find_file_split(label: FileLabel) -> Split | None:
    return find_split_name(posixpath.dirname(label.location))


def _are_duplicate_files(first: FileLabel, second: FileLabel) -> bool:
    """Return whether two per-image label files have equal content, and are not in different splits."""
    if not (first.file and second.file) or len({_find_file_split(first), _find_file_split(second)} - {None}) > 1:
        return False
    return second == replace(
        first, location=second.location, file=second.file, read_embedded_image=second.read_embedded_image
    )


def _count_common_trailing_parts(first: PathParts, second: PathParts) -> int:
    for count, (first_part, second_part) in enumerate(zip(reversed(first), reversed(second), strict=False)):
        if first_part.casefold() != second_part.casefold():
            return count
    return min(len(first), len(second))


class _NameIndex:
    """Looks up images by name. `to_parts` normalises both the indexed names and the queries."""

    def __init__(
        self, files: Mapping[int, ImageFile], project_directory: Path, to_parts: Callable[[str], PathParts]
    ) -> None:
        self._to_parts = to_parts
        self._paths = {
            image_id: to_parts(posixpath.join(project_directory, file.path)) for image_id, file in files.items()
        }
        self._names = {image_id: to_parts(file.name) for image_id, file in files.items()}
        self._ids_by_path: dict[PathParts, list[int]] = defaultdict(list)
        self._ids_by_name: dict[PathParts, list[int]] = defaultdict(list)
        for image_id, name in self._names.items():
            self._ids_by_path[self._paths[image_id]].append(image_id)
            self._ids_by_name[name].append(image_id)
        self._ambiguous_ids: dict[PathParts, list[int]] = {}  # cached, as a list file may repeat such a name

    def add_alias(self, image_id: int, root: Path, name: str) -> None:
        """Also index the image under `name`, which is relative to `root`. Suffixes of `name` are not indexed."""
        for image_ids in (self._ids_by_path[self._to_parts(f"{root}/{name}")], self._ids_by_name[self._to_parts(name)]):
            if image_id not in image_ids:
                image_ids.append(image_id)

    @cached_property
    def _ids_by_suffix(self) -> dict[PathParts, list[int]]:
        """The ids by each casefolded suffix of their names. A whole name is also indexed after an empty part."""
        ids_by_suffix = defaultdict(list)
        for image_id, name in self._names.items():
            parts = ("", *map(str.casefold, name))
            for start in range(len(parts)):
                ids_by_suffix[parts[start:]].append(image_id)
        return ids_by_suffix

    def find_ids(self, name: str, search_directories: Sequence[Path | str]) -> list[int]:
        """Try `name` relative to each of `search_directories`, then as an exact name, then as a path suffix."""
        query = self._to_parts(name)
        if not query:
            return []
        image_ids = (
            self._find_in_directories([name], search_directories)
            or self._ids_by_name.get(query)
            or self._find_by_longest_suffix(query)
        )
        if not image_ids and PureWindowsPath(name).root:  # another computer's path, whose leading parts differ
            parts = split_path(name)
            tails = ("/".join(parts[start:]) for start in range(1, len(parts) - 1))
            return self._find_in_directories(tails, search_directories)
        return image_ids

    def _find_in_directories(self, names: Iterable[str], directories: Sequence[Path | str]) -> list[int]:
        paths = (self._to_parts(f"{directory}/{name}") for name in names for directory in directories)
        return next(filter(None, map(self._ids_by_path.get, paths)), [])

    def _find_by_longest_suffix(self, query: PathParts) -> list[int]:
        if query in self._ambiguous_ids:
            return self._ambiguous_ids[query]
        # One name must end with the whole of the other: b/1.jpg does not match a/1.jpg.
        parts = tuple(map(str.casefold, query))
        ids_by_length: dict[int, list[int]] = defaultdict(list)
        for key in (parts, *(("", *parts[start:]) for start in range(1, len(parts)))):
            for image_id in self._ids_by_suffix.get(key, ()):
                ids_by_length[_count_common_trailing_parts(query, self._paths[image_id])].append(image_id)
        image_ids = ids_by_length[max(ids_by_length)] if ids_by_length else []
        if len(image_ids) > 1:
            self._ambiguous_ids[query] = image_ids
        return image_ids


class ImageMatcher:
    """Matches labels to `files`. `image_directories` are searched first, and `root` is the dataset root."""

    def __init__(
        self,
        files: Mapping[int, ImageFile],
        project_directory: Path,
        root: Path,
        image_directories: list[Path],
        links: DirectoryLinks | None = None,
    ) -> None:
        self._links = links or DirectoryLinks()
        self._files = files
        self._project_directory = project_directory
        self._root = root
        self._image_directories = image_directories

    @cached_property
    def _name_index(self) -> _NameIndex:
        return self._build_index(split_path)

    @cached_property
    def _stem_index(self) -> _NameIndex:
        return self._build_index(_split_stem_path)

    def _build_index(self, to_parts: Callable[[str], PathParts]) -> _NameIndex:
        index = _NameIndex(self._files, self._project_directory, to_parts)
        for image_id, file in self._files.items():
            for alias in self._links.list_aliases(file.name):
                # An image of another dataset may have the same name.
                if split_path(self._project_directory / file.path) == split_path(self._root / file.name):
                    index.add_alias(image_id, self._root, alias)
        return index

    @cached_property
    def _ids_by_upload_name(self) -> dict[str, list[int]]:
        """The ids by the name that an upload to Label Studio would have, with and without the suffix."""
        ids_by_name = defaultdict(list)
        for image_id, file in self._files.items():
            upload_name = _get_upload_name(file.name)
            for key in {upload_name, posixpath.splitext(upload_name)[0]}:
                ids_by_name[key].append(image_id)
        return ids_by_name

    def find_by_stem(self, name: str, *directories: Path) -> list[int]:
        """Return the images that `name` matches if suffixes are ignored. `directories` are searched first."""
        return self._stem_index.find_ids(name, [*directories, *self._image_directories, self._root])

    def iterate_matches(self, file: LabelFile) -> Iterator[tuple[FileLabel, int | UserError | None]]:
        """Yield each label of `file` with its image's id, or None if it has none, or the error if it is ambiguous."""
        is_flat = len({label.file.parent for label in file.labels if label.file}) == 1
        file_directory = file.path.parent
        for label in file.labels:
            try:
                yield label, self._find_image(label, label.file.parent if label.file else file_directory, is_flat)
            except UserError as error:
                yield label, error

    def matches_any_image(self, file: LabelFile) -> bool:
        """Return whether a label of `file` names a project image, even if ambiguously."""
        return any(not isinstance(match, _OutsideRootError | None) for _, match in self.iterate_matches(file))

    def match_labels(self, file: LabelFile, report: Report, is_optional: bool = False) -> dict[int, FileLabel]:
        """Return the labels of `file` by image id, and list unmatched ones in `report`.

        Raise UserError if a name is ambiguous, if two different labels match one image, or if no label matches. With
        `is_optional`, such labels are only reported. Predictions yield to another label of the same image.
        """
        labels_by_id: dict[int, FileLabel] = {}
        for label, match in self.iterate_matches(file):
            if isinstance(match, int) and (other := labels_by_id.get(match)):
                if is_prediction_only(label) or is_prediction_only(other):
                    kept, skipped = (other, label) if is_prediction_only(label) else (label, other)
                    labels_by_id[match] = kept
                    report.notes[SUPERSEDED_NOTE].append(skipped.display_name)
                    continue
                if _are_duplicate_files(other, label):
                    labels_by_id[match], skipped = sorted((other, label), key=self._get_duplicate_rank)
                    report.notes[DUPLICATE_NOTE].append(skipped.location)
                    continue
                match = UserError(f"it names the same image as {other.location}; remove one of them")
            if isinstance(match, int):
                labels_by_id[match] = label
            elif match is None:
                report.notes[UNMATCHED_NOTE].append(label.display_name)
            elif is_optional:
                report.notes["Skipped the labels, because they match no single image"].append(label.display_name)
            else:
                raise file.create_error(label, match) from match
        if file.labels and not (labels_by_id or is_optional):
            raise UserError(
                f"none of the images in {file.name} is in the project (for example {file.labels[0].display_name!r});"
                " add the images first",
                IMAGES_HINT,
            )
        return labels_by_id

    def _get_duplicate_rank(self, label: FileLabel) -> tuple[bool, bool, int]:
        """Return a sort key that puts the original first: its path may give the split, and is usually shorter."""
        return not _find_file_split(label), not self._find_by_label_file(label.location), len(label.location)

    def _find_image(self, label: FileLabel, label_directory: Path, is_flat: bool) -> int | None:
        """Return the id of the label's image. `is_flat` means that all per-image label files share one directory."""
        # A label file's own name takes precedence: the name inside it may predate a rename.
        file_names = (label.location, *self._links.list_aliases(label.location)) if label.file else ()
        image_ids: list[int] = next(filter(None, map(self._find_by_label_file, file_names)), [])
        if len(image_ids) != 1:
            image_ids = self._find_by_name(label, label_directory) or image_ids
        if not image_ids and label.file and is_flat:  # labels and images are in two arbitrarily named directories
            image_ids = self._find_by_label_file(label.file.name)
        if not image_ids and not label.file and not posixpath.splitext(label.image)[1]:  # a name without a suffix
            image_ids = self.find_by_stem(label.image)
        image_ids = image_ids or self._find_upload_original(label)

        if len(image_ids) > 1:
            paths = " and ".join(self._files[image_id].path for image_id in image_ids[:2])
            raise UserError(f"the name is ambiguous: it matches {paths}; give more of its path", IMAGES_HINT)
        if not (image_ids or label.read_embedded_image) and self._escapes_root(label.image, label_directory):
            raise _OutsideRootError("the name leads outside the dataset directory", IMAGES_HINT)
        return image_ids[0] if image_ids else None

    def _find_by_label_file(self, name: str) -> list[int]:
        """Return the images of the label file `name`, which may include the image's suffix, as a.jpg.txt does."""
        if image_ids := self.find_by_stem(name):
            return image_ids
        image_name = posixpath.splitext(name)[0]
        suffix = posixpath.splitext(image_name)[1].lower()
        image_ids = self.find_by_stem(image_name) if suffix in SUFFIXES else []
        return [image_id for image_id in image_ids if self._files[image_id].name.lower().endswith(suffix)]

    def _find_upload_original(self, label: FileLabel) -> list[int]:
        """Return the images that Label Studio would have stored under one of the label's names."""
        for name in (label.image, *label.aliases, label.file.stem if label.file else ""):
            original_name, prefix_count = UPLOAD_PREFIX_PATTERN.subn("", _get_upload_name(name))
            if prefix_count and (image_ids := self._ids_by_upload_name.get(original_name)):
                return image_ids
        return []

    def _find_by_name(self, label: FileLabel, label_directory: Path) -> list[int]:
        search_directories: list[Path | str] = [*self._image_directories, label_directory, f"{label_directory}/images"]
        for name in (label.image, *label.aliases):
            if name and (image_ids := self._name_index.find_ids(name, search_directories)):
                return image_ids
        return []

    def _escapes_root(self, name: str, label_directory: Path) -> bool:
        root_parts = split_path(self._root)
        return ".." in split_path(name) and split_path(f"{label_directory}/{name}")[: len(root_parts)] != root_parts
