from concurrent.futures import ThreadPoolExecutor

import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from fastapi.testclient import TestClient

from app.planning.task_assignment import assign_tasks
from app.project import backup as project_backup
from app.project import status as project_status
from app.web.server import create_api
from app.web.workspace import Workspace
from app.worker.status import WorkerLockedError, start_worker_status
from db.enums import Role
from db.store import Store, StoreUnavailableError
from db.tables import Base
from db.users.accounts import User
from detector.data.errors import UserError
from detector.data.labels import Evidence, Mark
from tests.helpers.support import find_counter_mismatches, get_records, store_label
from tests.stored import unpack_project

CLICK = Evidence((Mark((5, 5), 1),))


@pytest.fixture
def database():
    return "postgresql"


def read_contents(store):
    with store.read_transaction() as session:
        return get_records(store), project_status.get_overview(session).totals, project_status.get_accuracy(session)


def test_move_to_postgresql_and_backup_to_sqlite_preserve_contents(postgresql, tmp_path):
    sqlite_store = Store(unpack_project("0005", tmp_path / "project"))
    expected = read_contents(sqlite_store)
    url = postgresql.new_database().replace("omnilabel@", "omnilabel:secret@")
    report_lines = project_backup.move_to_postgresql(sqlite_store, url).format_lines()
    assert "secret" not in f"{report_lines}{sqlite_store.url_file.read_text()}"
    assert "PGPASSWORD" in report_lines[1]
    moved_store = Store(sqlite_store.directory)
    assert read_contents(moved_store) == expected
    with pytest.raises(StoreUnavailableError, match="has moved"):
        store_label(sqlite_store, "h.jpg", CLICK)
    store_label(moved_store, "h.jpg", CLICK)
    assert not find_counter_mismatches(moved_store)
    project_backup.back_up_project(moved_store, tmp_path / "backup", with_linked_images=True)
    backup_store = Store(tmp_path / "backup")
    assert backup_store.is_sqlite
    assert read_contents(backup_store) == read_contents(moved_store)
    assert not find_counter_mismatches(backup_store)


@pytest.mark.parametrize(
    ("url", "expected_message"),
    [
        ("mysql://a/b", "must have the form"),
        ("postgresql://a@/b?host={tmp}", "nothing was moved"),
        ("{used_url}", "already has"),
    ],
)
def test_failed_move_leaves_project_in_sqlite(store, tmp_path, url, expected_message):
    sqlite_store = Store(tmp_path / "other", create=True)
    with pytest.raises(UserError, match=expected_message):
        project_backup.move_to_postgresql(sqlite_store, url.format(tmp=tmp_path, used_url=store.url_file.read_text()))
    assert Store(sqlite_store.directory).is_sqlite


def test_migrated_schema_matches_orm_models(store):
    with store.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), Base.metadata) == []


def test_concurrent_stores_lease_distinct_images(project):
    def request_image(user_id):
        user = User(user_id, str(user_id), Role.LEAD)
        return [record.id for record, _ in assign_tasks(Store(project.directory), user, 1, [])]

    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(request_image, range(4))) == [[1], [2], [3], [4]]


def test_worker_lock_excludes_second_worker_without_shared_file_lock(store, tmp_path):
    remote_directory = tmp_path / "remote"
    remote_directory.mkdir()
    (remote_directory / store.url_file.name).write_text(store.url_file.read_text())
    with start_worker_status(store), pytest.raises(WorkerLockedError), start_worker_status(Store(remote_directory)):
        pass
    with start_worker_status(Store(remote_directory)):
        pass


def test_get_routes_recover_after_server_crash(postgresql, tmp_path):
    project_directory = unpack_project("0005", tmp_path / "project")
    project_backup.move_to_postgresql(Store(project_directory), postgresql.new_database())
    with TestClient(
        create_api(Workspace(project_directory, trains=False, boxes_clicks=False)), "http://127.0.0.1"
    ) as client:
        client.post("/api/login", json={"name": "lead", "password": "correct horse"}).raise_for_status()
        postgresql.crash()
        try:
            assert client.get("/api/overview").status_code == 503
        finally:
            postgresql.start()
        routes = [path for path, methods in client.get("/api/openapi.json").json()["paths"].items() if "get" in methods]
        for path in {*routes, "/api/images?search=A&class_id=1&author=import"} - {"/api/model"}:
            if "crop" not in path:
                client.get(path.format(image_id=1)).raise_for_status()
        assert client.post("/api/send-back", json={"images": [1], "note": "\x00"}).status_code == 422
