"""Writes the teacher's output to the store: pseudo-labels, disagreements with labels, and points of the curves."""

import time
from collections.abc import Callable, Sequence
from typing import Protocol

from app.worker.status import StatusReporter
from app.worker.tasks.curve_evaluator import CurveEvaluator
from app.worker.unreadable_images import UnreadableImageGuard
from db.catalog import images
from db.core.batch_writer import BatchWriter
from db.labelling import labels
from db.metrics import quality, quality_curve
from db.predictions import disagreements, pseudo_labels
from db.store import Session, Store
from detector.data.labels import Detection
from detector.data.matching import Disagreement, find_disagreements
from detector.training.trainer import Trainer

BATCH_SIZE = 8  # images per transaction
MIN_BATCH_SIZE = 2  # when there is no time budget, since one new click can take half a second
QUERY_LIMIT = 32 * BATCH_SIZE
# Training labels are inspected only from this step, because an earlier model would disagree with all of them.
FIRST_INSPECTION_STEP = 600

type Inspection = tuple[images.ImageRecord, list[Disagreement]]


class TrainerProvider(Protocol):
    """The publisher's view of a training session."""

    @property
    def trainer(self) -> Trainer: ...

    @property
    def label_revision(self) -> int: ...

    def sync_labels(self) -> None:
        """Apply new labels and classes, which may replace `trainer`."""


class Publisher:
    """Methods that take `seconds` run for about that long, but process at least one batch.

    They return False if nothing was out of date.
    """

    def __init__(
        self,
        store: Store,
        status: StatusReporter,
        provider: TrainerProvider,
        skip_unreadable_images: UnreadableImageGuard,
    ) -> None:
        self._store = store
        self._status = status
        self._provider = provider
        self._skip_unreadable_images = skip_unreadable_images
        self._curve = CurveEvaluator(store, skip_unreadable_images, self._save_disagreements)
        self._quality_version: tuple[int, float] | None = None  # the change sequence and the time of publication
        self._recorded_quality: tuple[quality.LabelQuality, int] | None = None  # with its label revision

    @property
    def _steps(self) -> int:
        return self._provider.trainer.steps

    def publish_model(self, seconds: float) -> None:
        """Evaluate the current model, and refresh the pseudo-labels that matter most."""
        self.add_curve_point()
        self.refresh_weak_images(seconds)
        self.refresh_upcoming_images(seconds / 3)
        self.rescore_curve_point()
        self.score_new_images(seconds / 3)

    def refresh_weak_images(self, seconds: float) -> bool:
        """Refresh the pseudo-labels of weakly labelled images, oldest first."""
        has_run = self._refresh_stale_images(seconds, self._steps, unlabelled=False)
        self.record_label_quality()
        return has_run

    def refresh_unlabelled_images(self, seconds: float) -> bool:
        """Refresh the pseudo-labels of unlabelled images, oldest first."""
        return self._refresh_stale_images(seconds, self._steps, unlabelled=True)

    def refresh_upcoming_images(self, seconds: float) -> bool:
        """Refresh the pseudo-labels of the images at the front of the labelling queue."""
        return self._refresh_images(
            seconds, lambda session: pseudo_labels.list_stale_upcoming_ids(session, self._steps)
        )

    def add_missing_pseudo_labels(self) -> bool:
        """Pseudo-label one small batch of the weakly labelled images that have no pseudo-label."""
        return self._refresh_stale_images(seconds=0, before_step=0, unlabelled=False)

    def _refresh_stale_images(self, seconds: float, before_step: int, unlabelled: bool) -> bool:
        return self._refresh_images(
            seconds, lambda session: pseudo_labels.list_stale_ids(session, before_step, unlabelled, QUERY_LIMIT)
        )

    def _refresh_images(self, seconds: float, list_stale_ids: Callable[[Session], list[int]]) -> bool:
        deadline = time.monotonic() + seconds
        batch_size = BATCH_SIZE if seconds else MIN_BATCH_SIZE
        has_run = False
        while not has_run or time.monotonic() < deadline:
            with self._store.read_transaction() as session:
                stale_ids = list_stale_ids(session)
            if not stale_ids:
                break
            with self._skip_unreadable_images():
                for batch_ids in images.split_into_chunks(stale_ids, batch_size):
                    if has_run and time.monotonic() >= deadline:
                        break
                    has_run = True
                    self._write_pseudo_labels(batch_ids)
        return self._mark_published_if(has_run)

    def _write_pseudo_labels(self, image_ids: Sequence[int]) -> None:
        with self._store.read_transaction() as session:
            records = images.get_records(session, image_ids)
        self._provider.sync_labels()  # `records` may use a class that the model does not have yet
        examples = [record.to_example(self._store.directory) for record in records]
        new_labels = self._provider.trainer.predict_pseudo_labels(examples)
        with self._store.write_transaction() as session:
            pseudo_labels.save_pseudo_labels(session, self._steps, zip(records, new_labels, strict=True))

    def inspect_labels(self, seconds: float) -> bool:
        """Compare training labels with the teacher's detections, and store the disagreements."""
        deadline = time.monotonic() + seconds
        has_run = False
        while self._steps >= FIRST_INSPECTION_STEP and (not has_run or time.monotonic() < deadline):
            with self._store.read_transaction() as session:
                records = images.get_records(session, disagreements.list_stale_ids(session, self._steps, BATCH_SIZE))
            if not records:
                break
            has_run = True
            examples = [record.to_example(self._store.directory) for record in records]
            with self._skip_unreadable_images():
                self._save_disagreements(self._steps, records, self._provider.trainer.predictor.detect(examples))
        return self._mark_published_if(has_run)

    def _save_disagreements(
        self, steps: int, records: Sequence[images.ImageRecord], detections: Sequence[list[Detection]]
    ) -> None:
        def save_batch(session: Session, batch: Sequence[Inspection]) -> None:
            for record, image_disagreements in batch:
                disagreements.save_disagreements(session, record, steps, image_disagreements)

        inspections = [
            (record, find_disagreements(record.to_example(self._store.directory), image_detections))
            for record, image_detections in zip(records, detections, strict=True)
        ]
        BatchWriter(self._store).write_batches(inspections, save_batch)

    def add_curve_point(self) -> None:
        """Save and evaluate the current model."""
        self._curve.add_point(self._provider.trainer, self._provider.label_revision)
        self._status.mark_published()

    def rescore_curve_point(self) -> bool:
        """Evaluate the latest saved model whose mAP or validation errors are stale. Return False if there is none."""
        return self._mark_published_if(self._curve.rescore_point(self._provider.trainer.device))

    def score_new_images(self, seconds: float) -> bool:
        """Score saved models on images that were labelled later, which narrows the curve's intervals."""
        return self._mark_published_if(self._curve.new_images.score_images(seconds, self._provider.trainer.device))

    def record_label_quality(self) -> None:
        """Add the estimated label quality to its curve, if labels or pseudo-labels have changed."""
        with self._store.read_transaction() as session:
            version = images.get_last_change(session), self._status.state.published
            label_quality = quality.estimate_label_quality(session) if version != self._quality_version else None
            label_revision = labels.get_latest_revision(session)
        self._quality_version = version
        if label_quality and (label_quality, label_revision) != self._recorded_quality:
            with self._store.write_transaction() as session:
                quality_curve.add_point(session, label_quality, label_revision)
            self._recorded_quality = label_quality, label_revision

    def _mark_published_if(self, has_run: bool) -> bool:
        if has_run:
            self._status.mark_published()
        return has_run
