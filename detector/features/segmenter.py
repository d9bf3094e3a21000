"""SAM 2 inference: three candidate boxes per click, cached on disk, and masks."""

import hashlib
import itertools
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from detector.box_ops import transform_boxes
from detector.data.labels import Example
from detector.device import AdaptiveBatchSize, get_compute_dtype
from detector.features.cache import FeatureCache, prune_files
from detector.features.pretrained import load_pretrained, to_input_tensor
from detector.features.source import render_view
from detector.features.views import View, compute_tiles, find_closest_tiles, stack_transforms
from detector.recipe import Recipe

CANDIDATE_COUNT = 3
CHANNELS_BY_STRIDE = {4: 32, 8: 64, 16: 256}  # of the image embeddings, in all SAM 2 model sizes
MAX_EMBEDDING_BYTES = 3 << 30
# One file per image has a row per click, so that refining one object does not invalidate its neighbours.
CANDIDATE_FILE_SUFFIX = ".offers"  # stored in existing caches, which are pruned by it
CANDIDATE_ROW_LENGTH = 2 + 5 * CANDIDATE_COUNT
MAX_CANDIDATE_FILES = 50_000
PRUNE_INTERVAL = 2000  # in files written


def _find_positive_interval(profiles: Tensor, click_coordinates: Tensor) -> tuple[Tensor, Tensor]:
    """Return the start and end, in [0, 1], of the run of positive logits around each click.

    `profiles` [clicks, candidates, cells] holds logits along one axis, and `click_coordinates` is [clicks].
    """
    cell_count = profiles.shape[-1]
    cells = torch.arange(cell_count, device=profiles.device)
    clicked_cells = (click_coordinates * cell_count).long().clamp(0, cell_count - 1)[:, None, None]
    first_cells = torch.where((profiles <= 0) & (cells < clicked_cells), cells, -1).amax(-1) + 1
    last_cells = torch.where((profiles <= 0) & (cells > clicked_cells), cells, cell_count).amin(-1) - 1

    def interpolate_zero_crossing(inner_cells: Tensor, outer_cells: Tensor) -> Tensor:
        """Return the distance, in cells, from the centre of the inner cell to where the logit crosses zero."""
        indices = torch.stack([inner_cells, outer_cells.clamp(0, cell_count - 1)], -1)
        inner_logits, outer_logits = profiles.gather(-1, indices).unbind(-1)
        return (inner_logits / (inner_logits - outer_logits).clamp(min=1e-3)).clamp(0, 1)

    start = first_cells + 0.5 - interpolate_zero_crossing(first_cells, first_cells - 1)
    end = last_cells + 0.5 + interpolate_zero_crossing(last_cells, last_cells + 1)
    return start / cell_count, end / cell_count


def masks_to_boxes(logits: Tensor, clicks: Tensor) -> Tensor:
    """Convert mask `logits` [clicks, candidates, H, W] to xyxy boxes [clicks, candidates, 4] in [0, 1].

    Regions that an empty row or column separates from the click are excluded.
    """
    left, right = _find_positive_interval(logits.amax(-2), clicks[:, 0])
    top, bottom = _find_positive_interval(logits.amax(-1), clicks[:, 1])
    return torch.stack([left, top, right, bottom], -1).clamp(0, 1)


def _read_rows(path: Path) -> dict[tuple[float, ...], list[float]]:
    """Return the flattened candidates of each click in `path`, or none if it is missing or truncated."""
    with suppress(FileNotFoundError, ValueError):
        rows = np.fromfile(path, np.float32).reshape(-1, CANDIDATE_ROW_LENGTH).tolist()
        return {tuple(row[:2]): row[2:] for row in rows}
    return {}


