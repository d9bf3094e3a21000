"""Recovery of project images whose files have moved or changed."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from app.common.progress import ProgressCallback, ignore_progress
from app.common.report import Report, format_count
from app.formats.importer import discovery
from db.catalog import images
from db.catalog.images import ImageFile
from db.core.batch_writer import BatchWriter
from db.store import Session, Store
from detector.data import images as decoder
from detector.data.errors import UserError


def relink_images(store: Store, directory: Path, progress: ProgressCallback = ignore_progress) -> Report:
    """Point each missing or unreadable image at a file in `directory` with its digest, preferring the same name."""
    directory = directory.expanduser().resolve()
    if not directory.is_dir():
        raise UserError(f"{directory} is not a directory")
    with store.read_transaction() as session:
        missing_files = {
            image_id: file
            for image_id, file in images.iterate_files(session)
            if not (store.directory / file.path).exists()
        }
        missing_files.update(images.iterate_unreadable_files(session))
        if not missing_files:
            return Report(["No image is missing."])
        paths = discovery.list_images(directory)
        used_paths = images.find_used_paths(session, list(map(store.to_stored_path, paths)))
    unused_paths = [path for path in paths if store.to_stored_path(path) not in used_paths]
    candidates_by_digest: dict[str, list[ImageFile]] = defaultdict(list)
    for file in discovery.inspect_project_images(store, unused_paths, directory, Report(), progress):
        candidates_by_digest[file.digest].append(file)

    report = Report()
    new_paths = []
    for image_id, file in missing_files.items():
        if candidates := candidates_by_digest[file.digest]:
            best = max(candidates, key=lambda candidate: Path(candidate.name).name == Path(file.name).name)
            candidates.remove(best)
            new_paths.append((image_id, best.path))
        else:
            report.notes["Still missing, because no file there has its content"].append(file.name)
    BatchWriter(store).write_batches(new_paths, lambda session, batch: images.update_paths(session, dict(batch)))
    report.messages.append(f"Relinked {format_count(len(new_paths), 'image')}.")
    return report


def accept_changed_images(store: Store, directory: Path, progress: ProgressCallback = ignore_progress) -> Report:
    """Update the digests of changed images under `directory`, keeping their labels. A resized image is refused."""
    directory = directory.expanduser().resolve()
    report = Report()
    new_digests = []
    with store.read_transaction() as session:
        total = images.count_images(session)
        for completed, (image_id, file) in enumerate(images.iterate_files(session), 1):
            progress("Checking images", completed, total)
            path = store.directory / file.path
            if not (path.is_relative_to(directory) and path.is_file()):
                continue
            digest = decoder.compute_digest(path)
            if digest == file.digest:
                continue
            try:
                image_info = decoder.inspect_image(path, verify=True)
                if (image_info.width, image_info.height) != (file.width, file.height):
                    raise decoder.UnreadableImageError("its size has changed, so its labels would not fit")
                new_digests.append((image_id, digest))
            except decoder.UnreadableImageError as error:
                report.notes[f"Not accepted, because {error}"].append(file.name)

    def update_digests(session: Session, batch: Sequence[tuple[int, str]]) -> None:
        for image_id, digest in batch:
            images.update_digest(session, image_id, digest)

    BatchWriter(store).write_batches(new_digests, update_digests)
    report.messages.append(f"Accepted {format_count(len(new_digests), 'changed image')}.")
    return report
