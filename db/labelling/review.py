"""Reviewing pseudo-label boxes by class. A verdict is stored as evidence, so training and export both follow it."""

import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Annotated

from pydantic import Field
from sqlalchemy import func, select
from sqlalchemy.orm import Session

from db.catalog import classes, images
from db.enums import Purpose, RequeueReason
from db.labelling import labels
from db.labelling.object_edit import select_origin
from db.predictions import pseudo_labels
from db.tables import Image, Proposal, Revision
from detector.data.errors import UserError
from detector.data.labels import (
    BoxXYXY,
    Detection,
    DropReason,
    Evidence,
    Mark,
    PseudoLabel,
    PseudoLabelSource,
    Rejection,
)
from detector.data.matching import SAME_OBJECT_IOU, compute_overlaps

MAX_UNDO_REVISIONS = 2000
MAX_UNDO_AGE_SECONDS = 86_400  # holding down Ctrl+Z must not revert weeks of verdicts

NonNegativeInt32 = Annotated[int, Field(ge=0, lt=2**31)]


class Verdict(StrEnum):
    ACCEPT = "accept"
    REJECT = "reject"
    RECLASS = "reclass"


@dataclass(frozen=True)
class Crop:
    """A box as the reviewer saw it. The verdict applies to these `corners`, even if the pseudo-label has changed."""

    image_id: NonNegativeInt32
    revision: NonNegativeInt32
    index: NonNegativeInt32  # into `PseudoLabel.kept`
    corners: BoxXYXY
    class_id: NonNegativeInt32


@dataclass(frozen=True)
class VerdictBatch:
    token: str  # idempotency key
    verdict: Verdict
    crops: Sequence[Crop]
    new_class: int | None  # for Verdict.RECLASS
    active_seconds: float


def count_pending_by_class(session: Session) -> dict[int, int]:
    """Return the number of boxes that await review, by class id."""
    return dict(session.execute(select(Proposal.class_id, func.count()).group_by(Proposal.class_id)).all())


def list_pending(session: Session, class_id: int, offset: int, limit: int) -> list[tuple[images.ImageRecord, int]]:
    """Return one page of the pending boxes as (image, index into `PseudoLabel.kept`), lowest expected IoU first."""
    query = select(Proposal).where(Proposal.class_id == class_id).offset(offset).limit(limit)
    rows = session.scalars(query.order_by(Proposal.expected_iou, Proposal.image_id, Proposal.box_index)).all()
    records = images.get_records(session, [row.image_id for row in rows])
    return [(record, row.box_index) for record, row in zip(records, rows, strict=True)]


def apply_batch(session: Session, batch: VerdictBatch, author: str) -> None:
    """Store the verdicts as one revision per image. Idempotent per `batch.token`."""
    if session.scalar(select(Revision.id).where(Revision.batch == batch.token).limit(1)):
        return
    if (batch.verdict == Verdict.RECLASS) != (batch.new_class in classes.get_names(session)):
        raise UserError(
            "new_class must be a class of this project for the verdict 'reclass' and absent otherwise,"
            f" got {batch.new_class} for '{batch.verdict}'"
        )
    crops_by_image = defaultdict(list)
    for crop in dict.fromkeys(batch.crops):
        crops_by_image[crop.image_id].append(crop)
    for image_id, crops in crops_by_image.items():
        record = images.get_record(session, image_id)
        image = images.get_row(session, image_id)
        is_stale = any(crop.revision != record.revision_id for crop in crops)
        if is_stale or not (record.label and record.pseudo_label and record.covered):
            raise labels.EditConflictError
        evidence, pseudo_label = _apply_verdict(record.label, record.pseudo_label, crops, batch)
        evidence = labels.normalize_evidence(session, image, evidence)
        evidence.validate()
        revision = Revision(
            author=author,
            purpose=Purpose.REVIEW,
            batch=batch.token,
            active_seconds=batch.active_seconds * len(crops) / len(batch.crops),
            replaced_pseudo_label=record.pseudo_label,
        )
        labels.append_revision(session, image, revision, evidence, record.covered)
        carry_over_pseudo_label(session, image, pseudo_label, record.pseudo_label_steps or 0)


