import pytest

from db.labelling import validation
from db.predictions import disagreements
from detector.data.labels import Detection, Evidence, Mark
from detector.data.matching import find_disagreements
from tests.helpers.support import get_records, store_label

pytestmark = pytest.mark.both_databases
BOX = (10, 10, 40, 40)


def inspect_image(store, name, detections, steps=1):
    record = get_records(store)[name]
    with store.write_transaction() as session:
        disagreements.save_disagreements(
            session, record, steps, find_disagreements(record.to_example(store.directory), detections)
        )


def test_validation_errors_are_uncapped_and_listed_under_both_classes(project):
    with project.write_transaction() as session:
        validation.hold_out_images(session, [get_records(project)["a.jpg"].id])
    missed_cats = [Mark((x, 70, x + 1, 71), 1) for x in range(disagreements.MAX_PER_IMAGE + 10)]
    store_label(project, "a.jpg", Evidence((Mark(BOX, 1), *missed_cats)))
    inspect_image(project, "a.jpg", [Detection(BOX, 2, 0.9)])
    with project.read_transaction() as session:
        totals = [disagreements.list_disagreements(session, class_id, 0, 1)[1] for class_id in (1, 2)]
    assert totals == [len(missed_cats) + 1, 1]


def test_inspection_becomes_stale_after_edit_or_model_change(project):
    def get_coverage_and_stale_ids(steps):
        with project.read_transaction() as session:
            return disagreements.get_coverage(session, None), disagreements.list_stale_ids(session, steps, 9)

    store_label(project, "a.jpg", Evidence((Mark(BOX, 1),)))
    image_id = get_records(project)["a.jpg"].id
    assert get_coverage_and_stale_ids(900) == ((0, 1), [image_id])
    inspect_image(project, "a.jpg", [Detection(BOX, 1, 0.9)], steps=900)
    assert get_coverage_and_stale_ids(900) == ((1, 1), [])
    assert get_coverage_and_stale_ids(700) == get_coverage_and_stale_ids(1000) == ((1, 1), [image_id])
    store_label(project, "a.jpg", Evidence((Mark(BOX, 2),)))
    assert get_coverage_and_stale_ids(900) == ((0, 1), [image_id])
