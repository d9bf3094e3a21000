"""Gold images: images with a trusted label that annotators receive as unlabelled, to measure their agreement."""

from collections.abc import Collection
from dataclasses import replace

from sqlalchemy import func, select, update
from sqlalchemy.orm import Session

from db.catalog import classes, images
from db.enums import ImageState, Purpose, Role
from db.labelling import labels
from db.tables import Account, GoldAnswer, Image, Revision, TimeSpent
from detector.data.labels import Evidence, LabelKind
from detector.data.matching import compute_agreement

# An annotator gets a gold image after FIRST_POSITION images, and then after every INTERVAL images.
FIRST_POSITION = 3
INTERVAL = 25
_COUNT_QUERY = select(func.count()).where(Image.is_gold)


def count_gold_images(session: Session) -> int:
    return session.connection().scalar(_COUNT_QUERY) or 0


def add_gold_images(session: Session, limit: int) -> int:
    """Mark up to `limit` training images that leads boxed or imported as gold, and return their number."""
    annotator_names = select(Account.name).where(Account.role == Role.ANNOTATOR)
    is_trusted = (Image.kind == LabelKind.BOXES) & Image.author.not_in(annotator_names) & ~Image.is_validation
    query = select(Image.id).where(is_trusted, ~Image.is_gold).order_by(Image.random_key).limit(limit)
    image_ids = list(session.scalars(query))
    session.execute(update(Image).where(Image.id.in_(image_ids)).values(is_gold=True))
    return len(image_ids)


def remove_outdated(session: Session) -> None:
    """Unmark the gold images whose label does not cover every class. They return to the queue like any other."""
    is_outdated = Image.is_gold & (Image.classes_covered < classes.get_max_id(session))
    if count_gold_images(session):
        session.execute(update(Image).where(is_outdated).values(is_gold=False))


def select_gold_image(session: Session, author: str, leased_ids: Collection[int], requested_count: int) -> int | None:
    """Return the id of a gold image that `author` has not seen, if one is due in the next `requested_count` images."""
    if not count_gold_images(session):
        return None
    closed_ids = select(GoldAnswer.image_id).where(GoldAnswer.author == author, GoldAnswer.is_closed)
    is_assigned = Image.id.in_(closed_ids) | Image.id.in_(leased_ids)
    assigned_count = session.scalar(select(func.count()).where(Image.is_gold, is_assigned)) or 0
    is_label_by_author = (TimeSpent.author == author) & (TimeSpent.purpose == Purpose.LABELLING)
    label_count = session.scalar(select(func.sum(TimeSpent.labels)).where(is_label_by_author)) or 0
    if label_count + len(leased_ids) + requested_count <= FIRST_POSITION + INTERVAL * assigned_count:
        return None
    is_unseen = Image.id.not_in(closed_ids) & Image.id.not_in(leased_ids) & (Image.author != author)
    return session.scalar(select(Image.id).where(Image.is_gold, is_unseen).order_by(Image.random_key).limit(1))


def as_unlabelled(session: Session, record: images.ImageRecord, author: str) -> images.ImageRecord:
    """Return `record` with its label hidden, and with the gold answer of `author`, if any, as its draft."""
    row = session.get(GoldAnswer, (author, record.id))
    return replace(
        record,
        state=ImageState.UNLABELLED,
        revision_id=None,
        label=None,
        covered=None,
        draft=row.evidence if row else None,
        draft_seconds=row.active_seconds if row else 0,
        draft_version=0,
        pseudo_label=None,
        pseudo_label_steps=None,
        author=None,
        note=None,
        requeue_reason=None,
        auditor=None,
    )


def save_answer(session: Session, image_id: int, author: str, edit: labels.Edit | None, is_final: bool) -> None:
    """Store `edit` as a draft, or with `is_final` as a scored submission. None skips the image.

    A submission can be replaced by another submission, but not by a draft.
    """
    image = images.get_row(session, image_id)
    row = session.get(GoldAnswer, (author, image_id))
    if row is None:
        row = GoldAnswer(author=author, image_id=image_id, evidence=Evidence(), active_seconds=0, is_closed=False)
    if edit and (is_final or row.agreement is None):
        row.evidence = labels.normalize_evidence(session, image, edit.evidence)
        row.active_seconds = max(row.active_seconds, edit.active_seconds)
    if edit and is_final:
        row.evidence.validate()
        row.agreement = compute_agreement(row.evidence, session.get_one(Revision, image.revision_id).evidence)
    row.is_closed = row.is_closed or is_final
    row.after_revision = labels.get_latest_revision(session)
    session.add(row)
