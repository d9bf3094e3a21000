"""Data-parallel training with DistributedDataParallel.

Only rank 0 opens the project. It samples each batch, pseudo-labels it with the teacher, and broadcasts it as a command.
Every rank then trains on its shard. The other ranks are called followers.
"""

import hashlib
import io
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from enum import Enum, auto
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from detector.data.errors import UserError
from detector.device import disable_malloc_trim, select_device
from detector.features.source import UnreadableExampleError, ViewKey, ViewSource
from detector.model.base import Detector
from detector.recipe import Recipe
from detector.training.losses.criterion import compute_loss
from detector.training.targets import Targets
from detector.training.trainer import Trainer

COMMAND_TIMEOUT = timedelta(days=365)  # followers block for as long as rank 0 is idle
CONSISTENCY_CHECK_STEPS = 500


@dataclass(frozen=True)
class _LoadState:
    is_new_model: bool  # followers must rebuild their trainer, not only load its state
    recipe: Recipe
    projection: Tensor
    cache_directory: Path
    class_count: int
    seed: int
    serialized_state: bytes


@dataclass(frozen=True)
class _TrainBatch:
    views: Sequence[ViewKey]
    targets: Targets
    query_count: int
    lr_factor: float


class _Signal(Enum):
    CHECK_CONSISTENCY = auto()
    STOP = auto()


type _Command = _LoadState | _TrainBatch | _Signal


class _Criterion(nn.Module):
    """The whole loss as a module. DistributedDataParallel must wrap it, since some losses call the model's layers."""

    def __init__(self, student: Detector) -> None:
        super().__init__()
        self.student = student

    def forward(self, features: Tensor, targets: Targets, query_count: int) -> Tensor:
        return compute_loss(self.student, features, targets, query_count)


