import json
import shutil
import unicodedata
import zipfile
from pathlib import Path

import pytest

from app.formats.importer.pipeline import ImportOptions, import_path, import_uploads
from db.catalog import classes
from db.enums import ImageState
from db.labelling import labels
from db.store import Store
from detector.data.errors import UserError
from detector.data.labels import Crowd, Evidence, Mark, Mask, Tag
from tests.helpers.support import get_records, store_label, write_coco, write_image

BOX = Mark((10, 10, 30, 40), 1)


def run_import(store, path, **options):
    return "\n".join(import_path(store, path, ImportOptions(**options)).format_lines())


def import_csv(store, text):
    (store.directory.parent / "weak.csv").write_text(text, encoding="utf-8")
    return run_import(store, store.directory.parent / "weak.csv")


@pytest.mark.parametrize("as_zip", [False, True])
def test_corrupt_images_are_reported_and_hidden_files_are_ignored(store, photos, as_zip):
    content = write_image(photos / "d.jpg", (600, 600)).read_bytes()
    (photos / "d.jpg").write_bytes(content[: len(content) // 2])
    (photos / "empty.jpg").touch()
    (photos / ".DS_Store").write_text("x")
    write_image(photos / "__MACOSX" / "a.jpg")
    path = Path(shutil.make_archive(photos, "zip", photos)) if as_zip else photos
    report = run_import(store, path)
    assert list(get_records(store)) == ["a.jpg", "b.jpg", "c.jpg"]
    assert "d.jpg" in report and "empty.jpg" in report
    assert "DS_Store" not in report and "MACOSX" not in report


def test_repeated_import_changes_nothing_after_an_edit(store, photos):
    write_coco(photos / "boxes.json", {"a.jpg": [(1, [10, 10, 20, 30])]})
    (photos / "clicks.csv").write_text("image,label,x,y\na.jpg,cat,20,20\na.jpg,dog,70,70\nb.jpg,dog,5,5")
    run_import(store, photos)
    store_label(store, "b.jpg", Evidence((BOX,)))
    original_records = get_records(store)
    run_import(store, photos)
    import_uploads(store, sorted(photos.iterdir()), ImportOptions())
    assert get_records(store) == original_records
    assert not list(store.uploads.iterdir())


def test_uploaded_images_resolve_after_project_is_moved(store, photos, tmp_path):
    import_uploads(store, [photos / "a.jpg"], ImportOptions())
    store.engine.dispose()
    moved = Store(store.directory.rename(tmp_path / "moved"))
    assert (moved.directory / get_records(moved)["a.jpg"].file.path).exists()


@pytest.mark.parametrize(
    ("file_name", "label_name"),
    [
        (unicodedata.normalize("NFD", "écran 1.png"), "écran 1.png"),
        ("사진.jpg", unicodedata.normalize("NFD", "사진.jpg")),
        ("a%3Ab.jpg", "a%3Ab.jpg"),
        ("sub/x.jpg", "sub\\x.jpg"),
        ("sub/x.jpg", "x.jpg"),
        ("x.jpg", "C:\\Users\\someone\\X.JPG"),
    ],
)
def test_labels_match_images_despite_path_and_unicode_differences(store, tmp_path, file_name, label_name):
    run_import(store, write_image(tmp_path / "images" / file_name).parents[file_name.count("/")])
    import_csv(store, f"image,label\n{label_name},cat")
    assert [record.label for record in get_records(store).values()] == [Evidence(tags=(Tag(1),))]


def test_ambiguous_image_name_is_rejected_and_full_path_is_accepted(store, tmp_path):
    for name in ("a/1.jpg", "b/1.jpg", "a/1.png"):
        write_image(tmp_path / "tree" / name)
    run_import(store, tmp_path / "tree")
    with pytest.raises(UserError, match=r"line 2 \(1\.jpg\): the name is ambiguous"):
        import_csv(store, "image,label\n1.jpg,cat")
    import_csv(store, "image,label\nb/1.jpg,cat")
    assert [name for name, record in get_records(store).items() if record.label] == ["b/1.jpg"]


def test_invalid_label_file_leaves_project_unchanged(project):
    with pytest.raises(UserError, match=r"weak\.csv, line 3 \(b\.jpg\): the point \(500, 1\) lies outside"):
        import_csv(project, "image,label,x,y\na.jpg,bird,1,1\nb.jpg,cat,500,1")
    with project.read_transaction() as session:
        assert (classes.get_max_id(session), labels.get_latest_revision(session)) == (2, 0)


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ("image,label\na.jpg,cat", Evidence((BOX,))),
        ("image,label\na.jpg", Evidence((BOX,))),
        ("image,label\na.jpg,dog", Evidence((BOX,))),
        ("image,label,count\na.jpg,cat,1", Evidence((BOX,))),
        ("image,label,count\na.jpg,cat,3", Evidence((BOX,), (Tag(1, 3),))),
        ("image,label,x,y\na.jpg,cat,20,20", Evidence((BOX,))),
        ("image,label,x,y\na.jpg,cat,20,20\na.jpg,cat,60,60", Evidence((BOX, Mark((60, 60), 1)))),
    ],
)
def test_imported_weak_labels_do_not_replace_boxes(project, rows, expected):
    store_label(project, "a.jpg", Evidence((BOX,)))
    import_csv(project, rows)
    assert get_records(project)["a.jpg"].label == expected


