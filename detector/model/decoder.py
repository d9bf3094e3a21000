"""The light detector's deformable decoder, which refines its boxes in every layer."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from detector.box_ops import apply_box_deltas
from detector.model.attention import DeformableAttention, LevelShapes, SelfAttention
from detector.model.layers import SIGMA_PRIOR, build_class_head, build_mlp
from detector.recipe import Recipe

SELF_ATTENTION_HEADS = 4
FREQUENCY_COUNT = 6


class BoxEmbedding(nn.Module):
    """The position embedding of a query: its box, and the offset of its click within that box."""

    frequencies: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("frequencies", math.pi * 2.0 ** torch.arange(FREQUENCY_COUNT), persistent=False)
        self.mlp = build_mlp(4 * FREQUENCY_COUNT + 4, width, width)

    def forward(self, boxes_cxcywh: Tensor, click_points: Tensor) -> Tensor:
        """Embed `boxes_cxcywh` [B, Q, 4], of which the last K belong to `click_points` [B, K, 2]."""
        centres, sizes = boxes_cxcywh.split(2, -1)
        phases = (centres[..., None] * self.frequencies).flatten(-2)
        click_start = boxes_cxcywh.shape[1] - click_points.shape[1]
        click_offsets = (click_points - centres[:, click_start:]) / sizes[:, click_start:]
        click_offsets = F.pad(click_offsets, (0, 0, click_start, 0)).clamp(-1, 1)
        return self.mlp(torch.cat([phases.sin(), phases.cos(), sizes.log() + 2, 4 * click_offsets], -1))


class DecoderLayer(nn.Module):
    """Cross-attention, self-attention and a feed-forward network, followed by this layer's prediction heads."""

    def __init__(self, recipe: Recipe, level_count: int, class_count: int) -> None:
        super().__init__()
        width = recipe.width
        self.self_attn = SelfAttention(width, SELF_ATTENTION_HEADS)
        self.cross_attn = DeformableAttention(width, recipe.heads, level_count, recipe.points)
        self.ffn = build_mlp(width, 3 * width, width)
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(3))
        self.class_embed = build_class_head(width, class_count)
        self.bbox_embed = build_mlp(width, width, 8 if recipe.gaussian else 4, zero_init=True)

    def forward(
        self,
        hidden_states: Tensor,
        pos_embed: Tensor,
        boxes_cxcywh: Tensor,
        values: Tensor,
        shapes: LevelShapes,
        detection_count: int,
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return the hidden states, class logits, refined cxcywh boxes and sigmas (empty unless `recipe.gaussian`)."""
        attended = self.cross_attn(hidden_states + pos_embed, boxes_cxcywh, values, shapes)
        hidden_states = self.norms[0](hidden_states + attended)
        # Only detection queries are attended to, so click and positive queries cannot leak the ground truth.
        attended = self.self_attn(hidden_states, pos_embed, detection_count)
        hidden_states = self.norms[1](hidden_states + attended)
        hidden_states = self.norms[2](hidden_states + self.ffn(hidden_states))

        box_outputs = self.bbox_embed(hidden_states).float()
        sigmas = (box_outputs[..., 4:] + SIGMA_PRIOR).sigmoid()
        logits = self.class_embed(hidden_states).float()
        return hidden_states, logits, apply_box_deltas(boxes_cxcywh, 0.5 * box_outputs[..., :4]), sigmas
