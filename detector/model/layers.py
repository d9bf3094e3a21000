"""Layers that several detectors share: ResNet, position embeddings, transformer blocks and prediction heads."""

import math
from collections.abc import Sequence
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor, nn
from torchvision.models import get_model

from detector.box_ops import apply_box_deltas, box_cxcywh_to_xyxy
from detector.features.pretrained import fetch_weights, normalize_pixels
from detector.model.attention import SelfAttention
from detector.model.base import ClassHead, Predictions
from detector.recipe import Recipe

# Initial outputs, as logits.
CLASS_PRIOR = -math.log(99)  # a probability of 0.01
SIGMA_PRIOR = -0.5
SIZE_PRIOR = -2.0


def build_mlp(input_dim: int, hidden_dim: int, output_dim: int, zero_init: bool = False) -> nn.Sequential:
    """Build a two-layer perceptron. With `zero_init`, its initial output is zero."""
    output_layer = nn.Linear(hidden_dim, output_dim)
    if zero_init:
        nn.init.zeros_(output_layer.weight)
        nn.init.zeros_(output_layer.bias)
    return nn.Sequential(nn.Linear(input_dim, hidden_dim), nn.ReLU(inplace=True), output_layer)


def build_class_head(width: int, class_count: int) -> ClassHead:
    head = ClassHead(width, class_count)
    nn.init.normal_(head.weight, std=0.01)
    nn.init.constant_(head.bias, CLASS_PRIOR)
    return head


def build_input_projection(channels: int, width: int, stride: int = 1) -> nn.Sequential:
    """Build a convolution (1×1 at stride 1, 3×3 at stride 2) followed by group normalization."""
    convolution = nn.Conv2d(channels, width, kernel_size=2 * stride - 1, stride=stride, padding=stride - 1)
    nn.init.xavier_uniform_(convolution.weight)
    return nn.Sequential(convolution, nn.GroupNorm(min(32, width // 4), width))


def sine_position_embedding(coordinates: Tensor, channels: int) -> Tensor:
    """Embed `coordinates` [..., k] in [0, 1] as [..., channels], with channels / k for each coordinate."""
    frequency_count = channels // coordinates.shape[-1] // 2
    periods = 10_000 ** (torch.arange(frequency_count, device=coordinates.device) / frequency_count)
    phases = coordinates[..., None] * 2 * math.pi / periods
    return torch.cat([phases.sin(), phases.cos()], -1).flatten(-2)


class ResNet(nn.Module):
    """torchvision's ResNet with timm's weights. Batch normalization, the stem and the first stage are frozen."""

    def __init__(self, name: str) -> None:
        super().__init__()
        resnet = get_model(Path(name).name.partition(".")[0])
        resnet.load_state_dict(load_file(fetch_weights(name) / "model.safetensors"))
        self.stem = nn.Sequential(resnet.conv1, resnet.bn1, resnet.relu, resnet.maxpool, resnet.layer1)
        self.stages = nn.ModuleList([resnet.layer2, resnet.layer3, resnet.layer4])
        self.channels = [resnet.fc.in_features // divisor for divisor in (4, 2, 1)]
        self.stem.requires_grad_(False)
        for module in self.modules():
            if isinstance(module, nn.BatchNorm2d):
                module.requires_grad_(False)
        self.eval().to(memory_format=torch.channels_last)

    def forward(self, pixels: Tensor) -> list[Tensor]:
        """Return feature maps [B, channels, h, w] at strides 8, 16 and 32 for uint8 `pixels` [B, H, W, 3]."""
        feature_maps = [self.stem(normalize_pixels(pixels))]
        for stage in self.stages:
            feature_maps.append(stage(feature_maps[-1]))
        return feature_maps[1:]


class SelfAttentionBlock(nn.Module):
    """Self-attention with a residual connection and post-normalization."""

    def __init__(self, width: int, head_count: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.attention = SelfAttention(width, head_count)

    def forward(self, hidden_states: Tensor, pos_embed: Tensor) -> Tensor:
        return self.norm(hidden_states + self.attention(hidden_states, pos_embed))


class FeedForward(nn.Module):
    """Adds the output of the preceding attention and then that of an MLP, with post-normalization after each."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.mlp = build_mlp(width, 4 * width, width)
        self.attention_norm = nn.LayerNorm(width)
        self.output_norm = nn.LayerNorm(width)

    def forward(self, hidden_states: Tensor, attention_output: Tensor) -> Tensor:
        hidden_states = self.attention_norm(hidden_states + attention_output)
        return self.output_norm(hidden_states + self.mlp(hidden_states))


class DenseHead(nn.Module):
    """Predicts class logits and a box for every cell of a feature map."""

    def __init__(self, width: int, class_count: int) -> None:
        super().__init__()
        self.class_embed = build_class_head(width, class_count)
        self.bbox_embed = build_mlp(width, width // 2, 4, zero_init=True)

    def forward(self, cell_features: Tensor, anchors_cxcywh: Tensor) -> Predictions:
        logits = self.class_embed(cell_features).float()
        boxes_cxcywh = apply_box_deltas(anchors_cxcywh, self.bbox_embed(cell_features))
        return Predictions(logits, box_cxcywh_to_xyxy(boxes_cxcywh))


class PredictionHeads(nn.Module):
    """The class and box heads that all decoder layers share."""

    def __init__(self, recipe: Recipe, class_count: int) -> None:
        super().__init__()
        width = recipe.width
        self.is_gaussian = recipe.gaussian
        self.class_embed = build_class_head(width, class_count)
        self.bbox_embed = nn.Sequential(nn.Linear(width, width), nn.ReLU(), build_mlp(width, width, 8, zero_init=True))

    def forward(self, layer_states: Sequence[Tensor], reference: Tensor) -> Predictions:
        """Predict relative to `reference`: cxcywh boxes [B, Q, 4], or points [B, Q, 2] with `SIZE_PRIOR` as size."""
        hidden_states = torch.stack(list(layer_states))
        reference_logits = reference.float().logit(1e-5)
        deltas, sigma_logits = self.bbox_embed(hidden_states).float().split(4, -1)
        boxes_cxcywh = (deltas + F.pad(reference_logits, (0, 4 - reference.shape[-1]), value=SIZE_PRIOR)).sigmoid()
        sigmas = (sigma_logits + SIGMA_PRIOR).sigmoid() if self.is_gaussian else None
        return Predictions(self.class_embed(hidden_states).float(), box_cxcywh_to_xyxy(boxes_cxcywh), sigmas)
