"""Turns an image's predictions into one box per object, with its expected IoU and its alternatives."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torchvision.ops import nms

from detector.box_ops import compute_iou_and_giou, expand_to_contain
from detector.data.labels import Example
from detector.inference import quality_signals
from detector.inference.filter import FilterResult, filter_candidates
from detector.inference.quality import BoxOrigin, IouCalibrator, describe_boxes
from detector.inference.quality_signals import Signals
from detector.inference.sam_refiner import SamRefiner
from detector.inference.tiled import ImagePrediction

MAX_ALTERNATIVES = 3
DISTINCT_BOX_IOU = 0.75
MAX_IOU_WITH_ALTERNATIVES = 0.85  # a box with a higher expected IoU is rarely refined, so it stores none
QUERY_BOX_WEIGHT = 0.3


@dataclass(frozen=True)
class Selection:
    prediction: ImagePrediction
    result: FilterResult
    click_indices: Tensor  # [clicks]: the objects that have a click
    sam_candidates: Tensor  # [clicks, k, 5]; k is 0 without SAM 2
    click_origin: BoxOrigin
    click_signals: Signals
    expected_iou: Tensor  # [objects]; 1 for a user's box

    def list_alternatives(self) -> dict[int, Tensor]:
        """Return distinct other boxes [k, 4] for each doubtful click, by object index, the most likely first."""
        evidence, detections, query_candidates, _ = self.prediction
        points = evidence.points
        alternatives = {}
        for index, sam_candidates in zip(self.click_indices.tolist(), self.sam_candidates, strict=True):
            if self.expected_iou[index] > MAX_IOU_WITH_ALTERNATIVES:
                continue
            boxes, weights = [sam_candidates[:, :4]], [sam_candidates[:, 4]]
            if self.click_origin != BoxOrigin.SAM:
                squared_scores = quality_signals.compute_detection_weights(
                    points[index, None], self.result.classes[index, None], detections
                )[0]
                boxes += [query_candidates.boxes_xyxy[index, None], detections.boxes_xyxy[squared_scores > 0]]
                weights += [torch.tensor([QUERY_BOX_WEIGHT]), squared_scores[squared_scores > 0].sqrt()]
            other_boxes = expand_to_contain(torch.cat(boxes), points[index, None])
            alternatives[index] = select_alternatives(self.result.boxes_xyxy[index], other_boxes, torch.cat(weights))
        return alternatives


def select_alternatives(box: Tensor, other_boxes: Tensor, weights: Tensor) -> Tensor:
    """Return the `other_boxes` [k, 4] with the largest `weights` that differ from `box` and from each other."""
    is_distinct = compute_iou_and_giou(other_boxes, box)[0] < DISTINCT_BOX_IOU
    other_boxes, weights = other_boxes[is_distinct], weights[is_distinct]
    return other_boxes[nms(other_boxes, weights, DISTINCT_BOX_IOU)[:MAX_ALTERNATIVES]]


class BoxSelector:
    """Training targets and stored pseudo-labels both come from `select_boxes`."""

    def __init__(self, sam_refiner: SamRefiner) -> None:
        self.sam_refiner = sam_refiner
        self._recipe = sam_refiner.source.recipe
        self._click_calibrator = IouCalibrator()
        self._detection_calibrator = IouCalibrator()

    def state_dict(self) -> dict[str, Any]:
        return {"clicks": self._click_calibrator.samples, "detections": self._detection_calibrator.samples}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._click_calibrator = IouCalibrator(state["clicks"])
        self._detection_calibrator = IouCalibrator(state["detections"])

    def select_boxes(self, example: Example, prediction: ImagePrediction, may_run_sam: bool = True) -> Selection:
        evidence, detections, query_candidates, _ = prediction
        click_candidates, sam_candidates = self.sam_refiner.refine_candidates(
            example, evidence, query_candidates, may_run_sam
        )
        result = filter_candidates(evidence, detections, click_candidates, self._recipe)
        mark_count = len(evidence.classes)
        click_indices = (~evidence.is_box).nonzero()[:, 0]
        origin = self._get_click_origin(has_sam_candidates=sam_candidates.shape[1] > 0)
        signals = self._compute_common_signals(example, result.boxes_xyxy, result.scores, result.certainty)
        expected_iou = self._detection_calibrator.estimate_iou(
            describe_boxes(BoxOrigin.DETECTION, signals, result.classes)
        )
        expected_iou[:mark_count] = 1
        click_signals = {name: values[click_indices] for name, values in signals.items()}
        if len(click_indices):
            click_signals |= _compute_click_signals(prediction, result, click_indices, sam_candidates)
            descriptions = describe_boxes(origin, click_signals, result.classes[click_indices])
            expected_iou[click_indices] = self._click_calibrator.estimate_iou(descriptions)
        return Selection(prediction, result, click_indices, sam_candidates, origin, click_signals, expected_iou)

    def add_click_samples(self, selection: Selection, object_indices: Tensor, drawn_boxes: Tensor) -> None:
        """Calibrate on the clicks `object_indices` of `selection`, which were simulated inside `drawn_boxes`."""
        result, click_indices = selection.result, selection.click_indices
        descriptions = describe_boxes(selection.click_origin, selection.click_signals, result.classes[click_indices])
        iou, _ = compute_iou_and_giou(result.boxes_xyxy[object_indices], drawn_boxes)
        self._click_calibrator.add_samples(descriptions[torch.isin(click_indices, object_indices)], iou)

    def measure_detections(
        self, example: Example, prediction: ImagePrediction, drawn_boxes: Tensor
    ) -> tuple[Signals, Tensor, Tensor]:
        """Return the signals, classes and IoU of the detections that a count of all `drawn_boxes` would select."""
        detections = prediction.detections[: len(drawn_boxes)]
        scores, classes = detections.probabilities.max(-1)
        iou, _ = compute_iou_and_giou(detections.boxes_xyxy[:, None], drawn_boxes)
        best_iou = (iou * (classes[:, None] == prediction.evidence.classes)).amax(1)
        signals = self._compute_common_signals(example, detections.boxes_xyxy, scores, detections.certainty)
        return signals, classes, best_iou

    def add_detection_samples(self, example: Example, prediction: ImagePrediction, drawn_boxes: Tensor) -> None:
        """Calibrate on the detections of `example`, whose objects are exactly `drawn_boxes`."""
        signals, classes, iou = self.measure_detections(example, prediction, drawn_boxes)
        self._detection_calibrator.add_samples(describe_boxes(BoxOrigin.DETECTION, signals, classes), iou)

    def _get_click_origin(self, has_sam_candidates: bool) -> BoxOrigin:
        if not self._recipe.click_query:
            return BoxOrigin.MATCH
        if not has_sam_candidates:
            return BoxOrigin.QUERY
        return BoxOrigin.SAM if self.sam_refiner.is_sam_only else BoxOrigin.BLEND

    def _compute_common_signals(self, example: Example, boxes: Tensor, scores: Tensor, certainty: Tensor) -> Signals:
        return {
            **quality_signals.compute_size_signals(boxes, example, self._recipe),
            **quality_signals.compute_confidence_signals(scores, certainty, self._recipe),
        }


def _compute_click_signals(
    prediction: ImagePrediction, result: FilterResult, click_indices: Tensor, sam_candidates: Tensor
) -> Signals:
    evidence, detections, query_candidates, view_agreement = prediction
    boxes, clicks = result.boxes_xyxy[click_indices], evidence.points[click_indices]
    signals = quality_signals.compute_click_signals(result.boxes_xyxy[: len(evidence.classes)], evidence)
    signals |= quality_signals.compute_model_signals(
        boxes,
        clicks,
        result.classes[click_indices],
        detections,
        query_candidates.boxes_xyxy[click_indices],
        view_agreement[click_indices],
    )
    if sam_candidates.shape[1]:
        signals |= quality_signals.compute_sam_signals(boxes, sam_candidates)
    return signals
