"""Trains a student on all label kinds together. The teacher is the student's exponential moving average (EMA)."""

import copy
import math
import random
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import chain
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from detector.data.labels import Example, PseudoLabel
from detector.device import AdaptiveBatchSize
from detector.features.source import ViewKey, ViewSource
from detector.features.views import stack_transforms
from detector.inference.predictor import Predictor, compute_query_count
from detector.inference.sam_refiner import SamRefiner
from detector.inference.selector import BoxSelector
from detector.inference.tiled import TiledPredictor
from detector.model.factory import build_detector
from detector.recipe import Recipe
from detector.training.augment import apply_strong_augmentation
from detector.training.holdout import Holdout
from detector.training.losses.criterion import compute_loss
from detector.training.lr_schedule import compute_warm_up_factor
from detector.training.optimizer import Optimizer
from detector.training.sampler import BatchSampler
from detector.training.target_cache import TargetCache
from detector.training.targets import Targets
from detector.training.torch_internals import foreach_lerp_

MIN_TILED_OBJECT_PIXELS = 6  # with tiling, a smaller object is left to a more magnified view
PREFETCH_BATCH_COUNT = 4


class DistributedRunner(Protocol):
    """Runs a training step on several ranks."""

    world_size: int

    def step(
        self, trainer: "Trainer", views: Sequence[ViewKey], features: Tensor, targets: Targets, lr_factor: float
    ) -> Tensor:
        """Train on `views` and their `targets`, and return the loss. `features` are for `views[::world_size]`."""


