import random
import uuid
from collections import Counter

import pytest
from sqlalchemy import update

from db.catalog import images
from db.enums import ObjectTaskKind, ObjectVerdict
from db.labelling import class_merge, labels, leases, object_tasks, object_verdicts, review, validation
from db.labelling.object_verdicts import Submission
from db.metrics import costs, planning, verdicts
from db.predictions import proposals, pseudo_labels
from db.tables import ObjectTaskRow
from db.users import team
from detector.data.errors import UserError
from detector.data.labels import Detection, Evidence, LabelKind, Mark, Mask, Origin, PseudoLabelSource, Rejection, Tag
from tests.helpers.support import find_counter_mismatches, get_records, list_verdicts, save_pseudo_label, store_label

REFINE, CHECK = ObjectTaskKind
LEFT, MIDDLE, RIGHT = (0, 0, 20, 20), (30, 30, 50, 50), (60, 50, 80, 70)
WIDE_LEFT = (0, 0, 40, 20)
CLICKS = Evidence((Mark((10, 10), 1), Mark((40, 40), 1), Mark((70, 60), 2)))
BOXES = (
    Detection(LEFT, 1, 0.9, PseudoLabelSource.POINT, expected_iou=0.3, alternatives=(WIDE_LEFT,)),
    Detection(MIDDLE, 1, 0.1, PseudoLabelSource.POINT, expected_iou=0.8),
    Detection(RIGHT, 2, 0.5, PseudoLabelSource.POINT, expected_iou=0.6),
)


@pytest.fixture
def store(project):
    """A project with one clicked image. Its counters must be consistent after the test."""
    store_label(project, "a.jpg", CLICKS)
    save_pseudo_label(project, "a.jpg", *BOXES)
    yield project
    assert not find_counter_mismatches(project)


def lease_tasks(store, count=3, author="first", kind=REFINE, **options):
    with store.write_transaction() as session:
        return object_tasks.lease_tasks(session, kind, author, count, **options)


def apply_verdict(store, task, verdict, author="first", token=None, **fields):
    token = token or uuid.uuid4().hex
    with store.write_transaction() as session:
        object_verdicts.apply_verdict(session, Submission(token, task.id, ObjectVerdict(verdict), 2, **fields), author)
    return token


def undo_verdict(store, token, author="first"):
    with store.write_transaction() as session:
        return object_verdicts.undo_verdict(session, token, author)


def query(store, function, *arguments):
    with store.read_transaction() as session:
        return function(session, *arguments)


def get_label(store, name="a.jpg"):
    return get_records(store)[name].label


def get_corners(tasks):
    return [task.detection.corners for task in tasks]


def test_refine_and_review_are_ordered_by_expected_iou(store):
    assert get_corners(lease_tasks(store)) == [LEFT, RIGHT, MIDDLE]
    assert [index for _, index in query(store, review.list_pending, 1, 0, 9)] == [0, 1]
    assert query(store, object_tasks.list_lowest_ious, 2) == [0.3, 0.6]


@pytest.mark.parametrize(
    ("verdict", "fields", "expected_marks", "expected_iou"),
    [
        ("accept", {}, [Mark(LEFT, 1, Origin.ACCEPTED)], 1),
        ("alternative", {"corners": WIDE_LEFT}, [Mark(WIDE_LEFT, 1, Origin.ACCEPTED)], 0.5),
        ("edit", {"corners": (-5, 0, 10, 20), "class_id": 2}, [Mark((0, 0, 10, 20), 2, Origin.CORRECTED)], 0.5),
        ("draw", {"corners": WIDE_LEFT}, [Mark(WIDE_LEFT, 1, Origin.CORRECTED)], 0.5),
        ("reclass", {"class_id": 2}, [Mark(LEFT, 2, Origin.ACCEPTED)], 1),
        ("delete", {}, [], 0),
    ],
)
def test_verdict_is_stored_once_and_can_be_undone(store, verdict, fields, expected_marks, expected_iou):
    (task,) = lease_tasks(store, 1)
    token = apply_verdict(store, task, verdict, **fields)
    apply_verdict(store, task, verdict, token=token, **fields)
    assert get_label(store) == Evidence((*expected_marks, *CLICKS.marks[1:]))
    assert get_corners(lease_tasks(store)) == [RIGHT, MIDDLE]
    (row,) = list_verdicts(store, REFINE)
    assert (row.verdict, row.expected_iou, row.iou, row.active_seconds) == (verdict, 0.3, expected_iou, 2)

    assert list(query(store, object_verdicts.get_undo_times, "first")) == [token]
    assert undo_verdict(store, token) == undo_verdict(store, token)
    record = get_records(store)["a.jpg"]
    assert (record.label, record.pseudo_label.kept) == (CLICKS, BOXES)
    assert not list_verdicts(store, REFINE)


