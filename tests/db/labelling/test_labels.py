from dataclasses import replace

import pytest

from app.formats.importer.pipeline import ImportOptions, import_path
from db import settings
from db.catalog import browse, classes
from db.enums import ImageState
from db.labelling import labels, queue, validation
from db.labelling.labels import Edit
from db.metrics import costs, curve
from detector.data.errors import UserError
from detector.data.labels import Evidence, Mark, Origin, Tag
from tests.helpers.support import get_records, store_label, write_image

pytestmark = pytest.mark.both_databases

BOX, CLICK = Evidence((Mark((1, 2, 30, 40), 1),)), Evidence((Mark((5, 5), 1),))


def select_next_images(session, count):
    return queue.select_next_images(session, count, [], "ann", include_verification=False, validation_limit=2)


def test_box_corners_are_ordered_and_clipped_on_submission(project):
    store_label(project, "a.jpg", Evidence((Mark((130, 50, 20, -10), 1),)))
    assert get_records(project)["a.jpg"].label.marks[0].at == (20, 0, 100, 50)


@pytest.mark.parametrize(
    ("evidence", "expected_message"),
    [
        (Evidence((Mark((10, 10, 10, 50), 1),)), "no area"),
        (Evidence((Mark((110, 10, 150, 50), 1),)), "no area"),
        (Evidence((Mark((float("nan"), 1), 1),)), "finite"),
        (Evidence((Mark((1, 1), 3),)), "does not have"),
        (Evidence(CLICK.marks * 2, (Tag(1, 1),)), "too low"),
        (Evidence((Mark((1, 1)),) * 3, (Tag(1, 2),)), "more marks"),
        (Evidence(tags=(Tag(1, 10**6),)), "at most"),
        (Evidence(tags=(Tag(1, 0),)), "too low"),
    ],
)
def test_invalid_evidence_is_refused(project, evidence, expected_message):
    with pytest.raises(UserError, match=expected_message):
        store_label(project, "a.jpg", evidence)
    assert get_records(project)["a.jpg"].state == ImageState.UNLABELLED


def test_submission_is_idempotent_and_ignores_delayed_draft(project):
    edit = Edit("token", None, BOX, 3)
    with project.write_transaction() as session:
        revision_ids = [labels.submit_label(session, 1, edit, frozenset({1}), "ann") for _ in range(2)]
        assert revision_ids == [1, 1]
        labels.save_draft(session, 1, edit, "ann")
    assert (get_records(project)["a.jpg"].label, get_records(project)["a.jpg"].draft) == (BOX, None)


def test_old_revision_stays_in_history_and_edit_based_on_it_conflicts(project):
    first_revision = store_label(project, "a.jpg", CLICK)
    store_label(project, "a.jpg", BOX)
    with project.write_transaction() as session:
        assert CLICK in labels.get_histories(session, [1])[1]
        with pytest.raises(labels.EditConflictError):
            labels.submit_label(session, 1, Edit("token", first_revision, Evidence(), 1), frozenset({1}), "ann")


@pytest.mark.parametrize("evidence", [CLICK, Evidence((Mark((1, 1, 9, 9), 1, Origin.ACCEPTED),))])
def test_validation_image_accepts_only_drawn_boxes(project, evidence):
    with project.write_transaction() as session:
        validation.hold_out_images(session, [1])
    with pytest.raises(UserError, match="validation image"):
        store_label(project, "a.jpg", evidence)


def test_new_class_requeues_submitted_images(project):
    for name in get_records(project):
        store_label(project, name, BOX)
    with project.write_transaction() as session:
        assert select_next_images(session, 9) == []
        classes.declare_classes(session, ["bird"])
        assert (
            len(select_next_images(session, 9))
            == browse.get_totals(session).images[browse.ImageFilter.MISSING_CLASSES]
            == 4
        )


def test_queue_alternates_up_to_validation_limit_and_puts_skipped_last(project, tmp_path):
    for index in range(36):
        write_image(tmp_path / "more" / f"{index}.png")
    import_path(project, tmp_path / "more", ImportOptions())
    with project.write_transaction() as session:
        validation.hold_out_images(session, validation.select_additions(session))
        queued_records = select_next_images(session, 40)
        assert [record.is_validation for record in queued_records[:9]] == [False, True] * 2 + [False] * 5
        assert (len({record.id for record in queued_records}), validation.count_held_out(session)) == (40, 8)
        labels.skip_image(session, queued_records[0].id, "ann")
        assert select_next_images(session, 40)[-1].id == queued_records[0].id


def test_time_is_measured_for_submissions_and_estimated_from_costs_for_imports(project):
    store_label(project, "a.jpg", CLICK, seconds=4)
    with project.write_transaction() as session:
        labels.add_imported_labels(
            session, [labels.ImportedLabel(2, BOX, frozenset({1}), costs.Effort.from_evidence(BOX, 2))], "import"
        )
        assert costs.get_time_by_kind(session) == [
            costs.LabellingTime("boxes", 1, 0, 7),
            costs.LabellingTime("points", 1, 4, 0),
        ]
        settings.write_setting(session, settings.Costs(box_seconds=35))
        assert costs.get_time_by_kind(session)[0].estimated_seconds == 35


def test_curve_keeps_point_only_when_labelling_time_has_grown(project):
    def add_point(revision):
        with project.write_transaction() as session:
            curve.add_point(
                session, curve.CurvePointRecord(label_revision=revision, steps=1, recipe="", seed=0, model_file="")
            )
            return [point.label_revision for point in curve.list_points(session)]

    assert add_point(store_label(project, "a.jpg", BOX, seconds=100)) == add_point(1) == [1]
    assert add_point(store_label(project, "b.jpg", BOX, seconds=1)) == [1, 2]
    assert add_point(store_label(project, "c.jpg", BOX, seconds=50)) == [1, 3]
    assert add_point(store_label(project, "d.jpg", BOX, seconds=1)) == [1, 3, 4]


def test_update_point_overwrites_only_point_with_same_id(project):
    for name in ("a.jpg", "b.jpg"):
        revision = store_label(project, name, BOX)
        with project.write_transaction() as session:
            point = curve.CurvePointRecord(label_revision=revision, steps=1, recipe="", seed=0, model_file="")
            curve.add_point(session, point)
    with project.write_transaction() as session:
        first, second = curve.list_points(session)
        scored = replace(first, ap=40.0, class_ap={"1": 40.0})
        curve.update_point(session, scored)
        assert curve.list_points(session) == [scored, second]
