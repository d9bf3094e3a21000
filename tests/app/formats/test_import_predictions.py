"""Imported predictions are suggestions: they are never labels, and the worker does not discard them."""

import json

import pytest

from app.formats.importer.pipeline import ImportOptions, import_path
from app.formats.importer.undo import undo_import
from app.planning.task_assignment import assign_tasks
from db.catalog import classes
from db.enums import Role, Split, TaskType
from db.labelling import class_merge
from db.predictions import pseudo_labels
from db.users.accounts import User
from detector.data.labels import Detection, Evidence, Mark, PseudoLabel, Tag
from tests.helpers.support import get_records, save_pseudo_label, store_label, write_coco

PREDICTION = Detection((10, 10, 30, 40), 1, 0.9)
WEAK_PREDICTION = Detection((50, 50, 60, 60), 2, 0.02)
BOXES = [(2, [50, 50, 10, 10]), (1, [10, 10, 20, 30]), (3, [1, 1, 5, 5])]


def import_scored_boxes(store, image_names, scores=(0.02, 0.9, 0.5), **options):
    """Import BOXES for each image. A box whose score is None is a user's."""
    path = store.directory.parent / "predicted.json"
    dataset = json.loads(write_coco(path, dict.fromkeys(image_names, BOXES), ["cat", "dog", "kite"]).read_text())
    for annotation, score in zip(dataset["annotations"], scores * len(image_names), strict=True):
        annotation.update({"score": score} if score else {})
    path.write_text(json.dumps(dataset))
    return "\n".join(import_path(store, path, ImportOptions(**options)).format_lines())


@pytest.mark.both_databases
def test_predictions_go_only_to_unlabelled_images_and_survive_the_worker(project):
    drawn = Evidence((Mark((1, 1, 9, 9), 1),))
    store_label(project, "a.jpg", drawn)
    report = import_scored_boxes(project, ["a.jpg", "b.jpg"], unlisted_is_empty=True)
    assert "predictions to check on 1 image" in report and "has a label or a draft (1): a.jpg" in report
    assert "whose class is not in the project" in report
    assert "predictions to check on 0 images" in import_scored_boxes(project, ["b.jpg"])

    save_pseudo_label(project, "b.jpg", steps=5000)
    records = get_records(project)
    assert (records["a.jpg"].label, records["b.jpg"].label) == (drawn, None)
    assert records["b.jpg"].pseudo_label == PseudoLabel((PREDICTION, WEAK_PREDICTION))
    other_ids = {records["c.jpg"].id, records["d.jpg"].id}
    with project.read_transaction() as session:
        assert list(classes.get_names(session).values()) == ["cat", "dog"]
        assert set(pseudo_labels.list_stale_ids(session, 5000, unlabelled=True, limit=10)) == other_ids
        assert set(pseudo_labels.list_stale_upcoming_ids(session, 5000)) == other_ids
        assert set(pseudo_labels.list_prelabel_candidates(session)) == other_ids

    store_label(project, "b.jpg", Evidence((Mark((20, 20), 1),)))
    save_pseudo_label(project, "b.jpg", PREDICTION, steps=0)  # as an export does, with SAM 2 alone
    save_pseudo_label(project, "b.jpg", PREDICTION, steps=5000)
    assert get_records(project)["b.jpg"].pseudo_label_steps == 5000


@pytest.mark.both_databases
def test_predictions_follow_a_class_merge_and_are_removed_by_undo(project):
    import_scored_boxes(project, ["a.jpg"], min_score=0.25)
    class_merge.retire_class(project, "cat", "dog", "lead")
    assert get_records(project)["a.jpg"].pseudo_label == PseudoLabel((Detection(PREDICTION.corners, 2, 0.9),))
    assert "Removed the predictions of 1 image." in undo_import(project).format_lines()
    assert get_records(project)["a.jpg"].pseudo_label is None


def test_held_out_image_gets_no_predictions(project):
    assert "held-out image" in import_scored_boxes(project, ["a.jpg"], split=Split.VAL)
    assert get_records(project)["a.jpg"].pseudo_label is None


def test_label_with_predictions_among_its_boxes_is_not_exhaustive(project):
    import_scored_boxes(project, ["a.jpg"], scores=(0.02, None, 0.5))
    record = get_records(project)["a.jpg"]
    assert (record.label, record.covered) == (Evidence((Mark(PREDICTION.corners, 1),), (Tag(1),)), {1})
    assert [(box.class_id, box.score) for box in record.pseudo_label.kept] == [(1, 1), (3, 0.5), (2, 0.02)]


def test_queue_asks_to_verify_imported_predictions(project):
    import_scored_boxes(project, ["a.jpg"])
    assignments = assign_tasks(project, User(1, "lead", Role.LEAD), 4, ())
    assert [record.file.name for record, task_type in assignments if task_type == TaskType.CHECK] == ["a.jpg"]
