import pytest

from app.formats.base.items import ExportOptions, LabelSelection
from app.formats.importer.pipeline import ImportOptions, import_path
from db.labelling import audit, review
from db.labelling.review import Crop, Verdict, VerdictBatch
from db.metrics import costs
from db.predictions import disagreements
from detector.data.errors import UserError
from detector.data.labels import Detection, Evidence, LabelKind, Mark, Origin, PseudoLabelSource, Rejection, Tag
from detector.data.matching import DisagreementKind, find_disagreements
from tests.helpers.exports import export_dataset
from tests.helpers.support import get_records, save_pseudo_label, store_label, write_image

pytestmark = pytest.mark.both_databases

LEFT, RIGHT = (0, 0, 20, 20), (50, 50, 70, 70)


def export_all_labels(store):
    return export_dataset(
        store, ExportOptions(labels=LabelSelection.ALL, with_images=False), store.directory / "out.json"
    )


@pytest.fixture
def weak_project(project):
    """An image with clicks and an image with a count, each with a pseudo-label of two boxes."""
    store_label(project, "a.jpg", Evidence((Mark((10, 10), 1), Mark((60, 60), 1))))
    save_pseudo_label(
        project,
        "a.jpg",
        Detection(LEFT, 1, 0.4, PseudoLabelSource.POINT),
        Detection(RIGHT, 1, 0.9, PseudoLabelSource.POINT),
    )
    store_label(project, "b.jpg", Evidence(tags=(Tag(1, 2),)))
    save_pseudo_label(
        project,
        "b.jpg",
        Detection(LEFT, 1, 0.8, PseudoLabelSource.COUNT),
        Detection(RIGHT, 1, 0.2, PseudoLabelSource.COUNT),
    )
    return project


def list_pending_crops(store):
    with store.read_transaction() as session:
        pending_boxes = review.list_pending(session, 1, 0, 9)
    return [
        Crop(record.id, record.revision_id, box_index, record.pseudo_label.kept[box_index].corners, 1)
        for record, box_index in pending_boxes
    ]


def apply_verdict(store, verdict, crops, token="batch", new_class=None):
    with store.write_transaction() as session:
        review.apply_batch(session, VerdictBatch(token, verdict, crops, new_class, 6), "lead")


def test_accepting_all_boxes_verifies_images_and_undo_restores_them(weak_project):
    before, crops = get_records(weak_project), list_pending_crops(weak_project)
    assert [(crop.image_id, crop.index) for crop in crops] == [(2, 1), (1, 0), (2, 0), (1, 1)]
    apply_verdict(weak_project, Verdict.ACCEPT, crops[:2])
    apply_verdict(weak_project, Verdict.ACCEPT, crops[:2])
    apply_verdict(weak_project, Verdict.ACCEPT, list_pending_crops(weak_project), "second")
    assert {get_records(weak_project)[name].label.kind for name in ("a.jpg", "b.jpg")} == {LabelKind.REVIEWED}
    assert not list_pending_crops(weak_project)
    with weak_project.write_transaction() as session:
        assert costs.LabellingTime("review", 4, 12, 0) in costs.get_time_by_kind(session)
        with pytest.raises(UserError, match="changed since"):
            review.undo_batch(session, "batch")
        review.undo_batch(session, "second")
        review.undo_batch(session, "batch")
    assert list_pending_crops(weak_project) == crops
    assert get_records(weak_project)["b.jpg"].label == before["b.jpg"].label


def test_rejected_box_is_excluded_from_review_and_export_and_requeues_its_click(weak_project):
    apply_verdict(weak_project, Verdict.REJECT, list_pending_crops(weak_project)[:2])
    clicked, counted = get_records(weak_project)["a.jpg"], get_records(weak_project)["b.jpg"]
    assert (clicked.label.rejections, counted.label.rejections) == ((Rejection(1, LEFT),), (Rejection(1, RIGHT),))
    assert len(list_pending_crops(weak_project)) == 2
    assert (clicked.requeue_reason, clicked.note) == ("rejected_box", None)
    with pytest.raises(UserError, match="no image to export"):
        export_all_labels(weak_project)


def test_reclass_changes_mark_and_stale_batch_changes_nothing(weak_project):
    crops = list_pending_crops(weak_project)
    apply_verdict(weak_project, Verdict.RECLASS, crops[1:2], new_class=2)
    assert get_records(weak_project)["a.jpg"].label.marks[0] == Mark(LEFT, 2, Origin.ACCEPTED)
    with pytest.raises(UserError, match="changed"):
        apply_verdict(weak_project, Verdict.ACCEPT, crops, "stale")
    assert not get_records(weak_project)["b.jpg"].label.marks


def test_accepting_predicted_class_keeps_origin_of_drawn_box(project):
    store_label(project, "a.jpg", Evidence((Mark(LEFT),)))
    save_pseudo_label(project, "a.jpg", Detection(LEFT, 1, 0.4, PseudoLabelSource.BOX))
    apply_verdict(project, Verdict.ACCEPT, list_pending_crops(project))
    assert get_records(project)["a.jpg"].label.marks == (Mark(LEFT, 1, Origin.DRAWN),)


def test_audit_reports_precision_and_recall_in_export_summary(project, tmp_path):
    for index in range(3):
        import_path(project, write_image(tmp_path / f"{index}.png"), ImportOptions())
    names = list(get_records(project))
    for name in names:
        store_label(project, name, Evidence(tags=(Tag(1),)))
        save_pseudo_label(
            project,
            name,
            Detection(LEFT, 1, 0.9, PseudoLabelSource.TAG),
            Detection(RIGHT, 1, 0.6, PseudoLabelSource.TAG),
        )
    with project.write_transaction() as session:
        assert audit.start_audit(session, "lead", size=6) == 6
    for name in (name for name, record in get_records(project).items() if record.auditor):
        store_label(project, name, Evidence((Mark(LEFT, 1, Origin.ACCEPTED),)))
    with project.read_transaction() as session:
        result = audit.get_latest_result(session)
    assert result.precision.low < result.precision.value == 50 < result.precision.high
    assert result.recall.low < 70
    assert result.recall.value == 100
    assert "precision 50%" in export_all_labels(project)[1]


def test_likely_label_errors_are_listed_until_label_is_confirmed(project):
    store_label(project, "a.jpg", Evidence((Mark(LEFT, 1), Mark((80, 0, 99, 20), 1), Mark((0, 50, 20, 70), 1))))
    record = get_records(project)["a.jpg"]
    detections = [Detection(LEFT, 2, 0.9), Detection(RIGHT, 1, 0.7), Detection((0, 50, 21, 70), 1, 0.8)]
    with project.write_transaction() as session:
        disagreements.save_disagreements(
            session, record, 1, find_disagreements(record.to_example(project.directory), detections)
        )
        kinds = [disagreement.fault for _, disagreement in disagreements.list_disagreements(session, None, 0, 9)[0]]
        assert kinds == [DisagreementKind.CLASS, DisagreementKind.UNMARKED, DisagreementKind.UNSEEN]
        disagreements.confirm_label(session, 1)
        assert disagreements.list_disagreements(session, None, 0, 9) == ([], 0)
