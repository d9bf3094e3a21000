"""The planner: ablation intervals, time allocation, task types, forecasts and image ranking."""

import csv
import io
from collections import Counter

import numpy as np
import pytest
from PIL import Image

from app.planning.allocation import DEFAULT_LABEL_VALUES, compute_boxed_equivalent, optimize_allocation
from app.planning.forecast import compute_plan
from app.planning.posterior import CurvePosterior, compute_ap_interval
from app.planning.ranking import interleave_random_order, rank_candidates
from app.planning.task_assignment import assign_tasks
from app.project import curve_export
from app.project import status as project_status
from db import settings
from db.catalog import classes, images
from db.enums import TaskType
from db.metrics import curve
from db.settings import Ablation, Refit
from db.users.accounts import LOCAL_USER
from detector.data.labels import Evidence, Mark
from tests.helpers.support import store_label

SECONDS_PER_IMAGE = {TaskType.BOXES: 70, TaskType.POINTS: 12, TaskType.COUNTS: 11, TaskType.TAGS: 3}
BOOTSTRAP_SAMPLE_COUNT = 200


def create_ablation(true_curve, boxed_count=40, clicked_count=300):
    """Return an ablation whose runs follow `true_curve`, with a validation error that all runs share."""
    rng = np.random.default_rng(0)
    shared_error = rng.normal(0, 2.0, BOOTSTRAP_SAMPLE_COUNT)

    def create_run(**image_counts):
        ap = true_curve(image_counts)
        resampled = ap + shared_error + rng.normal(0, 0.3, BOOTSTRAP_SAMPLE_COUNT)
        seconds = 70 * image_counts["boxes"]
        return Refit(images=image_counts, seconds=seconds, ap=[ap - 0.2, ap + 0.2], resampled=list(resampled))

    boxes_only_runs = [create_run(boxes=boxed_count // divisor) for divisor in (4, 2, 1)]
    return Ablation(
        steps=900,
        validation_images=20,
        boxes_alone=boxes_only_runs,
        everything=create_run(boxes=boxed_count, points=clicked_count),
        without={TaskType.POINTS: boxes_only_runs[-1]},
    )


def create_curve(click_value):
    """Return a function from image counts to mAP, in which a clicked image has the value `click_value`."""
    return lambda counts: 60 / (1 + (25 / compute_boxed_equivalent(counts, {TaskType.POINTS: click_value})) ** 0.6)


@pytest.fixture
def large_project(project):
    files = [images.ImageFile(f"{i}", f"/{i}", f"{i * 7919 % 4096:03x}" * 5, 100, 80) for i in range(400)]
    with project.write_transaction() as session:
        images.add_images(session, files)
    return project


def box_images(store, indices):
    for index in indices:
        store_label(store, str(index), Evidence((Mark((1, 1, 9, 9), 1),)), seconds=70)


def assign_training_task_types(store, count):
    assignments = assign_tasks(store, LOCAL_USER, count, [])
    return [task_type for record, task_type in assignments if not record.is_validation]


def test_gain_interval_is_paired_and_includes_seed_variance():
    ablation = create_ablation(create_curve(0.5))
    absolute = compute_ap_interval(ablation, ablation.everything)
    gain = compute_ap_interval(ablation, ablation.everything, ablation.boxes_alone[-1])
    assert 0.8 < gain.high - gain.value < (absolute.high - absolute.value) / 2


@pytest.mark.parametrize(("click_value", "expects_clicks"), [(0.8, True), (0.03, False)])
def test_allocation_follows_measured_click_value(click_value, expects_clicks):
    true_curve = create_curve(click_value)
    posterior = CurvePosterior(create_ablation(true_curve))
    before = {TaskType.BOXES: 40, TaskType.POINTS: 300}
    after = optimize_allocation(before, 4 * 3600, SECONDS_PER_IMAGE, posterior.label_values, unlabelled_count=20_000)
    assert (after[TaskType.POINTS] > 400) == expects_clicks
    allocated_seconds = sum(
        (after[task_type] - before.get(task_type, 0)) * seconds for task_type, seconds in SECONDS_PER_IMAGE.items()
    )
    assert allocated_seconds == pytest.approx(4 * 3600)
    gain = posterior.predict_gain(before, after)
    assert gain.low < true_curve(after) - true_curve(before) < gain.high


def test_allocation_boxes_every_image_when_time_suffices():
    after = optimize_allocation(
        {TaskType.POINTS: 10}, 1e6, SECONDS_PER_IMAGE, DEFAULT_LABEL_VALUES, unlabelled_count=90
    )
    assert after[TaskType.BOXES] == 90


@pytest.mark.parametrize(("refine_value", "expects_refining"), [(2, True), (0.5, False)])
def test_allocation_refines_only_if_its_measured_value_pays(refine_value, expects_refining):
    before = {TaskType.BOXES: 5, TaskType.POINTS: 300}
    durations = {**SECONDS_PER_IMAGE, TaskType.REFINE: 90}
    after = optimize_allocation(
        before, 3600, durations, {**DEFAULT_LABEL_VALUES, TaskType.REFINE: refine_value}, 20_000
    )
    assert (after[TaskType.REFINE] > 10, after[TaskType.BOXES] < 10) == (expects_refining, expects_refining)


def test_queue_follows_fixed_mixture(large_project):
    with large_project.write_transaction() as session:
        settings.write_setting(session, settings.QueuePolicy(mixture={TaskType.COUNTS: 3, TaskType.TAGS: 1}))
    assert Counter(assign_training_task_types(large_project, 60)[:40]) == {TaskType.COUNTS: 30, TaskType.TAGS: 10}


def test_plan_advises_stopping_only_when_upper_bound_of_gain_is_small(large_project):
    def compute_plan_for(ablation):
        with large_project.write_transaction() as session:
            settings.write_setting(session, ablation)
            return compute_plan(session, target_ap=48)

    box_images(large_project, range(40))
    unmeasured = compute_plan_for(Ablation())
    assert "Too little evidence" in unmeasured.verdict and unmeasured.gain is None
    rising = compute_plan_for(create_ablation(create_curve(0.3)))
    assert not rising.no_longer_pays and 0 < rising.target.least < rising.target.likely
    assert not compute_plan_for(create_ablation(lambda _: 40, boxed_count=8, clicked_count=2)).no_longer_pays
    box_images(large_project, range(40, 400))
    assert "no longer pay" in compute_plan_for(create_ablation(lambda _: 40, boxed_count=400)).verdict


def test_forecast_follows_fixed_mixture_until_images_are_exhausted(large_project):
    def compute_plan_for(**policy):
        with large_project.write_transaction() as session:
            settings.write_setting(session, create_ablation(create_curve(0.3)))
            settings.write_setting(session, settings.QueuePolicy(target_ap=48, **policy))
            return compute_plan(session)

    box_images(large_project, range(10))
    optimal = compute_plan_for(budget_hours=5)
    tags = compute_plan_for(budget_hours=5, mixture={TaskType.TAGS: 1})
    assert tags.mixture == {TaskType.TAGS: tags.unlabelled_images} and tags.gain.high < optimal.gain.low
    assert tags.seconds_until_exhausted == pytest.approx(tags.unlabelled_images * tags.pace[TaskType.TAGS])
    assert tags.seconds_until_exhausted < tags.seconds and tags.forecast[-1].ap == tags.forecast[-2].ap
    assert optimal.target.likely < (tags.target.likely or np.inf)

    mixed = compute_plan_for(budget_hours=0.5, mixture={TaskType.BOXES: 1, TaskType.COUNTS: 3})
    assert mixed.mixture[TaskType.COUNTS] == pytest.approx(3 * mixed.mixture[TaskType.BOXES], abs=2)
    assert mixed.seconds_until_exhausted > mixed.seconds


def test_ranking_covers_every_cluster_then_prefers_rare_classes():
    rng = np.random.default_rng(0)
    cluster_ids = np.repeat([0, 1, 2], [40, 8, 8])
    embeddings = (np.eye(8)[cluster_ids] + rng.normal(0, 0.05, (56, 8))).astype(np.float32)
    assert set(cluster_ids[rank_candidates(embeddings, embeddings[:0], {}, np.zeros(2), 3)]) == {0, 1, 2}
    object_counts = {row: np.float32([row != 17, row == 17]) for row in range(56)}
    assert rank_candidates(embeddings, embeddings[[0, 41, 50]], object_counts, np.float32([200, 0]), 1) == [17]


def test_every_third_image_follows_random_order_without_duplicates():
    assert interleave_random_order([1, 2, 3, 4, 5, 6], [2, 9, 8], start_position=1) == [1, 2, 9, 3, 4, 8]
    assert interleave_random_order([1, 2], [], start_position=0) == [1, 2]


def test_curve_export_escapes_formula_in_class_name(project):
    with project.write_transaction() as session:
        classes.rename_class(session, "cat", "=1+1")
        scores = {"ap": 30, "ap50": 60, "ap_low": 25, "ap_high": 35, "class_ap": {"1": 30}, "validation_set": "x"}
        curve.add_point(
            session, curve.CurvePointRecord(label_revision=0, steps=1, recipe="", seed=0, model_file="", **scores)
        )
        settings.write_setting(session, create_ablation(create_curve(0.5)))
        report = project_status.get_accuracy(session)
    rows = list(csv.DictReader(curve_export.render_csv(report).decode("utf-8-sig").splitlines()))
    assert {row["basis"] for row in rows} == {"measured", "projected"} and rows[-1]["class"] == "'=1+1"
    assert Image.open(io.BytesIO(curve_export.render_png(report))).width > 1000