def test_coco_import_handles_string_ids_large_ids_and_crowds(store, photos):
    box = {"bbox": [10, 10, 20, 30]}
    dataset = {
        "categories": [{"id": 0, "name": "parent"}, {"id": 74673216, "name": "cat"}],
        "images": [{"id": "007", "file_name": "a.jpg"}, {"id": 7, "file_name": "b.jpg"}],
        "annotations": [
            {"image_id": "007", "category_id": 74673216, **box},
            {
                "image_id": 7,
                "category_id": 0,
                "iscrowd": 1,
                "segmentation": {"size": [80, 100], "counts": [8, 2, 7990]},
                **box,
            },
        ],
    }
    (photos / "labels.json").write_text(json.dumps(dataset))
    run_import(store, photos)
    assert get_records(store)["a.jpg"].label == Evidence((Mark(BOX.at, 2),))
    assert get_records(store)["b.jpg"].label == Evidence(crowds=(Crowd(1, BOX.at, Mask(runs=(8, 2, 7990))),))


@pytest.mark.parametrize(
    ("unlisted_is_empty", "expected_state"), [(False, ImageState.UNLABELLED), (True, ImageState.FINISHED)]
)
def test_coco_image_without_boxes_is_confirmed_empty_only_with_option(
    project, tmp_path, unlisted_is_empty, expected_state
):
    run_import(project, write_coco(tmp_path / "boxes.json", {"a.jpg": []}), unlisted_is_empty=unlisted_is_empty)
    assert get_records(project)["a.jpg"].state == expected_state


def test_coco_file_with_only_categories_declares_classes(store, tmp_path):
    (tmp_path / "classes.json").write_text('{"categories": [{"id": 9, "name": "zebra"}, {"id": 1, "name": 10}]}')
    run_import(store, tmp_path / "classes.json")
    with store.read_transaction() as session:
        assert classes.get_names(session) == {1: "zebra", 2: "10"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[" * 100_000, "not valid JSON"),
        ("[]", "not in a known label format; expected one of .*COCO"),
        ('{"categories": [], "images": [{"id": 1}]}', r"images\.0\.file_name"),
        ('{"categories": [], "annotations": [{"image_id": 1, "category_id": 1, "bbox": [1,1,1,1]}]}', "not declared"),
        ('{"categories": [], "images": [{"id": 1, "file_name": "a.jpg", "width": 80, "height": 100}]}', "EXIF"),
        ('{"categories": [], "images": [{"id": 1, "file_name": "other.jpg"}]}', "none of the images"),
    ],
    ids=lambda value: value[:20],
)
def test_invalid_coco_file_raises_error_with_cause(project, tmp_path, text, message):
    (tmp_path / "bad.json").write_text(text.replace('"categories": []', '"categories": [{"id": 5, "name": "cat"}]'))
    with pytest.raises(UserError, match=message):
        run_import(project, tmp_path / "bad.json")


def test_splits_are_inferred_from_directory_names(store, tmp_path):
    for split in ("train", "valid"):
        write_image(tmp_path / "set" / split / "1.jpg")
        write_coco(tmp_path / "set" / split / "_annotations.coco.json", {"1.jpg": [(1, [1, 1, 5, 5])]})
    run_import(store, tmp_path / "set")
    actual = {name: (record.is_fully_boxed, record.is_validation) for name, record in get_records(store).items()}
    assert actual == {"train/1.jpg": (True, False), "valid/1.jpg": (True, True)}


@pytest.mark.parametrize(
    ("name", "size", "message"),
    [
        ("../x.jpg", 1, "outside"),
        ("/tmp/x.jpg", 1, "outside"),
        ("..\\x.jpg", 1, "outside"),
        ("x.jpg", 120 << 20, "times its size"),
    ],
)
def test_zip_with_path_traversal_or_excessive_ratio_is_rejected(store, tmp_path, name, size, message):
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(name, bytes(size))
    with pytest.raises(UserError, match=message):
        run_import(store, tmp_path / "a.zip")
    assert not list(store.uploads.iterdir())
