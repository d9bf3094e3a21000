"""Splits the writes of a long job into short transactions, so that users' saves are not blocked by it."""

import time
from collections.abc import Callable, Sequence

from db.store import Session, Store, StoreUnavailableError
from db.tables import LAST_CHANGE_QUERY
from detector.data.errors import PartialCompletionError

INITIAL_BATCH_SIZE = 20
MAX_BATCH_SIZE = 500
# Target durations of one transaction.
UNCONTENDED_BATCH_SECONDS = 0.2
CONTENDED_BATCH_SECONDS = 0.025
CONTENTION_WINDOW_SECONDS = 20  # the shorter target applies for this long after another writer was detected
BACKOFF_FACTOR = 5  # after another writer was detected, sleep for this multiple of the transaction's duration

type WriteBatch[Item] = Callable[[Session, Sequence[Item]], object]


class BatchWriter:
    """Adapts the batch size to a target duration. It detects other writers by the images' `change_sequence`."""

    def __init__(self, store: Store, is_dry_run: bool = False) -> None:
        self._is_dry_run = is_dry_run
        self._begin_transaction = store.dry_run_transaction if is_dry_run else store.write_transaction
        self._batch_size = INITIAL_BATCH_SIZE
        self._contended_until = 0.0
        self._last_sequence: int | None = None  # after this writer's latest transaction

    def write_batches[Item](self, items: Sequence[Item], write_batch: WriteBatch[Item]) -> None:
        """Write `items` in one transaction per batch. Committed batches survive a later failure."""
        try:
            self._write_all(items, write_batch)
        except StoreUnavailableError as error:
            if self._is_dry_run or self._last_sequence is None:
                raise
            message = f"the job was only partly completed, because {error}; do it again to finish"
            raise PartialCompletionError(message) from error

    def _write_all[Item](self, items: Sequence[Item], write_batch: WriteBatch[Item]) -> None:
        offset = 0
        while batch := items[offset : offset + self._batch_size]:
            with self._begin_transaction() as session:
                start_time = time.monotonic()
                sequence_before = _get_sequence(session)
                write_batch(session, batch)
                sequence_after = sequence_before if self._is_dry_run else _get_sequence(session)
            duration = max(1e-4, time.monotonic() - start_time)
            offset += len(batch)
            has_contention = self._last_sequence not in (None, sequence_before)
            self._last_sequence = sequence_after
            if has_contention:
                self._contended_until = start_time + CONTENTION_WINDOW_SECONDS
            is_uncontended = start_time > self._contended_until
            target_duration = UNCONTENDED_BATCH_SECONDS if is_uncontended else CONTENDED_BATCH_SECONDS
            if len(batch) == self._batch_size or duration > target_duration:
                target_size = round(len(batch) * target_duration / duration)
                self._batch_size = max(1, min(MAX_BATCH_SIZE, 2 * self._batch_size, target_size))
            if has_contention:
                time.sleep(BACKOFF_FACTOR * min(duration, UNCONTENDED_BATCH_SECONDS))


def _get_sequence(session: Session) -> int:
    return session.connection().scalar(LAST_CHANGE_QUERY) or 0
