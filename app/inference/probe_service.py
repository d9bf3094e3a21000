"""Runs the probe on its own thread. Callers poll for results, so that a click never waits behind a fit."""

import time
from concurrent.futures import Executor, Future
from contextlib import suppress
from dataclasses import dataclass

from app.inference.probe_features import ProbeFeatures
from app.processes.inference_client import InferenceResponse
from db.labelling import suggestions
from db.store import Store
from detector.data.errors import UserError
from detector.data.labels import Detection, Example, Mark
from detector.features.source import UnreadableExampleError
from detector.inference.probe import Probe, find_similar

MAX_TRAINING_IMAGES = 32  # the most recently labelled ones, which bounds memory and fit time
# After a restart or an import, each job requests the features of this many more training images.
BACKFILL_IMAGES = 3
JOB_TIMEOUT_SECONDS = 5  # without a poll; the user has left the image by then


@dataclass
class _Job:
    future: Future[list[Detection]]
    poll_time: float


class ProbeService:
    def __init__(self, store: Store, features: ProbeFeatures, executor: Executor) -> None:
        """`executor` must have one thread, and must not be the one that computes `features`."""
        self._store = store
        self._features = features
        self._executor = executor
        self._jobs: dict[tuple[int, Mark | None], _Job] = {}
        self._probe = Probe()
        self._fingerprint = ""

    def poll_detections(self, example: Example, mark: Mark | None) -> InferenceResponse:
        """Start or check the search for the objects in `example`, or for those that resemble `mark`."""
        now = time.monotonic()
        key = example.id, mark
        for other_key, other_job in list(self._jobs.items()):
            if now - other_job.poll_time > JOB_TIMEOUT_SECONDS:
                other_job.future.cancel()
                del self._jobs[other_key]
        job = self._jobs.pop(key, None) or _Job(self._executor.submit(self._detect_objects, example, mark), now)
        if not job.future.done():
            self._jobs[key] = _Job(job.future, now)
            return InferenceResponse(is_pending=True)
        try:
            return InferenceResponse(detections=job.future.result())
        except (UnreadableExampleError, UserError) as error:
            return InferenceResponse(error=str(error))

    def _detect_objects(self, example: Example, mark: Mark | None) -> list[Detection]:
        if mark:
            return find_similar(example, self._features.wait_for_features(example).cells, mark)
        with self._store.read_transaction() as session:
            training_examples = suggestions.list_recent_examples(session, self._store.directory, MAX_TRAINING_IMAGES)
        if not training_examples:
            return []
        fingerprint, cells = self._features.wait_for_features(example)
        if fingerprint != self._fingerprint:
            self._probe, self._fingerprint = Probe(), fingerprint
        self._load_features(training_examples)
        self._probe.fit(
            [
                (training_example, features.cells)
                for training_example in training_examples
                if (features := self._features.find_features(training_example)) and features.fingerprint == fingerprint
            ]
        )
        return self._probe.detect(example, cells)

    def _load_features(self, training_examples: list[Example]) -> None:
        """Request missing features, and wait for them only while the probe has too few images without them."""
        missing_examples = [example for example in training_examples if not self._features.find_features(example)]
        ready_count = len(training_examples) - len(missing_examples)
        for example in missing_examples[:BACKFILL_IMAGES]:
            self._features.request_features(example)
        for example in missing_examples[: max(0, BACKFILL_IMAGES - ready_count)]:
            with suppress(UnreadableExampleError):  # the worker's status reports it
                self._features.wait_for_features(example)
