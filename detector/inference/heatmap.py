"""Model inspection: a heatmap of feature strength, and the attention sampling points of one box."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from detector.box_ops import compute_cell_centres, compute_iou_and_giou, contains_points
from detector.data.labels import BoxXYXY, Example, ModelInspection
from detector.inference.evidence import normalize_boxes, normalize_marks
from detector.inference.predictor import Predictor
from detector.model.attention import DeformableAttention

HEATMAP_SIDE = 48
THRESHOLD_COUNT = 41
SCORE_WEIGHT = 0.2  # relative to GIoU, when matching the selected box to a query


def compute_discriminability(levels: list[Tensor]) -> Tensor:
    """Return Co-DETR's discriminability map [side, side]: the feature norm, scaled per level and averaged."""
    norms = (level.float().norm(dim=-1)[None] for level in levels)
    resized = [F.interpolate(norm / norm.max(), HEATMAP_SIDE, mode="bilinear") for norm in norms]
    return torch.cat(resized).mean((0, 1)).cpu()


def compute_iob_iof_curve(heatmap: Tensor, boxes: Tensor) -> list[tuple[float, float]]:
    """Return (IoB, IoF) per threshold: the fractions of background and of foreground cells that exceed it."""
    is_foreground = contains_points(boxes[:, None], compute_cell_centres(HEATMAP_SIDE, HEATMAP_SIDE)).any(0)
    if is_foreground.all() or not is_foreground.any():
        return []
    thresholds = torch.linspace(heatmap.min() - 1e-6, heatmap.max(), THRESHOLD_COUNT)
    is_above = (heatmap.flatten() > thresholds[:, None]).float()
    iob = is_above[:, ~is_foreground].mean(1)
    iof = is_above[:, is_foreground].mean(1)
    return list(zip(iob.tolist(), iof.tolist(), strict=True))


@torch.no_grad()
def inspect_model(predictor: Predictor, example: Example, selected_box: BoxXYXY | None) -> ModelInspection:
    """Inspect the model on the full image, with the boxes of `example` as the foreground.

    With `selected_box`, also return the last layer's sampling points and the edge sigmas of its query, in pixels.
    """
    attentions = [module for module in predictor.model.modules() if isinstance(module, DeformableAttention)]
    samplings: list[tuple[Tensor, Tensor]] = []

    def record_sampling(attention: DeformableAttention, inputs: Any) -> None:
        samplings.append(attention.compute_sampling(inputs[0], inputs[1], inputs[3]))

    hooks = [attention.register_forward_pre_hook(record_sampling) for attention in attentions[-1:]]
    try:
        output = predictor.run_model(example, view_index=0, caches_features=False)
    finally:
        for hook in hooks:
            hook.remove()
    heatmap = compute_discriminability([level[0][None] for level in output.levels])
    points, sigmas = [], []
    if selected_box:
        detections = output.detections[-1, 0]
        _, giou = compute_iou_and_giou(normalize_boxes([selected_box], example), detections.boxes_xyxy.cpu())
        query = int((giou + SCORE_WEIGHT * detections.logits.cpu().sigmoid().amax(-1)).argmax())
        if samplings:
            locations, weights = samplings[-1]
            pixel_locations = locations[0, query].cpu() * torch.tensor([example.width, example.height])
            points = torch.cat([pixel_locations, weights[0, query, ..., None].cpu()], -1).view(-1, 3).tolist()
        if detections.sigmas is not None:
            box_size = torch.tensor(selected_box[2:]) - torch.tensor(selected_box[:2])
            sigmas = (detections.sigmas[query].cpu() * box_size.tile(2) / 2).tolist()
    curve = compute_iob_iof_curve(heatmap, normalize_marks(example))
    return ModelInspection(heatmap.round(decimals=3).tolist(), curve, points, sigmas)
