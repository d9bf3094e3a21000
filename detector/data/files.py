"""Atomic writes of files and directories."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

STAGING_PREFIX = ".omnilabel-"
_PARTIAL_NAME = "partial"
_LOCK_NAME = "lock"


@contextmanager
def atomic_write(target: Path) -> Iterator[Path]:
    """Yield a temporary path for a file or directory, and rename it to `target` if the block succeeds.

    Close the file inside the block: it is flushed to disk before the rename (a directory's files are not).
    The path lies in a hidden staging directory beside `target`, which the caller may use for scratch files.
    Partial output that a killed process left beside `target` is deleted first.
    """
    target.parent.mkdir(parents=True, exist_ok=True)
    _remove_abandoned_writes(target.parent)
    with (
        tempfile.TemporaryDirectory(prefix=STAGING_PREFIX, dir=target.parent, ignore_cleanup_errors=True) as staging,
        FileLock(Path(staging, _LOCK_NAME)),
    ):
        partial_path = Path(staging, _PARTIAL_NAME)
        yield partial_path
        if partial_path.is_file():
            with open(partial_path, "rb+") as file:
                os.fsync(file.fileno())
        partial_path.replace(target)


def _remove_abandoned_writes(directory: Path) -> None:
    """Delete the staging directories in `directory` whose writer has died.

    A writer takes its lock before it creates the partial path, so a free lock beside that path means a dead writer.
    """
    for staging in directory.glob(f"{STAGING_PREFIX}*"):
        with suppress(OSError):  # includes filelock.Timeout, raised while the writer is alive
            if (staging / _PARTIAL_NAME).exists():
                with FileLock(staging / _LOCK_NAME, blocking=False):
                    pass
                shutil.rmtree(staging)
