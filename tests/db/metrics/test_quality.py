from dataclasses import replace

import pytest

from db.enums import ObjectVerdict
from db.labelling import labels, object_verdicts, validation
from db.metrics import quality, quality_curve
from db.metrics.intervals import Estimate
from db.metrics.quality_estimator import MIN_CHECKS, BoxTotals, Check, estimate_quality
from detector.data.labels import Evidence, Mark, Origin
from detector.data.quality import ACCEPTED_IOU, estimate_bad_probability
from tests.helpers.quality_checks import BOXES, answer_checks, click_boxes
from tests.helpers.quality_simulation import QUALITY_SCENARIOS, measure_quality_coverage
from tests.helpers.support import store_label

TOTALS = BoxTotals(0, 0, 1000, 800, 1000 * estimate_bad_probability(0.8), image_count=100)


def create_checks(count, iou, steps=100):
    return [Check(image_id, 0.8, iou, steps) for image_id in range(count)]


def get_quality(store):
    with store.read_transaction() as session:
        return quality.estimate_label_quality(session)


@pytest.mark.parametrize(
    "name", ["30 checks", "no recalibration", "early checks", "heavy refining", "six dense images"]
)
def test_intervals_cover_simulated_quality(name):
    coverage, widths = measure_quality_coverage(QUALITY_SCENARIOS[name], run_count=80)
    assert coverage.min() >= 0.9 and widths[0] < 0.3


def test_checks_without_bad_boxes_or_variance_give_wide_intervals():
    mean_iou, bad_fraction = estimate_quality(TOTALS, create_checks(30, 0.8), 100)
    assert mean_iou.value == pytest.approx(0.8) and mean_iou.width > 0.04
    assert bad_fraction.low == 0 and bad_fraction.high > 0.1


def test_too_few_checks_give_damped_correction_and_no_interval():
    assert estimate_quality(TOTALS, create_checks(1, 0.3), 100).mean_iou == Estimate(pytest.approx(0.75))
    assert estimate_quality(TOTALS, create_checks(MIN_CHECKS, 0.3), 100).mean_iou.high < 0.5


def test_checks_of_earlier_model_have_less_weight_and_wider_interval():
    old_checks = [check._replace(image_id=-1 - check.image_id) for check in create_checks(40, 0.7, steps=100)]
    assert estimate_quality(TOTALS, old_checks + create_checks(40, 0.8, steps=3200), 3200).mean_iou.value > 0.78
    assert (
        estimate_quality(TOTALS, old_checks, 3200).mean_iou.width
        > 2 * estimate_quality(TOTALS, old_checks, 100).mean_iou.width
    )


def test_manual_boxes_shrink_interval():
    checks = create_checks(20, 0.7)
    mean_iou = estimate_quality(TOTALS, checks, 100).mean_iou
    half_manual = estimate_quality(replace(TOTALS, manual_count=1000), checks, 100).mean_iou
    assert (half_manual.value, half_manual.width) == pytest.approx((0.85, mean_iou.width / 2))


@pytest.mark.both_databases
def test_estimate_covers_submitted_training_images(project):
    assert get_quality(project) is None
    store_label(project, "a.jpg", Evidence((Mark(BOXES[0], 1), Mark(BOXES[1], 1, Origin.ACCEPTED))))
    store_label(project, "d.jpg", Evidence(tuple(Mark(box, 1) for box in BOXES)))
    with project.write_transaction() as session:
        validation.hold_out_images(session, [4])
    assert get_quality(project).mean_iou == Estimate(pytest.approx((1 + ACCEPTED_IOU) / 2))

    click_boxes(project, "b.jpg")
    assert get_quality(project) is None
    click_boxes(project, "c.jpg", expected_iou=0.7)
    estimate = get_quality(project)
    assert (estimate.box_count, estimate.model_box_count, estimate.pending_image_count) == (22, 21, 1)
    assert estimate.mean_iou.value == pytest.approx((1 + ACCEPTED_IOU + 40 * 0.7) / 42)
    assert "check 10 more" in quality.describe_label_quality(estimate)


@pytest.mark.both_databases
def test_checks_correct_estimate_unless_skipped_or_undone(project):
    click_boxes(project, "a.jpg", expected_iou=0.9)
    tokens = answer_checks(project, MIN_CHECKS)
    answer_checks(project, 1, ObjectVerdict.SKIP)
    estimate = get_quality(project)
    assert (estimate.check_count, estimate.skipped_check_count) == (MIN_CHECKS, 1)
    assert estimate.mean_iou.value == pytest.approx((10 + 10 * 0.6) / 20)
    assert "95% interval" in quality.describe_label_quality(estimate)
    with project.write_transaction() as session:
        object_verdicts.undo_verdict(session, tokens[-1], "tester")
    assert get_quality(project).mean_iou.low is None


@pytest.mark.both_databases
def test_curve_keeps_spaced_points_and_includes_object_task_time(project):
    def add_point():
        with project.write_transaction() as session:
            arguments = quality.estimate_label_quality(session), labels.get_latest_revision(session)
            quality_curve.add_point(session, *arguments)
            return [sample.time.seconds for sample in quality_curve.list_samples(session, *arguments)]

    click_boxes(project, "a.jpg", expected_iou=0.7)
    assert add_point() == add_point() == [1]
    answer_checks(project, 5)
    assert add_point() == [1, 31]
    click_boxes(project, "b.jpg", expected_iou=0.7)
    assert add_point() == [1, 31, 32]
    click_boxes(project, "c.jpg", expected_iou=0.7)
    assert add_point() == [1, 31, 33]
