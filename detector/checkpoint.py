"""Saving and loading models. A checkpoint is a saved model plus the state that resumes training."""

import io
import zipfile
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from detector.checkpoint_migration import migrate_content
from detector.data.errors import UserError
from detector.data.files import atomic_write
from detector.features.source import ViewSource
from detector.inference.predictor import Predictor
from detector.inference.sam_refiner import SamCalibration
from detector.model.factory import build_detector
from detector.recipe import Recipe
from detector.training.trainer import Trainer

FORMAT = 4


class CorruptCheckpointError(UserError):
    """The file was read completely and its content is corrupt. Only this error justifies discarding a checkpoint."""


class MissingCheckpointError(UserError):
    """The file does not exist."""


def _serialize_model(predictor: Predictor) -> dict[str, Any]:
    """Store every recipe field, so that the defaults of a later release cannot change what the weights mean."""
    return {
        "format": FORMAT,
        "recipe": asdict(predictor.source.recipe),
        "projection": predictor.source.projection,
        "class_count": predictor.model.class_count,
        "query_count": predictor.query_count,
        "teacher": predictor.model.state_dict(),
    }


def _write_content(content: dict[str, Any], path: Path) -> None:
    # Serialize in memory: when torch writes the file itself, its error does not mention a full disk.
    buffer = io.BytesIO()
    torch.save(content, buffer)
    try:
        with atomic_write(path) as temporary_path:
            temporary_path.write_bytes(buffer.getbuffer())
    except OSError as error:
        raise UserError(f"the model could not be saved: {error.strerror}") from error


def _diagnose_load_error(path: Path, load_error: Exception) -> UserError:
    """Distinguish corruption from I/O errors by rereading `path`: torch raises the same exception types for both."""
    try:
        file_bytes = path.read_bytes()
    except FileNotFoundError:
        return MissingCheckpointError(f"{path} is missing")
    except OSError as error:
        return UserError(f"{path} cannot be read: {error.strerror}")
    try:
        with zipfile.ZipFile(io.BytesIO(file_bytes)) as archive:
            is_intact = archive.testzip() is None
    except MemoryError:
        raise
    except Exception:  # corrupt headers raise many types
        is_intact = False
    if not is_intact:
        return CorruptCheckpointError(f"{path} is corrupt")
    return UserError(f"{path} is intact but could not be loaded: {load_error}".splitlines()[0])


def _read_content(path: Path, mmap: bool = False) -> dict[str, Any]:
    """Return the content of `path` in the current format. With `mmap`, tensors are read only when accessed."""
    try:
        content: dict[str, Any] = torch.load(path, map_location="cpu", weights_only=True, mmap=mmap)
    except Exception as error:
        raise _diagnose_load_error(path, error) from error
    if content["format"] > FORMAT:
        raise UserError(f"{path} was saved by a newer omnilabel; upgrade to open it")
    return migrate_content(content)


def _read_with_source(path: Path, device: torch.device, cache_directory: Path) -> tuple[dict[str, Any], ViewSource]:
    content = _read_content(path)
    recipe = Recipe(**content["recipe"])
    return content, ViewSource.from_projection(recipe, device, content["projection"], cache_directory)


def _build_predictor(content: dict[str, Any], source: ViewSource, keeps_features: bool) -> Predictor:
    with torch.random.fork_rng(devices=[]):  # initializing the weights must not advance a seeded run's generator
        model = build_detector(source, content["class_count"])
    model.load_state_dict(content["teacher"])
    return Predictor(model, source, content["query_count"], keeps_features)


def read_recipe(path: Path) -> Recipe:
    return Recipe(**_read_content(path, mmap=True)["recipe"])


def save_model(trainer: Trainer, path: Path) -> None:
    """Save the teacher without the training state."""
    _write_content(_serialize_model(trainer.predictor), path)


def save_checkpoint(trainer: Trainer, path: Path, notes: dict[str, int]) -> None:
    """Save the whole training state. `notes` is the caller's metadata, which `load_trainer` returns."""
    content = {**_serialize_model(trainer.predictor), **trainer.state_dict(), "seed": trainer.seed, "notes": notes}
    _write_content(content, path)


def save_mask_model(predictor: Predictor, mask_head: torch.nn.Module, path: Path) -> None:
    """Save both in one file, because a mask head works only with the detector that it was trained on."""
    _write_content({**_serialize_model(predictor), "mask_head": mask_head.state_dict()}, path)


def load_mask_model(
    path: Path, device: torch.device, cache_directory: Path
) -> tuple[Predictor, dict[str, torch.Tensor]]:
    """Return the detector and the state dict of its mask head."""
    content, source = _read_with_source(path, device, cache_directory)
    return _build_predictor(content, source, keeps_features=False), content["mask_head"]


def load_predictor(path: Path, device: torch.device, cache_directory: Path, keeps_features: bool = True) -> Predictor:
    """Load the teacher of a saved model or a checkpoint."""
    content, source = _read_with_source(path, device, cache_directory)
    return _build_predictor(content, source, keeps_features)


def load_click_model(
    path: Path, device: torch.device, cache_directory: Path
) -> tuple[Predictor, SamCalibration] | None:
    """Load a checkpoint for boxing clicks. Return None if its network has no click queries or is still in burn-in."""
    if not read_recipe(path).capabilities.has_click_queries:
        return None
    content, source = _read_with_source(path, device, cache_directory)
    if content["steps"] < source.recipe.burn_in_steps:
        return None
    calibration = SamCalibration(**content["sam_refiner"]["calibration"])
    return _build_predictor(content, source, keeps_features=False), calibration


def load_source_checkpoint(
    path: Path, device: torch.device, cache_directory: Path
) -> tuple[ViewSource, dict[str, torch.Tensor], int]:
    """Return the view source, teacher weights and class count that initialize a model for another project."""
    content, source = _read_with_source(path, device, cache_directory)
    return source, content["teacher"], content["class_count"]


def load_trainer(
    path: Path, device: torch.device, cache_directory: Path, seed: int | None
) -> tuple[Trainer, dict[str, int]]:
    """Return the trainer and the `notes` of a checkpoint. If `seed` is None, use the stored seed."""
    content, source = _read_with_source(path, device, cache_directory)
    trainer = Trainer(source, content["class_count"], content["seed"] if seed is None else seed)
    trainer.load_state_dict(content)
    return trainer, content["notes"]
