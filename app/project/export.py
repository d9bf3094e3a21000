"""Export of a project as a dataset, with the model's accuracy on the dataset card."""

from pathlib import Path

from app.common.progress import ProgressCallback, ignore_progress
from app.formats.base.items import ExportOptions
from app.formats.exporter.dataset_card import ModelScore
from app.formats.exporter.pipeline import write_snapshot
from app.formats.exporter.summary import ExportSummary
from app.project.status import get_accuracy
from db.store import Session, Store


def write_dataset(
    store: Store,
    options: ExportOptions,
    target: Path,
    progress: ProgressCallback = ignore_progress,
    boxing_error: str = "",
) -> ExportSummary:
    """Export the stored labels and pseudo-labels to `target`, as `write_snapshot` describes."""
    return write_snapshot(store, options, target, _get_model_score, progress, boxing_error)


def _get_model_score(session: Session) -> ModelScore | None:
    accuracy = get_accuracy(session)
    if not accuracy.points:
        return None
    latest = accuracy.points[-1]
    ap_by_class = {class_accuracy.id: class_accuracy.ap for class_accuracy in accuracy.classes}
    return ModelScore(latest.ap, latest.ap_low, latest.ap_high, latest.ap50, latest.validation_images, ap_by_class)
