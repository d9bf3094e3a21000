"""Keeps a trainer synchronized with a project's labels and classes."""

import copy
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace

import torch

from app.worker import model_init, model_setup
from app.worker.checkpoint_manager import CheckpointManager, SessionState
from app.worker.rollback import roll_back_on_nan
from app.worker.status import StatusReporter
from app.worker.step_budget import StepBudget
from app.worker.step_runner import StepRunner
from app.worker.unreadable_images import UnreadableImageRetrier, catch_unreadable_images
from app.worker.working_set import MAX_UNLABELLED_IMAGES, SAMPLES_PER_ROTATION, ChangeSet, Group, WorkingSet
from db.catalog import classes
from db.catalog.counters import ImageCounts
from db.enums import ImageState
from db.labelling import labels
from db.store import Store
from detector.device import disable_malloc_trim, select_device
from detector.features.segmenter import Segmenter
from detector.features.source import PROJECTION_IMAGES, ViewSource
from detector.recipe import Recipe
from detector.training.auto_size import adapt_recipe
from detector.training.distributed import DistributedContext
from detector.training.trainer import Trainer


class TrainingSession:
    def __init__(
        self,
        store: Store,
        status: StatusReporter,
        recipe: Recipe,
        seed: int | None = None,
        distributed: DistributedContext | None = None,
    ) -> None:
        self.recipe = recipe
        self.device = select_device()
        self.step_budget = StepBudget(recipe.step_multiplier)
        self.label_revision = 0  # the latest that the trainer has received
        self.labelled_count = 0  # labelled training images in the whole project
        self.sizing_mark_count = 0  # the number of marks when the recipe's sizes were last adapted
        self._store = store
        self._status = status
        self._seed = seed
        self._distributed = distributed
        self._checkpoints = CheckpointManager(store, status, self.device)
        self._step_runner = StepRunner(self.step_budget, distributed)
        self._retrier = UnreadableImageRetrier(store)
        self._last_rotation_step = 0
        self._class_count = 0
        disable_malloc_trim()
        self._load_checkpoint()
        self._has_segmenter = bool(self.recipe.segmenter)

    @property
    def steps(self) -> int:
        return self._trainer.steps if self._trainer else 0

    @property
    def trainer(self) -> Trainer:
        assert self._trainer, "the trainer is created by sync_labels, once no labels are missing"
        return self._trainer

    @property
    def has_model(self) -> bool:
        """True if the model can predict, because it has been trained here or is pretrained."""
        return self._trainer is not None and (self.steps > 0 or self._can_use_pretrained_model)

    @property
    def seconds_per_image(self) -> float:
        return self._step_runner.seconds_per_image

    @property
    def _can_use_pretrained_model(self) -> bool:
        return self.recipe.capabilities.is_pretrained and bool(self._class_count and self._working_set.examples)

    def set_up_model(self) -> None:
        """Download and load everything that does not depend on labels."""
        self._has_segmenter = model_setup.download_weights(self.recipe, self._status)
        model_setup.load_kernel_and_backbone(self.recipe, self.device, self._distributed, self._status)

    def describe_missing_labels(self) -> str | None:
        """Return what the user must add before training can start, or None."""
        if not self._class_count:
            return "add images and name the classes"
        if self._working_set.has_localized_object(self._has_segmenter, requires_class=self._class_count > 1):
            return None
        action = "box or click" if self._has_segmenter else "box"
        return f"{action} the objects in at least one image that is not for validation"

    def sync_labels(self) -> None:
        """Apply the project's new labels and classes, and create the trainer as soon as there are enough."""
        self._retrier.retry_batch()
        with self._store.read_transaction() as session:
            changes = self._working_set.apply_changes(session, self.label_revision)
            self.label_revision = labels.get_latest_revision(session)
            class_count = classes.get_max_id(session)
            class_names = classes.get_names(session)
            counts = ImageCounts.from_session(session)
        self.labelled_count = counts.count(state=(ImageState.FINISHED, ImageState.UNFINISHED), is_validation=False)
        boxed_count, weak_count = changes.new_label_counts[Group.BOXED], changes.new_label_counts[Group.WEAK]
        self.step_budget.add_labels(boxed_count, weak_count, changes.new_object_count, self.labelled_count)
        has_changes = bool(changes.changed or changes.removed) or class_count != self._class_count
        self._class_count = class_count
        if self._trainer and has_changes:
            self._update_trainer(changes)
            with self.skip_unreadable_images():
                self._resize_if_due()
        while self._trainer is None and (self._can_use_pretrained_model or not self.describe_missing_labels()):
            with self.skip_unreadable_images():
                self._create_trainer()
        if self._trainer:
            self._trainer.set_class_names(class_names)

    def train_for(self, seconds: float, get_lr_factor: Callable[[], float]) -> None:
        """Train for about `seconds`. If the weights become NaN, roll back to the last checkpoint."""
        self._rotate_if_due()
        deadline = time.monotonic() + seconds
        losses = []
        with roll_back_on_nan(lambda: self.trainer.is_finite, self._roll_back):
            while time.monotonic() < deadline and not self.describe_missing_labels():
                with self.skip_unreadable_images():
                    loss = self._step_runner.run_iteration(self.trainer, get_lr_factor)
                    if loss is not None:
                        losses.append(loss)
            if losses and not torch.stack(losses).isfinite().all():
                self._status.set_warning(f"A batch near step {self.steps:,} had a loss of NaN, and was skipped.")
        self._status.update_status(steps=self.steps)

    def save_checkpoint(self) -> None:
        self._checkpoints.save_checkpoint(self.trainer, self._get_state())

    def repair_checkpoint(self) -> None:
        if self.has_model:
            self._checkpoints.repair_checkpoint(self.trainer, self._get_state())

    def skip_unreadable_images(self) -> AbstractContextManager[None]:
        """Return a context that exits on an unreadable image, and removes that image from training."""

        def remove_image(image_id: int) -> None:
            changes = ChangeSet()
            self._working_set.remove_image(image_id, changes)
            if self._trainer and changes.removed:
                self._update_trainer(changes)

        return catch_unreadable_images(self._store, remove_image)

    def get_refit_source(self) -> ViewSource:
        """Return the trainer's feature source for ablation runs, without the segmenter if that is unavailable."""
        source = copy.copy(self.trainer.source)
        if not self._has_segmenter:
            source.recipe = replace(source.recipe, segmenter="")
        return source

    def _get_state(self) -> SessionState:
        return SessionState(self.label_revision, self.step_budget.remaining, self.sizing_mark_count)

    def _load_checkpoint(self) -> None:
        """Replace the trainer with the saved one, and empty the working set for the next `sync_labels` to refill."""
        self._trainer: Trainer | None = None  # frees the previous trainer before the next is loaded
        max_unlabelled = MAX_UNLABELLED_IMAGES if self.recipe.learns_from_untouched else PROJECTION_IMAGES
        self._working_set = WorkingSet(self._store.directory, max_unlabelled)
        self._step_runner.has_missing_views = True
        self._class_count = 0
        self._trainer, state = self._checkpoints.load_checkpoint(self.recipe, self._seed)
        if state:
            self.label_revision = state.label_revision
            self.step_budget.remaining = state.step_budget
            self.sizing_mark_count = state.sizing_mark_count
        if self._trainer:
            self.recipe = self._trainer.recipe.with_sizes_of(self.recipe)
        self._status.update_status(steps=self.steps)

    def _roll_back(self) -> None:
        self._seed = self.trainer.seed + 1  # the same seed would repeat the batches that diverged
        self._load_checkpoint()
        self.sync_labels()
        self._status.set_warning(f"The weights became NaN, so training rolled back to step {self.steps:,}.")

    def _create_trainer(self) -> None:
        seed = self._seed or 0
        examples = self._working_set.examples
        if model_init.has_source_checkpoint(self._store, self.recipe):
            self._trainer = model_init.create_from_source_checkpoint(self._store, self.device, seed, self._adapt_sizes)
        else:
            self._trainer = model_init.create_from_scratch(
                self._store, self._adapt_sizes(), examples.values(), self._class_count, self.device, seed
            )
        self._update_trainer(ChangeSet(dict(examples)))
        model_init.clear_pseudo_labels(self._store)

    def _update_trainer(self, changes: ChangeSet) -> None:
        self.trainer.sam_refiner.is_available = self._has_segmenter
        self._step_runner.has_missing_views = True
        removed_ids = [image_id for image_id in changes.removed if image_id not in changes.changed]
        self.trainer.update_examples(list(changes.changed.values()), removed_ids, self._class_count)

    def _adapt_sizes(self, base_recipe: Recipe | None = None) -> Recipe:
        """Return the recipe with sizes adapted to the marks. `base_recipe` first replaces its other settings."""
        if base_recipe:
            self.recipe = base_recipe.with_sizes_of(self.recipe)
        segmenter = Segmenter(self.recipe, self.device, self._store.cache) if self._has_segmenter else None
        adapted_recipe = adapt_recipe(self.recipe, self._working_set.examples.values(), segmenter)
        self.sizing_mark_count = self._working_set.mark_count
        return adapted_recipe

    def _resize_if_due(self) -> None:
        """Adapt the sizes whenever the marks have doubled. New sizes keep the weights but invalidate the cache."""
        if self._working_set.mark_count < 2 * self.sizing_mark_count:
            return
        recipe = self._adapt_sizes()
        if recipe != self.trainer.recipe:
            self._trainer = self.trainer.with_recipe(recipe)
            self.step_budget.extend_for_new_sizes()

    def _rotate_if_due(self) -> None:
        """Rotate the working set after SAMPLES_PER_ROTATION samples, once all of its views are cached."""
        sample_count = (self.steps - self._last_rotation_step) * self.trainer.batch_size.value
        has_other_images = self.labelled_count > self._working_set.labelled_count or self.recipe.learns_from_untouched
        if not has_other_images or self._step_runner.has_missing_views or sample_count < SAMPLES_PER_ROTATION:
            return
        with self._store.read_transaction() as session:
            # Labels may use a class that the model lacks until the next `sync_labels`.
            has_new_class = classes.get_max_id(session) != self._class_count
            changes = ChangeSet() if has_new_class else self._working_set.rotate_images(session)
        self._last_rotation_step = self.steps
        if changes.changed:
            self._update_trainer(changes)
