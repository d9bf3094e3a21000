"""Listing and validation of image files, and extraction of uploaded zips."""

import os
import shutil
import unicodedata
import zipfile
import zlib
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import batched, chain
from pathlib import Path, PurePosixPath, PureWindowsPath

from app.common.progress import ProgressCallback
from app.common.report import Report
from app.formats.base.directory_links import DirectoryLinks
from app.formats.base.image_content import UNSUPPORTED_IMAGE_SUFFIXES, is_image
from db.catalog.images import ImageFile
from db.store import Store, is_project, is_project_file
from detector.data import images
from detector.data.errors import UserError

MAX_ZIP_ENTRIES = 1_000_000
MAX_ZIP_RATIO = 200  # extracted size over archive size
MIN_BYTES_FOR_RATIO_LIMIT = 100 << 20
MAX_INSPECTION_THREADS = 8
INSPECTION_BATCH_SIZE = 64
ZIP_UTF8_FLAG = 0x800


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def list_files(directory: Path, report: Report | None = None, links: DirectoryLinks | None = None) -> list[Path]:
    """Return the files under `directory` in a stable order, except hidden ones. List what is skipped in `report`.

    A symbolic link to a directory is followed unless its target contains `directory`. If the target is listed already,
    the link is only added to `links`.
    """
    notes = (report or Report()).notes
    paths = []
    real_root = directory.resolve()
    paths_by_id: dict[tuple[int, int | Path], Path] = {}
    pending = deque([directory])  # links go last, so that a directory is listed under its own name if it has one

    def skip(path: Path, reason: str) -> None:
        notes[f"Skipped, because {reason}"].append(_get_printable_name(path, directory))

    while pending:
        parent = pending.popleft()
        try:
            status = parent.stat()
            listed_path = paths_by_id.setdefault((status.st_dev, status.st_ino or parent.resolve()), parent)
            if listed_path != parent:
                link_name, target_name = (_get_printable_name(path, directory) for path in (parent, listed_path))
                notes["Read a linked directory once, under its other name"].append(f"{link_name} = {target_name}")
                if links:
                    links.add_link(link_name, target_name)
                continue
            with os.scandir(parent) as iterator:
                entries = sorted(iterator, key=lambda entry: entry.name)
        except OSError as error:
            skip(parent, f"the directory cannot be read ({error.strerror})")
            continue
        is_project_root = parent == directory and is_project(directory)  # a project kept beside its images
        for entry in entries:
            if _is_hidden(entry.name) or (is_project_root and is_project_file(entry.name)):
                continue
            path = parent / entry.name
            try:
                if entry.is_file():
                    paths.append(path)
                elif not entry.is_dir():
                    skip(path, "it is a broken link or a special file")
                elif is_project(path):
                    skip(path, "it is an omnilabel project")
                elif not entry.is_symlink():
                    pending.appendleft(path)
                elif real_root.is_relative_to(path.resolve()):
                    skip(path, "it links to a directory that contains the dataset")
                else:
                    pending.append(path)
            except OSError as error:
                skip(path, f"it cannot be read ({error.strerror})")
    return sorted(paths, key=lambda path: path.parts)


def list_images(directory: Path, report: Report | None = None) -> list[Path]:
    return list(filter(is_image, list_files(directory, report)))


def get_image_name(path: Path, root: Path) -> str:
    """Return `path` relative to `root` in NFC: macOS decomposes accented characters, and label files do not."""
    return unicodedata.normalize("NFC", path.relative_to(root).as_posix())


def _get_printable_name(path: Path, root: Path) -> str:
    return get_image_name(path, root).encode(errors="replace").decode()


def _inspect_image(path: Path, root: Path) -> tuple[ImageFile, bool] | str:
    """Return the image's record and whether it has further frames, or the reason why it cannot be used."""
    if path.suffix.lower() in UNSUPPORTED_IMAGE_SUFFIXES:
        return f"its format is not one of {', '.join(images.FORMATS)}"
    if not str(path).isprintable() and str(path) != str(path).encode(errors="replace").decode():
        return "its name is not valid UTF-8"
    try:
        image_info = images.inspect_image(path, verify=True)
    except images.UnreadableImageError as error:
        return str(error)
    digest = images.compute_digest(path)
    file = ImageFile(get_image_name(path, root), str(path), digest, image_info.width, image_info.height)
    return file, image_info.has_more_frames


def inspect_images(
    paths: Sequence[Path], root: Path, report: Report, progress: ProgressCallback
) -> Iterator[ImageFile]:
    """Yield the record of each usable image, in order, and list the others in `report`."""
    with ThreadPoolExecutor(min(MAX_INSPECTION_THREADS, os.cpu_count() or 1)) as pool:
        inspect = partial(_inspect_image, root=root)
        batches = batched(paths, INSPECTION_BATCH_SIZE, strict=False)
        results = chain.from_iterable(pool.map(inspect, batch) for batch in batches)
        for completed, (path, result) in enumerate(zip(paths, results, strict=True), 1):
            progress("Checking images", completed, len(paths))
            if isinstance(result, str):
                report.notes[f"Skipped, because {result}"].append(_get_printable_name(path, root))
                continue
            file, has_more_frames = result
            if has_more_frames:
                report.notes["Skipped all pages or frames after the first"].append(file.name)
            yield file


def inspect_project_images(
    store: Store, paths: Sequence[Path], root: Path, report: Report, progress: ProgressCallback
) -> Iterator[ImageFile]:
    """Like `inspect_images`, with each path in the form that `store` records."""
    for file in inspect_images(paths, root, report, progress):
        yield replace(file, path=store.to_stored_path(Path(file.path)))


def _decode_member_name(member: zipfile.ZipInfo) -> str:
    """Some archivers write UTF-8 without its flag, and zipfile then decodes the name as code page 437."""
    if not member.flag_bits & ZIP_UTF8_FLAG:
        with suppress(UnicodeError):
            return member.filename.encode("cp437").decode()
    return member.filename


def extract_zip(archive_path: Path, directory: Path) -> None:
    """Extract into `directory`. Raise UserError if the zip is corrupt or too large, or has a path outside it.

    A symbolic link becomes a regular file that holds its target's name, so an archive cannot reach other files.
    """
    name = archive_path.name
    try:
        with zipfile.ZipFile(archive_path) as archive:
            members = archive.infolist()
            extracted_bytes = sum(member.file_size for member in members)
            if len(members) > MAX_ZIP_ENTRIES:
                raise UserError(f"{name} has {len(members):,} entries, more than the limit of {MAX_ZIP_ENTRIES:,}")
            if extracted_bytes > max(MAX_ZIP_RATIO * archive_path.stat().st_size, MIN_BYTES_FOR_RATIO_LIMIT):
                raise UserError(f"{name} extracts to more than the limit of {MAX_ZIP_RATIO} times its size")
            if extracted_bytes > shutil.disk_usage(directory.parent).free:
                raise UserError(f"{name} extracts to {extracted_bytes >> 20:,} MiB, more than the free disk space")
            for member in members:
                member_path = PureWindowsPath(_decode_member_name(member))  # accepts both separators
                if member_path.anchor or ".." in member_path.parts:
                    raise UserError(f"{name} has an entry outside its root directory: {member.filename!r}")
                member.filename = str(PurePosixPath(*member_path.parts)) + ("/" if member.is_dir() else "")
            archive.extractall(directory, members)
    except (zipfile.BadZipFile, zlib.error, RuntimeError, EOFError) as error:
        raise UserError(f"{name} cannot be extracted: {error}") from error
