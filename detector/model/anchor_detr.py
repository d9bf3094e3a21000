"""Anchor DETR: each query is an anchor point with a pattern embedding, and image attention is row-column decoupled."""

import math

import torch
from torch import Tensor, nn

from detector.box_ops import compute_cell_centres
from detector.model.attention import merge_heads, row_column_attention, split_heads
from detector.model.base import ClickQueries, Detector, DetectorOutput
from detector.model.layers import (
    FeedForward,
    PredictionHeads,
    ResNet,
    SelfAttentionBlock,
    build_input_projection,
    build_mlp,
    sine_position_embedding,
)
from detector.recipe import Recipe

POS_EMBED_GAIN = 2.0
AxisEmbeddings = tuple[Tensor, Tensor]  # position embeddings of x and of y


class RowColumnLayer(nn.Module):
    """Row-column attention over the image, followed by a feed-forward network."""

    def __init__(self, recipe: Recipe) -> None:
        super().__init__()
        width = recipe.width
        self.head_count = recipe.heads
        self.ffn = FeedForward(width)
        self.x_query_proj = nn.Linear(width, width)
        self.y_query_proj = nn.Linear(width, width)
        self.column_key_proj = nn.Linear(width, width)
        self.row_key_proj = nn.Linear(width, width)
        self.value_proj = nn.Linear(width, width)
        self.out_proj = nn.Linear(width, width)
        for linear in (self.x_query_proj, self.y_query_proj, self.column_key_proj, self.row_key_proj, self.value_proj):
            nn.init.xavier_uniform_(linear.weight)
        # With equal query and key projections, a query initially attends near its own position.
        self.column_key_proj.load_state_dict(self.x_query_proj.state_dict())
        self.row_key_proj.load_state_dict(self.y_query_proj.state_dict())

    def forward(
        self, hidden_states: Tensor, query_pos: AxisEmbeddings, memory: Tensor, key_pos: AxisEmbeddings
    ) -> Tensor:
        """Attend from `hidden_states` [B, N, width] to `memory` [B, H, W, width]."""
        projections = (
            self.x_query_proj(hidden_states + query_pos[0]),
            self.y_query_proj(hidden_states + query_pos[1]),
            # The key projections are linear, so columns and rows can be averaged first.
            self.column_key_proj(memory.mean(1) + key_pos[0]),
            self.row_key_proj(memory.mean(2) + key_pos[1]),
            self.value_proj(memory),
        )
        attended = row_column_attention(*(split_heads(tensor, self.head_count) for tensor in projections))
        return self.ffn(hidden_states, self.out_proj(merge_heads(attended)))


class AnchorDetr(Detector):
    anchors: Tensor  # [points, 2]

    def __init__(self, recipe: Recipe, class_count: int) -> None:
        super().__init__(recipe, class_count)
        width = recipe.width
        anchor_count = recipe.queries // recipe.patterns
        self.backbone = ResNet(recipe.backbone)
        self.input_proj = build_input_projection(self.backbone.channels[-1], width)
        if recipe.learns_anchors:
            self.anchors = nn.Parameter(torch.rand(anchor_count, 2))
        else:
            grid_side = math.isqrt(anchor_count)
            self.register_buffer("anchors", compute_cell_centres(grid_side, grid_side).clone())
        self.patterns = nn.Parameter(torch.randn(recipe.patterns, width))
        self.axis_pos_embed = build_mlp(width, width, width)
        self.point_pos_embed = build_mlp(width, width, width)
        # With the default initialization, position embeddings are too small to distinguish the queries of a pattern.
        for module in (*self.axis_pos_embed, *self.point_pos_embed):
            if isinstance(module, nn.Linear):
                nn.init.normal_(module.weight, std=POS_EMBED_GAIN / math.sqrt(width))
        self.encoder = nn.ModuleList(RowColumnLayer(recipe) for _ in range(recipe.encoder_layers))
        self.self_attn = nn.ModuleList(SelfAttentionBlock(width, recipe.heads) for _ in range(recipe.layers))
        self.layers = nn.ModuleList(RowColumnLayer(recipe) for _ in range(recipe.layers))
        self.prediction_heads = PredictionHeads(recipe, class_count)

    def get_reduced_lr_parameters(self) -> list[nn.Parameter]:
        return list(self.backbone.parameters())

    def _embed_axes(self, points: Tensor) -> AxisEmbeddings:
        x_embed, y_embed = (
            self.axis_pos_embed(sine_position_embedding(axis, self.recipe.width)) for axis in points.split(1, -1)
        )
        return x_embed, y_embed

    def forward(
        self, features: Tensor, clicks: ClickQueries, query_count: int, positive_cells: Tensor | None = None
    ) -> DetectorOutput:
        memory = self.input_proj(self.backbone(features)[-1]).permute(0, 2, 3, 1)
        batch_size, height, width, _ = memory.shape
        cell_pos = self._embed_axes(compute_cell_centres(height, width, memory.device))
        key_pos = cell_pos[0][:width], cell_pos[1][::width]
        for layer in self.encoder:
            memory = layer(memory.flatten(1, 2), cell_pos, memory, key_pos).view_as(memory)

        points = self.anchors.repeat(len(self.patterns), 1)
        hidden_states = self.patterns.repeat_interleave(len(self.anchors), 0).expand(batch_size, -1, -1)
        pos_embed = self.point_pos_embed(sine_position_embedding(points, self.recipe.width))
        query_pos = self._embed_axes(points)
        layer_states = []
        for self_attn, layer in zip(self.self_attn, self.layers, strict=True):
            hidden_states = layer(self_attn(hidden_states, pos_embed), query_pos, memory, key_pos)
            layer_states.append(hidden_states)
        detections = self.prediction_heads(layer_states, points[None])
        return DetectorOutput.from_detections(detections, clicks, [memory], hidden_states)
