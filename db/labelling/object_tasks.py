"""Selecting the objects that a user refines or checks next, and leasing them to that user.

A task stores the object as it was served. Its verdict therefore applies to what the user saw, even if the worker has
rewritten the pseudo-label or another user has changed the image's other objects.
"""

import random
import time
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from sqlalchemy import Double, String, bindparam, literal_column, select, update
from sqlalchemy.orm import Session

from db.catalog import images, pending_edits
from db.enums import BoxStatus, ObjectTaskKind
from db.labelling.labels import LEASE_SECONDS
from db.labelling.review import Crop
from db.predictions import proposals
from db.predictions.objects import find_box, find_object
from db.tables import Image, ObjectTaskRow, Proposal
from detector.data.errors import UserError
from detector.data.labels import Detection, Mark, Origin, PseudoLabelSource
from detector.data.quality import ACCEPTED_IOU, get_expected_iou

MAX_SAMPLING_ATTEMPTS = 50  # per check
ACCEPTED_SAMPLE_SIZE = 2000  # images from which one accepted box is sampled

_USER_NAME = bindparam("user_name", type_=String)
_IS_LEASED_TO_OTHER = (
    Image.lease_owner.is_not(None)
    & (Image.lease_owner != _USER_NAME)
    & (Image.lease_expires > bindparam("now", type_=Double))
)
# A verdict would conflict with an edit of the whole image, or change what an audit scores.
_IS_AVAILABLE = (
    ~Image.is_validation
    & images.IS_READABLE
    & Image.auditor.is_(None)
    & ~_IS_LEASED_TO_OTHER
    & Image.id.not_in(pending_edits.IMAGE_IDS)
)
_IS_AVAILABLE_QUERY = select(Image.id).where(Image.id == bindparam("image_id"), _IS_AVAILABLE)
_PROPOSAL_ORDER = Proposal.expected_iou, Proposal.image_id, Proposal.box_index
_REFINE_QUERY = (
    select(Proposal.image_id, Proposal.box_index)
    .where(Proposal.status == BoxStatus.PENDING)
    .where(select(Image.id).where(Image.id == Proposal.image_id, _IS_AVAILABLE).exists())
    .order_by(*_PROPOSAL_ORDER)
    .limit(bindparam("limit"))
)
_IS_OPEN = ObjectTaskRow.lease_expires.is_not(None)
_HAS_ACCEPTED_BOXES = Image.accepted_box_count > literal_column("0")  # a literal, to match the partial index

ObjectKey = tuple[int, int]  # image id, and index into `PseudoLabel.kept` or the label's marks


@dataclass(frozen=True)
class ObjectTask:
    id: int
    kind: ObjectTaskKind
    record: images.ImageRecord  # the image's current state
    index: int | None  # into `record.pseudo_label.kept` and the label's marks; None if the object has changed
    mark: Mark | None  # the click or the accepted box; None for an object that a count or tag implies
    detection: Detection  # the model's box, which a check must not show

    @property
    def expected_iou(self) -> float:
        return get_expected_iou(self.detection)

    @property
    def point(self) -> tuple[float, float]:
        """The click, or else the centre of the box."""
        left, top, right, bottom = self.mark.corners if self.mark else self.detection.corners
        return (left + right) / 2, (top + bottom) / 2


def list_lowest_ious(session: Session, limit: int) -> Sequence[float]:
    """Return the expected IoUs of the next `limit` boxes to refine, in increasing order."""
    query = select(Proposal.expected_iou).where(Proposal.status == BoxStatus.PENDING)
    return session.scalars(query.order_by(Proposal.expected_iou).limit(limit)).all()


