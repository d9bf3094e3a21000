"""Combines the command groups, and reports failures as one line and an exit status."""

import sys

import typer

from app.cli import datasets, exports, models, projects
from app.cli.interrupts import INTERRUPTED_STATUS
from app.cli.output import print_line, print_lines
from detector.data.errors import UserError, format_for_cli

commands = typer.Typer(
    description="Build object-detection datasets from clicks, counts, tags and a few boxes.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command_group in (projects, datasets, exports, models):
    commands.add_typer(command_group.commands)


def run_command(arguments: list[str] | None) -> None:
    try:
        sys.exit(commands(arguments, prog_name="omnilabel", standalone_mode=False))
    except KeyboardInterrupt:  # typer handles it only while a command runs
        sys.exit(INTERRUPTED_STATUS)
    except (UserError, OSError) as error:
        print_line(f"omnilabel: {format_for_cli(error)}", is_error=True)
        sys.exit(1)
    except typer.TyperException as error:
        message = error.format_message()
        print_lines(message.splitlines() if message.startswith("Usage:") else [f"omnilabel: {message}"], is_error=True)
        sys.exit(2)
