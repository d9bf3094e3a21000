"""The decoder's losses: for matched detections, for the auxiliary heads' positive queries, and for synthetic clicks."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.ops import sigmoid_focal_loss

from detector.box_ops import box_xyxy_to_cxcywh, compute_box_distance
from detector.model.base import NO_CLASS, ClickQueries, Predictions, gather_rows
from detector.training.losses.assigners import Positives
from detector.training.losses.matcher import FOCAL_WEIGHT, match_queries
from detector.training.targets import Targets

CLICK_SIGMA = 0.14  # around the box's centre, in units of its size
UNIFORM_CLICK_FRACTION = 0.15
CLASSLESS_CLICK_FRACTION = 0.25
GAUSSIAN_LOSS_WEIGHT = 0.1
MIN_EDGE_SIGMA = 0.03
MIN_DENSITY = 1e-3  # bounds the loss of an outlier edge
NO_OBJECT_WEIGHT = 0.1


@dataclass(frozen=True)
class SyntheticClicks:
    """Random clicks inside reliable boxes. The click query is trained to predict each click's box."""

    clicks: ClickQueries
    boxes_xyxy: Tensor  # [B, K, 4]
    classes: Tensor  # [B, K]
    weights: Tensor  # [B, K]; 0 for padding

    @classmethod
    def from_targets(cls, targets: Targets, count: int) -> "SyntheticClicks":
        """Click up to `count` random targets per image, and pad to `count`."""
        is_eligible = (targets.is_click_target & (targets.weights > 0)).float()
        # A fixed count keeps the network's shapes static, and torch caches its compiled kernels by shape.
        random_keys, target_index = F.pad(is_eligible * (1 + torch.rand_like(is_eligible)), (0, count)).topk(count)
        is_valid = random_keys > 0
        target_index = target_index * is_valid
        boxes = gather_rows(targets.boxes_xyxy, target_index)
        classes = targets.classes.gather(1, target_index)
        centre, size = box_xyxy_to_cxcywh(boxes).split(2, -1)
        gaussian_offsets = (torch.randn_like(size) * CLICK_SIGMA).clamp(-0.45, 0.45)
        is_uniform = torch.rand_like(random_keys)[..., None] < UNIFORM_CLICK_FRACTION
        points = centre + size * torch.where(is_uniform, torch.rand_like(size) - 0.5, gaussian_offsets)
        click_classes = classes.masked_fill(torch.rand_like(random_keys) < CLASSLESS_CLICK_FRACTION, NO_CLASS)
        weights = is_valid * targets.box_weights.gather(1, target_index)
        return cls(ClickQueries(points, click_classes), boxes, classes, weights)


def compute_box_loss(predictions: Predictions, target_boxes: Tensor) -> tuple[Tensor, Tensor]:
    """Return each box's loss and IoU. With sigmas, the loss includes each edge's Gaussian negative log-likelihood."""
    distances, iou = compute_box_distance(predictions.boxes_xyxy, target_boxes)
    if predictions.sigmas is None:
        return distances, iou
    half_size = ((target_boxes[..., 2:] - target_boxes[..., :2]) / 2).clamp(min=1e-4)
    errors = (predictions.boxes_xyxy - target_boxes) / torch.cat([half_size] * 2, -1)
    sigmas = predictions.sigmas + MIN_EDGE_SIGMA
    density = (-0.5 * (errors / sigmas).square()).clamp(min=-30).exp() / (math.sqrt(2 * math.pi) * sigmas)
    return distances - GAUSSIAN_LOSS_WEIGHT * (density + MIN_DENSITY).log().sum(-1), iou


def _compute_iou_aware_target(probabilities: Tensor, iou: Tensor) -> Tensor:
    """Return a positive's target score. It follows the IoU, so that ranking by score ranks by localization."""
    return (probabilities**0.25 * iou.clamp(min=0.01) ** 0.75).detach()


def _to_one_hot(classes: Tensor, class_count: int) -> Tensor:
    return classes[..., None] == torch.arange(class_count, device=classes.device)


