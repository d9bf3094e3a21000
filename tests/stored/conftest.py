import pytest

from db.store import Store
from tests.stored import unpack_release_project


@pytest.fixture
def release_store(tmp_path):
    store = Store(unpack_release_project(tmp_path / "project"))
    yield store
    store.engine.dispose()
