"""Scores saved models on images that were labelled later, and narrows the accuracy curve's intervals with them."""

import time
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import takewhile

import torch

from app.worker.unreadable_images import UnreadableImageGuard
from db.catalog import images
from db.labelling import validation
from db.metrics import curve, image_scores
from db.metrics.accuracy_estimator import (
    ControlVariate,
    Proxy,
    ProxyBlock,
    build_control_variate,
    compute_proxy,
    estimate_accuracy,
)
from db.metrics.curve import CurvePointRecord
from db.metrics.image_scores import NewImage, Score
from db.store import Session, Store
from detector import checkpoint
from detector.data.labels import Detection
from detector.inference.predictor import Predictor


def load_point_predictor(store: Store, point: CurvePointRecord, device: torch.device) -> Predictor | None:
    """Return the saved model of `point`, or None if its file is missing or corrupt."""
    try:
        return checkpoint.load_predictor(store.checkpoints / point.model_file, device, store.cache)
    except checkpoint.CorruptCheckpointError, checkpoint.MissingCheckpointError:
        return None


def score_image(
    point: CurvePointRecord, record: images.ImageRecord, detections: list[Detection], jackknife_ap: float | None = None
) -> Score:
    """Return the Score of `detections`, which the model of `point` made on the submitted image `record`."""
    object_counts = _count_objects(record)
    proxy = None if object_counts is None else compute_proxy(object_counts, detections)
    return Score(point.id, record.id, record.revision_id or 0, proxy, jackknife_ap)


def _count_objects(record: images.ImageRecord) -> dict[int, int] | None:
    """Return the number of objects of each covered class, or None if the label does not determine it."""
    label, covered = record.label, record.covered
    if label is None or not covered or any(tag.count is None for tag in label.open_tags):
        return None
    counts = label.count_marks_by_class()
    if counts[None] and len(covered) > 1:
        return None
    tag_counts = Counter({tag.class_id: tag.count or 0 for tag in label.tags})
    return {class_id: max(counts[class_id] + counts[None], tag_counts[class_id]) for class_id in covered}


class NewImageScorer:
    def __init__(self, store: Store, skip_unreadable_images: UnreadableImageGuard) -> None:
        self._store = store
        self._skip_unreadable_images = skip_unreadable_images
        self._new_images: list[NewImage] = []
        self._listed_version: tuple[int, list[CurvePointRecord]] | None = None  # the change sequence and the curve

    def score_images(self, seconds: float, device: torch.device) -> bool:
        """Score new images with one model for about `seconds`, but at least one. Return False if none was due."""
        with self._store.read_transaction() as session:
            stale_images = [image for image in self._list_new_images(session) if image.is_stale]
            if not stale_images:
                return False
            point = stale_images[0].point
            records = images.get_records(session, [image.image_id for image in stale_images if image.point is point])
        deadline = time.monotonic() + seconds
        predictor = load_point_predictor(self._store, point, device)
        if predictor is None:
            with self._store.write_transaction() as session:  # its images go to an earlier model
                curve.update_point(session, replace(point, change_sequence=None))
            return True
        scores = []
        for record in records:
            with self._skip_unreadable_images():
                (detections,) = predictor.detect([record.to_example(self._store.directory)])
                scores.append(score_image(point, record, detections))
            if time.monotonic() >= deadline:
                break
        self._listed_version = None
        with self._store.write_transaction() as session:
            image_scores.save_scores(session, scores)
        self.update_intervals()
        return True

    def update_intervals(self) -> None:
        """Estimate the mAP and its interval again for each point that has scores on the current validation set."""
        with self._store.read_transaction() as session:
            fingerprint = validation.compute_fingerprint(session)
            points = [point for point in curve.list_points(session) if point.validation_set == fingerprint]
            all_scores = image_scores.get_validation_scores(session)
            object_counts = validation.count_objects_by_class(session).values()
            new_images = self._list_new_images(session)
        scores = {point.id: all_scores[point.id] for point in points if point.id in all_scores}
        control = _build_control_variate(new_images, scores)
        changed_points = []
        for point in points:
            if point.id in scores and point.validation_ap is not None:
                jackknife_ap = [score.jackknife_ap or 0 for score in scores[point.id]]
                ap, image_count = estimate_accuracy(point.validation_ap, jackknife_ap, object_counts, control)
                new_point = replace(point, ap=ap.value, ap_low=ap.low, ap_high=ap.high, new_images=image_count)
                if new_point != point:
                    changed_points.append(new_point)
        if changed_points:
            with self._store.write_transaction() as session:
                for point in changed_points:
                    curve.update_point(session, point)

    def _list_new_images(self, session: Session) -> list[NewImage]:
        """Return the sample of new images. It is cached, because the query reads a large project's whole queue."""
        version = images.get_last_change(session), curve.list_points(session)
        if version != self._listed_version:
            self._new_images = image_scores.list_new_images(session, version[1])
            self._listed_version = version
        return self._new_images


def _build_control_variate(
    new_images: Sequence[NewImage], validation_scores: Mapping[int, list[Score]]
) -> ControlVariate | None:
    """Return the control variate of the scored `new_images`, if their models have `validation_scores`, by point id."""
    new_proxies = defaultdict[int, list[Proxy]](list)
    # Stopping at the first unscored image keeps a range of random keys, and so a random sample.
    for score in takewhile(bool, (image.score for image in new_images)):
        if score and score.proxy is not None:
            new_proxies[score.point_id].append(score.proxy)
    image_id_lists = {tuple(score.image_id for score in scores) for scores in validation_scores.values()}
    if len(image_id_lists) != 1 or not new_proxies.keys() <= validation_scores.keys():
        return None
    return build_control_variate(
        [
            ProxyBlock([score.proxy or {} for score in validation_scores[point_id]], proxies)
            for point_id, proxies in new_proxies.items()
        ]
    )
