"""Helpers shared by the tests and the benchmarks: small datasets, an app process and a canvas driver."""

import json
import re
import shutil
import subprocess
import sys
import uuid
from contextlib import contextmanager
from pathlib import Path

import httpx
import psutil
from PIL import Image
from playwright.sync_api import expect, sync_playwright
from sqlalchemy import select

from db.catalog import images
from db.labelling import labels
from db.metrics import verdicts
from db.predictions import pseudo_labels
from db.tables import ObjectVerdictRow
from db.users import accounts
from detector.data import synthetic
from detector.data.images import encode_image
from detector.data.labels import PseudoLabel

OMNILABEL = Path(sys.executable).with_name("omnilabel")
PASSWORD = "correct horse"


def write_image(path, size=(100, 80), colour=None, **save_options):
    """Write a single-colour image. The default `colour` depends on `path`, so that the files are not duplicates."""
    path.parent.mkdir(parents=True, exist_ok=True)
    colour = colour or tuple(uuid.uuid5(uuid.NAMESPACE_URL, path.as_posix()).bytes[:3])
    Image.new("RGB", size, colour).save(path, **save_options)
    return path


def insert_jpeg_comment(content, comment):
    """Return the JPEG `content` with a COM segment, which changes its digest but not its pixels."""
    return content[:2] + b"\xff\xfe" + (len(comment) + 2).to_bytes(2) + comment + content[2:]


def write_small_images(directory, count, side=128):
    """Write `count` JPEG files with distinct digests, 1,000 per subdirectory, and return their relative paths."""
    templates = [encode_image(synthetic.generate_scene(seed)[0].resize((side, side)), quality=60) for seed in range(8)]
    names = [f"{index // 1000}/{directory.name}-{index}.jpg" for index in range(count)]
    for index, name in enumerate(names):
        path = directory / name
        if index % 1000 == 0:
            path.parent.mkdir(parents=True)
        path.write_bytes(insert_jpeg_comment(templates[index % len(templates)], name.encode()))
    return names


def write_coco(path, boxes_by_name, classes=("cat", "dog")):
    """Write a COCO file. `boxes_by_name` maps a file name to (class id, xywh) pairs."""
    rows = [(image_id, *pair) for image_id, pairs in enumerate(boxes_by_name.values(), 1) for pair in pairs]
    dataset = {
        "categories": [{"id": class_id, "name": name} for class_id, name in enumerate(classes, 1)],
        "images": [{"id": image_id, "file_name": name} for image_id, name in enumerate(boxes_by_name, 1)],
        "annotations": [
            {"id": index, "image_id": image_id, "category_id": class_id, "bbox": box}
            for index, (image_id, class_id, box) in enumerate(rows)
        ],
    }
    path.write_text(json.dumps(dataset))
    return path


def write_scene_boxes(path, ground_truth):
    """Write the result of `write_scenes` as a COCO file."""

    def to_xywh(left, top, right, bottom):
        return [left, top, right - left, bottom - top]

    boxes_by_name = {
        name: [(mark.class_id, to_xywh(*mark.at)) for mark in marks] for name, marks in ground_truth.items()
    }
    return write_coco(path, boxes_by_name, synthetic.CLASSES)


def get_records(store):
    """Return every image's record by file name."""
    with store.read_transaction() as session:
        return {record.file.name: record for record in images.iterate_records(session)}


def store_label(store, name, evidence, covered=(1, 2), seconds=1.0, author="tester"):
    """Submit `evidence` as the label of the image `name`, and return the new revision's id."""
    record = get_records(store)[name]
    with store.write_transaction() as session:
        edit = labels.Edit(uuid.uuid4().hex, record.revision_id, evidence, seconds, record.draft_version)
        return labels.submit_label(session, record.id, edit, frozenset(covered), author)


def save_pseudo_label(store, name, *boxes, steps=10):
    """Store `boxes` as the pseudo-label of the image `name`."""
    with store.write_transaction() as session:
        pseudo_labels.save_pseudo_labels(session, steps, [(get_records(store)[name], PseudoLabel(boxes))])


def list_verdicts(store, kind):
    """Return the rows of the object verdicts of `kind` that count, oldest first."""
    query = verdicts.filter_current(select(*ObjectVerdictRow.__table__.columns))
    with store.read_transaction() as session:
        return session.execute(query.where(ObjectVerdictRow.kind == kind).order_by(ObjectVerdictRow.id)).all()


def add_users(store, **roles):
    """Create an account with PASSWORD for each name=role, and return an API token by name."""
    password_hash = accounts.hash_password(PASSWORD)
    with store.write_transaction() as session:
        ids = {name: accounts.create_account(session, name, role, password_hash).id for name, role in roles.items()}
        return {name: accounts.issue_credential(session, account_id, "test") for name, account_id in ids.items()}