class Trainer:
    def __init__(self, source: ViewSource, class_count: int, seed: int) -> None:
        self.source = source
        self.recipe = source.recipe
        self.device = source.device
        self.seed = seed
        torch.manual_seed(seed)
        self.rng = random.Random(seed)
        self.steps = 0
        self.query_count = self.recipe.queries
        self.batch_size = AdaptiveBatchSize(self.recipe.batch_size)
        self.sampler = BatchSampler(source, self.recipe, self.rng)
        self.sam_refiner = SamRefiner(source, self.sampler.examples)
        self.selector = BoxSelector(self.sam_refiner)
        self._holdout = Holdout(self.sampler, self.selector)
        self._prefetched_batches: deque[tuple[list[ViewKey], Future[Tensor]]] = deque()
        self._feature_loader = ThreadPoolExecutor(1, "batches")
        self._build_models(class_count)

    def _build_models(self, class_count: int) -> None:
        self.student = build_detector(self.source, class_count)
        self.teacher = copy.deepcopy(self.student).requires_grad_(False)
        self.optimizer = Optimizer(self.student, self.recipe)
        self._target_cache = TargetCache(self.sampler, self.teacher, self.selector)
        self._teacher_parameters: list[Tensor] = list(self.teacher.parameters())
        self._student_parameters: list[Tensor] = list(self.student.parameters())
        self.class_names: dict[int, str] | None = None
        self._prefetched_batches.clear()

    def state_dict(self) -> dict[str, Any]:
        """Return the training state. Its keys are stored in checkpoints, so renaming one needs a migration."""
        return {
            "student": self.student.state_dict(),
            "teacher": self.teacher.state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "sam_refiner": self.sam_refiner.state_dict(),
            "iou_calibration": self.selector.state_dict(),
            "steps": self.steps,
            "query_count": self.query_count,
            **self._holdout.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.student.load_weights(state["student"])
        self.teacher.load_weights(state["teacher"])
        self.optimizer.load_state_dict(state["optimizer"])
        self.sam_refiner.load_state_dict(state["sam_refiner"])
        self.steps = state["steps"]
        self.query_count = state["query_count"]
        self.selector.load_state_dict(state["iou_calibration"])
        self._holdout.load_state_dict(state)
        self.rng.seed(f"{self.seed}/{self.steps}")
        torch.manual_seed(self.rng.getrandbits(32))

    def with_recipe(self, recipe: Recipe) -> "Trainer":
        """Return a trainer with the same state and the view sizes of `recipe`. No weight depends on those sizes."""
        source = ViewSource.from_projection(recipe, self.device, self.source.projection, self.source.cache.directory)
        trainer = Trainer(source, self.student.class_count, self.seed)
        trainer.load_state_dict(self.state_dict())
        trainer.sam_refiner.is_available = self.sam_refiner.is_available
        trainer.update_examples(list(self.sampler.examples.values()))
        return trainer

    def update_examples(
        self, changed: Sequence[Example], removed_ids: Sequence[int] = (), class_count: int = 0
    ) -> None:
        """Apply label changes, and grow the models to `class_count` classes while keeping their weights."""
        if class_count > self.student.class_count:
            state = self.state_dict()
            self._build_models(class_count)
            self.load_state_dict(state)
        self._holdout.hold_out_new_boxes(changed, self.is_burning_in)
        self.sampler.update(changed, removed_ids)
        self._target_cache.invalidate([*removed_ids, *(example.id for example in changed)])
        self._prefetched_batches.clear()
        self.query_count = compute_query_count(changed, self.recipe, self.query_count)

    def set_class_names(self, names: Mapping[int, str]) -> None:
        """Set the name of each class id. A class that is missing from `names` is retired and no longer detected."""
        if names == self.class_names:
            return
        self.class_names = dict(names)
        for model in (self.student, self.teacher):
            model.set_class_names(names)
            model.disable_classes([index for index in range(model.class_count) if index + 1 not in names])

    @property
    def is_burning_in(self) -> bool:
        return self.steps < self.recipe.burn_in_steps

    @property
    def predictor(self) -> Predictor:
        """A predictor for the teacher."""
        return Predictor(self.teacher, self.source, self.query_count)

    @property
    def ema_window(self) -> float:
        """In steps. It grows with the run, since a fixed window would keep a short run's teacher almost random."""
        if self.is_burning_in and not self.recipe.capabilities.uses_ema_during_burn_in:
            return 1  # Omni-DETR copies the student at the end of burn-in
        return min(self.recipe.ema_max_window, max(1, self.steps / 10))

    @property
    def is_finite(self) -> bool:
        """Whether all weights of the student and the teacher are finite."""
        norm = nn.utils.get_total_norm([*self._student_parameters, *self._teacher_parameters], foreach=True)
        return bool(norm.isfinite())

    def predict_pseudo_labels(self, examples: Sequence[Example]) -> list[PseudoLabel]:
        self.sam_refiner.update_schedule(self.steps, self.sampler.has_boxes)
        return self.predictor.predict_pseudo_labels(examples, self.selector)

    def step(self, lr_factor: float = 1.0, distributed: DistributedRunner | None = None) -> Tensor:
        """Train on one batch, and return its loss, still on the device."""
        world_size = distributed.world_size if distributed else 1
        if len(self._prefetched_batches) <= 1:
            self._prefetch_batches(world_size * math.ceil(self.batch_size.value / world_size), world_size)
        views, features_future = self._prefetched_batches.popleft()
        unused_features = [features_future.result()]
        if distributed:  # no retry: the other ranks could not restart the step with a smaller batch
            return distributed.step(self, views, unused_features[0], self._collate_targets(views), lr_factor)

        def train_with_batch_size(size: int) -> Tensor:
            # Augmentation modifies features in place, so a retry loads them again.
            features = unused_features.pop()[:size] if unused_features else self.source.get_features(views[:size])
            targets = self._collate_targets(views[:size])
            return self.train_on_batch(features, targets, lr_factor, partial(compute_loss, self.student))

        return self.batch_size.run_with_retry(train_with_batch_size)

    def train_on_batch(
        self, features: Tensor, targets: Targets, lr_factor: float, criterion: Callable[[Tensor, Targets, int], Tensor]
    ) -> Tensor:
        """Augment a batch, step the optimizer on `criterion(features, targets, query_count)`, and update the EMA."""
        features, targets = apply_strong_augmentation(self.source.to_device(features), targets, self.recipe, self.rng)
        loss = criterion(features, targets.to(self.device), self.query_count)
        decay_factor = lr_factor if self.recipe.decays_lr else 1
        self.optimizer.step(loss, self.recipe.learning_rate * decay_factor * compute_warm_up_factor(self.steps))
        self.steps += 1
        with torch.no_grad():
            # The weights are float32, since half precision would round these small updates to zero.
            foreach_lerp_(self._teacher_parameters, self._student_parameters, 1 / self.ema_window)
        return loss.detach()

    def _prefetch_batches(self, batch_size: int, world_size: int) -> None:
        """Sample several batches, so that the teacher labels them together and their features load in parallel."""
        sampler = self.sampler
        self.sam_refiner.update_schedule(self.steps, sampler.has_boxes)
        if sampler.calibration_ids and not self.is_burning_in:
            self._holdout.evaluate_teacher(TiledPredictor(self.teacher, self.source), self.query_count)
        batches = [sampler.sample_batch(batch_size, self.is_burning_in) for _ in range(PREFETCH_BATCH_COUNT)]
        min_ttl, max_ttl = self.recipe.target_ttl_steps
        ttl_steps = min(max_ttl, max(min_ttl, self.steps / 5))
        stale_examples = self._target_cache.find_stale(chain(*batches), self.steps - ttl_steps)
        self._target_cache.refresh(stale_examples, self.steps, self.query_count)
        for batch in batches:
            views = [sampler.sample_view(example) for example in batch]
            features_future = self._feature_loader.submit(self.source.get_features, views[::world_size])
            self._prefetched_batches.append((views, features_future))

    def _collate_targets(self, views: Sequence[ViewKey]) -> Targets:
        """Return the batched targets of `views`, in view coordinates."""
        scale, shift = stack_transforms([self.source.get_view(*view) for view in views])
        min_side = MIN_TILED_OBJECT_PIXELS / self.recipe.image_side if self.recipe.zoom > 1 else 0
        targets = Targets.collate([self._target_cache[example] for example, _ in views])
        return targets.transform(scale, shift, min_side)
