"""Tests log from a subprocess, because `configure_logging` changes the state of the whole process."""

import re
import subprocess
import sys

import httpx

from app.formats.importer.pipeline import ImportOptions, import_path
from app.processes.logs import get_log_path
from app.project.backup import back_up_project
from tests.helpers.portable import wait_until
from tests.helpers.support import write_image

SCRIPT_HEADER = """
import logging, os, resource, sys, threading
from pathlib import Path
from app.processes import logs

project = Path(sys.argv[1])
logger = logging.getLogger("app.example")
"""


def run_script(script, project_directory):
    command = [sys.executable, "-c", SCRIPT_HEADER + script, project_directory]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


def test_concurrent_processes_rotate_log_without_losing_records(store):
    script = """
logs.MAX_LOG_BYTES, logs.BACKUP_COUNT, logs.LOCK_TIMEOUT_SECONDS = 2000, 100, 60
logs.configure_logging("example", project)
pid = os.fork()
for index in range(200):
    logger.info("record %d", index)
if pid:
    os.wait()
"""
    assert run_script(script, store.directory).stderr == ""
    paths = list(get_log_path(store.directory).parent.glob("*.log*"))
    lines = [line for path in paths for line in path.read_text().splitlines()]
    assert len(lines) == len(set(lines)) == 400
    assert len(paths) > 10 and all(path.stat().st_size <= 2000 for path in paths)


def test_verbose_adds_debug_records_and_copies_log_to_stderr(store):
    script = """
for verbose in (False, True):
    logs.configure_logging("example", project, verbose)
    logger.debug("debug %s", verbose)
    logger.warning("warning %s", verbose)
    logging.getLogger("library").info("library %s", verbose)
"""
    stderr = run_script(script, store.directory).stderr
    log = get_log_path(store.directory).read_text()
    assert re.findall(r": (\w+ \w+)$", log, re.MULTILINE) == ["warning False", "debug True", "warning True"]
    assert stderr.splitlines() == log.splitlines()[1:]


def test_uncaught_exceptions_are_logged_without_credentials(store):
    script = """
logs.configure_logging("example", project)
secret = "hunter2"
thread = threading.Thread(target=int, args=(f"postgresql://user:{secret}@host/name?password={secret}",))
thread.start()
thread.join()
raise RuntimeError(f"Bearer {secret} { {'token': secret} } [parameters: ('user', '{secret}')]")
"""
    process = run_script(script, store.directory)
    log = get_log_path(store.directory).read_text()
    assert "ValueError" in log and "postgresql://user:***@host" in log and "RuntimeError: Bearer ***" in log
    assert "hunter2" not in log
    assert process.returncode == 1 and process.stderr.count("Traceback") == 2


def test_logging_drops_records_while_disk_is_full(store):
    script = """
logs.configure_logging("example", project)
limits = resource.getrlimit(resource.RLIMIT_FSIZE)
resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
logger.error("while full")
resource.setrlimit(resource.RLIMIT_FSIZE, limits)
logger.error("afterwards")
"""
    process = run_script(script, store.directory)
    assert (process.returncode, process.stderr) == (0, "")
    (line,) = get_log_path(store.directory).read_text().splitlines()
    assert line.endswith("afterwards")


def test_logging_creates_no_files_outside_project(tmp_path):
    process = run_script("logs.configure_logging('example', project); logger.error('message')", tmp_path)
    assert process.returncode == 0 and not list(tmp_path.iterdir())


def test_import_and_backup_ignore_log_files(project, tmp_path):
    def preview_import():
        return import_path(project, project.directory, ImportOptions(is_dry_run=True)).format_lines()

    write_image(project.directory / "new.jpg")
    log_path = get_log_path(project.directory)
    log_path.parent.mkdir()
    log_path.write_text("a log record\n")
    assert "Skipped" not in "\n".join(preview_import())
    back_up_project(project, tmp_path / "backup", True)
    assert not list((tmp_path / "backup").rglob("*.log"))


def test_uncaught_route_exception_is_logged(store):
    script = """
import sys
from unittest.mock import patch
from app.cli.main import main

with patch("db.catalog.browse.get_totals", side_effect=RuntimeError("injected failure")):
    main(["run", sys.argv[1], "--port", "0", "--no-worker"])
"""
    log_path = get_log_path(store.directory)
    with subprocess.Popen([sys.executable, "-c", script, store.directory], stdout=subprocess.PIPE, text=True) as app:
        try:
            url = re.search(r"http://\S+", app.stdout.readline())[0]
            assert httpx.get(f"{url}api/overview", timeout=60, trust_env=False).status_code == 500
            wait_until(lambda: log_path.exists() and "RuntimeError: injected failure" in log_path.read_text())
        finally:
            app.kill()
