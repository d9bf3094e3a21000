"""The worker of a simulated project: it trains one model in a few rounds, pseudo-labels, and ranks the queue."""

import math
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from app.worker.tasks.ranker import Ranker
from db.catalog import images
from db.catalog.counters import ImageCounts
from db.metrics import planning
from db.predictions import pseudo_labels
from db.store import Store
from detector.training.lr_schedule import compute_lr_factor
from detector.training.refit import Refitter

# A round starts at each of these fractions of the labelling, and ends at the cube root of that fraction of the steps.
ROUND_PROGRESS = (0.125, 0.25, 0.5, 1.0)
# After the last of them, a round starts whenever the labelling time has grown by this factor.
LATE_ROUND_GROWTH_FACTOR = 1.25
LATE_ROUND_STEP_FRACTION = 0.15
RANKING_INTERVAL = 5  # in submitted images
BATCH_SIZE = 8  # images to pseudo-label per transaction


class SimulatedWorker:
    """It trains for `refitter.steps` until every image is labelled, which is far less than a real worker would."""

    def __init__(self, store: Store, refitter: Refitter, seed: int) -> None:
        self.seconds_by_activity: dict[str, float] = defaultdict(float)  # of computation
        self._store = store
        self._total_steps = refitter.steps
        self._trainer = refitter.create_trainer([], seed)
        self._ranker = Ranker(store, refitter.source.recipe, refitter.source.device)
        self._remaining_rounds = list(ROUND_PROGRESS)
        self._last_round_seconds = 0.0
        self._ranked_count = -RANKING_INTERVAL

    @property
    def steps(self) -> int:
        return self._trainer.steps

    def catch_up(self, progress: float, spent_seconds: float) -> None:
        """Do what is due after `spent_seconds` of labelling, which completed the fraction `progress` of it."""
        end_step = self._schedule_round(progress, spent_seconds)
        is_round = end_step > self.steps and self._train_until(end_step, decays_lr=not self._remaining_rounds)
        with self._store.read_transaction() as session:
            stale_ids = pseudo_labels.list_stale_ids(
                session, self.steps if is_round else 0, unlabelled=False, limit=images.count_images(session)
            )
            if is_round:
                stale_ids += [record.id for record in planning.list_upcoming(session, pseudo_labels.QUEUE_HEAD_SIZE)]
            finished_count = ImageCounts.from_session(session).finished
        if self.steps:
            self._write_pseudo_labels(stale_ids)
        if is_round or finished_count >= self._ranked_count + RANKING_INTERVAL:
            self._ranked_count = finished_count
            with self._measure_time("ranking"):
                self._ranker.update_ranking(math.inf, self.steps)

    def _schedule_round(self, progress: float, spent_seconds: float) -> int:
        """Return the last step of the round that is due, or 0 if none is."""
        if due_rounds := [fraction for fraction in self._remaining_rounds if fraction <= progress]:
            del self._remaining_rounds[: len(due_rounds)]
            end_step = math.ceil(self._total_steps * math.cbrt(due_rounds[-1]))
        elif not self._remaining_rounds and spent_seconds >= LATE_ROUND_GROWTH_FACTOR * self._last_round_seconds:
            end_step = self.steps + math.ceil(LATE_ROUND_STEP_FRACTION * self._total_steps)
        else:
            return 0
        self._last_round_seconds = spent_seconds
        return end_step

    def _train_until(self, end_step: int, decays_lr: bool) -> bool:
        """Train on the labels so far. Return False if there is none."""
        trainer = self._trainer
        with self._store.read_transaction() as session:
            records = planning.sample_training_records(session, images.count_images(session))
        examples = (record.to_example(self._store.directory) for record in records)
        with self._measure_time("features"):
            trainer.update_examples([new for new in examples if trainer.sampler.examples.get(new.id) != new])
            while trainer.sampler.compute_views(trainer.source.extraction_batch_size.value):
                pass
        if not trainer.sampler.is_ready:
            return False
        round_steps = end_step - trainer.steps
        with self._measure_time("training"):
            while trainer.steps < end_step:
                trainer.step(compute_lr_factor(end_step - trainer.steps, round_steps) if decays_lr else 1)
        return True

    def _write_pseudo_labels(self, image_ids: Sequence[int]) -> None:
        for batch_ids in images.split_into_chunks(image_ids, BATCH_SIZE):
            with self._measure_time("pseudo-labels"), self._store.write_transaction() as session:
                records = images.get_records(session, batch_ids)
                examples = [record.to_example(self._store.directory) for record in records]
                new_labels = self._trainer.predict_pseudo_labels(examples)
                pseudo_labels.save_pseudo_labels(session, self.steps, zip(records, new_labels, strict=True))

    @contextmanager
    def _measure_time(self, activity: str) -> Iterator[None]:
        start_time = time.monotonic()
        yield
        self.seconds_by_activity[activity] += time.monotonic() - start_time
