"""Pseudo-labels for clicks from SAM 2 alone, for a project that has no trained model."""

from collections.abc import Iterator
from dataclasses import replace

from detector.box_ops import expand_to_contain
from detector.data.labels import Detection, Evidence, Example, PseudoLabel, PseudoLabelSource
from detector.features.segmenter import Segmenter
from detector.inference import quality_signals
from detector.inference.click_prior import ClickPrior
from detector.inference.evidence import EvidenceTensors
from detector.inference.predictor import to_pixel_boxes
from detector.inference.quality import BoxOrigin, IouCalibrator, describe_boxes
from detector.inference.sam_refiner import rescore_with_marks, select_best_candidates
from detector.inference.selector import select_alternatives


def predict_with_sam(segmenter: Segmenter, example: Example, default_class_id: int) -> PseudoLabel:
    """Return one box per mark of `example`. A mark without a class gets `default_class_id`."""
    click_detections = _box_clicks(segmenter, example)
    detections = []
    for mark in example.evidence.marks:
        detection = Detection(mark.corners, 0, 1.0, PseudoLabelSource.BOX) if mark.is_box else next(click_detections)
        detections.append(replace(detection, class_id=mark.class_id or default_class_id))
    return PseudoLabel(tuple(detections))


def _box_clicks(segmenter: Segmenter, example: Example) -> Iterator[Detection]:
    """Yield a detection without a class for each click of `example`."""
    marks_only = replace(example, evidence=Evidence(example.evidence.marks), covered=None)
    evidence = EvidenceTensors.from_example(marks_only, class_count=1)
    is_click = ~evidence.is_box
    clicks = evidence.points[is_click]
    candidates = rescore_with_marks(segmenter.get_candidates(example, clicks), evidence, ClickPrior())
    boxes = expand_to_contain(select_best_candidates(candidates), clicks)
    signals = {
        **quality_signals.compute_size_signals(boxes, example, segmenter.recipe),
        **quality_signals.compute_click_signals(evidence.boxes_xyxy.index_put((is_click,), boxes), evidence),
        **quality_signals.compute_sam_signals(boxes, candidates),
    }
    expected_iou = IouCalibrator().estimate_iou(describe_boxes(BoxOrigin.SAM, signals, evidence.classes[is_click]))
    for index, corners in enumerate(to_pixel_boxes(boxes, example)):
        other_boxes, scores = candidates[index, :, :4], candidates[index, :, 4]
        alternatives = select_alternatives(boxes[index], expand_to_contain(other_boxes, clicks[index, None]), scores)
        yield Detection(
            corners,
            class_id=0,
            score=round(float(scores.max().clamp(0, 1)), 3),
            source=PseudoLabelSource.POINT,
            expected_iou=round(float(expected_iou[index]), 3),
            alternatives=tuple(to_pixel_boxes(alternatives, example)),
        )
