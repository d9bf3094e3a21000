import pytest

from db.catalog import classes
from db.core.batch_writer import BatchWriter
from db.labelling import class_merge, labels, retirement_undo
from db.labelling.class_restoration import restore_class
from db.store import StoreUnavailableError
from db.users import team
from detector.data.errors import PartialCompletionError, UserError
from detector.data.labels import Crowd, Evidence, Mark, Tag
from tests.db.operations import store_draft
from tests.helpers.support import find_counter_mismatches, get_records, store_label

CAT, DOG, BIRD = 1, 2, 3
CAT_BOX, DOG_BOX, DOG_CLICK = Mark((1, 1, 20, 20), CAT), Mark((40, 40, 60, 60), DOG), Mark((80, 10), DOG)
MIXED = Evidence((DOG_BOX, CAT_BOX, DOG_CLICK), (Tag(DOG, 5),), (Crowd(DOG, (0, 60, 30, 80)),))


def undo_latest_retirement(store):
    with store.read_transaction() as session:
        uid = retirement_undo.get_undoable(session).uid
    return retirement_undo.undo_retirement(store, uid, "lead")


def get_project_state(store):
    with store.read_transaction() as session:
        class_state = classes.get_names(session), classes.get_retired(session)
    image_state = {
        name: (record.label, record.covered, record.draft, record.state, record.author)
        for name, record in get_records(store).items()
    }
    return class_state, image_state


@pytest.mark.both_databases
def test_undo_restores_labels_and_drafts_in_reverse_order(project):
    store_label(project, "a.jpg", MIXED)
    store_label(project, "b.jpg", Evidence((CAT_BOX,)), covered=[CAT])
    store_draft(project, "a.jpg", Evidence((DOG_BOX,)))
    store_draft(project, "c.jpg", Evidence((DOG_CLICK,)))
    with project.write_transaction() as session:
        classes.declare_classes(session, ["bird", "fish"])
        preview = class_merge.get_preview(session, "dog", "cat")
    assert (preview.object_count, preview.image_count) == (6, 2)

    states = []
    for name, target_name in [("dog", "cat"), ("cat", "bird"), ("bird", None)]:
        states.append(get_project_state(project))
        class_merge.retire_class(project, name, target_name, "lead")
    assert get_records(project)["a.jpg"].label == Evidence()
    for expected in reversed(states):
        assert undo_latest_retirement(project) == 0
        assert get_project_state(project) == expected
    with project.read_transaction() as session:
        assert retirement_undo.get_undoable(session) is None
    assert not find_counter_mismatches(project)


def test_undo_combines_newer_labels_and_leaves_class_uncovered(project):
    store_label(project, "a.jpg", Evidence((DOG_BOX,)))
    store_label(project, "d.jpg", Evidence((DOG_BOX,)))
    store_draft(project, "c.jpg", Evidence((DOG_CLICK,)))
    class_merge.retire_class(project, "dog", None, "lead")
    for name in ("a.jpg", "b.jpg", "c.jpg"):
        store_label(project, name, Evidence((CAT_BOX,)), covered=[CAT])
    stale_edit = store_draft(project, "d.jpg", Evidence((CAT_BOX,)))

    assert undo_latest_retirement(project) == 3
    restored = get_records(project)
    assert [(restored[name].label.marks, restored[name].covered) for name in ("a.jpg", "b.jpg", "c.jpg")] == [
        ((CAT_BOX, DOG_BOX), {CAT}),
        ((CAT_BOX,), {CAT}),
        ((CAT_BOX, DOG_CLICK), {CAT}),
    ]
    assert restored["d.jpg"].draft.marks == (CAT_BOX, DOG_BOX)
    with pytest.raises(labels.EditConflictError), project.write_transaction() as session:
        labels.save_draft(session, restored["d.jpg"].id, stale_edit, "tester")


def test_restore_class_preserves_edits_made_after_merge():
    deleted, reclassed = Mark((5, 70), DOG), Mark((90, 70), DOG)
    original = Evidence((CAT_BOX, DOG_BOX, DOG_CLICK, deleted, reclassed))
    moved, boxed = (41, 41, 62, 62), (75, 5, 85, 15)
    added = Mark((30, 30), CAT)
    current = Evidence((CAT_BOX, Mark(moved, CAT), Mark(boxed, CAT), Mark(reclassed.at, BIRD), added))
    expected = (CAT_BOX, Mark(moved, DOG), Mark(boxed, DOG), Mark(reclassed.at, BIRD), added)
    assert restore_class(original, current, DOG, CAT).marks == expected

    counts, recounted = Evidence(tags=(Tag(CAT, 2), Tag(DOG, 3))), Evidence(tags=(Tag(CAT, 6),))
    extended = Evidence(tags=(Tag(BIRD, 1), Tag(CAT, 5)))
    assert restore_class(counts, extended, DOG, CAT).tags == (Tag(BIRD, 1), *counts.tags)
    assert restore_class(counts, recounted, DOG, CAT) == recounted


def test_revert_and_restore_do_not_reapply_an_undone_retirement(project):
    store_label(project, "a.jpg", MIXED, author="ann")
    class_merge.retire_class(project, "dog", None, "lead")
    store_label(project, "b.jpg", Evidence(), covered=[CAT], author="ann")
    team.revert_author(project, "ann")
    undo_latest_retirement(project)
    team.restore_author(project, "ann")
    assert get_records(project)["a.jpg"].label == MIXED
    assert get_records(project)["b.jpg"].covered == {CAT}


def test_retirement_and_undo_are_refused_when_name_is_reused(project):
    with project.read_transaction() as session:
        preview = class_merge.get_preview(session, "dog", None)
    class_merge.retire_class(project, "dog", None, "lead")
    with project.write_transaction() as session:
        classes.declare_classes(session, ["dog"])
    with pytest.raises(UserError, match="renamed meanwhile"):
        class_merge.retire_class(project, "dog", None, "lead", preview.class_ids)
    with pytest.raises(UserError, match="rename that class first"):
        undo_latest_retirement(project)
    with project.write_transaction() as session:
        classes.rename_class(session, "dog", "wolf")
    undo_latest_retirement(project)
    assert get_project_state(project)[0] == ({CAT: "cat", DOG: "dog", 3: "wolf"}, {})
    with pytest.raises(UserError, match="no longer the latest"):
        retirement_undo.undo_retirement(project, "an earlier uid", "lead")


def test_merge_and_undo_resume_after_interruption(project, monkeypatch):
    def process_first_item_and_fail(writer, items, write_batch):
        with project.write_transaction() as session:
            write_batch(session, items[:1])
        writer._last_sequence = 0
        raise StoreUnavailableError("the disk is full")

    store_label(project, "a.jpg", MIXED)
    store_label(project, "b.jpg", MIXED)
    expected = get_project_state(project)
    for job in (
        lambda: class_merge.retire_class(project, "dog", "cat", "lead"),
        lambda: undo_latest_retirement(project),
    ):
        with monkeypatch.context() as patch, pytest.raises(PartialCompletionError):
            patch.setattr(BatchWriter, "_write_all", process_first_item_and_fail)
            job()
        job()
    assert get_project_state(project) == expected
