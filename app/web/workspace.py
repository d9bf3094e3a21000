"""The project that the app has open (the main project or its sample), and the child processes that serve it."""

import logging
import shutil
import threading
from pathlib import Path

from app.formats.importer import journal
from app.formats.importer import pipeline as importer
from app.processes.inference_client import InferenceClient
from app.processes.jobs import JobRunner
from app.processes.supervisor import Supervisor
from app.project import sample
from db import settings
from db.store import Store
from db.users import accounts
from detector.data.errors import UserError

logger = logging.getLogger(__name__)

SAMPLE_DIRECTORY = "sample"
DOWNLOAD_PREFIX = "export-"  # of temporary directories in the project's cache
# Lets the first page load before the worker's imports compete for the CPU.
WORKER_DELAY_SECONDS = 1.5


class Workspace:
    """`trains` starts the training worker. `boxes_clicks` lets the canvas request boxes for clicks.

    `main_store` is the project in `directory`, and holds the accounts. `store` is the project that is open now.
    """

    def __init__(self, directory: Path, trains: bool, boxes_clicks: bool) -> None:
        self.main_store = Store(directory, create=True)
        self.jobs = JobRunner(self.main_store.directory)
        self.inference_client = InferenceClient(self.main_store.directory)  # starts its process at the first request
        self._trains = trains
        self._boxes_clicks = boxes_clicks
        self._supervisor: Supervisor | None = None
        self._project_closed = threading.Event()
        self._switch_lock = threading.Lock()
        self._open_project(self.main_store, WORKER_DELAY_SECONDS)
        self.main_project_uid = self.project_uid
        stale_downloads = list(self.main_store.cache.glob(f"{DOWNLOAD_PREFIX}*"))
        threading.Thread(target=self._recover_from_crash, args=(stale_downloads,), daemon=True).start()

    def _recover_from_crash(self, stale_downloads: list[Path]) -> None:
        """Remove the downloads and complete the imports that a killed app left behind."""
        for directory in stale_downloads:
            shutil.rmtree(directory, ignore_errors=True)
        if journal.has_interrupted_jobs(self.main_store):
            try:
                self.jobs.run(importer.resume_imports, self.main_store)
            except UserError as error:
                logger.info("Interrupted imports will be retried at the next start: %s", error)

    def _open_project(self, store: Store, worker_delay_seconds: float = 0) -> None:
        self._close_project()
        with store.read_transaction() as session:
            identity = settings.read_setting(session, settings.Identity)
        self.store = store
        self.project_uid = identity.uid
        self._project_closed = threading.Event()
        self._supervisor = Supervisor(store, worker_delay_seconds) if self._trains else None
        self.inference_client = InferenceClient(store.directory)
        self.click_client = self.inference_client if self._boxes_clicks else None
        if identity.is_sample:
            threading.Thread(target=sample.feed_labels, args=(store, self._project_closed), daemon=True).start()

    def _close_project(self) -> None:
        self._project_closed.set()
        self.inference_client.stop()
        if self._supervisor:
            self._supervisor.stop()
            self._supervisor = None

    def show_sample(self, is_shown: bool) -> None:
        """Switch to the sample or back. The sample is a separate project, so it leaves no data in the main one."""
        with self.main_store.read_transaction() as session:
            if is_shown and accounts.has_accounts(session):
                raise UserError("the sample would open for the whole team; try it in a project without accounts")
        with self._switch_lock:
            store = sample.open_sample(self.main_store.directory / SAMPLE_DIRECTORY) if is_shown else self.main_store
            self._open_project(store)

    def close(self) -> None:
        self.jobs.stop()
        self._close_project()
