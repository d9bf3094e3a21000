"""If a test here fails after a torch upgrade, a private interface has changed: update `torch_internals.py`."""

import pytest
import torch

from detector.device import select_device
from detector.training.torch_internals import foreach_add_, foreach_lerp_, foreach_mul_, step_fused_adamw

DEVICE = select_device()


def test_foreach_operations_modify_transposed_views_in_place():
    matrix = torch.arange(6.0, device=DEVICE).view(2, 3)
    other = torch.ones(3, 2, device=DEVICE)
    expected = (matrix * 2 - 3).lerp(other.T, 0.25)
    foreach_mul_([matrix.T], 2)
    foreach_add_([matrix.T], (other,), alpha=-3)
    foreach_lerp_([matrix.T], [other], 0.25)
    torch.testing.assert_close(matrix, expected)


def step_adamw(should_skip):
    """Return a parameter that was 1, and its AdamW state, after a step on gradient 8 with divisor 4."""
    parameter = torch.nn.Parameter(torch.ones(1, device=DEVICE))
    parameter.grad = torch.full_like(parameter, 8)
    optimizer = torch.optim.AdamW([parameter], lr=0.1, betas=(0.5, 0.5), weight_decay=0, fused=True)
    step_fused_adamw(optimizer, torch.tensor(4.0, device=DEVICE), torch.tensor(should_skip, device=DEVICE))
    return parameter, optimizer.state[parameter]


def test_fused_adamw_divides_gradients_by_grad_scale():
    parameter, state = step_adamw(should_skip=False)
    assert state["exp_avg"].item() == pytest.approx(1), "fused AdamW no longer reads its `grad_scale` attribute"
    assert parameter.item() == pytest.approx(0.9)


def test_fused_adamw_skips_step_when_found_inf_is_set():
    parameter, state = step_adamw(should_skip=True)
    assert parameter.item() == 1, "fused AdamW no longer reads its `found_inf` attribute"
    assert state["step"].item() == 0
