"""Commands that need the detector. Each imports it when it runs, so that the other commands start quickly."""

import os
import time
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from app.cli.output import format_accuracy, print_line, print_lines, show_progress
from app.cli.parameters import ProjectArgument, VerboseOption
from app.processes.logs import configure_logging
from app.project.backup import set_source_checkpoint
from app.project.status import get_accuracy
from app.simulation.config import Mixture, SimulationConfig
from db.store import Store
from detector.data.errors import UserError
from detector.data.recipes import PRELABEL_MIN_SCORE

MAX_MINUTES = 1_000_000

MinScoreOption = Annotated[float, Option("--min-score", ge=0, le=1, description="Exclude boxes with a lower score.")]

commands = typer.Typer()


@commands.command("train")
def train_model(
    project: ProjectArgument,
    minutes: Annotated[
        float, Option("--minutes", description="Total wall time, including the final pseudo-labelling.")
    ],
    seed: Annotated[
        int | None, Option("--seed", ge=0, le=2**32, description="Default: the checkpoint's, or 0.")
    ] = None,
    recipe_name: Annotated[
        str | None, Option("--recipe", description="The model and schedule. Default: the project's current recipe.")
    ] = None,
    verbose: VerboseOption = False,
) -> None:
    """Train in the foreground, resuming from the project's checkpoint."""
    from app.worker.status import start_worker_status

    configure_logging("train", project, verbose)
    _run_follower_on_other_ranks()
    start_time = time.monotonic()
    deadline = _compute_deadline(minutes)
    store = Store(project)
    with start_worker_status(store) as status, show_progress() as progress:
        from app.operations.train import train_for_duration

        def report_progress() -> None:
            progress(status.state.message, round(time.monotonic() - start_time), round(60 * minutes))

        lines = train_for_duration(store, status, deadline, recipe_name, seed, report_progress)
    with store.read_transaction() as session:
        print_lines([*lines, *format_accuracy(get_accuracy(session))])


@commands.command("worker")
def start_worker(project: ProjectArgument, verbose: VerboseOption = False) -> None:
    """Train continuously, as the app does, on this machine or another. Start the app with --no-training."""
    configure_logging("worker", project, verbose)
    _run_follower_on_other_ranks()
    store = Store(project)
    from app.operations.train import run_worker

    run_worker(store, print_line)


@commands.command("predict")
def predict_images(
    project: ProjectArgument,
    image_directory: Annotated[
        Path, Argument(metavar="IMAGE_DIR", exists=True, file_okay=False, description="A directory of images.")
    ],
    output_path: Annotated[Path, Option("--out", dir_okay=False, description="The COCO file to write.")],
    min_score: MinScoreOption = 0.3,
    is_panoptic: Annotated[
        bool, Option("--panoptic", description="Write COCO panoptic: the --out file, and a directory beside it.")
    ] = False,
) -> None:
    """Detect objects in new images with the project's model."""
    store = Store(project)
    with show_progress() as progress:
        from app.operations.predict import predict_directory

        report = predict_directory(store, image_directory, output_path, min_score, is_panoptic, progress)
    print_lines(report.format_lines())


@commands.command("prelabel")
def prelabel_project(
    project: ProjectArgument,
    model_name: Annotated[
        str, Argument(metavar="MODEL", description="A detection checkpoint on Hugging Face, or its local directory.")
    ],
    min_score: MinScoreOption = PRELABEL_MIN_SCORE,
) -> None:
    """Pseudo-label the unlabelled images with another model."""
    store = Store(project)
    with show_progress() as progress:
        from app.operations.predict import prelabel_images

        report = prelabel_images(store, model_name, min_score, progress)
    print_lines(report.format_lines())


@commands.command("masks")
def generate_masks(project: ProjectArgument) -> None:
    """Generate a SAM 2 mask for every box that has none."""
    store = Store(project)
    with show_progress() as progress:
        from app.operations.masks import generate_all_masks

        lines = generate_all_masks(store, progress)
    print_lines(lines)


