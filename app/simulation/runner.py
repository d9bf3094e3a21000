"""Relabels a boxed project with mixtures of label kinds, and measures the mAP and labelling time of each."""

import csv
import random
import statistics
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import astuple, dataclass, replace
from pathlib import Path

from matplotlib.figure import Figure

from app.common.progress import ProgressCallback
from app.planning.posterior import Interval
from app.simulation.annotator import SimulatedAnnotator, SimulatedLabel
from app.simulation.config import UNLABELLED, Mixture, SimulationConfig
from db import settings
from db.catalog import classes, images
from db.labelling import validation
from db.metrics.costs import Effort
from db.store import Store
from detector.data.errors import UserError
from detector.data.files import atomic_write
from detector.data.labels import FULLY_BOXED, Example, LabelKind
from detector.data.weak_labels import simulate_weak_label
from detector.device import disable_malloc_trim, select_device
from detector.evaluation import DetectionMetrics, compute_label_iou, evaluate_detections
from detector.features.source import PROJECTION_IMAGES, ViewSource
from detector.recipe import Recipe
from detector.training.auto_size import adapt_recipe
from detector.training.distributed import DistributedContext
from detector.training.refit import Refitter

# The header of simulation.csv, which is public.
CSV_COLUMNS = (
    "mixture seed steps simulated_minutes ap ap50 label_iou false_boxes labels forecast forecast_low forecast_high"
)


@dataclass(frozen=True)
class SimulationResult:
    seed: int
    minutes: float
    ap: float
    ap50: float
    label_iou: float | None
    false_positives: int | None
    labels: str  # the number of images of each label kind
    forecast: Interval | None = None  # the planner's forecast of `ap`, made at half the budget


class Simulator:
    """All runs share one feature cache and take the same number of steps, so that only their labels differ."""

    def __init__(
        self, store: Store, recipe: Recipe, config: SimulationConfig, distributed: DistributedContext | None = None
    ) -> None:
        self._has_uniform_clicks = config.has_uniform_clicks
        with store.read_transaction() as session:
            self._class_count = classes.get_max_id(session)
            self.costs = settings.read_setting(session, settings.Costs)
            class_names = classes.get_names(session)
            validation_records = validation.get_evaluation_records(session)
            records = [
                record
                for record in images.iterate_records(session)
                if record.is_fully_boxed and not record.is_validation
            ]
        # Sampled before the holdout is removed, so that simulations with any holdout share cached features.
        projection_sample = [record.to_example(store.directory) for record in records[:PROJECTION_IMAGES]]
        if config.holdout_count:
            shuffled_records = sorted(records, key=lambda record: record.random_key)
            holdout_ids = {record.id for record in shuffled_records[: config.holdout_count]}
            validation_records = [record for record in records if record.id in holdout_ids]
            records = [record for record in records if record.id not in holdout_ids]
        if config.max_images:
            records = sorted(records, key=lambda record: record.file.digest)[: config.max_images]
        self.examples = [record.to_example(store.directory) for record in records]
        self._validation_examples = [record.to_example(store.directory) for record in validation_records]
        if not self.examples:
            raise UserError("there are no boxed training images to replay")
        if not any(example.evidence.marks for example in self._validation_examples):
            raise UserError("there are no boxed validation images; import some with --split val, or use --holdout")

        disable_malloc_trim()
        recipe = adapt_recipe(recipe, self.examples, segmenter=None)
        source = ViewSource.from_examples(recipe, select_device(), projection_sample, store.cache)
        self.refitter = Refitter(source, class_names, self._class_count, config.steps, distributed)

    def run(self, mixture: Mixture, seed: int, progress: ProgressCallback) -> SimulationResult:
        """Label the images according to `mixture`, train a model on them, and evaluate it."""

        def on_step(steps: int) -> None:
            progress(f"Training on {mixture.text}, seed {seed}", steps, self.refitter.steps)

        if mixture.queue_seconds:
            return self._run_queue(mixture.queue_seconds, seed, progress, on_step)

        rng = random.Random(seed)
        examples = list(self.examples)
        rng.shuffle(examples)
        kinds = mixture.assign_kinds(
            len(examples),
            lambda index, kind: self._estimate_seconds(self._relabel_example(examples[index], kind, random.Random())),
        )
        labels = [
            SimulatedLabel(self._relabel_example(example, kind, rng), example)
            for example, kind in zip(examples, kinds, strict=False)
        ]
        seconds = sum(self._estimate_seconds(label.example) for label in labels)
        return self.train_and_evaluate(labels, seconds, seed, on_step)

    def _relabel_example(self, example: Example, kind: str, rng: random.Random) -> Example:
        if kind == UNLABELLED:
            return example.without_labels()
        evidence = simulate_weak_label(example.evidence, LabelKind(kind), rng, self._has_uniform_clicks)
        return replace(example, evidence=evidence)

    def _estimate_seconds(self, example: Example) -> float:
        if not example.covered:
            return 0
        return Effort.from_evidence(example.evidence, self._class_count).estimate_seconds(self.costs)

    @contextmanager
    def create_annotator(self, seed: int) -> Iterator[SimulatedAnnotator]:
        """Yield an annotator in a temporary project, whose validation images come from the training images."""
        with tempfile.TemporaryDirectory() as directory:
            annotator = SimulatedAnnotator(
                Path(directory), self.examples, self.refitter, self.costs, seed, self._has_uniform_clicks
            )
            try:
                yield annotator
            finally:
                annotator.store.engine.dispose()

    def _run_queue(
        self, budget_seconds: float, seed: int, progress: ProgressCallback, on_step: Callable[[int], None]
    ) -> SimulationResult:
        """Let the queue spend the budget, which also pays for its validation images."""

        def label_until(seconds: float) -> list[SimulatedLabel]:
            for _ in annotator.follow_queue(seconds, budget_seconds):
                progress("Labelling the queue", round(annotator.spent_seconds), round(budget_seconds))
            return annotator.list_labelled()

        with self.create_annotator(seed) as annotator:
            annotator.set_policy(settings.QueuePolicy(budget_hours=budget_seconds / 3600))
            halfway_labels = label_until(budget_seconds / 2)
            gain = annotator.forecast_gain(progress)
            labels = label_until(budget_seconds)
        if not any(label.example.evidence.marks for label in labels):
            raise UserError(f"{budget_seconds / 60:g} minutes are too few to label any object")
        result = self.train_and_evaluate(labels, annotator.spent_seconds, seed, on_step)
        if not gain:
            return result
        halfway_ap = self.train_and_evaluate(halfway_labels, 0, seed, on_step).ap
        return replace(result, forecast=gain.add_ap(halfway_ap))

    def train_and_evaluate(
        self, labels: Sequence[SimulatedLabel], seconds: float, seed: int, on_step: Callable[[int], None]
    ) -> SimulationResult:
        """Train a new model on `labels`, which took `seconds`, and evaluate it and its pseudo-labels."""
        examples = [label.example for label in labels]
        trainer = self.refitter.create_trainer(examples, seed)
        for _ in self.refitter.fit(trainer):
            on_step(trainer.steps)
        detections = trainer.predictor.detect(self._validation_examples)
        metrics = evaluate_detections(self._validation_examples, detections) or DetectionMetrics(0, 0, {}, None)

        weak_labels = [
            label for label in labels if label.example.covered and label.example.evidence.kind not in FULLY_BOXED
        ]
        pseudo_labels = trainer.predict_pseudo_labels([label.example for label in weak_labels])
        label_iou = compute_label_iou(
            [label.ground_truth for label in weak_labels], [pseudo_label.kept for pseudo_label in pseudo_labels]
        )
        kind_counts = Counter(example.evidence.kind if example.covered else UNLABELLED for example in examples)
        kind_summary = " ".join(f"{kind}={count}" for kind, count in kind_counts.items())
        return SimulationResult(
            seed, seconds / 60, metrics.ap, metrics.ap50, label_iou, metrics.false_positives, kind_summary
        )


