"""The page delivers the edits that release 0.1.0 left in the browser's storage."""

from dataclasses import replace

from db import settings
from detector.data.labels import Evidence, Mark
from tests.helpers.portable import wait_until
from tests.helpers.support import PASSWORD, App, get_records
from tests.stored import read_release_json, records

ADDED_BOX = Mark(at=(70, 45, 95, 75), class_id=records.DOG)


def test_page_delivers_stored_draft_and_submissions(release_store, browser):
    with release_store.write_transaction() as session:  # a sample project would start to label itself
        identity = settings.read_setting(session, settings.Identity)
        settings.write_setting(session, settings.Identity(uid=identity.uid, is_sample=False))
    stored_items = read_release_json("outbox.json")

    with App(release_store.directory, "--no-worker") as app:
        storage = [{"name": key, "value": value} for key, value in stored_items.items()]
        page = browser.new_page(storage_state={"origins": [{"origin": app.url.rstrip("/"), "localStorage": storage}]})
        assert page.request.post(f"{app.url}api/login", data={"name": "annotator", "password": PASSWORD}).ok
        page.goto(app.url)
        # Entries are delivered in order, and this one is the last.
        wait_until(lambda: len(get_records(release_store)["outbox-correction.jpg"].label.marks) == 2)
        page.close()

    records_by_name = get_records(release_store)
    record = records_by_name["outbox-draft.jpg"]
    assert (record.label, record.draft) == (None, Evidence(marks=(ADDED_BOX,)))
    assert record.draft_seconds >= 3.72
    record = records_by_name["draft.jpg"]
    assert record.label == replace(records.FULL_EVIDENCE, marks=(*records.FULL_EVIDENCE.marks, ADDED_BOX))
    assert (record.draft, record.covered, record.author) == (None, {1, 2, 3, 4, 5}, "annotator")
    assert records_by_name["outbox-correction.jpg"].label == Evidence(marks=(records.CAT_BOX, ADDED_BOX))
