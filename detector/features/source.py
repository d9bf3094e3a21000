"""Provides the model's input for each view: cached backbone features, or pixels if the backbone is trained."""

import hashlib
import itertools
import math
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from detector.capabilities import PATCH_SIZE
from detector.data import images
from detector.data.labels import Example
from detector.device import AdaptiveBatchSize, get_compute_dtype
from detector.features.backbone import load_backbone
from detector.features.cache import FeatureCache
from detector.features.views import BICUBIC, Size, View, compute_tiles, get_indexed_view
from detector.recipe import Recipe

PROJECTION_IMAGES = 8  # number of images to fit the PCA projection on
UNLIMITED_VIEWS = 1 << 30
MAX_ASPECT_RATIO = 1333 / 800  # DETR's limit on the longer side, relative to the shorter
ViewKey = tuple[Example, int]  # an image and a view index


class UnreadableExampleError(Exception):
    """An image that was decoded successfully at import can no longer be decoded."""

    def __init__(self, example: Example, cause: Exception) -> None:
        super().__init__(f"{example.path.name}: {cause}")
        self.example = example


@lru_cache(maxsize=2)  # the tiles of an image are requested consecutively
def _decode_image(path: Path, digest: str, max_side: int) -> Image.Image:
    return images.decode_verified(path, digest, max_side) if digest else images.decode_image(path, max_side)


