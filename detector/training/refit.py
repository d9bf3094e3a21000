"""Trains new models for equal step counts on one feature cache, so that runs differ only in their labels."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from detector.data.labels import Example
from detector.features.source import ViewSource
from detector.training.lr_schedule import compute_lr_factor
from detector.training.sampler import Supervision, get_supervision
from detector.training.trainer import DistributedRunner, Trainer

MAX_CACHED_BURN_INS = 4


class Refitter:
    """Burn-in uses only boxed images, so runs with the same boxed images and seed reuse one burn-in."""

    def __init__(
        self,
        source: ViewSource,
        class_names: Mapping[int, str],
        class_count: int,
        steps: int,
        distributed: DistributedRunner | None = None,
    ) -> None:
        self.source = source
        self.class_names = class_names
        self.class_count = class_count
        self.steps = steps
        self._distributed = distributed
        self._burn_in_states: dict[tuple[int, tuple[Example, ...]], dict[str, Any]] = {}

    def create_trainer(self, examples: Sequence[Example], seed: int) -> Trainer:
        trainer = Trainer(self.source, self.class_count, seed)
        trainer.set_class_names(self.class_names)
        trainer.update_examples(examples)
        return trainer

    def fit(self, trainer: Trainer) -> Iterator[None]:
        """Train `trainer` to `self.steps`. Yield after each batch of views and each step, for the caller's tasks."""
        while trainer.sampler.compute_views(self.source.extraction_batch_size.value):
            yield
        if trainer.sampler.has_boxes and trainer.recipe.burn_in_steps < self.steps:
            yield from self._load_burn_in(trainer)
        yield from self._train_until(trainer, self.steps)

    def _load_burn_in(self, trainer: Trainer) -> Iterator[None]:
        """Load the state after burn-in into `trainer`, training it first if it is not cached."""
        examples = trainer.sampler.examples.values()
        boxed_examples = tuple(example for example in examples if get_supervision(example) is Supervision.BOXED)
        key = trainer.seed, boxed_examples
        if key not in self._burn_in_states:
            burn_in_trainer = self.create_trainer(boxed_examples, trainer.seed)
            yield from self._train_until(burn_in_trainer, trainer.recipe.burn_in_steps)
            if len(self._burn_in_states) >= MAX_CACHED_BURN_INS:
                del self._burn_in_states[next(iter(self._burn_in_states))]
            self._burn_in_states[key] = burn_in_trainer.state_dict()
        trainer.load_state_dict({**copy.deepcopy(self._burn_in_states[key]), "query_count": trainer.query_count})

    def _train_until(self, trainer: Trainer, end_step: int) -> Iterator[None]:
        while trainer.steps < end_step:
            trainer.step(compute_lr_factor(self.steps - trainer.steps, self.steps), self._distributed)
            yield
