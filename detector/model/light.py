"""The default detector: a neck over DINOv2 features, a dense proposal head and a deformable decoder."""

from collections.abc import Sequence
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from detector.box_ops import box_cxcywh_to_xyxy, box_xyxy_to_cxcywh, compute_cell_centres
from detector.capabilities import ATSS_STRIDES
from detector.features.backbone import extract_features
from detector.features.pretrained import load_pretrained, normalize_pixels
from detector.model.attention import DeformableAttention, LevelShapes
from detector.model.base import ClickClassEmbedding, ClickQueries, Detector, DetectorOutput, Predictions, gather_rows
from detector.model.decoder import BoxEmbedding, DecoderLayer
from detector.model.layers import DenseHead
from detector.recipe import Recipe

ATSS_ANCHOR_CELLS = 4  # side of an ATSS anchor, in cells of its level
DENSE_ANCHOR_SIZE = 0.1  # side of the dense head's anchors, as a fraction of the view
NON_PEAK_WEIGHT = 0.15


class Neck(nn.Module):
    """A linear projection followed by a residual 3×3 convolution."""

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.input_proj = nn.Linear(channels, width)
        self.conv = nn.Conv2d(width, width, 3, padding=1).to(memory_format=torch.channels_last)
        self.out_proj = nn.Linear(width, width)
        self.norm = nn.LayerNorm(width)

    def forward(self, features: Tensor) -> Tensor:
        """Map [B, H, W, channels] to [B, H, W, width]."""
        projected = self.input_proj(features)
        convolved = self.conv(projected.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        return self.norm(projected + self.out_proj(convolved.relu_()))


@cache
def get_atss_anchors(height: int, width: int, device: torch.device) -> tuple[Tensor, ...]:
    """Return the cxcywh anchors [cells, 4] of each ATSS level, for a feature map of `height` × `width` cells."""
    shapes = [(height // stride, width // stride) for stride in ATSS_STRIDES]
    return tuple(
        F.pad(compute_cell_centres(*shape, device), (0, 2), value=ATSS_ANCHOR_CELLS / shape[1]) for shape in shapes
    )


class LightDetector(Detector):
    """The decoder's queries are, in order: detection queries, Co-DETR's positive queries and click queries."""

    def __init__(self, recipe: Recipe, channels: int, class_count: int) -> None:
        super().__init__(recipe, class_count)
        width = recipe.width
        self.neck = Neck(channels, width)
        self.dense_head = DenseHead(width, class_count)
        self.atss_head = DenseHead(width, class_count) if recipe.atss_head else None
        self.value_proj = nn.Linear(width, width)
        self.query_proj = nn.Sequential(nn.Linear(width, width), nn.LayerNorm(width))
        self.click_class_embed = ClickClassEmbedding(1 + class_count, width)
        nn.init.normal_(self.click_class_embed.weight, std=0.5)
        # Identifies positive queries, which must not be suppressed by a detection query on the same object.
        self.positive_embed = nn.Parameter(0.5 * torch.randn(width))
        self.box_pos_embed = BoxEmbedding(width)
        self.layers = nn.ModuleList(
            DecoderLayer(recipe, len(recipe.pyramid), class_count) for _ in range(recipe.layers)
        )

    def get_muon_parameters(self) -> list[nn.Parameter]:
        """Return the hidden matrices: not the backbone, input embeddings, output layers or zero-initialized layers."""
        adamw_modules: list[nn.Module] = [self.click_class_embed, self.box_pos_embed.mlp[0]]
        for module in self.modules():
            if isinstance(module, DenseHead | DecoderLayer):
                adamw_modules += [module.class_embed, module.bbox_embed[-1]]
            elif isinstance(module, DeformableAttention):
                adamw_modules += [module.sampling_offsets, module.attention_weights]
        excluded = {*nn.ModuleList(adamw_modules).parameters(), *self.get_reduced_lr_parameters()}
        return [parameter for parameter in self.parameters() if parameter.ndim > 1 and parameter not in excluded]

    def forward(
        self, features: Tensor, clicks: ClickQueries, query_count: int, positive_cells: Tensor | None = None
    ) -> DetectorOutput:
        """Predict from `features` [B, H, W, channels].

        In training, `positive_cells` [B, P] selects the cells that become positive queries. It indexes the dense
        head's cells followed by the ATSS head's.
        """
        _, height, width, _ = features.shape
        feature_map = self.neck(features)
        cell_features = feature_map.flatten(1, 2)
        anchors = F.pad(compute_cell_centres(height, width, features.device), (0, 2), value=DENSE_ANCHOR_SIZE)
        head_predictions = [self.dense_head(cell_features, anchors)]
        if self.atss_head and positive_cells is not None:
            atss_features, _ = _build_pyramid(feature_map, ATSS_STRIDES)
            atss_anchors = torch.cat(get_atss_anchors(height, width, features.device))
            head_predictions.append(self.atss_head(atss_features, atss_anchors))
            cell_features = torch.cat([cell_features, atss_features], 1)

        # Each query starts from the features and the predicted box of one cell.
        objectness = head_predictions[0].logits.detach().amax(-1).view(-1, height, width)
        proposal_cells = _select_proposal_cells(objectness, query_count)
        if positive_cells is None:
            positive_cells = proposal_cells[:, :0]
        detection_count = proposal_cells.shape[1]
        click_start = detection_count + positive_cells.shape[1]
        click_columns = (clicks.points[..., 0] * width).long().clamp(0, width - 1)
        click_rows = (clicks.points[..., 1] * height).long().clamp(0, height - 1)
        query_cells = torch.cat([proposal_cells, positive_cells, click_rows * width + click_columns], 1)
        type_embed = torch.cat(
            [self.positive_embed.expand(*positive_cells.shape, -1), self.click_class_embed(clicks.classes + 1)], 1
        )
        hidden_states = self.query_proj(gather_rows(cell_features, query_cells))
        hidden_states = hidden_states + F.pad(type_embed, (0, 0, detection_count, 0))
        cell_boxes = torch.cat([predictions.boxes_xyxy.detach() for predictions in head_predictions], 1)
        reference_boxes = box_xyxy_to_cxcywh(gather_rows(cell_boxes, query_cells))
        reference_boxes[:, click_start:, :2] = clicks.points

        values, shapes = _build_pyramid(self.value_proj(feature_map), self.recipe.pyramid)
        layer_outputs = []
        for layer in self.layers:
            pos_embed = self.box_pos_embed(reference_boxes, clicks.points)
            hidden_states, logits, boxes, sigmas = layer(
                hidden_states, pos_embed, reference_boxes, values, shapes, detection_count
            )
            layer_outputs.append((logits, boxes, sigmas))
            reference_boxes = boxes.detach()
        logits, boxes, sigmas = map(torch.stack, zip(*layer_outputs, strict=True))
        predictions = Predictions(logits, box_cxcywh_to_xyxy(boxes), sigmas if self.recipe.gaussian else None)
        return DetectorOutput(
            heads=head_predictions,
            detections=predictions[:, :, :detection_count],
            positives=predictions[:, :, detection_count:click_start],
            clicks=predictions[:, :, click_start:],
            levels=[feature_map],
            states=hidden_states[:, :detection_count],
        )


class FineTunedDetector(LightDetector):
    """The light detector with a trainable DINOv2. Its input is pixels."""

    projection: Tensor

    def __init__(self, recipe: Recipe, channels: int, class_count: int, projection: Tensor) -> None:
        super().__init__(recipe, channels, class_count)
        self.register_buffer("projection", projection.clone(), persistent=False)
        self.backbone = load_pretrained("Dinov2Model", recipe.backbone, torch.device("cpu"), torch.float32)

    def get_reduced_lr_parameters(self) -> list[nn.Parameter]:
        return list(self.backbone.parameters())

    def forward(
        self, features: Tensor, clicks: ClickQueries, query_count: int, positive_cells: Tensor | None = None
    ) -> DetectorOutput:
        backbone_features = extract_features(self.backbone, normalize_pixels(features), self.recipe, self.projection)
        return super().forward(backbone_features, clicks, query_count, positive_cells)


def _select_proposal_cells(logits: Tensor, count: int) -> Tensor:
    """Return the flat indices of the `count` best cells of `logits` [B, H, W].

    Local maxima are preferred, so that one high-scoring object does not take the queries of many low-scoring ones.
    """
    is_peak = F.max_pool2d(logits, 3, stride=1, padding=1) == logits
    scores = (logits.sigmoid() * torch.where(is_peak, 1, NON_PEAK_WEIGHT)).flatten(1)
    return scores.topk(min(count, scores.shape[1])).indices


def _build_pyramid(feature_map: Tensor, strides: Sequence[int]) -> tuple[Tensor, LevelShapes]:
    """Average-pool `feature_map` [B, H, W, C] at each stride. Return all cells [B, cells, C] and the level shapes."""
    levels = [
        feature_map if stride == 1 else F.avg_pool2d(feature_map.permute(0, 3, 1, 2), stride).permute(0, 2, 3, 1)
        for stride in strides
    ]
    shapes = [(level.shape[1], level.shape[2]) for level in levels]
    return torch.cat([level.flatten(1, 2) for level in levels], 1), shapes
