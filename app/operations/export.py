"""Export of a project, after boxing the submitted images that have no pseudo-labels yet.

torch is imported only if there is an image to box. The web process must call these functions through a job.
"""

from pathlib import Path

from app.common.progress import ProgressCallback, ignore_progress
from app.formats.base.items import ExportOptions
from app.formats.exporter.pipeline import check_target
from app.formats.exporter.summary import ExportSummary
from app.project.export import write_dataset
from db.catalog import classes, images
from db.predictions.unboxed import is_boxable_without_model, list_unboxed_ids
from db.store import Store
from detector.data.errors import UserError


def box_and_export(
    store: Store, options: ExportOptions, target: Path, progress: ProgressCallback = ignore_progress
) -> ExportSummary:
    """Export to `target`. If boxing fails, the images without boxes are excluded, and the summary says why."""
    check_target(target, options)
    boxing_error = box_missing_images(store, progress) if options.includes_pseudo_labels else ""
    return write_dataset(store, options, target, progress, boxing_error)


def box_missing_images(store: Store, progress: ProgressCallback) -> str:
    """Store the missing pseudo-labels of submitted images. Return why that failed, or "" if it did not."""
    image_ids = _list_boxable_ids(store)
    if not image_ids:
        return ""
    progress("Loading the model", 0, len(image_ids))
    from app.operations.boxing import box_images

    try:
        box_images(store, image_ids, progress)
    except UserError as error:
        return f"boxing failed: {error}"
    return ""


def _list_boxable_ids(store: Store) -> list[int]:
    has_model = store.latest_model.exists()
    with store.read_transaction() as session:
        class_ids = classes.get_names(session).keys()
        return [
            record.id
            for chunk in images.split_into_chunks(list_unboxed_ids(session))
            for record in images.get_records(session, chunk)
            if record.label and (has_model or is_boxable_without_model(record.label, class_ids))
            if (store.directory / record.file.path).exists()
        ]
