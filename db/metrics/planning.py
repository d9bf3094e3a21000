"""Queries for the planner and for the ranking of unlabelled images."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sqlalchemy import Double, cast, func, select, update
from sqlalchemy.orm import Session, aliased

from db.catalog import images, splits
from db.catalog.counters import ImageCounts
from db.enums import TASK_TYPE_BY_KIND, ImageState, ObjectTaskKind, Purpose, TaskType
from db.metrics.verdicts import filter_current
from db.predictions import pseudo_labels
from db.tables import CurvePoint, Image, ImageClass, ImageEmbedding, ObjectVerdictRow, Revision
from detector.data.labels import LabelKind

RECENT_REVISION_COUNT = 500
MIN_CANDIDATES = 400
MAX_CANDIDATES = 1000

# Only an image's first revision is timed, because later edits would understate the seconds per image.
_earlier = aliased(Revision)
_IS_FIRST = ~select(_earlier.id).where(_earlier.image_id == Revision.image_id, _earlier.id < Revision.id).exists()
_TIMED_REVISIONS = (
    select(Revision.kind, Revision.active_seconds)
    .where(Revision.purpose == Purpose.LABELLING, Revision.active_seconds.is_not(None))
    .where(_IS_FIRST | (Revision.kind == LabelKind.REVIEWED))
    .order_by(Revision.id.desc())
    .limit(RECENT_REVISION_COUNT)
    .subquery()
)
_TIMINGS_QUERY = select(_TIMED_REVISIONS.c.kind, func.count(), func.sum(_TIMED_REVISIONS.c.active_seconds)).group_by(
    _TIMED_REVISIONS.c.kind
)
_RECENT_IMAGE_IDS = select(Revision.image_id).order_by(Revision.id.desc()).limit(RECENT_REVISION_COUNT)
_RECENT_IMAGES = (
    select(func.count().label("classes"), cast(func.sum(ImageClass.marks), Double).label("objects"))
    .where(ImageClass.marks > 0, ImageClass.image_id.in_(_RECENT_IMAGE_IDS))
    .group_by(ImageClass.image_id)
    .subquery()
)
_STATISTICS_QUERY = select(
    func.avg(_RECENT_IMAGES.c.objects),
    func.avg(_RECENT_IMAGES.c.classes),
    func.avg(_RECENT_IMAGES.c.objects * _RECENT_IMAGES.c.objects),
)
_RECENT_VERDICTS_QUERY = (
    filter_current(select(ObjectVerdictRow.expected_iou, ObjectVerdictRow.iou, ObjectVerdictRow.active_seconds))
    .where(ObjectVerdictRow.kind == ObjectTaskKind.REFINE, ObjectVerdictRow.iou.is_not(None))
    .order_by(ObjectVerdictRow.id.desc())
    .limit(RECENT_REVISION_COUNT)
)


class RecentVerdict(NamedTuple):
    expected_iou: float
    iou: float  # of the model's box with the result: 1 if it was accepted, and 0 if it was deleted
    seconds: float


@dataclass(frozen=True)
class ImageStatistics:
    """The mean numbers of objects and classes per image that has marks, and the former's standard deviation."""

    objects: float
    classes: float
    objects_sigma: float


def get_recent_timings(session: Session) -> tuple[Counter[TaskType], dict[TaskType, float]]:
    """Return the label count and the total seconds by task type. Only recent labels count, since users get faster."""
    label_counts = Counter[TaskType]()
    total_seconds = dict.fromkeys(TaskType, 0.0)
    for kind, label_count, seconds in session.connection().execute(_TIMINGS_QUERY).all():
        if task_type := TASK_TYPE_BY_KIND.get(kind):
            label_counts[task_type] += label_count
            total_seconds[task_type] += seconds
    return label_counts, total_seconds


def get_image_statistics(session: Session) -> ImageStatistics | None:
    """Return the statistics of recently labelled images, or None if none of them has marks."""
    objects, classes, squared_objects = session.connection().execute(_STATISTICS_QUERY).one()
    if objects is None:
        return None
    return ImageStatistics(objects, float(classes), math.sqrt(max(0, squared_objects - objects**2)))


