"""The schedule of continuous training: each iteration runs the first task in a priority list that has work to do."""

import logging
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from app.common.report import format_count
from app.worker.status import StatusReporter
from app.worker.tasks.ablation import AblationTask
from app.worker.tasks.masks import MaskTask
from app.worker.tasks.publisher import Publisher
from app.worker.tasks.ranker import Ranker
from app.worker.training_session import TrainingSession
from db import settings
from db.settings import Phase
from db.store import Store
from detector.recipe import Recipe, get_recipe
from detector.training.distributed import DistributedContext

SLICE_SECONDS = 1.0
IDLE_SLEEP_SECONDS = 0.5
MIN_PUBLISH_INTERVAL_SECONDS = 10.0
TRAINING_TO_PUBLISHING_RATIO = 5
FIRST_PUBLISH_STEP = 60  # the teacher's earlier pseudo-labels would mislead annotators

logger = logging.getLogger(__name__)


class Task(NamedTuple):
    name: str
    run: Callable[[], bool]  # does one time slice of work, and returns False if there was none
    message: str = ""  # the status after it has run; `state` is the WorkerState


def serve_selected_recipe(store: Store, status: StatusReporter, distributed: DistributedContext | None = None) -> None:
    """Train the project's selected recipe until another is selected."""
    session = TrainingSession(store, status, _read_selected_recipe(store), distributed=distributed)
    Scheduler(store, status, session).serve()


def report_training(status: StatusReporter, session: TrainingSession) -> None:
    image_count = format_count(session.labelled_count, "labelled image")
    status.update_status(clicks=session.trainer.sam_refiner.describe_status())
    status.set_phase(Phase.TRAINING, f"Training on {status.state.device} with {image_count}.")


def _read_selected_recipe(store: Store) -> Recipe:
    with store.read_transaction() as session:
        return get_recipe(settings.read_setting(session, settings.ModelSettings).recipe)


class Scheduler:
    def __init__(self, store: Store, status: StatusReporter, session: TrainingSession) -> None:
        self._store = store
        self._status = status
        self._session = session
        guard = session.skip_unreadable_images
        self._publisher = Publisher(store, status, session, guard)
        self._ranker = Ranker(store, session.recipe, session.device)
        self._masks = MaskTask(store, session.device, guard)
        self._ablation = AblationTask(store, status, session.get_refit_source, guard)
        self._next_publish_time = 0.0
        self._saved_steps = session.steps

    def serve(self) -> None:
        """Run until another recipe is selected."""
        session = self._session
        session.set_up_model()
        while True:
            session.sync_labels()
            self._publisher.record_label_quality()
            is_paused = self._is_paused()
            has_recipe_changed = _read_selected_recipe(self._store).name != session.recipe.name
            if (is_paused or has_recipe_changed) and self._saved_steps != session.steps:
                self._save_checkpoint()
            if has_recipe_changed:
                return

            if is_paused:
                self._status.set_phase(Phase.PAUSED, "Training is paused.")
            elif missing_labels := session.describe_missing_labels():
                self._status.set_phase(Phase.WAITING, f"Waiting for labels: {missing_labels}.")
                if session.has_model and not self._store.latest_model.exists():
                    session.save_checkpoint()  # makes a pretrained model available to the other processes
                if self._run_first_due(self._list_waiting_tasks()):
                    continue
            elif self._run_first_due(self._list_tasks()):
                continue
            else:
                self._status.set_phase(Phase.IDLE, "Idle: training on the current labels is complete.")
            session.repair_checkpoint()
            time.sleep(IDLE_SLEEP_SECONDS)

    def _list_tasks(self) -> list[Task]:
        """Return the tasks in order of priority."""
        publisher = self._publisher
        updating = "Updating pseudo-labels and metrics on {state.device}."
        return [
            Task("training", self._train_slice),
            Task("evaluation", publisher.rescore_curve_point, updating),
            Task("ranking", self._rank_queue, updating),
            Task("upcoming pseudo-labels", partial(publisher.refresh_upcoming_images, SLICE_SECONDS), updating),
            Task("weak pseudo-labels", partial(publisher.refresh_weak_images, SLICE_SECONDS), updating),
            Task("new-image scores", partial(publisher.score_new_images, SLICE_SECONDS), updating),
            Task("label inspection", partial(publisher.inspect_labels, SLICE_SECONDS), updating),
            Task("masks", self._masks.generate_masks, updating),
            Task("ablation", self._run_idle_ablation),
            # Last, because it takes hours in a large project.
            Task(
                "unlabelled pseudo-labels",
                partial(publisher.refresh_unlabelled_images, SLICE_SECONDS),
                "Pseudo-labelling the unlabelled images on {state.device}.",
            ),
        ]

    def _list_waiting_tasks(self) -> list[Task]:
        """Return the tasks that can run before there are labels to train on, in order of priority."""
        ranking = Task("ranking", self._rank_queue)
        if not self._session.has_model:
            return [ranking]
        return [
            Task("upcoming pseudo-labels", partial(self._publisher.refresh_upcoming_images, SLICE_SECONDS)),
            ranking,
            Task("unlabelled pseudo-labels", partial(self._publisher.refresh_unlabelled_images, SLICE_SECONDS)),
        ]

    def _run_first_due(self, tasks: Sequence[Task]) -> bool:
        """Run the first of `tasks` that has work to do. Return False if none has."""
        for task in tasks:
            if task.run():
                logger.debug("Ran task '%s' at step %d", task.name, self._session.steps)
                if task.message:
                    self._status.set_phase(Phase.TRAINING, task.message.format(state=self._status.state))
                return True
        return False

    def _train_slice(self) -> bool:
        """Train for one time slice, then publish the model if that is due. Return False if the step budget is zero."""
        session, budget = self._session, self._session.step_budget
        if not budget.remaining:
            return False
        report_training(self._status, session)
        session.train_for(SLICE_SECONDS, budget.get_lr_factor)
        if session.steps < FIRST_PUBLISH_STEP:
            return True
        if time.monotonic() >= self._next_publish_time or not budget.remaining:
            self._publish_model()
        else:
            self._publisher.add_missing_pseudo_labels()
            self._ablation.run_while_training(SLICE_SECONDS / 2, session.steps)
        return True

    def _publish_model(self) -> None:
        start_time = time.monotonic()
        self._save_checkpoint()
        self._publisher.publish_model(SLICE_SECONDS)
        self._publisher.inspect_labels(SLICE_SECONDS / 3)
        self._rank_queue(SLICE_SECONDS / 3)
        end_time = time.monotonic()
        interval = max(MIN_PUBLISH_INTERVAL_SECONDS, TRAINING_TO_PUBLISHING_RATIO * (end_time - start_time))
        self._next_publish_time = end_time + interval

    def _rank_queue(self, seconds: float = SLICE_SECONDS) -> bool:
        with self._session.skip_unreadable_images():
            return self._ranker.update_ranking(seconds, self._session.steps)
        return True  # an unreadable image interrupted the ranking

    def _run_idle_ablation(self) -> bool:
        has_run = self._ablation.run_while_idle(SLICE_SECONDS)
        if has_run:
            self._status.set_phase(Phase.TRAINING, f"Running the ablation: {self._status.state.study or 'done'}.")
        return has_run

    def _save_checkpoint(self) -> None:
        self._session.save_checkpoint()
        self._saved_steps = self._session.steps

    def _is_paused(self) -> bool:
        with self._store.read_transaction() as session:
            return settings.read_setting(session, settings.TrainingSettings).is_paused
