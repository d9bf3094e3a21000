"""Co-DETR's auxiliary heads for a deformable encoder. They run only in training."""

import torch
from torch import Tensor, nn
from torchvision.models.detection.faster_rcnn import TwoMLPHead
from torchvision.models.detection.rpn import AnchorGenerator, RegionProposalNetwork, RPNHead
from torchvision.ops import MultiScaleRoIAlign

from detector.model.base import ClassHead
from detector.model.layers import DenseHead, build_input_projection, sine_position_embedding
from detector.recipe import Recipe

STRIDES = (8, 16, 32, 64, 128)
ANCHOR_CELLS = 8  # side of an ATSS anchor, in cells of its level
RPN_ASPECT_RATIOS = (0.5, 1.0, 2.0)
ROI_SIDE = 7


class PositiveQueries(nn.Module):
    """Converts the positive samples of an auxiliary head to decoder queries."""

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.width = width
        self.box_proj = nn.Sequential(nn.Linear(2 * width, 2 * width), nn.LayerNorm(2 * width))
        self.feature_proj = nn.Sequential(nn.Linear(channels, width), nn.LayerNorm(width))

    def forward(self, boxes_cxcywh: Tensor, features: Tensor) -> tuple[Tensor, Tensor]:
        """Return the content and the position embedding of each query."""
        content, pos_embed = self.box_proj(sine_position_embedding(boxes_cxcywh, 2 * self.width)).chunk(2, -1)
        return content + self.feature_proj(features), pos_embed


class FasterRcnn(nn.Module):
    """The modules of the Faster R-CNN head. The Co-DETR loss runs them."""

    def __init__(self, recipe: Recipe, class_count: int) -> None:
        super().__init__()
        width = recipe.width
        hidden_dim = 4 * width
        anchor_sizes = tuple((4 * stride,) for stride in STRIDES)
        self.rpn = RegionProposalNetwork(
            AnchorGenerator(anchor_sizes, (RPN_ASPECT_RATIOS,) * len(STRIDES)),
            RPNHead(width, len(RPN_ASPECT_RATIOS)),
            fg_iou_thresh=0.7,
            bg_iou_thresh=0.3,
            batch_size_per_image=256,
            positive_fraction=0.5,
            pre_nms_top_n={"training": 4 * recipe.rcnn_samples},
            post_nms_top_n={"training": 2 * recipe.rcnn_samples},
            nms_thresh=0.7,
        )
        self.pool = MultiScaleRoIAlign([str(level) for level in range(len(STRIDES) - 1)], ROI_SIDE, sampling_ratio=2)
        self.box_head = TwoMLPHead(width * ROI_SIDE**2, hidden_dim)
        self.class_embed = ClassHead(hidden_dim, class_count)  # the background logit is fixed at 0
        self.bbox_embed = nn.Linear(hidden_dim, 4)
        nn.init.zeros_(self.bbox_embed.weight)
        self.queries = PositiveQueries(hidden_dim, width)


class AuxiliaryHeads(nn.Module):
    def __init__(self, recipe: Recipe, class_count: int) -> None:
        super().__init__()
        self.extra_level_proj = build_input_projection(recipe.width, recipe.width, stride=2)
        self.atss_head = DenseHead(recipe.width, class_count) if recipe.atss_head else None
        self.atss_queries = PositiveQueries(recipe.width, recipe.width)
        self.rcnn = FasterRcnn(recipe, class_count) if recipe.rcnn_samples else None

    def build_pyramid(self, levels: list[Tensor]) -> list[Tensor]:
        """Return `levels` and one coarser level as float32 feature maps [B, width, h, w]."""
        feature_maps = [level.permute(0, 3, 1, 2).to(torch.float32) for level in levels]
        return [*feature_maps, self.extra_level_proj(feature_maps[-1]).float()]
