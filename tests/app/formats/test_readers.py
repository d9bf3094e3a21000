import time

import pytest

from app.formats.importer.pipeline import ImportOptions, import_path
from db.catalog import classes
from db.labelling import labels
from db.store import Store
from detector.data.errors import UserError
from detector.data.labels import Evidence, Mark, Tag
from tests.helpers.label_files import (
    CVAT_BOX,
    RECTANGLE,
    YOLO_ROW,
    make_coco,
    make_cvat,
    make_label_studio,
    make_labelme,
    make_voc,
    write_files,
)
from tests.helpers.support import get_records, write_image

BOX = Mark((10, 20, 30, 40), 1)


@pytest.fixture
def import_files(store, tmp_path):
    """Return a function that adds images and text files to one dataset directory, imports it and returns the report."""

    def write_and_import(files, images=("a.jpg",), **options):
        for name in images:
            write_image(tmp_path / "set" / name)
        write_files(tmp_path / "set", files)
        return "\n".join(import_path(store, tmp_path / "set", ImportOptions(**options)).format_lines())

    return write_and_import


@pytest.mark.parametrize(
    "files",
    [
        {"labels/a.txt": YOLO_ROW, "data.yaml": "names: [cat]"},
        {"labels/a.txt": "\ufeff\r\n0.0\t0.2 0.375  0.2 0.25\r\n\r\n", "data.yml": "names:\n  0: cat"},
        {"obj_train_data/a.txt": "0 .1 .25 .3 .25 .2 .5", "obj.names": "cat\n\n", "README.txt": "1 2 words"},
        {"a.txt": YOLO_ROW.strip() + " 0.2 0.3 2", "data.yaml": "kpt_shape: [1, 3]\nnames: [cat]"},
        {"Annotations/a.xml": make_voc((11, 21, 30, 40), name="before renaming.jpg")},
        {"other.XML": make_voc((11, 21, 30, 40), size=(0, 0))},
        {"cvat.xml": make_cvat(CVAT_BOX + '<tag label="cat"/>')},
        {"cvat.xml": make_cvat('<ellipse label="cat" cx="20" cy="30" rx="10" ry="10"/>')},
        {"cvat.xml": make_cvat('<polygon label="cat" points="10,20;30,20;20,40"/>')},
        {"studio.json": make_label_studio(RECTANGLE)},
        {
            "studio.json": make_label_studio(
                {**RECTANGLE, "x": 30, "rotation": 90}, image="/data/local-files/?d=set%2Fa.jpg"
            )
        },
        {
            "studio.json": make_label_studio(
                {"polygonlabels": ["cat"], "points": [[10, 25], [30, 50]]}, image="s3://b/a.jpg"
            )
        },
        {"a.json": make_labelme(("rectangle", [[30, 40], [10, 20]]))},
        {"a.json": make_labelme(("circle", [[20, 30], [26, 38]]))},
        {"a.json": make_labelme(("polygon", [[10, 20], [12, 22]]), ("polygon", [[28, 38], [30, 40]]))},
        {"coco.json": make_coco(bbox=[10, 20, 20, 20])},
        {"coco.json": make_coco(bbox=[], segmentation=[[10, 20, 30, 20, 20, 40]])},
        {"boxes.csv": "Image;Label;Left;Top;Right;Bottom\na.jpg;cat;10,0;20;30;40"},
    ],
    ids=lambda files: next(iter(files)),
)
def test_every_format_imports_the_same_box(store, import_files, files):
    import_files(files)
    label = get_records(store)["a.jpg"].label
    assert not label.tags and [(mark.at, mark.class_id) for mark in label.marks] == [(pytest.approx(BOX.at), 1)]
    with store.read_transaction() as session:
        assert classes.get_names(session)[1] == "cat"
    assert "new labels on 0 images" in import_files({})


@pytest.mark.parametrize(
    "files",
    [
        {"cvat.xml": make_cvat('<points label="cat" points="10,20"/><tag label="dog"/>')},
        {"cvat.xml": make_cvat('<points label="cat" points="10,20"/><cuboid label="dog"/>')},
        {
            "ls.json": make_label_studio(
                {"keypointlabels": ["cat"], "x": 10, "y": 25, "width": 0.3}, {"choices": ["dog"]}
            )
        },
        {"a.json": make_labelme(("point", [[10, 20]]), flags={"dog": True, "bird": False})},
    ],
)
def test_points_and_tags_are_imported_as_weak_labels(store, import_files, files):
    with store.write_transaction() as session:
        classes.declare_classes(session, ["cat", "dog"])
    import_files(files)
    assert get_records(store)["a.jpg"].label == Evidence((Mark((10, 20), 1),), (Tag(2),))


