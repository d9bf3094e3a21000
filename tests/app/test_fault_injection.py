"""After a kill or a full disk, no acknowledged label is lost, the page reports the failure, and work continues."""

import os
import signal
import subprocess
import sys
import uuid

import psutil
import pytest

from app.formats.importer import journal
from app.formats.importer.pipeline import ImportOptions, import_path, resume_imports
from app.project.status import get_warnings
from db.catalog import images
from db.core import batch_writer
from db.metrics import costs
from db.store import StoreUnavailableError
from detector.data.errors import PartialCompletionError
from tests.helpers.fault_injection import FaultInjectionRun, write_dataset
from tests.helpers.portable import wait_until
from tests.helpers.support import App, find_counter_mismatches, get_records, list_project_processes

KILLED_IMPORT_SCRIPT = """
import os, signal, sys
from pathlib import Path
from app.formats.importer.pipeline import ImportOptions, import_path
from db.store import Store

def kill_while_storing(description, completed, total):
    if description == "Storing labels" and completed > 30:
        os.kill(os.getpid(), signal.SIGKILL)

import_path(Store(Path(sys.argv[1])), Path(sys.argv[2]), ImportOptions(progress=kill_while_storing))
"""
KILLED_RESUME_SCRIPT = """
import os, signal, sys
from pathlib import Path
from app.formats.importer import pipeline
from db.store import Store

pipeline.ImportTransaction = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
pipeline.resume_imports(Store(Path(sys.argv[1])))
"""


def run_until_killed(script, *arguments):
    assert subprocess.run([sys.executable, "-c", script, *arguments]).returncode == -signal.SIGKILL


def test_random_kills_lose_no_data(tmp_path):
    injection = FaultInjectionRun(tmp_path, seed=1, image_count=600, with_worker=False)
    assert injection.run(kill_count=4) == []
    assert injection.started_imports and all(annotator.acknowledged for annotator in injection.annotators)


@pytest.mark.both_databases
def test_killed_import_is_completed_exactly_once(store, tmp_path):
    run_until_killed(KILLED_IMPORT_SCRIPT, store.directory, write_dataset(tmp_path / "dataset", 100))
    records = get_records(store)
    assert 0 < len(records) < 100 and all(record.label for record in records.values())

    resume_imports(store)
    assert not journal.has_interrupted_jobs(store) and not find_counter_mismatches(store)
    with store.read_transaction() as session:
        assert [(total.kind, total.labels) for total in costs.get_time_by_kind(session)] == [("boxes", 100)]
        assert "dataset was interrupted, and has now been completed" in get_warnings(session, store.directory)[-1]


def test_import_is_completed_after_repeatedly_killed_resumes(store, tmp_path):
    run_until_killed(KILLED_IMPORT_SCRIPT, store.directory, write_dataset(tmp_path / "dataset", 100))
    for _ in range(4):
        run_until_killed(KILLED_RESUME_SCRIPT, store.directory)
    with store.read_transaction() as session:
        assert "If it never ends, delete import-" in get_warnings(session, store.directory)[-1]
    resume_imports(store)
    assert len(get_records(store)) == 100 and not journal.has_interrupted_jobs(store)


def test_import_reports_partial_completion_when_disk_fills(store, tmp_path, monkeypatch):
    def add_first_batch_only(session, files):
        if images.count_images(session):
            raise StoreUnavailableError("the disk is full")
        return original_add_images(session, files)

    original_add_images = images.add_images
    dataset = write_dataset(tmp_path / "dataset", 2 * batch_writer.INITIAL_BATCH_SIZE)
    with monkeypatch.context() as patch, pytest.raises(PartialCompletionError, match="the disk is full; do it again"):
        patch.setattr(images, "add_images", add_first_batch_only)
        import_path(store, dataset, ImportOptions())
    assert import_path(store, dataset, ImportOptions()).added_count == batch_writer.INITIAL_BATCH_SIZE


def test_save_fails_only_while_disk_is_full_and_ctrl_c_stops_all_processes(project):
    label = {"token": uuid.uuid4().hex, "base_revision": None, "evidence": {}, "covered": [1], "active_seconds": 1}
    with App(project.directory) as app:
        app.http.post("api/upcoming", json={"images": [1]}).raise_for_status()
        app.call_handler("start_job_process")
        process = psutil.Process(app.process.pid)
        wait_until(lambda: len(process.children()) == 3)  # worker, inference and job

        soft_limit, hard_limit = process.rlimit(psutil.RLIMIT_FSIZE)
        process.rlimit(psutil.RLIMIT_FSIZE, (1, hard_limit))
        response = app.http.put("api/images/1/label", json=label)
        assert response.status_code == 503 and "could not be written" in response.text
        assert app.get("overview")["totals"]["finished"] == 0
        process.rlimit(psutil.RLIMIT_FSIZE, (soft_limit, hard_limit))
        assert [app.http.put("api/images/1/label", json=label).json() for _ in range(2)] == [{"revision": 1}] * 2

        os.kill(app.process.pid, signal.SIGINT)
        app.process.wait(20)
        assert wait_until(lambda: not list_project_processes(project.directory), 5)
