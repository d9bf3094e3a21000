"""Finding a dataset's images, and reporting what is not imported."""

import base64
import json
import os
import stat
import zipfile

import pytest
from PIL import Image

from app.common.report import MAX_NOTES_SHOWN, Report
from app.formats.importer.pipeline import ImportOptions, import_path
from db.catalog import classes
from db.enums import Split
from detector.data.errors import UserError
from detector.data.labels import Evidence
from tests.helpers.support import get_records, write_coco, write_image

BOXES = [(1, [10, 10, 20, 30])]
YOLO_ROW = "0 0.2 0.3 0.2 0.3"


def run_import(store, path, **options):
    return "\n".join(import_path(store, path, ImportOptions(**options)).format_lines())


def list_boxed_names(store):
    return [name for name, record in get_records(store).items() if record.label and record.label.marks]


def write_files(directory, texts_by_name):
    for name, text in texts_by_name.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)


def test_directory_links_are_followed_once_and_skipped_entries_are_named(store, tmp_path, monkeypatch):
    root = tmp_path / "set"
    for path in (tmp_path / "external" / "a.jpg", root / "real" / "b.jpg", root / "locked" / "c.jpg"):
        write_image(path)
    links = {"images": "../external", "alias": "real", "parent": "..", "broken": "absent", "cycle": "cycle"}
    for name, target in links.items():
        (root / name).symlink_to(target)
    (tmp_path / "external" / "loop").symlink_to(".")

    def deny_locked_directory(path):  # permissions do not apply to the root user
        if path == root / "locked":
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    scandir = os.scandir
    monkeypatch.setattr(os, "scandir", deny_locked_directory)
    report = run_import(store, root)
    assert list(get_records(store)) == ["images/a.jpg", "real/b.jpg"]
    assert "(Permission denied) (1): locked" in report
    assert all(name in report for name in ("alias", "parent", "broken", "cycle", "images/loop"))


@pytest.mark.parametrize("config", ["names: [cat]", "names: [cat]\ntrain: images/train\nval: images/val"])
def test_links_to_directories_in_the_dataset_give_labels_and_splits(store, tmp_path, config):
    root = tmp_path / "set"
    for name in ("day/a.jpg", "night/a.jpg", "night/b.jpg"):
        write_image(root / name)
    write_files(root, {"data.yaml": config, "labels/train/a.txt": YOLO_ROW, "boxes/a.txt": YOLO_ROW})
    (root / "images").mkdir()
    for name, target in {"images/train": "../day", "images/val": "../night", "labels/val": "../boxes"}.items():
        (root / name).symlink_to(target)
    run_import(store, root)
    assert list_boxed_names(store) == ["day/a.jpg", "night/a.jpg"]
    assert [record.split for record in get_records(store).values()] == [Split.TRAIN, Split.VAL, Split.VAL]


def test_unmatched_file_backup_and_non_utf8_note_are_named_and_skipped(store, photos):
    write_files(photos, {"classes.txt": "bird", "val/a.txt": YOLO_ROW, "backup/a.txt": YOLO_ROW})
    write_coco(photos / "old.json", {"absent.jpg": BOXES, "../../absent.jpg": BOXES})
    (photos / "test.txt").write_bytes("prüfen".encode("cp1252"))
    report = run_import(store, photos)
    assert all(f"(1): {name}" in report for name in ("backup/a.txt", "old.json", "test.txt"))
    assert list_boxed_names(store) == ["a.jpg"] and get_records(store)["a.jpg"].split == Split.VAL
    with store.read_transaction() as session:
        assert list(classes.get_names(session).values()) == ["bird"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("val.txt", "b\n".encode("utf-16"), "not UTF-8"),
        ("val.txt", "été.jpg".encode("cp1252"), "not UTF-8"),
        ("backup/a.txt", b"0 .5 .5 .1 .1", "same image"),
    ],
)
def test_non_utf8_image_list_and_different_backup_are_refused(store, photos, name, content, message):
    write_files(photos, {"classes.txt": "cat", "a.txt": YOLO_ROW, name: ""})
    (photos / name).write_bytes(content)
    with pytest.raises(UserError, match=message):
        run_import(store, photos)


def test_zip_links_are_not_followed_and_unflagged_utf8_names_are_decoded(store, photos, tmp_path):
    with zipfile.ZipFile(tmp_path / "set.zip", "w") as archive:
        archive.write(photos / "a.jpg", "XXtXX.jpg")
        for name, target in (("images", photos), ("b.jpg", photos / "b.jpg")):
            link = zipfile.ZipInfo(name)
            link.external_attr = (stat.S_IFLNK | 0o777) << 16
            archive.writestr(link, str(target))
    (tmp_path / "set.zip").write_bytes((tmp_path / "set.zip").read_bytes().replace(b"XXtXX", "été".encode()))
    run_import(store, tmp_path / "set.zip")
    assert list(get_records(store)) == ["été.jpg"]


