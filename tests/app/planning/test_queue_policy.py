"""What the queue serves over a project's life: clicks, starter boxes, validation images, checks and refining."""

import random
import uuid
from unittest.mock import Mock

import numpy as np
import pytest
from pydantic import ValidationError

from app.planning.forecast import compute_plan, summarize_ablation
from app.planning.object_tasks import MAX_RUN_LENGTH, MIN_MODEL_STEPS, ObjectRun, plan_object_run
from app.planning.task_assignment import assign_tasks
from app.planning.verdicts import VerdictModel
from app.worker.tasks import ablation
from db import settings
from db.catalog import images
from db.enums import ObjectTaskKind, ObjectVerdict, TaskType
from db.labelling import labels, object_tasks, object_verdicts, validation
from db.metrics.costs import Effort
from db.metrics.planning import RecentVerdict
from db.metrics.quality import estimate_label_quality
from db.predictions import pseudo_labels
from db.users import team
from db.users.accounts import LOCAL_USER
from detector.data.labels import Detection, Evidence, Mark, PseudoLabel, PseudoLabelSource, Tag
from detector.evaluation import DetectionMetrics

BOXES = [(10 * index, 0, 10 * index + 10, 40) for index in range(10)]
CLICKS = Evidence(tuple(Mark((left + 5, 20), 1) for left, *_ in BOXES))
DRAWN = Evidence(tuple(Mark(box, 1) for box in BOXES))
CLICK_SECONDS, BOX_SECONDS = 11, 70  # per image


def add_images(store, count):
    files = [images.ImageFile(f"{index}", f"/{index}", f"{index:015x}", 100, 80) for index in range(count)]
    with store.write_transaction() as session:
        images.add_images(session, files)


def set_policy(store, **policy):
    with store.write_transaction() as session:
        settings.write_setting(session, settings.QueuePolicy(**policy))


def submit_label(session, image_id, evidence):
    seconds = CLICK_SECONDS if evidence == CLICKS else BOX_SECONDS
    labels.submit_label(
        session, image_id, labels.Edit(uuid.uuid4().hex, None, evidence, seconds), frozenset({1, 2}), "a"
    )


def click_images(store, image_ids, expected_ious, steps=MIN_MODEL_STEPS):
    """Click the ten objects of each image. With `expected_ious`, one per object, also store its pseudo-label."""
    detections = (
        Detection(box, 1, 0.9, PseudoLabelSource.POINT, expected_iou=iou)
        for box, iou in zip(BOXES, expected_ious, strict=False)
    )
    pseudo_label = PseudoLabel(tuple(detections))
    with store.write_transaction() as session:
        for image_id in image_ids:
            submit_label(session, image_id, CLICKS)
        if expected_ious:
            records = images.get_records(session, image_ids)
            pseudo_labels.save_pseudo_labels(session, steps, [(record, pseudo_label) for record in records])


def complete_due_runs(store):
    """Draw each due object so that the model's box has its expected IoU. Return the runs, and what ended them."""
    runs = []
    with store.write_transaction() as session:
        while (run := plan_object_run(session, "a")).kind:
            runs.append(run)
            for task in object_tasks.lease_tasks(session, run.kind, "a", run.count, rng=random.Random(0)):
                left, top, right, bottom = task.detection.corners
                corners = left, top, right, bottom / task.expected_iou if task.expected_iou > 0.5 else 12
                submission = object_verdicts.Submission(uuid.uuid4().hex, task.id, ObjectVerdict.DRAW, 7, corners)
                object_verdicts.apply_verdict(session, submission, "a")
    return runs, run


def count_objects(runs, kind):
    return sum(run.count for run in runs if run.kind == kind)


def test_queue_starts_with_clicks_and_validation_never_exceeds_fifth_of_time(project):
    add_images(project, 200)
    task_types, prefetched = [], []
    total_seconds = validation_seconds = 0
    while validation_seconds < 3 * BOX_SECONDS:
        leased_ids = [record.id for record, _ in prefetched]
        prefetched += assign_tasks(project, LOCAL_USER, 5 - len(prefetched), leased_ids, can_refine=True)
        record, task_type = prefetched.pop(0)
        with project.write_transaction() as session:
            submit_label(session, record.id, DRAWN if task_type == TaskType.BOXES else CLICKS)
        task_types.append(task_type)
        total_seconds += BOX_SECONDS if task_type == TaskType.BOXES else CLICK_SECONDS
        validation_seconds += BOX_SECONDS * record.is_validation
        assert validation_seconds <= total_seconds / 5
    assert task_types[:9] == [TaskType.POINTS] * 5 + [TaskType.BOXES] * 4
    assert total_seconds < 20 * 60


