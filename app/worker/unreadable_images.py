"""Records the images that the worker cannot read, and retries them periodically."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

from db.catalog import images
from db.store import Store
from detector.data.images import UnreadableImageError, decode_verified
from detector.features.source import UnreadableExampleError

RETRY_INTERVAL_SECONDS = 20
RETRY_BATCH_SIZE = 50
RETRY_DECODE_SIDE = 64  # pixels; the decoded image is discarded

# Creates a `catch_unreadable_images` context whose arguments are already bound.
type UnreadableImageGuard = Callable[[], AbstractContextManager[None]]

logger = logging.getLogger(__name__)


@contextmanager
def catch_unreadable_images(store: Store, on_unreadable: Callable[[int], None] = lambda _: None) -> Iterator[None]:
    """If an image fails to decode, exit the block, record the error, and call `on_unreadable` with the image id."""
    try:
        yield
    except UnreadableExampleError as error:
        logger.warning("Cannot read %s: %s", error.example.path, error)
        with store.write_transaction() as session:
            images.record_read_error(session, error.example.id, str(error))
        on_unreadable(error.example.id)


class UnreadableImageRetrier:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._next_retry_time = 0.0

    def retry_batch(self) -> None:
        """If a retry is due, decode a sample of the unreadable images and clear the errors of those that succeed."""
        if time.monotonic() < self._next_retry_time:
            return
        with self._store.read_transaction() as session:
            unreadable_files = images.sample_unreadable(session, RETRY_BATCH_SIZE)
        readable_paths = {}
        for image_id, file in unreadable_files.items():
            with suppress(UnreadableImageError):
                decode_verified(self._store.directory / file.path, file.digest, RETRY_DECODE_SIDE)
                readable_paths[image_id] = file.path
        if readable_paths:  # a whole directory may have been restored, so the next batch is due immediately
            with self._store.write_transaction() as session:
                images.update_paths(session, readable_paths)
        else:
            self._next_retry_time = time.monotonic() + RETRY_INTERVAL_SECONDS
