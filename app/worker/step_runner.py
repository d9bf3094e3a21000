"""Alternates between training steps and feature extraction for the views that are not cached yet."""

import statistics
import time
from collections import deque
from collections.abc import Callable

from torch import Tensor

from app.worker.step_budget import StepBudget
from detector.training.distributed import DistributedContext
from detector.training.trainer import Trainer

TIMED_STEP_COUNT = 15


class StepRunner:
    def __init__(self, budget: StepBudget, distributed: DistributedContext | None) -> None:
        self.has_missing_views = True
        self._recent_seconds_per_image: deque[float] = deque(maxlen=TIMED_STEP_COUNT)
        self._budget = budget
        self._distributed = distributed
        # Both count only the time while views were missing.
        self._extraction_seconds = 0.0
        self._training_seconds = 0.0

    @property
    def seconds_per_image(self) -> float:
        """The median of recent steps, which excludes those that also ran the teacher and SAM 2."""
        return statistics.median_low(self._recent_seconds_per_image or [0])

    def run_iteration(self, trainer: Trainer, get_lr_factor: Callable[[], float]) -> Tensor | None:
        """Run one step and return its loss, or extract one batch of views and return None. Both get equal time."""
        start_time = time.monotonic()
        is_extraction_due = self.has_missing_views and self._extraction_seconds <= self._training_seconds
        if is_extraction_due or not trainer.sampler.is_ready:
            self.has_missing_views = trainer.sampler.compute_views(trainer.source.extraction_batch_size.value)
            self._extraction_seconds += time.monotonic() - start_time
            if self.has_missing_views:
                self._budget.extend_for_new_views()
            return None

        loss = trainer.step(get_lr_factor(), self._distributed)
        elapsed_seconds = time.monotonic() - start_time
        self._recent_seconds_per_image.append(elapsed_seconds / trainer.batch_size.value)
        self._budget.consume_step()
        if self.has_missing_views:
            self._training_seconds += elapsed_seconds
        return loss
