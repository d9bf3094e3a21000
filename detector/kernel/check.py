"""Compares the active kernel with the float64 reference implementation."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from detector.kernel import deformable_attention
from detector.kernel.reference import reference_attention

AttentionFunction = Callable[[Tensor, Sequence[tuple[int, int]], Tensor, Tensor], Tensor]
# Relative to the largest expected value. A 16-bit result is rounded once, when its float32 sum is stored.
TOLERANCE = {torch.float32: 2e-5, torch.float16: 1e-3, torch.bfloat16: 8e-3}


@dataclass(frozen=True)
class KernelCase:
    """The dimensions of one test input."""

    batch_size: int
    query_count: int
    head_count: int
    head_dim: int
    shapes: tuple[tuple[int, int], ...]
    point_count: int

    def create_inputs(self, device: torch.device, dtype: torch.dtype, edge_cases: bool = False) -> list[Tensor]:
        """Return random values, sampling locations, weights and an output gradient.

        With `edge_cases`, some locations are outside the feature map or not finite.
        """
        generator = torch.Generator().manual_seed(0)
        weights_shape = (self.batch_size, self.query_count, self.head_count, len(self.shapes), self.point_count)
        output_shape = (self.batch_size, self.query_count, self.head_count * self.head_dim)
        cell_count = sum(height * width for height, width in self.shapes)
        values = torch.randn(self.batch_size, cell_count, self.head_count, self.head_dim, generator=generator)
        grad_output = torch.randn(output_shape, generator=generator)
        weights = torch.rand(weights_shape, generator=generator)
        locations = torch.rand(*weights_shape, 2, generator=generator)
        if edge_cases:
            level_sizes = torch.tensor(self.shapes).flip(-1)[:, None]
            # Avoid cell centres, where the gradient is discontinuous and rounding would decide its value.
            fractions = 0.01 + 0.98 * torch.rand(locations.shape, generator=generator)
            locations = ((locations * (level_sizes + 5)).floor() - 2.5 + fractions) / level_sizes
            for index, extreme_value in enumerate((torch.nan, torch.inf, -torch.inf, 3e38)):
                locations.view(-1)[7 * index + 3 :: 61] = extreme_value
        return [values.to(device, dtype), locations.to(device), weights.to(device), grad_output.to(device, dtype)]

    def run(self, attention: AttentionFunction, inputs: Sequence[Tensor]) -> list[Tensor]:
        """Return the output, followed by the gradients of the values, locations and weights."""
        values, locations, weights = (tensor.detach().requires_grad_() for tensor in inputs[:3])
        output = attention(values, self.shapes, locations, weights)
        return [output.detach(), *torch.autograd.grad(output, (values, locations, weights), inputs[3])]

    def measure_error(self, device: torch.device, dtype: torch.dtype) -> float:
        """Return the largest relative error of the output and the gradients."""
        inputs = self.create_inputs(device, dtype, edge_cases=True)
        expected_results = self.run(reference_attention, [tensor.cpu().double() for tensor in inputs])
        errors = [
            ((actual.cpu() - expected).abs().max() / expected.abs().max().clamp(min=1)).nan_to_num(torch.inf).item()
            for actual, expected in zip(self.run(deformable_attention, inputs), expected_results, strict=True)
            if expected.numel()
        ]
        return max(errors, default=0.0)


CASES = (
    KernelCase(2, 37, 8, 32, ((12, 16), (6, 8), (3, 4)), 4),
    KernelCase(3, 50, 8, 16, ((32, 32), (16, 16)), 4),
    KernelCase(1, 9, 3, 7, ((5, 1), (1, 1)), 3),
    KernelCase(2, 11, 2, 6, ((4, 9),), 2),
    KernelCase(67, 3, 1, 300, ((3, 3),), 1),
    KernelCase(2, 0, 2, 8, ((3, 3),), 2),
    KernelCase(0, 4, 2, 8, ((3, 3),), 2),
)


def measure_max_errors(device: torch.device) -> dict[torch.dtype, float]:
    return {dtype: max(case.measure_error(device, dtype) for case in CASES) for dtype in TOLERANCE}