def find_counter_mismatches(store):
    """Return the rows in which the counter tables differ from an aggregate of the base tables."""
    columns = ["active_seconds", "boxes", "first_clicks", "further_clicks", "tag_answers"]
    query_pairs = [
        (
            "SELECT state, coalesce(kind, ''), is_validation, is_test, classes_covered, coalesce(author, ''), count(*)"
            " FROM images GROUP BY 1, 2, 3, 4, 5, 6",
            "SELECT state, kind, is_validation, is_test, classes_covered, author, images FROM image_counts"
            " WHERE images <> 0",
        ),
        (
            "SELECT r.author, r.kind, purpose, active_seconds IS NOT NULL, is_validation, count(*),"
            f" count(DISTINCT image_id), {', '.join(f'round(coalesce(sum({name}), 0))' for name in columns)}"
            " FROM revisions r JOIN images i ON i.id = image_id GROUP BY 1, 2, 3, 4, 5",
            "SELECT author, kind, purpose, is_timed, is_validation, labels, images,"
            f" {', '.join(f'round({name})' for name in columns)} FROM time_spent WHERE labels <> 0",
        ),
        (
            "SELECT status, count(*), round(1000 * sum(expected_iou)) FROM proposals WHERE status <> 'class_only'"
            " GROUP BY 1 UNION SELECT 'manual', sum(manual_box_count), 0 FROM images WHERE manual_box_count > 0"
            " GROUP BY 1 UNION SELECT 'accepted', sum(accepted_box_count), 0 FROM images WHERE accepted_box_count > 0"
            " GROUP BY 1",
            "SELECT status, sum(box_count), round(1000 * sum(expected_iou_sum)) FROM box_counts WHERE box_count <> 0"
            " GROUP BY 1",
        ),
    ]
    mismatches = []
    with store.engine.connect() as connection:
        for queries in query_pairs:
            expected_rows, actual_rows = (set(map(tuple, connection.exec_driver_sql(query))) for query in queries)
            mismatches += expected_rows ^ actual_rows
    return mismatches


def list_project_processes(directory):
    """Return the running processes that have the project `directory` as an argument."""
    processes = psutil.process_iter(["cmdline"])
    return [process for process in processes if str(directory) in (process.info["cmdline"] or ())]


class App:
    """`omnilabel run` in a subprocess, with an HTTP client. A restart keeps the port."""

    def __init__(self, project, *options, command=OMNILABEL, **popen_options):
        self.arguments = [command, "run", project, *options]
        self.popen_options = popen_options
        self.port = 0
        self.start()
        # The client survives restarts: closing it while another thread reads from it would block that thread.
        self.http = httpx.Client(base_url=self.url, timeout=30, trust_env=False)

    def start(self):
        """Start the process, and wait until it prints its URL."""
        command = [*self.arguments, "--port", str(self.port)]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **self.popen_options)
        self.url, self.port = re.search(r"(http://127.0.0.1:(\d+)/)", self.process.stdout.readline()).groups()

    def get(self, path):
        """Return the JSON response of GET /api/`path`."""
        return self.http.get(f"api/{path}").raise_for_status().json()

    def log_in(self, token):
        self.token = token
        self.http.headers["authorization"] = f"Bearer {token}"

    def call_handler(self, handler, *values):
        """Call the Gradio handler named `handler`, as its button does, and return the text of its event stream."""
        return self.read_events(self.enqueue_handler(self.find_handler_index(handler), *values))

    def find_handler_index(self, handler):
        dependencies = self.http.get("config").json()["dependencies"]
        (index,) = (dependency["id"] for dependency in dependencies if dependency["api_name"] == handler)
        return index

    def enqueue_handler(self, index, *values):
        """Start a Gradio handler without waiting for it, and return the session hash for `read_events`."""
        session_hash = uuid.uuid4().hex
        body = {"data": list(values), "fn_index": index, "session_hash": session_hash}
        self.http.post("gradio_api/queue/join", json=body).raise_for_status()
        return session_hash

    def read_events(self, session_hash):
        """Wait for the handler to finish, and return the text of its event stream."""
        return self.http.get(f"gradio_api/queue/data?session_hash={session_hash}", timeout=3600).text

    def kill(self):
        with self.process:
            self.process.kill()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        self.http.close()


@contextmanager
def launch_chromium():
    """Yield the system's Chromium or Chrome if there is one, and otherwise Playwright's."""
    path = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


class Canvas:
    """Sends mouse and keyboard input to the canvas of `view`. Coordinates are image pixels."""

    def __init__(self, page, view="label"):
        self.page = page
        self.root = page.locator(f"#{view}-view")

    def wait_for_image(self, other_than=None):
        """Wait until an image whose name is not `other_than` is displayed, and return its name."""
        if other_than:
            expect(self.root.locator(".strip .name")).not_to_have_text(other_than)
        self.root.locator("[data-image]:not([data-image=''])").wait_for()
        return self.root.locator(".strip .name").text_content()

    def to_screen(self, x, y):
        """Convert image coordinates to page coordinates."""
        surface = self.root.locator(".surface")
        left, top, scale = map(float, surface.get_attribute("data-view").split(","))
        bounds = surface.bounding_box()
        return bounds["x"] + left + x * scale, bounds["y"] + top + y * scale

    def click(self, x, y, **options):
        self.page.mouse.click(*self.to_screen(x, y), **options)

    def drag(self, left, top, right, bottom, **options):
        start, end = self.to_screen(left, top), self.to_screen(right, bottom)
        self.page.mouse.move(*start)
        self.page.mouse.down(**options)
        self.page.mouse.move(*end, steps=2)
        self.page.mouse.up(**options)

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)

    def expect_saved(self):
        expect(self.root.locator(".save-state")).to_have_text("Saved", timeout=20_000)


class RefineCanvas(Canvas):
    def __init__(self, page):
        super().__init__(page, "refine")

    def wait_for_task(self):
        """Wait until an object is displayed and accepts a verdict."""
        self.page.locator("#refine-view[data-task]:not([data-task=''])").wait_for()

    def submit_verdict(self, key):
        self.wait_for_task()
        self.press(key)
