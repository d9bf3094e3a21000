"""Handles inference requests. Clicks run on the main thread; image encoding and other requests on a background one."""

import os
import sys
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Collection
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import torch

from app.inference.probe_features import ProbeFeatures
from app.inference.probe_service import ProbeService
from app.inference.reloading_predictor import ReloadingClickPredictor
from app.processes.inference_client import InferenceRequest, InferenceResponse, RequestType
from db.store import Store
from detector.data.errors import UserError
from detector.data.labels import BoxXYXY, Example, Mark
from detector.device import disable_malloc_trim, select_device
from detector.features.source import UnreadableExampleError
from detector.inference.click_predictor import ImageEncoding
from detector.inference.heatmap import inspect_model
from detector.inference.mask_predictor import MaskPredictor

MAX_CACHED_ENCODINGS = 40  # four images each for ten users, at about 3 MB per image
CLICK_PRIORITY_SECONDS = 0.2
BACKGROUND_NICENESS = 7


def _lower_thread_priority() -> None:
    if sys.platform == "linux":  # on other systems, nice() applies to the whole process
        os.nice(BACKGROUND_NICENESS)


class InferenceServer:
    def __init__(self, project: Path, on_encoded: Callable[[], None] = lambda: None) -> None:
        """`on_encoded` is called on the background thread after each attempt to encode an image."""
        # Half the cores, so that the web process stays responsive during encoding.
        torch.set_num_threads(max(1, torch.get_num_threads() // 2))
        disable_malloc_trim()
        store = Store(project)
        self._on_encoded = on_encoded
        self._click_predictor = ReloadingClickPredictor(select_device(), store.latest_model, store.cache)
        self._mask_predictor = MaskPredictor(select_device(), store.cache)
        self._executor = ThreadPoolExecutor(1, initializer=_lower_thread_priority)
        self._encodings: OrderedDict[str, Future[ImageEncoding]] = OrderedDict()  # by digest, least recent first
        self._probe_features = ProbeFeatures(
            select_device(), store.cache, self._executor, self._click_predictor, self._find_encoding
        )
        probe_executor = ThreadPoolExecutor(1, initializer=_lower_thread_priority)
        self._probe_service = ProbeService(store, self._probe_features, probe_executor)
        self._click_done = threading.Event()
        self._click_priority_deadline = 0.0
        torch.nn.modules.module.register_module_forward_pre_hook(self._yield_to_click)

    def _yield_to_click(self, *_: object) -> None:
        """Pause the background thread between two layers while a click is being handled.

        The wait has a deadline, because the click may need a lock that the background thread holds.
        """
        if threading.current_thread() is not threading.main_thread():
            self._click_done.wait(self._click_priority_deadline - time.monotonic())

    def _encode_image(self, example: Example, previous: Future[ImageEncoding] | None) -> ImageEncoding:
        try:
            self._click_predictor.reload_checkpoint()
            encoding = previous.result() if previous else None
            if encoding and self._click_predictor.is_current(encoding):
                return encoding
            return self._click_predictor.encode_image(example, encoding)
        finally:
            self._on_encoded()

    def _find_encoding(self, example: Example) -> ImageEncoding | None:
        future = self._encodings.get(example.digest)
        is_ready = future and future.done() and not future.cancelled() and not future.exception()
        return future.result() if future and is_ready else None

    def prefetch_images(self, examples: list[Example], probed_ids: Collection[int] = ()) -> None:
        """Queue `examples` for encoding in order, and cancel the queued encodings that have not started."""
        self._probe_features.cancel_queued()
        for digest, future in list(self._encodings.items()):
            if future.cancel() or (future.done() and future.exception()):
                del self._encodings[digest]
        for example in examples:
            previous = self._encodings.pop(example.digest, None)
            if previous and (not previous.done() or self._click_predictor.is_current(previous.result())):
                self._encodings[example.digest] = previous
            else:
                self._encodings[example.digest] = self._executor.submit(self._encode_image, example, previous)
            if example.id in probed_ids:
                self._probe_features.request_features(example)
        while len(self._encodings) > MAX_CACHED_ENCODINGS:
            self._encodings.popitem(last=False)

    def handle_request(self, request: InferenceRequest) -> InferenceResponse:
        if request.request_type == RequestType.BOXES and request.mark:
            return InferenceResponse(self.predict_boxes(request.examples[0], request.mark))
        if request.request_type == RequestType.PROBE:
            return self._probe_service.poll_detections(request.examples[0], request.mark)
        try:
            return self._executor.submit(self._handle_background_request, request).result()
        except (UnreadableExampleError, UserError) as error:
            return InferenceResponse(error=str(error))

    def _handle_background_request(self, request: InferenceRequest) -> InferenceResponse:
        example, mark = request.examples[0], request.mark
        if request.request_type == RequestType.MASK and mark:
            return InferenceResponse(mask=self._mask_predictor.predict_mask(example, mark))
        predictor = self._click_predictor.get_latest_predictor()
        if request.request_type == RequestType.INSIGHT:
            return InferenceResponse(insight=inspect_model(predictor, example, mark.corners if mark else None))
        return InferenceResponse(detections=predictor.detect([example])[0])

    def predict_boxes(self, example: Example, click: Mark) -> list[BoxXYXY]:
        """Return the candidate boxes for `click`, or none if the image or the model is unavailable."""
        if example.digest not in self._encodings:
            self.prefetch_images([example])
        with suppress(UnreadableExampleError, UserError):  # the worker's status already reports these
            encoding = self._encodings[example.digest].result()
            self._click_priority_deadline = time.monotonic() + CLICK_PRIORITY_SECONDS
            self._click_done.clear()
            try:
                return self._click_predictor.predict_boxes(example, encoding, click)
            finally:
                self._click_done.set()
        return []
