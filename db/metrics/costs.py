"""Labelling time: measured for labels that were made in the app, and estimated for imported ones."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from db import settings
from db.catalog.images import split_into_chunks
from db.enums import Purpose
from db.tables import Draft, GoldAnswer, Image, ObjectVerdictRow, Revision, TimeSpent
from detector.data.labels import Evidence

# Values of `LabellingTime.kind` besides those of LabelKind. They are public in `status --json`.
VALIDATION = "validation"
DRAFTS = "unfinished"
REVIEW = Purpose.REVIEW.value
REFINE = Purpose.REFINE.value
CHECK = Purpose.CHECK.value
GOLD = "gold"


class Effort(NamedTuple):
    """The numbers of annotation actions from which labelling time is estimated."""

    boxes: int
    first_clicks: int  # the first click of a class includes the time to notice that the class is present
    further_clicks: int
    tag_answers: int  # one per class for its presence, and one per further object that is counted

    def estimate_seconds(self, costs: settings.Costs) -> float:
        click_seconds = (
            self.first_clicks * costs.first_click_seconds + self.further_clicks * costs.further_click_seconds
        )
        return self.boxes * costs.box_seconds + click_seconds + self.tag_answers * costs.tag_seconds

    @classmethod
    def from_evidence(cls, evidence: Evidence, class_count: int) -> Effort:
        click_class_ids = [mark.class_id for mark in evidence.marks if not mark.is_box]
        first_click_count = len(set(click_class_ids))
        presence_count = class_count if evidence.tags or not evidence.marks else 0
        return cls(
            boxes=len(evidence.marks) - len(click_class_ids),
            first_clicks=first_click_count,
            further_clicks=len(click_class_ids) - first_click_count,
            tag_answers=presence_count + sum((tag.count or 1) - 1 for tag in evidence.tags),
        )


@dataclass(frozen=True)
class LabellingTime:
    kind: str
    labels: int  # number of labels
    measured_seconds: float
    estimated_seconds: float

    @property
    def seconds(self) -> float:
        return self.measured_seconds + self.estimated_seconds


_TOTAL_NAMES = ("active_seconds", *Effort._fields)
_REVISION_SUMS = [func.coalesce(func.sum(getattr(Revision, name)), 0) for name in _TOTAL_NAMES]
_COUNTER_SUMS = [func.coalesce(func.sum(getattr(TimeSpent, name)), 0) for name in _TOTAL_NAMES]
_GROUP_COLUMNS = TimeSpent.is_validation, TimeSpent.purpose, TimeSpent.kind
_TOTALS_QUERY = (
    select(*_GROUP_COLUMNS, func.sum(TimeSpent.labels), *_COUNTER_SUMS)
    .where(TimeSpent.purpose != Purpose.MAINTENANCE, TimeSpent.labels > 0)
    .group_by(*_GROUP_COLUMNS)
)
# Skipping an object takes time and makes no revision.
_SKIPS_QUERY = (
    select(ObjectVerdictRow.kind, func.sum(ObjectVerdictRow.active_seconds))
    .where(ObjectVerdictRow.revision_id.is_(None))
    .group_by(ObjectVerdictRow.kind)
)
_GOLD_QUERY = select(func.count(), func.coalesce(func.sum(GoldAnswer.active_seconds), 0.0))
_DRAFTS_QUERY = select(func.count(), func.sum(Draft.active_seconds))


def get_time_by_kind(session: Session) -> list[LabellingTime]:
    """Return the project's time by label kind, and for validation, review, object tasks, gold images and drafts."""
    costs = settings.read_setting(session, settings.Costs)
    connection = session.connection()
    rows_by_kind: dict[str, list[list[Any]]] = {}
    for is_validation, purpose, kind, *totals in connection.execute(_TOTALS_QUERY):
        if is_validation:
            kind = VALIDATION
        elif purpose != Purpose.LABELLING:
            kind = purpose
        rows_by_kind.setdefault(kind, []).append(totals)
    for kind, seconds in connection.execute(_SKIPS_QUERY):
        rows_by_kind.setdefault(kind, []).append([0, seconds, *Effort(0, 0, 0, 0)])

    times = []
    for kind, rows in sorted(rows_by_kind.items()):
        label_count, seconds, *effort = map(sum, zip(*rows, strict=True))
        times.append(LabellingTime(kind, label_count, seconds, Effort(*effort).estimate_seconds(costs)))
    for kind, query in ((GOLD, _GOLD_QUERY), (DRAFTS, _DRAFTS_QUERY)):
        row_count, measured_seconds = connection.execute(query).one()
        if row_count:
            times.append(LabellingTime(kind, row_count, measured_seconds, 0.0))
    return times


def sum_training_totals(session: Session, revision_id: int) -> dict[str, Any]:
    """Sum `active_seconds` and the Effort columns over the training revisions up to `revision_id`.

    This subtracts the later revisions from the counters, so it is fast if `revision_id` is recent.
    """
    totals = session.execute(select(*_COUNTER_SUMS).where(~TimeSpent.is_validation)).one()
    later_query = select(*_REVISION_SUMS).join(Image).where(Revision.id > revision_id, ~Image.is_validation)
    later_totals = session.execute(later_query).one()
    return {
        name: round(total - later, 3) for name, total, later in zip(_TOTAL_NAMES, totals, later_totals, strict=True)
    }


def compute_time_until(session: Session, revision_id: int, active_seconds: float, effort: Effort) -> LabellingTime:
    """Return the time of the training totals `active_seconds` and `effort`, plus gold images up to `revision_id`."""
    _, gold_seconds = session.execute(_GOLD_QUERY.where(GoldAnswer.after_revision <= revision_id)).one()
    estimated_seconds = effort.estimate_seconds(settings.read_setting(session, settings.Costs))
    return LabellingTime("", 0, active_seconds + gold_seconds, estimated_seconds)


def get_seconds_by_image(session: Session, image_ids: Sequence[int]) -> dict[int, float]:
    """Return the measured plus estimated seconds of each image's revisions, excluding reverted ones."""
    costs = settings.read_setting(session, settings.Costs)
    query = select(Revision.image_id, *_REVISION_SUMS).where(Revision.revert_id.is_(None)).group_by(Revision.image_id)
    return {
        image_id: seconds + Effort(*effort).estimate_seconds(costs)
        for chunk in split_into_chunks(image_ids)
        for image_id, seconds, *effort in session.execute(query.where(Revision.image_id.in_(chunk)))
    }
