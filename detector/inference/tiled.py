"""Runs a model on the views of images, and merges the per-view predictions into candidates for the filter."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torchvision.ops import batched_nms, nms

from detector.box_ops import box_area, compute_iou_and_giou, transform_boxes
from detector.data.labels import Example
from detector.device import AdaptiveBatchSize, mixed_precision
from detector.features.source import ViewSource
from detector.features.views import View, compute_tiles, is_in_view, stack_transforms
from detector.inference.evidence import EvidenceTensors
from detector.inference.filter import Candidates
from detector.model.base import ClickQueries, Detector, Predictions
from detector.recipe import Recipe

DUPLICATE_IOU = 0.65
DUPLICATE_SCORE_FACTOR = 0.2
TRUNCATION_MARGIN = 0.008  # as a fraction of the view's size
TRUNCATED_SCORE_FACTOR = 0.2
MIN_CANDIDATE_SCORE = 0.05
# A view is saturated, and probably has objects without a query, when this fraction of its queries exceeds this score.
SATURATION_FRACTION = 0.6
SATURATION_SCORE = 0.25


@dataclass(frozen=True)
class ViewPrediction:
    """The predictions for one view, in normalized image coordinates."""

    view: View
    detections: Candidates
    mark_indices: Tensor  # [k]: the marks that lie in the view
    click_candidates: Candidates  # [k]: the click query's prediction for each of those marks


class ImagePrediction(NamedTuple):
    """The merged predictions for all views of one image."""

    evidence: EvidenceTensors
    detections: Candidates
    click_candidates: Candidates  # one per mark
    view_agreement: Tensor  # [marks]: the IoU between the views' click boxes; NaN for a mark in only one view


def to_image_candidates(predictions: Predictions, views: Sequence[View], sigma_in_score: bool) -> list[Candidates]:
    """Convert `predictions` [views, n, ·] to each view's candidates in normalized image coordinates."""
    scale, shift = stack_transforms(views)
    certainty = predictions.certainty
    boxes = transform_boxes(predictions.boxes_xyxy.clamp(0, 1), 1 / scale, -shift / scale).clamp(0, 1)
    probabilities = predictions.logits.sigmoid() * (certainty if sigma_in_score else 1)
    return [Candidates(probabilities[i], boxes[i], certainty[i, :, 0]) for i in range(len(views))]


def _build_click_queries(
    views: Sequence[View], evidence: Sequence[EvidenceTensors], device: torch.device
) -> tuple[ClickQueries, list[Tensor]]:
    """Return the padded click queries of the marks that lie in each view, and the indices of those marks."""
    scale, shift = stack_transforms(views)
    points, classes, mark_indices = [], [], []
    for i, image_evidence in enumerate(evidence):
        view_points = image_evidence.points * scale[i] + shift[i]
        visible_indices = is_in_view(view_points).nonzero()[:, 0]
        points.append(view_points[visible_indices])
        classes.append(image_evidence.classes[visible_indices])
        mark_indices.append(visible_indices)
    clicks = ClickQueries(
        pad_sequence(points, batch_first=True).to(device), pad_sequence(classes, batch_first=True).to(device)
    )
    return clicks, mark_indices


