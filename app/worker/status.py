"""Acquires the project's worker lock, and writes the worker's state and heartbeat to the store."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from filelock import Timeout

from db import settings
from db.settings import Phase, WorkerState
from db.store import Store, StoreUnavailableError
from detector.data.errors import UserError

HEARTBEAT_INTERVAL_SECONDS = 4

logger = logging.getLogger(__name__)


class WorkerLockedError(UserError):
    def __init__(self) -> None:
        super().__init__("another worker is training this project; stop it, or start the app with --no-training")


class StatusReporter:
    """Writes the state from a thread, so that long steps do not stop the heartbeat, and steps do not wait for it."""

    def __init__(self, store: Store, on_phase_change: Callable[[str], None]) -> None:
        self._store = store
        self._on_phase_change = on_phase_change
        with store.read_transaction() as session:
            self.state = settings.read_setting(session, WorkerState).model_copy(update={"warning": "", "study": ""})
        self._state_changed = threading.Event()
        self._is_closed = False
        self.set_phase(Phase.STARTING, "Starting the worker.")
        self._thread = threading.Thread(target=self._write_until_closed, daemon=True)
        self._thread.start()

    def set_phase(self, phase: Phase, message: str) -> None:
        if phase != self.state.phase:
            logger.info("%s", message)
            self._on_phase_change(message)
        self.update_status(phase=phase, message=message)

    def set_warning(self, warning: str) -> None:
        logger.warning("%s", warning)
        self.update_status(warning=warning)

    def set_ablation_progress(self, progress: str) -> None:
        self.update_status(study=progress)

    def mark_published(self) -> None:
        """Signal to the page that pseudo-labels or metrics have changed."""
        self.update_status(published=time.time())

    def update_status(self, **fields: Any) -> None:
        """Set `fields` of the WorkerState."""
        state = self.state.model_copy(update=fields)
        if state != self.state:
            self.state = state
            self._state_changed.set()

    def close(self) -> None:
        self._is_closed = True
        self._state_changed.set()
        self._thread.join()
        self._write_state()

    def _write_state(self) -> None:
        # If the store is unavailable, the next heartbeat retries.
        with suppress(StoreUnavailableError), self._store.write_transaction() as session:
            settings.write_setting(session, self.state.model_copy(update={"heartbeat": time.time()}))

    def _write_until_closed(self) -> None:
        while not self._is_closed:
            self._state_changed.clear()
            self._write_state()
            self._state_changed.wait(HEARTBEAT_INTERVAL_SECONDS)


def describe_error(error: BaseException) -> str:
    """Return the first line of the message of `error`, prefixed with its type unless it is a UserError."""
    message = str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
    return message.strip().splitlines()[0].rstrip(".")


@contextmanager
def start_worker_status(
    store: Store, on_phase_change: Callable[[str], None] = lambda _: None
) -> Iterator[StatusReporter]:
    """Hold the worker lock and report the status until the block exits. Raise WorkerLockedError if it is held."""
    with ExitStack() as stack:
        try:
            stack.enter_context(store.acquire_worker_lock())
        except Timeout as error:
            raise WorkerLockedError from error
        status = StatusReporter(store, on_phase_change)
        stack.callback(status.close)
        try:
            yield status
        except Exception as error:
            status.set_phase(Phase.FAILED, f"Training failed: {describe_error(error)}.")
            raise
        finally:
            if status.state.phase != Phase.FAILED:
                status.set_phase(Phase.STOPPED, WorkerState().message)
