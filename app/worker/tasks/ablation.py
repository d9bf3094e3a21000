"""Trains new models on subsets of the labels, with equal steps, to measure what each kind of label contributes."""

import itertools
import random
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from app.planning.forecast import MIN_BOXED_IMAGES
from app.planning.posterior import CurvePosterior
from app.planning.state import ProjectState
from app.worker.status import StatusReporter
from app.worker.unreadable_images import UnreadableImageGuard
from db import settings
from db.catalog import classes, images
from db.catalog.counters import ImageCounts
from db.catalog.images import ImageRecord
from db.enums import TASK_TYPE_BY_KIND, TaskType
from db.labelling import labels, validation
from db.metrics import costs, planning
from db.settings import Ablation, Refit
from db.store import Session, Store
from detector.data.labels import Evidence, LabelKind
from detector.data.weak_labels import simulate_weak_label
from detector.evaluation import DetectionMetrics, evaluate_detections
from detector.features.source import ViewSource
from detector.training.refit import Refitter

SEEDS = (0, 1)
BOX_FRACTIONS = (0.25, 0.5, 1.0)
STEPS_PER_IMAGE = 3
STEP_LIMITS = (900, 9000)
MAX_IMAGES = 3000
# The factor by which an image count must change before the next ablation. It is higher if that delays training.
IDLE_GROWTH_FACTOR = 1.2
TRAINING_GROWTH_FACTOR = 2.0
GROWTH_MARGIN_IMAGES = 5
FIRST_ABLATION_STEP = 3000  # until then, training the project's model has priority


class Arm(NamedTuple):
    """A subset of the labels: a fraction of the boxed images, plus all images of `weak_types`."""

    box_fraction: float
    weak_types: frozenset[TaskType] = frozenset()
    omits_refining: bool = False  # each box of a clicked image is replaced by a click


class Run(NamedTuple):
    records: list[ImageRecord]
    metrics: DetectionMetrics


class AblationTask:
    """Runs an ablation in time slices, whenever one is due."""

    def __init__(
        self,
        store: Store,
        status: StatusReporter,
        get_source: Callable[[], ViewSource],
        skip_unreadable_images: UnreadableImageGuard,
    ) -> None:
        self._store = store
        self._status = status
        self._get_source = get_source
        self._skip_unreadable_images = skip_unreadable_images
        self._active_ablation: Iterator[str] | None = None
        self._start_change_sequence = 0

    def run_while_idle(self, seconds: float) -> bool:
        """Start or continue an ablation for about `seconds`. Return False if none is due."""
        self._start_if_due(IDLE_GROWTH_FACTOR)
        return self._run_slice(seconds)

    def run_while_training(self, seconds: float, training_steps: int) -> bool:
        """Like `run_while_idle`, with stricter conditions for starting an ablation."""
        if training_steps >= FIRST_ABLATION_STEP:
            self._start_if_due(TRAINING_GROWTH_FACTOR)
        return self._run_slice(seconds)

    def _start_if_due(self, growth_factor: float) -> None:
        if self._active_ablation is not None:
            return
        with self._store.read_transaction() as session:
            change_sequence = images.get_last_change(session)
            # With unreadable images, an ablation can still be due after it has run, so also require a change.
            if change_sequence != self._start_change_sequence and is_due(session, growth_factor):
                self._start_change_sequence = change_sequence
                self._active_ablation = run_ablation(self._store, self._get_source())

    def _run_slice(self, seconds: float) -> bool:
        if self._active_ablation is None:
            return False
        deadline = time.monotonic() + seconds
        with self._skip_unreadable_images():
            for progress in self._active_ablation:
                if time.monotonic() >= deadline:
                    self._status.set_ablation_progress(progress)
                    return True
        self._active_ablation = None
        self._status.set_ablation_progress("")
        self._status.mark_published()
        return True


def _count_labels(session: Session) -> dict[TaskType, int]:
    return {task_type: round(count) for task_type, count in ProjectState.from_session(session).image_counts.items()}


def is_due(session: Session, growth_factor: float) -> bool:
    """Return whether there are enough labels, and an image count changed by `growth_factor` since the last ablation."""
    counts = ImageCounts.from_session(session)
    image_counts = _count_labels(session)
    validation_count = min(validation.MAX_EVALUATION_IMAGES, counts.scorable)
    if image_counts[TaskType.BOXES] < MIN_BOXED_IMAGES or validation_count < validation.MIN_EVALUATION_IMAGES:
        return False
    if not sum(validation.count_objects_by_class(session).values()):
        return False
    previous = settings.read_setting(session, Ablation)
    if not previous.everything:
        return True
    previous_counts = previous.labelled or previous.everything.images
    count_pairs = [(image_counts[task_type], previous_counts.get(task_type, 0)) for task_type in TaskType]
    count_pairs.append((validation_count, previous.validation_images))
    return any(max(pair) >= growth_factor * min(pair) + GROWTH_MARGIN_IMAGES for pair in count_pairs)


