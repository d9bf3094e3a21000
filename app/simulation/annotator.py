"""A simulated annotator that follows the real queue of a temporary project, while a model trains on its labels."""

import math
import random
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from app.common.progress import ProgressCallback
from app.planning.forecast import compute_plan
from app.planning.object_tasks import plan_object_run
from app.planning.posterior import Interval
from app.planning.task_assignment import assign_tasks
from app.simulation.actions import simulate_object_task, simulate_verification
from app.simulation.worker import SimulatedWorker
from app.worker.tasks import ablation
from db import settings
from db.catalog import classes, images
from db.catalog.counters import ImageCounts
from db.catalog.images import ImageFile, ImageRecord
from db.enums import Role, TaskType
from db.labelling import labels, object_tasks, object_verdicts
from db.labelling.object_tasks import ObjectTask
from db.metrics import costs, planning
from db.store import Store
from db.users.accounts import User
from detector.data.labels import Example, LabelKind
from detector.data.weak_labels import simulate_weak_label
from detector.training.refit import Refitter

SIMULATED_USER = User(0, "simulated", Role.LEAD)


class SimulatedLabel(NamedTuple):
    example: Example  # as the simulated annotator labelled it
    ground_truth: Example


class SimulatedAnnotator:
    def __init__(
        self,
        project: Path,
        ground_truth: Sequence[Example],
        refitter: Refitter,
        unit_costs: settings.Costs,
        seed: int,
        has_uniform_clicks: bool,
    ) -> None:
        self.spent_seconds = 0.0
        self.store = Store(project, create=True)
        self.ground_truth = dict(enumerate(ground_truth, 1))  # by image id in the new project, which is also its name
        self._refitter = refitter
        self._costs = unit_costs
        self._has_uniform_clicks = has_uniform_clicks
        self._rng = random.Random(seed)
        files = [
            ImageFile(str(image_id), str(example.path), example.digest, example.width, example.height)
            for image_id, example in self.ground_truth.items()
        ]
        with self.store.write_transaction() as session:
            images.add_images(session, files, random_key=lambda _: self._rng.random())
            class_names = map(str, range(refitter.class_count))
            self._class_ids = frozenset(classes.declare_classes(session, class_names).values())
            settings.write_setting(session, unit_costs)
        self.worker = SimulatedWorker(self.store, refitter, seed)

    def set_policy(self, policy: settings.QueuePolicy) -> None:
        with self.store.write_transaction() as session:
            settings.write_setting(session, policy)

    def list_labelled(self) -> list[SimulatedLabel]:
        """Return the training images that have been labelled so far."""
        with self.store.read_transaction() as session:
            records = planning.sample_training_records(session, len(self.ground_truth))
        return [
            SimulatedLabel(record.to_example(self.store.directory), self.ground_truth[record.id]) for record in records
        ]

    def describe_time(self) -> str:
        """Return the simulated minutes and the number of tasks by activity."""
        with self.store.read_transaction() as session:
            times = costs.get_time_by_kind(session)
        return ", ".join(f"{row.labels} {row.kind} in {row.seconds / 60:.1f} min" for row in times)

    def follow_queue(self, until_seconds: float = math.inf, total_seconds: float = math.inf) -> Iterator[None]:
        """Do tasks until the queue is done or `spent_seconds` would exceed `until_seconds`. Yield before each request.

        `total_seconds` is when the simulation ends at the latest, and only schedules the worker's training.
        """
        while True:
            with self.store.read_transaction() as session:
                labelled_fraction = 1 - ImageCounts.from_session(session).unlabelled / len(self.ground_truth)
            self.worker.catch_up(max(labelled_fraction, self.spent_seconds / total_seconds), self.spent_seconds)
            yield
            if tasks := self._lease_object_tasks():
                if not all(self._submit_verdict(task, until_seconds) for task in tasks):
                    return
                continue
            assignments = assign_tasks(self.store, SIMULATED_USER, 1, [], can_refine=True)
            if not assignments or not self._submit_label(*assignments[0], until_seconds):
                return

    def forecast_gain(self, progress: ProgressCallback) -> Interval | None:
        """Run an ablation as the idle worker would, and return the mAP gain forecast for the remaining budget."""
        with self.store.read_transaction() as session:
            is_due = ablation.is_due(session, growth_factor=1)
        if is_due:
            for stage in ablation.run_ablation(self.store, self._refitter.source, self._refitter.steps):
                progress(f"Ablation {stage}", 0, 1)
        with self.store.read_transaction() as session:
            return compute_plan(session).gain

    def _lease_object_tasks(self) -> list[ObjectTask]:
        with self.store.write_transaction() as session:
            run = plan_object_run(session, SIMULATED_USER.name)
            if run.kind is None:
                return []
            return object_tasks.lease_tasks(session, run.kind, SIMULATED_USER.name, run.count, rng=self._rng)

    def _submit_verdict(self, task: ObjectTask, until_seconds: float) -> bool:
        """Do an object task. Return False, and store nothing, if it would end after `until_seconds`."""
        action = simulate_object_task(task, self.ground_truth[task.record.id].evidence, self._costs)
        if self.spent_seconds + action.seconds > until_seconds:
            return False
        submission = object_verdicts.Submission(
            uuid.uuid4().hex, task.id, action.verdict, action.seconds, action.corners
        )
        with self.store.write_transaction() as session:
            object_verdicts.apply_verdict(session, submission, SIMULATED_USER.name)
        self.spent_seconds += action.seconds
        return True

    def _submit_label(self, record: ImageRecord, task_type: TaskType | None, until_seconds: float) -> bool:
        """Do an image task. Return False, and store nothing, if it would end after `until_seconds`."""
        truth = self.ground_truth[record.id].evidence
        if task_type == TaskType.CHECK:
            pseudo_boxes = record.pseudo_label.kept if record.pseudo_label else ()
            evidence, seconds = simulate_verification(truth, pseudo_boxes, self._costs)
        else:
            kind = LabelKind(task_type or TaskType.BOXES)
            evidence = simulate_weak_label(truth, kind, self._rng, self._has_uniform_clicks)
            seconds = costs.Effort.from_evidence(evidence, len(self._class_ids)).estimate_seconds(self._costs)
        if self.spent_seconds + seconds > until_seconds:
            return False
        with self.store.write_transaction() as session:
            edit = labels.Edit(uuid.uuid4().hex, record.revision_id, evidence, seconds)
            labels.submit_label(session, record.id, edit, self._class_ids, SIMULATED_USER.name)
        self.spent_seconds += seconds
        return True
