"""Routes of the Review tab: the grid of pseudo-labels, the model's disagreements with labels, and the audit."""

import math
from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, Body, Query, Response
from pydantic import BaseModel, Field

from app.web.routes.dependencies import CurrentUser, Id, Limit, Offset, OpenStore, OptionalClassId, PathId
from app.web.schemas import MAX_SESSION_SECONDS
from db.catalog import images
from db.labelling import audit, object_verdicts, review
from db.predictions import disagreements
from detector.data import images as image_io
from detector.data.errors import UserError
from detector.data.labels import Mark, PseudoLabelSource
from detector.data.matching import Disagreement
from detector.data.quality import get_expected_iou

CROP_SIDE = 240
Pixels = Annotated[float, Query(ge=-1e6, le=1e6)]

router = APIRouter(tags=["review"])


@router.get("/images/{image_id}/crop")
def get_crop(store: OpenStore, image_id: PathId, left: Pixels, top: Pixels, side: Pixels) -> Response:
    """Return a square region of an image as a small JPEG."""
    with store.read_transaction() as session:
        file = images.get_file(session, image_id)
    longer_side = max(file.width, file.height)
    max_side = 3 * longer_side + 100
    if not 1 <= side <= max_side:
        raise UserError(f"side must be between 1 and {max_side} pixels, got {side:g}")
    decode_side = math.ceil(longer_side * min(1, CROP_SIDE / side))
    image = image_io.decode_verified(store.directory / file.path, file.digest, decode_side)
    scale = max(image.size) / longer_side
    x, y = round(scale * left), round(scale * top)
    size = max(1, round(scale * side))
    crop = image.crop((x, y, x + size, y + size)).resize((CROP_SIDE, CROP_SIDE))
    headers = {"cache-control": "private, max-age=600"}
    return Response(image_io.encode_image(crop), media_type="image/jpeg", headers=headers)


@dataclass(frozen=True)
class PendingBox:
    crop: review.Crop
    name: str  # of the image file
    score: float
    expected_iou: float
    source: PseudoLabelSource
    mark: Mark | None  # the user's mark that the box completes


@dataclass(frozen=True)
class ReviewGrid:
    pending_by_class: dict[int, int]  # box count per class id
    class_id: int | None
    boxes: list[PendingBox]
    undo_tokens: list[str]  # the caller's recent batches and object verdicts, newest first


@router.get("/review")
def get_review_grid(
    store: OpenStore, user: CurrentUser, class_id: OptionalClassId = None, offset: Offset = 0, limit: Limit = 60
) -> ReviewGrid:
    """Return the pseudo-labels of one class on weakly labelled images, lowest expected IoU first."""
    with store.read_transaction() as session:
        pending_by_class = review.count_pending_by_class(session)
        class_id = class_id or min(pending_by_class, default=None)
        boxes = []
        for record, index in review.list_pending(session, class_id or 0, offset, limit):
            assert record.pseudo_label and record.label and record.revision_id
            box = record.pseudo_label.kept[index]
            mark = record.label.marks[index] if index < len(record.label.marks) else None
            crop = review.Crop(record.id, record.revision_id, index, box.corners, box.class_id)
            boxes.append(PendingBox(crop, record.file.name, box.score, get_expected_iou(box), box.source, mark))
        times = review.get_undo_times(session, user.name) | object_verdicts.get_undo_times(session, user.name)
        return ReviewGrid(pending_by_class, class_id, boxes, sorted(times, key=times.__getitem__, reverse=True))


class VerdictBatchBody(BaseModel):
    token: str = Field(min_length=8, max_length=64, description="The batch's idempotency key.")
    verdict: review.Verdict
    crops: list[review.Crop] = Field(min_length=1, max_length=200)
    new_class: Id | None = None
    active_seconds: float = Field(ge=0, le=MAX_SESSION_SECONDS)


@router.post("/review")
def apply_verdicts(store: OpenStore, user: CurrentUser, body: VerdictBatchBody) -> None:
    """Accept, reject or reclassify a batch of pseudo-labels."""
    with store.write_transaction() as session:
        review.apply_batch(session, review.VerdictBatch(**dict(body)), user.name)


@router.post("/review/undo")
def undo_verdicts(store: OpenStore, user: CurrentUser, token: Annotated[str, Body(embed=True)]) -> None:
    """Undo the batch or the object verdict `token`, unless its images have changed since."""
    with store.write_transaction() as session:
        if object_verdicts.has_token(session, token):
            object_verdicts.undo_verdict(session, token, user.name)
        else:
            review.undo_batch(session, token)


@dataclass(frozen=True)
class ImageDisagreement:
    image_id: int
    name: str
    author: str | None
    disagreement: Disagreement


@dataclass(frozen=True)
class DisagreementPage:
    disagreements: list[ImageDisagreement]
    total: int
    inspected_image_count: int  # the part of `image_count` that the list covers
    image_count: int  # labelled training images or, with a class, scored validation images


@router.get("/disagreements")
def list_disagreements(
    store: OpenStore, class_id: OptionalClassId = None, offset: Offset = 0, limit: Limit = 60
) -> DisagreementPage:
    """Return likely mistakes in training labels or, with `class_id`, the model's errors on the validation set."""
    with store.read_transaction() as session:
        rows, total = disagreements.list_disagreements(session, class_id, offset, limit)
        inspected_image_count, image_count = disagreements.get_coverage(session, class_id)
    items = [
        ImageDisagreement(record.id, record.file.name, record.author, disagreement) for record, disagreement in rows
    ]
    return DisagreementPage(items, total, inspected_image_count, image_count)


@router.post("/images/{image_id}/confirm")
def confirm_label(store: OpenStore, image_id: PathId) -> None:
    """Confirm that an image's label is correct, which removes its disagreements from the list."""
    with store.write_transaction() as session:
        disagreements.confirm_label(session, image_id)


@router.get("/audit")
def get_audit(store: OpenStore) -> audit.AuditResult:
    """Return the precision and recall of the pseudo-labels, as measured by the latest audit."""
    with store.read_transaction() as session:
        return audit.get_latest_result(session)


@router.post("/audit")
def start_audit(store: OpenStore, user: CurrentUser) -> dict[str, int]:
    """Sample images for an audit, and put them first in the caller's queue."""
    with store.write_transaction() as session:
        return {"drawn": audit.start_audit(session, user.name)}


@router.post("/audit/resume")
def resume_audit(store: OpenStore, user: CurrentUser) -> None:
    """Put the open audit's remaining images first in the caller's queue."""
    with store.write_transaction() as session:
        audit.resume_audit(session, user.name)


@router.post("/audit/finish")
def finish_audit(store: OpenStore) -> None:
    """Close the open audit with the images scored so far."""
    with store.write_transaction() as session:
        audit.finish_audit(session)


@router.post("/audit/cancel")
def cancel_audit(store: OpenStore) -> None:
    """Discard the open audit's scores. The labels that it corrected are kept."""
    with store.write_transaction() as session:
        audit.cancel_audit(session)
