"""One-to-many label assignment for dense heads. As in Co-DETR, their positive cells also become decoder queries."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from detector.box_ops import (
    box_cxcywh_to_xyxy,
    box_xyxy_to_cxcywh,
    compute_box_distance,
    compute_iou_and_giou,
    contains_points,
)
from detector.model.base import Predictions, gather_rows
from detector.training.targets import Targets

HEATMAP_SIGMA = 0.18  # in units of the object's size
MIN_HEATMAP_SIGMA = 0.4  # in cells, so that even the smallest object has a positive cell
MIN_HEATMAP_SCORE = 0.05
ATSS_TOP_K = 9  # candidate anchors per level and object
CLASSIFICATION_WEIGHT = 0.5


@dataclass(frozen=True)
class Assignment:
    """The training target of each cell of a dense head. All fields are [B, cells]."""

    target_index: Tensor
    target_scores: Tensor  # 0 for background
    box_weights: Tensor  # the cell's fraction of its target's box loss

    @classmethod
    def from_gaussian_heatmap(cls, cell_centres: Tensor, targets: Targets) -> "Assignment":
        """Assign the cells near each object's centre, with Gaussian scores whose peak becomes a query."""
        centre, size = box_xyxy_to_cxcywh(targets.boxes_xyxy)[:, :, None].split(2, -1)
        sigma = (size * HEATMAP_SIGMA).clamp(min=MIN_HEATMAP_SIGMA * len(cell_centres) ** -0.5)
        x, y = ((cell_centres[:, axis] - centre[..., axis]) / sigma[..., axis] for axis in (0, 1))
        log_density = -0.5 * (x.square() + y.square())  # [B, T, cells]
        heatmaps = (log_density - log_density.amax(-1, keepdim=True)).clamp(min=-30).exp()
        heatmaps = heatmaps * (targets.weights > 0)[..., None]
        scores, target_index = heatmaps.max(1)
        scores = scores * (scores > MIN_HEATMAP_SCORE)
        return cls(target_index, scores, scores / heatmaps.sum(-1).gather(1, target_index).clamp(min=1))

    @classmethod
    def from_atss(cls, level_anchors: Sequence[Tensor], targets: Targets) -> "Assignment":
        """Assign by ATSS, with centreness as the score. `level_anchors` has cxcywh boxes [cells, 4] per level."""
        anchors = torch.cat(list(level_anchors))
        target_centres = box_xyxy_to_cxcywh(targets.boxes_xyxy)[..., :2]
        level_candidates = []
        level_offset = 0
        for level in level_anchors:
            distances = torch.cdist(target_centres, level[None, :, :2])
            level_candidates.append(level_offset + distances.topk(min(ATSS_TOP_K, len(level)), largest=False).indices)
            level_offset += len(level)
        candidates = torch.cat(level_candidates, -1)  # anchor indices [B, T, candidates]
        boxes = targets.boxes_xyxy[:, :, None]
        iou, _ = compute_iou_and_giou(box_cxcywh_to_xyxy(anchors[candidates]), boxes)
        iou_threshold = iou.mean(-1, keepdim=True) + iou.std(-1, keepdim=True)
        is_positive = (iou >= iou_threshold) & contains_points(boxes, anchors[candidates, :2])
        positive_iou = iou * is_positive * (targets.weights > 0)[..., None]
        best_iou, target_index = (
            iou.new_zeros(*iou.shape[:2], len(anchors)).scatter_(-1, candidates, positive_iou).max(1)
        )

        top_left, bottom_right = gather_rows(targets.boxes_xyxy, target_index).split(2, -1)
        to_top_left = (anchors[:, :2] - top_left).clamp(min=1e-6)
        to_bottom_right = (bottom_right - anchors[:, :2]).clamp(min=1e-6)
        centreness = (to_top_left.minimum(to_bottom_right) / to_top_left.maximum(to_bottom_right)).prod(-1).sqrt()
        scores = centreness * (best_iou > 0)
        score_sums = torch.zeros_like(targets.weights).scatter_add_(1, target_index, scores)
        return cls(target_index, scores, scores / score_sums.gather(1, target_index).clamp(min=1e-6))

    def compute_loss(self, predictions: Predictions, cell_centres: Tensor, targets: Targets) -> Tensor:
        """Return the quality focal loss plus the box loss of a dense head, per object."""
        logits = predictions.logits
        with torch.no_grad():
            classes = targets.classes.gather(1, self.target_index)[..., None]
            class_targets = torch.zeros_like(logits).scatter_(-1, classes, self.target_scores[..., None])
            is_supervised = targets.is_background(cell_centres) | (class_targets > 0)
            focal_weights = (logits.sigmoid() - class_targets).square() * is_supervised
        classification_loss = F.binary_cross_entropy_with_logits(logits, class_targets, focal_weights, reduction="sum")
        distances, _ = compute_box_distance(predictions.boxes_xyxy, gather_rows(targets.boxes_xyxy, self.target_index))
        box_loss = (distances * self.box_weights * targets.box_weights.gather(1, self.target_index)).sum()
        return (CLASSIFICATION_WEIGHT * classification_loss + box_loss) / targets.weights.sum().clamp(min=1)


@dataclass(frozen=True)
class Positives:
    """A sample of positive cells. As queries they keep their targets and skip matching. All fields are [B, P]."""

    cells: Tensor  # indices into the concatenated cells of all heads
    target_index: Tensor
    is_valid: Tensor  # False for padding, which comes last

    @classmethod
    def from_assignments(cls, assignments: Sequence[Assignment], count: int) -> "Positives":
        """Sample up to `count` cells per image, without replacement."""
        if not count:
            empty = assignments[0].target_index[:, :0]
            return cls(empty, empty, empty.bool())
        weights = torch.cat([assignment.box_weights for assignment in assignments], 1)
        target_index = torch.cat([assignment.target_index for assignment in assignments], 1)
        # Each object's weights sum to about 1, so small and large objects are sampled equally often.
        keys, cells = (weights / torch.empty_like(weights).exponential_()).topk(min(count, weights.shape[1]))
        return cls(cells, target_index.gather(1, cells), keys > 0)

    def truncate(self, count: int) -> "Positives":
        """Return the first `count` positives of each image."""
        return Positives(self.cells[:, :count], self.target_index[:, :count], self.is_valid[:, :count])