def format_summary(mixture: Mixture, results: Sequence[SimulationResult]) -> str:
    """Return one line with the means of `results`, which has one result for each seed."""
    ap_values = [result.ap for result in results]
    ap_range = f" ({min(ap_values):.1f} to {max(ap_values):.1f})" if len(results) > 1 else ""
    minutes = statistics.mean(result.minutes for result in results)
    mean_ap = statistics.mean(ap_values)
    line = f"{mixture.text}: mAP@[.5:.95] {mean_ap:.1f}{ap_range} for {minutes:.1f} simulated minutes"
    if results[0].label_iou is not None:
        line += f", label IoU {statistics.mean(result.label_iou or 0 for result in results):.3f}"
    return line


def write_results(results: Mapping[Mixture, list[SimulationResult]], steps: int, output_directory: Path) -> None:
    _write_table(results, steps, output_directory / "simulation.csv")
    _write_plot(results, steps, output_directory / "simulation.png")


def _write_table(results: Mapping[Mixture, list[SimulationResult]], steps: int, path: Path) -> None:
    with atomic_write(path) as temporary_path, open(temporary_path, "w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(CSV_COLUMNS.split())
        for mixture, runs in results.items():
            for run in runs:
                metrics = [f"{value:.1f}" for value in (run.minutes, run.ap, run.ap50)]
                label_iou = "" if run.label_iou is None else f"{run.label_iou:.3f}"
                forecast = [f"{ap:.1f}" for ap in astuple(run.forecast)] if run.forecast else [""] * 3
                writer.writerow(
                    [mixture.text, run.seed, steps, *metrics, label_iou, run.false_positives, run.labels, *forecast]
                )


def _write_plot(results: Mapping[Mixture, list[SimulationResult]], steps: int, path: Path) -> None:
    figure = Figure(figsize=(8, 5), dpi=130, layout="constrained")
    axes = figure.subplots()
    for mixture, runs in results.items():
        axes.scatter([run.minutes for run in runs], [run.ap for run in runs], s=60, label=mixture.text, zorder=2)
    axes.set(
        xlabel="Simulated labelling time in minutes",
        ylabel="mAP@[.5:.95]",
        title=f"After {steps:,} steps; one point per seed",
    )
    axes.set_xlim(left=0)
    axes.grid(alpha=0.3)
    axes.legend()
    with atomic_write(path) as temporary_path:
        figure.savefig(temporary_path, format="png")
