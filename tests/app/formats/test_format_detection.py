import pytest

from app.formats.importer.image_matching import ImageMatcher
from app.formats.importer.split_inference import infer_splits
from app.formats.readers.yolo_config import find_dataset_root
from db.catalog.images import ImageFile
from detector.data.errors import UserError
from tests.helpers.label_files import (
    YOLO_ROW,
    format_report,
    list_marks,
    make_coco,
    make_voc,
    read_files,
    write_files,
)

YOLO_FILES = {"a.txt": YOLO_ROW, "classes.txt": "cat"}
UNRELATED_FILES = {
    "todo.txt": "check the night shots",
    "notizen.txt": "prüfen".encode("cp1252"),
    "mot/det.txt": "1,-1,10,20,30,40,1,-1,-1,-1",
    "times.txt": "1 20 30 40 50",
    "loss.txt": "1 0.52 0.31 0.2 0.9\n2 0.4 0.3 0.2 0.9",
    "logs/lens.txt": "0 0.5 0.3 0.2 0.9",
    "steps.txt": "1 2 3 4 5 6 7 8 done\nnext",
    "captions.json": '{"file_name": "a.jpg"}\n{"file_name": "b.jpg"}',
    "staff.yaml": "names: [Ada, Grace]",
    "sites.csv": "name,x,y\nnorth,51.2,4.4",
    "stock.csv": "name,type,count\nlens,optics,3",
    "flights.csv": "filename,type,rotation\na.jpg,drone,90",
    "log.json": '{"epoch": 1}\n{"epoch": 2}',
    "settings.json": '// comment\n{"images": 3}',
    "empty.json": "",
    "shop.json": {"categories": ["toys"]},
    "feed.xml": '<!DOCTYPE a [<!ENTITY e "x">]><feed>&e;</feed>',
    "team.yaml": "names: {first: Ada}",
    "results.csv": "époque,loss\n1,2".encode("cp1252"),
    "sizes.csv": "filename,width,height\na.jpg,100,80",
    "metadata.csv": "image,label,date\na.jpg,daytime,2020",
    "weather.csv": "filename,type\na.jpg,rain",
    "cameras.csv": "image,x,y,z\na.jpg,1,2,3",
    "b.cr2": b"\xff",
}


def test_unrelated_files_are_named_and_do_not_stop_the_import(tmp_path):
    dataset = read_files(tmp_path, YOLO_FILES | UNRELATED_FILES | {"README.md": "x"})
    assert list_marks(dataset) == [("cat", 10, 20, 30, 40)]
    assert {name for names in dataset.report.notes.values() for name in names} == set(UNRELATED_FILES)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"coco.json": make_coco(bbox=[1, 1, 5, 5])[:-5]}, "not valid JSON"),
        ({"coco.json": make_coco(bbox=[1, 1, 5, 5]).encode("utf-16")}, "not UTF-8"),
        ({"coco.json": {"images": [], "annotations": [{"category_id": 1}]}}, "no categories"),
        (YOLO_FILES | {"a.txt": YOLO_ROW.encode("utf-16")}, "not UTF-8"),
        (YOLO_FILES | {"data.yaml": "names: ["}, "not valid YAML"),
    ],
)
def test_damaged_label_file_stops_the_import(tmp_path, files, message):
    with pytest.raises(UserError, match=message):
        read_files(tmp_path, files)


def test_yolo_files_are_read_without_their_images_or_with_the_name_of_a_class_list(tmp_path):
    files = {"data.yaml": "names: [cat]", "boxes/b.txt": YOLO_ROW, "boxes/c.txt": "", "labels/classes.txt": YOLO_ROW}
    dataset = read_files(tmp_path, files, ["classes.jpg"])
    assert list_marks(dataset) == [("cat", 10, 20, 30, 40)] * 2


def test_voc_segmentation_masks_are_not_images(tmp_path):
    dataset = read_files(tmp_path, {"a.xml": make_voc()}, ["a.jpg", "SegmentationClass/a.png"])
    assert dataset.mask_directories == [tmp_path / "SegmentationClass"] and "masks" in format_report(dataset)


