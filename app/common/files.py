"""Checks on output paths."""

from pathlib import Path

from app.common.report import format_count
from detector.data.errors import UserError


def require_empty_directory(directory: Path) -> None:
    """Raise UserError unless `directory` is empty or does not exist."""
    if directory.exists() and (directory.is_file() or any(directory.iterdir())):
        raise UserError(f"{directory} already exists; choose a new or empty directory")


def refuse_lossy_overwrite(target: Path, unreadable_count: int) -> None:
    """Raise UserError if `target` exists and images were unreadable: it may hold their last complete copy."""
    if unreadable_count and target.is_file():
        raise UserError(
            f"{format_count(unreadable_count, 'image')} could not be read, so {target} was not replaced;"
            " restore the files or choose a new name"
        )
