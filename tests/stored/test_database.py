"""Every row that release 0.1.0 stored loads with its value."""

from dataclasses import replace

import pytest
from sqlalchemy import select

from app.project import status as project_status
from db import settings
from db.catalog import classes, images
from db.enums import ImageState, Purpose, RequeueReason, Role, Split, TaskType
from db.labelling import audit, class_merge, gold, review
from db.metrics import curve, planning
from db.predictions import disagreements
from db.predictions import masks as mask_store
from db.store import Store
from db.tables import Revision, Setting
from db.users import accounts, team
from detector.data.labels import DropReason, Evidence, LabelKind, Origin, PseudoLabelSource
from tests.helpers.support import PASSWORD, find_counter_mismatches, get_records, store_label
from tests.stored import records, unpack_release_project


@pytest.fixture(scope="module")
def shared_store(tmp_path_factory):
    """The release's project, for tests that only read."""
    store = Store(unpack_release_project(tmp_path_factory.mktemp("project")))
    yield store
    store.engine.dispose()


@pytest.fixture
def session(shared_store):
    with shared_store.read_transaction() as session:
        yield session


@pytest.fixture(scope="module")
def records_by_name(shared_store):
    return get_records(shared_store)


@pytest.fixture
def image_rows(session, records_by_name):
    return {name: images.get_row(session, record.id) for name, record in records_by_name.items()}


@pytest.mark.parametrize("expected", records.SETTINGS, ids=lambda record: type(record).__name__)
def test_settings_row_loads(expected, session):
    assert settings.read_setting(session, type(expected)) == expected


def test_settings_records_use_no_unknown_keyword():
    """Pydantic ignores an unknown keyword like an unknown stored key, and the two defaults would then be equal."""
    assert [len(record.model_fields_set) for record in records.SETTINGS] == [2, 7, 1, 2, 1, 3, 7, 1, 1, 2, 1, 10]


def test_labels_load_with_masks_crowds_and_rejections(records_by_name, image_rows, shared_store):
    assert {name: record.label for name, record in records_by_name.items()} == records.LABELS
    assert {mark.origin for mark in records_by_name["full.jpg"].label.marks} == set(Origin) - {Origin.SUGGESTED}
    assert records_by_name["counts.jpg"].covered == {1, 3, 4, 5}
    labelled_names = [name for name, label in records.LABELS.items() if label is not None]
    assert all(image_rows[name].kind == records.LABELS[name].kind for name in labelled_names)
    assert {image_rows[name].kind for name in labelled_names} == set(LabelKind)
    assert not find_counter_mismatches(shared_store)


def test_drafts_load(records_by_name):
    record = records_by_name["draft.jpg"]
    assert (record.draft, record.draft_seconds, record.draft_version) == (records.FULL_EVIDENCE, 12.5, 1)
    assert records_by_name["disputed.jpg"].draft == Evidence(marks=(records.DOG_BOX,))


def test_classes_load(session):
    assert classes.get_names(session) == {1: "cat", 2: "dog", 3: "sky"}
    assert (classes.get_retired(session), classes.get_stuff_ids(session)) == ({4: 1, 5: None}, {3})


def test_image_state_loads(session, records_by_name, image_rows):
    states = [records_by_name[name].state for name in ("skipped.jpg", "draft.jpg", "full.jpg")]
    assert states == [ImageState.UNLABELLED, ImageState.UNFINISHED, ImageState.FINISHED]
    splits = [records_by_name[name].split for name in ("full.jpg", "validation.jpg", "test.jpg")]
    assert splits == [Split.TRAIN, Split.VAL, Split.TEST]
    leased = image_rows["leased.jpg"]
    assert (leased.lease_owner, leased.lease_expires) == ("annotator", 4e9)
    assert (leased.task_type, leased.priority) == (TaskType.COUNTS, 2)
    assert leased.random_key == pytest.approx(int(leased.digest[:12], 16) / 16**12)
    assert planning.get_embeddings(session, [leased.id]) == {leased.id: b"\x00\x3c\x00\x40"}
    assert image_rows["skipped.jpg"].skip_count == 1
    assert records_by_name["unreadable.jpg"].read_error == "unreadable.jpg: the file is missing"


def test_revision_purposes_load(session, records_by_name):
    for name, expected in (("merged.jpg", Purpose.MAINTENANCE), ("rejected.jpg", Purpose.REVIEW)):
        query = select(Revision.purpose).where(Revision.image_id == records_by_name[name].id)
        assert set(session.scalars(query)) == {Purpose.LABELLING, expected}


def test_sam_masks_load(session, records_by_name):
    assert mask_store.get_boxes_with_masks(session, records_by_name["sam-masks.jpg"]) == [
        replace(records.CAT_BOX, mask=records.POLYGON_MASK),
        replace(records.DOG_BOX, mask=records.RLE_MASK),
    ]


