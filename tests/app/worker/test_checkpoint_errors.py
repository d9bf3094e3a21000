"""Only a checkpoint whose content is corrupt is renamed."""

import errno
import os
from dataclasses import asdict
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch

from app.worker.checkpoint_manager import CheckpointManager
from app.worker.training_session import TrainingSession
from detector import checkpoint
from detector.data.errors import UserError
from detector.recipe import Recipe

IO_ERROR = OSError(errno.EIO, os.strerror(errno.EIO))


@pytest.fixture
def checkpoint_path(store):
    store.checkpoints.mkdir()
    content = {"format": checkpoint.FORMAT, "recipe": asdict(Recipe()), "teacher": torch.zeros(30_000)}
    torch.save(content, store.latest_model)
    return store.latest_model


@pytest.mark.parametrize("error", [IO_ERROR, RuntimeError("unable to mmap: Cannot allocate memory")])
@pytest.mark.parametrize("is_persistent", [False, True])
def test_read_error_does_not_rename_intact_checkpoint(store, checkpoint_path, monkeypatch, error, is_persistent):
    monkeypatch.setattr(torch, "load", Mock(side_effect=error))
    if is_persistent:
        monkeypatch.setattr(Path, "read_bytes", Mock(side_effect=IO_ERROR))
    with pytest.raises(UserError, match="cannot be read: Input/output" if is_persistent else "is intact"):
        TrainingSession(store, Mock(), Recipe())
    assert list(store.checkpoints.iterdir()) == [checkpoint_path]


@pytest.mark.parametrize(
    "corrupt_content",
    [
        lambda content: b"",
        lambda content: content[:30_000],  # torch reports truncation as an OSError
        lambda content: content.replace(b"recipe", b"\xff" * 6, 1),
    ],
)
def test_corrupt_checkpoint_is_renamed(store, checkpoint_path, corrupt_content):
    checkpoint_path.write_bytes(corrupt_content(checkpoint_path.read_bytes()))
    assert not TrainingSession(store, Mock(), Recipe()).has_model
    assert list(store.checkpoints.iterdir()) == [checkpoint_path.with_suffix(".damaged")]


def test_read_error_during_recovery_keeps_checkpoint_for_next_attempt(store, checkpoint_path, monkeypatch):
    os.truncate(checkpoint_path, 1000)
    monkeypatch.setattr(CheckpointManager, "_recover_trainer", Mock(side_effect=UserError("cannot be read")))
    with pytest.raises(UserError, match="cannot be read"):
        TrainingSession(store, Mock(), Recipe())
    assert checkpoint_path.exists()