def run_ablation(store: Store, source: ViewSource, steps: int = 0) -> Iterator[str]:
    """Run an ablation on the current labels, and store its result at the end. Yield its progress after each step.

    Each run takes `steps` training steps. The default depends on the number of images.
    """
    with store.read_transaction() as session:
        records = planning.sample_training_records(session, MAX_IMAGES)
        validation_examples = [
            record.to_example(store.directory) for record in validation.get_evaluation_records(session)
        ]
        seconds_by_image = costs.get_seconds_by_image(session, [record.id for record in records])
        label_revision = labels.get_latest_revision(session)
        image_counts = _count_labels(session)
        times = costs.get_time_by_kind(session)
        object_seconds = sum(row.seconds for row in times if row.kind in (costs.REFINE, costs.CHECK))
        steps = steps or int(np.clip(STEPS_PER_IMAGE * len(records), *STEP_LIMITS))
        refitter = Refitter(source, classes.get_names(session), classes.get_max_id(session), steps)
    if not any(record.label and record.label.kind == LabelKind.BOXES for record in records):
        return

    groups = _group_by_task_type(records)
    weak_types = frozenset(groups) - {TaskType.BOXES}
    box_arms = [Arm(fraction) for fraction in BOX_FRACTIONS]
    full_arm = Arm(1.0, weak_types)
    leave_one_out_arms = {task_type: Arm(1.0, weak_types - {task_type}) for task_type in sorted(weak_types)}
    sampled_fraction = min(1, len(groups.get(TaskType.POINTS, [])) / max(1, image_counts[TaskType.POINTS]))
    if refined_count := round(sampled_fraction * image_counts[TaskType.REFINE]):
        leave_one_out_arms[TaskType.REFINE] = full_arm._replace(omits_refining=True)
    # An arm that occurs more than once is run once.
    runs: dict[Arm, list[Run]] = {arm: [] for arm in [*box_arms, full_arm, *leave_one_out_arms.values()]}

    for run_number, (seed, arm) in enumerate(itertools.product(SEEDS, runs), 1):
        arm_records = _select_records(groups, arm, seed)
        trainer = refitter.create_trainer([record.to_example(store.directory) for record in arm_records], seed)
        for _ in refitter.fit(trainer):
            yield f"run {run_number} of {len(SEEDS) * len(runs)}"
        metrics = evaluate_detections(validation_examples, trainer.predictor.detect(validation_examples))
        if not metrics:
            return
        runs[arm].append(Run(arm_records, metrics))

    summaries = {arm: _summarize_runs(arm_runs, seconds_by_image) for arm, arm_runs in runs.items()}
    for arm, summary in summaries.items():
        if arm.omits_refining:
            summary.seconds = max(0, summary.seconds - sampled_fraction * object_seconds)
        elif refined_count and TaskType.POINTS in arm.weak_types:
            summary.images[TaskType.REFINE] = refined_count
    result = Ablation(
        label_revision=label_revision,
        labelled=image_counts,
        validation_images=len(validation_examples),
        steps=steps,
        boxes_alone=[summaries[arm] for arm in box_arms],
        everything=summaries[full_arm],
        without={task_type: summaries[arm] for task_type, arm in leave_one_out_arms.items()},
    )
    label_values = settings.LabelValues(by_task_type=CurvePosterior(result).label_values)
    with store.write_transaction() as session:
        settings.write_setting(session, result)
        settings.write_setting(session, label_values)


def _group_by_task_type(records: list[ImageRecord]) -> dict[TaskType, list[ImageRecord]]:
    """Group `records`. Empty images occur under every task type, so they are distributed in proportion."""
    task_types = [TASK_TYPE_BY_KIND.get(record.label.kind) if record.label else None for record in records]
    known_types = [task_type for task_type in task_types if task_type]
    rng = random.Random(0)
    groups: dict[TaskType, list[ImageRecord]] = {}
    for record, task_type in zip(records, task_types, strict=True):
        groups.setdefault(task_type or rng.choice(known_types), []).append(record)
    return groups


def _replace_boxes_with_clicks(record: ImageRecord) -> ImageRecord:
    """Return `record` with simulated clicks for its boxes, if it is a clicked image."""
    label = record.label
    if not label or label.kind != LabelKind.POINTS:
        return record
    boxes = Evidence(tuple(mark for mark in label.marks if mark.is_box))
    clicks = iter(simulate_weak_label(boxes, LabelKind.POINTS, random.Random(record.id)).marks)
    marks = (next(clicks) if mark.is_box else mark for mark in label.marks)
    return replace(record, label=replace(label, marks=tuple(marks)))


def _select_records(groups: Mapping[TaskType, list[ImageRecord]], arm: Arm, seed: int) -> list[ImageRecord]:
    """Return the training images of `arm`. Boxed images are sampled separately with and without objects."""
    shuffled = random.Random(seed).sample(groups[TaskType.BOXES], len(groups[TaskType.BOXES]))
    with_objects = [record for record in shuffled if record.label and record.label.marks]
    without_objects = [record for record in shuffled if not (record.label and record.label.marks)]
    weak_records = [record for task_type in sorted(arm.weak_types) for record in groups[task_type]]
    if arm.omits_refining:
        weak_records = [_replace_boxes_with_clicks(record) for record in weak_records]
    return [
        *with_objects[: max(1, round(arm.box_fraction * len(with_objects)))],
        *without_objects[: round(arm.box_fraction * len(without_objects))],
        *weak_records,
    ]


def _summarize_runs(runs: Sequence[Run], seconds_by_image: Mapping[int, float]) -> Refit:
    """Combine the runs of one arm, one for each seed."""
    kinds = (record.label.kind for record in runs[0].records if record.label)
    return Refit(
        images=Counter(TASK_TYPE_BY_KIND[kind] for kind in kinds if kind in TASK_TYPE_BY_KIND),
        seconds=float(np.mean([sum(seconds_by_image[record.id] for record in run.records) for run in runs])),
        ap=[run.metrics.ap for run in runs],
        resampled=np.mean([run.metrics.bootstrap_ap for run in runs], 0).round(2).tolist(),
    )
