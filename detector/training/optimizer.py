"""Muon for the hidden weight matrices and AdamW for the rest, in one step that never synchronizes the device."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn

from detector.device import get_compute_dtype
from detector.model.base import Detector
from detector.recipe import Recipe
from detector.training.torch_internals import foreach_add_, foreach_mul_, step_fused_adamw

MUON_MOMENTUM = 0.95
NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.7750, 2.0315)
NEWTON_SCHULZ_STEPS = 5
FLOAT16_LOSS_SCALE = 128.0


def _orthogonalize(matrices: Tensor) -> Tensor:
    """Return `matrices` [n, rows, columns], where rows <= columns, with all singular values close to 1."""
    a, b, c = NEWTON_SCHULZ_COEFFICIENTS
    x = (matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)).to(get_compute_dtype(matrices.device))
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x.float()


def _view_as_wide_matrix(weight: Tensor) -> Tensor:
    """Return a 2-D view of `weight` with rows <= columns. A convolution's weight must be channels-last."""
    matrix = (weight.permute(0, 2, 3, 1) if weight.ndim == 4 else weight).view(len(weight), -1)
    return matrix if matrix.shape[0] <= matrix.shape[1] else matrix.T


class Optimizer:
    """Batches matrices of equal shape. `torch.optim.Muon` loops over them, which costs more than the backward pass."""

    def __init__(self, model: Detector, recipe: Recipe) -> None:
        self.recipe = recipe
        self.parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]

        muon_parameters = model.get_muon_parameters()
        self._muon_groups: dict[torch.Size, list[nn.Parameter]] = defaultdict(list)
        for parameter in muon_parameters:
            self._muon_groups[_view_as_wide_matrix(parameter).shape].append(parameter)
        self._momentum_buffers = [
            torch.zeros(len(group), *shape, device=group[0].device) for shape, group in self._muon_groups.items()
        ]

        # Checkpoints store the state by position, so changing the order of groups or parameters needs a migration.
        muon_set, reduced_lr_set = set(muon_parameters), set(model.get_reduced_lr_parameters())
        adam_parameters = [parameter for parameter in self.parameters if parameter not in muon_set]
        adam_groups = [
            {"params": [parameter for parameter in adam_parameters if parameter not in reduced_lr_set]},
            {"params": [parameter for parameter in adam_parameters if parameter in reduced_lr_set]},
        ]
        betas = (0.9, 0.99) if muon_parameters else (0.9, 0.999)
        weight_decay = 0 if muon_parameters else recipe.weight_decay
        self._adam = torch.optim.AdamW(adam_groups, betas=betas, weight_decay=weight_decay, fused=True)

        # Small gradients would underflow float16. Gradient clipping divides the scale out again.
        is_float16 = get_compute_dtype(adam_parameters[0].device) == torch.float16
        self._loss_scale = FLOAT16_LOSS_SCALE if is_float16 else 1.0

    def step(self, loss: Tensor, lr: float) -> None:
        """Backpropagate `loss`, clip the gradients and update the weights. Non-finite gradients are discarded."""
        for parameter in self.parameters:
            parameter.grad = None
        (loss * self._loss_scale).backward()
        with torch.no_grad():
            gradients = [parameter.grad for parameter in self.parameters if parameter.grad is not None]
            gradient_norm = nn.utils.get_total_norm(gradients, foreach=True)
            gradient_divisor = (gradient_norm / self.recipe.clip_norm).clamp(min=self._loss_scale)
            full_lr_group, reduced_lr_group = self._adam.param_groups
            full_lr_group["lr"] = lr
            reduced_lr_group["lr"] = lr * self.recipe.backbone_rate
            step_fused_adamw(self._adam, gradient_divisor, should_skip=~gradient_norm.isfinite())
            for group, momentum_buffer in zip(self._muon_groups.values(), self._momentum_buffers, strict=True):
                self._step_muon(group, momentum_buffer, gradient_divisor, lr)

    def _step_muon(
        self, group: list[nn.Parameter], momentum_buffer: Tensor, gradient_divisor: Tensor, lr: float
    ) -> None:
        gradients = torch.stack(
            [_view_as_wide_matrix(torch.zeros_like(weight) if weight.grad is None else weight.grad) for weight in group]
        )
        gradients = gradients.div_(gradient_divisor).nan_to_num_(0, 0, 0)
        momentum_buffer.lerp_(gradients, 1 - MUON_MOMENTUM)
        updates = _orthogonalize(gradients.lerp_(momentum_buffer, MUON_MOMENTUM))
        matrices = [_view_as_wide_matrix(weight) for weight in group]
        foreach_mul_(matrices, 1 - lr * self.recipe.weight_decay)
        # Scaled to the magnitude of an AdamW update, so that one learning rate suits both.
        foreach_add_(matrices, updates.unbind(), alpha=-lr * self.recipe.muon_lr_scale * updates.shape[2] ** 0.5)

    def state_dict(self) -> dict[str, Any]:
        return {"muon_momentum_buffers": self._momentum_buffers, "adam": self._adam.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Load `state`. A parameter that has since grown for new classes restarts its AdamW statistics."""
        for buffer, saved_buffer in zip(self._momentum_buffers, state["muon_momentum_buffers"], strict=True):
            buffer.copy_(saved_buffer)
        parameters = [parameter for group in self._adam.param_groups for parameter in group["params"]]
        compatible_state = {
            index: statistics
            for index, statistics in state["adam"]["state"].items()
            if statistics["exp_avg"].shape == parameters[index].shape
        }
        self._adam.load_state_dict({"state": compatible_state, "param_groups": self._adam.state_dict()["param_groups"]})
