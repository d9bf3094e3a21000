"""A trained model's output in pixels: plain detections, or pseudo-labels that are consistent with the evidence."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from detector.box_ops import compute_iou_and_giou
from detector.data.labels import BoxXYXY, Detection, DropReason, Example, PseudoLabel, PseudoLabelSource
from detector.device import mixed_precision
from detector.features.source import ViewSource
from detector.features.views import compute_tiles
from detector.inference.evidence import EvidenceTensors
from detector.inference.filter import Candidates, FilterResult
from detector.inference.selector import BoxSelector, Selection
from detector.inference.tiled import ImagePrediction, TiledPredictor
from detector.model.base import ClickQueries, Detector, DetectorOutput
from detector.recipe import Recipe

QUERIES_PER_OBJECT = 1.5
MAX_TILE_DENSITY = 4  # assumed limit of the objects in one tile, as a multiple of the mean per tile
MIN_DROPPED_SCORE = 0.15
MAX_DROPPED_BOXES = 50
DROPPED_DUPLICATE_IOU = 0.5


def compute_query_count(examples: Sequence[Example], recipe: Recipe, min_count: int) -> int:
    """Return enough queries for the most crowded view of `examples`, and at least `min_count`."""
    objects_per_view = (
        example.evidence.max_object_count * min(1, MAX_TILE_DENSITY / len(compute_tiles(example, recipe)))
        for example in examples
    )
    return max(min_count, int(QUERIES_PER_OBJECT * max(objects_per_view, default=0)))


class Predictor:
    def __init__(self, model: Detector, source: ViewSource, query_count: int, keeps_features: bool = True) -> None:
        self.model = model
        self.source = source
        self.query_count = query_count
        self._tiled_predictor = TiledPredictor(model, source, keeps_features)

    def detect(self, examples: Sequence[Example]) -> list[list[Detection]]:
        """Return each image's top query-class pairs by descending score. Evidence is ignored."""
        predictions = self._predict_images([example.without_labels() for example in examples])
        detections = []
        for example, prediction in zip(examples, predictions, strict=True):
            boxes, classes, scores = select_top_detections(prediction.detections, self.source.recipe)
            rows = zip(to_pixel_boxes(boxes, example), (classes + 1).tolist(), scores.tolist(), strict=True)
            detections.append([Detection(*row) for row in rows])
        return detections

    def predict_pseudo_labels(self, examples: Sequence[Example], selector: BoxSelector) -> list[PseudoLabel]:
        pseudo_labels = []
        for example, prediction in zip(examples, self._predict_images(examples), strict=True):
            selection = selector.select_boxes(example, prediction)
            result = selection.result
            dropped = _list_dropped_detections(example, prediction.evidence, result, prediction.detections)
            pseudo_labels.append(PseudoLabel(_list_selected_detections(example, selection), dropped, result.satisfied))
        return pseudo_labels

    @torch.no_grad()
    def run_model(self, example: Example, view_index: int, caches_features: bool) -> DetectorOutput:
        """Return the model's raw output for one view, without clicks, on the model's device."""
        source = self.source
        no_clicks = ClickQueries.create_placeholder(1, source.device)
        with mixed_precision(source.device):
            features = source.to_device(source.get_features([(example, view_index)], caches_features))
            return self.model(features, no_clicks, self.query_count)

    def _predict_images(self, examples: Sequence[Example]) -> Iterator[ImagePrediction]:
        return self._tiled_predictor(examples, compute_query_count(examples, self.source.recipe, self.query_count))


def select_top_detections(candidates: Candidates, recipe: Recipe) -> tuple[Tensor, Tensor, Tensor]:
    """Return the boxes, zero-based classes and scores of the top n box-class pairs of n `candidates`."""
    box_count, class_count = candidates.probabilities.shape
    probabilities = candidates.probabilities
    if recipe.class_loss == "softmax":  # classes are mutually exclusive, so only each box's top class counts
        probabilities = probabilities * (probabilities == candidates.scores[:, None])
    scores, pair_indices = probabilities.flatten().topk(box_count)
    return candidates.boxes_xyxy[pair_indices // class_count], pair_indices % class_count, scores


def to_pixel_boxes(boxes: Tensor, example: Example) -> list[BoxXYXY]:
    """Convert normalized `boxes` [n, 4] to pixels of `example`, rounded to two decimals."""
    scaled = boxes.double() * torch.tensor([example.width, example.height] * 2)
    return [tuple(box) for box in scaled.round(decimals=2).tolist()]


def _list_selected_detections(example: Example, selection: Selection) -> tuple[Detection, ...]:
    """Return the filter's boxes, each with the kind of evidence that implies it."""
    marks, result = example.evidence.marks, selection.result
    alternatives = selection.list_alternatives()
    tag_sources = {
        tag.class_id: PseudoLabelSource.COUNT if tag.count else PseudoLabelSource.TAG for tag in example.evidence.tags
    }
    rows = zip(
        to_pixel_boxes(result.boxes_xyxy, example),
        (result.classes + 1).tolist(),
        result.scores.tolist(),
        result.is_rejected.tolist(),
        selection.expected_iou.tolist(),
        strict=True,
    )
    detections = []
    for index, (box, class_id, score, is_rejected, expected_iou) in enumerate(rows):
        if index >= len(marks):
            source = tag_sources.get(class_id, PseudoLabelSource.SCORE)
        elif marks[index].is_box:
            source = PseudoLabelSource.BOX
            box = marks[index].corners  # a round trip through float32 would move a drawn box
        else:
            source = PseudoLabelSource.POINT
        drop_reason = DropReason.REJECTED if is_rejected else None
        expected_iou = None if source == PseudoLabelSource.BOX else round(expected_iou, 3)
        other_boxes = tuple(to_pixel_boxes(alternatives[index], example)) if index in alternatives else ()
        detections.append(Detection(box, class_id, round(score, 3), source, drop_reason, expected_iou, other_boxes))
    return tuple(detections)


def _list_dropped_detections(
    example: Example, evidence: EvidenceTensors, result: FilterResult, detections: Candidates
) -> tuple[Detection, ...]:
    """Return the highest-scoring `detections` that the filter did not select, each with the reason."""
    scores, classes = detections.probabilities.max(-1)
    scores[result.matched[result.matched >= 0]] = 0
    scores, indices = scores.topk(min(MAX_DROPPED_BOXES, int((scores > MIN_DROPPED_SCORE).sum())))
    boxes, classes = detections.boxes_xyxy[indices], classes[indices]
    iou, _ = compute_iou_and_giou(boxes[:, None], result.boxes_xyxy)
    rows = zip(
        to_pixel_boxes(boxes, example),
        classes.tolist(),
        scores.tolist(),
        (iou > DROPPED_DUPLICATE_IOU).any(-1).tolist(),
        evidence.match_rejections(boxes).gather(1, classes[:, None])[:, 0].tolist(),
        strict=True,
    )
    selected_classes = set(result.classes.tolist())
    dropped = []
    for box, class_index, score, is_duplicate, is_rejected in rows:
        if is_rejected:
            reason = DropReason.REJECTED
        elif is_duplicate:
            reason = DropReason.DUPLICATE
        elif evidence.uncounted_classes[class_index]:
            reason = DropReason.LOW_SCORE
        elif not evidence.exhaustive_classes[class_index]:
            reason = DropReason.UNMARKED
        elif class_index in selected_classes:
            reason = DropReason.ALL_FOUND
        else:
            reason = DropReason.CLASS_ABSENT
        dropped.append(Detection(box, class_index + 1, round(score, 3), dropped=reason))
    return tuple(dropped)
