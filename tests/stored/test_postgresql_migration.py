"""The database of release 0.1.0 migrates with its rows on PostgreSQL as it does on SQLite."""

from sqlalchemy import create_engine, inspect, select

from app.common.progress import ignore_progress
from db.core import engines, migrate, transfer
from db.store import DATABASE_FILE, URL_FILE, Store
from db.tables import Base
from tests.helpers.support import find_counter_mismatches, get_records, store_label
from tests.stored import records, unpack_release_project


def restore_release_to_postgresql(project_directory, url):
    """Create the release's project with its database at `url`, still in the release's schema."""
    unpack_release_project(project_directory)
    source_engine = create_engine(f"sqlite:///{project_directory / DATABASE_FILE}")
    target_engine = engines.create_postgresql_engine(engines.parse_postgresql_url(url))
    with source_engine.connect() as source, target_engine.begin() as target:
        release_version = migrate.get_version(source)
        assert release_version < migrate.VERSION
        migrate.upgrade_schema(target, release_version)
        transfer.copy_tables(source, target, ignore_progress)
    source_engine.dispose()
    target_engine.dispose()
    (project_directory / DATABASE_FILE).unlink()
    (project_directory / URL_FILE).write_text(url)
    return project_directory


def read_rows(store, table):
    """Return the rows of `table` in an order that does not depend on the database's collation."""
    with store.engine.connect() as connection:
        rows = connection.execute(select(table)).mappings().all()
    return sorted(map(dict, rows), key=lambda row: [row[column.name] for column in table.primary_key])


def test_release_database_migrates_with_its_rows(release_store, postgresql, tmp_path):
    store = Store(restore_release_to_postgresql(tmp_path / "postgresql-project", postgresql.new_database()))
    assert not store.is_sqlite
    assert {name: record.label for name, record in get_records(store).items()} == records.LABELS
    for table in Base.metadata.sorted_tables:
        assert read_rows(store, table) == read_rows(release_store, table), table.name

    inspector = inspect(store.engine)
    for table in Base.metadata.sorted_tables:
        assert inspector.get_pk_constraint(table.name)["name"] == f"pk_{table.name}"
        foreign_key_names = {foreign_key["name"] for foreign_key in inspector.get_foreign_keys(table.name)}
        assert foreign_key_names == {constraint.name for constraint in table.foreign_key_constraints}

    store_label(store, "skipped.jpg", records.BOXES)  # the triggers and id sequences still work
    assert not find_counter_mismatches(store)
    store.engine.dispose()