def lease_tasks(
    session: Session,
    kind: ObjectTaskKind,
    author: str,
    count: int,
    leased_ids: Collection[int] = (),
    rng: random.Random | None = None,
) -> list[ObjectTask]:
    """Lease up to `count` new tasks to `author`. Renew the tasks `leased_ids`, and release the user's others.

    A check that was released without a verdict is served again first, because dropping it would bias the sample.
    """
    release_tasks(session, author, leased_ids)
    now = time.time()
    open_rows = session.scalars(select(ObjectTaskRow).where(_IS_OPEN).order_by(ObjectTaskRow.id + 0)).all()
    leased_keys: set[ObjectKey] = set()
    abandoned_checks: dict[ObjectKey, ObjectTaskRow] = {}
    for row, task in zip(open_rows, _build_tasks(session, open_rows), strict=True):
        if task.index is not None and (row.lease_expires or 0) > now:
            leased_keys.add((row.image_id, task.index))
        elif task.index is not None and row.kind == ObjectTaskKind.CHECK:
            abandoned_checks[row.image_id, task.index] = row
        elif (row.lease_expires or 0) <= now:
            row.lease_expires = None

    parameters = {"user_name": author, "now": now}
    if kind == ObjectTaskKind.REFINE:
        rows = session.execute(_REFINE_QUERY, {**parameters, "limit": count + len(leased_keys)})
        candidates = iter([(image_id, index) for image_id, index in rows])
    else:
        candidates = _iterate_check_candidates(session, list(abandoned_checks), count, rng or random.Random())
    new_rows: list[ObjectTaskRow] = []
    while len(new_rows) < count and (key := next(candidates, None)):
        if key in leased_keys or not session.scalar(_IS_AVAILABLE_QUERY, {**parameters, "image_id": key[0]}):
            continue
        if new_row := _create_row(session, kind, author, images.get_record(session, key[0]), key[1]):
            leased_keys.add(key)
            new_rows.append(new_row)
            if kind == ObjectTaskKind.CHECK and key in abandoned_checks:
                abandoned_checks[key].lease_expires = None
    session.flush()
    return _build_tasks(session, new_rows)


def lease_crop(session: Session, crop: Crop, author: str) -> ObjectTask:
    """Lease the object that `crop` of the Review grid shows to `author`, for refining."""
    record = images.get_record(session, crop.image_id)
    require_editable(session, record, author)
    index = _find_crop(record, crop)
    row = None if index is None else _create_row(session, ObjectTaskKind.REFINE, author, record, index)
    if row is None:
        raise UserError(f"this box of {record.file.name} has changed meanwhile")
    session.flush()
    return get_task(session, row.id)


def release_tasks(session: Session, author: str, leased_ids: Collection[int] = ()) -> None:
    """Release the open tasks of `author` except `leased_ids`, which are renewed. A released task accepts a verdict."""
    statement = update(ObjectTaskRow).where(_IS_OPEN, ObjectTaskRow.lease_owner == author)
    session.execute(statement.values(lease_expires=0))
    if leased_ids:
        is_kept = ObjectTaskRow.id.in_(leased_ids)
        session.execute(statement.where(is_kept).values(lease_expires=time.time() + LEASE_SECONDS))


def get_task(session: Session, task_id: int) -> ObjectTask:
    return _build_tasks(session, [session.get_one(ObjectTaskRow, task_id)])[0]


def require_editable(session: Session, record: images.ImageRecord, author: str) -> None:
    """Raise UserError unless `author` may change single objects of the image now."""
    if session.scalar(_IS_AVAILABLE_QUERY, {"user_name": author, "now": time.time(), "image_id": record.id}):
        return
    if record.is_validation:
        reason = "is held out"
    elif record.read_error:
        reason = "cannot be read"
    elif record.auditor is not None:
        reason = "is in the open audit"
    elif record.has_pending_edit:
        reason = "has an edit that is not submitted"
    else:
        reason = "is being labelled by another user"
    raise UserError(f"{record.file.name} {reason}")


def _build_tasks(session: Session, rows: Sequence[ObjectTaskRow]) -> list[ObjectTask]:
    tasks = []
    for row, record in zip(rows, images.get_records(session, [row.image_id for row in rows]), strict=True):
        index = find_object(record.label, record.pseudo_label, row.mark, row.detection)
        tasks.append(ObjectTask(row.id, ObjectTaskKind(row.kind), record, index, row.mark, row.detection))
    return tasks


