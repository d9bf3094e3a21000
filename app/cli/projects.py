"""Commands that serve and administer a project."""

import gc
import sys
from pathlib import Path
from typing import Annotated

import typer
from pydantic_core import to_json
from typer import Argument, Option

from app.cli.interrupts import exit_on_interrupt
from app.cli.output import format_accuracy, print_line, print_lines, show_progress
from app.cli.parameters import NewProjectArgument, ProjectArgument, VerboseOption
from app.common.report import format_count
from app.processes.logs import configure_logging
from app.project import status as project_status
from app.project.backup import back_up_project, move_to_postgresql
from app.project.relink import accept_changed_images, relink_images
from db.catalog.browse import ImageFilter
from db.enums import ObjectTaskKind, Role
from db.store import Store
from db.users import accounts
from detector.data.labels import LabelKind

DEFAULT_PROJECT = Path("omnilabel-project")
MAX_CLASSES_SHOWN = 100
# The terms that users read, where they differ from the stored values.
DISPLAY_NAMES: dict[str, str] = {
    ImageFilter.UNLABELLED: "unlabelled",
    ImageFilter.UNFINISHED: "draft",
    ImageFilter.EMPTY: "confirmed empty",
    ImageFilter.MISSING_CLASSES: "with missing classes",
    ImageFilter.PENDING_EDIT: "with a pending edit",
    LabelKind.REVIEWED: "verified",
    ObjectTaskKind.REFINE: "refining",
    ObjectTaskKind.CHECK: "checks",
}

commands = typer.Typer()


@commands.command("run")
def run_app(
    project: NewProjectArgument = DEFAULT_PROJECT,
    port: Annotated[int, Option("--port", ge=0, le=65535, description="The port; 0 selects any free port.")] = 7860,
    host: Annotated[
        str, Option("--host", description="The address to listen on. Any but a loopback address requires accounts.")
    ] = "127.0.0.1",
    allowed_hosts: Annotated[
        list[str] | None, Option("--allow-host", description="An additional host name under which users reach the app.")
    ] = None,
    sub_path: Annotated[
        str, Option("--sub-path", description="The path at which a proxy serves the app, like /label.")
    ] = "",
    runs_worker: Annotated[
        bool, Option("--worker/--no-worker", description="Train in the background, and predict boxes for clicks.")
    ] = True,
    runs_training: Annotated[
        bool,
        Option(
            "--training/--no-training",
            description="With --no-training, clicks get boxes and `omnilabel worker` trains.",
        ),
    ] = True,
    opens_browser: Annotated[
        bool, Option("--browser/--no-browser", description="Open the page in a browser when started from a terminal.")
    ] = True,
    verbose: VerboseOption = False,
) -> None:
    """Start the app and its worker."""
    configure_logging("web", project, verbose)
    gc.disable()  # importing Gradio allocates many objects and no garbage
    with exit_on_interrupt():
        from app.web.server import Address, serve

    gc.freeze()
    gc.enable()
    address = Address(host, port, allowed_hosts or [], sub_path)
    serve(project, address, runs_worker and runs_training, runs_worker, opens_browser and sys.stdout.isatty())


@commands.command("status")
def print_status(
    project: ProjectArgument, as_json: Annotated[bool, Option("--json", description="Print one JSON object.")] = False
) -> None:
    """Show a project's images, labelling time, worker, label quality and accuracy."""
    store = Store(project)
    with store.read_transaction() as session:
        overview = project_status.get_overview(session)
        accuracy = project_status.get_accuracy(session)
        warnings = project_status.get_warnings(session, store.directory)
    if as_json:
        content = {**vars(overview), "accuracy": accuracy, "troubles": warnings}  # the keys are public
        typer.echo(to_json(content, indent=2, ensure_ascii=True))
        return
    print_line(_format_image_counts(overview))
    print_line(_format_classes(overview))
    for labelling_time in accuracy.spend:
        kind = DISPLAY_NAMES.get(labelling_time.kind, labelling_time.kind)
        line = f"Time on {kind}: {labelling_time.seconds / 60:.1f} minutes"
        if labelling_time.estimated_seconds:
            line += f", {labelling_time.estimated_seconds / 60:.1f} of them estimated"
        print_line(line)
    print_line(f"{overview.worker.message} {format_count(overview.worker.steps, 'step')} so far.")
    print_lines([*format_accuracy(accuracy), *warnings])


def _format_image_counts(overview: project_status.Overview) -> str:
    counts = dict(overview.totals.images)
    total = format_count(counts.pop(ImageFilter.ALL), "image")
    details = ", ".join(f"{count:,} {DISPLAY_NAMES.get(name, name)}" for name, count in counts.items() if count)
    return f"{total}: {details}" if details else total


def _format_classes(overview: project_status.Overview) -> str:
    names = [name for name in overview.classes if name]
    line = f"Classes: {', '.join(names[:MAX_CLASSES_SHOWN]) or 'none'}"
    if len(names) > MAX_CLASSES_SHOWN:
        line += f" and {len(names) - MAX_CLASSES_SHOWN:,} more"
    return line


@commands.command("user")
def set_up_user(
    project: NewProjectArgument,
    name: Annotated[str, Argument(metavar="NAME", description="The name to log in with.")],
    role: Annotated[
        Role | None, Option("--role", description="Default: lead for the first user, then annotator.")
    ] = None,
) -> None:
    """Add a user, or reset a user's password and activate the account. The password is read from a prompt or stdin."""
    store = Store(project, create=True)
    if sys.stdin.isatty():
        password = typer.prompt("Password", hide_input=True, confirmation_prompt=True)
    else:
        password = sys.stdin.readline().rstrip("\r\n")
    password_hash = accounts.hash_password(password)
    with store.write_transaction() as session:
        if account := accounts.find_account(session, name):
            account = accounts.update_account(session, account.id, role, True, password_hash)
        else:
            default_role = Role.ANNOTATOR if accounts.has_accounts(session) else Role.LEAD
            account = accounts.create_account(session, name, role or default_role, password_hash)
    print_line(f"{account.name} can log in as {account.role}.")


@commands.command("backup")
def create_backup(
    project: ProjectArgument,
    output_directory: Annotated[Path, Argument(metavar="OUT", description="A new directory, which becomes a project.")],
    copies_linked_images: Annotated[
        bool, Option("--images/--no-images", description="Also copy the images that are outside the project directory.")
    ] = True,
) -> None:
    """Copy a project, even while it is in use."""
    with show_progress() as progress:
        report = back_up_project(Store(project), output_directory, copies_linked_images, progress)
    print_lines(report.format_lines())


@commands.command("move")
def move_database(
    project: NewProjectArgument,
    url: Annotated[str, Argument(metavar="URL", description="An empty database: postgresql://USER@HOST:5432/NAME.")],
) -> None:
    """Move a project's database to PostgreSQL. Images and models stay in the project directory."""
    with show_progress() as progress:
        report = move_to_postgresql(Store(project, create=True), url, progress)
    print_lines(report.format_lines())


@commands.command("relink")
def relink_project(
    project: ProjectArgument,
    image_directory: Annotated[
        Path, Argument(metavar="DIRECTORY", description="The directory that now contains the images.")
    ],
    accepts_changed: Annotated[
        bool, Option("--changed", description="Instead, accept the files in DIRECTORY whose content has changed.")
    ] = False,
) -> None:
    """Find the project's missing images by their content."""
    update_images = accept_changed_images if accepts_changed else relink_images
    with show_progress() as progress:
        report = update_images(Store(project), image_directory, progress)
    print_lines(report.format_lines())