@torch.no_grad()
def predict_views(
    model: Detector, features: Tensor, views: Sequence[View], evidence: Sequence[EvidenceTensors], query_count: int
) -> list[ViewPrediction]:
    """Predict one batch of `views`, each with the `evidence` of its image. The results are on the CPU.

    A saturated view is predicted again with twice the queries.
    """
    clicks, mark_indices = _build_click_queries(views, evidence, features.device)
    with mixed_precision(features.device):
        output = model(features, clicks, query_count)

    # A single transfer, so that the GPU is synchronized once.
    last_layer = [output.detections[-1], output.clicks[-1]]
    packed = torch.cat([torch.cat([part.boxes_xyxy, part.logits, part.edge_sigmas], -1) for part in last_layer], 1)
    boxes, logits, sigmas = packed.cpu().split([4, model.class_count, 4], -1)
    predictions = Predictions(logits, boxes, sigmas)
    detection_count = last_layer[0].logits.shape[1]
    detections = to_image_candidates(predictions[:, :detection_count], views, model.recipe.sigma_in_score)
    click_candidates = to_image_candidates(predictions[:, detection_count:], views, sigma_in_score=False)

    can_add_queries = detection_count == query_count  # otherwise the model has reached its limit
    view_predictions = []
    for i, (view, indices) in enumerate(zip(views, mark_indices, strict=True)):
        if can_add_queries and (detections[i].scores > SATURATION_SCORE).sum() > SATURATION_FRACTION * query_count:
            view_predictions += predict_views(model, features[i : i + 1], [view], [evidence[i]], 2 * query_count)
        else:
            view_predictions.append(ViewPrediction(view, detections[i], indices, click_candidates[i][: len(indices)]))
    return view_predictions


class TiledPredictor:
    """Predicts full images tile by tile. Clicks are also predicted on the augmented views that are cached."""

    def __init__(self, model: Detector, source: ViewSource, keeps_features: bool = True) -> None:
        self.model = model
        self.source = source
        self.keeps_features = keeps_features
        self._batch_size = AdaptiveBatchSize(1 if source.recipe.keeps_aspect else source.recipe.batch_size)

    def __call__(self, examples: Sequence[Example], query_count: int) -> Iterator[ImagePrediction]:
        source = self.source
        evidence = [EvidenceTensors.from_example(example, self.model.class_count) for example in examples]

        def predict_batch(batch: Sequence[tuple[int, int]]) -> list[ViewPrediction]:
            keys = [(examples[i], view_index) for i, view_index in batch]
            features = source.to_device(source.get_features(keys, self.keeps_features and source.cache.has_free_space))
            views = [source.get_view(*key) for key in keys]
            return predict_views(self.model, features, views, [evidence[i] for i, _ in batch], query_count)

        tile_counts = [len(compute_tiles(example, source.recipe)) for example in examples]
        view_indices = list(map(self._list_view_indices, examples, evidence, tile_counts))
        all_views = [(i, view_index) for i, indices in enumerate(view_indices) for view_index in indices]
        all_predictions = iter(self._batch_size.map_batches(predict_batch, all_views))
        for i, example in enumerate(examples):
            predictions = [next(all_predictions) for _ in view_indices[i]]
            min_count = query_count + example.evidence.max_object_count
            detections = _merge_detections(predictions[: tile_counts[i]], min_count, source.recipe)
            click_candidates = average_click_candidates(predictions)
            agreement = _compute_view_agreement(predictions, len(evidence[i].classes))
            yield ImagePrediction(evidence[i], detections, click_candidates, agreement)

    def _list_view_indices(self, example: Example, evidence: EvidenceTensors, tile_count: int) -> list[int]:
        """Return the indices of all tiles and, if the image has clicks, of its cached augmented views."""
        indices = list(range(tile_count))
        if not evidence.is_box.all():
            augmented_indices = range(tile_count, tile_count * self.source.recipe.click_view_rounds)
            indices += [index for index in augmented_indices if self.source.is_cached(example, index)]
        return indices


def _is_truncated(boxes: Tensor, view: View) -> Tensor:
    """Return whether each box touches an edge of `view` that is not an edge of the image."""
    scale, shift = torch.tensor([view.scale, view.shift])
    view_box = transform_boxes(torch.tensor([0.0, 0, 1, 1]), 1 / scale, -shift / scale)
    margin = TRUNCATION_MARGIN * (view_box[2:] - view_box[:2]).repeat(2)
    touches_edge = (boxes - view_box).abs() < margin
    is_interior_edge = (view_box - 0.5).abs() < 0.5 - margin
    return (touches_edge & is_interior_edge).any(-1)


