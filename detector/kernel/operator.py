"""Defines the torch operator, and registers it with autograd, autocast and torch.compile."""

from typing import Any

import torch
from torch import Tensor

_FORWARD_NAME = "omnilabel::deformable_attention"
_BACKWARD_NAME = "omnilabel::deformable_attention_backward"
_INPUT_SCHEMA = "Tensor values, int[] shapes, Tensor locations, Tensor weights"
torch.library.define(_FORWARD_NAME, f"({_INPUT_SCHEMA}) -> Tensor")
torch.library.define(_BACKWARD_NAME, f"(Tensor grad_output, {_INPUT_SCHEMA}) -> (Tensor, Tensor, Tensor)")

native_attention = torch.ops.omnilabel.deformable_attention.default


def _fake_forward(values: Tensor, shapes: list[int], locations: Tensor, weights: Tensor) -> Tensor:
    return values.new_empty(values.shape[0], locations.shape[1], values.shape[2] * values.shape[3])


def _fake_backward(
    grad_output: Tensor, values: Tensor, shapes: list[int], locations: Tensor, weights: Tensor
) -> tuple[Tensor, ...]:
    return tuple(tensor.new_empty(tensor.shape) for tensor in (values, locations, weights))


def _setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    values, ctx.shapes, locations, weights = inputs
    ctx.save_for_backward(values, locations, weights)


def _backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor, None, Tensor, Tensor]:
    values, locations, weights = ctx.saved_tensors
    native_backward = torch.ops.omnilabel.deformable_attention_backward.default
    grad_values, grad_locations, grad_weights = native_backward(grad_output, values, ctx.shapes, locations, weights)
    return grad_values, None, grad_locations, grad_weights


def _autocast_forward(values: Tensor, shapes: list[int], locations: Tensor, weights: Tensor) -> Any:
    """Cast only `values` to the autocast dtype. `register_autocast` would also round `locations`."""
    device_type = values.device.type
    values = values.to(torch.get_autocast_dtype(device_type))
    with torch.autocast(device_type, enabled=False):
        return native_attention(values, shapes, locations.float(), weights.float())


torch.library.register_fake(_FORWARD_NAME, _fake_forward)
torch.library.register_fake(_BACKWARD_NAME, _fake_backward)
torch.library.register_autograd(_FORWARD_NAME, _backward, setup_context=_setup_context)
for _dispatch_key in ("AutocastCPU", "AutocastCUDA"):
    torch.library.impl(_FORWARD_NAME, _dispatch_key, _autocast_forward)
