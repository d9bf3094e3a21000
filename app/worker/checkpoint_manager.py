"""Loads and saves the project's latest checkpoint, and recovers when it is corrupt."""

from contextlib import suppress
from dataclasses import asdict, dataclass

import torch

from app.worker.model_init import clear_pseudo_labels
from app.worker.status import StatusReporter
from db.metrics import curve
from db.store import Store
from detector import checkpoint
from detector.recipe import Recipe
from detector.training.trainer import Trainer


@dataclass(frozen=True)
class SessionState:
    """The part of a TrainingSession that is saved with the trainer. The field names are stored."""

    label_revision: int
    step_budget: int
    sizing_mark_count: int


class CheckpointManager:
    def __init__(self, store: Store, status: StatusReporter, device: torch.device) -> None:
        self._store = store
        self._status = status
        self._device = device
        self._path = store.latest_model
        self._expected_bytes = 0

    def load_checkpoint(self, recipe: Recipe, seed: int | None) -> tuple[Trainer | None, SessionState | None]:
        """Return the trainer and the session state that were saved for `recipe`, where they exist.

        If the checkpoint is corrupt, rename it and return a recovered trainer without a session state.
        """
        try:
            self._switch_recipe(recipe)
            if not self._path.exists():
                return None, None
            saved_trainer, notes = checkpoint.load_trainer(self._path, self._device, self._store.cache, seed)
        except checkpoint.CorruptCheckpointError:
            trainer = self._recover_trainer(recipe, seed or 0)
            # Renamed last, so that the next start recovers again if the recovery hit a read error.
            self._path.replace(self._path.with_suffix(".damaged"))  # a documented file name
            outcome = "resumed from the latest saved model" if trainer else "restarted from scratch"
            self._status.set_warning(f"The checkpoint was corrupt, so training {outcome}. No label was lost.")
            return trainer, None
        self._expected_bytes = self._path.stat().st_size
        return saved_trainer, SessionState(**notes)

    def save_checkpoint(self, trainer: Trainer, state: SessionState) -> None:
        checkpoint.save_checkpoint(trainer, self._path, asdict(state))
        self._expected_bytes = self._path.stat().st_size

    def repair_checkpoint(self, trainer: Trainer, state: SessionState) -> None:
        """Save again if the file's size has changed. An idle worker would otherwise never replace a corrupt file."""
        if self._path.exists() and self._path.stat().st_size != self._expected_bytes:
            self.save_checkpoint(trainer, state)
            self._status.set_warning("The checkpoint was corrupt, and has been written again. Nothing was lost.")

    def _switch_recipe(self, recipe: Recipe) -> None:
        """Make the checkpoint of `recipe` the latest. Another recipe's checkpoint is kept as recipe-NAME.pt."""
        with suppress(checkpoint.MissingCheckpointError):  # `exists()` would also be False after an I/O error
            current_name = checkpoint.read_recipe(self._path).name
            if current_name != recipe.name:
                self._path.replace(self._store.checkpoints / f"recipe-{current_name}.pt")
        inactive_path = self._store.checkpoints / f"recipe-{recipe.name}.pt"
        if inactive_path.exists() and not self._path.exists():
            clear_pseudo_labels(self._store)
            inactive_path.replace(self._path)

    def _recover_trainer(self, recipe: Recipe, seed: int) -> Trainer | None:
        """Return a trainer from the latest intact model of the accuracy curve. Only the optimizer state is lost."""
        store = self._store
        with store.read_transaction() as session:
            points = [point for point in curve.list_points(session) if point.recipe == recipe.name]
        for point in reversed(points):
            try:
                predictor = checkpoint.load_predictor(store.checkpoints / point.model_file, self._device, store.cache)
            except checkpoint.CorruptCheckpointError, checkpoint.MissingCheckpointError:
                continue
            trainer = Trainer(predictor.source, predictor.model.class_count, seed)
            for model in (trainer.student, trainer.teacher):
                model.load_weights(predictor.model.state_dict())
            trainer.steps = point.steps
            trainer.query_count = predictor.query_count
            return trainer
        return None