class DistributedContext:
    """One rank's process groups and state. On rank 0 it is the `DistributedRunner` of `Trainer.step`."""

    def __init__(self) -> None:
        self.device = select_device()
        if self.device.type == "cuda":
            torch.cuda.set_device(self.device)
        dist.init_process_group("nccl" if self.device.type == "cuda" else "gloo")
        self.rank = dist.get_rank()
        self.world_size = dist.get_world_size()
        self._command_group: Any = dist.new_group(backend="gloo", timeout=COMMAND_TIMEOUT)
        self._trainer: Trainer | None = None
        # The student and its class names as rank 0 last broadcast them.
        self._synced_student: Detector | None = None
        self._synced_class_names: dict[int, str] | None = None
        self._divergence_count = 0

    # Rank 0

    def step(
        self, trainer: Trainer, views: Sequence[ViewKey], features: Tensor, targets: Targets, lr_factor: float
    ) -> Tensor:
        """Train all ranks on `views` and their `targets`. `features` are those of rank 0's shard."""
        if trainer is not self._trainer or trainer.steps % CONSISTENCY_CHECK_STEPS == 0:
            self._check_consistency()
        if not self._is_synced(trainer):
            self._broadcast_state(trainer)
        batch = _TrainBatch(views, targets, trainer.query_count, lr_factor)
        self._send_command(batch)
        unreadable_index = self._reduce_unreadable_index(None)
        if unreadable_index is not None:
            example, _ = views[unreadable_index]
            raise UnreadableExampleError(
                example, UserError(f"rank {unreadable_index % self.world_size} cannot read the image")
            )
        return self._train_on_shard(trainer, batch, features)

    def describe_consistency(self) -> str:
        """Compare the weights of all ranks, and return a sentence about the result over the whole run."""
        self._check_consistency()
        if self._divergence_count:
            return (
                f"The weights of the {self.world_size} ranks diverged {self._divergence_count} times;"
                " rank 0's were kept."
            )
        return f"All {self.world_size} ranks ended with identical weights."

    def stop_followers(self) -> None:
        self._send_command(_Signal.STOP)

    def _send_command(self, command: _Command) -> None:
        dist.broadcast_object_list([command], 0, self._command_group)

    def _is_synced(self, trainer: Trainer) -> bool:
        return trainer.student is self._synced_student and trainer.class_names == self._synced_class_names

    def _broadcast_state(self, trainer: Trainer) -> None:
        buffer = io.BytesIO()
        torch.save(trainer.state_dict(), buffer)
        command = _LoadState(
            is_new_model=trainer.student is not self._synced_student,
            recipe=trainer.source.recipe,
            projection=trainer.source.projection,
            cache_directory=trainer.source.cache.directory,
            class_count=trainer.student.class_count,
            seed=trainer.seed,
            serialized_state=buffer.getvalue(),
        )
        self._send_command(command)
        self._synced_student = trainer.student
        self._synced_class_names = trainer.class_names
        if command.is_new_model:
            self._set_trainer(trainer)

    def _check_consistency(self) -> None:
        """Detect weights that differ between ranks, as they may when different hardware rounds differently."""
        if self._trainer and self._is_synced(self._trainer):
            self._send_command(_Signal.CHECK_CONSISTENCY)
            if len(self._gather_weight_digests()) > 1:
                self._divergence_count += 1
                self._synced_class_names = None  # so that the next step broadcasts rank 0's state

    # Followers

    def run_follower(self) -> None:
        """Execute rank 0's commands until it stops."""
        while (command := self._receive_command()) is not _Signal.STOP:
            if isinstance(command, _LoadState):
                self._load_state(command)
            elif isinstance(command, _TrainBatch):
                self._load_and_train_shard(command)
            else:
                self._gather_weight_digests()

    def _receive_command(self) -> _Command:
        received: list[Any] = [None]
        dist.broadcast_object_list(received, 0, self._command_group)
        return received[0]

    def _load_state(self, command: _LoadState) -> None:
        trainer = self._trainer
        if command.is_new_model or not trainer:
            source = ViewSource.from_projection(
                command.recipe, self.device, command.projection, command.cache_directory
            )
            trainer = Trainer(source, command.class_count, command.seed + 1000 * self.rank)
            self._set_trainer(trainer)
        trainer.load_state_dict(torch.load(io.BytesIO(command.serialized_state), "cpu", weights_only=True))

    def _load_and_train_shard(self, batch: _TrainBatch) -> None:
        assert self._trainer
        try:
            # Only rank 0 writes to the cache, so that its size limit holds.
            features = self._trainer.source.get_features(batch.views[self.rank :: self.world_size], keep=False)
        except UnreadableExampleError as error:
            shard_indices = range(self.rank, len(batch.views), self.world_size)
            self._reduce_unreadable_index(next(i for i in shard_indices if batch.views[i][0] is error.example))
            return
        if self._reduce_unreadable_index(None) is None:
            self._trainer.query_count = batch.query_count
            self._train_on_shard(self._trainer, batch, features)

    # All ranks

    def _set_trainer(self, trainer: Trainer) -> None:
        # A batch without objects, or without some label kind, leaves some parameters unused.
        self._criterion = DistributedDataParallel(_Criterion(trainer.student), find_unused_parameters=True)
        self._trainer = trainer

    def _reduce_unreadable_index(self, local_index: int | None) -> int | None:
        """Return the batch index of an image that any rank cannot read, in which case all ranks skip the batch."""
        index = torch.tensor(-1 if local_index is None else local_index)
        dist.all_reduce(index, dist.ReduceOp.MAX, self._command_group)
        return None if index < 0 else int(index)

    def _train_on_shard(self, trainer: Trainer, batch: _TrainBatch, features: Tensor) -> Tensor:
        targets = batch.targets[self.rank :: self.world_size]
        # Each rank's loss is a mean over its objects. With this weight, the mean over ranks is that over all objects.
        weight = self.world_size * max(1, float(targets.weights.sum())) / max(1, float(batch.targets.weights.sum()))
        return trainer.train_on_batch(
            features, targets, batch.lr_factor, lambda *inputs: weight * self._criterion(*inputs)
        )

    def _gather_weight_digests(self) -> set[str | None]:
        """Return the distinct digests of all ranks' student and teacher weights."""
        assert self._trainer
        digest = hashlib.sha256()
        for parameter in (*self._trainer.student.parameters(), *self._trainer.teacher.parameters()):
            digest.update(parameter.detach().cpu().numpy().tobytes())
        digests: list[str | None] = [None] * self.world_size
        dist.all_gather_object(digests, digest.hexdigest(), self._command_group)
        return set(digests)


@contextmanager
def init_distributed() -> Iterator[DistributedContext | None]:
    """On rank 0, yield its context if torchrun has started several ranks, and otherwise None."""
    if not dist.is_torchelastic_launched() or int(os.environ["WORLD_SIZE"]) == 1:
        yield None
        return
    context = DistributedContext()
    yield context
    context.stop_followers()  # skipped after an exception: torchrun then terminates them
    dist.destroy_process_group()


def run_follower() -> None:
    """Run the main loop of a rank other than 0."""
    disable_malloc_trim()
    DistributedContext().run_follower()
    dist.destroy_process_group()
