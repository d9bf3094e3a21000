"""The progress callback of long operations."""

from collections.abc import Callable

ProgressCallback = Callable[[str, int, int], None]  # description, completed, total


def ignore_progress(description: str, completed: int, total: int) -> None:
    """Discard a progress update."""