def test_voc_coordinates_are_one_based_and_clipped_at_zero(store, import_files):
    import_files({"a.xml": make_voc((1, 1, 100, 80), (0, 0, 5, 5), (1.25, 2.5, 7.75, 9))})
    boxes = [mark.at for mark in get_records(store)["a.jpg"].label.marks]
    assert boxes == [(0, 0, 100, 80), (0, 0, 5, 5), (0.25, 1.5, 7.75, 9)]


@pytest.mark.parametrize("unlisted_is_empty", [False, True])
def test_empty_voc_file_is_confirmed_empty_only_with_option(store, import_files, unlisted_is_empty):
    files = {"a.xml": make_voc(), "b.xml": make_voc((1, 1, 5, 5))}
    import_files(files, ["a.jpg", "b.jpg"], unlisted_is_empty=unlisted_is_empty)
    assert get_records(store)["a.jpg"].label == (Evidence() if unlisted_is_empty else None)


def test_yolo_class_names_keep_their_order_and_stay_strings(store, import_files):
    import_files({"a.txt": YOLO_ROW, "data.yaml": "names: [zebra, 10, 2, no, 010]"})
    with store.read_transaction() as session:
        assert list(classes.get_names(session).values()) == ["zebra", "10", "2", "no", "010"]


def test_yolo_labels_without_class_names_are_skipped_and_reported(store, import_files):
    assert "no data.yaml" in import_files({"a.txt": YOLO_ROW}) and get_records(store)["a.jpg"].label is None


NESTED_ENTITIES = "".join(f'<!ENTITY e{i + 1} "{f"&e{i};" * 10}">' for i in range(9))
NESTED_ALIASES = "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i},' * 10}]\n" for i in range(12))


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.txt": YOLO_ROW + "3 .5 .5 .1 .1", "classes.txt": "cat"}, r"a\.txt, line 2: class 3 is not among"),
        ({"a.txt": "0 20 30 20 20", "classes.txt": "cat"}, "line 1: its numbers must be fractions"),
        ({"a.txt": YOLO_ROW + "0 .5 .5 .1", "classes.txt": "cat"}, "line 2: it has 3 numbers"),
        ({"labels/a.txt": "cat .5 nan", "classes.txt": "cat"}, r"labels/a\.txt, line 1: a value is 'cat'"),
        ({"a.txt": YOLO_ROW, "classes.txt": "cat", "x.names": "dog"}, "name different classes"),
        ({"a.txt": YOLO_ROW, "data.yaml": "names: " + "[" * 50_000}, "not valid YAML"),
        ({"a.txt": YOLO_ROW, "data.yaml": f"a0: &a0 [x]\n{NESTED_ALIASES}names: *a12"}, r"data\.yaml, names\.0"),
        ({"a.xml": make_voc((1, 1, 5, 5), (1, "x", 5, 5))}, r"a\.xml, object 2: ymin is 'x'"),
        ({"a.xml": make_voc((1, 1, 5, 5))[:-5]}, "not valid XML: .* line 1"),
        ({"a.xml": make_voc((1, 1, 5, 5), size=(80, 100))}, r"a\.xml .*says 80×100 .* EXIF"),
        ({"a.xml": f'<!DOCTYPE a [<!ENTITY e0 "x">{NESTED_ENTITIES}]><annotation>&e9;</annotation>'}, "entities"),
        ({"a.xml": '<!DOCTYPE a [<!ENTITY e SYSTEM "b.txt">]><annotation>&e;</annotation>'}, "entities"),
        ({"c.xml": make_cvat(CVAT_BOX, 'name="a.jpg" width="200" height="160"')}, r"c\.xml, image 1 .*says 200×160"),
        ({"c.xml": make_cvat('<box label="cat"/>')}, r"image 1 \(a\.jpg\): xtl is ''"),
        ({"s.json": make_label_studio(RECTANGLE, size=(50, 40))}, r"s\.json, task 1 .*says 50×40"),
        ({"s.json": make_label_studio({**RECTANGLE, "x": "left"})}, r"task 1, annotations\.0\.result\.0\.value\.x"),
        ({"a.json": make_labelme(("point", [[1, 1]]), size=(50, 40))}, "says 50×40"),
        ({"a.json": make_labelme(("polygon", []))}, r"a\.json, shapes\.0\.points"),
        ({"c.json": '{"annotations":' * 100_000}, "not valid JSON"),
        ({"c.json": make_coco("../outside.jpg", bbox=[1, 1, 5, 5])}, "outside the dataset"),
        ({"b.xml": make_voc((1, 1, 5, 5), name="x/../../outside.jpg")}, "outside the dataset"),
    ],
    ids=lambda value: value[:25] if isinstance(value, str) else "",
)
def test_invalid_file_raises_error_with_location_and_changes_nothing(store, import_files, tmp_path, files, message):
    write_image(tmp_path / "outside.jpg")
    start = time.monotonic()
    with pytest.raises(UserError, match=message):
        import_files(files)
    with store.read_transaction() as session:
        assert not get_records(store) and not classes.get_max_id(session) and time.monotonic() - start < 30


