"""Times the kernel's forward and backward passes against the grid_sample implementation in transformers."""

import math
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import torch
from torch import Tensor
from transformers.models.deformable_detr.modeling_deformable_detr import MultiScaleDeformableAttention

from detector.device import get_compute_dtype
from detector.kernel import deformable_attention
from detector.kernel.check import KernelCase
from detector.selfcheck.measurement import Measurement

DEFORMABLE_DETR_LEVELS = ((60, 80), (30, 40), (15, 20), (8, 10))
ROUND_COUNT = 7
ROUND_SECONDS = 0.15
COPY_BYTES = 256 << 20


def _run_baseline(values: Tensor, shapes: Sequence[tuple[int, int]], locations: Tensor, weights: Tensor) -> Tensor:
    output: Tensor = MultiScaleDeformableAttention()(values, None, shapes, None, locations, weights, 0)
    return output


def _measure_median_seconds(device: torch.device, *functions: Callable[[], object]) -> list[float]:
    """Return each function's median time per call. Rounds are interleaved, so that load affects all equally."""

    def time_calls(function: Callable[[], object], call_count: int) -> float:
        start = time.perf_counter()
        for _ in range(call_count):
            function()
        torch.get_device_module(device).synchronize()
        return (time.perf_counter() - start) / call_count

    # The counts are fixed in advance, since a GPU queues far more calls than it can finish in a round.
    call_counts = [math.ceil(ROUND_SECONDS / min(time_calls(function, 1) for _ in range(2))) for function in functions]
    rounds = [list(map(time_calls, functions, call_counts)) for _ in range(ROUND_COUNT)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def _measure_speedup(
    name: str, case: KernelCase, dtype: torch.dtype, device: torch.device, min_speedup: float | None
) -> Measurement:
    kernel_inputs = case.create_inputs(device, dtype)
    baseline_inputs = case.create_inputs(device, torch.float32)
    copy_source = torch.empty(COPY_BYTES, dtype=torch.uint8, device=device).fill_(1)
    copy_destination = torch.empty_like(copy_source)
    kernel_seconds, baseline_seconds, copy_seconds = _measure_median_seconds(
        device,
        partial(case.run, deformable_attention, kernel_inputs),
        partial(case.run, _run_baseline, baseline_inputs),
        partial(copy_destination.copy_, copy_source),
    )
    # The minimum memory traffic: each input twice and its gradient once, the output and its gradient once each.
    traffic_bytes = 3 * sum(tensor.nbytes for tensor in kernel_inputs[:3]) + 2 * kernel_inputs[3].nbytes
    bandwidth_fraction = (traffic_bytes / kernel_seconds) / (2 * COPY_BYTES / copy_seconds)
    note = (
        f"{1000 * kernel_seconds:.3g} ms against {1000 * baseline_seconds:.4g} ms,"
        f" {bandwidth_fraction:.0%} of the memory copy bandwidth"
    )
    dtype_name = str(dtype).removeprefix("torch.")
    return Measurement(f"{name}, {dtype_name}", baseline_seconds / kernel_seconds, "x faster", min_speedup, note=note)


def measure_kernel(device: torch.device) -> Iterator[Measurement]:
    """Yield the speedups in float32, which has targets, and in the device's compute dtype."""
    batch_size, encoder_speedup = (8, 8) if device.type == "cuda" else (2, 15)
    levels = DEFORMABLE_DETR_LEVELS
    cases = [
        (f"300 queries, batch {batch_size}", KernelCase(batch_size, 300, 8, 32, levels, 4), 8),
        (f"6,380 queries, batch {batch_size}", KernelCase(batch_size, 6380, 8, 32, levels, 4), encoder_speedup),
        ("the default recipe's decoder", KernelCase(8, 116, 8, 16, ((32, 32), (16, 16)), 4), None),
    ]
    for name, case, min_speedup in cases:
        for dtype in dict.fromkeys([torch.float32, get_compute_dtype(device)]):
            yield _measure_speedup(name, case, dtype, device, min_speedup if dtype == torch.float32 else None)