def test_further_frames_and_unknown_suffixes_are_named_and_jfif_is_imported(store, tmp_path):
    write_image(tmp_path / "set" / "a.jfif", format="JPEG")
    write_image(tmp_path / "set" / "single.gif")
    for name in ("pages.tif", "frames.gif"):
        write_image(tmp_path / "set" / name, save_all=True, append_images=[Image.new("RGB", (100, 80))])
    (tmp_path / "set" / "scan.dcm").write_bytes(bytes(200))
    report = run_import(store, tmp_path / "set")
    assert list(get_records(store)) == ["a.jfif", "frames.gif", "pages.tif", "single.gif"]
    assert "after the first (2): frames.gif, pages.tif" in report and "scan.dcm" in report


def test_report_of_many_files_is_short_and_names_each_suffix():
    report = Report()
    report.notes["Skipped"] = [*(f"{index}.dcm" for index in range(100_000)), "z.cr2"]
    for index in range(1000):
        report.notes[f"Skipped, because {index} bytes are missing"].append(f"{index}.png")
    lines = report.format_lines()
    assert len(lines) == MAX_NOTES_SHOWN + 1 and len("".join(lines)) < 5000
    assert "z.cr2" in lines[0] and lines[0].endswith("and 99,991 more")


@pytest.mark.parametrize(
    ("file_name", "label_name", "is_match"),
    [
        ("a.jpg", "images/0a1b2c3d-a.jpg", True),
        ("my cat (1).jpg", "/data/upload/3/0a1b2c3d-my_cat_1.jpg", True),
        ("été 1.jpg", "0a1b2c3d__%C3%A9t%C3%A9%201.jpg", True),
        ("images/a.jpg", "C:\\old\\images\\a.jpg", True),
        ("a.jpg", "20240131-a.jpg", False),
        ("left/a.jpg", "/old/right/a.jpg", False),
    ],
)
def test_upload_prefixes_and_foreign_paths_find_the_originals(store, tmp_path, file_name, label_name, is_match):
    for name in (file_name, "other.jpg"):
        write_image(tmp_path / "parent" / "set" / name)
    run_import(store, tmp_path / "parent")
    run_import(store, write_coco(tmp_path / "parent" / "set" / "labels.json", {label_name: BOXES, "other.jpg": []}))
    assert list_boxed_names(store) == [f"set/{file_name}"] * is_match


def test_label_file_names_may_have_the_image_suffix_or_an_upload_prefix(store, tmp_path):
    for name in ("a.jpg", "a.png", "b c.jpg"):
        write_image(tmp_path / "set" / "images" / name)
    texts_by_name = {"classes.txt": "cat", "labels/a.png.txt": YOLO_ROW, "labels/0a1b2c3d-b_c.txt": YOLO_ROW}
    write_files(tmp_path / "set", texts_by_name)
    run_import(store, tmp_path / "set")
    assert list_boxed_names(store) == ["images/a.png", "images/b c.jpg"]


def test_splits_of_absolute_paths_are_kept_when_the_dataset_directory_was_renamed(store, tmp_path):
    directory = tmp_path / "parent" / "renamed"
    for name in "ab":
        write_image(directory / "images" / f"{name}.jpg")
        write_files(directory, {f"labels/{name}.txt": YOLO_ROW})
    lists = {"train.txt": "/home/user/set/images/a.jpg", "val.txt": "D:\\set\\images\\b.jpg"}
    write_files(directory, {"classes.txt": "cat", **lists})
    run_import(store, tmp_path / "parent")
    assert [record.split for record in get_records(store).values()] == [Split.TRAIN, Split.VAL]


def test_images_without_a_label_file_are_counted_and_confirmed_empty_only_with_option(store, photos):
    write_files(photos, {"classes.txt": "cat", "a.txt": YOLO_ROW})
    assert "no label file mentions it (3): b.jpg, c.jpg, d.jpg" in run_import(store, photos)
    assert get_records(store)["b.jpg"].label is None
    run_import(store, write_coco(photos.parent / "boxes.json", {"d.jpg": BOXES}), images=photos, unlisted_is_empty=True)
    assert get_records(store)["b.jpg"].label is None  # the directory may hold other splits
    run_import(store, photos, unlisted_is_empty=True)
    assert get_records(store)["b.jpg"].label == Evidence() and list_boxed_names(store) == ["a.jpg", "d.jpg"]


def test_embedded_image_is_stored_only_if_no_file_matches(store, photos, tmp_path):
    shape = {"label": "cat", "shape_type": "rectangle", "points": [[10, 10], [30, 40]]}
    for name in "ab":
        image_data = base64.b64encode((photos / f"{name}.jpg").read_bytes()).decode()
        content = {"shapes": [shape], "imagePath": f"..\\{name}.jpg", "imageData": image_data}
        write_files(tmp_path / "set", {f"{name}.json": json.dumps(content)})
    (photos / "b.jpg").copy_into(tmp_path / "set")
    run_import(store, tmp_path / "set", is_dry_run=True)
    assert not list(store.uploads.iterdir())
    for _ in range(2):
        run_import(store, tmp_path / "set")
    assert sorted(list_boxed_names(store)) == ["a.jpg", "b.jpg"]
    assert [path.name for path in store.uploads.glob("*/*")] == ["a.jpg"]
