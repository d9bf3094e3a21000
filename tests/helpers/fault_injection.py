"""Kills the app, its jobs and the worker at random times while simulated users save, import and export."""

import io
import json
import random
import subprocess
import threading
import time
import zipfile
from collections import Counter
from contextlib import suppress

import httpx
import psutil
from sqlalchemy import func, select

from app.formats.importer import journal
from app.formats.importer.pipeline import ImportOptions, import_path
from db.store import Store
from db.tables import Image, Revision
from tests.helpers.load_generator import Annotator, count_mismatched_labels, stop_annotators
from tests.helpers.portable import wait_until
from tests.helpers.support import (
    OMNILABEL,
    App,
    add_users,
    find_counter_mismatches,
    list_project_processes,
    write_coco,
    write_small_images,
)

IMAGES_PER_IMPORT = 400


def write_dataset(directory, image_count):
    """Write a COCO dataset with five boxes per image, and return `directory`."""
    boxes = [(1 + index % 2, [10 * index, 10, 20, 30]) for index in range(5)]
    write_coco(directory / "boxes.json", dict.fromkeys(write_small_images(directory, image_count), boxes))
    return directory


class FaultInjectionRun:
    def __init__(self, directory, seed, image_count, with_worker=True):
        self.store = Store(directory / "project", create=True)
        self.kill_counts = Counter()
        self.started_imports = []
        self.export_count = 0
        self._directory = directory
        self._rng = random.Random(seed)
        self._stop_event = threading.Event()
        self._completed_imports = []
        self._errors = []

        import_path(self.store, write_dataset(directory / "first", 10), ImportOptions())
        write_small_images(directory / "photos", image_count)
        import_path(self.store, directory / "photos", ImportOptions())
        tokens = add_users(self.store, lead="lead", user1="annotator", user2="annotator", user3="annotator")
        self._app = App(self.store.directory, "--no-worker", stderr=subprocess.DEVNULL)
        self._app.log_in(tokens.pop("lead"))
        self.annotators = [
            Annotator(self._app.port, token, class_count=2, delay_seconds=0.1, batch_size=4, retries=True)
            for token in tokens.values()
        ]
        self._worker = self._start_worker() if with_worker else None

    def run(self, kill_count):
        """Kill `kill_count` processes under load. Return a description of each error and inconsistency."""
        lead_threads = [
            threading.Thread(target=target, daemon=True)
            for target in (self._import_until_stopped, self._export_until_stopped)
        ]
        try:
            for thread in (*self.annotators, *lead_threads):
                thread.start()
            for _ in range(kill_count):
                self._kill_random_process()
            self._stop_event.set()
            stop_annotators(self.annotators)
            for thread in lead_threads:
                thread.join()
            self._restart_app()
            wait_until(lambda: not journal.has_interrupted_jobs(self.store), 300)
        finally:
            self._stop_event.set()
            self._app.kill()
            if self._worker:
                self._worker.kill()
                self._worker.wait()
        wait_until(lambda: not list_project_processes(self.store.directory))
        annotator_errors = [error for annotator in self.annotators for error in annotator.errors]
        return [*self._errors, *annotator_errors, *self._find_inconsistencies()]

    def _start_worker(self):
        return subprocess.Popen([OMNILABEL, "worker", self.store.directory], stdout=subprocess.DEVNULL)

    def _restart_app(self):
        self._app.kill()
        self._app.start()

    def _import_until_stopped(self):
        while not self._stop_event.wait(0.3):
            with suppress(httpx.HTTPError):
                self._app.get("overview")  # raises while the app is down
                dataset = write_dataset(self._directory / f"set{len(self.started_imports)}", IMAGES_PER_IMPORT)
                self.started_imports.append(dataset)
                if "new labels on" in self._app.call_handler("import_directory", str(dataset), False, False, False):
                    self._completed_imports.append(dataset)

    def _export_until_stopped(self):
        while not self._stop_event.wait(1):
            with suppress(httpx.HTTPError):
                response = self._app.http.get("api/export", timeout=600)
                if response.status_code == 200:
                    self._check_export(response.content)

    def _check_export(self, content):
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            listed_images = json.loads(archive.read("annotations.json"))["images"]
            missing_names = {f"images/{image['file_name']}" for image in listed_images} - set(archive.namelist())
        self.export_count += 1
        if missing_names:
            self._errors.append(f"an export lacks {len(missing_names)} of its images")

    def _kill_random_process(self):
        time.sleep(self._rng.uniform(0.1, 2.5))
        (role,) = self._rng.choices(["app", "job", "worker"], [5, 3, 1 if self._worker else 0])
        if role == "job" and (job_processes := psutil.Process(self._app.process.pid).children()):
            with suppress(psutil.NoSuchProcess):
                self._rng.choice(job_processes).kill()
        elif role == "worker":
            with self._worker:
                if self._worker.poll() is not None:
                    self._errors.append(f"the worker exited with status {self._worker.returncode}")
                self._worker.kill()
            self._worker = self._start_worker()
        else:
            role = "app"
            self._restart_app()
        self.kill_counts[role] += 1

    def _find_inconsistencies(self):
        if mismatch_count := count_mismatched_labels(self.store, self.annotators):
            yield f"{mismatch_count} labels were lost or duplicated"
        with self.store.read_transaction() as session:
            integrity = session.connection().exec_driver_sql("PRAGMA integrity_check").scalar()
            if integrity != "ok":
                yield integrity
            count_query = (
                select(func.count(Image.id.distinct()), func.count(Revision.id))
                .select_from(Image)
                .outerjoin(Revision, (Revision.image_id == Image.id) & (Revision.author == "import"))
            )
            for dataset in self.started_imports:
                image_count, label_count = session.execute(
                    count_query.where(Image.path.startswith(f"{dataset}/"))
                ).one()
                is_complete = image_count == label_count == IMAGES_PER_IMPORT
                # An import that was killed before it wrote its journal leaves nothing.
                is_absent = image_count == label_count == 0 and dataset not in self._completed_imports
                if not (is_complete or is_absent):
                    yield f"{dataset.name} has {image_count} images and {label_count} labels"
        if rows := find_counter_mismatches(self.store):
            yield f"the counters differ from the tables: {rows}"