def test_images_of_run_directories_are_not_imported(tmp_path):
    images = ["a.jpg", "runs/detect/predict/a.jpg", "runs/train/exp2/labels.jpg", "trial/results.png", "runs/b.jpg"]
    images += ["runs/detect/c.jpg", "runs/predict/c.jpg"]
    dataset = read_files(tmp_path, {"trial/args.yaml": "", "trial/results.csv": ""}, images)
    assert [dataset.get_relative_name(path) for path in dataset.image_paths] == ["a.jpg", "runs/b.jpg"]
    assert "runs/detect/predict, runs/predict, runs/train/exp2, trial" in format_report(dataset)
    with pytest.raises(UserError, match="predict is a model's run directory"):
        read_files(tmp_path / "runs/detect/predict", {})


def read_splits(directory, files, images):
    """Return the split of each of `images`, and the report."""
    dataset = read_files(directory, files, images)
    image_files = {index: ImageFile(name, str(directory / name), name, 100, 80) for index, name in enumerate(images)}
    splits = infer_splits(dataset, [], ImageMatcher(image_files, directory, directory, []), image_files)
    return [splits.get(index) for index in image_files], format_report(dataset)


FLAT_IMAGES = ["images/a.jpg", "images/b.jpg", "images/c.jpg"]
NESTED_IMAGES = ["one/images/1.jpg", "two/images/1.jpg", "three/images/1.jpg"]


@pytest.mark.parametrize(
    ("images", "files"),
    [
        (
            FLAT_IMAGES,
            {
                "data.yaml": "train: lists/x.txt\nval: [lists/y.txt]\ntest: D:\\work\\lists\\Z.TXT\nnames: [cat]",
                "lists/x.txt": "./images/a.jpg",
                "lists/y.txt": "\ufeff/home/user/old/images/b.jpg\r\n",
                "lists/z.txt": "D:\\work\\images\\c.jpg",
            },
        ),
        (FLAT_IMAGES, {"autosplit_train.txt": "./images/a.jpg", "val2017.txt": "b.jpg 3", "Test.txt": "c"}),
        (
            FLAT_IMAGES,
            {"obj.data": "train = data/train.txt\nvalid = data/test.txt", "train.txt": "data/obj/a.jpg"}
            | {"test.txt": "data/obj/b.jpg", "extra/test.txt": "c.jpg"},
        ),
        (
            FLAT_IMAGES,
            {
                f"ImageSets/Main/{name}.txt": text
                for name, text in {"trainval": "a\nb", "val": "b", "test": "c"}.items()
            },
        ),
        (NESTED_IMAGES, {"data.yaml": "train: /x/one/images\nvalid: C:\\x\\two\\images\\\ntest: ../three/images"}),
        (NESTED_IMAGES, {"config/d.yaml": "path: /x\ntrain: one\nval: two\ntest: three\nnc: 1"}),
        (FLAT_IMAGES, {"2007_train.txt": "a.jpg", "2007_val.txt": "b.jpg", "2007_test.txt": "c.jpg"}),
        (NESTED_IMAGES, {"data.yaml": "train: .\nval: two\ntest: three"}),
        (NESTED_IMAGES, {"one/train.txt": "1", "two/val.txt": "1", "three/test.txt": "1"}),
    ],
)
def test_declared_splits_apply(tmp_path, images, files):
    assert read_splits(tmp_path, files, images) == (["train", "val", "test"], "")


def test_voc_test_list_applies_with_only_trainval(tmp_path):
    files = {"ImageSets/Main/trainval.txt": "a\nb", "ImageSets/Main/test.txt": "c"}
    assert read_splits(tmp_path, files, FLAT_IMAGES)[0] == ["train", "train", "test"]


def test_missing_held_out_images_are_reported_and_match_no_other_split(tmp_path):
    files = {"data.yaml": "train: train/images\nval: /x/valid/images", "test.txt": "test/images/1.jpg"}
    splits, report = read_splits(tmp_path, files, ["train/images/1.jpg"])
    assert splits == ["train"] and "val: /x/valid/images" in report and "no image (1): test/images/1.jpg" in report


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ("train: ../train/images", "set"),
        ("path: /missing\ntrain: train/images", "set"),
        ("path: ../other\ntrain: images/train", "other"),
        ("train: {}/other/images/train", "other"),
    ],
)
def test_dataset_root_is_beside_data_yaml_unless_its_splits_are_elsewhere(tmp_path, config, expected):
    files = {"set/data.yaml": config.format(tmp_path), "set/train/images/a.jpg": "", "other/images/train/a.jpg": ""}
    write_files(tmp_path, files)
    assert find_dataset_root(tmp_path / "set/data.yaml") == tmp_path / expected