@pytest.mark.both_databases
def test_users_refine_and_undo_objects_of_one_image_without_conflict(store):
    left_task, right_task = lease_tasks(store, 2)
    (middle_task,) = lease_tasks(store, author="second")
    tokens = [apply_verdict(store, left_task, "delete"), apply_verdict(store, right_task, "accept")]
    apply_verdict(store, middle_task, "edit", "second", corners=(30, 30, 55, 55))
    assert get_label(store).kind == LabelKind.REVIEWED
    assert query(store, proposals.get_box_counts) == proposals.BoxCounts(manual_count=1, accepted_count=1, bins=())

    for token in reversed(tokens):
        undo_verdict(store, token)
    assert set(get_label(store).marks) == {Mark((30, 30, 55, 55), 1, Origin.CORRECTED), *CLICKS.marks[::2]}
    assert get_corners(lease_tasks(store)) == [LEFT, RIGHT]


@pytest.mark.parametrize("is_deleted", [False, True])
def test_verdict_stores_served_box_after_pseudo_label_changes(store, is_deleted):
    (task,) = lease_tasks(store, 1)
    save_pseudo_label(store, "a.jpg", Detection((0, 0, 90, 70), 1, 0.9), *BOXES[1:])
    if is_deleted:
        with store.write_transaction() as session:
            pseudo_labels.delete_pseudo_labels(session, [task.record.id])
    apply_verdict(store, task, "accept")
    assert get_label(store).marks[0] == Mark(LEFT, 1, Origin.ACCEPTED)


def test_second_verdict_on_one_object_is_refused(store):
    (stale_task,), (task,) = lease_tasks(store, 1), lease_tasks(store, 1)
    token = apply_verdict(store, task, "accept")
    for refused_task, message in [(task, "already has a verdict"), (stale_task, "changed meanwhile")]:
        with pytest.raises(UserError, match=message):
            apply_verdict(store, refused_task, "delete")
    store_label(store, "a.jpg", get_label(store))
    with pytest.raises(UserError, match="changed meanwhile"):
        undo_verdict(store, token)


def test_invalid_submissions_are_refused(store):
    (task,), (check,) = lease_tasks(store, 1), lease_tasks(store, 1, kind=CHECK)
    for refused_task, verdict, fields, message in [
        (task, "accept", {"author": "second"}, "has no object task"),
        (task, "accept", {"corners": LEFT}, "corners is required"),
        (task, "alternative", {"corners": RIGHT}, "one of the task's alternatives"),
        (task, "draw", {"corners": (5, 5, 5, 9)}, "no area"),
        (task, "reclass", {"class_id": 9}, "class id 9"),
        (check, "accept", {}, "verdict of a check"),
    ]:
        with pytest.raises(UserError, match=message):
            apply_verdict(store, refused_task, verdict, **fields)
    assert get_label(store) == CLICKS


def test_counted_objects_are_marked_or_rejected_and_restored(store):
    counts = Evidence(tags=(Tag(1, 2),))
    store_label(store, "b.jpg", counts)
    boxes = [Detection(box, 1, 0.1, PseudoLabelSource.COUNT) for box in (LEFT, RIGHT)]
    save_pseudo_label(store, "b.jpg", *boxes)
    left_task, right_task = lease_tasks(store, 2)
    save_pseudo_label(store, "b.jpg", *reversed(boxes))
    tokens = [apply_verdict(store, left_task, "accept"), apply_verdict(store, right_task, "delete")]
    record = get_records(store)["b.jpg"]
    assert record.label == Evidence((Mark(LEFT, 1, Origin.ACCEPTED),), counts.tags, (), (Rejection(1, RIGHT),))
    assert not record.pseudo_label.satisfied
    for token in tokens:
        undo_verdict(store, token)
    record = get_records(store)["b.jpg"]
    assert (record.label, list(record.pseudo_label.kept), record.pseudo_label.satisfied) == (counts, boxes, True)


def test_skipped_object_stays_out_of_refine_until_undone(store):
    token = apply_verdict(store, lease_tasks(store, 1)[0], "skip")
    save_pseudo_label(store, "a.jpg", *BOXES, steps=20)
    assert get_corners(lease_tasks(store)) == [RIGHT, MIDDLE]
    counts = query(store, proposals.get_box_counts)
    assert (counts.pending_count, counts.pseudo_label_count) == (2, 3)
    undo_verdict(store, token)
    assert get_corners(lease_tasks(store)) == [LEFT, RIGHT, MIDDLE]


@pytest.mark.parametrize("message", ["not submitted", "another user", "held out"])
def test_unavailable_image_is_not_served_or_changed(store, message):
    (task,) = lease_tasks(store, 1)
    record = task.record
    with store.write_transaction() as session:
        if message == "not submitted":
            edit = labels.Edit("token", record.revision_id, Evidence(CLICKS.marks[:1]), 1)
            labels.save_draft(session, record.id, edit, "second")
        elif message == "another user":
            leases.renew_lease(session, record.id, record.revision_id, "second", can_edit=True)
        else:
            validation.hold_out_images(session, [record.id])
    assert not lease_tasks(store) + lease_tasks(store, kind=CHECK)
    with pytest.raises(UserError, match=message):
        apply_verdict(store, task, "accept")


