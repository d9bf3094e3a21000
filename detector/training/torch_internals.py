"""All uses of private torch interfaces in training. `test_torch_internals.py` fails if torch changes one of them.

The public alternatives are slower. A loop over tensors launches one kernel each, and `GradScaler` cannot divide
gradients by a clipping factor that stays on the device.
"""

from collections.abc import Sequence

import torch
from torch import Tensor


def foreach_lerp_(tensors: list[Tensor], ends: list[Tensor], weight: float) -> None:
    """Move each of `tensors` towards the corresponding item of `ends` by the fraction `weight`, in place."""
    torch._foreach_lerp_(tensors, ends, weight)


def foreach_mul_(tensors: list[Tensor], factor: float) -> None:
    """Multiply each of `tensors` by `factor`, in place."""
    torch._foreach_mul_(tensors, factor)


def foreach_add_(tensors: list[Tensor], updates: Sequence[Tensor], alpha: float) -> None:
    """Add `alpha` times the corresponding item of `updates` to each of `tensors`, in place."""
    torch._foreach_add_(tensors, list(updates), alpha=alpha)


def step_fused_adamw(optimizer: torch.optim.AdamW, gradient_divisor: Tensor, should_skip: Tensor) -> None:
    """Step a fused `optimizer` on gradients divided by `gradient_divisor`, unless `should_skip` is true.

    Both are scalar tensors, so the device is not synchronized. They go in the attributes that `GradScaler` sets.
    """
    vars(optimizer).update(grad_scale=gradient_divisor, found_inf=should_skip.float())
    optimizer.step()
