"""Training from the command line: continuously, for a fixed time, or in a simulation."""

import logging
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from app.common.progress import ProgressCallback
from app.common.report import format_count
from app.project.status import describe_unreadable_images
from app.simulation.config import Mixture, SimulationConfig
from app.worker.scheduler import serve_selected_recipe
from app.worker.status import StatusReporter, WorkerLockedError, describe_error, start_worker_status
from app.worker.timed_training import train_until
from app.worker.training_session import TrainingSession
from db import settings
from db.store import Store
from detector.data.errors import UserError
from detector.recipe import get_recipe
from detector.training.distributed import init_distributed, run_follower

__all__ = ["run_follower", "run_simulations", "run_worker", "train_for_duration"]

RETRY_DELAY_SECONDS = 15

logger = logging.getLogger(__name__)


def run_worker(store: Store, print_line: Callable[[str], None]) -> None:
    """Train continuously. Retry after errors such as a lost database or a full disk, unless torchrun restarts it."""
    with init_distributed() as distributed:
        has_started = False
        while True:
            try:
                with start_worker_status(store, print_line) as status:
                    has_started = True
                    serve_selected_recipe(store, status, distributed)
            except (UserError, OSError) as error:
                if distributed or (isinstance(error, WorkerLockedError) and not has_started):
                    raise
                logger.exception("Training failed")
                print_line(f"Retrying in {RETRY_DELAY_SECONDS} seconds: {describe_error(error)}.")
                time.sleep(RETRY_DELAY_SECONDS)


def train_for_duration(
    store: Store,
    status: StatusReporter,
    deadline: float,
    recipe_name: str | None,
    seed: int | None,
    on_progress: Callable[[], None],
) -> list[str]:
    """Select `recipe_name` for the project, if given, and train until `deadline`. Return the lines to report."""
    with store.write_transaction() as session:
        model_settings = settings.read_setting(session, settings.ModelSettings)
        recipe = get_recipe(recipe_name or model_settings.recipe)
        settings.write_setting(session, model_settings.model_copy(update={"recipe": recipe.name}))

    with init_distributed() as distributed:
        training_session = TrainingSession(store, status, recipe, seed, distributed)
        training_session.set_up_model()
        initial_steps = training_session.steps
        missing_count = train_until(store, status, training_session, deadline, on_progress)
        state = status.state
        step_count = format_count(training_session.steps - initial_steps, "step")
        lines = [f"Trained {step_count} on {state.device}; attention: {state.kernel}."]
        if distributed:
            lines.append(distributed.describe_consistency())

    if missing_count:
        lines.append(f"{format_count(missing_count, 'image')} got no pseudo-labels in time; train again to continue.")
    with store.read_transaction() as session:
        lines += describe_unreadable_images(session)
    if state.warning:
        lines.append(state.warning)
    return lines


def run_simulations(
    store: Store, mixtures: list[Mixture], config: SimulationConfig, output_directory: Path, progress: ProgressCallback
) -> Iterator[str]:
    """Yield a summary line after each mixture. The output files are rewritten each time, in case of an interrupt."""
    from app.simulation import runner  # matplotlib is slow to import

    with init_distributed() as distributed:
        recipe = get_recipe(config.recipe).with_overrides(config.overrides)
        simulator = runner.Simulator(store, recipe, config, distributed)
        for mixture in mixtures:  # validate all of them before the first long run
            mixture.assign_kinds(len(simulator.examples), lambda *_: 0)
        results = {}
        for mixture in mixtures:
            results[mixture] = [simulator.run(mixture, seed, progress) for seed in range(config.seed_count)]
            runner.write_results(results, config.steps, output_directory.resolve())
            yield runner.format_summary(mixture, results[mixture])
        if distributed:
            yield distributed.describe_consistency()
    yield f"Wrote simulation.csv and simulation.png to {output_directory}."
