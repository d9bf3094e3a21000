"""A project directory, and the transactions on its database."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from sqlalchemy.exc import DatabaseError, DataError, OperationalError
from sqlalchemy.orm import Session

from db.core import engines, migrate
from db.core.engines import StoreUnavailableError
from db.core.group_commit import GroupCommitter
from detector.data.errors import UserError

__all__ = ["Session", "Store", "StoreUnavailableError"]

DATABASE_FILE = "omnilabel.sqlite"
URL_FILE = "database-url.txt"  # exists if the project is in PostgreSQL


def is_project(directory: Path) -> bool:
    return (directory / DATABASE_FILE).exists() or (directory / URL_FILE).exists()


def is_project_file(name: str) -> bool:
    """Return whether the file or directory `name` in a project directory is the app's own, and holds no image."""
    is_lock_or_database = name.endswith(".lock") or name.startswith(DATABASE_FILE)
    return is_lock_or_database or name in (URL_FILE, "cache", "checkpoints", "logs")


def describe_database_error(error: DatabaseError) -> str:
    """Return the first line of the driver's error message."""
    return str(error.orig).strip().partition("\n")[0]


class Store:
    """An open project. Opening it migrates its database to the current schema."""

    def __init__(self, directory: Path, create: bool = False) -> None:
        self.directory = directory.resolve()
        self.uploads = self.directory / "images"
        self.cache = self.directory / "cache"
        self.url_file = self.directory / URL_FILE
        self.checkpoints = self.directory / "checkpoints"
        self.latest_model = self.checkpoints / "latest.pt"
        self.source_checkpoint = self.checkpoints / "inherited.pt"
        self.mask_model = self.checkpoints / "masks.pt"
        if not create and not is_project(self.directory):
            hint = "`omnilabel import` or `omnilabel run` creates one"
            raise UserError(f"{directory} is not a project", cli_hint=hint)
        self.directory.mkdir(parents=True, exist_ok=True)

        self.is_sqlite = not self.url_file.exists()
        if self.is_sqlite:
            self.engine = engines.create_sqlite_engine(self.directory / DATABASE_FILE)
        else:
            url = engines.parse_postgresql_url(self.url_file.read_text("utf-8-sig"))
            self.engine = engines.create_postgresql_engine(url)
        self._write_engine = self.engine.execution_options(writes=True)
        self._write_lock = threading.Lock()
        self.group_committer = GroupCommitter(self.write_transaction)
        try:
            self._migrate_schema()
        except DatabaseError as error:
            location = self.directory / DATABASE_FILE if self.is_sqlite else f"the database in {self.url_file}"
            raise UserError(f"{location} cannot be opened: {describe_database_error(error)}") from error

    def __reduce__(self) -> tuple[type[Store], tuple[Path]]:
        """Pickle only the directory, so that the receiving process opens its own connections."""
        return Store, (self.directory,)

    @contextmanager
    def read_transaction(self) -> Iterator[Session]:
        """Yield a session that reads one consistent snapshot and never waits for a writer."""
        with _translate_errors("read"), Session(self.engine) as session:
            yield session

    @contextmanager
    def write_transaction(self) -> Iterator[Session]:
        """Yield a session whose writes are atomic, and durable when the block ends."""
        # Threads of this process wait here, which is cheaper and fairer than waiting for the database's lock.
        if not self._write_lock.acquire(timeout=engines.LOCK_TIMEOUT_SECONDS):
            raise StoreUnavailableError("the project could not be written: it is busy")
        try:
            with (
                _translate_errors("written"),
                Session(self._write_engine, expire_on_commit=False) as session,
                session.begin(),
            ):
                session.connection()  # acquires the database's lock
                if self.is_sqlite and self.url_file.exists():
                    raise StoreUnavailableError("the project has moved to PostgreSQL; restart omnilabel")
                yield session
        finally:
            self._write_lock.release()

    @contextmanager
    def dry_run_transaction(self) -> Iterator[Session]:
        """Yield a session whose writes are always rolled back."""
        with self.write_transaction() as session:
            yield session
            session.rollback()

    def acquire_worker_lock(self) -> AbstractContextManager[None]:
        return engines.acquire_worker_lock(self.engine, self.directory / "worker.lock")

    def require_model(self) -> Path:
        """Return the path of the latest checkpoint. Raise UserError if there is none."""
        if not self.latest_model.exists():
            raise UserError("this project has no model yet; label some images and let it train first")
        return self.latest_model

    def to_stored_path(self, path: Path) -> str:
        """Return `path` as it is stored: relative if it is inside the project, so that the project can be moved."""
        return path.relative_to(self.directory).as_posix() if path.is_relative_to(self.directory) else str(path)

    def _migrate_schema(self) -> None:
        with self.engine.connect() as connection:
            version = migrate.get_version(connection)
        if version is None and not self.is_sqlite:
            raise UserError(f"the database in {self.url_file} contains no project")
        if version and version > migrate.VERSION:
            raise UserError(
                f"{self.directory} was stored by a newer omnilabel"
                f" (schema {version}; this version supports {migrate.VERSION}); upgrade to open it"
            )
        if version != migrate.VERSION:
            with self._write_engine.begin() as connection:
                migrate.upgrade_schema(connection)


@contextmanager
def _translate_errors(operation: str) -> Iterator[None]:
    """Convert database errors to user errors. `operation` is "read" or "written"."""
    try:
        yield
    except OperationalError as error:
        cause = describe_database_error(error)
        raise StoreUnavailableError(f"the project could not be {operation}: {cause}") from error
    except DataError as error:
        raise UserError(f"the database cannot store this value: {describe_database_error(error)}") from error
