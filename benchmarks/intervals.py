"""The coverage of the 95% intervals of label quality and mAP, in seeded Monte Carlo simulations."""

import argparse
import sys
from collections.abc import Iterator

from detector.selfcheck.measurement import Measurement, print_report
from tests.helpers.accuracy_simulation import ACCURACY_SCENARIOS, AccuracyScenario, measure_accuracy_coverage
from tests.helpers.quality_simulation import QUALITY_SCENARIOS, QualityScenario, measure_quality_coverage

MIN_COVERAGE = 92  # percent: about three standard errors of 500 runs below 95
MAX_RELATIVE_WIDTH = 0.85  # with 20 validation images


def measure_label_quality(run_count: int, seed: int) -> Iterator[Measurement]:
    # The estimator assumes that this does not happen, so it has no target.
    violation = QualityScenario(gain=0.1, predicted_gain=0.03, bias=0, recalibrates=False, check_count=60)
    for name, scenario in {**QUALITY_SCENARIOS, "unpredicted gain of 0.07": violation}.items():
        rows = zip(("Mean IoU", "Bad fraction"), *measure_quality_coverage(scenario, run_count, seed), strict=True)
        for quantity, coverage, width in rows:
            minimum = None if scenario is violation else MIN_COVERAGE
            yield Measurement(f"{quantity} coverage, {name}", 100 * coverage, "%", minimum, note=f"width {width:.3f}")


def measure_accuracy(run_count: int, seed: int) -> Iterator[Measurement]:
    ablation = AccuracyScenario(20, uses_ranked_images=True)
    for name, scenario in {**ACCURACY_SCENARIOS, "if ranked images were used": ablation}.items():
        coverage, width, error = measure_accuracy_coverage(scenario, run_count, seed)
        note = (
            f"width {width[0]:.1f}, RMSE {error[0]:.1f};"
            f" without new images {coverage[1]:.1%}, {width[1]:.1f}, {error[1]:.1f}"
        )
        minimum = None if scenario is ablation else MIN_COVERAGE
        yield Measurement(f"mAP coverage, {name}", 100 * coverage[0], "%", minimum, note=note)
        if scenario == AccuracyScenario(20):
            yield Measurement(f"mAP relative width, {name}", width[0] / width[1], "", maximum=MAX_RELATIVE_WIDTH)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=500, help="simulated projects per scenario")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    return print_report(
        [*measure_label_quality(options.runs, options.seed), *measure_accuracy(options.runs, options.seed)]
    )


if __name__ == "__main__":
    sys.exit(main())
