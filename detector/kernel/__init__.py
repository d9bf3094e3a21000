"""The sampling step of deformable attention: a native kernel where it can be built, and plain PyTorch elsewhere."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor

from detector.kernel import build
from detector.kernel.operator import native_attention
from detector.kernel.reference import reference_attention


@dataclass(frozen=True)
class KernelInfo:
    is_native: bool
    description: str


def _get_build_target(device_type: str) -> build.BuildTarget:
    if device_type == "cuda":
        return build.get_cuda_target(torch.cuda.get_device_capability())
    return build.get_cpu_target()


def is_built(device_type: str) -> bool:
    return _get_build_target(device_type).library.exists()


@cache
def load_kernel(device_type: str) -> KernelInfo:
    """Load the native kernel, or report why that failed. Building it on first use takes up to a minute."""
    try:
        if device_type not in ("cpu", "cuda"):
            raise build.BuildError(f"there is no kernel for {device_type}")
        build.load_library(_get_build_target(device_type))
    except build.BuildError as error:
        return KernelInfo(False, f"plain PyTorch, which is slower, because {error}")
    variant = "CUDA" if device_type == "cuda" else f"CPU, {torch.backends.cpu.get_cpu_capability()}"
    return KernelInfo(True, f"native ({variant})")


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _has_native_kernel(device_type: str) -> bool:
    return load_kernel(device_type).is_native


def deformable_attention(
    values: Tensor, shapes: Sequence[tuple[int, int]], locations: Tensor, weights: Tensor
) -> Tensor:
    """Compute `reference_attention` with the fastest available kernel.

    The result has the dtype of `values`. Sums are accumulated in at least float32.
    """
    if values.dtype == torch.float64:
        return reference_attention(values, shapes, locations.double(), weights.double())
    if torch.onnx.is_in_onnx_export() or not _has_native_kernel(values.device.type):
        return reference_attention(values, shapes, locations.float(), weights.float())
    flat_shapes = [side for shape in shapes for side in shape]
    output: Tensor = native_attention(values, flat_shapes, locations.float(), weights.float())
    return output
