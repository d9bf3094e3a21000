"""The labelling queue: selecting a user's next images, and leasing them to that user."""

import time
from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Double, Integer, Select, String, bindparam, func, select, update
from sqlalchemy.orm import Session

from db.catalog import classes, images, pending_edits, splits
from db.catalog.counters import ImageCounts
from db.enums import ImageState, TaskType
from db.labelling.labels import LEASE_SECONDS
from db.predictions import pseudo_labels
from db.tables import Draft, Image
from detector.data.labels import FULLY_BOXED

MAX_RETURNED_IDS = 20  # per query

# Users wait for these queries, so they are built once, and each constrains the first columns of an index.
# In an UPDATE, a parameter must not have the name of one of the table's columns.
_USER_NAME = bindparam("user_name", type_=String)
_NOW = bindparam("now", type_=Double)
_LEASED_IDS = bindparam("leased_ids", type_=Integer, expanding=True)

_IS_SUBMITTED = Image.state == ImageState.FINISHED
_IS_DRAFT = Image.state == ImageState.UNFINISHED
_IS_UNLABELLED = Image.state == ImageState.UNLABELLED
_IS_TRAINING = ~Image.is_validation
_IS_REQUEUED = Image.requeue_reason.is_not(None)
_IS_NOT_SKIPPED = Image.skip_count == 0
_LACKS_CLASSES = _IS_SUBMITTED & (Image.classes_covered < bindparam("class_count"))
_NEEDS_VALIDATION_LABEL = Image.is_validation & (Image.kind.is_(None) | ~splits.HAS_DRAWN_LABEL | _LACKS_CLASSES)
_HAS_PENDING_EDIT_BY_USER = Image.id.in_(pending_edits.IMAGE_IDS.where(Draft.author == _USER_NAME))
_IS_LEASED_TO_USER = Image.lease_owner == _USER_NAME
_IS_ASSIGNED_TO_USER = Image.returned_to.is_not_distinct_from(_USER_NAME) | Image.auditor.is_not_distinct_from(
    _USER_NAME
)
_IS_UNASSIGNED = Image.returned_to.is_(None) & Image.auditor.is_(None)
_IS_LEASABLE = Image.lease_owner.is_(None) | _IS_LEASED_TO_USER | (Image.lease_expires < _NOW)
_IS_AVAILABLE = _IS_LEASABLE & (_IS_UNASSIGNED | _IS_ASSIGNED_TO_USER)


class LeasedCounts(NamedTuple):
    training: Counter[TaskType]
    validation: int


def _build_queue_query(*conditions: ColumnElement[bool], order: Any = ()) -> Select[int]:
    """Return a query for the available images that match `conditions`, sorted by `order` and then in queue order."""
    query = select(Image.id).where(*conditions, _IS_AVAILABLE, Image.id.not_in(_LEASED_IDS))
    return query.order_by(*order, *pseudo_labels.QUEUE_ORDER).limit(bindparam("limit"))


def _filter_by_index(condition: ColumnElement[bool]) -> ColumnElement[bool]:
    """Wrap `condition` in a subquery, so that its partial index is used instead of the queue's index."""
    return Image.id.in_(select(Image.id).where(condition).correlate(None))


# A skipped audit image stays ahead of other work: an audit that omits hard images is biased.
_AUDIT_QUERY = _build_queue_query(
    _filter_by_index(Image.auditor == _USER_NAME), Image.revision_id.is_not(None), order=[Image.skip_count]
)
_REQUEUED_QUERY = _build_queue_query(_filter_by_index(_IS_REQUEUED), _IS_NOT_SKIPPED)
# Leaving an edited image counts as a skip, so only the second skip postpones it.
_PENDING_EDITS_QUERY = _build_queue_query(_HAS_PENDING_EDIT_BY_USER, Image.skip_count <= 1)
_DRAFTS_QUERY = _build_queue_query(_IS_DRAFT, _IS_NOT_SKIPPED)
_URGENT_QUERIES = _AUDIT_QUERY, _REQUEUED_QUERY, _PENDING_EDITS_QUERY, _DRAFTS_QUERY
_VALIDATION_QUERY = _build_queue_query(Image.state.in_(ImageState), _IS_NOT_SKIPPED, _NEEDS_VALIDATION_LABEL)
_UNLABELLED_QUERY = _build_queue_query(_IS_UNLABELLED, _IS_TRAINING, _IS_NOT_SKIPPED)
_MISSING_CLASSES_QUERY = _build_queue_query(_LACKS_CLASSES, _IS_TRAINING, _IS_NOT_SKIPPED)
_SKIPPED_QUERY = _build_queue_query(
    Image.state.in_(ImageState) & Image.is_validation.in_([False, True]) & (Image.skip_count > 0),
    _IS_REQUEUED | ~_IS_SUBMITTED | _LACKS_CLASSES | _NEEDS_VALIDATION_LABEL | _HAS_PENDING_EDIT_BY_USER,
    order=[Image.skip_count],
)
_VERIFICATION_QUERY = _build_queue_query(
    _IS_SUBMITTED, _IS_TRAINING, _IS_NOT_SKIPPED, Image.kind.not_in(FULLY_BOXED), pseudo_labels.HAS_PSEUDO_LABEL
)

