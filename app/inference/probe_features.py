"""The backbone features that the probe needs, computed in the background and kept in memory."""

import threading
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import CancelledError, Executor, Future
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from detector.data.labels import Example
from detector.features.source import ViewSource
from detector.inference.click_predictor import ClickPredictor, ImageEncoding
from detector.recipe import Recipe

MAX_CACHED_IMAGES = 80  # the probe's training images, and four images each for ten users, at about 1 MB per image
BACKBONE_CHANNELS = 384  # of the default recipe's backbone


class ImageFeatures(NamedTuple):
    fingerprint: str  # of the `ViewSource`; features with different fingerprints cannot be mixed
    cells: Tensor


def _create_initial_source(device: torch.device, cache_directory: Path) -> ViewSource:
    """Return a source for a project without a model. Its projection is random, so it needs no images to fit."""
    recipe = Recipe()
    input_channels = BACKBONE_CHANNELS * len(recipe.detail_layers)
    weight = torch.randn(input_channels, recipe.detail_channels, generator=torch.Generator().manual_seed(0))
    projection = torch.cat([weight / input_channels**0.5, torch.zeros(1, recipe.detail_channels)])
    return ViewSource(recipe, device, projection, cache_directory)


class ProbeFeatures:
    """Uses the click model's features once there is one, so that an image passes through the backbone only once."""

    def __init__(
        self,
        device: torch.device,
        cache_directory: Path,
        executor: Executor,
        click_predictor: ClickPredictor,
        find_encoding: Callable[[Example], ImageEncoding | None],
    ) -> None:
        self._initial_source = _create_initial_source(device, cache_directory)
        self._executor = executor
        self._click_predictor = click_predictor
        self._find_encoding = find_encoding
        self._futures: OrderedDict[str, Future[ImageFeatures]] = OrderedDict()  # by digest, least recent first
        self._lock = threading.Lock()

    def _get_source(self) -> ViewSource:
        if click_model := self._click_predictor.click_model:
            source = click_model[0].source
            if source.recipe.capabilities.uses_dinov2 and not source.recipe.backbone_rate:
                return source
        return self._initial_source

    def _compute_features(self, example: Example) -> ImageFeatures:
        source, encoding = self._get_source(), self._find_encoding(example)
        if encoding and encoding.features is not None and encoding.fingerprint == source.fingerprint:
            return ImageFeatures(source.fingerprint, encoding.features[0])
        return ImageFeatures(source.fingerprint, source.get_features([(example, 0)], keep=False)[0])

    def find_features(self, example: Example) -> ImageFeatures | None:
        """Return the features of `example` if they are ready and current."""
        with self._lock:
            future = self._futures.get(example.digest)
            if not future or not future.done() or future.cancelled() or future.exception():
                return None
            self._futures.move_to_end(example.digest)
        return future.result() if future.result().fingerprint == self._get_source().fingerprint else None

    def request_features(self, example: Example) -> Future[ImageFeatures]:
        is_ready = self.find_features(example) is not None
        with self._lock:
            future = self._futures.pop(example.digest, None)
            if not future or (future.done() and not is_ready):
                future = self._executor.submit(self._compute_features, example)
            self._futures[example.digest] = future
            if len(self._futures) > MAX_CACHED_IMAGES:
                self._futures.popitem(last=False)
            return future

    def wait_for_features(self, example: Example) -> ImageFeatures:
        while True:
            with suppress(CancelledError):
                return self.request_features(example).result()

    def cancel_queued(self) -> None:
        """Cancel the computations that have not started, so that more urgent work can be queued first."""
        with self._lock:
            for digest, future in list(self._futures.items()):
                if future.cancel():
                    del self._futures[digest]
