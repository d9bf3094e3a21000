"""Runs each long job in a separate process, which may import torch, frees its memory, and does not block requests."""

import logging
import pkgutil
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from app.common.progress import ProgressCallback, ignore_progress
from app.processes.child import get_parent_connection, init_child_process
from app.processes.logs import get_log_path
from app.processes.protocol import ReplyType
from app.processes.spawn import ChildExitedError, ChildProcess
from detector.data.errors import PartialCompletionError, UserError

JOB_NICENESS = 5
PROGRESS_INTERVAL_SECONDS = 0.2

logger = logging.getLogger(__name__)
_next_progress_time = 0.0


class JobRunner:
    """Starts jobs from the web process."""

    def __init__(self, project: Path) -> None:
        self._project = project
        self._lock = threading.Lock()
        self._idle_process: ChildProcess | None = None
        self._busy_processes: set[ChildProcess] = set()

    def warm_up(self) -> None:
        """Start a process ahead of the next job, so that the job does not wait for Python's imports."""
        with self._lock:
            self._idle_process = self._get_or_start_process()

    def _get_or_start_process(self) -> ChildProcess:
        if self._idle_process and self._idle_process.is_running:
            return self._idle_process
        return ChildProcess("app.processes.job_main", self._project)

    def run(
        self, function: Callable[..., Any] | str, *arguments: object, on_progress: ProgressCallback = ignore_progress
    ) -> Any:
        """Call `function(*arguments)` in a job process and return its result.

        Pass a function that needs torch as "module:name". To receive `on_progress` calls, give the function
        `report_progress` as its progress callback.
        """
        with self._lock:
            process = self._get_or_start_process()
            self._idle_process = None
            self._busy_processes.add(process)
        try:
            with process:
                process.send_request((function, arguments))
                return process.receive_result(on_progress)
        except ChildExitedError as error:
            logger.error("Job process %d exited without a result (%s)", process.pid, error)
            raise PartialCompletionError(
                f"the job was stopped ({error}; see {get_log_path(self._project)}); run it again to complete it"
            ) from error
        finally:
            self._busy_processes.discard(process)

    def stop(self) -> None:
        for process in filter(None, [self._idle_process, *self._busy_processes]):
            process.kill()


def report_progress(description: str, completed: int, total: int) -> None:
    """Send a job's progress to the web process, at most once per PROGRESS_INTERVAL_SECONDS."""
    global _next_progress_time
    if time.monotonic() > _next_progress_time:
        _next_progress_time = time.monotonic() + PROGRESS_INTERVAL_SECONDS
        get_parent_connection().send_reply(ReplyType.PROGRESS, (description, completed, total))


def run_job() -> None:
    """Receive one job from the web process, run it, and send back its result or error."""
    init_child_process("job", JOB_NICENESS)
    parent = get_parent_connection()
    try:
        function, arguments = parent.receive_request()
        if isinstance(function, str):
            function = pkgutil.resolve_name(function)
        logger.info("Running %s", getattr(function, "__qualname__", type(function).__name__))
        parent.send_reply(ReplyType.RESULT, function(*arguments))
    except (UserError, OSError) as error:
        logger.warning("The job failed: %s", error)
        # Other subclasses may be defined in modules that import torch.
        portable_error = error if isinstance(error, PartialCompletionError) else UserError(str(error))
        parent.send_reply(ReplyType.ERROR, portable_error)
