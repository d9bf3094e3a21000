"""Copying of a project: backups, migration to PostgreSQL, and reuse of its model by another project."""

import shutil
from contextlib import suppress
from pathlib import Path

from app.common.files import require_empty_directory
from app.common.progress import ProgressCallback, ignore_progress
from app.common.report import Report, format_count
from db import settings
from db.catalog import classes, images
from db.core import engines, transfer
from db.store import Store
from detector.data.errors import UserError
from detector.data.files import atomic_write

COPIED_IMAGES_DIRECTORY = "images/copied"


def back_up_project(
    store: Store, target: Path, with_linked_images: bool, progress: ProgressCallback = ignore_progress
) -> Report:
    """Copy the project, without its cache, to the directory `target`. The copy always uses SQLite.

    It is safe while users label and the worker trains. `with_linked_images` also copies images outside the project.
    """
    target = target.resolve()
    require_empty_directory(target)
    with atomic_write(target) as directory:
        backup = transfer.copy_to_sqlite(store, directory, progress)
        try:
            backup.checkpoints.mkdir()
            for checkpoint in store.checkpoints.glob("*.pt"):
                with suppress(FileNotFoundError):  # the worker has just replaced this curve point's checkpoint
                    shutil.copyfile(checkpoint, backup.checkpoints / checkpoint.name)
            report = Report()
            copied_count, total = _copy_images(store, backup, with_linked_images, report, progress)
            with backup.write_transaction() as session:  # the backup has no running worker
                worker_state = settings.read_setting(session, settings.WorkerState)
                settings.write_setting(session, worker_state.model_copy(update={"heartbeat": 0}))
        finally:
            backup.engine.dispose()
    image_count = format_count(total, "image")
    report.messages.append(f"Copied the project, with {copied_count:,} of its {image_count}, to {target}.")
    return report


def _copy_images(
    store: Store, backup: Store, with_linked_images: bool, report: Report, progress: ProgressCallback
) -> tuple[int, int]:
    """Copy the image files that `backup` lists. Return the number copied and the total."""
    copied_count = 0
    with backup.read_transaction() as read_session, backup.write_transaction() as write_session:
        total = images.count_images(read_session)
        for completed, (image_id, file) in enumerate(images.iterate_files(read_session), 1):
            progress("Copying images", completed, total)
            is_linked = Path(file.path).is_absolute()
            if is_linked and not with_linked_images:
                continue
            path = f"{COPIED_IMAGES_DIRECTORY}/{image_id}{Path(file.path).suffix}" if is_linked else file.path
            (backup.directory / path).parent.mkdir(parents=True, exist_ok=True)
            try:
                shutil.copyfile(store.directory / file.path, backup.directory / path)
            except FileNotFoundError:
                report.notes["Only the labels were copied, because the image is missing"].append(file.name)
                continue
            if is_linked:
                images.update_paths(write_session, {image_id: path})
            copied_count += 1
    if with_linked_images and total and not copied_count:
        raise UserError("every image file is missing; relink them first", "--no-images copies only the labels")
    return copied_count, total


def move_to_postgresql(store: Store, database_url: str, progress: ProgressCallback = ignore_progress) -> Report:
    url = engines.parse_postgresql_url(database_url)
    transfer.move_to_postgresql(store, url, progress)
    messages = [f"Moved the project to the database {url.database}. If the app or a worker is running, restart it."]
    if url.password or "password" in url.query:
        messages.append("The password was not stored: put it in PGPASSWORD or ~/.pgpass on each machine.")
    return Report(messages)


def set_source_checkpoint(store: Store, source_store: Store) -> Report:
    """Make training in `store` start from the model of `source_store`. Classes are matched by name."""
    if store.latest_model.exists():
        raise UserError(
            f"{store.directory} already has a model; stop its worker and delete checkpoints/latest.pt first"
        )
    if not source_store.latest_model.exists():
        raise UserError(f"{source_store.directory} has no model yet")
    with source_store.read_transaction() as source_session, store.read_transaction() as session:
        recipe = settings.read_setting(source_session, settings.ModelSettings).recipe
        source_names = classes.get_names(source_session)
        shared_images = [
            file.name for _, file in images.iterate_files(session) if images.has_digest(source_session, file.digest)
        ]
    with store.write_transaction() as session, atomic_write(store.source_checkpoint) as partial_path:
        shutil.copyfile(source_store.latest_model, partial_path)
        settings.write_setting(session, settings.SourceCheckpoint(class_names=source_names))
        model_settings = settings.read_setting(session, settings.ModelSettings)
        settings.write_setting(session, model_settings.model_copy(update={"recipe": recipe}))
        if not classes.get_max_id(session):
            classes.declare_classes(session, source_names.values())
        names = {classes.normalize_name(name) for name in classes.get_names(session).values()}
    shared_count = len(names.intersection(map(classes.normalize_name, source_names.values())))
    report = Report(
        [f"Training will start from that model, which knows {shared_count} of the {len(names)} classes here."]
    )
    if shared_images:
        report.notes["That model may have trained on these images, which would inflate the mAP here"] = shared_images
    return report
