"""Copies a project's whole database to a SQLite backup or to PostgreSQL."""

from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from sqlalchemy import URL, Connection, Integer, MetaData, Table, func, inspect, select
from sqlalchemy.exc import DatabaseError

from db.core import engines, migrate
from db.store import DATABASE_FILE, Store, describe_database_error
from db.tables import ImageCount, TimeSpent
from detector.data.errors import UserError
from detector.data.files import atomic_write

BATCH_SIZE = 2000
_COUNTER_TABLES = (ImageCount.__tablename__, TimeSpent.__tablename__)

ProgressCallback = Callable[[str, int, int], None]  # description, completed count, total count


def _count_rows(connection: Connection, table: Table) -> int:
    return connection.scalar(select(func.count()).select_from(table)) or 0


def _reflect_schema(connection: Connection) -> MetaData:
    metadata = MetaData()
    metadata.reflect(connection)
    return metadata


def copy_tables(source: Connection, target: Connection, progress: ProgressCallback) -> None:
    """Replace the rows of `target` with those of `source`. Both must have the same schema version.

    The tables are reflected, so that labels are copied as text without being decoded.
    """
    source_tables = _reflect_schema(source).tables
    is_postgresql = target.dialect.name == "postgresql"
    # The counter tables are copied last, to overwrite what the triggers have counted.
    for table in sorted(_reflect_schema(target).sorted_tables, key=lambda table: table.name in _COUNTER_TABLES):
        source_table = source_tables[table.name]
        expected_count = _count_rows(source, source_table)
        target.execute(table.delete())
        if is_postgresql:  # where updating a counter row by row in one transaction takes quadratic time
            target.exec_driver_sql(f"ALTER TABLE {table.name} DISABLE TRIGGER USER")
        copied_count = 0
        for rows in (
            source.execute(select(source_table).execution_options(yield_per=BATCH_SIZE)).mappings().partitions()
        ):
            target.execute(table.insert(), list(map(dict, rows)))
            copied_count += len(rows)
            progress(f"Copying {table.name.replace('_', ' ')}", copied_count, expected_count)
        if (actual_count := _count_rows(target, table)) != expected_count:
            raise UserError(f"the copy of table {table.name} has {actual_count} rows, expected {expected_count}")
        if is_postgresql:
            target.exec_driver_sql(f"ALTER TABLE {table.name} ENABLE TRIGGER USER; ANALYZE {table.name}")
            if "id" in table.c and isinstance(table.c.id.type, Integer):
                target.execute(select(func.setval(func.pg_get_serial_sequence(table.name, "id"), func.max(table.c.id))))


def copy_to_sqlite(store: Store, directory: Path, progress: ProgressCallback) -> Store:
    """Copy a consistent snapshot of the database into the new `directory`, without blocking writers."""
    directory.mkdir()
    if store.is_sqlite:
        with closing(store.engine.raw_connection()) as connection:
            connection.cursor().execute("VACUUM INTO ?", (str(directory / DATABASE_FILE),))
        return Store(directory)
    target_store = Store(directory, create=True)
    with store.read_transaction() as source, target_store.write_transaction() as target:
        copy_tables(source.connection(), target.connection(), progress)
    return target_store


def move_to_postgresql(store: Store, url: URL, progress: ProgressCallback) -> None:
    """Copy the database to `url`, and store `url` without its password.

    Writers are blocked during the copy, and writes to the SQLite file are refused afterwards.
    """
    if not store.is_sqlite:
        raise UserError(f"this project is already in PostgreSQL, at the URL in {store.url_file}")
    engine = engines.create_postgresql_engine(url)
    stored_url = URL.create("postgresql", url.username, None, url.host, url.port, url.database, url.query)
    stored_url = stored_url.difference_update_query(["password", "sslpassword"])
    with store.write_transaction() as source:
        try:
            with engine.begin() as target:
                if inspect(target).get_table_names():
                    raise UserError(f"the database {url.database} already has tables; use an empty database")
                migrate.upgrade_schema(target)
                copy_tables(source.connection(), target, progress)
        except DatabaseError as error:
            raise UserError(f"nothing was moved: {describe_database_error(error)}") from error
        finally:
            engine.dispose()
        with atomic_write(store.url_file) as path:
            path.write_text(f"{stored_url}\n", encoding="utf-8")
