"""Box operations. All functions broadcast, so they work on pairs and on pairwise matrices alike."""

from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor

EPSILON = 1e-9
CHUNK_SIZE = 256  # rows per pairwise comparison in `map_chunks`
MIN_MARGIN = 5e-4  # between a point and the edges of a box that was expanded to contain it
# DETR's weights of the two terms of the box loss and matching cost.
L1_WEIGHT = 5
GIOU_WEIGHT = 2


@cache
def compute_cell_centres(height: int, width: int, device: torch.device | None = None) -> Tensor:
    """Return the (x, y) centres [height * width, 2] of a grid over [0, 1], in row-major order."""
    ys, xs = ((torch.arange(side, device=device) + 0.5) / side for side in (height, width))
    return torch.cartesian_prod(ys, xs).flip(-1)


def box_cxcywh_to_xyxy(boxes_cxcywh: Tensor) -> Tensor:
    centre, size = boxes_cxcywh.split(2, -1)
    return torch.cat([centre - size / 2, centre + size / 2], -1)


def box_xyxy_to_cxcywh(boxes_xyxy: Tensor) -> Tensor:
    top_left, bottom_right = boxes_xyxy.split(2, -1)
    return torch.cat([(top_left + bottom_right) / 2, bottom_right - top_left], -1)


def box_area(boxes_xyxy: Tensor) -> Tensor:
    left, top, right, bottom = boxes_xyxy.unbind(-1)
    return (right - left) * (bottom - top)


def compute_iou_and_giou(boxes1: Tensor, boxes2: Tensor) -> tuple[Tensor, Tensor]:
    """Return the IoU and the generalized IoU of xyxy boxes [..., 4]."""
    left1, top1, right1, bottom1 = boxes1.unbind(-1)
    left2, top2, right2, bottom2 = boxes2.unbind(-1)
    width1, height1 = right1 - left1, bottom1 - top1
    width2, height2 = right2 - left2, bottom2 - top2
    # These are negative for disjoint boxes, which the size of the enclosing box relies on.
    overlap_width = right1.minimum(right2) - left1.maximum(left2)
    overlap_height = bottom1.minimum(bottom2) - top1.maximum(top2)
    intersection = overlap_width.relu() * overlap_height.relu()
    union = width1 * height1 + width2 * height2 - intersection + EPSILON
    enclosing_area = (width1 + width2 - overlap_width) * (height1 + height2 - overlap_height) + EPSILON
    iou = intersection / union
    return iou, iou - 1 + union / enclosing_area


def contains_points(boxes_xyxy: Tensor, points: Tensor) -> Tensor:
    """Return whether each point [..., 2] is inside its box or on an edge."""
    left, top, right, bottom = boxes_xyxy.unbind(-1)
    x, y = points.unbind(-1)
    return (left <= x) & (x <= right) & (top <= y) & (y <= bottom)


def map_chunks(function: Callable[..., Tensor], *tensors: Tensor) -> Tensor:
    """Apply `function` to chunks of rows of `tensors`. This bounds the memory of pairwise work in a dense scene."""
    return torch.cat(list(map(function, *(tensor.split(CHUNK_SIZE) for tensor in tensors))))


def expand_to_contain(boxes_xyxy: Tensor, points: Tensor) -> Tensor:
    """Expand each box just enough to contain its point, then clip it to [0, 1]."""
    top_left, bottom_right = boxes_xyxy.split(2, -1)
    expanded = torch.cat([top_left.minimum(points - MIN_MARGIN), bottom_right.maximum(points + MIN_MARGIN)], -1)
    return expanded.clamp(0, 1)


def compute_box_distance(boxes1: Tensor, boxes2: Tensor) -> tuple[Tensor, Tensor]:
    """Return DETR's weighted sum of the L1 and GIoU losses between xyxy boxes, and their IoU."""
    iou, giou = compute_iou_and_giou(boxes1, boxes2)
    l1_distance = (box_xyxy_to_cxcywh(boxes1) - box_xyxy_to_cxcywh(boxes2)).abs().sum(-1)
    return L1_WEIGHT * l1_distance + GIOU_WEIGHT * (1 - giou), iou


def apply_box_deltas(boxes_cxcywh: Tensor, deltas: Tensor) -> Tensor:
    """Apply `deltas` (dx, dy, log dw, log dh). They are relative to the box size, so precision is scale-invariant."""
    centre, size = boxes_cxcywh.split(2, -1)
    shift, log_scale = deltas.float().split(2, -1)
    return torch.cat([centre + shift * size, (size * log_scale.clamp(-4, 4).exp()).clamp(1e-3, 2.0)], -1)


def transform_boxes(boxes_xyxy: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    """Apply `x * scale + shift` per axis and return valid xyxy boxes. A negative `scale` flips the axis."""
    corner1, corner2 = (corner * scale + shift for corner in boxes_xyxy.split(2, -1))
    return torch.cat([corner1.minimum(corner2), corner1.maximum(corner2)], -1)
