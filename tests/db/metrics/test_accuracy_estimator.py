import numpy as np
import pytest

from db.metrics.accuracy_estimator import ProxyBlock, build_control_variate, compute_proxy, estimate_accuracy
from db.metrics.intervals import Estimate
from detector.data.labels import Detection
from tests.helpers.accuracy_simulation import AccuracyScenario, measure_accuracy_coverage


def create_proxies(values):
    return [{"1": [value, 10]} for value in values]


def test_new_images_narrow_simulated_interval_and_keep_coverage():
    coverage, width, _ = measure_accuracy_coverage(AccuracyScenario(20), run_count=60)
    assert coverage[0] >= 0.9 and width[0] < 0.85 * width[1]


def test_proxy_counts_best_detections_as_hits_and_others_as_false_positives():
    detections = [
        Detection((0, 0, 1, 1), class_id, score) for class_id, score in [(1, 0.5), (1, 0.9), (2, 0.2), (4, 1)]
    ]
    assert compute_proxy({1: 1, 2: 0, 3: 0}, detections) == {"1": [0.9, 1.25], "2": [0, 0.04]}


def test_interval_needs_three_images_and_is_wide_without_variance():
    assert estimate_accuracy(40, [30, 50], [20]).ap == Estimate(40)
    assert estimate_accuracy(0, [0, 0, 0], [20]).ap.high > 5
    assert estimate_accuracy(100, [100, 100, 100], [20]).ap.low < 95


def test_shifted_or_anticorrelated_proxy_is_not_used():
    values = np.linspace(4, 6, 10)
    assert build_control_variate([ProxyBlock(create_proxies(values), create_proxies(values + 2))]) is None
    control = build_control_variate([ProxyBlock(create_proxies(values), create_proxies([*values, *values, 6]))])
    assert estimate_accuracy(50, 45 + values, [1000], control) == estimate_accuracy(50, 45 + values, [1000])
    ap, image_count = estimate_accuracy(50, 55 - values, [1000], control)
    assert image_count == 21 and ap.value == pytest.approx(50.3, abs=0.1)
