"""The curve of estimated label quality against labelling time."""

from typing import NamedTuple

from pydantic import TypeAdapter
from sqlalchemy import delete, insert, select
from sqlalchemy.orm import Session

from db import settings
from db.metrics import costs, curve
from db.metrics.quality import LabelQuality
from db.tables import QualityPoint

MIN_SPACING_RATIO = 1.05  # of consecutive points' labelling times; a point has no saved model, so it is cheap

_QUALITY_ADAPTER = TypeAdapter(LabelQuality)
_EFFORT_COLUMNS = [getattr(QualityPoint, name) for name in costs.Effort._fields]
_POINTS_QUERY = select(QualityPoint.id, QualityPoint.quality, QualityPoint.active_seconds, *_EFFORT_COLUMNS)


class QualitySample(NamedTuple):
    point_id: int | None  # None for the current estimate
    time: costs.LabellingTime  # as in `curve.get_labelling_time`
    quality: LabelQuality


def list_samples(session: Session, current: LabelQuality, label_revision: int) -> list[QualitySample]:
    """Return the stored points, oldest first, as they would be after `add_point` with the same arguments."""
    cost_settings = settings.read_setting(session, settings.Costs)

    def get_time(active_seconds: float, effort: costs.Effort) -> costs.LabellingTime:
        return costs.LabellingTime("", 0, active_seconds, effort.estimate_seconds(cost_settings))

    samples = [
        QualitySample(point_id, get_time(seconds, costs.Effort(*effort)), _QUALITY_ADAPTER.validate_python(quality))
        for point_id, quality, seconds, *effort in session.execute(_POINTS_QUERY.order_by(QualityPoint.id))
    ]
    current_time = get_time(*_sum_totals(session, label_revision))
    if curve.is_last_replaced([sample.time.seconds for sample in samples], current_time.seconds, MIN_SPACING_RATIO):
        samples.pop()
    return [*samples, QualitySample(None, current_time, current)]


def add_point(session: Session, quality: LabelQuality, label_revision: int) -> None:
    """Append `quality`, the estimate at the latest revision `label_revision`. It may replace the last point."""
    kept_ids = [sample.point_id or 0 for sample in list_samples(session, quality, label_revision)]
    session.execute(delete(QualityPoint).where(QualityPoint.id > max(kept_ids)))
    active_seconds, effort = _sum_totals(session, label_revision)
    values = {"label_revision": label_revision, "active_seconds": active_seconds, **effort._asdict()}
    session.execute(insert(QualityPoint).values(quality=_QUALITY_ADAPTER.dump_python(quality), **values))


def _sum_totals(session: Session, label_revision: int) -> tuple[float, costs.Effort]:
    """Return the measured seconds, including gold images, and the effort of the untimed training labels."""
    totals = costs.sum_training_totals(session, label_revision)
    effort = costs.Effort(*(totals[name] for name in costs.Effort._fields))
    return costs.compute_time_until(session, label_revision, totals["active_seconds"], effort).measured_seconds, effort
