"""Undoing a label that was made by accepting a pseudo-label."""

import math

from sqlalchemy import select
from sqlalchemy.orm import Session

from db.catalog import images
from db.labelling import labels
from db.predictions import pseudo_labels
from db.tables import PseudoLabelRow, Revision
from detector.data.errors import UserError
from detector.data.labels import Evidence, Origin, PseudoLabel

TOLERANCE_PIXELS = 1


def undo_acceptance(session: Session, token: str, author: str) -> int:
    """Revert the revision that `author` submitted with `token`, and return its image's id. Idempotent."""
    revision = session.scalar(select(Revision).where(Revision.token == token, Revision.author == author))
    if revision is None:
        raise UserError(f"{author} has no stored label with token {token!r}")
    image = images.get_row(session, revision.image_id)
    if revision.revert_id == token:
        return image.id
    record = images.get_record(session, image.id)
    if image.revision_id != revision.id or record.has_pending_edit:
        raise UserError(f"{image.name} has changed since it was accepted")
    # Using the revision's token as `revert_id` distinguishes an undo from a lead's revert, which can be restored.
    revision.revert_id = token
    labels.refresh_current_revision(session, image)
    # Restore the accepted pseudo-label now, without waiting for the worker.
    row = session.get(PseudoLabelRow, image.id)
    if row and row.change_sequence < record.change_sequence and _is_source_of(row.label, revision.evidence):
        pseudo_labels.revalidate_pseudo_label(session, image.id, row.steps, row.label)
    return image.id


def _is_source_of(pseudo_label: PseudoLabel, evidence: Evidence) -> bool:
    """Return whether accepting `pseudo_label` gives the marks of `evidence`."""
    return len(pseudo_label.kept) == len(evidence.marks) and all(
        mark.origin != Origin.ACCEPTED or math.dist(mark.corners, box.corners) < TOLERANCE_PIXELS
        for mark, box in zip(evidence.marks, pseudo_label.kept, strict=True)
    )
