"""Import of images, label files, dataset directories and zips. An invalid label file changes nothing."""

import random
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

from app.common.report import Report, format_count
from app.formats.base.directory_links import DirectoryLinks
from app.formats.base.image_content import is_image
from app.formats.base.reader import SourceDataset
from app.formats.importer import discovery, embedded_images, journal
from app.formats.importer.format_detection import FORMAT_NAMES, find_dataset_root, read_label_files
from app.formats.importer.journal import ImportJob
from app.formats.importer.label_writer import Replacement
from app.formats.importer.original_index import OriginalIndex
from app.formats.importer.transaction import ImportOptions, ImportTransaction, ReplacementRefusedError
from db import settings
from db.catalog import classes, images
from db.catalog.images import ImageFile
from db.labelling.imports import ImportOrigin
from db.store import Store
from detector.data.errors import UserError

__all__ = ["ImportOptions", "import_path", "import_uploads", "resume_imports", "try_import"]

# An import of more images than this, without labels, is committed in batches so that labelling can start early.
STREAMING_THRESHOLD = 200
FIRST_BATCH_SECONDS = 0.1
BATCH_SECONDS = 1.0
NOTICE_SECONDS = 3600
MAX_REASONS = 3  # report lines in the error of an import that finds nothing


def import_path(store: Store, path: Path, options: ImportOptions) -> Report:
    """Import a directory or a file in place, or extract a zip into the project and import that."""
    path = path.expanduser().resolve()
    if not path.exists():
        raise UserError(f"{path} does not exist")
    if _is_zip(path) and path.is_file():
        return import_uploads(store, [path], options)
    job = ImportJob.from_options(path.name, path, path.is_file(), options)
    with journal.get_import_lock(store), journal.record_job(store, job):
        return _run_job(store, job, options)


def import_uploads(store: Store, uploads: Sequence[Path], options: ImportOptions) -> Report:
    """Copy `uploads` into the project and import them. Only the images that the project then uses are kept."""
    store.uploads.mkdir(exist_ok=True)
    with journal.get_import_lock(store):
        directory = Path(tempfile.mkdtemp(prefix="upload-", dir=store.uploads))
        is_strict = not any(map(_is_zip, uploads))
        job = replace(ImportJob.from_options(uploads[0].name, directory, is_strict, options), is_upload=True)
        try:
            # An interrupted extraction cannot resume. It is recorded so that its files are deleted.
            with journal.record_job(store, replace(job, is_unpacking=True)):
                _copy_uploads(uploads, directory)
            with journal.record_job(store, job):
                return _run_job(store, job, options)
        finally:
            _delete_unused_files(store, directory)


def try_import[Source](
    run_import: Callable[[Store, Source, ImportOptions], Report], store: Store, source: Source, options: ImportOptions
) -> Report | Replacement:
    """Return the report of `run_import` or, if it is refused for that reason, what it would replace."""
    try:
        return run_import(store, source, options)
    except ReplacementRefusedError as error:
        return error.replacement


def resume_imports(store: Store) -> None:
    """Complete the imports whose process was killed, and post a notice with each result."""
    with journal.get_import_lock(store):
        for journal_path, job in journal.list_interrupted_jobs(store):
            hint = f" If it never ends, delete {journal_path.name} in the project directory." if job.attempts else ""
            _post_notice(store, f"The import of {job.title} was interrupted, and is being resumed.{hint}")
            try:
                if job.is_unpacking:
                    raise UserError("import it again")
                with journal.record_job(store, replace(job, attempts=job.attempts + 1), journal_path):
                    _run_job(store, job, job.options)
                outcome = "has now been completed"
            except (UserError, OSError) as error:
                outcome = f"could not be completed: {error}"
            if job.is_upload and job.path.parent == store.uploads:
                _delete_unused_files(store, job.path)
            journal_path.unlink(missing_ok=True)
            _post_notice(store, f"The import of {job.title} was interrupted, and {outcome}.")


def _is_zip(path: Path) -> bool:
    return path.suffix.lower() == ".zip"


def _post_notice(store: Store, text: str) -> None:
    with store.write_transaction() as session:
        settings.write_setting(session, settings.Notice(text=text, until=time.time() + NOTICE_SECONDS))


def _copy_uploads(uploads: Sequence[Path], directory: Path) -> None:
    """Copy files and extract zips into `directory`. A repeated file name goes in a numbered subdirectory."""
    for index, upload in enumerate(uploads):
        if _is_zip(upload):
            discovery.extract_zip(upload, directory / upload.stem if len(uploads) > 1 else directory)
            continue
        target = directory / upload.name
        if target.exists():
            target = directory / str(index) / upload.name
        target.parent.mkdir(exist_ok=True)
        shutil.copyfile(upload, target)


