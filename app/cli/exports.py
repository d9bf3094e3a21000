"""The command that exports a dataset."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from app.cli.output import print_lines, show_progress
from app.cli.parameters import ProjectArgument
from app.formats.base.items import ExportOptions, Format, LabelSelection
from app.formats.exporter.pipeline import includes_images
from app.operations.export import box_and_export
from db.store import Store

commands = typer.Typer()


@commands.command("export")
def export_project(
    project: ProjectArgument,
    output_path: Annotated[
        Path,
        Argument(
            metavar="OUT", description="A .json or .csv file for labels only; a .zip or new directory with images."
        ),
    ],
    export_format: Annotated[
        Format | None, Option("--format", description="Default: csv for a .csv file, otherwise coco.")
    ] = None,
    label_selection: Annotated[
        LabelSelection,
        Option("--labels", description="'human' excludes the weakly labelled images and their pseudo-labels."),
    ] = LabelSelection.ALL,
    min_expected_iou: Annotated[
        float,
        Option("--min-expected-iou", ge=0, le=1, description="Exclude the images that have a worse pseudo-label."),
    ] = 0,
    includes_unlabelled: Annotated[
        bool, Option("--include-unlabelled", description="Add the unlabelled images.")
    ] = False,
    includes_partial: Annotated[
        bool,
        Option(
            "--include-partial",
            description="Keep images with crowds or unchecked classes, even if a trainer will see background there.",
        ),
    ] = False,
    min_score: Annotated[
        float, Option("--min-score", ge=0, le=1, description="The minimum class score of pseudo-labels.")
    ] = 0,
    first_category_id: Annotated[
        int, Option("--first-category", ge=0, le=1, description="The first COCO category id.")
    ] = 1,
    includes_masks: Annotated[
        bool, Option("--masks", description="Add SAM 2's masks; YOLO then contains polygons.")
    ] = False,
    keeps_metadata: Annotated[
        bool,
        Option("--keep-metadata", description="Keep the images' EXIF and XMP, with GPS positions and serial numbers."),
    ] = False,
) -> None:
    """Write the project as a dataset. Submitted images that have no pseudo-labels yet are boxed first."""
    export_format = export_format or (Format.CSV if output_path.suffix.lower() == ".csv" else Format.COCO)
    options = ExportOptions(
        export_format,
        label_selection,
        includes_unlabelled,
        includes_images(output_path, export_format),
        min_score,
        first_category_id,
        includes_masks,
        keeps_metadata,
        min_expected_iou,
        includes_partial,
    )
    with show_progress() as progress:
        summary, *details = box_and_export(Store(project), options, output_path, progress).format_lines()
    print_lines([f"Wrote {output_path}: {summary}", *details])
