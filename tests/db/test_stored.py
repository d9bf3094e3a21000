from pathlib import Path

import pytest
import torch

from app.project import status as project_status
from db import settings
from db.core import migrate
from db.enums import ObjectTaskKind, ObjectVerdict, RequeueReason
from db.labelling import object_verdicts, review
from db.predictions import proposals
from db.store import Store
from db.users import accounts, team
from detector import checkpoint
from detector.data.labels import Crowd, Evidence, Mark, Mask, Tag
from tests.helpers.support import PASSWORD, find_counter_mismatches, get_records, list_verdicts, store_label
from tests.stored import VERSIONS, records, unpack_project

LABELS = {
    "a.jpg": Evidence((Mark((10, 10, 40, 40), 1), Mark((50, 20, 70, 60), 2))),
    "b.jpg": Evidence((Mark((5, 5, 45, 45), 1),)),
    "c.jpg": Evidence((Mark((20, 20), 1), Mark((60, 40), 2))),
    "d.jpg": Evidence(tags=(Tag(1, 2), Tag(2))),
    "e.jpg": Evidence(),
    "f.jpg": Evidence(
        (Mark((10, 10, 50, 50), 1, mask=Mask(((10, 10, 50, 10, 30, 50),))),), crowds=(Crowd(2, (60, 10, 90, 70)),)
    ),
    "g.jpg": None,
    "h.jpg": None,
}


def test_current_schema_has_fixture_and_changelog_entry():
    changelog = Path(__file__).parents[2].joinpath("CHANGELOG.md").read_text()
    assert VERSIONS[-1] == migrate.VERSION
    assert f"`{migrate.VERSION}`" in changelog


@pytest.mark.parametrize("version", VERSIONS)
def test_stored_project_loads_with_labels_accounts_and_checkpoint(version, tmp_path):
    store = Store(unpack_project(version, tmp_path / "project"))
    records_by_name = get_records(store)
    assert {name: record.label for name, record in records_by_name.items()} == LABELS
    assert records_by_name["g.jpg"].draft == Evidence((Mark((5, 5), 2),))
    assert records_by_name["d.jpg"].note == "count the dogs"
    assert records_by_name["b.jpg"].is_validation
    assert len(records_by_name["c.jpg"].pseudo_label.kept) == 2
    with store.read_transaction() as session:
        assert accounts.verify_password(accounts.find_account(session, "lead"), PASSWORD)
        assert team.get_author_statistics(session)["annotator"].seconds == 11
        assert sum(review.count_pending_by_class(session).values()) >= 2
        (point,) = project_status.get_accuracy(session).points
        assert (point.measured_seconds, point.estimated_seconds) == (20, 21)
    store_label(store, "h.jpg", Evidence())
    assert not find_counter_mismatches(store)

    trainer, _ = checkpoint.load_trainer(store.latest_model, torch.device("cpu"), store.cache, None)
    assert trainer.steps == point.steps
    assert trainer.predictor.detect([records_by_name["a.jpg"].to_example(store.directory)])[0]


def test_rows_added_by_schema_0006_load(tmp_path):
    store = Store(unpack_project("0006", tmp_path / "project"))
    with store.read_transaction() as session:
        for expected in records.SCHEMA_0006_SETTINGS:
            assert settings.read_setting(session, type(expected)) == expected
    team.restore_author(store, "former")
    records_by_name = get_records(store)
    assert records_by_name["c.jpg"].requeue_reason == RequeueReason.REJECTED_BOX
    assert records_by_name["d.jpg"].requeue_reason == RequeueReason.SENT_BACK
    record = records_by_name["h.jpg"]
    assert (record.draft, record.draft_seconds, record.draft_version) == (records.CLICKS, 2.5, 3)


def test_rows_added_by_schema_0007_load(tmp_path):
    store = Store(unpack_project("0007", tmp_path / "project"))
    (skip,) = list_verdicts(store, ObjectTaskKind.REFINE)
    assert (skip.verdict, skip.expected_iou, skip.active_seconds) == (ObjectVerdict.SKIP, 0.251, 1.5)
    with store.write_transaction() as session:
        counts = proposals.get_box_counts(session)
        assert (counts.manual_count, counts.pseudo_label_count, counts.pending_count) == (4, 5, 4)
        assert object_verdicts.undo_verdict(session, "undone-check", "lead").kind == ObjectTaskKind.CHECK
