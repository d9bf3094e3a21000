"""Fixtures that provide a project, on SQLite or PostgreSQL, and a browser."""

import pytest

from app.formats.importer.pipeline import ImportOptions, import_path
from app.project import backup as project_backup
from db.catalog import classes
from db.store import Store
from tests.helpers.postgresql import PostgreSQL
from tests.helpers.support import launch_chromium, write_image


def pytest_generate_tests(metafunc):
    if metafunc.definition.get_closest_marker("both_databases") and "database" in metafunc.fixturenames:
        metafunc.parametrize("database", ["sqlite", "postgresql"])


@pytest.fixture(scope="session")
def postgresql():
    with PostgreSQL() as server:
        yield server


@pytest.fixture
def database(request):
    return "postgresql" if request.config.getoption("--postgresql") else "sqlite"


@pytest.fixture
def store(tmp_path, database, request):
    store = Store(tmp_path / "project", create=True)
    if database == "postgresql":
        project_backup.move_to_postgresql(store, request.getfixturevalue("postgresql").new_database())
        store = Store(store.directory)
    yield store
    store.engine.dispose()


@pytest.fixture
def photos(tmp_path):
    for name in "abcd":
        write_image(tmp_path / "photos" / f"{name}.jpg")
    return tmp_path / "photos"


@pytest.fixture
def project(store, photos):
    """Four unlabelled images of 100×80, and the classes cat and dog."""
    import_path(store, photos, ImportOptions())
    with store.write_transaction() as session:
        classes.declare_classes(session, ["cat", "dog"])
    return store


@pytest.fixture(scope="session")
def browser():
    """Shared by all directories, because a process can run only one synchronous Playwright instance."""
    with launch_chromium() as browser:
        yield browser