def test_project_with_imported_tags_starts_with_clicks(project):
    add_images(project, 20)
    with project.write_transaction() as session:
        for image_id in range(1, 7):
            label = labels.ImportedLabel(image_id, Evidence(tags=(Tag(1),)), frozenset({1, 2}), Effort(0, 0, 0, 2))
            labels.add_imported_labels(session, [label], "a")
    assert [task_type for _, task_type in assign_tasks(project, LOCAL_USER, 5, [])] == [TaskType.POINTS] * 5


@pytest.mark.parametrize(("policy", "expected_size"), [({}, 3), ({"target_ap": 50}, 8), ({"budget_hours": 10}, 20)])
def test_validation_set_is_sized_for_goal(project, policy, expected_size):
    add_images(project, 200)
    set_policy(project, **policy)
    assign_tasks(project, LOCAL_USER, 1, [])
    with project.read_transaction() as session:
        assert validation.count_held_out(session) == expected_size


def test_refining_and_most_checks_wait_for_trained_model(project):
    add_images(project, 200)
    click_images(project, range(1, 41), [0.4] * 10, steps=MIN_MODEL_STEPS - 1)
    assert complete_due_runs(project) == ([ObjectRun(ObjectTaskKind.CHECK, 10)], ObjectRun())

    click_images(project, range(41, 81), [0.4] * 10)
    runs, _ = complete_due_runs(project)
    assert 15 <= count_objects(runs, ObjectTaskKind.CHECK) <= 30
    assert 10 <= count_objects(runs, ObjectTaskKind.REFINE) <= 80
    assert max(run.count for run in runs) == MAX_RUN_LENGTH


@pytest.mark.parametrize(("refine_fraction", "expected_count"), [(None, 0), (0.1, 9)])
def test_fixed_mixture_refines_only_its_fraction_while_images_are_left(project, refine_fraction, expected_count):
    add_images(project, 20)
    set_policy(project, mixture={TaskType.POINTS: 1}, refine_fraction=refine_fraction)
    click_images(project, range(1, 11), [0.4] * 10)
    assert count_objects(complete_due_runs(project)[0], ObjectTaskKind.REFINE) == expected_count


@pytest.mark.both_databases
def test_queue_without_images_refines_doubtful_boxes_and_then_is_done(project):
    click_images(project, [1, 2, 3], [0.3] * 3 + [0.95] * 7)
    click_images(project, [4], [])
    assert [task_type for _, task_type in assign_tasks(project, LOCAL_USER, 1, [])] == [TaskType.CHECK]
    assert assign_tasks(project, LOCAL_USER, 1, [], can_refine=True) == []

    _, last_run = complete_due_runs(project)
    assert last_run == ObjectRun()  # image 4 has no boxes yet
    with project.write_transaction() as session:
        assert set(object_tasks.list_lowest_ious(session, 30)) == {0.95}
        detections = (Detection(box, 1, 0.9, PseudoLabelSource.POINT, expected_iou=0.95) for box in BOXES)
        pseudo_labels.save_pseudo_labels(
            session, 300, [(images.get_record(session, 4), PseudoLabel(tuple(detections)))]
        )
    assert complete_due_runs(project)[1].done == "No box is worth refining."


@pytest.mark.both_databases
def test_unreadable_image_without_boxes_does_not_keep_queue_waiting(project):
    click_images(project, [1, 2, 3], [0.95] * 10)
    click_images(project, [4], [])
    set_policy(project, target_ap=99)
    with project.write_transaction() as session:
        images.record_read_error(session, 4, "missing")
    assert complete_due_runs(project)[1].done == "The target is not met, but no box is worth refining."


def test_reverted_checks_are_due_again(project):
    click_images(project, [1, 2, 3, 4], [0.95] * 10)
    with project.write_transaction() as session:
        first_run = plan_object_run(session, "b")
        for task in object_tasks.lease_tasks(session, first_run.kind, "b", first_run.count):
            submission = object_verdicts.Submission(uuid.uuid4().hex, task.id, ObjectVerdict.DELETE, 7)
            object_verdicts.apply_verdict(session, submission, "b")
    team.revert_author(project, "b")
    with project.write_transaction() as session:
        detections = tuple(Detection(box, 1, 0.9, PseudoLabelSource.POINT, expected_iou=0.95) for box in BOXES)
        records = images.get_records(session, [1, 2, 3, 4])
        pseudo_labels.save_pseudo_labels(session, 300, [(record, PseudoLabel(detections)) for record in records])
        next_run = plan_object_run(session, "b")
    assert next_run.kind == ObjectTaskKind.CHECK and next_run.count >= first_run.count


