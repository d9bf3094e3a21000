"""Storing pseudo-labels, and finding the images that need a new one.

A pre-label is a pseudo-label from an external pretrained model. It is stored with `steps` 0. Imported predictions are
pre-labels with an `import_id`, which the project's model replaces only after their image has changed.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from sqlalchemy import ColumnElement, delete, insert, select, update
from sqlalchemy.orm import Session

from db.catalog import images
from db.enums import ImageState
from db.predictions import objects, proposals
from db.tables import NO_PSEUDO_LABEL, Image, PseudoLabelRow
from detector.data.labels import PseudoLabel

PRELABEL_STEPS = 600  # pre-labels are not replaced until the project's model has trained for this many steps
QUEUE_HEAD_SIZE = 40  # images that users are about to see
QUEUE_LOOKAHEAD_SIZE = 1000  # images that the ranking can cover

HAS_PSEUDO_LABEL = Image.pseudo_label_steps > NO_PSEUDO_LABEL
_IMPORTED_ROW_QUERY = select(PseudoLabelRow.image_id).where(
    PseudoLabelRow.image_id == Image.id, PseudoLabelRow.import_id.is_not(None)
)
HAS_IMPORTED_PREDICTIONS = (Image.pseudo_label_steps == 0) & _IMPORTED_ROW_QUERY.correlate(Image).exists()
IS_QUEUED = (Image.state == ImageState.UNLABELLED) & ~Image.is_validation & (Image.skip_count == 0)
QUEUE_ORDER = Image.priority.desc(), Image.random_key.desc()


class PseudoLabelCounts(NamedTuple):
    required: int  # number of images that need a pseudo-label
    missing: int  # number of those without a current one


def save_pseudo_labels(
    session: Session,
    steps: int,
    results: Iterable[tuple[images.ImageRecord, PseudoLabel]],
    import_id: str | None = None,
) -> None:
    """Store pseudo-labels of the model at `steps`. An image that has changed since its record was read is skipped."""
    for record, pseudo_label in results:
        update_steps = (
            update(Image)
            .where(Image.id == record.id, Image.change_sequence == record.change_sequence)
            .where(Image.pseudo_label_steps.is_not(None))
            .values(pseudo_label_steps=steps)
        )
        if steps:
            update_steps = update_steps.where(~HAS_IMPORTED_PREDICTIONS)
        if not session.connection().execute(update_steps).rowcount:
            continue
        session.connection().execute(delete(PseudoLabelRow).where(PseudoLabelRow.image_id == record.id))
        session.execute(
            insert(PseudoLabelRow).values(
                image_id=record.id,
                change_sequence=record.change_sequence,
                steps=steps,
                label=pseudo_label,
                import_id=import_id,
            )
        )
        refresh_proposals(session, replace(record, pseudo_label=pseudo_label))


def revalidate_pseudo_label(session: Session, image_id: int, steps: int, pseudo_label: PseudoLabel) -> None:
    """Store `pseudo_label`, which derives from the image's stale one, as current. Imported predictions stay such."""
    import_id = session.scalar(select(PseudoLabelRow.import_id).where(PseudoLabelRow.image_id == image_id))
    save_pseudo_labels(session, steps, [(images.get_record(session, image_id), pseudo_label)], import_id)


def refresh_proposals(session: Session, record: images.ImageRecord) -> None:
    """List the boxes of `record.pseudo_label` for Review and Refine, if the image is submitted."""
    if record.label and record.pseudo_label:
        skipped_indices = objects.find_skipped_indices(session, record.id, record.label, record.pseudo_label)
        proposals.delete_proposals(session, [record.id])
        rows = proposals.build_rows(record.id, record.label, record.pseudo_label, skipped_indices)
        proposals.insert_proposals(session, rows)


def list_trained_ids(session: Session) -> Sequence[int]:
    """Return the ids of the images with a pseudo-label from the project's model, which excludes pre-labels."""
    return session.scalars(select(Image.id).where(Image.pseudo_label_steps > 0)).all()


