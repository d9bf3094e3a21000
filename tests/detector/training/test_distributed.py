"""The test starts two ranks with torchrun, and this file is also their entry point."""

import os
import subprocess
import sys
from pathlib import Path
from statistics import fmean

import torch

from detector.data import synthetic
from detector.features.source import ViewSource
from detector.training import distributed
from detector.training.trainer import Trainer
from tests.helpers.portable import TWO_RANKS

STEP_COUNT = 60


def train_and_average_losses(trainer, context=None):
    """Return the mean loss of the first 10 steps and that of the last 30."""
    losses = [float(trainer.step(distributed=context)) for _ in range(STEP_COUNT)]
    return fmean(losses[:10]), fmean(losses[-30:])


def test_two_ranks_match_single_rank_loss_and_stay_synchronized(trainer, source, mixture, tmp_path):
    inputs_file = tmp_path / "inputs.pt"
    torch.save((source.recipe, source.projection, source.cache.directory, mixture), inputs_file)
    environment = {
        **os.environ,
        "PYTHONPATH": os.pathsep.join([str(Path(__file__).parents[3]), *sys.path]),
        "CUDA_VISIBLE_DEVICES": "",  # both ranks train on the CPU
    }
    command = [*TWO_RANKS, sys.executable, "-P", __file__, inputs_file]
    output = subprocess.check_output(command, text=True, env=environment)
    assert "All 2 ranks ended with identical weights" in output
    assert "diverged 1 times" in output

    trainer.sam_refiner.is_available = False
    initial_loss, final_loss = train_and_average_losses(trainer)
    distributed_final_loss = float(output.split()[0])
    assert abs(distributed_final_loss - final_loss) < 0.3 * (initial_loss - final_loss)


def run_rank_zero(context):
    recipe, projection, cache_directory, examples = torch.load(sys.argv[1], weights_only=False)
    source = ViewSource.from_projection(recipe, torch.device("cpu"), projection, cache_directory)
    trainer = Trainer(source, len(synthetic.CLASSES), seed=0)
    trainer.sam_refiner.is_available = False
    trainer.update_examples(examples)
    _, final_loss = train_and_average_losses(trainer, context)
    print(final_loss)

    # Adding a class and retiring one must keep the ranks identical.
    trainer.update_examples([], class_count=4)
    trainer.step(distributed=context)
    trainer.set_class_names({1: "ball", 2: "brick", 4: "new"})
    trainer.step(distributed=context)
    print(context.describe_consistency())

    # A divergence must be counted once, because the next step repairs it.
    next(trainer.student.parameters()).data += 1e-3
    context.describe_consistency()
    trainer.step(distributed=context)
    print(context.describe_consistency())


if __name__ == "__main__":
    if int(os.environ["RANK"]):
        distributed.run_follower()
    else:
        with distributed.init_distributed() as rank_zero_context:
            run_rank_zero(rank_zero_context)
