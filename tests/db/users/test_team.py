import time

import pytest

from app.planning.task_assignment import assign_tasks
from db.catalog import classes
from db.enums import ImageState, Role
from db.labelling import class_merge, gold, labels, queue
from db.labelling.labels import Edit
from db.metrics import costs
from db.users import accounts, team
from db.users.accounts import User
from detector.data.errors import UserError
from detector.data.labels import Evidence, Mark, Tag
from tests.helpers.support import add_users, get_records, store_label

pytestmark = pytest.mark.both_databases

BOX, CLICK = Evidence((Mark((1, 2, 30, 40), 1),)), Evidence((Mark((5, 5), 1),))
ANN, BOB = User(1, "ann", Role.ANNOTATOR), User(2, "bob", Role.ANNOTATOR)


def lease_images(store, user, count=1, leased_ids=()):
    return [record for record, _ in assign_tasks(store, user, count, leased_ids)]


def test_users_lease_distinct_images_until_lease_expires(project, monkeypatch):
    first_ids, second_ids = ({record.id for record in lease_images(project, user, 2)} for user in (ANN, BOB))
    assert len(first_ids | second_ids) == 4
    assert not lease_images(project, BOB, 2, second_ids)
    with project.read_transaction() as session:
        assert queue.count_leased_to_others(session, "bob") == 2
    expiry_time = time.time() + labels.LEASE_SECONDS + 1
    monkeypatch.setattr(time, "time", lambda: expiry_time)
    assert {record.id for record in lease_images(project, BOB, 2, second_ids)} == first_ids


def test_draft_is_replaced_only_by_edit_based_on_it(project):
    with project.write_transaction() as session:
        labels.save_draft(session, 1, Edit("first session", None, CLICK, 1), "ann")
        with pytest.raises(labels.EditConflictError, match="by ann"):
            labels.submit_label(session, 1, Edit("second session", None, BOX, 1), frozenset({1}), "bob")
        labels.save_draft(session, 1, Edit("second session", None, BOX, 1, base_draft=1), "bob")
        with pytest.raises(labels.EditConflictError, match="by bob"):
            labels.save_draft(session, 1, Edit("first session", None, CLICK, 2), "ann")


def test_sent_back_image_is_queued_first_for_its_author(project):
    add_users(project, lead="lead", ann="annotator")
    store_label(project, "c.jpg", BOX, author="ann")
    with project.write_transaction() as session:
        team.send_back(session, [3], "tighter")
    assert 3 not in [record.id for record in lease_images(project, BOB, 9)]
    assert [(record.id, record.note) for record in lease_images(project, ANN)] == [(3, "tighter")]
    store_label(project, "c.jpg", BOX, author="ann")
    assert get_records(project)["c.jpg"].note is None


def test_revert_exposes_previous_labels_and_restore_undoes_it(project):
    store_label(project, "a.jpg", BOX, author="bob")
    for name in ("a.jpg", "b.jpg", "c.jpg"):
        store_label(project, name, CLICK, author="ann")
    store_label(project, "c.jpg", BOX, author="bob")
    before = {name: record.label for name, record in get_records(project).items()}
    assert team.revert_author(project, "ann") == 2
    after = get_records(project)
    assert (after["a.jpg"].label, after["a.jpg"].author, after["c.jpg"].label) == (BOX, "bob", BOX)
    assert after["b.jpg"].state == ImageState.UNLABELLED
    team.restore_author(project, "ann")
    assert {name: record.label for name, record in get_records(project).items()} == before


def test_gold_image_appears_unlabelled_scores_submission_and_keeps_its_label(project):
    add_users(project, lead="lead", ann="annotator")
    store_label(project, "a.jpg", Evidence((*BOX.marks, Mark((50, 50, 70, 70), 2))), author="lead")
    store_label(project, "b.jpg", BOX, author="ann")
    with project.write_transaction() as session:
        assert gold.add_gold_images(session, 5) == 1
    assert not any(record.is_gold for record in lease_images(project, ANN, 2, leased_ids=[4]))
    store_label(project, "d.jpg", BOX, author="ann")
    store_label(project, "d.jpg", BOX, author="ann")
    (gold_record,) = lease_images(project, ANN)
    assert (gold_record.id, gold_record.state) == (1, ImageState.UNLABELLED)
    assert (gold_record.label, gold_record.revision_id) == (None, None)
    with project.write_transaction() as session:
        gold.save_answer(session, 1, "ann", Edit("a token", None, CLICK, 9), is_final=True)
        assert team.get_author_statistics(session)["ann"].agreement == pytest.approx(2 / 3)
        assert costs.LabellingTime("gold", 1, 9, 0) in costs.get_time_by_kind(session)
    assert len(get_records(project)["a.jpg"].label.marks) == 2
    assert lease_images(project, ANN)[0].id == 3


def test_merge_sums_counts_and_uncovers_target_where_source_was_uncovered(project):
    store_label(project, "a.jpg", Evidence(CLICK.marks, (Tag(2, 3),)))
    store_label(project, "b.jpg", BOX, covered=[1])
    assert class_merge.retire_class(project, "dog", "cat", "lead") == 2
    with project.write_transaction() as session:
        assert classes.get_names(session) == {1: "cat"}
        assert classes.declare_classes(session, ["Dog"]) == {"Dog": 1}
    merged = get_records(project)
    assert merged["a.jpg"].label == Evidence(CLICK.marks, (Tag(1, 4),))
    assert 1 not in merged["b.jpg"].covered
    store_label(project, "c.jpg", Evidence((Mark((5, 5), 2),)))
    assert get_records(project)["c.jpg"].label == CLICK


def test_retired_class_keeps_id_releases_name_and_stays_retired_after_revert(project):
    store_label(project, "a.jpg", Evidence((*BOX.marks, Mark((5, 5), 2))), author="bob")
    store_label(project, "a.jpg", Evidence(), author="ann")
    class_merge.retire_class(project, "cat", None, "lead")
    team.revert_author(project, "ann")
    with project.write_transaction() as session:
        assert classes.declare_classes(session, ["cat"]) == {"cat": 3}
    assert get_records(project)["a.jpg"].label == Evidence((Mark((5, 5), 2),))
    team.restore_author(project, "ann")
    assert get_records(project)["a.jpg"].label == Evidence()


def test_new_password_ends_logins_and_last_lead_cannot_be_removed(project):
    token = add_users(project, lead="lead")["lead"]
    with project.write_transaction() as session:
        login = accounts.issue_credential(session, 1)
        assert "correct" not in accounts.get_account(session, 1).password_hash
        accounts.update_account(session, 1, None, None, accounts.hash_password("another password"))
        assert accounts.authenticate(session, token)
        assert not accounts.authenticate(session, login)
    for role, is_active in [(Role.ANNOTATOR, None), (None, False)]:
        with pytest.raises(UserError, match="active lead"), project.write_transaction() as session:
            accounts.update_account(session, 1, role, is_active, None)
