"""Measure the time from a verdict's key press to the next object in the Refine view, while the worker trains."""

import argparse
import random
import statistics
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from playwright.sync_api import Page

from benchmarks.canvas import create_project
from benchmarks.metrics import compute_p95
from db.catalog import classes
from db.store import Store
from detector.data.labels import Evidence, Mark
from detector.selfcheck.measurement import Measurement, print_report
from tests.helpers.browser_pages import VIEWPORT, open_tab
from tests.helpers.portable import wait_until
from tests.helpers.support import App, RefineCanvas, get_records, launch_chromium, store_label

CLICKS_PER_IMAGE = 8
# About a third of the time that a human annotator takes to accept a box.
VERDICT_DELAY_MS = 500
WORKER_TIMEOUT_SECONDS = 900

# Each latency runs from the key event's timestamp to the end of the frame that shows the next object.
INSTALL_LATENCY_OBSERVER = """() => {
  window.latencies = [];
  let keyTime = null;
  addEventListener("keydown", (event) => (keyTime = event.timeStamp), true);
  new MutationObserver(([{ target }]) => {
    if (!keyTime || !target.dataset.task) return;
    const start = keyTime;
    const channel = new MessageChannel();
    channel.port1.onmessage = () => latencies.push(performance.now() - start);
    channel.port2.postMessage(null);
    keyTime = null;
  }).observe(document.getElementById("refine-view"), { attributeFilter: ["data-task"] });
}"""


def add_clicked_images(store: Store, image_count: int) -> None:
    """Submit random clicks on `image_count` unlabelled images. The worker computes their boxes."""
    rng = random.Random(0)
    with store.read_transaction() as session:
        class_ids = list(classes.get_names(session))
    records = [record for record in get_records(store).values() if not (record.label or record.is_validation)]
    for record in records[:image_count]:
        file = record.file
        points = [(rng.uniform(0, file.width), rng.uniform(0, file.height)) for _ in range(CLICKS_PER_IMAGE)]
        store_label(
            store, file.name, Evidence(tuple(Mark(point, rng.choice(class_ids)) for point in points)), class_ids
        )


def measure_refining(page: Page, app: App, verdict_count: int) -> Iterator[Measurement]:
    page.goto(app.url)
    open_tab(page, "review").locator(".cell").first.wait_for()
    page.keyboard.press("r")
    refine = RefineCanvas(page)
    refine.wait_for_task()
    page.evaluate(INSTALL_LATENCY_OBSERVER)
    first_step = app.get("overview")["worker"]["steps"]
    for _ in range(verdict_count):
        page.wait_for_timeout(VERDICT_DELAY_MS)
        refine.press("Enter")
        refine.wait_for_task()
    refine.expect_saved()

    latencies = page.evaluate("latencies")
    worker = app.get("overview")["worker"]
    step_count = worker["steps"] - first_step if worker["phase"] == "training" else 0
    yield Measurement("Training steps during the run", step_count, "steps", minimum=1)
    yield Measurement("Key press to next object painted, median", statistics.median(latencies), "ms", maximum=50)
    yield Measurement("Key press to next object painted, p95", compute_p95(latencies), "ms", maximum=100)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=Path, help="a directory of photos to refine instead of synthetic images")
    parser.add_argument("--verdicts", type=int, default=100, help="the number of objects to accept")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory, launch_chromium() as browser:
        store = create_project(Path(directory), options.images)
        add_clicked_images(store, 2 * options.verdicts // CLICKS_PER_IMAGE + 1)
        with App(store.directory) as app:
            wait_until(lambda: app.get("objects")["pending_count"] > options.verdicts, WORKER_TIMEOUT_SECONDS)
            with browser.new_page(viewport=VIEWPORT) as page:
                return print_report(list(measure_refining(page, app, options.verdicts)))


if __name__ == "__main__":
    sys.exit(main())
