"""The curve of accuracy against labelling time. Each point is a saved model."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace

from sqlalchemy import delete, insert, select, update
from sqlalchemy.orm import Session

from db.metrics import costs
from db.tables import CurvePoint, ImageScore

# A point is permanent once its labelling time is this multiple of its predecessor's, so the number of saved models
# grows with log(time).
MIN_SPACING_RATIO = 1.15


@dataclass(frozen=True, kw_only=True)
class CurvePointRecord:
    id: int = 0  # assigned when the point is stored
    label_revision: int  # the latest revision that the model was trained on
    # The project's when the model was saved. None if the model may have been trained on unlabelled images.
    change_sequence: int | None = None
    steps: int
    recipe: str
    seed: int
    model_file: str  # relative to `Store.checkpoints`

    validation_set: str | None = None  # fingerprint of the validation set that the metrics were computed on
    validation_images: int = 0
    ap: float | None = None  # mAP@[.5:.95] in percent; None if the model has not been evaluated
    ap_low: float | None = None  # bounds of the 95% interval of `ap`; None with too few validation images
    ap_high: float | None = None
    validation_ap: float | None = None  # `ap` before its correction by `new_images`
    new_images: int | None = None  # the number of newly labelled images that narrow the interval
    ap50: float | None = None
    class_ap: dict[str, float] = field(default_factory=dict)  # by class id as a string

    # Totals of the training labels up to `label_revision`, computed by `add_point`. See `costs.Effort`.
    active_seconds: float = 0
    boxes: float = 0
    first_clicks: float = 0
    further_clicks: float = 0
    tag_answers: float = 0


_FIELD_NAMES = [record_field.name for record_field in fields(CurvePointRecord)]
_POINTS_QUERY = select(*(getattr(CurvePoint, name) for name in _FIELD_NAMES)).order_by(CurvePoint.id)


def list_points(session: Session) -> list[CurvePointRecord]:
    """Return all points, oldest first."""
    return [CurvePointRecord(**row) for row in session.execute(_POINTS_QUERY).mappings()]


def get_labelling_time(session: Session, point: CurvePointRecord) -> costs.LabellingTime:
    """Return the time spent on the training labels of `point`, and on gold images until then."""
    effort = costs.Effort(*(getattr(point, name) for name in costs.Effort._fields))
    return costs.compute_time_until(session, point.label_revision, point.active_seconds, effort)


def add_point(session: Session, point: CurvePointRecord) -> int:
    """Append `point`, which may replace the last point, and return its id."""
    point = replace(point, **costs.sum_training_totals(session, point.label_revision))
    last_points = list_points(session)[-2:]
    *seconds, new_seconds = (get_labelling_time(session, timed_point).seconds for timed_point in (*last_points, point))
    statement = insert(CurvePoint).values(_to_column_values(point)).returning(CurvePoint.id)
    point_id: int = session.execute(statement).scalar_one()
    if is_last_replaced(seconds, new_seconds, MIN_SPACING_RATIO):  # after the insert, so that its id is not reused
        session.execute(delete(CurvePoint).where(CurvePoint.id == last_points[-1].id))
        session.execute(delete(ImageScore).where(ImageScore.point_id == last_points[-1].id))
    return point_id


def update_point(session: Session, point: CurvePointRecord) -> None:
    """Overwrite the stored point that has the id of `point`."""
    session.execute(update(CurvePoint).where(CurvePoint.id == point.id).values(_to_column_values(point)))


def is_last_replaced(seconds: Sequence[float], new_seconds: float, min_spacing_ratio: float) -> bool:
    """Return whether a point at `new_seconds` replaces the last of the points at `seconds`.

    It does if their times are equal, or if the last is less than `min_spacing_ratio` times its predecessor's.
    """
    if not seconds:
        return False
    previous_seconds = seconds[-2] if len(seconds) > 1 else 0
    return new_seconds == seconds[-1] or seconds[-1] < min_spacing_ratio * previous_seconds


def _to_column_values(point: CurvePointRecord) -> dict[str, object]:
    return {name: getattr(point, name) for name in _FIELD_NAMES if name != "id"}
