import sqlite3

import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from hypothesis import given
from hypothesis import strategies as st
from sqlalchemy import create_engine

from db.catalog import classes
from db.core import migrate
from db.core.column_types import IdSet
from db.store import DATABASE_FILE, Store
from db.tables import Base
from detector.data.errors import UserError
from detector.data.labels import Evidence, Mark
from tests.helpers.support import get_records


def test_migrated_schema_matches_orm_models(store):
    with store.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), Base.metadata) == []
        assert connection.exec_driver_sql("PRAGMA journal_mode").scalar() == "wal"


def test_project_with_newer_schema_is_refused(store):
    with sqlite3.connect(store.directory / DATABASE_FILE) as connection:
        connection.execute("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(UserError, match="newer omnilabel"):
        Store(store.directory)


def test_corrupt_database_file_raises_user_error(tmp_path):
    (tmp_path / DATABASE_FILE).write_text("not a database, but long enough to be read as one" * 5)
    with pytest.raises(UserError, match="cannot be opened"):
        Store(tmp_path)


def test_directory_name_may_contain_url_syntax(tmp_path):
    Store(tmp_path / "a?b#c%20 é", create=True)
    assert (tmp_path / "a?b#c%20 é" / DATABASE_FILE).exists()


@given(st.frozensets(st.integers(1, 40)))
def test_id_set_round_trips(ids):
    assert IdSet().process_result_value(IdSet().process_bind_param(ids, None), None) == ids


def test_classes_keep_declaration_order_after_additions_and_renames(store):
    with store.write_transaction() as session:
        classes.declare_classes(session, ["zebra", "10", "2", "ant"])
        assert classes.declare_classes(session, ["bee", " ZEBRA "]) == {"bee": 5, " ZEBRA ": 1}
        classes.rename_class(session, "10", "ten")
        assert list(classes.get_names(session).values()) == ["zebra", "ten", "2", "ant", "bee"]
        with pytest.raises(UserError, match="already a class"):
            classes.rename_class(session, "2", "Ant")


def test_schema_0001_project_migrates_with_label_and_draft(tmp_path):
    with create_engine(f"sqlite:///{tmp_path / DATABASE_FILE}").begin() as connection:
        migrate.upgrade_schema(connection, "0001")
        image = {"name": "a", "path": "a", "digest": "0", "width": 9, "height": 9}
        image |= {"lottery": 0, "change": 1, "skips": 0}  # column names of schema 0001
        state = {"is_validation": 0, "state": "finished", "revision_id": 1, "kind": "points", "classes_covered": 1}
        effort = dict.fromkeys(["boxes", "first_clicks", "further_clicks", "tag_answers", "created"], 0)
        label = {"image_id": 1, "evidence": '{"marks":[{"at":[1,2],"class_id":1}]}'}
        for table, row in {
            "classes": {"id": 1, "name": "cat"},
            "images": image | state,
            "revisions": {"author": "local", "kind": "points", "covered": "[[1,1]]", **label, **effort},
            "drafts": {"active_seconds": 2, **label},
        }.items():
            placeholders = ",".join("?" * len(row))
            connection.exec_driver_sql(
                f"INSERT INTO {table} ({','.join(row)}) VALUES ({placeholders})", tuple(row.values())
            )
    record = get_records(Store(tmp_path))["a"]
    assert record.label == record.draft == Evidence((Mark((1, 2), 1),))
    assert (record.author, record.covered) == ("local", {1})
