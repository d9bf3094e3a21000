"""A click predictor that follows the checkpoint which the worker keeps overwriting."""

from pathlib import Path

import torch

from detector import checkpoint
from detector.inference.click_predictor import ClickPredictor
from detector.inference.predictor import Predictor


class ReloadingClickPredictor(ClickPredictor):
    def __init__(self, device: torch.device, checkpoint_file: Path, cache_directory: Path) -> None:
        super().__init__(device, cache_directory)
        self._device = device
        self._checkpoint_file = checkpoint_file
        self._cache_directory = cache_directory
        self._checkpoint_mtime = 0.0
        # Loaded on demand while the checkpoint has no usable click model.
        self._fallback_predictor: Predictor | None = None
        self._fallback_mtime = 0.0

    def reload_checkpoint(self) -> None:
        """Load the click model if the checkpoint file has changed."""
        if not self._checkpoint_file.exists():
            return
        mtime = self._checkpoint_file.stat().st_mtime
        if mtime != self._checkpoint_mtime:
            self._checkpoint_mtime = mtime
            self.click_model = checkpoint.load_click_model(self._checkpoint_file, self._device, self._cache_directory)

    def get_latest_predictor(self) -> Predictor:
        """Return the latest teacher, even during burn-in or without a click query."""
        self.reload_checkpoint()
        if self.click_model:
            predictor, _ = self.click_model
            return predictor
        if self._fallback_predictor is None or self._fallback_mtime != self._checkpoint_mtime:
            self._fallback_predictor = checkpoint.load_predictor(
                self._checkpoint_file, self._device, self._cache_directory, False
            )
            self._fallback_mtime = self._checkpoint_mtime
        return self._fallback_predictor
