"""The submitted, weakly labelled images that have no pseudo-label, and therefore no boxes to export."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from sqlalchemy import select
from sqlalchemy.orm import Session

from db.catalog import images
from db.enums import ImageState
from db.tables import NO_PSEUDO_LABEL, Image
from detector.data.labels import Evidence

_IS_UNBOXED = (Image.pseudo_label_steps == NO_PSEUDO_LABEL) & (Image.state == ImageState.FINISHED)
# The same condition, in a form that leaves the partial index on `read_error` as the only choice.
_IS_UNREADABLE = (
    ~images.IS_READABLE & (Image.pseudo_label_steps + 0 == NO_PSEUDO_LABEL) & (Image.state + "" == ImageState.FINISHED)
)


class UnboxedCounts(NamedTuple):
    pending: int  # images that the model will box
    unreadable: int


def count_unboxed_images(session: Session) -> UnboxedCounts:
    unreadable_count = images.count_images(session, _IS_UNREADABLE)
    return UnboxedCounts(images.count_images(session, _IS_UNBOXED) - unreadable_count, unreadable_count)


def list_unboxed_ids(session: Session) -> Sequence[int]:
    """Return their ids, least recently changed first: the worker starts from the other end."""
    return session.scalars(select(Image.id).where(_IS_UNBOXED).order_by(Image.change_sequence)).all()


def is_boxable_without_model(label: Evidence, class_ids: Collection[int]) -> bool:
    """Return whether SAM 2 alone can box `label`: every object has a mark, and its class is known."""
    has_known_classes = len(class_ids) == 1 or all(mark.class_id for mark in label.marks)
    return has_known_classes and not (label.open_tags or label.rejections)
