"""The filters of the image browser, and the project's totals."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import lru_cache

from sqlalchemy import ColumnElement, Executable, func, select, true
from sqlalchemy.orm import Session

from db.catalog import classes, images, pending_edits
from db.catalog.counters import ImageCounts
from db.enums import ImageState
from db.tables import Image, ImageClass, ImageCount
from detector.data.labels import FULLY_BOXED, LabelKind


class ImageFilter(StrEnum):
    """The values are public keys of `status --json`."""

    ALL = "all"
    UNLABELLED = "untouched"
    UNFINISHED = "unfinished"
    BOXED = "boxed"
    WEAK = "weak"
    EMPTY = "empty"
    MISSING_CLASSES = "top_up"
    PENDING_EDIT = "pending_edit"
    VALIDATION = "validation"
    TEST = "test"


@dataclass(frozen=True)
class Totals:
    """Image counts. The field names are public keys of `status --json`."""

    images: dict[ImageFilter, int]
    finished: int
    boxed_for_training: int
    validation_boxed: int


def _build_condition(
    image_filter: ImageFilter, class_count: int, table: type[Image | ImageCount] = Image
) -> ColumnElement[bool]:
    is_submitted = table.state == ImageState.FINISHED
    is_held_out = table.state.in_(ImageState) & table.is_validation  # `state` is the first column of the index
    return {
        ImageFilter.ALL: true(),
        ImageFilter.UNLABELLED: table.state == ImageState.UNLABELLED,
        ImageFilter.UNFINISHED: table.state == ImageState.UNFINISHED,
        ImageFilter.BOXED: is_submitted & table.kind.in_([LabelKind.BOXES, LabelKind.REVIEWED]),
        ImageFilter.WEAK: is_submitted & table.kind.not_in(FULLY_BOXED),
        ImageFilter.EMPTY: is_submitted & (table.kind == LabelKind.EMPTY),
        ImageFilter.MISSING_CLASSES: is_submitted & (table.classes_covered < class_count),
        ImageFilter.PENDING_EDIT: Image.id.in_(pending_edits.IMAGE_IDS),
        ImageFilter.VALIDATION: is_held_out & ~table.is_test,
        ImageFilter.TEST: is_held_out & table.is_test,
    }[image_filter]


def list_images(
    session: Session,
    image_filter: ImageFilter,
    class_id: int | None,
    search: str,
    offset: int,
    limit: int,
    author: str = "",
) -> tuple[list[images.ImageRecord], int]:
    """Return one page of the matching images, and their total. They are sorted by name, or newest first by `author`."""
    conditions = [_build_condition(image_filter, classes.get_max_id(session))]
    if class_id is not None:
        conditions.append(Image.id.in_(select(ImageClass.image_id).where(ImageClass.class_id == class_id)))
    if search:
        conditions.append(Image.name.icontains(search, autoescape=True))
    if author:
        conditions.append(Image.author == author)
    total = images.count_images(session, *conditions)
    if not total:
        return [], 0
    order = (Image.revision_id.desc() if author else Image.name, Image.id)
    return images.query_records(session, *conditions, order=order, limit=limit, offset=offset), total


@lru_cache(maxsize=4)
def _build_totals_query(class_count: int) -> Executable:
    """Return a query for one row with the image count of each ImageFilter."""

    def build_count(image_filter: ImageFilter) -> ColumnElement[int]:
        if image_filter == ImageFilter.PENDING_EDIT:  # depends on `drafts`, which `ImageCount` does not track
            return pending_edits.COUNT_QUERY.scalar_subquery()
        condition = _build_condition(image_filter, class_count, ImageCount)
        return func.coalesce(func.sum(ImageCount.images).filter(condition), 0)

    return select(*map(build_count, ImageFilter))


def get_totals(session: Session) -> Totals:
    filter_counts = session.connection().execute(_build_totals_query(classes.get_max_id(session))).one()
    counts = ImageCounts.from_session(session)
    return Totals(
        images=dict(zip(ImageFilter, filter_counts, strict=True)),
        finished=counts.finished,
        boxed_for_training=counts.count(kind=(LabelKind.BOXES, LabelKind.REVIEWED), is_validation=False),
        validation_boxed=counts.scorable,
    )


def iterate_in_states(session: Session, states: Sequence[ImageState]) -> Iterator[images.ImageRecord]:
    """Stream the images that are in one of `states`, in id order."""
    return images.iterate_records(session, (Image.state + "").in_(states))


def sample_images(session: Session, state: ImageState, size: int) -> list[images.ImageRecord]:
    """Return at most `size` random images in `state`."""
    # Not ordered by `random_key`, whose lowest values belong to the validation set.
    return images.query_records(session, Image.state == state, order=[func.random()], limit=size)