def _create_row(
    session: Session, kind: ObjectTaskKind, author: str, record: images.ImageRecord, index: int
) -> ObjectTaskRow | None:
    """Add a task for the object at `index` of the image. Return None if the object has no box at present."""
    marks = record.label.marks if record.label else ()
    mark = replace(marks[index], mask=None) if index < len(marks) else None
    if mark and mark.is_box and mark.class_id:
        detection = Detection(mark.corners, mark.class_id, 1.0, PseudoLabelSource.BOX, expected_iou=ACCEPTED_IOU)
    elif record.pseudo_label and not record.pseudo_label.kept[index].dropped:
        detection = record.pseudo_label.kept[index]
    else:
        return None
    row = ObjectTaskRow(
        image_id=record.id,
        kind=kind,
        lease_owner=author,
        lease_expires=time.time() + LEASE_SECONDS,
        mark=mark,
        detection=detection,
        steps=record.pseudo_label_steps or 0,
    )
    session.add(row)
    return row


def _find_crop(record: images.ImageRecord, crop: Crop) -> int | None:
    """Return the index of the pseudo-label box that `crop` shows, or None if it is no longer one."""
    if not (record.label and record.pseudo_label):
        return None
    indices: list[int] = [
        row["box_index"] for row in proposals.build_rows(record.id, record.label, record.pseudo_label)
    ]
    if crop.revision == record.revision_id and crop.index < len(record.label.marks):
        return crop.index if crop.index in indices else None
    match = find_box([record.pseudo_label.kept[index] for index in indices], Mark(crop.corners, crop.class_id))
    return None if match is None else indices[match]


def _iterate_check_candidates(
    session: Session, abandoned_keys: Sequence[ObjectKey], count: int, rng: random.Random
) -> Iterator[ObjectKey]:
    """Yield `abandoned_keys`, and then uniform samples of the pseudo-label boxes and accepted boxes."""
    yield from abandoned_keys
    counts = proposals.get_box_counts(session)
    weights = [*(iou_bin.box_count for iou_bin in counts.bins), counts.accepted_count]
    if not any(weights):
        return
    for iou_bin in rng.choices([*counts.bins, None], weights, k=count * MAX_SAMPLING_ATTEMPTS):
        yield _sample_proposal(session, iou_bin, rng) if iou_bin else _sample_accepted_box(session, rng)


def _sample_proposal(session: Session, iou_bin: proposals.IouBin, rng: random.Random) -> ObjectKey:
    query = select(Proposal.image_id, Proposal.box_index).order_by(*_PROPOSAL_ORDER)
    query = query.where(Proposal.status == iou_bin.status, Proposal.expected_iou >= iou_bin.min_iou)
    image_id, index = session.execute(query.offset(rng.randrange(iou_bin.box_count)).limit(1)).one()
    return image_id, index


def _sample_accepted_box(session: Session, rng: random.Random) -> ObjectKey:
    """Sample an accepted box from ACCEPTED_SAMPLE_SIZE random images, which in most projects are all that have one."""
    query = select(Image.id, Image.accepted_box_count).where(_HAS_ACCEPTED_BOXES).order_by(Image.random_key)
    is_after_start = Image.random_key >= rng.random()
    rows = list(session.execute(query.where(is_after_start).limit(ACCEPTED_SAMPLE_SIZE)))
    rows += session.execute(query.where(~is_after_start).limit(ACCEPTED_SAMPLE_SIZE - len(rows)))
    (image_id,) = rng.choices([row.id for row in rows], [row.accepted_box_count for row in rows])
    label = images.get_record(session, image_id).label
    assert label
    indices = [index for index, mark in enumerate(label.marks) if mark.is_box and mark.origin == Origin.ACCEPTED]
    return image_id, rng.choice(indices)
