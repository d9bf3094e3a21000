"""The last stage of strong augmentation: erasing and channel dropout on cached features, or Omni-DETR's on pixels.

Scaling is applied only to pixels: resampled features are blurred, and training on them lowers mAP.
"""

import math
import random
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor
from torchvision.transforms import v2

from detector.box_ops import compute_cell_centres, contains_points
from detector.data.labels import BoxXYXY
from detector.recipe import Recipe
from detector.training.targets import Targets


class RandomErasing(NamedTuple):
    probability: float
    area_range: tuple[float, float]  # as a fraction of the view
    aspect_range: tuple[float, float]


PIXEL_ERASINGS = [
    RandomErasing(0.7, (0.05, 0.2), (0.3, 3.3)),
    RandomErasing(0.5, (0.02, 0.2), (0.1, 6)),
    RandomErasing(0.3, (0.02, 0.2), (0.05, 8)),
]
FEATURE_ERASING_PROBABILITY = 0.5
FEATURE_ERASING_SIDE_RANGE = (0.05, 0.25)  # as a fraction of the view
NO_REGION = (-1, -1, -1, -1)
COLOUR_AUGMENTATION = v2.Compose(
    [
        v2.RandomApply([v2.ColorJitter(hue=0.1)], 0.8),  # the view already jitters brightness, contrast and saturation
        v2.RandomGrayscale(0.2),
        v2.RandomApply([v2.GaussianBlur(9, (0.1, 2))], 0.5),
    ]
)


def apply_strong_augmentation(
    features: Tensor, targets: Targets, recipe: Recipe, rng: random.Random
) -> tuple[Tensor, Targets]:
    """Augment `features` [B, H, W, C] in place, on any device. Fully erased `targets`, on the CPU, get weight 0."""
    if not recipe.augments:
        return features, targets
    if features.dtype == torch.uint8:  # pixels
        erased_regions = _augment_pixels(features, rng)
    else:
        erased_regions = _augment_features(features, recipe.feature_dropout, rng)
    is_top_left_erased, is_bottom_right_erased = (
        contains_points(erased_regions[:, :, None], corner[:, None]) for corner in targets.boxes_xyxy.split(2, -1)
    )
    is_erased = (is_top_left_erased & is_bottom_right_erased).any(1)
    return features, replace(targets, weights=targets.weights * ~is_erased)


def _augment_pixels(images: Tensor, rng: random.Random) -> Tensor:
    """Augment uint8 `images` [B, H, W, 3] in place, and return the normalized erased regions [B, 3, 4]."""
    batch_size, height, width, _ = images.shape
    regions = torch.tensor(
        [[_sample_pixel_region(rng, erasing) for erasing in PIXEL_ERASINGS] for _ in range(batch_size)]
    )
    pixel_regions = (regions * torch.tensor([width, height] * 2)).long().tolist()
    for image, image_regions in zip(images, pixel_regions, strict=True):
        image.copy_(COLOUR_AUGMENTATION(image.permute(2, 0, 1)).permute(1, 2, 0))
        for left, top, right, bottom in image_regions:
            image[top:bottom, left:right].random_(256)
    return regions


def _augment_features(features: Tensor, dropout: float, rng: random.Random) -> Tensor:
    """Augment `features` [B, H, W, C] in place, and return the normalized erased regions [B, 1, 4]."""
    batch_size, height, width, channel_count = features.shape
    regions = torch.tensor([_sample_feature_region(rng) for _ in range(batch_size)])[:, None]
    cell_mask = ~contains_points(regions, compute_cell_centres(height, width)).view(batch_size, height, width, 1)
    channel_mask = (torch.rand(batch_size, 1, 1, channel_count) >= dropout) / (1 - dropout)
    for mask in (cell_mask, channel_mask):
        features.mul_(mask.to(features.device, features.dtype, non_blocking=True))
    return regions


def _sample_pixel_region(rng: random.Random, erasing: RandomErasing) -> BoxXYXY:
    if rng.random() >= erasing.probability:
        return NO_REGION
    area = rng.uniform(*erasing.area_range)
    aspect = math.exp(rng.uniform(*map(math.log, erasing.aspect_range)))
    return _sample_region(rng, min(1, math.sqrt(area * aspect)), min(1, math.sqrt(area / aspect)))


def _sample_feature_region(rng: random.Random) -> BoxXYXY:
    if rng.random() >= FEATURE_ERASING_PROBABILITY:
        return NO_REGION
    return _sample_region(rng, rng.uniform(*FEATURE_ERASING_SIDE_RANGE), rng.uniform(*FEATURE_ERASING_SIDE_RANGE))


def _sample_region(rng: random.Random, width: float, height: float) -> BoxXYXY:
    left, top = rng.uniform(0, 1 - width), rng.uniform(0, 1 - height)
    return left, top, left + width, top + height
