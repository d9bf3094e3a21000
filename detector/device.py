"""Device selection, numeric precision and memory management."""

import ctypes
import os
import platform
from collections.abc import Callable, Iterable, Sequence

import torch

# Parameter numbers of glibc's mallopt, from malloc.h.
M_TRIM_THRESHOLD = -1
M_MMAP_THRESHOLD = -3


def select_device() -> torch.device:
    """Return a GPU if there is one, or else the CPU. Under torchrun, each local rank gets its own GPU."""
    local_rank = int(os.environ.get("LOCAL_RANK", 0))
    return torch.device("cuda", local_rank) if torch.cuda.is_available() else torch.device("cpu")


def describe_device(device: torch.device) -> str:
    if device.type == "cuda":
        return f"the GPU ({torch.cuda.get_device_name(device)})"
    thread_count = torch.get_num_threads()
    return f"the CPU ({thread_count} {'thread' if thread_count == 1 else 'threads'})"


def get_compute_dtype(device: torch.device) -> torch.dtype:
    """Return the lowest precision that `device` multiplies natively. Emulated bfloat16 is slower than float32."""
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    cpu_features = torch.cpu.get_capabilities()
    has_native_bfloat16 = cpu_features.get("avx512_bf16") or cpu_features.get("amx_tile")
    return torch.bfloat16 if has_native_bfloat16 else torch.float32


def mixed_precision(device: torch.device) -> torch.autocast:
    """Return an autocast context for the compute dtype of `device`."""
    dtype = get_compute_dtype(device)
    return torch.autocast(device.type, dtype, enabled=dtype != torch.float32)


def disable_malloc_trim() -> None:
    """Stop glibc from releasing large blocks after every step. The resulting page faults take 20% of a step."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(M_TRIM_THRESHOLD, 512 << 20)


class AdaptiveBatchSize:
    """A batch size that halves whenever the device runs out of memory."""

    def __init__(self, value: int) -> None:
        self.value = value

    def run_with_retry[Result](self, function: Callable[[int], Result]) -> Result:
        """Call `function(batch_size)` until it fits in memory. Raise `OutOfMemoryError` if size 1 does not."""
        while True:
            try:
                return function(self.value)
            except torch.OutOfMemoryError:
                if self.value == 1:
                    raise
                self.value //= 2
            # This must run outside the handler, whose traceback references the tensors of the failed attempt.
            torch.cuda.empty_cache()

    def map_batches[Item, Result](
        self, function: Callable[[Sequence[Item]], Iterable[Result]], items: Sequence[Item]
    ) -> list[Result]:
        """Apply `function` to `items` in batches. It must return one result per item."""
        results: list[Result] = []

        def process_next_batch(batch_size: int) -> list[Result]:
            return list(function(items[len(results) : len(results) + batch_size]))

        while len(results) < len(items):
            results.extend(self.run_with_retry(process_next_batch))
        return results