def render_view(example: Example, view: View, size: Size, resampling: Image.Resampling = BICUBIC) -> Image.Image:
    """Decode the image of `example` at a sufficient resolution, and render `view` of it."""
    # Rounded up to a power of two, so that views with similar scales share one decoded image.
    magnification = 2 ** math.ceil(math.log2(max(1.5, *map(abs, view.scale))))
    try:
        image = _decode_image(example.path, example.digest, 3 * int(np.max(size)) * magnification // 2)
    except images.UnreadableImageError as error:
        raise UnreadableExampleError(example, error) from error
    return view.render(image, size, resampling)


class ViewSource:
    """Reads the features of a frozen backbone from the cache, and computes them on a miss."""

    def __init__(self, recipe: Recipe, device: torch.device, projection: Tensor, cache_directory: Path) -> None:
        self.recipe = recipe
        self.device = device
        self.projection = projection
        # The fingerprint is part of every cache key: changing how it is computed invalidates existing caches.
        settings = repr((recipe.backbone, recipe.image_side, recipe.zoom, recipe.detail_layers)).encode()
        self.fingerprint = hashlib.sha256(settings + projection.numpy().tobytes()).hexdigest()[:12]
        grid_side = recipe.image_side // PATCH_SIZE
        backbone_channels = (len(projection) - 1) // len(recipe.detail_layers)
        self.channels = backbone_channels + projection.shape[1]
        self.cache = FeatureCache(cache_directory, (grid_side, grid_side, max(1, self.channels)))
        self.seconds_per_view = 0.3  # initial value of a moving average
        self._lock = threading.Lock()
        # On a CPU, the activations of a single image fit in the processor's cache. A GPU needs larger batches.
        self.extraction_batch_size = AdaptiveBatchSize(16 if device.type == "cuda" else 1)

    @classmethod
    def from_examples(
        cls, recipe: Recipe, device: torch.device, examples: Sequence[Example], cache_directory: Path
    ) -> "ViewSource":
        """Create a source with a projection fitted on `examples`. It is empty unless the backbone is DINOv2."""
        projection = torch.zeros(1, 0)
        if recipe.capabilities.uses_dinov2:
            rendered_images = [render_view(example, View(), recipe.image_side) for example in examples]
            projection = load_backbone(recipe.backbone, device).fit_projection(rendered_images, recipe)
        return cls.from_projection(recipe, device, projection, cache_directory)

    @staticmethod
    def from_projection(
        recipe: Recipe, device: torch.device, projection: Tensor, cache_directory: Path
    ) -> "ViewSource":
        source_class = PixelSource if recipe.backbone_rate else ViewSource
        return source_class(recipe, device, projection, cache_directory)

    def count_cached_views(self, example: Example) -> int:
        """Return the number of consecutive cached views, from index 0."""
        return next(view_index for view_index in itertools.count() if not self.is_cached(example, view_index))

    def count_usable_views(self, planned_count: int) -> int:
        """Return how many views of an image training may sample, if `planned_count` are to be cached."""
        return planned_count

    def to_device(self, batch: Tensor) -> Tensor:
        return batch.to(self.device, non_blocking=True).to(get_compute_dtype(self.device))

    def _get_cache_key(self, example: Example, view_index: int) -> str:
        return f"{self.fingerprint}-{example.digest}-{view_index}"

    def is_cached(self, example: Example, view_index: int) -> bool:
        return self._get_cache_key(example, view_index) in self.cache

    def get_view(self, example: Example, view_index: int) -> View:
        return get_indexed_view(example, view_index, self.recipe)

    def estimate_uncached_seconds(self, example: Example) -> float:
        """Estimate the time to compute the unaugmented views of `example` that are not cached."""
        tile_count = len(compute_tiles(example, self.recipe))
        return self.seconds_per_view * sum(not self.is_cached(example, index) for index in range(tile_count))

    def get_features(self, views: Sequence[ViewKey], keep: bool = True) -> Tensor:
        """Return features [views, H, W, channels] on the CPU. If `keep`, add the computed ones to the cache."""
        batch = torch.empty(len(views), *self.cache.shape, dtype=torch.bfloat16, pin_memory=self.device.type == "cuda")
        keys = [self._get_cache_key(*view) for view in views]
        with self._lock:  # the trainer prefetches batches in another thread
            missing_rows = [row for row, key in enumerate(keys) if not self.cache.read_into(key, batch[row])]
            missing_views = [views[row] for row in missing_rows]
            computed_features = self.extraction_batch_size.map_batches(self._extract_features, missing_views)
            for row, features in zip(missing_rows, computed_features, strict=True):
                batch[row] = features
                if keep:
                    self.cache.write(keys[row], features)
        return batch

    def _render_views(self, views: Sequence[ViewKey], size: Size) -> list[Image.Image]:
        resampling = Image.Resampling[self.recipe.capabilities.resampling.upper()]
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            return list(pool.map(lambda view: render_view(view[0], self.get_view(*view), size, resampling), views))

    def _extract_features(self, views: Sequence[ViewKey]) -> Tensor:
        backbone = load_backbone(self.recipe.backbone, self.device)
        start_time = time.monotonic()
        rendered_images = self._render_views(views, self.recipe.image_side)
        features = backbone(rendered_images, self.recipe, self.projection).nan_to_num(0, 0, 0)  # float16 can overflow
        self.seconds_per_view += 0.2 * ((time.monotonic() - start_time) / len(views) - self.seconds_per_view)
        return features


class PixelSource(ViewSource):
    """Provides pixels, for a recipe that trains its backbone. Nothing is cached, so views are unlimited."""

    def is_cached(self, example: Example, view_index: int) -> bool:
        return True

    def count_cached_views(self, example: Example) -> int:
        return UNLIMITED_VIEWS

    def count_usable_views(self, planned_count: int) -> int:
        return UNLIMITED_VIEWS

    def to_device(self, batch: Tensor) -> Tensor:
        return batch.to(self.device, non_blocking=True)

    def compute_input_size(self, examples: Sequence[Example]) -> tuple[int, int]:
        """Return the width and height of a batch. Its images share their mean aspect ratio, which avoids padding."""
        side = self.recipe.image_side
        if not self.recipe.keeps_aspect:
            return side, side
        aspect_ratio = math.prod((example.width / example.height) ** (1 / len(examples)) for example in examples)
        elongation = max(aspect_ratio, 1 / aspect_ratio)
        shorter_side = side * min(1, MAX_ASPECT_RATIO / elongation)
        landscape_size = int(shorter_side * elongation + 1e-6), max(1, round(shorter_side))
        return landscape_size if aspect_ratio >= 1 else landscape_size[::-1]

    def get_features(self, views: Sequence[ViewKey], keep: bool = True) -> Tensor:
        """Return uint8 pixels [views, H, W, 3]."""
        size = self.compute_input_size([example for example, _ in views])
        return torch.from_numpy(np.stack([np.asarray(image) for image in self._render_views(views, size)]))