def _pop_detection(detections: list[Detection], crop: Crop) -> Detection:
    """Remove and return the detection that `crop` shows. It is matched by overlap, as its index may have changed."""
    overlaps = compute_overlaps([Mark(crop.corners)], [detection.corners for detection in detections])[0]
    for index, detection in enumerate(detections):
        if overlaps[index] > SAME_OBJECT_IOU and detection.class_id == crop.class_id:
            return detections.pop(index)
    raise UserError("the model has changed one of these boxes meanwhile")


def _apply_verdict(
    label: Evidence, pseudo_label: PseudoLabel, crops: list[Crop], batch: VerdictBatch
) -> tuple[Evidence, PseudoLabel]:
    """Return `label` and `pseudo_label` after applying `batch.verdict` to `crops`."""
    marks = list(label.marks)
    rejections = list(label.rejections)
    is_satisfied = pseudo_label.satisfied
    # `kept` starts with one detection per mark.
    marked_detections = list(pseudo_label.kept[: len(marks)])
    unmarked_detections = list(pseudo_label.kept[len(marks) :])
    for crop in crops:
        is_marked = crop.index < len(label.marks)
        if not is_marked:
            source = _pop_detection(unmarked_detections, crop).source
            if source == PseudoLabelSource.COUNT and batch.verdict != Verdict.ACCEPT:
                is_satisfied = False
        if batch.verdict == Verdict.REJECT:
            rejections.append(Rejection(crop.class_id, crop.corners))
            if is_marked:
                if marks[crop.index].is_box:  # only its class was predicted
                    raise UserError("a user drew one of these boxes; accept it or change its class")
                marked_detections[crop.index] = replace(marked_detections[crop.index], dropped=DropReason.REJECTED)
                is_satisfied = False
            continue
        class_id = batch.new_class or crop.class_id
        mark = Mark(crop.corners, class_id, select_origin(marks[crop.index] if is_marked else None, is_edited=False))
        detection = Detection(crop.corners, class_id, 1.0, PseudoLabelSource.BOX)
        if is_marked:
            marks[crop.index] = replace(marks[crop.index], at=mark.at, class_id=class_id, origin=mark.origin)
            marked_detections[crop.index] = detection
        else:
            marks.append(mark)
            marked_detections.append(detection)
            if class_id != crop.class_id:
                rejections.append(Rejection(crop.class_id, crop.corners))
    evidence = replace(label.with_marks(marks), rejections=tuple(rejections))
    return evidence, PseudoLabel((*marked_detections, *unmarked_detections), pseudo_label.dropped, is_satisfied)


def carry_over_pseudo_label(session: Session, image: Image, pseudo_label: PseudoLabel, steps: int) -> None:
    """Store `pseudo_label` for the new revision, so that the image's other boxes stay in the review and in exports.

    It is stored with `steps - 1`, so that the worker recomputes it. An image with a rejected click box is requeued.
    """
    if any(detection.dropped for detection in pseudo_label.kept):
        image.requeue_reason = image.requeue_reason or RequeueReason.REJECTED_BOX
    elif image.requeue_reason == RequeueReason.REJECTED_BOX:
        image.requeue_reason = None
    pseudo_labels.revalidate_pseudo_label(session, image.id, max(0, steps - 1), pseudo_label)


def get_undo_times(session: Session, author: str) -> dict[str, float]:
    """Return the creation times of the recent batches of `author` that are not reverted, by token, newest first."""
    query = select(Revision.batch, Revision.created).where(Revision.batch.is_not(None), Revision.revert_id.is_(None))
    query = query.where(Revision.author + "" == author).order_by(Revision.id.desc()).limit(MAX_UNDO_REVISIONS)
    min_created = time.time() - MAX_UNDO_AGE_SECONDS
    return {token: created for token, created in session.execute(query) if token and created >= min_created}


def undo_batch(session: Session, token: str) -> None:
    """Revert the revisions of the batch `token`, and restore the pseudo-labels that it replaced."""
    query = select(Revision).where(Revision.batch == token, Revision.revert_id.is_(None))
    for revision in session.scalars(query).all():
        image = images.get_row(session, revision.image_id)
        steps = images.get_record(session, revision.image_id).pseudo_label_steps
        if image.revision_id != revision.id or revision.replaced_pseudo_label is None:
            raise UserError(f"{image.name} has changed since the review, which therefore cannot be undone")
        revision.revert_id = token
        labels.refresh_current_revision(session, image)
        carry_over_pseudo_label(session, image, revision.replaced_pseudo_label, steps or 0)
