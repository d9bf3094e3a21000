"""The web process's client of the inference process, which it starts on demand and restarts after a crash."""

import logging
import threading
import time
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from queue import SimpleQueue

from app.processes.logs import get_log_path
from app.processes.spawn import ChildExitedError, ChildProcess
from detector.data.errors import UserError
from detector.data.labels import BoxXYXY, Detection, Example, Mark, Mask, ModelInspection

RESTART_INTERVAL_SECONDS = 15
# Short, because a waiting request occupies one of the server's threads, which saving labels needs too.
LOCK_TIMEOUT_SECONDS = 2
BUSY_MESSAGE = "the model is busy; try again in a moment"
STOPPED_MESSAGE = "the inference process was stopped; try again in a moment"

logger = logging.getLogger(__name__)


class RequestType(StrEnum):
    PREPARATION = "preparation"  # encode `examples` in order, ahead of any clicks; has no response
    BOXES = "boxes"  # candidate boxes for the click `mark`
    MASK = "mask"  # the mask of `mark`, refined by the clicks of `mark.mask`
    DETECTIONS = "detections"
    PROBE = "probe"  # the probe's detections, or the objects that resemble `mark`; repeat it while `is_pending`
    INSIGHT = "insight"  # a model inspection; `mark` is the selected box, if any


@dataclass(frozen=True)
class InferenceRequest:
    request_type: RequestType
    examples: list[Example]
    mark: Mark | None = None
    probed_ids: frozenset[int] = frozenset()  # in a PREPARATION: the images for which a PROBE request will follow


@dataclass(frozen=True)
class InferenceResponse:
    boxes: list[BoxXYXY] = field(default_factory=list)
    mask: Mask | None = None
    detections: list[Detection] = field(default_factory=list)
    insight: ModelInspection | None = None
    error: str = ""
    is_pending: bool = False


class _InferenceProcess:
    """One run of the inference process. A thread reads its replies, since progress also arrives between requests."""

    def __init__(self, project: Path) -> None:
        self.child = ChildProcess("app.inference", project)
        self.start_time = time.monotonic()
        self._log_path = get_log_path(project)
        self._responses: SimpleQueue[InferenceResponse] = SimpleQueue()
        self._exit_response: InferenceResponse | None = None
        self._has_prefetch_request = False
        self._has_loaded = threading.Event()
        self._is_stopped = False
        threading.Thread(target=self._read_responses, daemon=True).start()

    @property
    def is_loading(self) -> bool:
        return self._has_prefetch_request and not self._has_loaded.is_set()

    def get_response(self, request: InferenceRequest) -> InferenceResponse:
        if self._exit_response:
            return self._exit_response
        if request.request_type == RequestType.PROBE and not self._has_loaded.is_set():
            # Waiting for the process to load would hold the client's lock, and the first clicks would time out.
            if not self._has_prefetch_request:
                self.get_response(InferenceRequest(RequestType.PREPARATION, request.examples))
            return InferenceResponse(is_pending=True)
        self.child.send_request(request)
        if request.request_type == RequestType.PREPARATION:
            self._has_prefetch_request = True
            return InferenceResponse()
        return self._responses.get()

    def stop(self) -> None:
        self._is_stopped = True
        self.child.kill()

    def _read_responses(self) -> None:
        try:
            while True:
                self._responses.put(self.child.receive_result(on_progress=self._has_loaded.set))
        except Exception as error:
            if self._is_stopped:
                message = STOPPED_MESSAGE
            else:
                logger.error(
                    "Inference process %d crashed (%s)",
                    self.child.pid,
                    error,
                    exc_info=not isinstance(error, ChildExitedError),
                )
                message = (
                    f"the inference process crashed ({error}); try again in {RESTART_INTERVAL_SECONDS} seconds,"
                    f" and see {self._log_path}"
                )
        self.child.kill()  # it is still running if its reply could not be decoded
        self._exit_response = InferenceResponse(error=message)
        self._has_loaded.set()
        self._responses.put(self._exit_response)  # for the pending request, if any


class InferenceClient:
    def __init__(self, project: Path) -> None:
        self._project = project
        self._process: _InferenceProcess | None = None
        self._request_lock = threading.Lock()
        self._is_stopped = False

    @property
    def is_loading(self) -> bool:
        """True from the first PREPARATION request until the process has loaded its models or has exited."""
        return self._process is not None and self._process.is_loading

    def try_request(self, request: InferenceRequest) -> InferenceResponse:
        """Return the response to `request`. Any failure is reported in its `error` field."""
        if not self._request_lock.acquire(timeout=LOCK_TIMEOUT_SECONDS):
            return InferenceResponse(error=BUSY_MESSAGE)
        try:
            if self._is_stopped:
                return InferenceResponse(error=STOPPED_MESSAGE)
            return self._get_or_start_process().get_response(request)
        finally:
            self._request_lock.release()

    def send_request(self, request: InferenceRequest) -> InferenceResponse:
        """Return the response to `request`. Raise UserError on any failure."""
        response = self.try_request(request)
        if response.error:
            raise UserError(response.error)
        return response

    def stop(self) -> None:
        """Kill the inference process. Later requests do not restart it."""
        self._is_stopped = True
        if self._process:
            self._process.stop()

    def _get_or_start_process(self) -> _InferenceProcess:
        process = self._process
        if process is None or (
            not process.child.is_running and time.monotonic() - process.start_time > RESTART_INTERVAL_SECONDS
        ):
            process = self._process = _InferenceProcess(self._project)
        return process
