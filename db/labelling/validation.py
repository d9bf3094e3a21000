"""The validation and test sets: random samples that users box without the model, and that are never trained on."""

import hashlib
from collections import Counter
from collections.abc import Sequence

from sqlalchemy import select, update
from sqlalchemy.orm import Session, aliased

from db import settings
from db.catalog import images, splits
from db.catalog.counters import ImageCounts
from db.enums import ImageState
from db.metrics import curve
from db.predictions import pseudo_labels
from db.tables import Image, ImageClass, Revision

MAX_DEFAULT_SIZE = 20
MIN_EVALUATION_IMAGES = 8
MAX_EVALUATION_IMAGES = splits.MAX_EVALUATION_IMAGES


def count_held_out(session: Session, is_test: bool = False) -> int:
    """Return the size of the validation set, or with `is_test` of the test set."""
    return ImageCounts.from_session(session).count(is_validation=True, is_test=is_test)


def count_missing(session: Session, default_size: int) -> int:
    """Return how many images the validation set lacks, limited by the number of unlabelled training images."""
    counts = ImageCounts.from_session(session)
    default_size = min(default_size, MAX_DEFAULT_SIZE, counts.count() // 5)
    target_size = settings.read_setting(session, settings.ValidationSettings).target_size or default_size
    missing_count = target_size - counts.count(is_validation=True, is_test=False)
    return max(0, min(missing_count, counts.count(state=ImageState.UNLABELLED, is_validation=False)))


def select_additions(session: Session, default_size: int = MAX_DEFAULT_SIZE) -> list[int]:
    """Return the ids of the unlabelled images that bring the validation set to the lead's size, or `default_size`."""
    missing_count = count_missing(session, default_size)
    if not missing_count:
        return []
    duplicate = aliased(Image)
    has_labelled_duplicate = (
        select(duplicate.id)
        .where(duplicate.digest == Image.digest, duplicate.state + "" != ImageState.UNLABELLED)
        .exists()
    )
    query = select(Image.id).where(Image.state == ImageState.UNLABELLED, ~Image.is_validation, ~has_labelled_duplicate)
    query = query.where(Image.lease_owner.is_(None))  # a leased image may already be open as a click task
    if curve.list_points(session):  # a model exists, so exclude every image that it may have been trained on
        has_reverted_label = select(Revision.id).where(Revision.image_id == Image.id).exists()
        query = query.where(Image.random_key < splits.RESERVED_FRACTION, ~has_reverted_label)
    return list(session.scalars(query.order_by(Image.random_key).limit(missing_count)))


def hold_out_images(session: Session, image_ids: Sequence[int], is_test: bool = False) -> int:
    """Hold out the images and their duplicates, which would leak into training. Return the number added."""
    added_count = 0
    for chunk in images.split_into_chunks(image_ids):
        digests = list(session.scalars(select(Image.digest).where(Image.id.in_(chunk))))
        is_added = Image.digest.in_(digests) & ~Image.is_validation
        pseudo_labels.delete_pseudo_labels(session, session.scalars(select(Image.id).where(is_added)).all())
        change_sequence = images.get_last_change(session) + 1
        statement = (
            update(Image)
            .where(is_added)
            .values(is_validation=True, is_test=is_test, change_sequence=change_sequence, pseudo_label_steps=None)
        )
        added_count += len(session.scalars(statement.returning(Image.id)).all())
    return added_count


def find_held_out_digests(session: Session, digests: Sequence[str]) -> dict[str, bool]:
    """Map each of `digests` that is held out to whether it is in the test set."""
    query = select(Image.digest, Image.is_test).where(Image.is_validation)
    return {
        digest: is_test
        for chunk in images.split_into_chunks(digests)
        for digest, is_test in session.execute(query.where(Image.digest.in_(chunk)))
    }


def find_trained_digests(session: Session, digests: Sequence[str]) -> set[str]:
    """Return those of `digests` that belong to labelled training images, or none if no model has been saved."""
    if not curve.list_points(session):
        return set()
    query = select(Image.digest).where(~Image.is_validation, Image.state != ImageState.UNLABELLED)
    chunks = images.split_into_chunks(digests)
    return {digest for chunk in chunks for digest in session.scalars(query.where(Image.digest.in_(chunk)))}


def grow_validation_set(session: Session, image_count: int) -> int:
    """Set the target size to the current size plus `image_count`, and return how many images could be added."""
    settings.write_setting(session, settings.ValidationSettings(target_size=count_held_out(session) + image_count))
    added_ids = select_additions(session)
    hold_out_images(session, added_ids)
    return len(added_ids)


def get_evaluation_records(session: Session) -> list[images.ImageRecord]:
    """Return the readable images of the evaluation set."""
    return list(images.iterate_records(session, Image.id.in_(splits.EVALUATION_IMAGE_IDS), images.IS_READABLE))


def compute_fingerprint(session: Session) -> str:
    """Return a hash that changes whenever the readable evaluation images or their labels change."""
    query = select(Image.revision_id).where(Image.id.in_(splits.EVALUATION_IMAGE_IDS), images.IS_READABLE)
    revision_ids = list(session.scalars(query.order_by(Image.id)))
    return hashlib.sha256(repr(revision_ids).encode()).hexdigest()[:8]


def count_objects_by_class(session: Session) -> dict[int, int]:
    """Return the number of boxes in the evaluation set by class id."""
    query = select(ImageClass.class_id, ImageClass.marks).where(ImageClass.image_id.in_(splits.EVALUATION_IMAGE_IDS))
    object_counts: Counter[int] = Counter()
    for class_id, mark_count in session.execute(query):
        object_counts[class_id] += mark_count
    return object_counts