def compute_set_loss(predictions: Predictions, targets: Targets, class_loss: str = "iou") -> Tensor:
    """Return DETR's set prediction loss per object, summed over the layers of `predictions` [layers, B, Q, ·]."""
    layer, image, query, target = match_queries(predictions, targets, is_softmax=class_loss == "softmax")
    weights = targets.weights[image, target]
    box_losses, iou = compute_box_loss(predictions[layer, image, query], targets.boxes_xyxy[image, target])
    logits = predictions.logits
    positive_index = (layer, image, query, targets.classes[image, target])
    is_background = targets.is_background(box_xyxy_to_cxcywh(predictions.boxes_xyxy.detach())[..., :2])
    object_count = targets.weights.sum().clamp(min=1)

    if class_loss == "softmax":
        # The sigmoid of each logit is a softmax probability, so 1 minus their sum is the probability of no object.
        is_background[layer, image, query] = False
        no_object_losses = -(1 - (logits.sigmoid() * is_background).sum(-1)).clamp(min=1e-6).log()
        loss_sum = NO_OBJECT_WEIGHT * no_object_losses.sum() - (F.logsigmoid(logits[positive_index]) * weights).sum()
        unmatched_count = (logits[0, ..., 0].numel() - object_count).clamp(min=0)
        classification_loss = loss_sum * object_count / (object_count + NO_OBJECT_WEIGHT * unmatched_count)
    elif class_loss == "focal":
        class_targets = torch.zeros_like(logits).index_put_(positive_index, torch.ones_like(weights))
        loss_weights = is_background.float().index_put_(positive_index, weights)
        classification_loss = FOCAL_WEIGHT * (sigmoid_focal_loss(logits, class_targets) * loss_weights).sum()
    else:
        with torch.no_grad():
            probabilities = logits.sigmoid()
            positive_targets = _compute_iou_aware_target(probabilities[positive_index], iou)
            class_targets = torch.zeros_like(probabilities).index_put_(positive_index, positive_targets)
            loss_weights = (probabilities**2 * is_background).index_put_(positive_index, weights)
        classification_loss = F.binary_cross_entropy_with_logits(logits, class_targets, loss_weights, reduction="sum")
    box_loss = (box_losses * weights * targets.box_weights[image, target]).sum()
    return (classification_loss + box_loss) / object_count


def compute_positive_loss(predictions: Predictions, positives: Positives, targets: Targets) -> Tensor:
    """Return the loss per positive query, summed over the layers of `predictions` [layers, B, P, ·]."""
    logits = predictions.logits
    box_losses, iou = compute_box_loss(predictions, gather_rows(targets.boxes_xyxy, positives.target_index))
    probabilities = logits.detach().sigmoid()
    is_target_class = _to_one_hot(targets.classes.gather(1, positives.target_index), logits.shape[-1])
    class_targets = _compute_iou_aware_target(probabilities, iou[..., None]) * is_target_class
    loss_weights = torch.where(is_target_class, 1, probabilities**2)
    classification_losses = F.binary_cross_entropy_with_logits(logits, class_targets, loss_weights, reduction="none")
    losses = classification_losses.sum(-1) + box_losses * targets.box_weights.gather(1, positives.target_index)
    return (losses * positives.is_valid).sum() / positives.is_valid.sum().clamp(min=1)


def compute_click_loss(predictions: Predictions, synthetic: SyntheticClicks) -> Tensor:
    """Return the weighted mean loss per click, summed over layers. Only classless clicks have a classification loss."""
    logits = predictions.logits
    box_losses, _ = compute_box_loss(predictions, synthetic.boxes_xyxy)
    class_targets = _to_one_hot(synthetic.classes, logits.shape[-1]).float().expand_as(logits)
    classification_losses = F.binary_cross_entropy_with_logits(logits, class_targets, reduction="none")
    losses = box_losses + classification_losses.sum(-1) * (synthetic.clicks.classes == NO_CLASS)
    return (losses * synthetic.weights).sum() / synthetic.weights.sum().clamp(min=1)
