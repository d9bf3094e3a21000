"""Handles Ctrl+C during start-up. This module has no slow imports, so that it takes effect first."""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager

INTERRUPTED_STATUS = 128 + signal.SIGINT


@contextmanager
def exit_on_interrupt() -> Iterator[None]:
    """Exit immediately on SIGINT. While being imported, libraries swallow KeyboardInterrupt or print a traceback."""
    previous_handler = signal.getsignal(signal.SIGINT)
    if previous_handler is signal.default_int_handler:  # a background job ignores SIGINT, and must continue to
        signal.signal(signal.SIGINT, lambda *_: os._exit(INTERRUPTED_STATUS))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous_handler)
