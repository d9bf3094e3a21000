"""The latency of saves and of every route that a page reads while the worker trains, and the processes' peak memory."""

import uuid
from collections.abc import Callable, Iterator
from functools import partial

import psutil

from benchmarks.metrics import compute_p95, measure_durations, read_peak_megabytes
from benchmarks.scale.projects import CLASSES, ProjectFactory, run_training_app
from db.catalog.browse import ImageFilter
from detector.selfcheck.measurement import Measurement
from tests.helpers.load_generator import Annotator, stop_annotators
from tests.helpers.portable import wait_until
from tests.helpers.support import App

REPEAT_COUNT = 20
MAX_SAVE_COUNT = 200
WARM_UP_STEPS = 70  # the worker has published its first model by then
GET_PATHS = [
    *("overview", "accuracy", "plan?target_ap=50", "curves", "team", "audit", "queue/objects", "objects"),
    *("disagreements", "disagreements?class_id=1"),
    *(f"images?filter={image_filter}" for image_filter in ImageFilter),
    *("images?class_id=1", "images?class_id=1000", "images?search=-777", "images?author=import"),
    *("live", "live?unlabelled=true", "review", "review?class_id=1000"),
    *("images/1", "images/1/file", "images/1/crop?left=0&top=0&side=50"),
]


def _build_requests(app: App, size: int) -> dict[str, Callable[[], object]]:
    """Return the requests to time, by name."""
    crops = [box["crop"] for box in app.get("review?limit=10")["boxes"]]

    def fetch_path(path: str) -> None:
        app.http.get(f"api/{path}").raise_for_status()

    def accept_and_undo() -> None:
        body = {"token": uuid.uuid4().hex, "verdict": "accept", "crops": crops, "active_seconds": 1}
        app.http.post("api/review", json=body).raise_for_status()
        app.http.post("api/review/undo", json={"token": body["token"]}).raise_for_status()

    def preview_export() -> None:
        events = app.call_handler("preview_export", "coco", "all", 0, False, True, False, False, False, False)
        assert '"success":true' in events, events

    large_offset_paths = [f"images?offset={size - 100}", f"live?offset={size // 3}", f"review?offset={size // 3}"]
    return {
        **{path: partial(fetch_path, path) for path in GET_PATHS + large_offset_paths},
        "export preview": preview_export,
        "accept ten boxes and undo": accept_and_undo,
    }


def _measure_saves(app: App, size: int) -> Iterator[Measurement]:
    save_count = min(MAX_SAVE_COUNT, size // 40)
    annotator = Annotator(app.port, app.token, len(CLASSES), delay_seconds=0.05)
    annotator.start()
    wait_until(lambda: len(annotator.save_seconds) >= save_count or annotator.errors, timeout=600)
    stop_annotators([annotator])
    assert not annotator.errors, annotator.errors
    yield Measurement(f"{size:,}: next task, p95", 1000 * compute_p95(annotator.queue_seconds), "ms", maximum=50)
    yield Measurement(f"{size:,}: save, p95", 1000 * compute_p95(annotator.save_seconds), "ms", maximum=100)


def _measure_memory(app: App, size: int) -> Iterator[Measurement]:
    state = app.get("overview")["worker"]
    assert state["phase"] == "training", state
    (worker,) = (child for child in psutil.Process(app.process.pid).children() if "app.worker" in child.cmdline())
    note = f"by step {state['steps']:,}"
    yield Measurement(f"{size:,}: web process peak memory", read_peak_megabytes(app.process.pid), "MB", maximum=500)
    yield Measurement(f"{size:,}: worker peak memory", read_peak_megabytes(worker.pid), "MB", maximum=4000, note=note)


def measure_routes(factory: ProjectFactory) -> Iterator[Measurement]:
    for size in factory.sizes:
        with run_training_app(factory.open_project(size), WARM_UP_STEPS) as app:
            yield from _measure_saves(app, size)
            for name, request in _build_requests(app, size).items():
                p95_seconds = compute_p95(measure_durations(request, REPEAT_COUNT))
                yield Measurement(f"{size:,}: {name}, p95", 1000 * p95_seconds, "ms", maximum=1000)
            yield from _measure_memory(app, size)
