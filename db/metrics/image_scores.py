"""The saved models' results on single images, from which the mAP intervals are computed.

The queue ranks most images, so labelled images are a biased sample. But those whose `random_key` exceeds that of
every queued image are a simple random sample of the project, in whatever order they were labelled. Only they are used.
Each is scored by a model that was saved before the image had its first draft or label.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from sqlalchemy import delete, func, insert, select
from sqlalchemy.orm import Session, aliased

from db.catalog import images, splits
from db.enums import ImageState
from db.metrics.accuracy_estimator import MIN_REGRESSION_IMAGES, Proxy
from db.metrics.curve import CurvePointRecord
from db.predictions import pseudo_labels
from db.tables import Image, ImageScore

MAX_NEW_IMAGES = 300
MAX_VALIDATION_IMAGES = 100  # a larger set would gain little from new images, and has a bootstrap interval
# The app holds out the lowest random keys. A set with a higher key was imported, and may have another distribution.
MAX_VALIDATION_KEY = 0.5


class Score(NamedTuple):
    point_id: int
    image_id: int
    revision_id: int
    proxy: Proxy | None  # None if the label does not give the number of objects of each class
    jackknife_ap: float | None = None  # the mAP without this validation image; None for a training image


class NewImage(NamedTuple):
    image_id: int
    point: CurvePointRecord  # whose model scores it
    score: Score | None
    is_stale: bool  # it has no score, or one of an earlier revision


_SCORES_QUERY = select(*(getattr(ImageScore, name) for name in Score._fields)).order_by(ImageScore.image_id)
_IS_VALIDATION_SCORE = ImageScore.jackknife_ap.is_not(None)


def save_validation_scores(session: Session, point_id: int, scores: Iterable[Score]) -> None:
    """Replace the validation scores of the point `point_id`, which overrides the scores' own `point_id`."""
    session.execute(delete(ImageScore).where(ImageScore.point_id == point_id, _IS_VALIDATION_SCORE))
    save_scores(session, [score._replace(point_id=point_id) for score in scores])


def save_scores(session: Session, scores: Sequence[Score]) -> None:
    """Store `scores`. They replace those of the same images, except other points' validation scores."""
    if scores:
        image_ids = [score.image_id for score in scores]
        is_replaced = ~_IS_VALIDATION_SCORE | ImageScore.point_id.in_({score.point_id for score in scores})
        session.execute(delete(ImageScore).where(ImageScore.image_id.in_(image_ids), is_replaced))
        session.connection().execute(insert(ImageScore), [score._asdict() for score in scores])


def get_validation_scores(session: Session) -> dict[int, list[Score]]:
    """Return the validation scores by point id, in order of image id."""
    scores = defaultdict(list)
    for row in session.execute(_SCORES_QUERY.where(_IS_VALIDATION_SCORE)):
        scores[row.point_id].append(Score(*row))
    return dict(scores)


def list_new_images(session: Session, points: Sequence[CurvePointRecord]) -> list[NewImage]:
    """Return the random sample of newly labelled images, by descending random key. `points` is the whole curve.

    The list is empty if the validation set cannot be combined with such a sample.
    """
    # The last point's model is about to be replaced, and a model without an mAP could not be loaded.
    scorers = [point for point in points[:-1] if point.change_sequence is not None and point.ap is not None]
    if not scorers or not _has_random_validation_set(session):
        return []
    rows = _list_random_prefix(session, scorers[0].change_sequence or 0)
    query = _SCORES_QUERY.where(ImageScore.image_id.in_([row[0] for row in rows]), ~_IS_VALIDATION_SCORE)
    scorers_by_id = {point.id: point for point in scorers}
    scores = {row.image_id: Score(*row) for row in session.execute(query) if row.point_id in scorers_by_id}
    new_images = []
    for image_id, revision_id, first_label_change in rows:
        if score := scores.get(image_id):
            point = scorers_by_id[score.point_id]
        else:
            point = next(point for point in reversed(scorers) if (point.change_sequence or 0) < first_label_change)
        new_images.append(NewImage(image_id, point, score, not score or score.revision_id != revision_id))
    return new_images


def _has_random_validation_set(session: Session) -> bool:
    query = select(func.count(), func.max(Image.random_key)).where(Image.id.in_(splits.EVALUATION_IMAGE_IDS))
    image_count, max_key = session.execute(query).one()
    return bool(MIN_REGRESSION_IMAGES <= image_count <= MAX_VALIDATION_IMAGES and max_key < MAX_VALIDATION_KEY)


def _list_random_prefix(session: Session, after_change: int) -> list[tuple[int, int, int]]:
    """Return the id, revision and `first_label_change` of the sample's images that were new after `after_change`."""
    first_queued_key = session.scalar(select(func.max(Image.random_key)).where(pseudo_labels.IS_QUEUED))
    duplicate = aliased(Image)
    has_earlier_duplicate = (
        select(duplicate.id)
        .where(duplicate.digest == Image.digest, duplicate.first_label_change < Image.first_label_change)
        .exists()
    )
    query = (
        select(Image.id, Image.revision_id, Image.first_label_change)
        .where(Image.state == ImageState.FINISHED, ~Image.is_validation, images.IS_READABLE)
        .where(Image.random_key > (-1 if first_queued_key is None else first_queued_key))
        .where(Image.first_label_change > after_change, ~has_earlier_duplicate)
        .order_by(Image.random_key)  # any range of keys is a random sample, and the lowest have the latest models
        .limit(MAX_NEW_IMAGES)
    )
    return [(image_id, revision_id or 0, change or 0) for image_id, revision_id, change in session.execute(query)][::-1]
