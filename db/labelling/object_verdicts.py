"""Storing and undoing the verdicts of object tasks. Each verdict except a skip is also a revision."""

import time
import uuid
from dataclasses import dataclass, replace

from sqlalchemy import select
from sqlalchemy.orm import Session

from db.catalog import classes, images
from db.enums import ObjectTaskKind, ObjectVerdict, Purpose
from db.labelling import labels, object_tasks, review
from db.labelling.object_edit import ObjectChangedError, ObjectEdit, select_origin
from db.labelling.object_tasks import ObjectTask
from db.metrics import verdicts
from db.predictions import objects, pseudo_labels
from db.tables import Draft, ObjectTaskRow, ObjectVerdictRow, Revision
from detector.data.errors import UserError
from detector.data.labels import BoxXYXY, Evidence, Mark, Mask, Origin, PseudoLabel
from detector.data.matching import compute_overlaps
from detector.data.quality import get_expected_iou

MAX_UNDO_VERDICTS = 200
CHECK_VERDICTS = ObjectVerdict.DRAW, ObjectVerdict.DELETE, ObjectVerdict.SKIP
VERDICTS_WITH_CORNERS = ObjectVerdict.ALTERNATIVE, ObjectVerdict.EDIT, ObjectVerdict.DRAW

_CURRENT_QUERY = verdicts.filter_current(select(ObjectVerdictRow))


@dataclass(frozen=True)
class Submission:
    token: str  # idempotency key
    task_id: int
    verdict: ObjectVerdict
    active_seconds: float
    corners: BoxXYXY | None = None  # required for VERDICTS_WITH_CORNERS
    class_id: int | None = None  # None keeps the class that was shown


def apply_verdict(session: Session, submission: Submission, author: str) -> None:
    """Store the verdict of a task that was leased to `author`. Idempotent per `submission.token`.

    Raise UserError if the object has changed since it was served, or if its image is being edited.
    """
    if has_token(session, submission.token):
        return
    task_row = session.get(ObjectTaskRow, submission.task_id)
    if task_row is None or task_row.lease_owner != author:
        raise UserError(f"{author} has no object task with id {submission.task_id}")
    if session.scalar(_CURRENT_QUERY.where(ObjectVerdictRow.task_id == task_row.id)):
        raise UserError(f"object task {task_row.id} already has a verdict")
    if labels.find_revision_by_token(session, submission.token):
        raise UserError(f"token {submission.token!r} belongs to a submitted label")
    _validate(submission, task_row.kind)
    task = _get_remapped_task(session, task_row)
    row = ObjectVerdictRow(
        task_id=task.id,
        token=submission.token,
        author=author,
        kind=task.kind,
        verdict=submission.verdict,
        active_seconds=submission.active_seconds,
        expected_iou=get_expected_iou(task.detection),
    )
    if submission.verdict != ObjectVerdict.SKIP:
        object_tasks.require_editable(session, task.record, author)
        row.mark = None if submission.verdict == ObjectVerdict.DELETE else _build_mark(session, task, submission)
        row.iou = _compute_iou(task, row.mark)
        edit = ObjectEdit(task.mark, task.detection, row.mark)
        evidence = edit.apply(task.record)
        evidence.validate()
        revision = Revision(
            token=submission.token, author=author, purpose=Purpose(task.kind), active_seconds=submission.active_seconds
        )
        row.revision_id = _append_revision(session, task.record, revision, evidence)
        _update_draft_and_pseudo_label(
            session, task.record, edit.update_pseudo_label(task.record, evidence), task_row.steps
        )
    task_row.lease_expires = None
    session.add(row)
    session.flush()
    if submission.verdict == ObjectVerdict.SKIP:
        pseudo_labels.refresh_proposals(session, task.record)


def undo_verdict(session: Session, token: str, author: str) -> ObjectTask:
    """Undo the verdict that `author` gave with `token`, and lease its task again. Idempotent."""
    row = _find_row(session, token)
    if row is None or row.author != author:
        raise UserError(f"{author} has no verdict with token {token!r}")
    task_row = session.get_one(ObjectTaskRow, row.task_id)
    if not row.is_undone:
        row.is_undone = True
        task_row.lease_expires = time.time() + labels.LEASE_SECONDS
        session.flush()
        task = _get_remapped_task(session, task_row)
        if row.revision_id is None:
            pseudo_labels.refresh_proposals(session, task.record)
        else:
            _undo_revision(session, row, task, task_row)
    return _get_remapped_task(session, task_row)


def has_token(session: Session, token: str) -> bool:
    return _find_row(session, token) is not None


def get_undo_times(session: Session, author: str) -> dict[str, float]:
    """Return the creation times of the recent verdicts of `author` that can be undone, by token, newest first."""
    query = _CURRENT_QUERY.where(ObjectVerdictRow.author == author).order_by(ObjectVerdictRow.id.desc())
    min_created = time.time() - review.MAX_UNDO_AGE_SECONDS
    rows = session.scalars(query.limit(MAX_UNDO_VERDICTS))
    return {row.token: row.created for row in rows if row.created >= min_created}


def _find_row(session: Session, token: str) -> ObjectVerdictRow | None:
    return session.scalar(select(ObjectVerdictRow).where(ObjectVerdictRow.token == token))


