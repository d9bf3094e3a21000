"""Measure the canvas's latency in Chromium while the worker trains, and the app's restart time."""

import argparse
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from playwright.sync_api import Browser, Page

from app.formats.importer.pipeline import ImportOptions, import_path
from benchmarks.metrics import compute_p95
from db.store import Store
from detector.selfcheck.measurement import Measurement, print_report
from tests.helpers.browser_pages import VIEWPORT
from tests.helpers.portable import wait_until, write_scenes
from tests.helpers.support import App, Canvas, launch_chromium, write_scene_boxes

IMAGE_COUNT = 40
CLICKS_PER_IMAGE = 5
RESTART_COUNT = 3
# A third of a human annotator's interval between clicks. The first click on an image has no delay.
CLICK_DELAY_MS = 300

# Each latency runs from the input event's timestamp to the end of the frame that shows its result.
INSTALL_LATENCY_OBSERVERS = """() => {
  window.latencies = { click: [], box: [], submit: [] };
  const root = document.getElementById("label-view");
  const recordAfterFrame = (kind, start) => {
    const channel = new MessageChannel();
    channel.port1.onmessage = () => latencies[kind].push(performance.now() - start);
    channel.port2.postMessage(null);
  };
  let clickTime = null;
  new MutationObserver(([{ target, oldValue }]) => {
    if (Number(target.dataset.suggested) > Number(oldValue)) recordAfterFrame("box", clickTime);
  }).observe(root, { subtree: true, attributeFilter: ["data-suggested"], attributeOldValue: true });
  root.addEventListener("pointerdown", ({ timeStamp }) => {
    clickTime = timeStamp;
    requestAnimationFrame(() => recordAfterFrame("click", timeStamp));
  });
  let submitTime = null;
  addEventListener("keydown", (event) => event.key === "Enter" && (submitTime = event.timeStamp), true);
  new MutationObserver(([{ target }]) => {
    if (!submitTime || !target.dataset.image) return;
    recordAfterFrame("submit", submitTime);
    submitTime = null;
  }).observe(root, { subtree: true, attributeFilter: ["data-image"] });
}"""


def label_current_image(canvas: Canvas) -> None:
    """Draw one box on a validation image, or click CLICKS_PER_IMAGE points on any other, and submit."""
    if "Validation" in canvas.root.locator(".strip").inner_text():
        canvas.press("b")
        canvas.drag(50, 50, 150, 150)
    else:
        canvas.press("c")
        for index in range(CLICKS_PER_IMAGE):
            canvas.press("r")  # a click on a suggestion would remove it instead of adding a point
            canvas.click(60 + 60 * index, 200)
            canvas.root.locator(f"[data-suggested='{index + 1}']").wait_for()
            canvas.page.wait_for_timeout(CLICK_DELAY_MS)
    canvas.page.wait_for_timeout(CLICK_DELAY_MS)
    canvas.press("Enter")


def measure_labelling(page: Page, app: App) -> Iterator[Measurement]:
    page.goto(app.url)
    canvas = Canvas(page)
    image_name = canvas.wait_for_image()
    # Warm up: in normal use, the inference process loads its models while the user looks at the first image.
    image_id = canvas.root.locator("[data-image]").get_attribute("data-image")
    app.http.post(f"api/images/{image_id}/boxes", json={"point": [1, 1]}).raise_for_status()
    page.wait_for_timeout(3000)

    page.evaluate(INSTALL_LATENCY_OBSERVERS)
    first_step = app.get("overview")["worker"]["steps"]
    for _ in range(IMAGE_COUNT):
        label_current_image(canvas)
        image_name = canvas.wait_for_image(other_than=image_name)
    canvas.expect_saved()

    latencies = page.evaluate("latencies")
    worker = app.get("overview")["worker"]
    step_count = worker["steps"] - first_step if worker["phase"] == "training" else 0
    first_click_latencies = latencies["box"][::CLICKS_PER_IMAGE]
    yield Measurement("Training steps during the run", step_count, "steps", minimum=1)
    yield Measurement("Click to mark painted, median", statistics.median(latencies["click"]), "ms", maximum=30)
    yield Measurement("Click to mark painted, p95", compute_p95(latencies["click"]), "ms", maximum=30)
    yield Measurement("Click to box painted, p95", compute_p95(latencies["box"]), "ms", maximum=100)
    yield Measurement("First click to box painted, p95", compute_p95(first_click_latencies), "ms", maximum=100)
    yield Measurement("Submit to next image, median", statistics.median(latencies["submit"]), "ms", maximum=50)
    yield Measurement("Submit to next image, p95", compute_p95(latencies["submit"]), "ms", maximum=100)


def measure_restart(browser: Browser, app: App) -> Iterator[Measurement]:
    served_seconds, painted_seconds = [], []
    page = browser.new_page(viewport=VIEWPORT)
    page.goto(app.url)
    for _ in range(RESTART_COUNT):
        Canvas(page).wait_for_image()
        page.goto("about:blank")
        app.kill()
        start = time.monotonic()
        app.start()
        page.goto(app.url, wait_until="commit")
        served_seconds.append(time.monotonic() - start)
        Canvas(page).wait_for_image()
        painted_seconds.append(time.monotonic() - start)
    yield Measurement("Restart to first page served", statistics.median(served_seconds), "s", maximum=4)
    yield Measurement("Restart to first image painted", statistics.median(painted_seconds), "s", maximum=4)


def create_project(directory: Path, photo_directory: Path | None) -> Store:
    """Create a project with 10 boxed synthetic images. The unlabelled ones are the photos, or 140 synthetic images."""
    scene_directory = directory / "scenes"
    ground_truth = write_scenes(scene_directory, 10 if photo_directory else 150)
    write_scene_boxes(scene_directory / "boxes.json", dict(list(ground_truth.items())[:10]))
    store = Store(directory / "project", create=True)
    for path in filter(None, [scene_directory, photo_directory]):
        import_path(store, path, ImportOptions())
    return store


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=Path, help="a directory of photos to label instead of synthetic images")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory, launch_chromium() as browser:
        store = create_project(Path(directory), options.images)
        with App(store.directory) as app:
            wait_until(lambda: app.get("overview")["worker"]["steps"] > 10, timeout=600)
            with browser.new_page(viewport=VIEWPORT) as page:
                measurements = list(measure_labelling(page, app))
            return print_report([*measurements, *measure_restart(browser, app)])


if __name__ == "__main__":
    sys.exit(main())
