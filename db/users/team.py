"""Statistics by author, and a lead's operations on an author's work: send back, revert and restore."""

import uuid
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from sqlalchemy import func, select, update

from db.catalog import classes, images
from db.core.batch_writer import BatchWriter
from db.enums import ImageState, Purpose, RequeueReason
from db.labelling import labels
from db.store import Session, Store
from db.tables import Account, Draft, GoldAnswer, Image, ImageCount, RevertSnapshot, Revision, TimeSpent
from detector.data.errors import UserError
from detector.data.labels import Evidence

_OBJECT_PURPOSES = Purpose.REFINE, Purpose.CHECK
# Ends the `revert_id` of an object verdict that was reverted only because of the revision that it derives from.
_DERIVED_SUFFIX = "/derived"
# Reverted by a lead. A revision that its author undid has its own token as `revert_id`.
_IS_REVERTED = (
    Revision.revert_id.is_not(None)
    & Revision.revert_id.is_distinct_from(Revision.token)
    & ~Revision.revert_id.endswith(_DERIVED_SUFFIX)
    & Revision.purpose.in_([Purpose.LABELLING, *_OBJECT_PURPOSES])
)


@dataclass
class AuthorStatistics:
    images: int = 0
    seconds: float = 0
    seconds_per_image: dict[str, float] = field(default_factory=dict)  # by label kind
    gold_answers: int = 0
    agreement: float | None = None  # the mean F1 score on gold images, from 0 to 1
    sent_back: int = 0
    reverted: int = 0
    drafts: int = 0
    reverted_drafts: int = 0
    verdicts: int = 0  # revisions from object tasks that are not reverted


def get_author_statistics(session: Session) -> dict[str, AuthorStatistics]:
    """Return the statistics of every author, by name."""
    statistics: defaultdict[str, AuthorStatistics] = defaultdict(AuthorStatistics)
    group_columns = TimeSpent.author, TimeSpent.kind, TimeSpent.purpose
    time_query = (
        select(*group_columns, func.sum(TimeSpent.images), func.sum(TimeSpent.active_seconds))
        .where(TimeSpent.is_timed, TimeSpent.labels > 0)
        .group_by(*group_columns)
    )
    for author, kind, purpose, image_count, seconds in session.execute(time_query):
        statistics[author].seconds += seconds
        if purpose == Purpose.LABELLING:
            statistics[author].seconds_per_image[kind] = seconds / image_count

    gold_query = select(
        GoldAnswer.author,
        func.count(GoldAnswer.agreement),
        func.avg(GoldAnswer.agreement),
        func.sum(GoldAnswer.active_seconds),
    ).group_by(GoldAnswer.author)
    for author, gold_count, agreement, seconds in session.execute(gold_query):
        statistics[author].gold_answers = gold_count
        statistics[author].agreement = agreement
        statistics[author].seconds += seconds

    is_sent_back = (Image.requeue_reason == RequeueReason.SENT_BACK) & (Image.returned_to == Image.author)
    for field_name, author_column, aggregate, condition in [
        ("images", ImageCount.author, func.sum(ImageCount.images), (ImageCount.author != "") & (ImageCount.images > 0)),
        ("sent_back", Image.returned_to, func.count(), is_sent_back),
        ("reverted", Revision.author + "", func.count(), _IS_REVERTED),
        ("drafts", Draft.author, func.count(), Draft.author.is_not(None) & (Draft.evidence != Evidence())),
        ("reverted_drafts", RevertSnapshot.author, func.count(), RevertSnapshot.draft != Evidence()),
    ]:
        query = select(author_column, aggregate).where(condition).group_by(author_column)
        for author_name, count in session.execute(query):
            setattr(statistics[str(author_name)], field_name, count)

    verdicts_query = select(TimeSpent.author, func.sum(TimeSpent.labels)).where(TimeSpent.purpose.in_(_OBJECT_PURPOSES))
    for author, verdict_count in session.execute(verdicts_query.group_by(TimeSpent.author)):
        statistics[author].verdicts = verdict_count
    reverted_query = select(Revision.author).where(
        Revision.revert_id.is_not(None), Revision.purpose.in_(_OBJECT_PURPOSES)
    )
    for author in session.scalars(reverted_query):
        statistics[author].verdicts -= 1
    return dict(statistics)


def send_back(session: Session, image_ids: Sequence[int], note: str) -> None:
    """Requeue each image for its author, or for any user if the author cannot log in. Its label stays current."""
    for image_id in image_ids:
        image = images.get_row(session, image_id)
        if image.state != ImageState.FINISHED:
            raise UserError(f"{image.name} has no submitted label to send back")
        image.requeue_reason = RequeueReason.SENT_BACK
        image.note = note.strip() or None
        image.skip_count = 0
        image.is_gold = False
        image.returned_to = _get_active_name(session, image.author)


def release_tasks(session: Session, author: str) -> None:
    """Make the images that are leased or sent back to the deactivated user `author` available to all users."""
    session.execute(update(Image).where(Image.returned_to == author).values(returned_to=None))
    session.execute(update(Image).where(Image.lease_owner == author).values(lease_owner=None, task_type=None))


