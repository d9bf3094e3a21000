"""Twenty simulated annotators during an import, and the time from start-up to a new project's first model."""

import shutil
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import httpx

from app.formats.importer.pipeline import ImportOptions, import_path
from benchmarks.metrics import compute_p95
from benchmarks.scale.projects import CLASSES, ProjectFactory, get_step_count, run_command, run_training_app
from db.catalog import classes
from db.catalog.images import count_images
from db.store import Store
from db.tables import Image
from detector.selfcheck.measurement import Measurement
from tests.helpers.load_generator import Annotator, count_mismatched_labels, stop_annotators
from tests.helpers.portable import wait_until, write_scenes
from tests.helpers.support import App, add_users, write_scene_boxes, write_small_images

ANNOTATOR_COUNT = 20
LOAD_SECONDS = 120
THROTTLED_SECONDS_PER_IMAGE = 2  # a fast human annotator who only tags
UNTHROTTLED_BATCH_SIZE = 10  # tasks per queue request
START_UP_SIZES = (200, 20_000)


def _count_imported_labels(store: Store) -> int:
    with store.read_transaction() as session:
        return count_images(session, Image.author == "import")


def _start_background_import(app: App, store: Store, directory: Path) -> None:
    """Import `directory` from the page, and return once the import has read its files and begun to write."""

    def run_import() -> None:
        with suppress(httpx.HTTPError):  # the app is killed before the import ends
            app.call_handler("import_directory", str(directory), False, False, False)

    initial_count = _count_imported_labels(store)
    threading.Thread(target=run_import, daemon=True).start()
    wait_until(lambda: _count_imported_labels(store) > initial_count, timeout=900)


def _measure_load(app: App, store: Store, annotators: list[Annotator], is_throttled: bool) -> Iterator[Measurement]:
    initial_count = _count_imported_labels(store)
    first_step = get_step_count(app)
    start = time.monotonic()
    for annotator in annotators:
        annotator.start()
    time.sleep(LOAD_SECONDS - 5)
    count_near_end = _count_imported_labels(store)
    time.sleep(5)
    stop_annotators(annotators)
    elapsed_seconds = time.monotonic() - start

    final_count = _count_imported_labels(store)
    note = f"{final_count - initial_count:,} images imported, {get_step_count(app) - first_step} steps"
    if final_count == count_near_end:
        note += "; the import ended early"
    save_seconds = [seconds for annotator in annotators for seconds in annotator.save_seconds]
    queue_seconds = [seconds for annotator in annotators for seconds in annotator.queue_seconds]
    name, min_rate, max_latency = ("Throttled", None, 100) if is_throttled else ("Unthrottled", 150, None)
    yield Measurement(f"{name}: saves", len(save_seconds) / elapsed_seconds, "saves/s", minimum=min_rate, note=note)
    yield Measurement(f"{name}: save, p95", 1000 * compute_p95(save_seconds), "ms", maximum=max_latency)
    yield Measurement(f"{name}: next task, p95", 1000 * compute_p95(queue_seconds), "ms")


def measure_concurrent_saves(factory: ProjectFactory) -> Iterator[Measurement]:
    datasets = factory.build_datasets(factory.sizes[-1])
    project = factory.make_temporary_path()
    run_command("import", project, datasets / "clicked")
    store = Store(project)
    with store.write_transaction() as session:
        classes.declare_classes(session, CLASSES)
    roles = {f"annotator {index}": "annotator" for index in range(ANNOTATOR_COUNT)}
    _, *tokens = add_users(store, lead="lead", **roles).values()
    import_path(store, factory.build_datasets(200) / "boxed", ImportOptions())

    with run_training_app(store) as app:
        _start_background_import(app, store, datasets / "boxed")
        unthrottled = [Annotator(app.port, token, len(CLASSES), batch_size=UNTHROTTLED_BATCH_SIZE) for token in tokens]
        yield from _measure_load(app, store, unthrottled, is_throttled=False)
        throttled = [Annotator(app.port, token, len(CLASSES), THROTTLED_SECONDS_PER_IMAGE) for token in tokens]
        yield from _measure_load(app, store, throttled, is_throttled=True)
    annotators = unthrottled + throttled
    errors = [error for annotator in annotators for error in annotator.errors]
    yield Measurement("Saving: errors", len(errors), "", maximum=0, note=" ".join(errors[:1]))
    yield Measurement("Saving: labels lost or duplicated", count_mismatched_labels(store, annotators), "", maximum=0)


def _measure_start_up_seconds(directory: Path, size: int) -> float:
    """Return the seconds from start-up to the first pseudo-label, in a project of `size` images with 5 boxed."""
    write_small_images(directory / "photos", size - 5, side=480)
    write_scene_boxes(directory / "scenes/boxes.json", write_scenes(directory / "scenes", 5))
    store = Store(directory / "project", create=True)
    for name in ("photos", "scenes"):
        import_path(store, directory / name, ImportOptions())
    start = time.monotonic()
    with App(store.directory) as app:
        wait_until(lambda: app.get("live?unlabelled=true")["total"], timeout=600)
        seconds = time.monotonic() - start
    shutil.rmtree(directory)
    return seconds


def measure_time_to_first_model(factory: ProjectFactory) -> Iterator[Measurement]:
    seconds = {}
    for size in START_UP_SIZES:
        seconds[size] = _measure_start_up_seconds(factory.make_temporary_path(), size)
        yield Measurement(f"Start-up to first pseudo-label, {size:,} images", seconds[size], "s")
    small_size, large_size = START_UP_SIZES
    ratio = seconds[large_size] / seconds[small_size]
    yield Measurement(f"Start-up to first pseudo-label, {large_size:,} against {small_size:,}", ratio, "×", maximum=1.1)
