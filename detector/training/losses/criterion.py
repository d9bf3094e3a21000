"""The total loss of a batch. A detector class with extra losses registers its own implementation of `compute_loss`."""

from functools import singledispatch

import torch
from torch import Tensor

from detector.box_ops import compute_cell_centres
from detector.capabilities import PATCH_SIZE
from detector.device import mixed_precision
from detector.model.base import Detector, DetectorOutput
from detector.model.deformable_detr import DeformableDetr
from detector.model.light import LightDetector, get_atss_anchors
from detector.training.losses.assigners import Assignment, Positives
from detector.training.losses.co_detr import compute_co_detr_loss
from detector.training.losses.detection import (
    SyntheticClicks,
    compute_click_loss,
    compute_positive_loss,
    compute_set_loss,
)
from detector.training.targets import Targets

SYNTHETIC_CLICKS_PER_IMAGE = 16
DENSE_HEAD_WEIGHT = 2


def _run_model(model: Detector, features: Tensor, targets: Targets, query_count: int) -> DetectorOutput:
    """Run a model without click queries. Its one click per image only keeps the tensors non-empty."""
    with mixed_precision(features.device):
        return model(features, SyntheticClicks.from_targets(targets, 1).clicks, query_count)


@singledispatch
def compute_loss(model: Detector, features: Tensor, targets: Targets, query_count: int) -> Tensor:
    """Run `model` on `features` and return its loss. The default is DETR's set prediction loss."""
    output = _run_model(model, features, targets, query_count)
    return compute_set_loss(output.detections, targets, model.recipe.class_loss)


@compute_loss.register
def _compute_deformable_loss(model: DeformableDetr, features: Tensor, targets: Targets, query_count: int) -> Tensor:
    output = _run_model(model, features, targets, query_count)
    set_loss = compute_set_loss(output.detections, targets, model.recipe.class_loss)
    return set_loss + compute_co_detr_loss(model, output.levels, targets, (features.shape[1], features.shape[2]))


@compute_loss.register
def _compute_light_loss(model: LightDetector, features: Tensor, targets: Targets, query_count: int) -> Tensor:
    recipe = model.recipe
    grid_side = recipe.image_side // PATCH_SIZE
    head_centres = [compute_cell_centres(grid_side, grid_side, features.device)]
    assignments = [Assignment.from_gaussian_heatmap(head_centres[0], targets)]
    if recipe.atss_head:
        level_anchors = get_atss_anchors(grid_side, grid_side, features.device)
        head_centres.append(torch.cat(level_anchors)[:, :2])
        assignments.append(Assignment.from_atss(level_anchors, targets))
    positives = Positives.from_assignments(assignments, recipe.positive_queries)
    synthetic_clicks = SyntheticClicks.from_targets(targets, SYNTHETIC_CLICKS_PER_IMAGE)
    with mixed_precision(features.device):
        output = model(features, synthetic_clicks.clicks, query_count, positives.cells)

    loss = compute_set_loss(output.detections, targets, recipe.class_loss)
    loss = loss + compute_click_loss(output.clicks, synthetic_clicks)
    for assignment, predictions, cell_centres in zip(assignments, output.heads, head_centres, strict=True):
        loss = loss + DENSE_HEAD_WEIGHT * assignment.compute_loss(predictions, cell_centres, targets)
    if recipe.positive_queries:
        loss = loss + compute_positive_loss(output.positives, positives, targets)
    return loss
