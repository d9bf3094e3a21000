"""Exports the detector as one ONNX graph from an RGB image of any size to boxes in its pixels."""

import json
import logging
import warnings
from collections.abc import Mapping
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from detector.data.labels import Example
from detector.features.backbone import extract_features
from detector.features.pretrained import load_pretrained, normalize_pixels
from detector.features.source import PixelSource
from detector.features.views import compute_tiles
from detector.inference.filter import Candidates
from detector.inference.predictor import Predictor, select_top_detections
from detector.inference.tiled import penalize_duplicates, penalize_truncated, to_image_candidates
from detector.model.base import ClickQueries

OPSET = 18  # the first in which Resize supports antialiasing
MAX_BOXES = 3000


class ExportableDetector(nn.Module):
    """The equivalent of `Predictor.detect`, with all shapes static except the input image's."""

    def __init__(self, predictor: Predictor, typical_example: Example) -> None:
        super().__init__()
        self.model = predictor.model
        self.query_count = predictor.query_count
        self.source = predictor.source
        self.recipe = self.source.recipe
        self.views = compute_tiles(typical_example, self.recipe)
        if isinstance(self.source, PixelSource):  # the model contains its backbone
            self.input_size = self.source.compute_input_size([typical_example])
            self.frozen_backbone = None
        else:
            self.input_size = (self.recipe.image_side, self.recipe.image_side)
            self.frozen_backbone = load_pretrained(
                "Dinov2Model", self.recipe.backbone, torch.device("cpu"), torch.float32
            )

    def _crop_tiles(self, image: Tensor) -> Tensor:
        """Return the tiles [views, height, width, 3] of `image` [H, W, 3], with values rounded to 0..255."""
        width, height = self.input_size
        pixels = image.permute(2, 0, 1)[None].float()
        mode = self.recipe.capabilities.resampling
        sizes = {view.scale: (round(height * view.scale[1]), round(width * view.scale[0])) for view in self.views}
        resized = {scale: F.interpolate(pixels, size, mode=mode, antialias=True) for scale, size in sizes.items()}
        tiles = []
        for view in self.views:
            left, top = round(-width * view.shift[0]), round(-height * view.shift[1])
            tiles.append(resized[view.scale][..., top : top + height, left : left + width])
        return torch.cat(tiles).clamp(0, 255).round().permute(0, 2, 3, 1)

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the pixel boxes, scores and zero-based classes for a uint8 `image` [H, W, 3]."""
        recipe = self.recipe
        features = self._crop_tiles(image)
        if self.frozen_backbone is not None:
            pixels = normalize_pixels(features)
            features = extract_features(self.frozen_backbone, pixels, recipe, self.source.projection)
        no_clicks = ClickQueries.create_placeholder(len(self.views), image.device)
        predictions = self.model(features, no_clicks, self.query_count).detections[-1]
        view_candidates = to_image_candidates(predictions, self.views, recipe.sigma_in_score)
        candidates = Candidates.concatenate(list(map(penalize_truncated, view_candidates, self.views)))
        candidates = candidates[candidates.scores.topk(min(MAX_BOXES, len(candidates.boxes_xyxy))).indices]
        if recipe.suppresses_duplicates:
            candidates = penalize_duplicates(candidates)
        boxes, classes, scores = select_top_detections(candidates, recipe)
        size = torch.stack([torch.scalar_tensor(image.shape[axis], dtype=torch.float32) for axis in (1, 0, 1, 0)])
        return boxes * size, scores, classes


def export_onnx(predictor: Predictor, typical_example: Example, class_names: Mapping[int, str], path: Path) -> None:
    """Write the model to `path`. The graph resizes and tiles every image like `typical_example`.

    A class that is missing from `class_names` is disabled, and its name in the metadata is null.
    """
    detector = ExportableDetector(predictor, typical_example).eval().requires_grad_(False)
    image = torch.zeros(480, 640, 3, dtype=torch.uint8)
    detector(image)  # populates cached constants, which tracing would otherwise populate with fake tensors
    for logger_name in ("torch.onnx", "onnxscript"):
        logging.getLogger(logger_name).setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            detector,
            (image,),
            input_names=["image"],
            output_names=["boxes", "scores", "classes"],
            dynamic_shapes={"image": {0: "height", 1: "width"}},
            opset_version=OPSET,
            verbose=False,
        )
    assert program
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, which contain local paths
    names = [class_names.get(class_id) for class_id in range(1, predictor.model.class_count + 1)]
    program.model.metadata_props["class_names"] = json.dumps(names)
    program.save(path, external_data=False)
