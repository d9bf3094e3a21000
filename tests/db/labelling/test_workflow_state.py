"""Send-back notes, audits, reverts and pending edits."""

import pytest
from sqlalchemy import create_engine, text

from app.formats.importer.pipeline import ImportOptions, import_path
from app.planning.task_assignment import assign_tasks
from db.catalog import browse, images
from db.core import migrate
from db.enums import ImageState, Role, TaskType
from db.labelling import audit, class_merge, labels, queue
from db.store import DATABASE_FILE, Store
from db.users import team
from db.users.accounts import User
from detector.data.errors import UserError
from detector.data.labels import Detection, Evidence, Mark, Origin, PseudoLabelSource, Tag
from tests.db.operations import store_draft
from tests.helpers.support import add_users, get_records, save_pseudo_label, store_label, write_image

pytestmark = pytest.mark.both_databases

LEAD, ANNOTATOR = User(1, "lead", Role.LEAD), User(2, "ann", Role.ANNOTATOR)
CORNERS = (0, 0, 20, 20)
CLICK, BOX = Evidence((Mark((10, 10), 1),)), Evidence((Mark(CORNERS, 1),))
ACCEPTED = Evidence((Mark(CORNERS, 1, Origin.ACCEPTED),))


def get_queue(store, user, count=9):
    return [(record.file.name, task_type) for record, task_type in assign_tasks(store, user, count, ())]


def get_audit(store):
    with store.read_transaction() as session:
        return audit.get_latest_result(session)


@pytest.fixture
def clicked_names(project, tmp_path):
    """Six images that `ann` clicked, each with a pseudo-label of one correct box."""
    add_users(project, lead="lead", ann="annotator")
    for index in range(2):
        import_path(project, write_image(tmp_path / f"{index}.png"), ImportOptions())
    for name in get_records(project):
        store_label(project, name, CLICK, author="ann")
        save_pseudo_label(project, name, Detection(CORNERS, 1, 0.9, PseudoLabelSource.POINT))
    return list(get_records(project))


def test_image_can_be_sent_back_and_audited_at_once(project, clicked_names):
    with project.write_transaction() as session:
        team.send_back(session, [1], "tighter")
        audit.start_audit(session, "lead")
    assert get_records(project)["a.jpg"].note == "tighter"
    assert get_queue(project, ANNOTATOR) == [("a.jpg", None)]
    store_label(project, "a.jpg", Evidence((Mark((11, 11), 1),)), author="ann")
    assert (get_records(project)["a.jpg"].note, get_audit(project).done) == (None, 0)
    assert dict(get_queue(project, LEAD)) == dict.fromkeys(clicked_names, TaskType.CHECK) | {"a.jpg": TaskType.BOXES}


def test_audit_counts_clicked_and_counted_objects_as_false_negatives(project, clicked_names):
    with project.write_transaction() as session:
        audit.start_audit(session, "lead")
    store_label(project, "a.jpg", CLICK, author="lead")  # the weak label again, which does not score the pseudo-label
    assert get_audit(project).done == 0
    corrections = [
        Evidence((*ACCEPTED.marks, Mark((60, 60), 1))),
        Evidence(ACCEPTED.marks, (Tag(1, 3),)),
        Evidence((Mark((12, 12), 1),)),  # replaces a wrong box, and lies inside it
        *[ACCEPTED] * 3,
    ]
    for name, evidence in zip(clicked_names, corrections, strict=True):
        store_label(project, name, evidence, author="lead")
    result = get_audit(project)
    assert (result.done, result.precision.value, result.recall.value) == pytest.approx((6, 500 / 6, 500 / 9))


def test_audit_does_not_sample_an_image_with_a_pending_edit(project, clicked_names):
    store_draft(project, "a.jpg", BOX, "ann")
    with project.write_transaction() as session:
        assert audit.start_audit(session, "lead") == 5
    assert get_records(project)["a.jpg"].auditor is None


def test_skipped_audit_image_precedes_other_work(project, clicked_names, tmp_path):
    import_path(project, write_image(tmp_path / "unlabelled.png"), ImportOptions())
    with project.write_transaction() as session:
        audit.start_audit(session, "lead")
        labels.skip_image(session, 1, "lead")
    assert [name for name, _ in get_queue(project, LEAD)][-2:] == ["a.jpg", "unlabelled.png"]