def test_unchanged_draft_does_not_become_pending_edit(store):
    (task,) = lease_tasks(store, 1)
    with store.write_transaction() as session:
        labels.save_draft(session, task.record.id, labels.Edit("token", task.record.revision_id, CLICKS, 1), "first")
    apply_verdict(store, task, "accept")
    assert not query(store, images.get_record, task.record.id).has_pending_edit


@pytest.mark.both_databases
def test_checks_sample_pseudo_labels_and_accepted_boxes_uniformly(store):
    left_task, right_task, _ = lease_tasks(store)
    apply_verdict(store, left_task, "skip")
    apply_verdict(store, right_task, "accept")
    store_label(store, "b.jpg", Evidence((Mark(LEFT, 1), Mark(MIDDLE, 1, Origin.CORRECTED))))
    store_label(store, "c.jpg", Evidence(tuple(Mark(box, 1, Origin.ACCEPTED) for box in (LEFT, MIDDLE, RIGHT))))
    rng, sample_counts = random.Random(0), Counter()
    with store.dry_run_transaction() as session:
        for key in object_tasks._iterate_check_candidates(session, [], 6, rng):
            sample_counts[key] += 1
    assert len(sample_counts) == 6
    assert all(count == pytest.approx(50, abs=20) for count in sample_counts.values())


def test_abandoned_check_is_served_again_and_skipped_check_is_recorded(store):
    (abandoned_task,) = lease_tasks(store, 1, kind=CHECK, rng=random.Random(0))
    for seed in range(1, 5):
        with store.write_transaction() as session:
            session.execute(update(ObjectTaskRow).where(ObjectTaskRow.lease_expires > 0).values(lease_expires=1))
        (task,) = lease_tasks(store, 1, f"user {seed}", CHECK, rng=random.Random(seed))
        assert task.mark == abandoned_task.mark
    apply_verdict(store, task, "skip", "user 4")
    (task,) = lease_tasks(store, 1, kind=CHECK)
    apply_verdict(store, task, "draw", corners=WIDE_LEFT)
    assert Mark(WIDE_LEFT, task.mark.class_id, Origin.DRAWN) in get_label(store).marks
    assert [row.verdict for row in list_verdicts(store, CHECK)] == ["skip", "draw"]
    assert query(store, verdicts.count_checks) == 1
    assert costs.LabellingTime(costs.CHECK, 1, 4, 0) in query(store, costs.get_time_by_kind)


def test_verdict_and_undo_follow_class_merge(store):
    left_task, _, middle_task = lease_tasks(store)
    token = apply_verdict(store, middle_task, "accept")
    class_merge.retire_class(store, "cat", "dog", "lead")
    apply_verdict(store, left_task, "accept")
    undo_verdict(store, token)
    assert get_label(store).marks[:2] == (Mark(LEFT, 2, Origin.ACCEPTED), Mark((40, 40), 2))


def test_team_revert_and_restore_include_verdicts(store):
    apply_verdict(store, lease_tasks(store, 1)[0], "delete")
    apply_verdict(store, lease_tasks(store, 1, "second")[0], "accept", "second")
    refined_label = get_label(store)
    assert team.revert_author(store, "first") == 1
    team.restore_author(store, "second")
    assert get_label(store) == CLICKS
    assert not list_verdicts(store, REFINE) + query(store, planning.list_recent_verdicts)
    statistics = query(store, team.get_author_statistics)
    assert (statistics["first"].reverted, statistics["second"].reverted) == (1, 0)
    team.restore_author(store, "first")
    assert get_label(store) == refined_label
    assert (statistics["first"].verdicts, query(store, team.get_author_statistics)["first"].verdicts) == (0, 1)


def test_restoring_verdict_does_not_restore_reverted_label_that_it_derives_from(store):
    label_author = get_records(store)["a.jpg"].author
    apply_verdict(store, lease_tasks(store, 1)[0], "delete")
    team.revert_author(store, "first")
    team.revert_author(store, label_author)
    team.restore_author(store, "first")
    assert get_label(store) is None
    team.restore_author(store, label_author)
    assert get_label(store).marks == CLICKS.marks[1:]


def test_undoing_deletion_after_later_verdict_restores_mask_and_flags(store):
    mark = Mark((10, 10), 1, mask=Mask(((0, 0, 20, 0, 10, 20),)), difficult=True)
    store_label(store, "a.jpg", Evidence((mark, *CLICKS.marks[1:])))
    save_pseudo_label(store, "a.jpg", *BOXES)
    left_task, right_task = lease_tasks(store, 2)
    token = apply_verdict(store, left_task, "delete")
    apply_verdict(store, right_task, "accept")
    undo_verdict(store, token)
    assert mark in get_label(store).marks
