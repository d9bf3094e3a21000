"""Predicts masks for the boxes of a frozen detector, with a mask head that was trained on that detector."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from detector.box_ops import compute_box_distance
from detector.data.labels import BoxXYXY, Example
from detector.device import mixed_precision
from detector.features.source import render_view
from detector.inference.evidence import normalize_boxes
from detector.inference.predictor import Predictor
from detector.model.mask_head import INPUT_SIDE, MaskHead

OBJECT_BATCH_SIZE = 16


class MaskHeadPredictor:
    def __init__(self, detector: Predictor) -> None:
        self.detector = detector
        self.source = detector.source
        self.head = MaskHead(detector.model.recipe.width).to(detector.source.device)

    @torch.no_grad()
    def compute_head_inputs(
        self, example: Example, view_index: int, boxes: Tensor, caches_features: bool
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return a view's pixels, its finest feature level, and the state of the query that best matches each box."""
        image = render_view(example, self.source.get_view(example, view_index), INPUT_SIDE)
        pixels = torch.from_numpy(np.array(image)).to(self.source.device)
        output = self.detector.run_model(example, view_index, caches_features)
        detections = output.detections[-1, 0]
        distances, _ = compute_box_distance(boxes[:, None], detections.boxes_xyxy)
        costs = distances - detections.logits.sigmoid().amax(-1)
        return pixels, output.levels[0][0], output.states[0, costs.argmin(1)].float()

    @torch.no_grad()
    def predict_logits(self, example: Example, pixel_boxes: Sequence[BoxXYXY]) -> Iterator[Tensor]:
        """Yield each box's mask logits over the full image, on the CPU."""
        boxes = normalize_boxes(pixel_boxes, example).to(self.source.device)
        pixels, level, query_states = self.compute_head_inputs(example, 0, boxes, caches_features=False)
        for start in range(0, len(boxes), OBJECT_BATCH_SIZE):
            batch = slice(start, start + OBJECT_BATCH_SIZE)
            with mixed_precision(self.source.device):
                logits = self.head(pixels, level, query_states[batch], boxes[batch])
            yield from logits.cpu()
