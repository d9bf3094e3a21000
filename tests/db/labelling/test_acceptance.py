import pytest

from db.catalog import images
from db.enums import ImageState
from db.labelling import labels
from db.labelling.acceptance import undo_acceptance
from db.users import team
from detector.data.errors import UserError
from detector.data.labels import Detection, Evidence, Mark, Origin
from tests.helpers.support import find_counter_mismatches, get_records, save_pseudo_label, store_label

TOKEN = "acceptance"
PREDICTION = Detection((10, 10, 30, 30), 1, 0.9)
POINTS = Evidence((Mark((20, 20), 1),))


def accept_prediction(store, corners=PREDICTION.corners):
    """Accept a box on a.jpg as ann, and return the image's previous record."""
    save_pseudo_label(store, "a.jpg", PREDICTION)
    record = get_records(store)["a.jpg"]
    edit = labels.Edit(TOKEN, record.revision_id, Evidence((Mark(corners, 1, Origin.ACCEPTED),)), 1.0)
    with store.write_transaction() as session:
        labels.submit_label(session, record.id, edit, frozenset({1, 2}), "ann")
    return record


def undo_as_author(store, author="ann"):
    with store.write_transaction() as session:
        return images.get_record(session, undo_acceptance(session, TOKEN, author))


@pytest.mark.both_databases
def test_undo_restores_the_label_its_author_and_the_pseudo_label(project):
    store_label(project, "a.jpg", POINTS, author="bob")
    before = accept_prediction(project)
    after = undo_as_author(project)
    assert (after.label, after.author, after.pseudo_label) == (POINTS, "bob", before.pseudo_label)
    assert undo_as_author(project) == after
    assert not find_counter_mismatches(project)


def test_restore_does_not_bring_back_an_undone_acceptance(project):
    accept_prediction(project)
    undo_as_author(project)
    team.restore_author(project, "ann")
    assert get_records(project)["a.jpg"].state == ImageState.UNLABELLED


def test_undo_does_not_restore_a_pseudo_label_with_other_boxes(project):
    accept_prediction(project, corners=(40, 40, 60, 60))
    assert undo_as_author(project).pseudo_label is None


def test_undo_is_refused_for_another_author(project):
    accept_prediction(project)
    with pytest.raises(UserError, match="bob has no stored label"):
        undo_as_author(project, "bob")


def test_undo_is_refused_after_a_newer_label(project):
    accept_prediction(project)
    store_label(project, "a.jpg", POINTS)
    with pytest.raises(UserError, match="has changed since"):
        undo_as_author(project)
    assert get_records(project)["a.jpg"].label == POINTS
