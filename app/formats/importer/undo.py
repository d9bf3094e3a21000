"""Undoing the latest import."""

from app.common.report import Report, format_count
from app.formats.importer import journal
from db.labelling import imports
from db.store import Store
from detector.data.errors import UserError


def undo_import(store: Store, expected_id: str | None = None) -> Report:
    """Withdraw the labels and predictions of the latest import that is not undone, whose id must be `expected_id`."""
    with journal.get_import_lock(store):
        with store.read_transaction() as session:
            latest = imports.get_undoable(session)
        if latest is None:
            raise UserError("there is no import to undo")
        if expected_id not in (None, latest.id):
            raise UserError("another import was made or undone meanwhile")
        journal.discard_job(store, latest.id)
        result = imports.undo_import(store, latest.id)
    report = Report([f"Undid the import of {latest.title}. Its images, splits and classes stay in the project."])
    if result.restored_count or not result.cleared_count:
        report.messages.append(f"Restored the previous state of {format_count(result.restored_count, 'label')}.")
    if result.cleared_count:
        report.messages.append(f"Removed the predictions of {format_count(result.cleared_count, 'image')}.")
    if result.changed_names:
        report.notes["Kept the label, because it was changed after the import"] = result.changed_names
    return report
