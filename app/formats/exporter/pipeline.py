"""Atomic export of one snapshot of a project, streamed image by image."""

import zipfile
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path

from app.common.files import refuse_lossy_overwrite, require_empty_directory
from app.common.progress import ProgressCallback
from app.formats.base.image_content import make_suffix_portable, prepare_for_export
from app.formats.base.items import ExportOptions, Format
from app.formats.base.sinks import DirectorySink, Sink, ZipSink
from app.formats.exporter.dataset_card import ModelScore, render_dataset_card
from app.formats.exporter.image_names import allocate_name
from app.formats.exporter.snapshot import Snapshot
from app.formats.exporter.summary import ExportSummary
from app.formats.writers.registry import WRITERS
from db.catalog import images
from db.core.disk_set import DiskSet
from db.metrics import costs
from db.metrics.quality import estimate_label_quality
from db.store import Session, Store
from detector.data import images as decoder
from detector.data.errors import UserError
from detector.data.files import atomic_write

LABELS_ONLY_SUFFIXES = {
    name: writer.labels_only_suffix for name, writer in WRITERS.items() if writer.labels_only_suffix
}


def includes_images(target: Path, dataset_format: Format) -> bool:
    """Return whether `target` names a dataset rather than a label file. Raise UserError for a mismatched suffix."""
    suffix = target.suffix.lower()
    if suffix not in LABELS_ONLY_SUFFIXES.values():
        return True
    if suffix != LABELS_ONLY_SUFFIXES.get(dataset_format):
        raise UserError(f"{dataset_format.upper()} cannot be written as {suffix}; use a .zip or a new directory")
    return False


def _is_zip(target: Path) -> bool:
    return target.suffix.lower() == ".zip"


def check_target(target: Path, options: ExportOptions) -> None:
    """Raise UserError if the export would write into a directory that is not empty."""
    if options.with_images and not _is_zip(target):
        require_empty_directory(target)


def write_snapshot(
    store: Store,
    options: ExportOptions,
    target: Path,
    get_model_score: Callable[[Session], ModelScore | None],
    progress: ProgressCallback,
    boxing_error: str = "",
) -> ExportSummary:
    """Export to `target`: a label file or, with images, a .zip or a directory.

    `get_model_score` supplies the dataset card's accuracy, in the snapshot's transaction. Raise UserError without
    changing `target` if there is no image to export, or if `target` exists and an image is unreadable.
    `boxing_error` says why some weakly labelled images have no pseudo-labels.
    """
    check_target(target, options)
    with store.read_transaction() as session, atomic_write(target.resolve()) as partial_path, ExitStack() as stack:
        snapshot = Snapshot(session, store.directory, options, boxing_error)
        writer = snapshot.writer
        summary = snapshot.summary
        sink: Sink = DirectorySink(partial_path)
        if not options.with_images:
            write_item = stack.enter_context(writer.open_label_file(stack.enter_context(partial_path.open("wb"))))
        else:
            if _is_zip(target):
                archive = stack.enter_context(zipfile.ZipFile(partial_path, "w", zipfile.ZIP_DEFLATED, compresslevel=1))
                sink = ZipSink(archive, scratch_directory=partial_path.parent)
            write_item = stack.enter_context(writer.open_dataset(sink))

        used_names = stack.enter_context(closing(DiskSet()))
        total = images.count_images(session)
        for completed, item in enumerate(snapshot.iterate_items(), 1):
            if not options.with_images:
                item.name = allocate_name(item.name, writer, used_names)
            else:
                try:
                    content = prepare_for_export(decoder.read_verified(item.path, item.digest), options.keep_metadata)
                except decoder.UnreadableImageError as error:
                    summary.add_unreadable(str(error))
                    continue
                item.name = allocate_name(make_suffix_portable(item.name, content), writer, used_names)
                sink.write_file(writer.get_image_path(item), content, compress=False)
            write_item(item)
            summary.add_item(item)
            progress("Exporting", completed + round(sum(summary.excluded_counts.values())), total)

        if not summary.images:
            raise UserError(" ".join(["there is no image to export.", *summary.describe_exclusions()]).rstrip("."))
        refuse_lossy_overwrite(target, round(summary.unreadable_count))
        if options.with_images:
            card = render_dataset_card(
                snapshot, costs.get_time_by_kind(session), get_model_score(session), estimate_label_quality(session)
            )
            sink.write_file("README.md", card)
    return summary
