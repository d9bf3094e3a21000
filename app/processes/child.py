"""The child's side of a process that `app.processes.spawn.ChildProcess` started."""

import functools
import os
import pickle
import signal
import sys
import threading
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from app.processes.logs import configure_logging
from app.processes.protocol import Reply, ReplyType
from app.processes.spawn import kill_process_tree


class ParentConnection:
    """Takes over stdin. A thread reads it continuously, and kills this process as soon as the parent closes it."""

    def __init__(self) -> None:
        self._connection = Connection(os.dup(sys.stdin.fileno()))
        with open(os.devnull) as null:  # a subprocess that inherited the connection would keep it open after a crash
            os.dup2(null.fileno(), sys.stdin.fileno())
        self._requests: SimpleQueue[bytes] = SimpleQueue()
        self._send_lock = threading.Lock()
        threading.Thread(target=self._read_until_closed, daemon=True).start()

    def _read_until_closed(self) -> None:
        with suppress(EOFError, OSError):
            while True:
                self._requests.put(self._connection.recv_bytes())
        kill_process_tree(os.getpid())

    def receive_request(self) -> Any:
        """Wait for the next request. It is unpickled in the calling thread, since that can be slow and can raise."""
        return pickle.loads(self._requests.get())

    def send_reply(self, reply_type: ReplyType, payload: object) -> None:
        with self._send_lock:
            self._connection.send(Reply(reply_type, payload))


@functools.cache
def get_parent_connection() -> ParentConnection:
    return ParentConnection()


def init_child_process(role: str, niceness: int) -> Path:
    """Set up priority, logging and the connection to the parent. Return the project directory."""
    project = Path(sys.argv[1])
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides when this process exits
    os.nice(niceness)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # keep the output of libraries out of the app's stdout
    configure_logging(role, project, verbose="--verbose" in sys.argv[2:])
    get_parent_connection()
    return project
