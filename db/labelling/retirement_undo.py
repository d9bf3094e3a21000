"""Undoing the latest merge or retirement of a class.

An image that has not been labelled since returns to its earlier revision. Any other image keeps its newer label, gets
the class's earlier objects back, and does not cover that class, since its author was not asked about it.
"""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import select, update

from db import settings
from db.catalog import classes, images
from db.core.batch_writer import BatchWriter
from db.enums import Purpose
from db.labelling import class_merge, labels
from db.labelling.class_restoration import references_class, restore_class
from db.settings import Retirement, Retirements, UndoProgress
from db.store import Session, Store
from db.tables import Draft, ObjectClass, Revision
from detector.data.errors import UserError
from detector.data.labels import Evidence


@dataclass(frozen=True)
class UndoableRetirement:
    uid: str
    class_name: str
    target_name: str | None


def get_undoable(session: Session) -> UndoableRetirement | None:
    """Return the latest merge or retirement, or None."""
    stack = settings.read_setting(session, Retirements).stack
    if not stack:
        return None
    latest = stack[-1]
    return UndoableRetirement(latest.uid, latest.class_name, classes.get_names(session).get(latest.target_id or 0))


def undo_retirement(store: Store, uid: str, author: str) -> int:
    """Undo the retirement `uid`. Return the number of images submitted since, which must be checked for the class."""
    with store.write_transaction() as session:
        stack = settings.read_setting(session, Retirements).stack
        if not stack or stack[-1].uid != uid:
            raise UserError("that is no longer the latest merge or retirement")
        retirement = stack[-1]
        progress = settings.read_setting(session, UndoProgress)
        if progress.uid != uid:
            progress = UndoProgress(uid=uid, last_revision_id=labels.get_latest_revision(session))
            _reinstate_class(session, retirement)
            settings.write_setting(session, progress)
    with store.read_transaction() as session:
        is_newer = Revision.id.between(retirement.last_revision_id + 1, progress.last_revision_id)
        affected_ids = session.scalars(select(Revision.image_id).where(is_newer).union(select(Draft.image_id))).all()
    unchecked_count = 0

    def restore_batch(session: Session, image_ids: Sequence[int]) -> None:
        nonlocal unchecked_count
        retired = classes.get_retired(session)
        for image_id in image_ids:
            if _restore_image(session, image_id, retirement, retired, author):
                unchecked_count += 1
        settings.write_setting(session, progress.model_copy(update={"last_image_id": image_ids[-1]}))

    remaining_ids = sorted(image_id for image_id in affected_ids if image_id > progress.last_image_id)
    BatchWriter(store).write_batches(remaining_ids, restore_batch)
    with store.write_transaction() as session:
        settings.write_setting(session, Retirements(stack=stack[:-1]))
    return unchecked_count


def _reinstate_class(session: Session, retirement: Retirement) -> None:
    row = session.get_one(ObjectClass, retirement.class_id)
    if row.is_retired:  # False if the retirement was interrupted
        row.is_retired = False
        row.merged_into = None
        session.flush()
        try:
            classes.rename_class(session, row.name, retirement.class_name)
        except UserError as error:
            raise UserError(f"{error}; rename that class first") from error
    is_redirected = ObjectClass.id.in_(retirement.redirected_class_ids)
    session.execute(update(ObjectClass).where(is_redirected).values(merged_into=row.id))
    class_merge.invalidate_predictions(session)


def _restore_image(
    session: Session, image_id: int, retirement: Retirement, retired: dict[int, int | None], author: str
) -> bool:
    """Return whether the image was labelled after `retirement`. `retired` has the classes that stay retired."""
    class_id = retirement.class_id
    image = images.get_row(session, image_id)
    original = Evidence()
    newer_revisions: list[Revision] = []
    for revision in labels.list_revision_rows(session, image_id):
        is_newer = revision.id > retirement.last_revision_id
        if is_newer and revision.purpose == Purpose.MAINTENANCE and revision.token is None:
            revision.revert_id = retirement.uid  # even if it is already reverted, or a restore would reapply it
        elif is_newer and not references_class(revision.evidence, class_id):
            # Every label covers the retired classes. Correct all revisions in place, since a revert can expose any.
            revision.covered = revision.covered - {class_id}
            if revision.revert_id is None:
                newer_revisions.append(revision)
        elif revision.revert_id is None:
            original = revision.evidence
            newer_revisions = []

    def restore_evidence(source: Evidence, current: Evidence) -> Evidence:
        source, current = source.remap_classes(retired), current.remap_classes(retired)
        return restore_class(source, current, class_id, retirement.target_id)

    saved_draft = retirement.drafts.get(image_id)
    if saved_draft is not None and any(revision.purpose == Purpose.LABELLING for revision in newer_revisions):
        original = saved_draft  # the draft has been submitted since
    if draft := session.get(Draft, image_id):
        evidence = restore_evidence(saved_draft or original, draft.evidence)
        if evidence != draft.evidence:
            draft.evidence = evidence
            # An open editor must get an edit conflict instead of overwriting the restored draft.
            draft.version += 1
            draft.token = ""
    if newer_revisions:
        latest = newer_revisions[-1]
        evidence = restore_evidence(original, latest.evidence)
        if evidence != latest.evidence:
            # The token distinguishes this from a retirement's revisions, so that a further undo preserves it.
            restoration = Revision(author=author, purpose=Purpose.MAINTENANCE, token=uuid.uuid4().hex)
            labels.append_revision(session, image, restoration, evidence, latest.covered)
    labels.refresh_current_revision(session, image)
    return bool(newer_revisions)
