"""Merging a class into another, or retiring it. Labels get new revisions, so the old ones stay in their history."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import Text, case, func, select, type_coerce, update

from db import settings
from db.catalog import classes, images
from db.core.batch_writer import BatchWriter
from db.enums import ImageState
from db.labelling import labels
from db.predictions import imported_predictions, proposals
from db.settings import Retirement, Retirements, UndoProgress
from db.store import Session, Store
from db.tables import NO_PSEUDO_LABEL, Draft, Image, ImageClass, ObjectClass, Revision
from detector.data.errors import UserError
from detector.data.labels import LabelKind

ClassIds = tuple[int, int | None]  # the class, and its merge target or None


@dataclass(frozen=True)
class Preview:
    """What a merge or a retirement would affect."""

    class_name: str
    target_name: str | None
    class_ids: ClassIds
    object_count: int
    image_count: int


def get_preview(session: Session, name: str, target_name: str | None) -> Preview:
    """Count the objects and images of the class `name`. Raise UserError if it cannot be merged or retired."""
    class_id, target_id = _resolve_class_ids(session, name, target_name)
    has_class = ImageClass.class_id == class_id
    totals_query = select(func.coalesce(func.sum(ImageClass.marks), 0), func.count()).where(has_class)
    object_count, image_count = session.execute(totals_query).one()
    tagged_query = (
        select(Revision.evidence, ImageClass.marks)
        .join_from(ImageClass, Image)
        .join(Revision, Revision.id == Image.revision_id)
        .where(has_class, Image.kind.in_([LabelKind.COUNTS, LabelKind.TAGS]))
    )
    for evidence, mark_count in session.execute(tagged_query.execution_options(yield_per=2000)):
        # A tag without a count means at least one object.
        object_count += sum(max(0, (tag.count or 1) - mark_count) for tag in evidence.tags if tag.class_id == class_id)
    return Preview(name, target_name, (class_id, target_id), object_count, image_count)


def retire_class(
    store: Store, name: str, target_name: str | None, author: str, expected_ids: ClassIds | None = None
) -> int:
    """Merge the class `name` into `target_name`, or retire it if that is None. Return the number of changed labels.

    The class itself is updated last, so an interrupted job can be repeated.
    Raise UserError if `expected_ids` is given and the names no longer refer to those classes.
    """
    with store.write_transaction() as session:
        class_id, target_id = _resolve_class_ids(session, name, target_name, expected_ids)
        _push_retirement(session, name, class_id, target_id)
    changed_count = 0

    def rewrite_labels(session: Session, image_ids: Sequence[int]) -> None:
        nonlocal changed_count
        query = select(Image).where(Image.id.in_(image_ids), Image.state == ImageState.FINISHED)
        image_rows = session.scalars(query).all()
        changed_count += labels.remap_retired_classes(session, image_rows, {class_id: target_id}, author)

    # The second pass rewrites what was labelled during the first, so that the final transaction is short.
    change_sequence = 0
    for _ in range(2):
        with store.read_transaction() as session:
            affected_ids = _list_affected_ids(session, class_id, change_sequence)
            change_sequence = images.get_last_change(session)
        BatchWriter(store).write_batches(affected_ids, rewrite_labels)
    with store.write_transaction() as session:
        _resolve_class_ids(session, name, target_name, (class_id, target_id))
        for chunk in images.split_into_chunks(_list_affected_ids(session, class_id, change_sequence)):
            rewrite_labels(session, chunk)
        _complete_retirement(session, class_id, target_id)
    return changed_count


def invalidate_predictions(session: Session) -> None:
    """Mark the model's pseudo-labels and disagreements as stale. Call it after the set of classes has changed."""
    needs_pseudo_label = Image.pseudo_label_steps.is_not(None)
    session.execute(
        update(Image)
        .where(needs_pseudo_label | (Image.inspected_change == Image.change_sequence))
        .where(~imported_predictions.AWAITS_CHECK)
        .values(
            change_sequence=images.get_last_change(session) + 1,
            pseudo_label_steps=case((needs_pseudo_label, NO_PSEUDO_LABEL)),
        )
    )
    proposals.delete_all_proposals(session)


def _resolve_class_ids(
    session: Session, name: str, target_name: str | None, expected_ids: ClassIds | None = None
) -> ClassIds:
    class_id = classes.get_class_id(session, name)
    target_id = None if target_name is None else classes.get_class_id(session, target_name)
    if expected_ids not in (None, (class_id, target_id)):
        raise UserError("the classes were renamed meanwhile; choose the class again")
    if target_id == class_id:
        raise UserError("a class cannot be merged into itself")
    if len(classes.get_names(session)) == 1:
        raise UserError("the only class cannot be retired")
    return class_id, target_id


def _list_affected_ids(session: Session, class_id: int, after_sequence: int) -> Sequence[int]:
    """Return the submitted images changed after `after_sequence` whose label may reference or not cover the class."""
    json_text = type_coerce(Revision.evidence, Text)
    references_class = json_text.contains(f'"class_id":{class_id},') | json_text.contains(f'"class_id":{class_id}}}')
    lacks_classes = Image.classes_covered < classes.get_max_id(session)
    query = select(Image.id).join(Revision, Revision.id == Image.revision_id)
    return session.scalars(query.where(Image.change_sequence > after_sequence, references_class | lacks_classes)).all()


def _push_retirement(session: Session, name: str, class_id: int, target_id: int | None) -> None:
    """Add the retirement to the undo stack."""
    history = settings.read_setting(session, Retirements)
    if history.stack:
        latest = history.stack[-1]
        if settings.read_setting(session, UndoProgress).uid == latest.uid:
            raise UserError(f"the undo for {latest.class_name!r} is incomplete; repeat it first")
        if (latest.class_id, latest.target_id) == (class_id, target_id):
            return  # an interrupted job is being repeated
    retirement = Retirement(
        uid=uuid.uuid4().hex,
        class_id=class_id,
        class_name=name,
        target_id=target_id,
        last_revision_id=labels.get_latest_revision(session),
    )
    history.stack.append(retirement)
    settings.write_setting(session, history)


def _complete_retirement(session: Session, class_id: int, target_id: int | None) -> None:
    """Mark the class as retired, rewrite the drafts, and store their previous state on the undo stack."""
    history = settings.read_setting(session, Retirements)
    retirement = history.stack[-1]
    session.execute(
        update(ObjectClass).where(ObjectClass.id == class_id).values(is_retired=True, merged_into=target_id)
    )
    redirect = update(ObjectClass).where(ObjectClass.merged_into == class_id).values(merged_into=target_id)
    retirement.redirected_class_ids = list(session.scalars(redirect.returning(ObjectClass.id)))
    for draft in session.scalars(select(Draft)).all():
        retirement.drafts[draft.image_id] = draft.evidence
        evidence = draft.evidence.remap_classes({class_id: target_id})
        if evidence != draft.evidence:
            draft.evidence = evidence
            labels.refresh_current_revision(session, images.get_row(session, draft.image_id))
    settings.write_setting(session, history)
    imported_predictions.remap_classes(session, {class_id: target_id})
    invalidate_predictions(session)
