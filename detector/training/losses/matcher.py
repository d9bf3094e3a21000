"""Hungarian matching of queries to targets, for all decoder layers together."""

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from detector.box_ops import compute_box_distance
from detector.model.base import Predictions
from detector.training.targets import Targets

FOCAL_ALPHA = 0.25
FOCAL_WEIGHT = 2  # in the matching cost and in the loss
NON_FINITE_COST = 1e4


@torch.no_grad()
def match_queries(
    predictions: Predictions, targets: Targets, is_softmax: bool = False
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return the layer, image, query and target index of every match for `predictions` [layers, B, Q, ·]."""
    layer_count, batch_size, query_count, _ = predictions.logits.shape
    target_classes = targets.classes[None, :, None].expand(layer_count, -1, query_count, -1)
    probabilities = predictions.logits.gather(-1, target_classes).sigmoid().clamp(1e-6, 1 - 1e-6)
    if is_softmax:
        class_costs = -probabilities
    else:
        positive_costs = -FOCAL_ALPHA * (1 - probabilities) ** 2 * probabilities.log()
        negative_costs = -(1 - FOCAL_ALPHA) * probabilities**2 * (-probabilities).log1p()
        class_costs = FOCAL_WEIGHT * (positive_costs - negative_costs)
    box_costs, _ = compute_box_distance(predictions.boxes_xyxy[:, :, :, None], targets.boxes_xyxy[:, None])
    costs = (class_costs + box_costs).nan_to_num(NON_FINITE_COST, NON_FINITE_COST, NON_FINITE_COST)
    # Padding is encoded as infinity, so that one transfer suffices and the GPU is synchronized once.
    cpu_costs = costs.masked_fill_(targets.weights[:, None] == 0, torch.inf).cpu().numpy()

    matches = []
    for image in range(batch_size):
        valid_targets = np.flatnonzero(np.isfinite(cpu_costs[0, image, 0]))
        for layer in range(layer_count):
            rows, columns = linear_sum_assignment(cpu_costs[layer, image][:, valid_targets])
            matches.append([np.full_like(rows, layer), np.full_like(rows, image), rows, valid_targets[columns]])
    indices = torch.from_numpy(np.concatenate(matches, 1)).to(predictions.logits.device)
    return indices[0], indices[1], indices[2], indices[3]
