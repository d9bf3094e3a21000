"""Signals that predict the IoU of a model's box. Each is a tensor [n], with one value per box."""

import torch
import torch.nn.functional as F
from torch import Tensor

from detector.box_ops import compute_iou_and_giou, contains_points, map_chunks
from detector.data.labels import Example
from detector.features.segmenter import CANDIDATE_COUNT
from detector.features.views import compute_tiles
from detector.inference.click_prior import compute_click_offsets
from detector.inference.evidence import EvidenceTensors
from detector.inference.filter import Candidates
from detector.inference.sam_refiner import WEIGHT_EXPONENT
from detector.recipe import Recipe

Signals = dict[str, Tensor]

TYPICAL_CERTAINTY = 0.85  # used for a model that predicts no uncertainty
MIN_UNCERTAINTY = 0.03
MAX_LOG_SIZE = 1.5
TYPICAL_VIEW_AGREEMENT = 0.8  # used for a click that lies in only one view
TYPICAL_SIDE_PIXELS = 32  # in the model's input


def compute_size_signals(boxes: Tensor, example: Example, recipe: Recipe) -> Signals:
    """Measure the normalized `boxes` of `example` in pixels of its finest view."""
    input_pixels = recipe.image_side * torch.tensor(compute_tiles(example, recipe)[-1].scale)
    sides = ((boxes[:, 2:] - boxes[:, :2]) * input_pixels).clamp(min=2)
    return {"log_size": (sides / TYPICAL_SIDE_PIXELS).log().mean(1).clamp(-MAX_LOG_SIZE, MAX_LOG_SIZE)}


def compute_confidence_signals(scores: Tensor, certainty: Tensor, recipe: Recipe) -> Signals:
    """Return the model's own confidence in its boxes."""
    uncertainty = 1 - (certainty if recipe.gaussian else torch.full_like(certainty, TYPICAL_CERTAINTY))
    return {"score": scores, "log_uncertainty": (uncertainty + MIN_UNCERTAINTY).log()}


def compute_click_signals(boxes: Tensor, evidence: EvidenceTensors) -> Signals:
    """Compare the box of each click of `evidence` with the marks. `boxes` has a row for every mark."""
    click_boxes, clicks = boxes[~evidence.is_box], evidence.points[~evidence.is_box]

    def compute_overlap(chunk: Tensor) -> Tensor:
        iou, _ = compute_iou_and_giou(chunk[:, None], boxes)
        return F.pad(iou, (0, 1)).topk(2).values[:, 1]  # the largest is with the box itself

    return {
        "click_offset": compute_click_offsets(click_boxes, clicks).square().sum(1),
        "neighbour_overlap": map_chunks(compute_overlap, click_boxes),
        "enclosed_marks": evidence.count_enclosed_marks(click_boxes[:, None])[:, 0].float(),
    }


def compute_detection_weights(clicks: Tensor, classes: Tensor, detections: Candidates) -> Tensor:
    """Return [clicks, detections]: the squared class probability of each detection that contains the click."""
    return detections.probabilities.T[classes].square() * contains_points(detections.boxes_xyxy, clicks[:, None])


def compute_model_signals(
    boxes: Tensor, clicks: Tensor, classes: Tensor, detections: Candidates, query_boxes: Tensor, view_agreement: Tensor
) -> Signals:
    """Compare the `boxes` of `clicks` with the detections and with the click query's boxes."""

    def compute_detection_agreement(boxes: Tensor, clicks: Tensor, classes: Tensor) -> Tensor:
        weights = compute_detection_weights(clicks, classes, detections)
        iou, _ = compute_iou_and_giou(boxes[:, None], detections.boxes_xyxy)
        return (weights * iou).sum(1) / weights.sum(1).clamp(min=1e-9)

    return {
        "detection_agreement": map_chunks(compute_detection_agreement, boxes, clicks, classes),
        "query_offset": compute_click_offsets(query_boxes, clicks).square().sum(1),
        "view_agreement": view_agreement.nan_to_num(TYPICAL_VIEW_AGREEMENT),
    }


def compute_sam_signals(boxes: Tensor, sam_candidates: Tensor) -> Signals:
    """Compare `boxes` with `sam_candidates` [n, k, 5], which `rescore_with_marks` has rescored."""
    iou, _ = compute_iou_and_giou(sam_candidates[..., :4], boxes[:, None])
    scores = sam_candidates[..., 4].clamp(min=1e-4)
    weights = scores**WEIGHT_EXPONENT
    return {
        "sam_agreement": (weights * iou).sum(1) / weights.sum(1),
        "sam_score": scores.gather(1, iou.argmax(1, keepdim=True))[:, 0],
        # By then the model has trained on these boxes, and SAM 2 is prompted with them, so all agree more.
        "has_box_prompts": torch.full((len(boxes),), float(sam_candidates.shape[1] > CANDIDATE_COUNT)),
    }
