"""Queries for the object verdicts that count: those that no user undid and no lead reverted."""

from sqlalchemy import Select, func, select
from sqlalchemy.orm import Session

from db.enums import ObjectTaskKind
from db.tables import ObjectVerdictRow, Revision


def filter_current[*Columns](query: Select[*Columns]) -> Select[*Columns]:
    """Restrict `query`, which selects from ObjectVerdictRow, to the verdicts that count."""
    query = query.outerjoin_from(ObjectVerdictRow, Revision, Revision.id == ObjectVerdictRow.revision_id)
    return query.where(~ObjectVerdictRow.is_undone, Revision.revert_id.is_(None))


def count_checks(session: Session) -> int:
    """Return the number of checks that count, excluding skips."""
    query = filter_current(select(func.count(ObjectVerdictRow.iou)))
    return session.scalar(query.where(ObjectVerdictRow.kind == ObjectTaskKind.CHECK)) or 0
