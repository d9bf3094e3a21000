"""Trains a mask head over a frozen detector, with DETR's dice and focal losses."""

import random
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torchvision.ops import sigmoid_focal_loss

from detector.box_ops import box_xyxy_to_cxcywh, transform_boxes
from detector.data import masks
from detector.data.labels import Example
from detector.device import mixed_precision
from detector.features.views import View, compute_tiles, stack_transforms
from detector.inference.mask_head_predictor import MaskHeadPredictor
from detector.model.mask_head import MASK_SIDE

MAX_OBJECTS_PER_STEP = 8
VIEW_ROUNDS = 2  # the plain full image and one augmented copy
LEARNING_RATE = 2e-3
BOX_JITTER = 0.04  # the sigma of each edge, in units of the box size


def fit_mask_head(
    predictor: MaskHeadPredictor, examples: Sequence[Example], lr_factors: Iterator[float], seed: int = 0
) -> Iterator[float]:
    """Train `predictor.head` for one step per item of `lr_factors`, and yield each step's loss.

    Every example must have a box with a mask.
    """
    head, source = predictor.head, predictor.source
    rng = random.Random(seed)
    optimizer = torch.optim.AdamW(head.parameters(), weight_decay=1e-4)
    for lr_factor in lr_factors:
        example = rng.choice(examples)
        view_index = rng.randrange(VIEW_ROUNDS) * len(compute_tiles(example, source.recipe))
        boxes, target_masks = _sample_objects(example, source.get_view(example, view_index), rng)
        boxes = boxes.to(source.device)
        inputs = predictor.compute_head_inputs(example, view_index, boxes, caches_features=True)
        with mixed_precision(source.device):
            logits = head(*inputs, boxes)
        loss = _compute_mask_loss(logits, target_masks.to(source.device))
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(head.parameters(), 1.0)
        optimizer.param_groups[0]["lr"] = LEARNING_RATE * lr_factor
        optimizer.step()
        yield loss.item()


def _sample_objects(example: Example, view: View, rng: random.Random) -> tuple[Tensor, Tensor]:
    """Return the jittered boxes [n, 4] and the masks [n, MASK_SIDE, MASK_SIDE] of random objects, as seen in `view`."""
    objects = [(mark.corners, mark.mask) for mark in example.evidence.marks if mark.is_box and mark.mask]
    objects = rng.sample(objects, min(len(objects), MAX_OBJECTS_PER_STEP))
    image_size = example.width, example.height
    scale, shift = (part[0] for part in stack_transforms([view]))
    pixel_boxes = torch.tensor([box for box, _ in objects])
    boxes = transform_boxes(pixel_boxes, scale / torch.tensor(image_size), shift).clamp(0, 1)
    boxes += BOX_JITTER * torch.randn_like(boxes) * box_xyxy_to_cxcywh(boxes)[:, 2:].tile(2)
    bitmaps = []
    for _, mask in objects:
        image = Image.fromarray(masks.to_bitmap(mask, *image_size)).convert("RGB")
        bitmaps.append(np.asarray(view.without_colour_jitter().render(image, MASK_SIDE, padding=(0, 0, 0)))[..., 0])
    return boxes, torch.from_numpy(np.stack(bitmaps)) / 255


def _compute_mask_loss(logits: Tensor, target_masks: Tensor) -> Tensor:
    probabilities = logits.sigmoid()
    intersection = (probabilities * target_masks).sum((1, 2))
    dice_loss = 1 - (2 * intersection + 1) / ((probabilities + target_masks).sum((1, 2)) + 1)
    return dice_loss.mean() + sigmoid_focal_loss(logits, target_masks, reduction="mean")
