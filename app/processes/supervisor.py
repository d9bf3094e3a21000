"""Starts the worker process from the web process, and restarts it whenever it exits."""

import logging
import threading
import time
from contextlib import suppress

from app.processes.spawn import ChildProcess, describe_exit_status
from db import settings
from db.settings import Phase, WorkerState
from db.store import Store, StoreUnavailableError

MIN_BACKOFF_SECONDS = 2
# Below the heartbeat timeout, so that the page keeps showing the cause of a failure between restarts.
MAX_BACKOFF_SECONDS = 15
# A worker that ran for this long resets the backoff.
HEALTHY_UPTIME_SECONDS = 60

logger = logging.getLogger(__name__)


class Supervisor:
    def __init__(self, store: Store, delay_seconds: float = 0) -> None:
        self._store = store
        self._process: ChildProcess | None = None
        self._stop_event = threading.Event()
        self._spawn_lock = threading.Lock()
        self._thread = threading.Thread(target=self._supervise_worker, args=(delay_seconds,), daemon=True)
        self._thread.start()

    def stop(self) -> None:
        with self._spawn_lock:
            self._stop_event.set()
            if self._process:
                self._process.kill()  # safe at any time, because the worker writes files atomically
        self._thread.join()
        self._write_phase(Phase.STOPPED, WorkerState().message)

    def _supervise_worker(self, delay_seconds: float) -> None:
        self._write_phase(Phase.STARTING, "Starting the worker.")
        while not self._stop_event.wait(delay_seconds):
            with self._spawn_lock:
                if self._stop_event.is_set():
                    return
                start_time = time.monotonic()
                self._process = ChildProcess("app.worker", self._store.directory)
            with self._process:
                exit_status = self._process.wait()
            if exit_status < 0 and not self._stop_event.is_set():
                cause = describe_exit_status(exit_status)
                logger.error("Worker process %d was killed (%s)", self._process.pid, cause)
                self._write_phase(Phase.FAILED, f"Training failed: the worker was killed ({cause}). It will resume.")
            if time.monotonic() - start_time > HEALTHY_UPTIME_SECONDS:
                delay_seconds = MIN_BACKOFF_SECONDS
            else:
                delay_seconds = min(MAX_BACKOFF_SECONDS, max(MIN_BACKOFF_SECONDS, 2 * delay_seconds))

    def _write_phase(self, phase: Phase, message: str) -> None:
        with suppress(StoreUnavailableError), self._store.write_transaction() as session:
            changes = {"phase": phase, "message": message, "heartbeat": time.time()}
            settings.write_setting(session, settings.read_setting(session, WorkerState).model_copy(update=changes))