def revert_author(store: Store, author: str) -> int:
    """Revert the drafts and labels of `author`, and the revisions derived from them. Return the changed image count."""
    revert_id = uuid.uuid4().hex
    changed_count = 0
    with store.read_transaction() as session:
        labelled_ids = select(Revision.image_id).where(Revision.author == author, Revision.revert_id.is_(None))
        drafted_ids = select(Draft.image_id).where(Draft.author == author)
        affected_ids = sorted(session.scalars(labelled_ids.union(drafted_ids)))

    def revert_batch(session: Session, image_ids: Sequence[int]) -> None:
        nonlocal changed_count
        drafts_query = select(Draft).where(Draft.author == author, Draft.image_id.in_(image_ids))
        drafts_by_image = {draft.image_id: draft for draft in session.scalars(drafts_query)}
        last_revision_id = labels.get_latest_revision(session)
        for image_id in image_ids:
            image = images.get_row(session, image_id)
            is_label_reverted = _revert_revisions(session, image_id, author, revert_id)
            draft = drafts_by_image.get(image_id)
            if not (is_label_reverted or draft):
                continue
            if is_label_reverted or (draft is not None and draft.evidence != Evidence()):
                changed_count += 1
            snapshot = RevertSnapshot(author=author, image_id=image_id, last_revision_id=last_revision_id)
            snapshot = session.merge(snapshot)
            if draft:
                snapshot.draft = draft.evidence
                snapshot.draft_seconds = draft.active_seconds
                snapshot.draft_version = draft.version
                session.delete(draft)
            if is_label_reverted:
                _copy_workflow_state(image, snapshot)
                image.requeue_reason = image.note = image.returned_to = None
            if is_label_reverted or image.revision_id is None:
                labels.refresh_current_revision(session, image)

    BatchWriter(store).write_batches(affected_ids, revert_batch)
    return changed_count


def restore_author(store: Store, author: str) -> None:
    """Undo `revert_author`. A label or draft that was saved after the revert takes precedence."""
    with store.read_transaction() as session:
        revert_ids_query = select(Revision.revert_id).where(Revision.author == author, _IS_REVERTED).distinct()
        revert_ids = list(session.scalars(revert_ids_query))
        revert_ids += [f"{revert_id}{_DERIVED_SUFFIX}" for revert_id in revert_ids]
        reverted_ids = select(Revision.image_id).where(Revision.revert_id.in_(revert_ids))
        snapshot_ids = select(RevertSnapshot.image_id).where(RevertSnapshot.author == author)
        affected_ids = sorted(session.scalars(reverted_ids.union(snapshot_ids)))

    def restore_batch(session: Session, image_ids: Sequence[int]) -> None:
        for image_id in image_ids:
            _restore_revisions(session, image_id, revert_ids)
            image = images.get_row(session, image_id)
            if snapshot := session.get(RevertSnapshot, (author, image_id)):
                _apply_snapshot(session, image, snapshot)
                session.delete(snapshot)
            labels.refresh_current_revision(session, image)

    BatchWriter(store).write_batches(affected_ids, restore_batch)


def _revert_revisions(session: Session, image_id: int, author: str, revert_id: str) -> bool:
    """Revert the labels and object verdicts of `author`, and what derives from them. Return whether the current is."""
    is_by_author = False
    for revision in labels.list_revision_rows(session, image_id):
        if revision.revert_id:
            continue
        if revision.purpose == Purpose.LABELLING:
            is_by_author = revision.author == author
        is_verdict = revision.purpose in _OBJECT_PURPOSES
        if is_verdict and revision.author == author:
            is_by_author = True
        if is_by_author:
            revision.revert_id = revert_id + (_DERIVED_SUFFIX if is_verdict and revision.author != author else "")
    return is_by_author


def _restore_revisions(session: Session, image_id: int, revert_ids: Sequence[str | None]) -> None:
    """Restore the image's revisions that have one of `revert_ids`."""
    follows_restored = has_label = False
    label_revert_id = None
    for revision in labels.list_revision_rows(session, image_id):
        is_label = revision.purpose == Purpose.LABELLING
        if revision.revert_id is None:
            if is_label:
                follows_restored = False
            elif follows_restored:  # a review or merge after the revert, which was derived from an older label
                revision.revert_id = uuid.uuid4().hex + _DERIVED_SUFFIX
        elif revision.revert_id in revert_ids and (is_label or has_label):
            revision.revert_id = None
            follows_restored = True
        elif revision.revert_id in revert_ids:  # its label was reverted later, so it is restored with that label
            revision.revert_id = f"{label_revert_id}{_DERIVED_SUFFIX}"
        if is_label:
            label_revert_id = revision.revert_id
            has_label = has_label or label_revert_id is None


def _copy_workflow_state(source: Image | RevertSnapshot, target: Image | RevertSnapshot) -> None:
    target.requeue_reason = source.requeue_reason
    target.note = source.note
    target.returned_to = source.returned_to
    target.is_gold = source.is_gold


def _apply_snapshot(session: Session, image: Image, snapshot: RevertSnapshot) -> None:
    """Restore the workflow state and the draft of `image`, unless newer ones exist."""
    if any(
        revision.id > snapshot.last_revision_id and revision.purpose == Purpose.LABELLING and not revision.revert_id
        for revision in labels.list_revision_rows(session, image.id)
    ):
        return
    if (snapshot.requeue_reason or snapshot.is_gold) and not image.requeue_reason:
        _copy_workflow_state(snapshot, image)
        image.returned_to = _get_active_name(session, image.returned_to)
    current_draft = session.get(Draft, image.id)
    if snapshot.draft is not None and (current_draft is None or current_draft.evidence == Evidence()):
        draft = Draft(
            image_id=image.id,
            evidence=snapshot.draft.remap_classes(classes.get_retired(session)),
            active_seconds=snapshot.draft_seconds,
            token="",
            version=snapshot.draft_version,
            author=snapshot.author,
        )
        session.merge(draft)


def _get_active_name(session: Session, name: str | None) -> str | None:
    """Return `name` if its account can log in, and None otherwise."""
    return session.scalar(select(Account.name).where(Account.name == name, Account.is_active))
