"""The record of imports, and undoing the labels and predictions of one."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from db.catalog import images
from db.core.batch_writer import BatchWriter
from db.enums import Purpose
from db.labelling import labels
from db.metrics.costs import Effort
from db.predictions import pseudo_labels
from db.store import Store
from db.tables import Image, Import, PseudoLabelRow, Revision, TimeSpent


class ImportOrigin(NamedTuple):
    id: str
    title: str
    author: str = ""


@dataclass
class UndoResult:
    restored_count: int = 0  # images whose previous label, or lack of one, is current again
    cleared_count: int = 0  # images whose predictions were deleted
    changed_names: list[str] = field(default_factory=list)  # images that keep a later change


def record_import(session: Session, origin: ImportOrigin) -> None:
    """Make the import undoable. Idempotent."""
    if session.get(Import, origin.id) is None:
        session.add(Import(id=origin.id, title=origin.title))


def get_undoable(session: Session) -> ImportOrigin | None:
    """Return the latest import that is not undone."""
    query = select(Import.id, Import.title).where(~Import.is_undone).order_by(Import.created.desc()).limit(1)
    row = session.execute(query).first()
    return ImportOrigin(*row) if row else None


def undo_import(store: Store, import_id: str) -> UndoResult:
    """Revert the import's revisions and delete its predictions. An interrupted call can be repeated."""
    result = UndoResult()
    is_imported = Revision.import_id == import_id
    has_predictions = PseudoLabelRow.import_id == import_id
    with store.read_transaction() as session:
        labelled_ids = session.scalars(select(Revision.image_id).where(is_imported, Revision.revert_id.is_(None))).all()
        predicted_ids = session.scalars(select(PseudoLabelRow.image_id).where(has_predictions)).all()

    def delete_predictions(session: Session, image_ids: Sequence[int]) -> None:
        query = select(Image.id).join(PseudoLabelRow, images.PSEUDO_LABEL_IS_CURRENT)
        current_ids = session.scalars(query.where(Image.id.in_(image_ids), has_predictions)).all()
        pseudo_labels.delete_pseudo_labels(session, current_ids)
        result.cleared_count += len(current_ids)

    def revert_labels(session: Session, image_ids: Sequence[int]) -> None:
        query = select(Revision).where(Revision.image_id.in_(image_ids), Revision.revert_id.is_(None))
        revisions_by_image: dict[int, list[Revision]] = {image_id: [] for image_id in image_ids}
        for revision in session.scalars(query.order_by(Revision.id)):
            if revision.import_id == import_id or revisions_by_image[revision.image_id]:
                revisions_by_image[revision.image_id].append(revision)
        reverted = []
        for record in images.get_records(session, image_ids):
            revisions = revisions_by_image[record.id]  # the imported ones and all later ones
            # A draft is no reason to keep the import: it may be older, and it is not deleted.
            if any(row.import_id != import_id and row.purpose != Purpose.MAINTENANCE for row in revisions):
                result.changed_names.append(record.file.name)
                continue
            for revision in revisions:
                # Using the revision's token as `revert_id` distinguishes an undo from a lead's revert.
                revision.revert_id = revision.token = f"{import_id}-{revision.id}"
                reverted.append((revision, record.is_validation))
            labels.refresh_current_revision(session, images.get_row(session, record.id))
            result.restored_count += 1
        _cancel_estimated_time(session, reverted)

    batch_writer = BatchWriter(store)
    batch_writer.write_batches(predicted_ids, delete_predictions)
    batch_writer.write_batches(sorted(set(labelled_ids)), revert_labels)
    with store.write_transaction() as session:
        session.execute(update(Import).where(Import.id == import_id).values(is_undone=True))
    return result


def _cancel_estimated_time(session: Session, revisions: Sequence[tuple[Revision, bool]]) -> None:
    """Clear the effort of each (revision, is_validation), or importing its file again would count the time twice."""
    totals_by_key: dict[tuple[object, ...], TimeSpent] = {}
    for revision, is_validation in revisions:
        key = revision.author, revision.kind, revision.purpose, False, is_validation
        if key not in totals_by_key:
            totals_by_key[key] = session.get_one(TimeSpent, key, populate_existing=True)
        for name in Effort._fields:
            setattr(totals_by_key[key], name, getattr(totals_by_key[key], name) - getattr(revision, name))
            setattr(revision, name, 0)
    session.flush()
