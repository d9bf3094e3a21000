"""Imports into labelled projects: replacement, conflicts between files, renamed classes, and undo."""

import sys

import pytest

from app.formats.importer.pipeline import ImportOptions, import_path
from app.formats.importer.transaction import ReplacementRefusedError
from app.formats.importer.undo import undo_import
from db.catalog import classes
from db.labelling import class_merge, labels
from db.metrics import costs
from db.settings import Costs
from db.users import team
from detector.data.errors import UserError
from detector.data.labels import Evidence, Mark, Mask, Tag
from tests.helpers.support import find_counter_mismatches, get_records, store_label, write_coco, write_image

DRAWN = Evidence((Mark((10, 10, 30, 40), 1), Mark((50, 50, 70, 70), 2)))
MOVED = Evidence((Mark((15, 15, 35, 45), 1),))
MOVED_BOXES = [(1, [15, 15, 20, 30])]
TABLE_HEADER = "image,label,x,y,left,top,right,bottom\n"


def run_import(store, path, **options):
    return "\n".join(import_path(store, path, ImportOptions(**options)).format_lines())


def write_table(path, rows):
    path.write_text(TABLE_HEADER + rows)
    return path


def get_labels(store):
    return {name: record.label for name, record in get_records(store).items() if record.label}


def test_draft_is_reported_and_kept_and_does_not_prevent_undo(project, tmp_path):
    with project.write_transaction() as session:
        labels.save_draft(session, get_records(project)["a.jpg"].id, labels.Edit("token", None, DRAWN, 1, 0), "tester")
    assert "draft as a pending edit" in run_import(project, write_coco(tmp_path / "b.json", {"a.jpg": MOVED_BOXES}))
    undo_import(project)
    record = get_records(project)["a.jpg"]
    assert (record.label, record.draft) == (None, DRAWN) and not find_counter_mismatches(project)


def test_files_that_give_one_box_different_classes_are_refused(project, tmp_path):
    (tmp_path / "set").mkdir()
    for name in ("cat", "animal"):
        write_coco(tmp_path / "set" / f"{name}.json", {"a.jpg": MOVED_BOXES}, [name])
    with pytest.raises(UserError, match=r"animal\.json and cat\.json"):
        run_import(project, tmp_path / "set")


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("image,label,xmin,ymin,width,height\na.jpg,cat,60,50,80,70", "end with a corner"),
        ("filename,width,height,class,cx,cy\na.jpg,100,80,cat,20,30", "image_width"),
    ],
)
def test_size_columns_that_contradict_the_image_are_refused(project, tmp_path, table, message):
    (tmp_path / "t.csv").write_text(table)
    with pytest.raises(UserError, match=message):
        run_import(project, tmp_path / "t.csv")


def test_image_with_a_skipped_shape_is_never_confirmed_empty(project, tmp_path):
    (tmp_path / "t.csv").write_text("image,label,x1,y1,x2,y2\na.jpg,cat,,,,\nb.jpg,cat,1,1,9,9")
    run_import(project, tmp_path / "t.csv", unlisted_is_empty=True)
    assert list(get_labels(project)) == ["b.jpg"]


@pytest.mark.both_databases
def test_replacement_is_refused_then_permitted_then_undone(project, tmp_path):
    store_label(project, "a.jpg", DRAWN)
    write_image(tmp_path / "set" / "new.jpg")
    boxes_by_name = dict.fromkeys(["a.jpg", "b.jpg", "new.jpg"], MOVED_BOXES)
    write_coco(tmp_path / "set" / "boxes.json", boxes_by_name, ["cat", "dog", "bird"])
    original_records = get_records(project)
    with pytest.raises(ReplacementRefusedError, match=r"would replace 2 boxes on 1 image \(a\.jpg\)"):
        run_import(project, tmp_path / "set", max_replaced=1)
    assert "would replace 2 boxes" in run_import(project, tmp_path / "set", is_dry_run=True)
    with project.read_transaction() as session:
        assert (get_records(project), classes.get_max_id(session)) == (original_records, 2)

    assert "Replaced 2 boxes on 1 image" in run_import(project, tmp_path / "set", max_replaced=2)
    assert get_labels(project) == dict.fromkeys(boxes_by_name, MOVED)
    store_label(project, "b.jpg", DRAWN)
    assert "changed after the import (1): b.jpg" in undo_import(project).format_lines()[-1]
    team.restore_author(project, "import")
    assert get_labels(project) == {"a.jpg": DRAWN, "b.jpg": DRAWN}
    assert get_records(project)["a.jpg"].author == "tester" and not find_counter_mismatches(project)
    with pytest.raises(UserError, match="no import to undo"):
        undo_import(project)


def test_imports_are_undone_newest_first_and_can_be_repeated_without_counting_time_twice(project, tmp_path):
    first_path = write_coco(tmp_path / "first.json", {"a.jpg": MOVED_BOXES})
    run_import(project, first_path)
    with project.read_transaction() as session:
        expected_seconds = costs.get_time_by_kind(session)[0].seconds
    run_import(project, write_coco(tmp_path / "second.json", {"a.jpg": [(2, [1, 1, 5, 5])]}), max_replaced=1)
    with pytest.raises(UserError, match="made or undone meanwhile"):
        undo_import(project, expected_id="another")
    undo_import(project)
    assert get_labels(project) == {"a.jpg": MOVED}
    class_merge.retire_class(project, "cat", "dog", "lead")
    undo_import(project)
    assert not get_labels(project)
    assert "new labels on 1 image" in run_import(project, first_path)
    with project.read_transaction() as session:
        assert costs.get_time_by_kind(session)[0].seconds == expected_seconds


