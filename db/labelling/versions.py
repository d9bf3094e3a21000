"""The versions of an image's label that a user can compare and restore."""

from dataclasses import dataclass
from enum import StrEnum

from sqlalchemy import select
from sqlalchemy.orm import Session

from db.catalog import classes, images
from db.labelling import labels
from db.tables import ConflictVersion, Draft, Revision
from detector.data.labels import Evidence

MAX_EARLIER_LABELS = 10


class Status(StrEnum):
    DRAFT = "draft"
    LABEL = "label"
    EARLIER_LABEL = "earlier_label"
    NOT_CHOSEN = "not_chosen"  # in an edit conflict


@dataclass(frozen=True)
class Version:
    status: Status
    author: str | None
    created: float | None  # None for a draft
    evidence: Evidence


def archive_version(session: Session, image_id: int, evidence: Evidence, author: str) -> None:
    """Store `evidence` as a version that was not chosen in an edit conflict. Idempotent."""
    image = images.get_row(session, image_id)
    evidence = labels.normalize_evidence(session, image, evidence)
    query = select(ConflictVersion.evidence).where(
        ConflictVersion.image_id == image.id, ConflictVersion.author == author
    )
    if evidence not in session.scalars(query).all():
        session.add(ConflictVersion(image_id=image.id, author=author, evidence=evidence))


def list_versions(session: Session, image_id: int) -> list[Version]:
    """Return the draft if it differs from the label, then the label, then the other versions, newest first."""
    image = images.get_row(session, image_id)
    retired = classes.get_retired(session)

    def to_version(status: Status, row: Revision | ConflictVersion) -> Version:
        return Version(status, row.author, row.created, row.evidence.remap_classes(retired))

    query = select(Revision).where(Revision.image_id == image.id, Revision.revert_id.is_(None))
    revisions = session.scalars(query.order_by(Revision.id.desc()).limit(1 + MAX_EARLIER_LABELS)).all()
    current_versions = [to_version(Status.LABEL, row) for row in revisions[:1]]
    draft = session.get(Draft, image.id)
    if draft and draft.evidence != (current_versions[0].evidence if current_versions else Evidence()):
        current_versions.insert(0, Version(Status.DRAFT, draft.author, None, draft.evidence))

    conflict_rows = session.scalars(select(ConflictVersion).where(ConflictVersion.image_id == image.id))
    old_versions = [to_version(Status.NOT_CHOSEN, row) for row in conflict_rows]
    old_versions += (to_version(Status.EARLIER_LABEL, row) for row in revisions[1:])
    if image.is_validation:  # must be labelled without seeing the model's boxes
        old_versions = [version for version in old_versions if all(mark.is_manual for mark in version.evidence.marks)]
    return current_versions + sorted(old_versions, key=lambda version: version.created or 0, reverse=True)