@lru_cache(maxsize=1)
def _load_sam(name: str, input_side: int, device: torch.device) -> Any:
    model = load_pretrained("Sam2Model", name, device)
    # SAM 2 is configured for 1024 pixels, but none of its weights depends on the input size.
    model.backbone_feature_sizes = [(input_side // stride,) * 2 for stride in CHANNELS_BY_STRIDE]
    model.prompt_encoder.image_embedding_size = model.backbone_feature_sizes[-1]
    model.prompt_encoder.input_image_size = input_side
    return model


class Segmenter:
    """Runs `recipe.segmenter`, which is loaded on first use."""

    def __init__(self, recipe: Recipe, device: torch.device, cache_directory: Path) -> None:
        self.recipe = recipe
        self.device = device
        self.directory = cache_directory
        self.seconds_per_image = 0.6  # initial value of a moving average
        self._write_counter = itertools.count(1)
        self._click_batch_size = AdaptiveBatchSize(64 if device.type == "cuda" else 4)
        side = recipe.segmenter_side
        self._embedding_shapes = [
            torch.Size((1, channels, side // stride, side // stride)) for stride, channels in CHANNELS_BY_STRIDE.items()
        ]

    @cached_property
    def _model(self) -> Any:
        return _load_sam(self.recipe.segmenter, self.recipe.segmenter_side, self.device)

    @cached_property
    def _embedding_cache(self) -> FeatureCache:
        element_count = sum(shape.numel() for shape in self._embedding_shapes)
        return FeatureCache(self.directory / "segmenter", (element_count,), MAX_EMBEDDING_BYTES)

    def _compute_cache_key(self, example: Example, *key_parts: object) -> str:
        settings = repr((self.recipe.segmenter, self.recipe.segmenter_side, key_parts))
        return f"{example.digest}-{hashlib.sha256(settings.encode()).hexdigest()[:16]}"

    def get_candidates(
        self, example: Example, clicks: Tensor, box_prompts: Tensor | None = None, box_prompt_id: str = ""
    ) -> Tensor:
        """Return [n, CANDIDATE_COUNT, 5], an xyxy box and SAM's predicted IoU, for `clicks` [n, 2] in [0, 1].

        `box_prompts` [n, 4] are approximate boxes. The cache key contains `box_prompt_id` instead of their values, so
        the result for a click's first prompt with an id is reused for all later ones.
        """
        path = self._get_candidates_path(example, box_prompt_id)
        rows = _read_rows(path)
        keys = list(map(tuple, clicks.tolist()))
        if missing_indices := [index for index, key in enumerate(keys) if key not in rows]:
            missing_prompts = None if box_prompts is None else box_prompts[missing_indices]
            computed = self._compute_candidates(example, clicks[missing_indices], missing_prompts)
            rows |= zip((keys[index] for index in missing_indices), computed.flatten(1).tolist(), strict=True)
            self.directory.mkdir(parents=True, exist_ok=True)
            np.array([[*key, *values] for key, values in rows.items()], np.float32).tofile(path)
            if next(self._write_counter) % PRUNE_INTERVAL == 0:
                prune_files(self.directory, f"*{CANDIDATE_FILE_SUFFIX}", MAX_CANDIDATE_FILES)
        return torch.tensor([rows[key] for key in keys]).view(-1, CANDIDATE_COUNT, 5)

    def has_candidates(self, example: Example, clicks: Tensor, box_prompt_id: str = "") -> bool:
        """Return whether `get_candidates` would answer from the cache."""
        rows = _read_rows(self._get_candidates_path(example, box_prompt_id))
        return all(tuple(click) in rows for click in clicks.tolist())

    def _get_candidates_path(self, example: Example, box_prompt_id: str) -> Path:
        key = self._compute_cache_key(example, compute_tiles(example, self.recipe)[-1].scale, box_prompt_id)
        return self.directory / f"{key}{CANDIDATE_FILE_SUFFIX}"

    def _compute_candidates(self, example: Example, clicks: Tensor, box_prompts: Tensor | None) -> Tensor:
        start_time = time.monotonic() if "_model" in vars(self) else None  # do not time a call that loads the model
        candidates = torch.empty(len(clicks), CANDIDATE_COUNT, 5)
        tiles = compute_tiles(example, self.recipe)
        tile_indices = find_closest_tiles(tiles, clicks)
        for tile_index in tile_indices.unique().tolist():
            tile = tiles[tile_index]
            is_in_tile = tile_indices == tile_index
            embeddings = self._get_embeddings(example, tile, keep=box_prompts is None)
            tile_prompts = None if box_prompts is None else box_prompts[is_in_tile]
            candidates[is_in_tile] = self.predict_candidates(embeddings, tile, clicks[is_in_tile], tile_prompts)
        if start_time:
            self.seconds_per_image += 0.2 * (time.monotonic() - start_time - self.seconds_per_image)
        return candidates

    def _get_embeddings(self, example: Example, view: View, keep: bool) -> list[Tensor]:
        """Return the image embeddings and cache them if `keep`. They are most of the cost; box prompts reuse them."""
        key = self._compute_cache_key(example, view)
        flat = torch.empty(self._embedding_cache.shape, dtype=torch.bfloat16)
        if not self._embedding_cache.read_into(key, flat):
            flat = torch.cat([level.flatten() for level in self.embed_view(example, view)]).bfloat16().cpu()
            if keep:
                self._embedding_cache.write(key, flat)
        flat = flat.to(self.device, get_compute_dtype(self.device))
        levels = flat.split([shape.numel() for shape in self._embedding_shapes])
        return [level.view(shape) for level, shape in zip(levels, self._embedding_shapes, strict=True)]

    @torch.no_grad()
    def embed_view(self, example: Example, view: View) -> list[Tensor]:
        """Run SAM's image encoder on `view`, without caching."""
        pixels = to_input_tensor([render_view(example, view, self.recipe.segmenter_side)], self.device)
        return self._model.get_image_embeddings(pixels)

    @torch.no_grad()
    def predict_candidates(
        self, embeddings: list[Tensor], view: View, clicks: Tensor, box_prompts: Tensor | None = None
    ) -> Tensor:
        """Compute `get_candidates` for one view, without caching. Input and output are in image coordinates."""
        side = self.recipe.segmenter_side
        scale, shift = (tensor[0].to(self.device) for tensor in stack_transforms([view]))
        view_points = clicks.to(self.device) * scale + shift
        pixel_boxes = None
        if box_prompts is not None:
            pixel_boxes = side * transform_boxes(box_prompts.to(self.device), scale, shift).clamp(0, 1)

        def predict_batch(click_indices: Sequence[int]) -> Tensor:
            indices = list(click_indices)
            output = self._model(
                image_embeddings=embeddings,
                input_points=side * view_points[None, indices, None],
                input_boxes=None if pixel_boxes is None else pixel_boxes[None, indices],
            )
            view_boxes = masks_to_boxes(output.pred_masks[0].float(), view_points[indices])
            image_boxes = transform_boxes(view_boxes, 1 / scale, -shift / scale)
            return torch.cat([image_boxes, output.iou_scores[0, ..., None].float()], -1).cpu()

        return torch.stack(self._click_batch_size.map_batches(predict_batch, range(len(clicks))))

    @torch.no_grad()
    def predict_mask_logits(
        self, embeddings: list[Tensor], points: Tensor, point_labels: Tensor, box: Tensor | None
    ) -> Tensor:
        """Return the mask logits of one object, from `points` [n, 2] and an optional `box` [1, 4] in view coordinates.

        `point_labels` [n] is 1 for a point inside the object and 0 for one outside.
        """
        side = self.recipe.segmenter_side
        prompts = {}
        if len(points):
            prompts["input_points"] = side * points[None, None]
            prompts["input_labels"] = point_labels[None, None]
        if box is not None:
            prompts["input_boxes"] = side * box[None]
        prompts = {name: prompt.to(self.device) for name, prompt in prompts.items()}
        is_ambiguous = box is None and len(points) == 1
        output = self._model(image_embeddings=embeddings, multimask_output=is_ambiguous, **prompts)
        return output.pred_masks[0, 0, output.iou_scores[0, 0].argmax()].float().cpu()