CLICKS = Evidence((Mark((20, 20), 1), Mark((60, 60), 2)))
MASKED = Evidence((Mark((10, 10, 30, 40), 1, mask=Mask(((10, 10, 30, 10, 30, 40),))),))


@pytest.mark.parametrize(
    ("stored", "rows", "expected_loss"),
    [
        (CLICKS, "a.jpg,cat,,,10,10,30,40\na.jpg,dog,60,60,,,,", None),
        (DRAWN, "a.jpg,cat,,,10.4,10,30,40\na.jpg,dog,,,50,50,70,70\na.jpg,dog,,,1,1,5,5", None),
        (Evidence(tags=(Tag(1, 3),)), "a.jpg,cat,,,10,10,30,40", None),
        (CLICKS, "a.jpg,cat,,,10,10,30,40", "1 click"),
        (CLICKS, "a.jpg,cat,25,25,,,,\na.jpg,dog,60,60,,,,", "1 click"),
        (DRAWN, "a.jpg,dog,,,10,10,30,40\na.jpg,dog,,,50,50,70,70", "1 box"),
        (DRAWN, "a.jpg,cat,,,10,10,30,40\na.jpg,dog,60,60,,,,", "1 box"),
        (MASKED, "a.jpg,cat,,,10,10,30,40", "1 box"),
        (Evidence(tags=(Tag(1, 3),)), "a.jpg,dog,,,10,10,30,40", "1 tag"),
    ],
)
def test_permission_is_required_only_if_an_annotation_is_lost(project, tmp_path, stored, rows, expected_loss):
    store_label(project, "a.jpg", stored)
    path = write_table(tmp_path / "table.csv", rows)
    if expected_loss:
        with pytest.raises(ReplacementRefusedError, match=f"replace {expected_loss} on"):
            run_import(project, path)
    else:
        assert "new labels on 1 image" in run_import(project, path)


def test_label_saved_during_an_import_is_kept(project, tmp_path, monkeypatch):
    def save_then_write(batch_writer, *arguments):
        store_label(project, "a.jpg", DRAWN)
        write_batches(batch_writer, *arguments)

    write_batches = class_merge.BatchWriter.write_batches
    monkeypatch.setattr(class_merge.BatchWriter, "write_batches", save_then_write)
    report = run_import(project, write_coco(tmp_path / "boxes.json", {"a.jpg": MOVED_BOXES, "b.jpg": MOVED_BOXES}))
    assert "saved it during the import (1): a.jpg" in report
    assert get_labels(project) == {"a.jpg": DRAWN, "b.jpg": MOVED}


@pytest.mark.parametrize(
    ("boxes", "class_names", "expected_count"),
    [
        ([(1, [14, 14, 21, 31])], ["cat"], 1),
        ([(1, [50, 50, 5, 5])], ["bird"], 2),
        ([(1, [50, 50, 5, 5])], ["cat"], None),
        ([*MOVED_BOXES, (2, [50, 50, 5, 5])], ["cat", "dog"], None),
    ],
)
def test_files_that_disagree_about_an_image_are_refused_by_name(store, photos, boxes, class_names, expected_count):
    write_coco(photos / "final.json", {"a.jpg": MOVED_BOXES})
    write_coco(photos / "old.json", {"a.jpg": boxes}, class_names)
    if expected_count:
        run_import(store, photos)
        assert len(get_labels(store)["a.jpg"].marks) == expected_count
        return
    with pytest.raises(UserError, match=r"final\.json and old\.json give different objects for a\.jpg"):
        run_import(store, photos, max_replaced=sys.maxsize)
    assert not get_records(store)


@pytest.mark.parametrize("change", ["rename", "rename twice", "merge", "rename and merge", "absorb"])
def test_repeated_import_changes_nothing_after_classes_were_renamed_or_merged(store, photos, change):
    write_coco(photos / "boxes.json", {"a.jpg": [(1, [1, 1, 5, 5]), (2, [9, 9, 5, 5])], "b.jpg": MOVED_BOXES})
    write_table(photos / "clicks.csv", "c.jpg,cat,5,5,,,,\nc.jpg,dog,9,9,,,,")
    run_import(store, photos)
    store_label(store, "b.jpg", DRAWN)
    name = "cat"
    with store.write_transaction() as session:
        classes.declare_classes(session, ["pet"])
        if "rename" in change:
            name = classes.rename_class(session, name, "feline")
        if "twice" in change:
            classes.rename_class(session, name, "tiger")
    if "merge" in change:
        class_merge.retire_class(store, name, "pet", "lead")
    if change == "absorb":
        class_merge.retire_class(store, "pet", "cat", "lead")

    def get_state():
        with store.read_transaction() as session:
            return labels.get_latest_revision(session), classes.get_names(session)

    expected_state = get_state()
    report = run_import(store, photos)
    assert get_state() == expected_state
    assert "changed after these labels were first imported (1): b.jpg" in report


def test_repeated_clicks_add_no_labelling_time(project, tmp_path):
    def sum_seconds():
        with project.read_transaction() as session:
            return sum(row.seconds for row in costs.get_time_by_kind(session))

    name = next(iter(get_records(project)))
    run_import(project, write_table(tmp_path / "clicks.csv", f"{name},cat,20,20,,,,\n{name},cat,60,60,,,,\n"))
    click_seconds = sum_seconds()
    run_import(project, write_table(tmp_path / "refined.csv", f"{name},cat,,,10,10,30,40\n{name},cat,60,60,,,,\n"))
    assert sum_seconds() - click_seconds == pytest.approx(Costs().box_seconds)
