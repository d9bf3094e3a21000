"""Commands that import, export and compare datasets."""

import sys
import tempfile
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from app.cli.output import print_line, print_lines, show_progress
from app.cli.parameters import NewProjectArgument, ProjectArgument
from app.common.report import format_count
from app.formats.importer.pipeline import ImportOptions, import_path
from app.formats.importer.undo import undo_import
from app.formats.readers.panoptic import compare_files
from db.enums import Split
from db.store import Store, is_project

commands = typer.Typer()


@commands.command("import")
def import_dataset(
    project: NewProjectArgument,
    path: Annotated[
        Path,
        Argument(metavar="PATH", exists=True, description="Images, a label file, a dataset directory or a zip file."),
    ],
    image_directory: Annotated[
        Path | None,
        Option("--images", exists=True, file_okay=False, description="The directory of the label file's images."),
    ] = None,
    split: Annotated[
        Split | None, Option("--split", description="Put all images in this split. Default: the dataset's splits.")
    ] = None,
    confirms_empty: Annotated[
        bool, Option("--empty", description="Treat an image without objects in the label files as confirmed empty.")
    ] = False,
    is_dry_run: Annotated[
        bool, Option("--dry-run", description="Report what would happen, and change nothing.")
    ] = False,
    may_replace: Annotated[
        bool, Option("--replace", description="Permit the import to replace existing boxes, clicks and tags.")
    ] = False,
    min_score: Annotated[
        float, Option("--min-score", ge=0, le=1, description="The minimum score of imported predictions.")
    ] = 0,
) -> None:
    """Add images or labels to a project. The format is detected."""
    with show_progress() as progress, tempfile.TemporaryDirectory() as temporary_directory:
        if is_dry_run and not is_project(project):
            project = Path(temporary_directory)
        store = Store(project, create=True)
        options = ImportOptions(
            image_directory,
            split,
            confirms_empty,
            is_dry_run,
            progress=progress,
            max_replaced=sys.maxsize if may_replace else 0,
            min_score=min_score,
        )
        report = import_path(store, path, options)
        store.engine.dispose()
    print_lines(report.format_lines())


@commands.command("undo-import")
def undo_latest_import(project: ProjectArgument) -> None:
    """Withdraw the labels and predictions of the latest import, and restore the labels that it replaced."""
    print_lines(undo_import(Store(project)).format_lines())


@commands.command("panoptic-quality")
def print_panoptic_quality(
    ground_truth_path: Annotated[
        Path, Argument(metavar="TRUTH", exists=True, dir_okay=False, description="The ground truth, as COCO panoptic.")
    ],
    prediction_path: Annotated[
        Path,
        Argument(metavar="PREDICTION", exists=True, dir_okay=False, description="Predictions for the same images."),
    ],
) -> None:
    """Compare two panoptic segmentations."""
    pq, sq, rq, class_count = compare_files(ground_truth_path, prediction_path)
    print_line(f"PQ {pq:.4f}, SQ {sq:.4f}, RQ {rq:.4f} over {format_count(class_count, 'class', 'classes')}.")
