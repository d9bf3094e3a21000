"""Each tab's load time, and the canvas's frame rate with 1,000 boxes, in Chromium while the worker trains."""

import math
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

from playwright.sync_api import Browser, Page

from app.formats.importer.pipeline import ImportOptions, import_path
from benchmarks.metrics import compute_p95
from benchmarks.scale.projects import ProjectFactory, run_training_app
from db.store import Store
from detector.selfcheck.measurement import Measurement
from tests.helpers.browser_pages import VIEWPORT
from tests.helpers.portable import write_scenes
from tests.helpers.support import App, Canvas, add_users, launch_chromium, write_coco, write_image, write_scene_boxes

VISIT_COUNT = 20
BOX_COUNT = 1000
MOUSE_MOVE_COUNT = 300
# By tab, the element whose appearance means that the tab has loaded.
CONTENT_SELECTORS = {
    "images": "#images-view .thumbnail img",
    "live": "#live-view .surface:not([data-view=''])",
    "review": "#review-view [data-ref=grid] img",
    "accuracy": "#accuracy-view table td",
    "plan": "#plan-view [data-ref=mixture] td",
    "team": "#team-view table td",
    "export": "#export-summary textarea",
    "project": "#class-outcome textarea",
}
FIRST_IMAGE_SELECTOR = "#label-view [data-image]:not([data-image=''])"
# Returns milliseconds since the click on the tab, or since the start of the navigation if `tabName` is null.
MEASURE_TAB_LOAD = """async ([tabName, selector]) => {
  const start = tabName ? performance.now() : 0;
  if (tabName) document.getElementById(`${tabName}-tab-button`).click();
  const hasContent = (node) => node?.checkVisibility() && node.value !== "" && node.complete !== false;
  while (!hasContent(document.querySelector(selector))) {
    if (performance.now() > start + 30000) throw new Error(`${selector} had no content after 30 s`);
    await new Promise(requestAnimationFrame);
  }
  return performance.now() - start;
}"""
# A second call stops the recording of the first.
RECORD_FRAME_TIMES = """() => {
  const times = (window.frameTimes = []);
  const recordFrame = (now) => {
    if (times !== window.frameTimes) return;
    times.push(now);
    requestAnimationFrame(recordFrame);
  };
  requestAnimationFrame(recordFrame);
}"""


def _open_authenticated_page(browser: Browser, app: App) -> Page:
    return browser.new_page(viewport=VIEWPORT, extra_http_headers={"authorization": f"Bearer {app.token}"})


def _visit_tabs(page: Page, app: App) -> dict[str, float]:
    """Reload the page and open every tab. Return each load time in milliseconds."""
    page.goto(app.url, wait_until="commit")
    load_times = {"label, from a reload": page.evaluate(MEASURE_TAB_LOAD, [None, FIRST_IMAGE_SELECTOR])}
    for tab_name, selector in CONTENT_SELECTORS.items():
        load_times[tab_name] = page.evaluate(MEASURE_TAB_LOAD, [tab_name, selector])
    page.evaluate("sessionStorage.removeItem('omnilabel/tab')")  # the next reload opens the Label tab
    return load_times


def measure_page_loads(factory: ProjectFactory) -> Iterator[Measurement]:
    for size in factory.sizes:
        with run_training_app(factory.open_project(size)) as app, launch_chromium() as browser:
            page = _open_authenticated_page(browser, app)
            _visit_tabs(page, app)  # fills the browser's cache
            samples = defaultdict(list)
            for _ in range(VISIT_COUNT):
                for name, milliseconds in _visit_tabs(page, app).items():
                    samples[name].append(milliseconds)
            for name, values in samples.items():
                yield Measurement(f"{size:,}: page {name}, p95", compute_p95(values), "ms", maximum=1000)


def _create_dense_project(directory: Path) -> Store:
    """Create a project whose first image, dense.jpg, has BOX_COUNT boxes on a grid."""
    write_scene_boxes(directory / "scenes/boxes.json", write_scenes(directory / "scenes", 10))
    write_image(directory / "dense/dense.jpg", (4000, 3000))
    boxes = [(1 + index % 2, [100 * (index % 40) + 5, 120 * (index // 40) + 5, 85, 100]) for index in range(BOX_COUNT)]
    write_coco(directory / "dense/boxes.json", {"dense.jpg": boxes})
    store = Store(directory / "project", create=True)
    for name in ("dense", "scenes"):
        import_path(store, directory / name, ImportOptions())
    add_users(store, lead="lead")
    return store


def measure_frame_rate(factory: ProjectFactory) -> Iterator[Measurement]:
    with run_training_app(_create_dense_project(factory.make_temporary_path())) as app, launch_chromium() as browser:
        page = _open_authenticated_page(browser, app)
        page.goto(app.url)
        page.click("#images-tab-button")
        page.get_by_text("dense.jpg").click()
        canvas = Canvas(page)
        canvas.root.locator("[data-image='1']").wait_for()
        canvas.press("b")
        x, y = canvas.to_screen(2000, 1500)
        for action, button in (("Drawing", "left"), ("Panning", "middle")):
            page.mouse.move(x, y)
            page.mouse.down(button=button)
            page.evaluate(RECORD_FRAME_TIMES)
            for index in range(MOUSE_MOVE_COUNT):  # each move waits for its frame
                page.mouse.move(x + 150 * math.sin(index / 20), y + 100 * math.cos(index / 30))
            frame_times = page.evaluate("frameTimes")
            page.mouse.up(button=button)
            frame_rate = 1000 * (len(frame_times) - 1) / (frame_times[-1] - frame_times[0])
            intervals = [end - start for start, end in pairwise(frame_times)]
            note = f"p95 frame interval {compute_p95(intervals):.0f} ms"
            yield Measurement(f"{action} with {BOX_COUNT:,} boxes", frame_rate, "frames/s", minimum=50, note=note)