def test_finish_keeps_audit_scores_and_cancel_restores_previous_audit(project, clicked_names):
    with project.write_transaction() as session:
        audit.start_audit(session, "lead")
        with pytest.raises(UserError, match="needs 5 scored images and has 0"):
            audit.finish_audit(session)
        audit.resume_audit(session, "second lead")
        assert len(queue.get_returned_ids(session, "second lead")) == 6
        assert queue.count_leased_to_others(session, "lead") == 6
    for name in clicked_names[:5]:
        store_label(project, name, ACCEPTED, author="lead")
    with project.write_transaction() as session:
        audit.finish_audit(session)
    finished = get_audit(project)
    assert finished.remaining == 0
    assert "on 5 of 6 random images" in finished.summary

    for name in clicked_names:
        store_label(project, name, CLICK)
        save_pseudo_label(project, name, Detection(CORNERS, 1, 0.9, PseudoLabelSource.POINT))
    with project.write_transaction() as session:
        audit.start_audit(session, "lead")
    store_label(project, "a.jpg", BOX, author="lead")
    with project.write_transaction() as session:
        audit.cancel_audit(session)
        with pytest.raises(UserError, match="no audit is open"):
            audit.cancel_audit(session)
    assert get_audit(project) == finished
    assert get_records(project)["a.jpg"].label == BOX


def test_restore_returns_drafts_and_notes_unless_superseded(project):
    add_users(project, lead="lead", ann="annotator")
    store_label(project, "a.jpg", CLICK, author="ann")
    with project.write_transaction() as session:
        team.send_back(session, [1], "tighter")
    for name in get_records(project):
        store_draft(project, name, Evidence((Mark(CORNERS, 2),)), "ann", seconds=7)
    team.revert_author(project, "ann")
    reverted_states = {(record.state, record.draft, record.note) for record in get_records(project).values()}
    assert reverted_states == {(ImageState.UNLABELLED, None, None)}
    assert team.revert_author(project, "ann") == 0
    store_label(project, "c.jpg", CLICK, author="lead")
    store_draft(project, "d.jpg", CLICK, "lead")
    class_merge.retire_class(project, "dog", "cat", "lead")

    team.restore_author(project, "ann")
    restored = get_records(project)
    assert [(record.label, record.draft, record.note) for record in restored.values()] == [
        (CLICK, BOX, "tighter"),
        (None, BOX, None),
        (CLICK, None, None),
        (None, CLICK, None),
    ]
    assert (restored["b.jpg"].state, restored["b.jpg"].draft_seconds) == (ImageState.UNFINISHED, 7)
    assert get_queue(project, ANNOTATOR, 1) == [("a.jpg", None)]
    with project.read_transaction() as session:
        statistics = team.get_author_statistics(session)["ann"]
    assert (statistics.sent_back, statistics.drafts, statistics.reverted, statistics.reverted_drafts) == (1, 2, 0, 0)


def test_pending_edit_is_listed_and_returns_to_its_author(project):
    for name in ("a.jpg", "b.jpg"):
        store_label(project, name, BOX, author="ann")
    store_draft(project, "a.jpg", CLICK, "ann")
    store_draft(project, "b.jpg", BOX, "ann")  # equals the label
    with project.write_transaction() as session:
        labels.skip_image(session, 1, "ann")
    assert "a.jpg" not in dict(get_queue(project, LEAD, 1))
    assert get_queue(project, ANNOTATOR, 1) == [("a.jpg", None)]
    store_draft(project, "c.jpg", CLICK, "ann")  # has no label
    with project.read_transaction() as session:
        listed_records, total = browse.list_images(session, browse.ImageFilter.PENDING_EDIT, None, "", 0, 9)
        assert ([record.id for record in listed_records], total, browse.get_totals(session).images["pending_edit"]) == (
            [1],
            1,
            1,
        )
    store_label(project, "a.jpg", CLICK, author="ann")
    assert "a.jpg" not in dict(get_queue(project, ANNOTATOR))


def test_migration_converts_stored_sentences_to_codes(tmp_path):
    old_rows = [
        ("This image audits the model. Fix every wrong box and add every missed one.", "lead"),
        ("count the dogs", "ann"),  # sent back during the audit
        ("The model's box for a click was rejected. Replace each click that is left with a drawn box.", None),
        ("Look at this image again.", "ann"),
    ]
    insert_image = text(
        "INSERT INTO images (id, name, path, digest, width, height, lottery, change, skips, is_validation, state,"
        " classes_covered, note, returned_to) VALUES (:id, :id, :id, '', 9, 9, 0, 1, 0, 0, 'finished', 1, :note, :to)"
    )
    with create_engine(f"sqlite:///{tmp_path / DATABASE_FILE}").begin() as connection:
        migrate.upgrade_schema(connection, "0005")
        for image_id, (note, returned_to) in enumerate(old_rows, 1):
            connection.execute(insert_image, {"id": image_id, "note": note, "to": returned_to})
        connection.exec_driver_sql(
            "INSERT INTO audited_images (audit, image_id, steps, label) VALUES (1, 1, 9, '{}'), (1, 2, 9, '{}')"
        )
    with Store(tmp_path).read_transaction() as session:
        rows = [images.get_row(session, record.id) for record in list(images.iterate_records(session))]
        assert [(row.note, row.requeue_reason, row.returned_to, row.auditor) for row in rows] == [
            (None, None, None, "lead"),
            ("count the dogs", "sent_back", "ann", "lead"),
            (None, "rejected_box", None, None),
            (None, "sent_back", "ann", None),
        ]
