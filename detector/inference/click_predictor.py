"""Low-latency boxes for a single click: the most likely box first, then the alternatives."""

from dataclasses import dataclass, field
from pathlib import Path

import torch
from torch import Tensor
from torchvision.ops import nms

from detector.box_ops import expand_to_contain
from detector.data.labels import BoxXYXY, Evidence, Example, Mark
from detector.features.segmenter import Segmenter
from detector.features.source import ViewSource
from detector.features.views import View, compute_tiles, find_closest_tiles
from detector.inference.evidence import EvidenceTensors
from detector.inference.predictor import Predictor, to_pixel_boxes
from detector.inference.sam_refiner import SamCalibration
from detector.inference.tiled import average_click_candidates, predict_views
from detector.recipe import Recipe

SAME_BOX_IOU = 0.85
MAX_CACHED_TILES = 4
# Smaller than the worker's input, for latency. Only the click is stored, and the worker predicts its box again.
CPU_SEGMENTER_SIDE = 512


@dataclass(frozen=True)
class ImageEncoding:
    """The SAM 2 embeddings and backbone features of a view. They are slow to compute, so they precede the click."""

    embeddings: list[Tensor]
    features: Tensor | None = None
    fingerprint: str = ""  # of the `ViewSource` that computed `features`
    # Only in the full image's encoding: the most recently clicked tiles, by index.
    tiles: dict[int, "ImageEncoding"] = field(default_factory=dict)


class ClickPredictor:
    """Blends SAM 2 with the click query of `click_model`. While `click_model` is None, SAM 2 predicts alone."""

    def __init__(self, device: torch.device, cache_directory: Path) -> None:
        recipe = Recipe(segmenter_side=CPU_SEGMENTER_SIDE) if device.type == "cpu" else Recipe()
        self.segmenter = Segmenter(recipe, device, cache_directory)
        # Another thread may replace it at any time, so each method reads it once.
        self.click_model: tuple[Predictor, SamCalibration] | None = None

    def is_current(self, encoding: ImageEncoding) -> bool:
        """Return whether `encoding` has the features that the current click model needs."""
        click_model = self.click_model
        return click_model is None or encoding.fingerprint == click_model[0].source.fingerprint

    def encode_image(self, example: Example, previous: ImageEncoding | None = None) -> ImageEncoding:
        """Encode the full image, reusing the SAM 2 embeddings of `previous`."""
        embeddings = previous.embeddings if previous else self.segmenter.embed_view(example, View())
        click_model = self.click_model
        if click_model is None:
            return ImageEncoding(embeddings)
        source = click_model[0].source
        return ImageEncoding(embeddings, source.get_features([(example, 0)], keep=False), source.fingerprint)

    def predict_boxes(self, example: Example, encoding: ImageEncoding, click: Mark) -> list[BoxXYXY]:
        """Return distinct pixel boxes that contain `click`, the most likely first."""
        point = torch.tensor([click.at]) / torch.tensor([example.width, example.height])
        click_model = self.click_model
        if click_model and encoding.fingerprint == click_model[0].source.fingerprint:
            boxes = self._predict_blended_boxes(*click_model, example, encoding, click, point)
        else:
            boxes = _sort_by_sam_score(self.segmenter.predict_candidates(encoding.embeddings, View(), point))
        boxes = expand_to_contain(boxes, point)
        rank_scores = -torch.arange(len(boxes)).float()
        return to_pixel_boxes(boxes[nms(boxes, rank_scores, SAME_BOX_IOU)], example)

    def _predict_blended_boxes(
        self,
        predictor: Predictor,
        calibration: SamCalibration,
        example: Example,
        encoding: ImageEncoding,
        click: Mark,
        point: Tensor,
    ) -> Tensor:
        """Return normalized boxes [n, 4]: the blend, then SAM 2's candidates, then the click query's box."""
        model, source = predictor.model, predictor.source
        tiles = compute_tiles(example, source.recipe)
        tile_index = int(find_closest_tiles(tiles, point))
        tile_encoding = self._encode_tile(example, encoding, source, tile_index)
        sam_candidates = self.segmenter.predict_candidates(tile_encoding.embeddings, tiles[tile_index], point)
        sam_candidates = calibration.apply_margins(sam_candidates)

        if (click.class_id or 0) > model.class_count:  # the class is newer than the model
            click = Mark(click.at)
        clicked_example = Example(0, example.path, "", example.width, example.height, Evidence((click,)))
        encodings = {tiles[0]: encoding, tiles[tile_index]: tile_encoding}  # one item if the image is not tiled
        evidence = [EvidenceTensors.from_example(clicked_example, model.class_count)] * len(encodings)
        features = torch.cat([encoded.features for encoded in encodings.values() if encoded.features is not None])
        predictions = predict_views(model, source.to_device(features), list(encodings), evidence, predictor.query_count)
        query_boxes = average_click_candidates(predictions).boxes_xyxy
        blended_boxes = calibration.blend(query_boxes, sam_candidates)
        return torch.cat([blended_boxes, _sort_by_sam_score(sam_candidates), query_boxes])

    def _encode_tile(
        self, example: Example, encoding: ImageEncoding, source: ViewSource, tile_index: int
    ) -> ImageEncoding:
        """Encode a tile at its first click, since most tiles of a large image get none. Tile 0 is the full image."""
        if tile_index and tile_index not in encoding.tiles:
            if len(encoding.tiles) >= MAX_CACHED_TILES:
                del encoding.tiles[next(iter(encoding.tiles))]
            embeddings = self.segmenter.embed_view(example, source.get_view(example, tile_index))
            features = source.get_features([(example, tile_index)], keep=False)
            encoding.tiles[tile_index] = ImageEncoding(embeddings, features)
        return encoding.tiles.get(tile_index, encoding)


def _sort_by_sam_score(sam_candidates: Tensor) -> Tensor:
    """Return the boxes [k, 4] of one click's `sam_candidates` [1, k, 5], the highest score first."""
    return sam_candidates[0, sam_candidates[0, :, 4].argsort(descending=True), :4]