@commands.command("train-masks")
def train_masks(
    project: ProjectArgument, minutes: Annotated[float, Option("--minutes", description="Wall time.")]
) -> None:
    """Train a mask head on the latest model, so that predictions include masks."""
    store = Store(project)
    deadline = _compute_deadline(minutes)
    with show_progress() as progress:
        from app.operations.masks import train_mask_head

        lines = train_mask_head(store, deadline, progress)
    print_lines(lines)


@commands.command("export-model")
def export_onnx_model(
    project: ProjectArgument,
    output_path: Annotated[Path, Argument(metavar="OUT", dir_okay=False, description="The .onnx file to write.")],
) -> None:
    """Write the latest model, with its backbone and class names, as ONNX."""
    store = Store(project)
    store.require_model()
    with show_progress() as progress:
        progress("Converting the model", 0, 1)
        from app.operations.predict import export_model

        lines = export_model(store, output_path)
    print_lines(lines)


@commands.command("start-from")
def set_source_project(
    project: Annotated[
        Path, Argument(metavar="PROJECT", description="A project without a model; it is created if it does not exist.")
    ],
    source_project: Annotated[Path, Argument(metavar="OTHER", description="A project with a model.")],
) -> None:
    """Start training from another project's model."""
    source_store = Store(source_project)
    print_lines(set_source_checkpoint(Store(project, create=True), source_store).format_lines())


@commands.command("simulate")
def simulate_mixtures(
    project: Annotated[
        Path,
        Argument(metavar="PROJECT", description="A project with boxed images. Its labels and model are not changed."),
    ],
    mixture_texts: Annotated[
        list[str],
        Argument(
            metavar="MIXTURES",
            description="Like boxes=10,points=rest or queue=90m. The other kinds are counts, tags and unlabelled.",
        ),
    ],
    output_directory: Annotated[
        Path, Option("--out", file_okay=False, description="The directory for the table and plot.")
    ],
    steps: Annotated[int, Option("--steps", ge=1, description="Training steps per run.")] = 1500,
    seed_count: Annotated[
        int, Option("--seeds", ge=1, description="Runs per mixture, each on another image sample.")
    ] = 1,
    holdout_count: Annotated[
        int,
        Option("--holdout", ge=0, description="Evaluate on this many training images, not the validation set."),
    ] = 0,
    has_uniform_clicks: Annotated[bool, Option("--careless", description="Clicks fall anywhere in the box.")] = False,
    recipe_name: Annotated[str, Option("--recipe", description="The model and schedule.")] = "default",
    overrides: Annotated[
        list[str] | None, Option("--set", description="Override a recipe setting: threshold=0.6.")
    ] = None,
) -> None:
    """Replay a boxed project with other mixtures of label kinds, and plot mAP@[.5:.95] against labelling time."""
    _run_follower_on_other_ranks()
    store = Store(project)
    mixtures = [Mixture.parse(text) for text in mixture_texts]
    config = SimulationConfig(recipe_name, overrides or [], steps, seed_count, holdout_count, has_uniform_clicks)
    with show_progress() as progress:
        from app.operations.train import run_simulations

        print_lines(run_simulations(store, mixtures, config, output_directory, progress))


@commands.command("doctor")
def check_installation() -> None:
    """Check the device, the attention kernel and the weights, and explain how to fix any problem."""
    from app.operations.doctor import run_checks

    if not run_checks(print_line):
        raise typer.Exit(1)


@commands.command("weights")
def download_weights(
    output_directory: Annotated[
        Path, Argument(metavar="DIRECTORY", file_okay=False, description="The output directory.")
    ],
) -> None:
    """Save the pretrained weights in a directory, for an offline machine."""
    from app.operations.doctor import save_weights

    print_line(save_weights(output_directory.resolve()))


def _compute_deadline(minutes: float) -> float:
    if not 0 < minutes < MAX_MINUTES:
        raise UserError(f"--minutes must be above 0 and below {MAX_MINUTES:,}, got {minutes:g}")
    return time.monotonic() + 60 * minutes


def _run_follower_on_other_ranks() -> None:
    """Under torchrun, on every rank but 0, execute the commands of rank 0 and then exit."""
    if "TORCHELASTIC_RUN_ID" in os.environ and int(os.environ["RANK"]):
        from app.operations.train import run_follower

        run_follower()
        raise typer.Exit
