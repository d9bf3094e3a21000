"""DETR's mask head, adapted to run on the features and queries of any detector."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers.models.detr.modeling_detr import DetrMaskHeadSmallConv, DetrMHAttentionMap

from detector.box_ops import box_xyxy_to_cxcywh, compute_cell_centres
from detector.features.pretrained import normalize_pixels

INPUT_SIDE = 512
MEMORY_SIDE = 16
MASK_SIDE = 128
HIDDEN_DIM = 128
HEAD_COUNT = 8
STEM_CHANNELS = 16


class MaskHead(nn.Module):
    """DETR takes high-resolution feature maps from ResNet. DINOv2 has none, so a small stem computes them."""

    def __init__(self, detector_width: int) -> None:
        super().__init__()
        channels = STEM_CHANNELS
        self.input_proj = nn.Conv2d(detector_width, HIDDEN_DIM, 1)
        self.query_proj = nn.Linear(detector_width, HIDDEN_DIM)
        self.fine_stem = nn.Sequential(nn.Conv2d(3, channels, 8, 4, 2), nn.GroupNorm(4, channels), nn.ReLU())
        self.coarse_stem = nn.Sequential(
            nn.Conv2d(channels, 2 * channels, 4, 2, 1), nn.GroupNorm(4, 2 * channels), nn.ReLU()
        )
        self.bbox_attention = DetrMHAttentionMap(HIDDEN_DIM, HEAD_COUNT)
        self.conv_head = DetrMaskHeadSmallConv(
            HIDDEN_DIM + HEAD_COUNT, [HIDDEN_DIM, 2 * channels, channels], HIDDEN_DIM
        )
        self.box_prior_weight = nn.Parameter(torch.tensor(2.0))

    def forward(self, pixels: Tensor, level: Tensor, query_states: Tensor, boxes: Tensor) -> Tensor:
        """Return the mask logits [n, MASK_SIDE, MASK_SIDE] of n objects in one view.

        `pixels` is uint8 [INPUT_SIDE, INPUT_SIDE, 3], `level` is the detector's finest feature level [h, w, width],
        `query_states` is [n, width], and `boxes` is normalized xyxy [n, 4].
        """
        level = self.input_proj(F.interpolate(level.permute(2, 0, 1)[None].float(), 2 * MEMORY_SIDE, mode="bilinear"))
        memory = F.avg_pool2d(level, 2)
        fine_features = self.fine_stem(normalize_pixels(pixels[None]))
        # A deformable decoder holds a query's position in its box, not in its state, so the box biases the attention.
        attention_bias = -_compute_centre_distances(boxes, MEMORY_SIDE).square()
        attention = self.bbox_attention(self.query_proj(query_states)[None], memory, attention_bias[None, :, None])
        attention = attention / attention.amax((2, 3, 4), keepdim=True)
        pyramid = [level, self.coarse_stem(fine_features), fine_features]
        logits = self.conv_head(memory, attention, pyramid)[:, 0].float()
        box_prior = (1 - _compute_centre_distances(boxes, MASK_SIDE).square()).clamp(min=-10)
        return logits + self.box_prior_weight * box_prior


def _compute_centre_distances(boxes: Tensor, side: int) -> Tensor:
    """Return [n, side, side]: each cell's distance from each box's centre, scaled to 1 at its edge midpoints."""
    centre, size = box_xyxy_to_cxcywh(boxes)[:, None].split(2, -1)
    offsets = (compute_cell_centres(side, side, boxes.device) - centre) / (size.clamp(min=1 / side) / 2)
    return offsets.norm(dim=-1).view(-1, side, side)
