"""Compare the simulated time to a trusted dataset: the default queue, model-assisted boxing, and drawing everything.

A dataset is trusted when 95% of its boxes have an IoU of at least 0.5, and their mean IoU is at least 0.78.
"""

import math
import random
import statistics
import sys
from typing import NamedTuple

from app.simulation.actions import simulate_verification
from app.simulation.annotator import SimulatedAnnotator
from app.simulation.label_quality import TrueQuality, measure_export, measure_quality
from app.simulation.runner import Simulator
from benchmarks.simulation import ProgressPrinter, create_parser, describe_computation, iterate_simulators
from db.catalog.counters import ImageCounts
from db.metrics.quality import estimate_label_quality
from detector.selfcheck.measurement import Measurement, print_report

MIN_MEAN_IOU = 0.78
MIN_GOOD_FRACTION = 0.95
MIN_LABELLED_FRACTION = 0.8  # of the images, from which the export is measured after each task
PEER_BOXED_FRACTION = 0.1
MAX_TIME_RATIO = 0.5
MIN_COVERAGE = 8 / 9

OURS = "ours"
PEERS = "peers"


class QueueResult(NamedTuple):
    seconds: float
    is_trusted: bool  # False if the queue ended first
    is_covered: bool  # whether the app's 95% interval held the true mean IoU


def format_quality(quality: TrueQuality) -> str:
    return f"mean IoU {quality.mean_iou:.3f}, {quality.good_fraction:.1%} at IoU 0.5 or more"


def is_trusted(annotator: SimulatedAnnotator) -> bool:
    with annotator.store.read_transaction() as session:
        if ImageCounts.from_session(session).finished < MIN_LABELLED_FRACTION * len(annotator.ground_truth):
            return False
    quality, _ = measure_export(annotator)
    return quality.mean_iou >= MIN_MEAN_IOU and quality.good_fraction >= MIN_GOOD_FRACTION


def run_queue(simulator: Simulator, seed: int, run_name: str) -> QueueResult:
    """Follow the default queue until the dataset is trusted. The app never learns of that criterion."""
    progress = ProgressPrinter(run_name)
    with simulator.create_annotator(seed) as annotator:
        for _ in annotator.follow_queue():
            progress.report_annotator(annotator)
            if is_trusted(annotator):
                break
        quality, training_quality = measure_export(annotator)
        with annotator.store.read_transaction() as session:
            estimate = estimate_label_quality(session)
        assert estimate
        iou = estimate.mean_iou
        low, high = (math.nan if bound is None else bound for bound in (iou.low, iou.high))
        result = QueueResult(annotator.spent_seconds, is_trusted(annotator), low <= training_quality.mean_iou <= high)
        print(
            f"{run_name}: {result.seconds / 60:.1f} minutes{'' if result.is_trusted else ', NOT TRUSTED'};"
            f" {format_quality(quality)}\n"
            f"  estimated mean IoU {iou.value:.3f} ({low:.3f} to {high:.3f}) from {estimate.check_count} checks;"
            f" true {training_quality.mean_iou:.3f} on the training images\n"
            f"  {annotator.describe_time()}\n"
            f"  computation: {describe_computation(annotator)}",
            flush=True,
        )
    return result


def run_peers(simulator: Simulator, seed: int, run_name: str) -> float:
    """Box a random tenth, train, look at every prediction, and draw the wrong and the missed. Return the seconds."""
    examples = random.Random(seed).sample(simulator.examples, len(simulator.examples))
    boxed_count = math.ceil(PEER_BOXED_FRACTION * len(examples))
    trainer = simulator.refitter.create_trainer(examples[:boxed_count], seed)
    progress = ProgressPrinter(run_name)
    for _ in simulator.refitter.fit(trainer):
        progress("Training", trainer.steps, simulator.refitter.steps)

    labels = [example.evidence.marks for example in examples[:boxed_count]]
    boxing_seconds = simulator.costs.box_seconds * sum(map(len, labels))
    verification_seconds = 0.0
    for example in examples[boxed_count:]:
        (predictions,) = trainer.predict_pseudo_labels([example.without_labels()])
        evidence, seconds = simulate_verification(example.evidence, predictions.kept, simulator.costs)
        labels.append(evidence.marks)
        verification_seconds += seconds
        progress("Verifying", len(labels), len(examples))
    quality = measure_quality(zip((example.evidence.marks for example in examples), labels, strict=True))
    verified_marks = [mark for marks in labels[boxed_count:] for mark in marks]
    print(
        f"{run_name}: {(boxing_seconds + verification_seconds) / 60:.1f} minutes; {format_quality(quality)}\n"
        f"  {boxed_count} images boxed in {boxing_seconds / 60:.1f} min, the rest verified in"
        f" {verification_seconds / 60:.1f} min, with {sum(mark.is_manual for mark in verified_marks)} of their"
        f" {len(verified_marks)} objects drawn",
        flush=True,
    )
    return boxing_seconds + verification_seconds


def main() -> int:
    options = create_parser(__doc__, [OURS, PEERS], seeds=[0, 1, 2]).parse_args()
    results: list[QueueResult] = []
    measurements, time_ratios = [], []
    for dataset_name, simulator in iterate_simulators(options):
        box_count = sum(len(example.evidence.marks) for example in simulator.examples)
        seconds_by_plan = {"drawing everything": box_count * simulator.costs.box_seconds}
        print(f"{dataset_name}: {len(simulator.examples)} images with {box_count} objects", flush=True)
        if OURS in options.plans:
            runs = [run_queue(simulator, seed, f"{dataset_name}, {OURS}, seed {seed}") for seed in options.seeds]
            seconds_by_plan[OURS] = statistics.mean(run.seconds for run in runs)
            results += runs
        if PEERS in options.plans:  # further seeds serve the interval's coverage, which this plan does not have
            seed = options.seeds[0]
            seconds_by_plan[PEERS] = run_peers(simulator, seed, f"{dataset_name}, {PEERS}, seed {seed}")
        for plan, seconds in seconds_by_plan.items():
            measurements.append(Measurement(f"{dataset_name}: {plan}", seconds / 60, "minutes"))
        if OURS in seconds_by_plan and PEERS in seconds_by_plan:
            time_ratios.append(seconds_by_plan[OURS] / seconds_by_plan[PEERS])

    if time_ratios:
        name = "Our time over the peers', mean of the datasets"
        measurements.append(Measurement(name, statistics.mean(time_ratios), "", maximum=MAX_TIME_RATIO))
    if results:
        trusted_count = sum(result.is_trusted for result in results)
        covered_count = sum(result.is_covered for result in results)
        run_count = len(results)
        min_covered_count = math.ceil(round(MIN_COVERAGE * run_count, 6))
        measurements += [
            Measurement("Runs that reach a trusted dataset", trusted_count, f"of {run_count}", minimum=run_count),
            Measurement(
                "Intervals that hold the mean IoU", covered_count, f"of {run_count}", minimum=min_covered_count
            ),
        ]
    print()
    return print_report(measurements)


if __name__ == "__main__":
    sys.exit(main())
