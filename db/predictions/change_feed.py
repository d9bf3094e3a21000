"""Incremental queries with which the worker follows a project without loading all of it."""

from collections.abc import Iterator
from typing import NamedTuple

from sqlalchemy import select
from sqlalchemy.orm import Session

from db.catalog import images, splits
from db.enums import ImageState, ObjectTaskKind
from db.tables import Image, Revision


class Change(NamedTuple):
    image_id: int
    change_sequence: int
    revision_id: int | None
    state: str
    kind: str | None
    is_usable: bool  # for training: readable, and neither held out nor reserved for validation


_IS_RESERVED = (Image.state == ImageState.UNLABELLED) & (Image.random_key < splits.RESERVED_FRACTION)
_IS_USABLE = ~Image.is_validation & ~_IS_RESERVED & images.IS_READABLE
_CHANGES_QUERY = select(Image.id, Image.change_sequence, Image.revision_id, Image.state, Image.kind, _IS_USABLE)


def iterate_changes(session: Session, after_sequence: int) -> Iterator[Change]:
    """Stream the images whose `change_sequence` exceeds `after_sequence`, oldest change first."""
    query = _CHANGES_QUERY.where(Image.change_sequence > after_sequence).order_by(Image.change_sequence, Image.id)
    return (Change(*row) for row in session.execute(query.execution_options(yield_per=2000)))


def get_object_revision_ids(session: Session, after_revision: int) -> set[int]:
    """Return the ids above `after_revision` of the revisions that object tasks made."""
    query = select(Revision.id).where(Revision.id > after_revision, Revision.purpose.in_(ObjectTaskKind))
    return set(session.scalars(query))


def list_by_random_key(session: Session, after_key: float, limit: int, unlabelled: bool) -> dict[int, float]:
    """Return the next `limit` submitted or `unlabelled` training images after `after_key`, as id to `random_key`.

    The order is random but fixed, so paging through it visits every image once.
    """
    state = ImageState.UNLABELLED if unlabelled else ImageState.FINISHED
    query = select(Image.id, Image.random_key).where(Image.state == state, _IS_USABLE, Image.random_key > after_key)
    return dict(session.execute(query.order_by(Image.random_key).limit(limit)).all())
