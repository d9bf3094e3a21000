"""The import journal. Imports hold a lock, and each has a journal file while it runs, so a killed one can resume."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from filelock import FileLock
from pydantic import TypeAdapter

from app.formats.importer.transaction import ImportOptions
from db.enums import Split
from db.store import Store
from detector.data.files import atomic_write

JOURNAL_GLOB = "import-*.json"


@dataclass(frozen=True)
class ImportJob:
    """The content of a journal file. The field names are stored JSON keys."""

    title: str
    path: Path
    is_strict: bool  # the user selected individual files, rather than a dataset
    images: Path | None
    split: Split | None
    unlisted_is_empty: bool
    is_dry_run: bool
    is_upload: bool = False
    is_unpacking: bool = False  # the upload is not yet fully extracted
    attempts: int = 0  # to resume it
    max_replaced: int = 0
    min_score: float = 0
    id: str = field(default_factory=lambda: uuid.uuid4().hex)  # a resumed import is undone as a whole

    @classmethod
    def from_options(cls, title: str, path: Path, is_strict: bool, options: ImportOptions) -> ImportJob:
        image_directory = options.images and options.images.expanduser().resolve()
        return cls(
            title,
            path,
            is_strict,
            image_directory,
            options.split,
            options.unlisted_is_empty,
            options.is_dry_run,
            max_replaced=options.max_replaced,
            min_score=options.min_score,
        )

    @property
    def options(self) -> ImportOptions:
        return ImportOptions(
            self.images,
            self.split,
            self.unlisted_is_empty,
            self.is_dry_run,
            max_replaced=self.max_replaced,
            min_score=self.min_score,
        )


_JOB_ADAPTER = TypeAdapter(ImportJob)


def get_import_lock(store: Store) -> FileLock:
    return FileLock(store.directory / "import.lock")


@contextmanager
def record_job(store: Store, job: ImportJob, journal_path: Path | None = None) -> Iterator[None]:
    """Keep `job` in `journal_path`, or in a new journal file, while the block runs. Dry runs are not recorded."""
    journal_path = journal_path or store.directory / JOURNAL_GLOB.replace("*", uuid.uuid4().hex[:12])
    if not job.is_dry_run:
        with atomic_write(journal_path) as partial_path:
            partial_path.write_bytes(_JOB_ADAPTER.dump_json(job))
    try:
        yield
    finally:
        journal_path.unlink(missing_ok=True)


def discard_job(store: Store, job_id: str) -> None:
    """Prevent the import `job_id` from being resumed. Call it while holding the import lock."""
    for path, job in list_interrupted_jobs(store):
        if job.id == job_id:
            path.unlink()


def has_interrupted_jobs(store: Store) -> bool:
    return any(store.directory.glob(JOURNAL_GLOB))


def list_interrupted_jobs(store: Store) -> list[tuple[Path, ImportJob]]:
    """Return each journal file with its job. Call it while holding the import lock.

    Jobs with fewer attempts come first, so that one that always crashes cannot block the others.
    """
    jobs = {path: _JOB_ADAPTER.validate_json(path.read_bytes()) for path in store.directory.glob(JOURNAL_GLOB)}
    return sorted(jobs.items(), key=lambda pair: pair[1].attempts)