def test_pseudo_label_loads_with_every_source_and_drop_reason(session, records_by_name):
    record = records_by_name["pseudo-labelled.jpg"]
    assert (record.pseudo_label, record.pseudo_label_steps) == (records.FULL_PSEUDO_LABEL, 40)
    assert {box.source for box in record.pseudo_label.kept} == set(PseudoLabelSource)
    assert {box.dropped for box in record.pseudo_label.dropped} == set(DropReason)
    assert [(record.file.name, index) for record, index in review.list_pending(session, records.DOG, 0, 10)] == [
        ("pseudo-labelled.jpg", 4),
        ("pseudo-labelled.jpg", 1),
    ]


def test_disagreements_load_except_on_confirmed_labels(session):
    for class_id, expected in (
        (None, [("disputed.jpg", disagreement) for disagreement in records.DISAGREEMENTS]),
        (records.DOG, [("validation.jpg", records.DISAGREEMENTS[0])]),
    ):
        rows, _ = disagreements.list_disagreements(session, class_id, 0, 10)
        assert [(record.file.name, disagreement) for record, disagreement in rows] == expected


def test_sent_back_image_keeps_note_and_assignee(image_rows):
    image = image_rows["sent-back.jpg"]
    assert (image.note, image.returned_to) == ("Click the dog too.", "annotator")
    assert image.requeue_reason == RequeueReason.SENT_BACK


def test_gold_answers_load(session, records_by_name):
    assert gold.count_gold_images(session) == 2
    statistics = team.get_author_statistics(session)["annotator"]
    assert (statistics.gold_answers, statistics.agreement) == (1, pytest.approx(2 / 3))
    record = gold.as_unlabelled(session, records_by_name["gold-draft.jpg"], "annotator")
    assert (record.draft, record.draft_seconds) == (records.CLICKS, 2.5)


def test_accounts_and_tokens_load(session):
    assert [(account.name, account.role, account.is_active) for account in accounts.list_accounts(session)] == [
        ("lead", Role.LEAD, True),
        ("annotator", Role.ANNOTATOR, True),
        ("former", Role.ANNOTATOR, False),
    ]
    assert accounts.verify_password(accounts.find_account(session, "annotator"), PASSWORD)
    assert accounts.authenticate(session, "stored token").name == "lead"


def test_curve_points_load(session):
    earlier, latest = project_status.get_accuracy(session).points
    assert (earlier.ap, earlier.is_current) == (21.5, False)
    assert (latest.ap, latest.ap_low, latest.ap_high, latest.ap50, latest.is_current) == (37, 33, 41.5, 62, True)
    assert (latest.steps, latest.recipe, latest.seed) == (40, "co-detr+gaussian", 2**40)
    assert (latest.measured_seconds, latest.estimated_seconds) == (107, 26.5)
    point = curve.list_points(session)[-1]
    assert (point.model_file, point.class_ap) == ("model-2.pt", {"1": 35, "2": 39})


def test_open_audit_can_be_completed(release_store):
    with release_store.read_transaction() as session:
        result = audit.get_latest_result(session)
    assert (result.drawn, result.done, result.remaining, result.steps) == (6, 5, 1, 30)
    assert (result.precision.value, result.recall.value) == (100, 50)
    record = get_records(release_store)["audit-open.jpg"]
    assert (record.auditor, record.note) == ("lead", None)

    store_label(release_store, "audit-open.jpg", Evidence(marks=(records.CAT_BOX,)), (1, 2, 3), author="lead")
    with release_store.read_transaction() as session:
        result = audit.get_latest_result(session)
    assert (result.done, result.remaining, result.recall.value) == (6, 0, pytest.approx(100 * 6 / 11))


def test_rejection_can_be_undone(release_store):
    record = get_records(release_store)["rejected.jpg"]
    assert (record.requeue_reason, record.note) == (RequeueReason.REJECTED_BOX, None)
    assert record.pseudo_label.kept[0].dropped == DropReason.REJECTED

    with release_store.write_transaction() as session:
        review.undo_batch(session, "review-batch")
    record = get_records(release_store)["rejected.jpg"]
    assert (record.label, record.pseudo_label, record.requeue_reason) == (
        records.CLICKS,
        records.CLICK_PSEUDO_LABEL,
        None,
    )


def test_reverted_label_can_be_restored(release_store):
    team.restore_author(release_store, "former")
    assert get_records(release_store)["reverted.jpg"].label == records.BOXES


def test_class_merge_finds_stored_labels(release_store):
    """The merge searches the text of the stored JSON for the class id."""
    class_merge.retire_class(release_store, "dog", "cat", "lead")
    assert [mark.class_id for mark in get_records(release_store)["sam-masks.jpg"].label.marks] == [records.CAT] * 2


def test_settings_are_written_with_stored_keys(release_store):
    with release_store.write_transaction() as session:
        query = select(Setting.key, Setting.value)
        stored_values = dict(session.execute(query).all())
        for record in records.SETTINGS:
            settings.write_setting(session, record)
        for key, value in session.execute(query):
            assert stored_values[key].keys() <= value.keys(), key