def penalize_truncated(candidates: Candidates, view: View) -> Candidates:
    """Lower the scores of the `candidates` that an edge of `view` cuts."""
    return candidates.scale_scores(_is_truncated(candidates.boxes_xyxy, view), TRUNCATED_SCORE_FACTOR)


def penalize_duplicates(candidates: Candidates) -> Candidates:
    """Lower the scores of the `candidates` that per-class NMS suppresses. Can be exported to ONNX.

    Duplicates come from overlapping tiles and from an undertrained decoder. They stay because a count may need them.
    """
    scores, classes = candidates.probabilities.max(-1)
    if torch.compiler.is_exporting():
        # batched_nms has data-dependent control flow. The offset keeps the boxes of different classes disjoint.
        keep_indices = nms(candidates.boxes_xyxy + 2 * classes[:, None], scores, DUPLICATE_IOU)
    else:
        keep_indices = batched_nms(candidates.boxes_xyxy, scores, classes, DUPLICATE_IOU)
    is_duplicate = torch.ones_like(scores).scatter(0, keep_indices, 0.0) > 0
    return candidates.scale_scores(is_duplicate, DUPLICATE_SCORE_FACTOR)


def average_click_candidates(predictions: Sequence[ViewPrediction]) -> Candidates:
    """Return each mark's weighted mean candidate over the views of one image.

    A view's weight is its area magnification, or almost zero if it truncates the object.
    """
    candidates = Candidates.concatenate([prediction.click_candidates for prediction in predictions])
    mark_indices = torch.cat([prediction.mark_indices for prediction in predictions])
    view_weights = []
    for prediction in predictions:
        view = prediction.view
        is_truncated = _is_truncated(prediction.click_candidates.boxes_xyxy, view)
        view_weights.append(abs(view.scale[0] * view.scale[1]) * torch.where(is_truncated, 1e-6, 1))
    weights = torch.cat(view_weights)
    mark_count = len(mark_indices.unique())
    weights = weights / torch.zeros(mark_count).index_add_(0, mark_indices, weights)[mark_indices]

    def average_by_mark(values: Tensor) -> Tensor:
        return torch.zeros(mark_count, values.shape[1]).index_add_(0, mark_indices, values * weights[:, None])

    return Candidates(
        average_by_mark(candidates.probabilities),
        average_by_mark(candidates.boxes_xyxy),
        average_by_mark(candidates.certainty[:, None])[:, 0],
    )


def _compute_view_agreement(predictions: Sequence[ViewPrediction], mark_count: int) -> Tensor:
    """Return the IoU of each mark's click boxes in the last two views that contain it. Those are the finest."""
    latest_boxes, previous_boxes = torch.full((2, mark_count, 4), torch.nan)
    for prediction in predictions:
        previous_boxes[prediction.mark_indices] = latest_boxes[prediction.mark_indices]
        latest_boxes[prediction.mark_indices] = prediction.click_candidates.boxes_xyxy
    return compute_iou_and_giou(latest_boxes, previous_boxes)[0]


def _merge_detections(predictions: Sequence[ViewPrediction], min_count: int, recipe: Recipe) -> Candidates:
    """Merge the detections of an image's tiles, sorted by descending score."""
    candidates = Candidates.concatenate([penalize_truncated(tile.detections, tile.view) for tile in predictions])
    candidates = _select_top_candidates(candidates[box_area(candidates.boxes_xyxy) > 1e-9], 2 * min_count)
    if not recipe.suppresses_duplicates:
        return candidates
    return _select_top_candidates(penalize_duplicates(candidates), min_count)


def _select_top_candidates(candidates: Candidates, min_count: int) -> Candidates:
    """Return all `candidates` above `MIN_CANDIDATE_SCORE`, and at least `min_count`, by descending score."""
    count = max(min_count, int((candidates.scores > MIN_CANDIDATE_SCORE).sum()))
    return candidates[candidates.scores.argsort(descending=True)[:count]]
