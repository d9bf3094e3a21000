"""Timers, percentiles and peak memory for the benchmarks."""

import re
import statistics
import time
from collections.abc import Callable, Sequence
from pathlib import Path


def measure_durations(function: Callable[[], object], repeats: int = 1) -> list[float]:
    """Call `function` `repeats` times, and return the seconds that each call took."""
    durations = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start)
    return durations


def measure_median_seconds(function: Callable[[], object], repeats: int = 1) -> float:
    return statistics.median(measure_durations(function, repeats))


def compute_p95(values: Sequence[float]) -> float:
    return statistics.quantiles(values, n=20)[-1]


def read_peak_megabytes(process_id: int | str = "self") -> float:
    """Return a process's peak resident memory from /proc. `getrusage` would include its parent's peak."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process_id}/status").read_text())[1]) / 1024
