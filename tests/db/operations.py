"""Store operations that several test modules share."""

import uuid

from db.labelling import labels
from tests.helpers.support import get_records


def store_draft(store, name, evidence, author="tester", seconds=1):
    """Save `evidence` as the draft of the image `name` in a new edit session, and return the Edit."""
    record = get_records(store)[name]
    edit = labels.Edit(uuid.uuid4().hex, record.revision_id, evidence, seconds, record.draft_version)
    with store.write_transaction() as session:
        labels.save_draft(session, record.id, edit, author)
    return edit