_RELEASE_LEASES = (
    update(Image)
    .where(_IS_LEASED_TO_USER, Image.id.not_in(_LEASED_IDS), ~_IS_DRAFT)
    .values(lease_owner=None, task_type=None)
)
_RENEW_LEASES = (
    update(Image).where(_IS_LEASED_TO_USER, Image.id.in_(_LEASED_IDS)).values(lease_expires=bindparam("expires_at"))
)
_ACQUIRE_LEASE = (
    update(Image)
    .where(Image.id == bindparam("image_id"))
    .values(lease_owner=_USER_NAME, lease_expires=bindparam("expires_at"), task_type=bindparam("new_task_type"))
)
_HAS_LEASE = _filter_by_index(Image.lease_owner.is_not(None))
_IS_IN_PROGRESS = (
    _HAS_LEASE & (~_IS_LEASED_TO_USER | Image.id.in_(_LEASED_IDS)) & (Image.lease_expires > _NOW) & ~_IS_SUBMITTED
)
_LEASED_COUNTS_QUERY = (
    select(Image.is_validation, Image.task_type, func.count())
    .where(_IS_IN_PROGRESS)
    .group_by(Image.is_validation, Image.task_type)
)
_UNAVAILABLE_COUNT_QUERY = select(func.count()).where(
    _HAS_LEASE | _filter_by_index(_IS_REQUEUED) | _filter_by_index(Image.auditor.is_not(None)), ~_IS_AVAILABLE
)


def select_next_images(
    session: Session,
    count: int,
    leased_ids: Collection[int],
    author: str,
    include_verification: bool,
    validation_limit: int,
) -> list[images.ImageRecord]:
    """Return up to `count` images for `author`, excluding the `leased_ids` that their page already has.

    The order is: audit images, requeued images, pending edits, drafts, validation and training images, skipped images,
    and with `include_verification`, weakly labelled images that have a pseudo-label.
    At most `validation_limit` validation images are included, unless no training image is left.
    """
    counts = ImageCounts.from_session(session)
    class_count = classes.get_max_id(session)
    selected_ids = list(leased_ids)
    target_count = len(leased_ids) + count

    def fetch_ids(query: Select[int]) -> list[int]:
        limit = target_count - len(selected_ids)
        if limit <= 0:
            return []
        parameters = {"user_name": author, "now": time.time(), "leased_ids": selected_ids, "class_count": class_count}
        return list(session.connection().scalars(query, {**parameters, "limit": limit}))

    for query in _URGENT_QUERIES:
        selected_ids += fetch_ids(query)

    validation_ids = fetch_ids(_VALIDATION_QUERY)
    training_ids = fetch_ids(_UNLABELLED_QUERY)
    if len(training_ids) < count and counts.count_missing_classes(class_count):
        training_ids += fetch_ids(_MISSING_CLASSES_QUERY)
    while len(selected_ids) < target_count and (validation_ids or training_ids):
        is_validation_due = validation_limit > 0 and (counts.finished + len(selected_ids)) % 2 == 1
        if validation_ids and (is_validation_due or not training_ids):
            selected_ids.append(validation_ids.pop(0))
            validation_limit -= 1
        else:
            selected_ids.append(training_ids.pop(0))

    selected_ids += fetch_ids(_SKIPPED_QUERY)
    if include_verification and counts.weak:
        selected_ids += fetch_ids(_VERIFICATION_QUERY)
    return images.get_records(session, selected_ids[len(leased_ids) :])


def has_image_tasks(session: Session, author: str) -> bool:
    """Return whether the queue has an image for `author`, besides skipped images and verification."""
    class_count = classes.get_max_id(session)
    parameters = {"user_name": author, "now": time.time(), "leased_ids": [], "class_count": class_count, "limit": 1}
    queries = [_UNLABELLED_QUERY, *_URGENT_QUERIES, _VALIDATION_QUERY]
    if ImageCounts.from_session(session).count_missing_classes(class_count):
        queries.append(_MISSING_CLASSES_QUERY)
    return any(session.connection().scalar(query, parameters) for query in queries)


def get_returned_ids(session: Session, author: str) -> list[int]:
    """Return the ids of the audit images and requeued images that the queue would give `author` first."""
    parameters = {"user_name": author, "now": time.time(), "leased_ids": [], "limit": MAX_RETURNED_IDS}
    image_ids: list[int] = []
    for query in (_AUDIT_QUERY, _REQUEUED_QUERY):
        image_ids += session.connection().scalars(query, parameters)
    return list(dict.fromkeys(image_ids))


def acquire_leases(
    session: Session, author: str, leased_ids: Collection[int], task_types_by_id: Mapping[int, TaskType | None]
) -> None:
    """Lease the images of `task_types_by_id` to `author`, renew `leased_ids`, and release the rest except drafts."""
    connection = session.connection()
    lease = {"user_name": author, "expires_at": time.time() + LEASE_SECONDS}
    connection.execute(_RELEASE_LEASES, {"user_name": author, "leased_ids": list(leased_ids)})
    connection.execute(_RENEW_LEASES, {**lease, "leased_ids": list(leased_ids)})
    rows = [
        {**lease, "image_id": image_id, "new_task_type": task_type} for image_id, task_type in task_types_by_id.items()
    ]
    if rows:
        connection.execute(_ACQUIRE_LEASE, rows)


def count_leased(session: Session, author: str, leased_ids: Collection[int]) -> LeasedCounts:
    """Count the leased images that are not submitted. For `author`, only `leased_ids` count."""
    parameters = {"user_name": author, "leased_ids": list(leased_ids), "now": time.time()}
    training_counts: Counter[TaskType] = Counter()
    validation_count = 0
    for is_validation, task_type, count in session.connection().execute(_LEASED_COUNTS_QUERY, parameters):
        if is_validation:
            validation_count += count
        elif task_type:
            training_counts[TaskType(task_type)] = count
    return LeasedCounts(training_counts, validation_count)


def count_leased_to_others(session: Session, author: str) -> int:
    """Return the number of images that are leased or assigned to users other than `author`."""
    return session.connection().scalar(_UNAVAILABLE_COUNT_QUERY, {"user_name": author, "now": time.time()}) or 0
