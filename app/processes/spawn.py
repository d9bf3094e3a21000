"""The parent's side of a child process. `app.processes.child` is the other side."""

import logging
import os
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Pipe
from pathlib import Path
from typing import Any, Self

import psutil

from app.processes.logs import is_verbose
from app.processes.protocol import ReplyType, decode_reply

PACKAGE_ROOT = Path(__file__).parents[2]

logger = logging.getLogger(__name__)


class ChildExitedError(Exception):
    """The child exited before it replied. The message describes its exit status."""


class ChildProcess:
    """Runs `python -m module project`. The child exits when the connection closes, even after kill -9 of the parent."""

    def __init__(self, module: str, project: Path) -> None:
        # -P keeps the current directory, which may contain the user's app.py or db.py, off sys.path.
        command = [sys.executable, "-P", "-m", module, str(project)]
        if is_verbose():
            command.append("--verbose")
        python_path = os.pathsep.join(filter(None, [str(PACKAGE_ROOT), os.environ.get("PYTHONPATH")]))
        self._connection, child_connection = Pipe()
        with child_connection:
            self._process = subprocess.Popen(
                command,
                env={**os.environ, "PYTHONPATH": python_path},
                stdin=child_connection.fileno(),
                process_group=0,  # otherwise Ctrl+C could interrupt the child's imports and print a traceback
            )
        self.pid = self._process.pid
        logger.debug("Started %s with pid %d", module, self.pid)

    @property
    def is_running(self) -> bool:
        return self._process.poll() is None

    def send_request(self, request: object) -> None:
        """Send `request`. If the child has exited, `receive_result` reports that."""
        with suppress(ConnectionError):
            self._connection.send(request)

    def receive_result(self, on_progress: Callable[..., None]) -> Any:
        """Return the child's next result. Raise the error that it sends instead, or ChildExitedError."""
        while True:
            try:
                data = self._connection.recv_bytes()
            except EOFError, OSError:
                raise ChildExitedError(describe_exit_status(self.wait())) from None
            reply = decode_reply(data)
            match reply.reply_type:
                case ReplyType.PROGRESS:
                    on_progress(*reply.payload)
                case ReplyType.RESULT:
                    return reply.payload
                case ReplyType.ERROR:
                    raise reply.payload

    def wait(self) -> int:
        """Wait for the child to exit and return its exit status, which is negative for a signal."""
        return self._process.wait()

    def kill(self) -> None:
        if self.is_running:
            kill_process_tree(self.pid)
            self.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._connection.close()
        self.wait()


def describe_exit_status(exit_status: int) -> str:
    if exit_status >= 0:
        return f"exit status {exit_status}"
    signal_name = signal.Signals(-exit_status).name
    return f"{signal_name}, possibly out of memory" if signal_name == "SIGKILL" else signal_name


def kill_process_tree(pid: int) -> None:
    """Kill the process `pid` and its descendants, such as a compiler."""
    with suppress(psutil.NoSuchProcess):
        root_process = psutil.Process(pid)
        for process in [*root_process.children(recursive=True), root_process]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
