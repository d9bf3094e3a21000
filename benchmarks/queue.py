"""Compare the default queue with two fixed mixtures of the same simulated labelling time, on boxed datasets.

Each cell is the mAP of a new model that trains on the plan's labels for the same number of steps.
"""

import argparse
import statistics
import sys
from collections import defaultdict
from collections.abc import Iterator

from app.simulation.config import Mixture
from app.simulation.runner import SimulationResult, Simulator
from benchmarks.simulation import ProgressPrinter, create_parser, describe_computation, iterate_simulators
from detector.selfcheck.measurement import Measurement, print_report

QUEUE = "queue"
RANDOM_BOXES = "boxes"
FIXED_MIXTURES = {RANDOM_BOXES: "boxes={}m", "clicks": "boxes=10,points={}m"}
MIXTURES = {QUEUE: "queue={}m", **FIXED_MIXTURES}

type Cells = dict[tuple[str, int], dict[str, float]]  # mAP by dataset and minutes, and then by plan


def run_plan(
    simulator: Simulator, plan: str, seed: int, options: argparse.Namespace, progress: ProgressPrinter
) -> Iterator[tuple[int, SimulationResult]]:
    """Yield the result for each budget. A queue without a goal does not know the budget, so one run serves all."""
    budgets = sorted(options.minutes)
    if plan != QUEUE or options.budget:
        for minutes in budgets:
            yield minutes, simulator.run(Mixture.parse(MIXTURES[plan].format(minutes)), seed, progress)
        return
    with simulator.create_annotator(seed) as annotator:
        for minutes in budgets:
            for _ in annotator.follow_queue(60 * minutes, 60 * budgets[-1]):
                progress.report_annotator(annotator)
            print(f"  {annotator.describe_time()}\n  computation: {describe_computation(annotator)}", flush=True)
            result = simulator.train_and_evaluate(
                annotator.list_labelled(),
                annotator.spent_seconds,
                seed,
                lambda steps: progress("Training", steps, options.steps),
            )
            yield minutes, result


def print_table(cells: Cells) -> None:
    print(f"\n{'Dataset':<20}{'Minutes':>8}" + "".join(f"{plan:>9}" for plan in MIXTURES))
    for (dataset_name, minutes), ap_by_plan in cells.items():
        values = (f"{ap_by_plan[plan]:.1f}" if plan in ap_by_plan else "not run" for plan in MIXTURES)
        print(f"{dataset_name:<20}{minutes:>8}" + "".join(f"{value:>9}" for value in values))
    print()


def list_measurements(cells: Cells) -> list[Measurement]:
    """Return the comparisons for which both sides were run."""
    measurements, gains_over_boxes = [], []
    for (dataset_name, minutes), ap_by_plan in cells.items():
        fixed_ap = [ap_by_plan[plan] for plan in FIXED_MIXTURES if plan in ap_by_plan]
        if QUEUE in ap_by_plan and fixed_ap:
            name = f"{dataset_name}, {minutes} minutes: best fixed mixture minus queue"
            measurements.append(Measurement(name, max(fixed_ap) - ap_by_plan[QUEUE], "mAP", maximum=1))
        if QUEUE in ap_by_plan and RANDOM_BOXES in ap_by_plan:
            gains_over_boxes.append(ap_by_plan[QUEUE] - ap_by_plan[RANDOM_BOXES])
    if gains_over_boxes:
        mean_gain = statistics.mean(gains_over_boxes)
        measurements.append(Measurement("Queue minus random boxes, mean", mean_gain, "mAP", minimum=3))
    return measurements


def main() -> int:
    parser = create_parser(__doc__, list(MIXTURES), seeds=[0])
    parser.add_argument("--minutes", type=int, nargs="+", default=[45, 90], help="labelling times")
    parser.add_argument("--budget", action="store_true", help="give the queue each time as its budget")
    options = parser.parse_args()

    cells: Cells = defaultdict(dict)
    for dataset_name, simulator in iterate_simulators(options):
        for plan in options.plans:
            ap_by_minutes = defaultdict(list)
            for seed in options.seeds:
                run_name = f"{dataset_name}, {plan}, seed {seed}"
                for minutes, result in run_plan(simulator, plan, seed, options, ProgressPrinter(run_name)):
                    line = f"{run_name}: mAP {result.ap:.1f} from {result.labels} in {result.minutes:.0f} minutes"
                    if forecast := result.forecast:
                        line += f"; forecast {forecast.value:.1f} ({forecast.low:.1f} to {forecast.high:.1f})"
                    print(line, flush=True)
                    ap_by_minutes[minutes].append(result.ap)
            for minutes, ap_values in ap_by_minutes.items():
                cells[dataset_name, minutes][plan] = statistics.mean(ap_values)
    print_table(cells)
    return print_report(list_measurements(cells))


if __name__ == "__main__":
    sys.exit(main())
