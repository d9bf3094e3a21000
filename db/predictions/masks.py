"""SAM 2 masks for the boxes that have no mask from a user."""

from collections.abc import Sequence
from dataclasses import replace

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from db.catalog import images
from db.catalog.images import ImageRecord
from db.tables import Image, MaskRow, PseudoLabelRow
from detector.data.labels import FULLY_BOXED, BoxXYXY, Evidence, Mark, Mask
from detector.data.matching import compute_overlaps

SAME_BOX_IOU = 0.75

_HAS_BOXES = Image.kind.in_(FULLY_BOXED) | (Image.kind.is_not(None) & PseudoLabelRow.image_id.is_not(None))
_STALE_IDS_QUERY = (
    select(Image.id)
    .outerjoin(PseudoLabelRow, images.PSEUDO_LABEL_IS_CURRENT)
    .outerjoin(MaskRow, MaskRow.image_id == Image.id)
    .where(_HAS_BOXES, images.IS_READABLE)
    # Pseudo-labels change during training, so their masks are recomputed whenever the step count has doubled.
    .where((func.coalesce(MaskRow.revision_id, 0) != Image.revision_id) | (PseudoLabelRow.steps > 2 * MaskRow.steps))
)


def get_boxes(record: ImageRecord) -> list[Mark]:
    """Return the label's boxes, or for a weak label, the boxes of its pseudo-label that were not rejected.

    The mask of a click is assigned to the click's box.
    """
    marks = record.label.marks if record.label else ()
    if record.is_fully_boxed or not record.pseudo_label:
        return [mark for mark in marks if mark.is_box]
    return [
        Mark(detection.corners, detection.class_id, mask=marks[index].mask if index < len(marks) else None)
        for index, detection in enumerate(record.pseudo_label.kept)  # starts with one detection per mark
        if not detection.dropped
    ]


def list_stale(session: Session, limit: int) -> list[ImageRecord]:
    """Return up to `limit` images whose masks are missing or out of date."""
    return images.get_records(session, list(session.scalars(_STALE_IDS_QUERY.order_by(Image.id).limit(limit))))


def count_stale(session: Session) -> int:
    return session.scalar(select(func.count()).select_from(_STALE_IDS_QUERY.subquery())) or 0


def save_masks(session: Session, record: ImageRecord, marks: Sequence[Mark]) -> None:
    """Replace the image's stored masks with `marks`, each a box with its mask."""
    steps = record.pseudo_label_steps or 0
    session.merge(
        MaskRow(image_id=record.id, revision_id=record.revision_id, steps=steps, marks=Evidence(tuple(marks)))
    )


def find_masks(session: Session, image_id: int, boxes: Sequence[BoxXYXY]) -> list[Mask | None]:
    """Return for each of `boxes` the mask of the stored box with the highest IoU, or None below SAME_BOX_IOU."""
    stored = session.scalar(select(MaskRow.marks).where(MaskRow.image_id == image_id))
    if not (stored and stored.marks and boxes):
        return [None] * len(boxes)
    overlaps = compute_overlaps(stored.marks, boxes)  # [stored marks, boxes]
    return [
        stored.marks[mark_index].mask if overlaps[mark_index, box_index] >= SAME_BOX_IOU else None
        for box_index, mark_index in enumerate(overlaps.argmax(0).tolist())
    ]


def get_boxes_with_masks(session: Session, record: ImageRecord) -> list[Mark]:
    """Return `get_boxes(record)`, with the stored SAM 2 mask on each box that has none."""
    marks = get_boxes(record)
    stored_masks = find_masks(session, record.id, [mark.corners for mark in marks])
    return [replace(mark, mask=mark.mask or mask) for mark, mask in zip(marks, stored_masks, strict=True)]
