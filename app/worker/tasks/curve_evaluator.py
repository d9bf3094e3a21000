"""Saves and evaluates the models of the accuracy curve."""

import uuid
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch

from app.worker.tasks.new_image_scorer import NewImageScorer, load_point_predictor, score_image
from app.worker.unreadable_images import UnreadableImageGuard
from db.catalog import images
from db.labelling import validation
from db.metrics import curve, image_scores
from db.metrics.accuracy_estimator import estimate_accuracy
from db.metrics.curve import CurvePointRecord
from db.metrics.image_scores import Score
from db.predictions import disagreements
from db.store import Store
from detector import checkpoint
from detector.data.labels import Detection
from detector.evaluation import evaluate_detections
from detector.training.trainer import Trainer

# Stores the errors of the model at a step count, given validation images and its detections on them.
type ErrorWriter = Callable[[int, Sequence[images.ImageRecord], Sequence[list[Detection]]], None]


class CurveEvaluator:
    def __init__(self, store: Store, skip_unreadable_images: UnreadableImageGuard, save_errors: ErrorWriter) -> None:
        self._store = store
        self._skip_unreadable_images = skip_unreadable_images
        self._save_errors = save_errors
        self.new_images = NewImageScorer(store, skip_unreadable_images)

    def add_point(self, trainer: Trainer, label_revision: int) -> None:
        """Save and evaluate the model of `trainer`, and delete the saved models that the curve no longer uses."""
        store = self._store
        model_file = f"model-{uuid.uuid4().hex[:12]}.pt"
        checkpoint.save_model(trainer, store.checkpoints / model_file)
        with store.read_transaction() as session:
            change_sequence = None if trainer.recipe.learns_from_untouched else images.get_last_change(session)
        point = CurvePointRecord(
            label_revision=label_revision,
            change_sequence=change_sequence,
            steps=trainer.steps,
            recipe=trainer.recipe.name,
            seed=trainer.seed,
            model_file=model_file,
        )
        point, scores = self._evaluate_point(point, trainer.device, saves_errors=True)
        with store.write_transaction() as session:
            image_scores.save_validation_scores(session, curve.add_point(session, point), scores)
            used_files = {point.model_file for point in curve.list_points(session)}
        self.new_images.update_intervals()
        for path in store.checkpoints.glob("model-*"):
            if path.name not in used_files:
                path.unlink()

    def rescore_point(self, device: torch.device) -> bool:
        """Evaluate the latest saved model whose mAP or validation errors are stale. Return False if there is none."""
        with self._store.read_transaction() as session:
            fingerprint = validation.compute_fingerprint(session)
            points = curve.list_points(session)
            # The Accuracy tab reports the latest point that has an mAP, so the stored errors must be that model's.
            reported = next((point for point in reversed(points) if point.ap is not None), None)
            lacks_errors = reported is not None and not disagreements.has_validation_errors_of(session, reported.steps)
        stale_points = [
            point for point in points if point.validation_set != fingerprint or (point is reported and lacks_errors)
        ]
        if not stale_points:
            return False
        point = stale_points[-1]
        point, scores = self._evaluate_point(point, device, saves_errors=reported is None or point.id >= reported.id)
        with self._store.write_transaction() as session:
            curve.update_point(session, point)
            image_scores.save_validation_scores(session, point.id, scores)
        self.new_images.update_intervals()
        return True

    def _evaluate_point(
        self, point: CurvePointRecord, device: torch.device, saves_errors: bool
    ) -> tuple[CurvePointRecord, list[Score]]:
        """Return `point` with the metrics of the validation set alone, and its scores on the validation images.

        With `saves_errors`, store the validation errors of the same detections.
        """
        store = self._store
        with store.read_transaction() as session:
            records = validation.get_evaluation_records(session)
            fingerprint = validation.compute_fingerprint(session)
            object_counts = validation.count_objects_by_class(session).values()
        point = replace(point, validation_set=fingerprint, ap=None, ap50=None, class_ap={})
        point = replace(point, validation_ap=None, ap_low=None, ap_high=None, new_images=None)
        predictor = load_point_predictor(store, point, device)
        if predictor is None:
            return point, []

        readable_records, detections = [], []
        for record in records:
            with self._skip_unreadable_images():
                detections += predictor.detect([record.to_example(store.directory)])
                readable_records.append(record)
        point = replace(point, validation_images=len(readable_records))
        with_jackknife = len(readable_records) <= image_scores.MAX_VALIDATION_IMAGES
        examples = [record.to_example(store.directory) for record in readable_records]
        metrics = evaluate_detections(examples, detections, with_jackknife)
        if not metrics:
            return point, []
        if saves_errors:
            self._save_errors(point.steps, readable_records, detections)
        class_ap = {str(class_id): ap for class_id, ap in metrics.class_ap.items()}
        point = replace(point, ap=metrics.ap, validation_ap=metrics.ap, ap50=metrics.ap50, class_ap=class_ap)
        if not with_jackknife:
            ap_low, ap_high = np.quantile(metrics.bootstrap_ap, [0.025, 0.975]).tolist()
            return replace(point, ap_low=ap_low, ap_high=ap_high), []
        rows = zip(readable_records, detections, metrics.jackknife_ap, strict=True)
        ap = estimate_accuracy(metrics.ap, metrics.jackknife_ap, object_counts).ap
        return replace(point, ap_low=ap.low, ap_high=ap.high), [score_image(point, *row) for row in rows]