def list_recent_verdicts(session: Session) -> list[RecentVerdict]:
    """Return the latest Refine verdicts, without skips."""
    return [RecentVerdict._make(row) for row in session.connection().execute(_RECENT_VERDICTS_QUERY)]


def get_pseudo_label_steps(session: Session) -> int:
    """Return the step count of the latest model that wrote a pseudo-label, which is at most 0 if none has."""
    return session.scalar(select(func.max(Image.pseudo_label_steps))) or 0


def get_latest_ap(session: Session) -> float | None:
    query = select(CurvePoint.ap).where(CurvePoint.ap.is_not(None)).order_by(CurvePoint.id.desc())
    return session.scalar(query.limit(1))


def count_images_by_class(session: Session) -> dict[int, int]:
    """Return the number of training images that contain each class, by class id."""
    total_query = select(ImageClass.class_id, func.count()).group_by(ImageClass.class_id)
    held_out_ids = select(Image.id).where(Image.state.in_(ImageState), Image.is_validation)
    held_out_query = select((ImageClass.class_id + 0).label("class"), func.count()).group_by("class")
    held_out_counts = dict(session.execute(held_out_query.where(ImageClass.image_id.in_(held_out_ids))).all())
    return {class_id: total - held_out_counts.get(class_id, 0) for class_id, total in session.execute(total_query)}


def list_ranking_candidates(session: Session) -> list[int]:
    """Return the ids of a random sample of the queued unlabelled images, excluding the validation reserve."""
    query = select(Image.id).where(pseudo_labels.IS_QUEUED, Image.random_key >= splits.RESERVED_FRACTION)
    queued_count = session.scalar(query.with_only_columns(func.count())) or 0
    # The window advances as images are labelled. A fixed one would fill up with low-ranked images.
    end = min(MIN_CANDIDATES + 2 * ImageCounts.from_session(session).finished, queued_count)
    start = max(0, end - MAX_CANDIDATES)
    return list(session.scalars(query.order_by(Image.random_key.desc()).offset(start).limit(end - start)))


def list_in_random_order(session: Session, limit: int) -> list[int]:
    """Return the ids of the first `limit` queued images in the order that the queue has without a ranking."""
    query = select(Image.id).where(pseudo_labels.IS_QUEUED).order_by(Image.random_key.desc())
    return list(session.scalars(query.limit(limit)))


def list_recently_labelled(session: Session) -> list[int]:
    """Return the ids of the most recently labelled training images. Candidates that resemble them rank lower."""
    query = select(Revision.image_id).join(Image).where(Revision.id == Image.revision_id + 0, ~Image.is_validation)
    return list(session.scalars(query.order_by(Revision.id.desc()).limit(RECENT_REVISION_COUNT)))


def get_embeddings(session: Session, image_ids: Sequence[int]) -> dict[int, bytes]:
    query = select(ImageEmbedding.image_id, ImageEmbedding.vector).where(ImageEmbedding.image_id.in_(image_ids))
    return dict(session.execute(query).all())


def save_embeddings(session: Session, vectors_by_id: Mapping[int, bytes]) -> None:
    for image_id, vector in vectors_by_id.items():
        session.merge(ImageEmbedding(image_id=image_id, vector=vector))


def set_priorities(session: Session, ranked_ids: Sequence[int]) -> None:
    """Replace the queue's ranking with `ranked_ids`, highest priority first."""
    session.execute(update(Image).where(pseudo_labels.IS_QUEUED, Image.priority > 0).values(priority=0))
    rows = [{"id": image_id, "priority": len(ranked_ids) - rank} for rank, image_id in enumerate(ranked_ids)]
    if rows:
        session.execute(update(Image), rows)


def list_upcoming(session: Session, limit: int) -> list[images.ImageRecord]:
    """Return the first `limit` unlabelled images of the queue."""
    return images.query_records(session, pseudo_labels.IS_QUEUED, order=pseudo_labels.QUEUE_ORDER, limit=limit)


def sample_training_records(session: Session, limit: int) -> list[images.ImageRecord]:
    """Return the readable images among a random sample of at most `limit` submitted training images, in id order."""
    is_training_label = (Image.state == ImageState.FINISHED) & ~Image.is_validation
    sample = images.query_records(session, is_training_label, order=[Image.random_key], limit=limit)
    return sorted((record for record in sample if not record.read_error), key=lambda record: record.id)
