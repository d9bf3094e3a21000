"""Disagreements of the model with labels: model errors on validation images, likely label errors on training images."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import ColumnElement, delete, func, insert, select, update
from sqlalchemy.orm import Session

from db.catalog import images, splits
from db.tables import DisagreementRow, Image
from detector.data.matching import Disagreement

# Limits for training images. Validation errors are counted, so all of them are stored.
MIN_LABEL_ERROR_SCORE = 0.5
MAX_PER_IMAGE = 50

# An image is inspected if the model's detections have been compared with its current label.
_IS_INSPECTED = Image.inspected_change == Image.change_sequence
_IS_EVALUATED = Image.id.in_(splits.EVALUATION_IMAGE_IDS)
_IS_TRAINING_LABEL = Image.revision_id.is_not(None) & ~Image.is_validation


class Coverage(NamedTuple):
    """An empty list means "no disagreement" only for the images that have been inspected."""

    inspected_image_count: int
    image_count: int


def list_stale_ids(session: Session, steps: int, limit: int) -> list[int]:
    """Return training images that the model at `steps` has not inspected: newest labels, or else oldest inspections."""
    query = select(Image.id).where(_IS_TRAINING_LABEL, images.IS_READABLE).limit(limit)
    uninspected_query = query.where(~_IS_INSPECTED).order_by(Image.change_sequence.desc())
    # Not `<`: the step count decreases when the recipe is switched.
    outdated_query = query.where(Image.inspected_steps != steps).order_by(Image.inspected_steps)
    return list(session.scalars(uninspected_query)) or list(session.scalars(outdated_query))


def has_validation_errors_of(session: Session, steps: int) -> bool:
    """Return whether the stored errors of every evaluation image are those of the model at `steps`."""
    is_stale = ~_IS_INSPECTED | (Image.inspected_steps != steps)
    return not images.count_images(session, _IS_EVALUATED, images.IS_READABLE, is_stale)


def _get_class_ids(disagreement: Disagreement) -> list[int]:
    """Return the mark's class id, then the detection's if it differs, or [0] if neither has one."""
    class_ids = (source.class_id for source in (disagreement.mark, disagreement.detection) if source)
    return list(dict.fromkeys(filter(None, class_ids))) or [0]


def save_disagreements(
    session: Session, record: images.ImageRecord, steps: int, disagreements: Sequence[Disagreement]
) -> None:
    """Replace the stored disagreements of an image, and mark it as inspected by the model at `steps`."""
    errors = sorted(disagreements, key=lambda disagreement: -disagreement.score)
    if record.is_validation:  # a misclassification lowers the AP of both classes, so it is listed under both
        class_errors = [(class_id, error) for error in errors for class_id in _get_class_ids(error)]
    else:
        errors = [error for error in errors[:MAX_PER_IMAGE] if error.score >= MIN_LABEL_ERROR_SCORE]
        class_errors = [(_get_class_ids(error)[0], error) for error in errors]
    rows = [
        {"image_id": record.id, "box_index": index, "class_id": class_id, "score": error.score, "disagreement": error}
        for index, (class_id, error) in enumerate(class_errors)
    ]
    session.execute(delete(DisagreementRow).where(DisagreementRow.image_id == record.id))
    if rows:
        session.execute(insert(DisagreementRow), rows)
    session.execute(
        update(Image)
        .where(Image.id == record.id)
        .values(inspected_change=record.change_sequence, inspected_steps=steps)
    )


def get_coverage(session: Session, class_id: int | None) -> Coverage:
    """Return the coverage of the images that `list_disagreements` considers for `class_id`."""
    is_listed = _IS_TRAINING_LABEL if class_id is None else _IS_EVALUATED
    query = select(func.count().filter(_IS_INSPECTED), func.count()).where(is_listed, images.IS_READABLE)
    return Coverage(*session.execute(query).one())


def list_disagreements(
    session: Session, class_id: int | None, offset: int, limit: int
) -> tuple[list[tuple[images.ImageRecord, Disagreement]], int]:
    """Return one page of disagreements, highest score first, and their total.

    They are the model's validation errors on `class_id`, or for None, the likely errors in training labels.
    """
    is_listed: ColumnElement[bool]
    if class_id is None:
        is_listed = ~Image.is_validation & Image.confirmed_revision.is_distinct_from(Image.revision_id)
    else:
        is_listed = _IS_EVALUATED & images.IS_READABLE & (DisagreementRow.class_id == class_id)
    query = select(DisagreementRow).join(Image).where(is_listed, _IS_INSPECTED)
    total = session.scalar(query.with_only_columns(func.count())) or 0
    order = DisagreementRow.score.desc(), DisagreementRow.image_id, DisagreementRow.box_index
    rows = session.scalars(query.order_by(*order).offset(offset).limit(limit)).all()
    records = images.get_records(session, [row.image_id for row in rows])
    return [(record, row.disagreement) for record, row in zip(records, rows, strict=True)], total


def confirm_label(session: Session, image_id: int) -> None:
    """Mark the image's current label as correct, which hides its disagreements."""
    image = images.get_row(session, image_id)
    image.confirmed_revision = image.revision_id
