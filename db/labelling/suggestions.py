"""The labels that the probe learns from, and the candidates by which suggestions are measured."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from db.catalog import images
from db.labelling import labels
from db.tables import Image, Revision, SuggestionCandidates
from detector.data.labels import FULLY_BOXED, Example, LabelKind, PseudoLabel
from detector.data.suggestions import Source, Trial

MAX_STORED_IMAGES = 500
MAX_TRIALS = 20
MAX_SEARCHED_REVISIONS = 2000  # bounds the query in a project of mostly tags or counts

_NEWEST_FIRST = SuggestionCandidates.after_revision.desc(), SuggestionCandidates.image_id.desc()


class StoredCandidates(NamedTuple):
    candidates: dict[Source, PseudoLabel]
    is_current: bool  # no label was submitted since


def list_recent_examples(session: Session, project_directory: Path, limit: int) -> list[Example]:
    """Return up to `limit` training images that have marks or are confirmed empty, most recently labelled first."""
    query = (
        select(Image.id)
        .join(Revision, (Revision.image_id == Image.id) & (Revision.id == Image.revision_id))
        .where(Revision.id > labels.get_latest_revision(session) - MAX_SEARCHED_REVISIONS)
        .where(Revision.kind.in_([*FULLY_BOXED, LabelKind.POINTS]), ~Image.is_validation, images.IS_READABLE)
        .order_by(Revision.id.desc())
    )
    records = images.get_records(session, session.scalars(query.limit(limit)).all())
    return [record.to_example(project_directory) for record in records]


def _read_row(row: SuggestionCandidates) -> dict[Source, PseudoLabel]:
    columns = {Source.DETECTOR: row.detector, Source.PROBE: row.probe}
    return {source: candidates for source, candidates in columns.items() if candidates is not None}


def get_candidates(session: Session, image_id: int) -> StoredCandidates:
    row = session.get(SuggestionCandidates, image_id)
    if row is None:
        return StoredCandidates({}, is_current=False)
    return StoredCandidates(_read_row(row), row.after_revision == labels.get_latest_revision(session))


def save_candidates(session: Session, image_id: int, candidates: Mapping[Source, PseudoLabel]) -> None:
    """Store the candidates of an image, unless it has a label by now: they must not have learned from it."""
    if images.get_row(session, image_id).revision_id is not None:
        return
    row = SuggestionCandidates(
        image_id=image_id,
        after_revision=labels.get_latest_revision(session),
        probe=candidates.get(Source.PROBE),
        detector=candidates.get(Source.DETECTOR),
    )
    session.merge(row)
    newest_ids = select(SuggestionCandidates.image_id).order_by(*_NEWEST_FIRST).limit(MAX_STORED_IMAGES)
    session.execute(delete(SuggestionCandidates).where(SuggestionCandidates.image_id.not_in(newest_ids)))


def list_trials(session: Session, project_directory: Path) -> list[Trial]:
    """Return the latest submitted images that have stored candidates, newest first."""
    revision_id = select(Image.revision_id).where(Image.id == SuggestionCandidates.image_id).scalar_subquery()
    query = select(SuggestionCandidates).where(revision_id.is_not(None)).order_by(*_NEWEST_FIRST)
    rows = session.scalars(query.limit(MAX_TRIALS)).all()
    records = images.get_records(session, [row.image_id for row in rows])
    return [
        Trial(record.to_example(project_directory), _read_row(row)) for row, record in zip(rows, records, strict=True)
    ]
