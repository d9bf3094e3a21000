"""Engines for SQLite and PostgreSQL. In both, write transactions are serialised and readers see one snapshot.

A connection with the execution option `writes=True` begins write transactions.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from sqlite3 import Connection as SQLiteConnection

from filelock import FileLock, Timeout
from sqlalchemy import URL, Connection, Engine, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError

from detector.data.errors import UserError

LOCK_TIMEOUT_SECONDS = 30
MAX_CONNECTIONS = 30
MAX_IDLE_POSTGRESQL_CONNECTIONS = 8
WAL_SIZE_LIMIT_BYTES = 64 << 20
# Keys of PostgreSQL advisory locks.
WRITER_LOCK_KEY = 0x6F6D6E01
WORKER_LOCK_KEY = 0x6F6D6E02

_SQLITE_PRAGMAS = (
    "journal_mode=WAL",
    "synchronous=FULL",
    "foreign_keys=ON",
    f"journal_size_limit={WAL_SIZE_LIMIT_BYTES}",
)


class StoreUnavailableError(UserError):
    """A transient failure: nothing was written, and the same request may succeed later."""


def create_sqlite_engine(database_path: Path) -> Engine:
    # A new connection parses the whole schema, so the pool is large. LIFO reuses the one with the warmest cache.
    engine = create_engine(
        URL.create("sqlite", database=str(database_path)),
        connect_args={"timeout": LOCK_TIMEOUT_SECONDS},
        pool_size=MAX_CONNECTIONS,
        max_overflow=-1,
        pool_use_lifo=True,
    )
    writer_lock = FileLock(database_path.with_suffix(".lock"), timeout=LOCK_TIMEOUT_SECONDS, poll_interval=0.001)

    @event.listens_for(engine, "connect")
    def configure_connection(connection: SQLiteConnection, _record: object) -> None:
        connection.isolation_level = None  # `begin_transaction` opens transactions instead of the driver
        for pragma in _SQLITE_PRAGMAS:
            connection.execute(f"PRAGMA {pragma}")

    @event.listens_for(engine, "begin")
    def begin_transaction(connection: Connection) -> None:
        if not connection.get_execution_options().get("writes"):
            connection.exec_driver_sql("BEGIN")
            return
        # A deferred transaction fails on its first write if another has committed meanwhile, so writers use IMMEDIATE.
        # SQLite polls for that lock, so a busy writer could starve the others. The next writer holds `writer_lock`
        # while it waits, which stops the current one from beginning another transaction.
        try:
            with writer_lock:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
        except Timeout as error:
            raise StoreUnavailableError("the project could not be written: another program has locked it") from error

    return engine


def parse_postgresql_url(text: str) -> URL:
    try:
        url = make_url(text.strip())
    except ArgumentError, ValueError:
        url = None
    if not url or url.drivername not in ("postgres", "postgresql") or not url.database:
        # The message omits `text`, which may contain a password.
        raise UserError("the database URL must have the form postgresql://USER@HOST:5432/NAME")
    return url


def create_postgresql_engine(url: URL) -> Engine:
    engine = create_engine(
        url.set(drivername="postgresql+psycopg"),
        connect_args={"connect_timeout": 10, "client_encoding": "utf8"},
        pool_size=MAX_IDLE_POSTGRESQL_CONNECTIONS,
        max_overflow=MAX_CONNECTIONS - MAX_IDLE_POSTGRESQL_CONNECTIONS,
        pool_pre_ping=True,
    )

    @event.listens_for(engine, "begin")
    def begin_transaction(connection: Connection) -> None:
        if not connection.get_execution_options().get("writes"):
            connection.exec_driver_sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            return
        # The idle timeout releases the lock of a client that loses its network connection during a write.
        connection.exec_driver_sql(
            "SET TRANSACTION ISOLATION LEVEL READ COMMITTED;"
            f" SET LOCAL lock_timeout = '{LOCK_TIMEOUT_SECONDS}s';"
            f" SET LOCAL idle_in_transaction_session_timeout = '{2 * LOCK_TIMEOUT_SECONDS}s';"
            f" SELECT pg_advisory_xact_lock({WRITER_LOCK_KEY})"
        )

    return engine


@contextmanager
def acquire_worker_lock(engine: Engine, lock_path: Path, timeout_seconds: float = 2) -> Iterator[None]:
    """Hold the project's worker lock, or raise `filelock.Timeout`. It is released even if the process is killed."""
    with FileLock(lock_path, timeout=timeout_seconds):
        if engine.dialect.name == "sqlite":
            yield
            return
        # Some network file systems do not propagate file locks to other machines, so take an advisory lock too.
        with engine.connect() as connection:
            connection.detach()
            connection.exec_driver_sql("SET tcp_keepalives_idle = 30; SET tcp_keepalives_interval = 5")
            deadline = time.monotonic() + timeout_seconds
            while not connection.exec_driver_sql(f"SELECT pg_try_advisory_lock({WORKER_LOCK_KEY})").scalar():
                if time.monotonic() > deadline:
                    raise Timeout(str(lock_path))
                time.sleep(0.1)
            connection.commit()
            yield
