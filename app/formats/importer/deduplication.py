"""Separation of an import's new images from those that the project already has."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from app.common.report import Report
from app.formats.importer.original_index import OriginalIndex
from db.catalog import images
from db.catalog.images import ImageFile
from db.store import Session

CHANGED_NOTE = "Skipped, because the file has changed since it was first imported"
DUPLICATE_NOTE = "Added, though it is a copy of another image; the two stay in one split"
RELINKED_NOTE = "Relinked, because its file has moved"


def deduplicate_images(
    session: Session, project_directory: Path, files: Sequence[ImageFile], index: OriginalIndex, report: Report
) -> tuple[dict[int, ImageFile], dict[int, str]]:
    """Return `files` by image id, with negative provisional ids for new ones, and the new paths of moved images.

    A file matches a project image by its path, by its name and content together, or as an exported copy.
    """
    known_files: dict[int, ImageFile] = {}
    for chunk in images.split_into_chunks(files):
        known_files.update(images.find_by_path_or_digest(session, chunk))
    ids_by_path = {file.path: image_id for image_id, file in known_files.items()}
    ids_by_name_and_digest = {(file.name, file.digest): image_id for image_id, file in known_files.items()}
    names_by_digest = {file.digest: file.name for file in known_files.values()}
    matched_ids = {ids_by_path.get(file.path) or ids_by_name_and_digest.get((file.name, file.digest)) for file in files}

    files_by_id = {}
    new_paths = {}
    for number, file in enumerate(files, 1):
        if image_id := ids_by_path.get(file.path):
            if known_files[image_id].digest != file.digest:
                report.notes[CHANGED_NOTE].append(file.name)
        elif image_id := ids_by_name_and_digest.get((file.name, file.digest)):
            if not (project_directory / known_files[image_id].path).exists():
                known_files[image_id] = file
                new_paths[image_id] = file.path
                report.notes[RELINKED_NOTE].append(file.name)
        elif match := next((pair for pair in index.find_originals(file) if pair[0] not in matched_ids), None):
            image_id, original = match
            matched_ids.add(image_id)
            # The dataset's labels use the exported name, and the project's splits use the original digest.
            known_files[image_id] = replace(file, digest=original.digest)
            if file.digest == original.digest and not (project_directory / original.path).exists():
                new_paths[image_id] = file.path
                report.notes[RELINKED_NOTE].append(file.name)
        else:
            if file.digest in names_by_digest:
                report.notes[DUPLICATE_NOTE].append(f"{file.name} = {names_by_digest[file.digest]}")
            names_by_digest.setdefault(file.digest, file.name)
            image_id = -number
            ids_by_path[file.path] = ids_by_name_and_digest[file.name, file.digest] = image_id
            known_files[image_id] = file
        files_by_id[image_id] = known_files[image_id]
    return files_by_id, new_paths