def _validate(submission: Submission, kind: str) -> None:
    verdict = submission.verdict
    if kind == ObjectTaskKind.CHECK and verdict not in CHECK_VERDICTS:
        raise UserError(f"the verdict of a check must be one of {', '.join(CHECK_VERDICTS)}, got '{verdict}'")
    if (submission.corners is not None) != (verdict in VERDICTS_WITH_CORNERS):
        raise UserError(
            f"corners is required for the verdicts {', '.join(VERDICTS_WITH_CORNERS)} and must otherwise be absent,"
            f" got {submission.corners} for '{verdict}'"
        )
    if verdict == ObjectVerdict.RECLASS and submission.class_id is None:
        raise UserError("class_id is required for the verdict 'reclass'")


def _remap_mark(session: Session, mark: Mark | None) -> Mark | None:
    """Return `mark` with the class that its own was merged into. Raise UserError if its class was retired."""
    if mark is None:
        return None
    if marks := Evidence((mark,)).remap_classes(classes.get_retired(session)).marks:
        return marks[0]
    raise UserError(f"class id {mark.class_id} has been retired")


def _get_remapped_task(session: Session, row: ObjectTaskRow) -> ObjectTask:
    """Return the task of `row` after the class merges since it was served."""
    task = object_tasks.get_task(session, row.id)
    class_id = classes.get_retired(session).get(task.detection.class_id) or task.detection.class_id
    return replace(task, mark=_remap_mark(session, task.mark), detection=replace(task.detection, class_id=class_id))


def _build_mark(session: Session, task: ObjectTask, submission: Submission) -> Mark:
    """Return the box mark that `submission` gives the object of `task`."""
    verdict, detection = submission.verdict, task.detection
    if verdict == ObjectVerdict.ALTERNATIVE and submission.corners not in detection.alternatives:
        raise UserError(f"corners must be one of the task's alternatives, got {submission.corners}")
    is_edited = verdict in (ObjectVerdict.EDIT, ObjectVerdict.DRAW)
    origin = Origin.DRAWN if task.kind == ObjectTaskKind.CHECK else select_origin(task.mark, is_edited)
    mark = Mark(submission.corners or detection.corners, submission.class_id or detection.class_id, origin)
    image = images.get_row(session, task.record.id)
    if marks := labels.normalize_evidence(session, image, Evidence((mark,))).marks:
        return marks[0]
    raise UserError(f"class id {mark.class_id} has been retired")


def _compute_iou(task: ObjectTask, result: Mark | None) -> float:
    """Return the IoU of the served box with `result`. It is 0 if there is no object, or a check found another class."""
    if result is None or (task.kind == ObjectTaskKind.CHECK and result.class_id != task.detection.class_id):
        return 0.0
    return float(compute_overlaps([result], [task.detection.corners])[0, 0])


def _append_revision(session: Session, record: images.ImageRecord, revision: Revision, evidence: Evidence) -> int:
    image = images.get_row(session, record.id)
    return labels.append_revision(session, image, revision, evidence, record.covered or frozenset())


def _update_draft_and_pseudo_label(
    session: Session, previous: images.ImageRecord, pseudo_label: PseudoLabel | None, steps: int
) -> None:
    """Update the draft and the pseudo-label of an image whose label has just changed from that of `previous`."""
    if draft := session.get(Draft, previous.id):
        # It equals the previous label, and would otherwise become a pending edit that reverses the change.
        session.delete(draft)
    if pseudo_label:
        image = images.get_row(session, previous.id)
        review.carry_over_pseudo_label(session, image, pseudo_label, previous.pseudo_label_steps or steps)


def _find_mask(label: Evidence, task_row: ObjectTaskRow) -> Mask | None:
    """Return the mask that the task's mark has in `label`. The task itself stores the mark without it."""
    index = objects.find_mark(label.marks, task_row.mark) if task_row.mark else None
    return None if index is None else label.marks[index].mask


def _undo_revision(session: Session, row: ObjectVerdictRow, task: ObjectTask, task_row: ObjectTaskRow) -> None:
    """Revert the verdict's revision if it is current. Otherwise append its inverse, which keeps the later changes."""
    record = task.record
    object_tasks.require_editable(session, record, row.author)
    revision = session.get_one(Revision, row.revision_id)
    revisions = [other for other in labels.list_revision_rows(session, record.id) if not other.revert_id]
    is_relabelled = any(other.id > revision.id and other.purpose == Purpose.LABELLING for other in revisions)
    if revision.revert_id or is_relabelled:
        raise ObjectChangedError(record)
    edit = ObjectEdit(task.mark, task.detection, _remap_mark(session, row.mark))
    if record.revision_id == revision.id:
        revision.revert_id = revision.token
        labels.refresh_current_revision(session, images.get_row(session, record.id))
        evidence = images.get_record(session, record.id).label or Evidence()
    else:
        earlier_revision = [other for other in revisions if other.id < revision.id][-1]
        evidence = edit.invert(record, _find_mask(earlier_revision.evidence, task_row))
        # The token distinguishes it from the revisions of a class merge, which undoing the merge reverts.
        inverse = Revision(token=uuid.uuid4().hex, author=row.author, purpose=Purpose.MAINTENANCE)
        _append_revision(session, record, inverse, evidence)
    _update_draft_and_pseudo_label(session, record, edit.restore_pseudo_label(record, evidence), task_row.steps)