def test_last_validation_image_comes_before_final_refining(project):
    with project.write_transaction() as session:
        validation.hold_out_images(session, [4])
    click_images(project, [1, 2, 3], [0.3] * 10)
    assert count_objects(complete_due_runs(project)[0], ObjectTaskKind.REFINE) == 0
    with project.write_transaction() as session:
        submit_label(session, 4, DRAWN)
    assert count_objects(complete_due_runs(project)[0], ObjectTaskKind.REFINE) > 0


def test_quality_target_is_forecast_and_ends_refining(project):
    add_images(project, 6)
    click_images(project, range(1, 11), [0.6] * 10)
    set_policy(project, target_iou=0.8)
    with project.read_transaction() as session:
        forecast_seconds = compute_plan(session).quality_target.likely
    runs, last_run = complete_due_runs(project)
    drawn_count = sum(run.count for run in runs)
    assert last_run.done == "The target is met." and 50 <= drawn_count <= 60
    assert forecast_seconds == pytest.approx(7 * drawn_count, rel=0.75)
    with project.read_transaction() as session:
        assert estimate_label_quality(session).mean_iou.value >= 0.8
        assert compute_plan(session).quality_target.likely == 0


@pytest.mark.parametrize(("target_iou", "expected_type"), [(0.7, TaskType.POINTS), (0.999, TaskType.BOXES)])
def test_quality_target_selects_cheaper_of_clicks_and_boxes(project, target_iou, expected_type):
    add_images(project, 200)
    set_policy(project, target_iou=target_iou)
    click_images(project, range(1, 21), [0.7] * 10)
    complete_due_runs(project)
    with project.read_transaction() as session:
        plan = compute_plan(session)
    assert list(plan.mixture) == [expected_type]
    if expected_type == TaskType.POINTS:
        assert plan.quality_target.least <= plan.quality_target.likely < plan.quality_target.most


def test_ablation_measures_refining_by_replacing_refined_boxes_with_clicks(project, monkeypatch):
    def create_trainer(examples, seed):
        box_counts.append(sum(mark.is_box for example in examples for mark in example.evidence.marks))
        return Mock()

    def evaluate(*_):
        ap = 30 + box_counts[-1] / 10
        return DetectionMetrics(ap, ap, {}, None, ap + np.linspace(-1, 1, 20))

    box_counts = []
    monkeypatch.setattr(ablation, "Refitter", lambda *_: Mock(create_trainer=create_trainer, fit=lambda _: ()))
    monkeypatch.setattr(ablation, "evaluate_detections", evaluate)
    add_images(project, 20)
    set_policy(project, refine_fraction=0)
    with project.write_transaction() as session:
        for image_id in range(1, 5):
            submit_label(session, image_id, DRAWN)
    click_images(project, range(5, 25), [0.6] * 10)
    drawn_count = sum(run.count for run in complete_due_runs(project)[0])
    list(ablation.run_ablation(project, Mock()))

    with project.read_transaction() as session:
        (gain,) = (gain for gain in summarize_ablation(session).gains if gain.ask == TaskType.REFINE)
        assert TaskType.REFINE in settings.read_setting(session, settings.LabelValues).by_task_type
    assert (gain.images, gain.seconds, gain.ap.value) == pytest.approx((4, 7 * drawn_count, drawn_count / 10))


def test_verdict_forecast_follows_recent_verdicts_at_that_expected_iou():
    accepted = [RecentVerdict(expected_iou=0.3, iou=1, seconds=1)] * 200
    prior, measured = (VerdictModel(verdicts, 1.6, 7).predict([0.3, 0.9]) for verdicts in ([], accepted))
    assert prior.iou_gain[0] > 0.6 and prior.seconds[0] > 8
    assert measured.iou_gain[0] < 0.05 and measured.seconds[0] < 1.5
    assert measured.seconds[1] == pytest.approx(prior.seconds[1])


def test_mixture_refuses_refine_weight():
    with pytest.raises(ValidationError, match="refine_fraction"):
        settings.QueuePolicy(mixture={TaskType.REFINE: 1})
