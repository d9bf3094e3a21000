"""Deformable DETR as Omni-DETR uses it: single-stage, without iterative box refinement."""

import torch
from torch import Tensor, nn

from detector.box_ops import compute_cell_centres
from detector.model.attention import DeformableAttention, LevelShapes
from detector.model.auxiliary_heads import AuxiliaryHeads
from detector.model.base import ClickQueries, Detector, DetectorOutput, Predictions
from detector.model.layers import (
    FeedForward,
    PredictionHeads,
    ResNet,
    SelfAttentionBlock,
    build_input_projection,
    sine_position_embedding,
)
from detector.recipe import Recipe

LEVEL_COUNT = 4


class DeformableLayer(nn.Module):
    """An encoder or decoder layer. In the encoder, `cross_attn` attends from the image features to themselves."""

    def __init__(self, recipe: Recipe, is_decoder: bool) -> None:
        super().__init__()
        self.self_attn = SelfAttentionBlock(recipe.width, recipe.heads) if is_decoder else None
        self.value_proj = nn.Linear(recipe.width, recipe.width)
        nn.init.xavier_uniform_(self.value_proj.weight)
        self.cross_attn = DeformableAttention(recipe.width, recipe.heads, LEVEL_COUNT, recipe.points)
        self.ffn = FeedForward(recipe.width)

    def forward(
        self, hidden_states: Tensor, pos_embed: Tensor, reference: Tensor, values: Tensor, shapes: LevelShapes
    ) -> Tensor:
        """The caller computes `values` with `value_proj`, so that several groups of queries can share them."""
        if self.self_attn:
            hidden_states = self.self_attn(hidden_states, pos_embed)
        return self.ffn(hidden_states, self.cross_attn(hidden_states + pos_embed, reference, values, shapes))


class DeformableDetr(Detector):
    def __init__(self, recipe: Recipe, class_count: int) -> None:
        super().__init__(recipe, class_count)
        width = recipe.width
        self.backbone = ResNet(recipe.backbone)
        self.input_proj = nn.ModuleList(build_input_projection(channels, width) for channels in self.backbone.channels)
        self.extra_level_proj = build_input_projection(self.backbone.channels[-1], width, stride=2)
        self.level_embed = nn.Parameter(torch.randn(LEVEL_COUNT, width))
        self.encoder = nn.ModuleList(DeformableLayer(recipe, is_decoder=False) for _ in range(recipe.encoder_layers))
        self.layers = nn.ModuleList(DeformableLayer(recipe, is_decoder=True) for _ in range(recipe.layers))
        self.query_embed = nn.Parameter(torch.randn(recipe.queries, width))
        self.query_pos_embed = nn.Parameter(torch.randn(recipe.queries, width))
        self.reference_points = nn.Linear(width, 2)
        nn.init.xavier_uniform_(self.reference_points.weight)
        self.prediction_heads = PredictionHeads(recipe, class_count)
        self.auxiliary_heads = AuxiliaryHeads(recipe, class_count) if recipe.atss_head or recipe.rcnn_samples else None

    def get_reduced_lr_parameters(self) -> list[nn.Parameter]:
        """Return the backbone and, as in the paper, the layers that predict reference points and sampling offsets."""
        offset_layers = [
            module.sampling_offsets for module in self.modules() if isinstance(module, DeformableAttention)
        ]
        return list(nn.ModuleList([self.backbone, self.reference_points, *offset_layers]).parameters())

    def _encode(self, pixels: Tensor) -> list[Tensor]:
        """Return the encoder's output [B, h, w, width] for each level."""
        backbone_maps = self.backbone(pixels)
        feature_maps = [project(features) for project, features in zip(self.input_proj, backbone_maps, strict=True)]
        feature_maps.append(self.extra_level_proj(backbone_maps[-1]))
        shapes = [(feature_map.shape[2], feature_map.shape[3]) for feature_map in feature_maps]
        level_centres = [compute_cell_centres(*shape, pixels.device) for shape in shapes]
        pos_embed = torch.cat(
            [
                sine_position_embedding(centres, self.recipe.width) + self.level_embed[level]
                for level, centres in enumerate(level_centres)
            ]
        )
        memory = torch.cat([feature_map.flatten(2).mT for feature_map in feature_maps], 1)
        pos_embed = pos_embed.to(memory.dtype)
        reference = torch.cat(level_centres).expand(len(pixels), -1, -1)
        for layer in self.encoder:
            memory = layer(memory, pos_embed, reference, layer.value_proj(memory), shapes)  # type: ignore[operator]
        flat_levels = memory.split([height * width for height, width in shapes], 1)
        return [level.unflatten(1, shape) for level, shape in zip(flat_levels, shapes, strict=True)]

    def project_values(self, levels: list[Tensor]) -> list[Tensor]:
        """Return the attention values of each decoder layer. All groups of queries share them."""
        memory = torch.cat([level.flatten(1, 2) for level in levels], 1)
        return [layer.value_proj(memory) for layer in self.layers]  # type: ignore[operator]

    def decode(
        self, hidden_states: Tensor, pos_embed: Tensor, reference: Tensor, levels: list[Tensor], values: list[Tensor]
    ) -> tuple[Predictions, Tensor]:
        """Decode one group of queries. Return the predictions of every layer and the last hidden states."""
        shapes = [(level.shape[1], level.shape[2]) for level in levels]
        layer_states = []
        for layer, layer_values in zip(self.layers, values, strict=True):
            hidden_states = layer(hidden_states, pos_embed, reference, layer_values, shapes)
            layer_states.append(hidden_states)
        return self.prediction_heads(layer_states, reference), hidden_states

    def forward(
        self, features: Tensor, clicks: ClickQueries, query_count: int, positive_cells: Tensor | None = None
    ) -> DetectorOutput:
        levels = self._encode(features)
        queries = self.query_embed.expand(len(features), -1, -1)
        pos_embed = self.query_pos_embed.expand(len(features), -1, -1)
        reference = self.reference_points(pos_embed).float().sigmoid()
        detections, hidden_states = self.decode(queries, pos_embed, reference, levels, self.project_values(levels))
        return DetectorOutput.from_detections(detections, clicks, levels, hidden_states)
