"""Terminal output: plain lines and progress bars."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import typer
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from app.common.progress import ProgressCallback
from app.common.report import format_count
from app.project.status import AccuracyReport

# When stderr is not a terminal, a stage with more than MIN_LOGGED_TOTAL items prints PROGRESS_LINES_PER_STAGE updates.
MIN_LOGGED_TOTAL = 50
PROGRESS_LINES_PER_STAGE = 5


def print_line(line: str, is_error: bool = False) -> None:
    """Print `line` without control characters, so that a file or class name cannot inject terminal escapes."""
    typer.echo(re.sub(r"[\x00-\x1f\x7f-\x9f]", "\N{REPLACEMENT CHARACTER}", line), err=is_error)


def print_lines(lines: Iterable[str], is_error: bool = False) -> None:
    for line in lines:
        print_line(line, is_error)


@contextmanager
def show_progress() -> Iterator[ProgressCallback]:
    """Yield a callback that draws a progress bar on stderr, or prints lines if stderr is not a terminal."""
    console = Console(stderr=True)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress_bar:
        task_id = progress_bar.add_task("Starting", total=None)
        last_milestone = ("", 0)

        def update_progress(description: str, completed: int, total: int) -> None:
            nonlocal last_milestone
            progress_bar.update(task_id, description=description, completed=completed, total=total)
            milestone = (description, PROGRESS_LINES_PER_STAGE * completed // max(1, total))
            if not console.is_terminal and milestone != last_milestone and total > MIN_LOGGED_TOTAL:
                print_line(f"{description.rstrip('.')}: {min(1, completed / total):.0%}", is_error=True)
            last_milestone = milestone

        yield update_progress


def format_accuracy(accuracy: AccuracyReport) -> list[str]:
    """Return lines for the label quality and for the latest point of the accuracy curve, each if there is one."""
    lines = [accuracy.label_quality.description] if accuracy.label_quality else []
    for point in accuracy.points[-1:]:
        image_count = format_count(point.validation_images, "validation image")
        line = f"mAP@[.5:.95] {point.ap:.1f}, mAP@.5 {point.ap50:.1f} on {image_count}."
        if point.ap_low < point.ap_high:
            narrowing = f", narrowed by {point.new_images} newly labelled images," if point.new_images else ""
            line += f" The mAP's 95% interval{narrowing} is {point.ap_low:.1f} to {point.ap_high:.1f}."
        lines.append(line)
    return lines
