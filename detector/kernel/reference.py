"""Deformable attention in plain PyTorch: the portable fallback, and the reference for the native kernels."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor


def reference_attention(
    values: Tensor, shapes: Sequence[tuple[int, int]], locations: Tensor, weights: Tensor
) -> Tensor:
    """Return the weighted sums of bilinear samples of `values`, with shape [B, Q, heads * head_dim].

    values: [B, cells, heads, head_dim], with the cells of all levels concatenated.
    shapes: the height and width of each level.
    locations: [B, Q, heads, levels, points, 2] as (x, y) in [0, 1]. Out-of-bounds or non-finite ones sample zero.
    weights: [B, Q, heads, levels, points].
    """
    batch_size, _, head_count, head_dim = values.shape
    query_count = locations.shape[1]
    grids = 2 * torch.where(locations.isfinite(), locations, -1).clamp(-1, 2) - 1
    grids, weights = (tensor.transpose(1, 2).flatten(0, 1) for tensor in (grids, weights))
    head_values = values.to(locations.dtype).permute(0, 2, 3, 1).flatten(0, 1)
    level_values = head_values.split([height * width for height, width in shapes], -1)
    output = locations.new_zeros(batch_size * head_count, head_dim, query_count)
    for level, shape in enumerate(shapes):
        samples = F.grid_sample(level_values[level].unflatten(-1, shape), grids[:, :, level], align_corners=False)
        output = output + (samples * weights[:, None, :, level]).sum(-1)
    return output.view(batch_size, head_count * head_dim, query_count).transpose(1, 2).to(values.dtype).contiguous()
