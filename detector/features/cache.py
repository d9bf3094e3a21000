"""An LRU disk cache of feature maps, with one file per view. The OS page cache keeps recent files in memory."""

import shutil
from collections import OrderedDict
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor

from detector.data.errors import UserError

DEFAULT_MAX_BYTES = 8 << 30
RESERVED_BYTES = 400 << 20  # disk space that the cache leaves free for labels
BFLOAT16_EXPONENT_MASK = 0x7F80


class FeatureCache:
    def __init__(self, directory: Path, shape: tuple[int, ...], max_bytes: int = DEFAULT_MAX_BYTES) -> None:
        self.directory = directory
        self.shape = shape
        self._max_bytes = max_bytes
        self._file_bytes = torch.Size(shape).numel() * torch.bfloat16.itemsize
        self._total_bytes = 0
        self.capacity = max(1, max_bytes // self._file_bytes)  # in files

    @cached_property
    def _index(self) -> OrderedDict[str, int]:
        """The file size of each key, least recently used first. It is lazy, so readers never list the directory."""
        # Files of other resolutions count towards the limit too, and are evicted first.
        file_stats = [(path.stem, path.stat()) for path in self.directory.glob("*.bf16")]
        file_stats.sort(key=lambda key_and_stat: key_and_stat[1].st_mtime)
        self._total_bytes = sum(stat.st_size for _, stat in file_stats)
        return OrderedDict((key, stat.st_size) for key, stat in file_stats)

    def __contains__(self, key: str) -> bool:
        return key in self._index

    @property
    def has_free_space(self) -> bool:
        """Whether the cache is less than 90% full, so that optional views may be added."""
        return not self._index or self._total_bytes < 0.9 * self._max_bytes

    def _get_path(self, key: str) -> Path:
        return self.directory / f"{key}.bf16"

    def _update_index(self, key: str, is_present: bool) -> None:
        """Mark `key` as the most recently used, or remove it if not `is_present`."""
        previous_bytes = self._index.pop(key, 0)  # first, because building the index sets `_total_bytes`
        self._total_bytes -= previous_bytes
        if is_present:
            self._index[key] = self._file_bytes
            self._total_bytes += self._file_bytes

    def read_into(self, key: str, features: Tensor) -> bool:
        """Fill `features` from the cache. Return False if the file is missing, truncated or has non-finite values."""
        try:
            with open(self._get_path(key), "rb", buffering=0) as file:
                is_complete = file.readinto(features.view(torch.uint8).numpy().data) == self._file_bytes
        except FileNotFoundError:
            is_complete = False
        is_valid = is_complete and _is_finite(features)
        if "_index" in vars(self):
            self._update_index(key, is_valid)
        return is_valid

    def write(self, key: str, features: Tensor) -> None:
        """Store `features`, evicting old files to stay within `max_bytes` and to leave `RESERVED_BYTES` free."""
        self.directory.mkdir(parents=True, exist_ok=True)
        available_bytes = shutil.disk_usage(self.directory).free - RESERVED_BYTES
        index = self._index  # first, because building the index sets `_total_bytes`
        limit_bytes = min(self._max_bytes, self._total_bytes + available_bytes)
        while index and self._total_bytes + self._file_bytes > limit_bytes:
            oldest_key = next(iter(index))
            self._get_path(oldest_key).unlink(missing_ok=True)
            self._update_index(oldest_key, is_present=False)
        if limit_bytes < self._file_bytes:
            raise UserError(f"the project's disk is nearly full, and its last {RESERVED_BYTES >> 20} MB are for labels")
        self._get_path(key).write_bytes(features.contiguous().view(torch.uint8).numpy().data)
        self._update_index(key, is_present=True)


def _is_finite(features: Tensor) -> bool:
    """Test the exponent bits with NumPy, which does not compete for torch's threads with the running training step."""
    exponents = features.view(torch.int16).numpy() & BFLOAT16_EXPONENT_MASK
    return bool(exponents.max() != BFLOAT16_EXPONENT_MASK)


def prune_files(directory: Path, pattern: str, max_count: int) -> None:
    """Delete all but the `max_count` newest files that match `pattern`."""
    for path in sorted(directory.glob(pattern), key=lambda path: path.stat().st_mtime)[:-max_count]:
        path.unlink(missing_ok=True)