def _delete_unused_files(store: Store, directory: Path) -> None:
    """Delete the files under `directory` that are not project images, and the directories that become empty."""
    paths = [*sorted(directory.rglob("*"), key=str, reverse=True), directory]  # children before their parents
    with store.read_transaction() as session:
        used_paths = images.find_used_paths(session, list(map(store.to_stored_path, paths)))
    for path in paths:
        if path.is_file() and store.to_stored_path(path) not in used_paths:
            path.unlink()
        elif path.is_dir() and not any(path.iterdir()):
            path.rmdir()


def _run_job(store: Store, job: ImportJob, options: ImportOptions) -> Report:
    dataset = _read_dataset(store, job)
    paths_by_root = _list_image_paths(job, dataset)
    embedded_directory = store.uploads / f"embedded-{job.id}"
    try:
        if paths := embedded_images.extract_missing_images(store, dataset, paths_by_root, embedded_directory):
            paths_by_root[embedded_directory] = paths
        return _import_dataset(store, job, options, dataset, paths_by_root)
    finally:
        if embedded_directory.exists():
            _delete_unused_files(store, embedded_directory)


def _import_dataset(
    store: Store, job: ImportJob, options: ImportOptions, dataset: SourceDataset, paths_by_root: dict[Path, list[Path]]
) -> Report:
    report = dataset.report
    image_directories = [job.images] if job.images else []
    image_count = sum(map(len, paths_by_root.values()))
    is_streaming = image_count > STREAMING_THRESHOLD and not dataset.label_files and not options.is_dry_run
    if is_streaming:
        # The validation set may be sampled before the import ends, so early batches must be representative.
        for paths in paths_by_root.values():
            random.Random(0).shuffle(paths)

    transaction = ImportTransaction(
        store, dataset, image_directories, options, ImportOrigin(job.id, job.title, options.author)
    )
    with store.read_transaction() as session:
        original_index = OriginalIndex(session, store.directory, chain.from_iterable(paths_by_root.values()))
    files = chain.from_iterable(
        discovery.inspect_project_images(store, paths, root, report, options.progress)
        for root, paths in paths_by_root.items()
    )
    for batch in _batch_by_time(files) if is_streaming else [list(files)]:
        transaction.import_batch(batch, original_index)

    if options.is_dry_run:
        report.messages.append("Dry run: nothing was changed. The import would report:")
    if image_count or image_directories:
        report.messages.append(f"Added {format_count(report.added_count, 'image')}.")
    report.messages += transaction.describe_result()
    return report


def _read_dataset(store: Store, job: ImportJob) -> SourceDataset:
    report, links = Report(), DirectoryLinks()
    if job.path.is_dir():
        paths = discovery.list_files(job.path, report, links)
        dataset = SourceDataset(job.path, paths, job.is_strict, report, links=links)
    elif root := find_dataset_root(job.path):
        paths = discovery.list_files(root, report, links)
        dataset = SourceDataset(root, paths, False, report, config_path=job.path, links=links)
    else:
        dataset = SourceDataset(job.path.parent, [job.path], job.is_strict, report)
    with store.read_transaction() as session:
        dataset.project_class_names = list(classes.get_names(session).values())
    read_label_files(dataset)
    return dataset


def _list_image_paths(job: ImportJob, dataset: SourceDataset) -> dict[Path, list[Path]]:
    """Return the image files to import, by the directory that their names are relative to."""
    paths = [
        path for path in dataset.paths if is_image(path) and not any(map(path.is_relative_to, dataset.mask_directories))
    ]
    if not paths and not dataset.label_files:
        reasons = [*dataset.report.format_lines()[:MAX_REASONS], f"the formats are {', '.join(FORMAT_NAMES)}"]
        raise UserError(f"found no images and no labels in {job.title}; {'; '.join(reasons)}")
    paths_by_root = {dataset.root: paths}
    if directory := job.images:
        if not directory.is_dir():
            raise UserError(f"{directory} is not a directory")
        all_paths = [*paths_by_root.get(directory, []), *discovery.list_images(directory, dataset.report)]
        paths_by_root[directory] = list(dict.fromkeys(all_paths))
    return paths_by_root


def _batch_by_time(files: Iterable[ImageFile]) -> Iterator[list[ImageFile]]:
    """Yield the files produced in the first FIRST_BATCH_SECONDS, and then in each BATCH_SECONDS."""
    batch = []
    deadline = time.monotonic() + FIRST_BATCH_SECONDS
    for file in files:
        batch.append(file)
        if time.monotonic() > deadline:
            yield batch
            batch = []
            deadline = time.monotonic() + BATCH_SECONDS
    yield batch