def delete_pseudo_labels(session: Session, image_ids: Sequence[int]) -> None:
    session.execute(delete(PseudoLabelRow).where(PseudoLabelRow.image_id.in_(image_ids)))
    proposals.delete_proposals(session, image_ids)
    session.execute(
        update(Image).where(Image.id.in_(image_ids), HAS_PSEUDO_LABEL).values(pseudo_label_steps=NO_PSEUDO_LABEL)
    )


def list_prelabel_candidates(session: Session) -> list[int]:
    """Return the ids of the unlabelled images without a pseudo-label from the project's model, in queue order."""
    query = select(Image.id).where(
        Image.state == ImageState.UNLABELLED, Image.pseudo_label_steps <= 0, ~HAS_IMPORTED_PREDICTIONS
    )
    return list(session.scalars(query.order_by(*QUEUE_ORDER)))


def list_stale_ids(session: Session, before_steps: int, unlabelled: bool, limit: int) -> list[int]:
    """Return up to `limit` labelled or `unlabelled` images whose pseudo-label is missing or older than `before_steps`.

    Missing ones come first, most recently changed first. The rest follow, oldest pseudo-label first.
    """
    query = select(Image.id).where(images.IS_READABLE).limit(limit)
    image_ids: list[int] = []
    for state in [ImageState.UNLABELLED] if unlabelled else [ImageState.FINISHED, ImageState.UNFINISHED]:
        is_missing = (Image.pseudo_label_steps == NO_PSEUDO_LABEL) & (Image.state == state)
        image_ids += session.scalars(query.where(is_missing).order_by(Image.change_sequence.desc()))
    if len(image_ids) < limit:
        keeps_prelabels = unlabelled and before_steps <= PRELABEL_STEPS
        is_outdated = Image.pseudo_label_steps.between(1 if keeps_prelabels else 0, before_steps - 1)
        query = query.where(is_outdated, ~HAS_IMPORTED_PREDICTIONS, _build_state_condition(unlabelled))
        image_ids += session.scalars(query.order_by(Image.pseudo_label_steps))
    return image_ids[:limit]


def list_stale_upcoming_ids(session: Session, steps: int) -> list[int]:
    """Return the queued images that have no pseudo-label, or at the queue's head, one from before half of `steps`."""
    query = select(Image.id, Image.pseudo_label_steps, HAS_IMPORTED_PREDICTIONS).where(IS_QUEUED, images.IS_READABLE)
    rows = session.execute(query.order_by(*QUEUE_ORDER).limit(QUEUE_LOOKAHEAD_SIZE))
    image_ids = []
    for position, (image_id, label_steps, is_imported) in enumerate(rows):
        expiry_steps = 2 * label_steps if label_steps else PRELABEL_STEPS
        if label_steps == NO_PSEUDO_LABEL or (position < QUEUE_HEAD_SIZE and steps > expiry_steps and not is_imported):
            image_ids.append(image_id)
    return image_ids


def _build_state_condition(unlabelled: bool) -> ColumnElement[bool]:
    """Return a condition for unlabelled images, or for all others, that does not use the index on `state`."""
    return (Image.state + "" == ImageState.UNLABELLED) == unlabelled


def list_pseudo_labelled(
    session: Session, unlabelled: bool, offset: int, limit: int
) -> tuple[list[images.ImageRecord], int]:
    """Return one page of the images that have a current pseudo-label, most recently changed first, and their total."""
    conditions = HAS_PSEUDO_LABEL, _build_state_condition(unlabelled)
    order = (Image.change_sequence + 0).desc(), Image.id
    records = images.query_records(session, *conditions, order=order, limit=limit, offset=offset)
    return records, images.count_images(session, *conditions)


def count_pseudo_labels(session: Session) -> PseudoLabelCounts:
    missing_count = images.count_images(session, Image.pseudo_label_steps == NO_PSEUDO_LABEL)
    return PseudoLabelCounts(missing_count + images.count_images(session, HAS_PSEUDO_LABEL), missing_count)