def test_images_with_same_stem_match_by_directory_or_are_ambiguous(store, import_files):
    other_row = "0 0.5 0.5 0.5 0.5"
    import_files(
        {"labels/a/1.txt": YOLO_ROW, "labels/b/1.txt": other_row, "classes.txt": "cat"},
        ["images/a/1.jpg", "images/b/1.jpg"],
    )
    assert [record.label.marks[0].at for record in get_records(store).values()] == [BOX.at, (25, 20, 75, 60)]
    with pytest.raises(UserError, match="ambiguous"):
        import_files({}, ["images/a/1.png"])


SPLITS = ("train", "val", "test")


@pytest.mark.parametrize(
    ("images", "files"),
    [
        (
            ["train/images/a.jpg", "valid/images/a.jpg", "test/images/a.jpg"],
            {"train/labels/a.txt": YOLO_ROW, "valid/labels/a.txt": YOLO_ROW, "data.yaml": "names: [cat]"},
        ),
        (
            ["images/x/a.jpg", "images/y/a.jpg", "images/z/a.jpg"],
            {"labels/x/a.txt": YOLO_ROW, "d.yaml": "train: ../images/x\nval: images/y\ntest: [images/z]\nnames: [cat]"},
        ),
        (
            ["JPEGImages/a.jpg", "JPEGImages/b.jpg", "JPEGImages/c.jpg"],
            {"Annotations/a.xml": make_voc((1, 1, 5, 5))}
            | {f"ImageSets/Main/{split}.txt": name for split, name in zip(SPLITS, "abc", strict=True)},
        ),
    ],
)
def test_splits_are_read_from_directories_yaml_and_image_sets(store, import_files, images, files):
    report = import_files(files, images)
    assert tuple(get_records(store)[name].split for name in images) == SPLITS
    assert "1 image for validation" in report and "1 image for testing" in report


def test_data_yaml_as_the_path_imports_the_dataset_that_it_names(store, tmp_path):
    write_image(tmp_path / "datasets/pets/images/val/a.jpg")
    write_image(tmp_path / "datasets/other/b.jpg")
    write_files(
        tmp_path,
        {
            "datasets/pets/labels/val/a.txt": YOLO_ROW,
            "config/pets.yaml": "path: ../datasets/pets\ntrain: images/train\nval: images/val\nnames: [cat]",
        },
    )
    import_path(store, tmp_path / "config/pets.yaml", ImportOptions())
    actual = {name: (record.split, record.label) for name, record in get_records(store).items()}
    assert actual == {"images/val/a.jpg": ("val", Evidence((BOX,)))}


def test_table_box_that_leaves_the_image_is_refused_if_its_columns_are_ambiguous(import_files):
    with pytest.raises(UserError, match="image_width"):
        import_files({"points.csv": "image,label,x,y,width,height\na.jpg,cat,40,30,100,80"})


def test_dry_run_gives_same_report_and_changes_nothing(store, import_files, tmp_path):
    dry_run_report = import_files({"a.xml": make_voc((1, 1, 5, 5)), "b.jpg": "no image"}, is_dry_run=True)
    with Store(store.directory).read_transaction() as session:
        assert not get_records(store) and not classes.get_max_id(session) and not labels.get_latest_revision(session)
    assert dry_run_report.partition("\n")[2] == import_files({}) and "b.jpg" in dry_run_report
