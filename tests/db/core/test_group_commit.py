import threading

import pytest
from sqlalchemy import event

from db.catalog import classes
from detector.data.errors import UserError

pytestmark = pytest.mark.both_databases


def submit_as_group(store, operations):
    """Submit `operations` while an earlier write blocks the committer, and return their futures."""
    is_blocking, is_released = threading.Event(), threading.Event()
    store.group_committer.submit(lambda _: (is_blocking.set(), is_released.wait()))
    is_blocking.wait()
    futures = [store.group_committer.submit(operation) for operation in operations]
    is_released.set()
    return futures


def create_declaration(name):
    """Return an operation that declares the class `name` and returns its id."""
    return lambda session: classes.declare_classes(session, [name])[name]


def test_queued_writes_share_one_commit_and_see_earlier_writes(store):
    commits = []
    event.listen(store.engine, "commit", commits.append)
    futures = submit_as_group(store, map(create_declaration, "abac"))
    assert [future.result() for future in futures] == [1, 2, 1, 3]
    assert len(commits) == 2


def test_failed_write_is_rolled_back_without_affecting_its_group(store):
    def write_and_fail(session):
        classes.declare_classes(session, ["partial"])
        raise UserError("refused")

    first, second, third = submit_as_group(store, [create_declaration("a"), write_and_fail, create_declaration("b")])
    assert isinstance(second.exception(), UserError)
    expected_names = {first.result(): "a", third.result(): "b"}
    with store.read_transaction() as session:
        assert classes.get_names(session) == expected_names
