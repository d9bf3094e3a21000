import pytest

from app.formats.importer.pipeline import ImportOptions, import_path
from app.worker import working_set as working_set_module
from app.worker.working_set import Group, WorkingSet
from detector.data.labels import Evidence, Mark
from tests.helpers.quality_checks import answer_checks, click_boxes
from tests.helpers.support import get_records, store_label, write_small_images

BOX = Evidence((Mark((5, 5, 9, 9), 1),))
CLICK = Evidence((Mark((5, 5), 1),))


@pytest.mark.both_databases
def test_working_set_keeps_boxed_and_newest_images_and_rotates_through_all(project, tmp_path, monkeypatch):
    monkeypatch.setattr(working_set_module, "MAX_IMAGES", 8)
    monkeypatch.setattr(working_set_module, "ROTATION_SIZE", 4)
    names = write_small_images(tmp_path / "more", 31)
    import_path(project, tmp_path / "more", ImportOptions())
    for index, name in enumerate(names[:30]):
        store_label(project, name, BOX if index < 2 else CLICK)
    records = get_records(project)
    image_ids = [records[name].id for name in names]
    boxed_ids = image_ids[:2]
    working_set = WorkingSet(project.directory, max_unlabelled=0)
    with project.read_transaction() as session:
        assert working_set.apply_changes(session, 0).new_label_counts == {Group.BOXED: 2, Group.WEAK: 28}
    assert list(working_set.examples) == [*boxed_ids, *image_ids[24:30]]

    store_label(project, names[30], CLICK)
    with project.read_transaction() as session:
        changes = working_set.apply_changes(session, 30)
        assert (list(changes.changed), changes.removed) == ([image_ids[30]], [image_ids[24]])
        visited_ids = set()
        for _ in range(17):
            working_set.rotate_images(session)
            assert len(working_set.examples) == working_set.mark_count == 8
            assert set(boxed_ids) <= set(working_set.examples)
            visited_ids.update(working_set.examples)
    assert visited_ids == set(image_ids)


def test_object_verdicts_count_as_objects_and_not_as_labels(project):
    click_boxes(project, "a.jpg", expected_iou=0.7)
    answer_checks(project, 3)
    with project.read_transaction() as session:
        changes = WorkingSet(project.directory, max_unlabelled=0).apply_changes(session, known_revision=1)
    assert changes.new_object_count == 3 and not changes.new_label_counts
