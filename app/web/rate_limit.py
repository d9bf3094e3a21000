"""Limits the rate of failed logins."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from fastapi import HTTPException

WINDOW_SECONDS = 60
MAX_FAILURES_PER_NAME = 5
MAX_FAILURES_PER_ADDRESS = 20
MAX_CONCURRENT_HASHES = 2  # each takes 64 MiB, and a thread of the pool that also saves labels


class _Attempt(NamedTuple):
    started_at: float
    name: str
    address: str


class LoginRateLimiter:
    def __init__(self) -> None:
        self._failures: list[_Attempt] = []
        self._lock = threading.Lock()
        self._hash_semaphore = threading.Semaphore(MAX_CONCURRENT_HASHES)

    @contextmanager
    def track_attempt(self, name: str, address: str) -> Iterator[None]:
        """Raise 429 if `name` or `address` has too many recent failures.

        The attempt counts as a failure until the block exits normally, so concurrent attempts cannot exceed the limit.
        """
        attempt = _Attempt(time.monotonic(), name, address)
        with self._lock:
            window_start = attempt.started_at - WINDOW_SECONDS
            self._failures = [failure for failure in self._failures if failure.started_at > window_start]
            name_count = sum(failure.name == name for failure in self._failures)
            address_count = sum(failure.address == address for failure in self._failures)
            if name_count >= MAX_FAILURES_PER_NAME or address_count >= MAX_FAILURES_PER_ADDRESS:
                raise HTTPException(429, "too many failed logins; wait a minute", {"retry-after": str(WINDOW_SECONDS)})
            self._failures.append(attempt)
        with self._hash_semaphore:
            yield
        with self._lock:
            self._failures = [failure for failure in self._failures if failure is not attempt]
