"""Group commit: small writes that arrive together share one transaction, and so one fsync."""

from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from sqlalchemy.orm import Session

from db.core.engines import StoreUnavailableError

MAX_GROUP_SIZE = 32


class _PendingWrite(NamedTuple):
    operation: Callable[[Session], Any]
    future: Future[Any]


class GroupCommitter:
    def __init__(self, begin_transaction: Callable[[], AbstractContextManager[Session]]) -> None:
        self._begin_transaction = begin_transaction
        self._executor = ThreadPoolExecutor(1, "writes")
        self._queue: deque[_PendingWrite] = deque()

    def submit[Result](self, operation: Callable[[Session], Result]) -> Future[Result]:
        """Return a future that completes once `operation` is committed. It may be rolled back and run again."""
        future: Future[Result] = Future()
        future.set_running_or_notify_cancel()  # a caller that disconnects must not cancel the write
        self._queue.append(_PendingWrite(operation, future))
        self._executor.submit(self._commit_next_group)
        return future

    def _commit_next_group(self) -> None:
        if group_size := min(len(self._queue), MAX_GROUP_SIZE):
            self._commit_group([self._queue.popleft() for _ in range(group_size)])

    def _commit_group(self, writes: Sequence[_PendingWrite]) -> None:
        results = []
        try:
            with self._begin_transaction() as session:
                for write in writes:
                    results.append(write.operation(session))
                    session.flush()
                    session.expunge_all()  # the next operation starts with an empty identity map
        except Exception as error:
            for write in writes:
                if len(writes) == 1 or isinstance(error, StoreUnavailableError):
                    write.future.set_exception(error)
                else:
                    self._commit_group([write])  # retry separately, so that only the invalid write fails
        else:
            for write, result in zip(writes, results, strict=True):
                write.future.set_result(result)
