"""Self-attention, deformable attention and row-column attention."""

import math

import torch
from torch import Tensor, nn

from detector.attention_ops import full_attention
from detector.kernel import deformable_attention

LevelShapes = list[tuple[int, int]]  # height and width of each feature level


def split_heads(tensor: Tensor, head_count: int) -> Tensor:
    """Reshape [B, ..., width] to [B, heads, ..., head_dim]."""
    return tensor.unflatten(-1, (head_count, -1)).movedim(-2, 1)


def merge_heads(tensor: Tensor) -> Tensor:
    """Reshape [B, heads, N, head_dim] to [B, N, width]."""
    return tensor.transpose(1, 2).flatten(2)


class SelfAttention(nn.Module):
    """Multi-head attention among the queries. The position embedding is added to queries and keys, not to values."""

    def __init__(self, width: int, head_count: int) -> None:
        super().__init__()
        self.head_count = head_count
        self.query_key_proj = nn.Linear(width, 2 * width)
        self.value_proj = nn.Linear(width, width)
        self.out_proj = nn.Linear(width, width)

    def forward(self, hidden_states: Tensor, pos_embed: Tensor, key_count: int | None = None) -> Tensor:
        """Attend within `hidden_states` [B, Q, width]. Only the first `key_count` (default: all) are attended to."""
        query, key = self.query_key_proj(hidden_states + pos_embed).chunk(2, -1)
        if key_count is not None:
            key, hidden_states = key[:, :key_count], hidden_states[:, :key_count]
        value = self.value_proj(hidden_states)
        attended = full_attention(*(split_heads(tensor, self.head_count) for tensor in (query, key, value)))
        return self.out_proj(merge_heads(attended))


class DeformableAttention(nn.Module):
    """Multi-scale deformable attention: each query samples a few learned locations around its reference."""

    def __init__(self, width: int, head_count: int, level_count: int, point_count: int) -> None:
        super().__init__()
        self.layout = (head_count, level_count, point_count)
        self.sampling_offsets = nn.Linear(width, head_count * level_count * point_count * 2)
        self.attention_weights = nn.Linear(width, head_count * level_count * point_count)
        self.out_proj = nn.Linear(width, width)

        # Initially each head samples along a different direction, from the centre of the box to its edge.
        angles = torch.arange(head_count) * (2 * math.pi / head_count)
        directions = torch.stack([angles.cos(), angles.sin()], -1)
        directions = directions / directions.abs().amax(-1, keepdim=True)
        distances = torch.arange(1, point_count + 1).view(1, 1, point_count, 1)
        initial_offsets = directions.view(head_count, 1, 1, 2) * distances
        self.sampling_offsets.bias.data = initial_offsets.repeat(1, level_count, 1, 1).flatten()
        for parameter in (self.sampling_offsets.weight, self.attention_weights.weight, self.attention_weights.bias):
            nn.init.zeros_(parameter)
        nn.init.xavier_uniform_(self.out_proj.weight)

    def compute_sampling(self, queries: Tensor, reference: Tensor, shapes: LevelShapes) -> tuple[Tensor, Tensor]:
        """Return the sampling locations [B, Q, heads, levels, points, 2] and their attention weights.

        Offsets are relative to the box size if `reference` holds boxes, and in cells if it holds points.
        """
        head_count, level_count, point_count = self.layout
        weights = self.attention_weights(queries).unflatten(-1, (head_count, -1)).float().softmax(-1)
        # Locations stay in float32: bfloat16 would round them to 1/256 of the image.
        offsets = self.sampling_offsets(queries).float().unflatten(-1, (-1, 2))
        if reference.shape[-1] == 4:
            offset_scale = reference[:, :, None, 2:] / (2 * point_count)
        else:
            cell_sizes = 1 / offsets.new_tensor([shape[::-1] for shape in shapes])
            offset_scale = cell_sizes.repeat_interleave(point_count, 0).repeat(head_count, 1)
        locations = torch.addcmul(reference[:, :, None, :2], offsets, offset_scale).unflatten(2, self.layout)
        return locations, weights.unflatten(-1, (level_count, point_count))

    def forward(self, queries: Tensor, reference: Tensor, values: Tensor, shapes: LevelShapes) -> Tensor:
        """Attend from `queries` [B, Q, width] to `values` [B, cells, width].

        `reference` holds points [B, Q, 2] or cxcywh boxes [B, Q, 4].
        """
        locations, weights = self.compute_sampling(queries, reference, shapes)
        values = values.unflatten(-1, (self.layout[0], -1))
        return self.out_proj(deformable_attention(values, shapes, locations, weights))


def row_column_attention(
    x_queries: Tensor, y_queries: Tensor, column_keys: Tensor, row_keys: Tensor, values: Tensor
) -> Tensor:
    """Compute Anchor DETR's attention, which weights rows and columns separately and so stores no per-cell scores.

    Queries are [B, heads, N, head_dim], keys [B, heads, W or H, head_dim] and values [B, heads, H, W, head_dim].
    """
    scale = x_queries.shape[-1] ** -0.5
    row_weights = (scale * y_queries @ row_keys.mT).softmax(-1)
    column_weights = (scale * x_queries @ column_keys.mT).softmax(-1)
    first_weights, second_weights = row_weights, column_weights
    if values.shape[3] > values.shape[2]:  # reducing the longer axis first gives a smaller intermediate
        first_weights, second_weights = column_weights, row_weights
        values = values.transpose(2, 3)
    partial_sums = (first_weights @ values.flatten(3)).unflatten(-1, values.shape[3:])
    return (second_weights[..., None] * partial_sums).sum(-2)
