"""What trainers' loaders need of an export. `make bench-loaders` runs the loaders themselves."""

import json
import os

import numpy as np
import pytest
import yaml
from PIL import Image

from app.formats.base.items import ExportOptions, Format
from app.formats.importer.pipeline import ImportOptions, import_path
from db.catalog import classes
from db.labelling import validation
from db.store import Store
from detector.data.images import decode_image
from detector.data.labels import Crowd, Detection, Evidence, Mark, PseudoLabelSource
from tests.helpers.exports import export_dataset
from tests.helpers.support import get_records, save_pseudo_label, store_label, write_image

LABEL = Evidence((Mark((10, 20, 30, 40), 1),))
FLAT_FORMATS = [Format.YOLO, Format.VOC, Format.RFDETR, Format.HUGGINGFACE]


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "out"


def label_images(store, photo_directory):
    import_path(store, photo_directory, ImportOptions())
    with store.write_transaction() as session:
        classes.declare_classes(session, ["cat", "dog"])
    for name in get_records(store):
        store_label(store, name, LABEL)


def run_export(store, target, dataset_format, **options):
    return "\n".join(export_dataset(store, ExportOptions(dataset_format, **options), target))


def list_images(directory):
    return sorted(path for path in directory.rglob("*") if path.suffix in Image.registered_extensions())


def read_json(path):
    return json.loads(path.read_text())


def store_click(store, name, expected_iou):
    store_label(store, name, Evidence((*LABEL.marks, Mark((3, 3), 2))))
    click_box = Detection((1, 1, 5, 5), 2, 0.9, PseudoLabelSource.POINT, expected_iou=expected_iou)
    save_pseudo_label(store, name, Detection((10, 20, 30, 40), 1, 0.1, PseudoLabelSource.BOX), click_box)


@pytest.mark.parametrize("dataset_format", FLAT_FORMATS)
def test_flat_names_have_unique_stems_and_match_their_originals_on_import(
    store, tmp_path, output_directory, dataset_format
):
    for name in ("a/1.jpg", "a/1.png", "a__1.jpg", "b/c/1.jpg"):
        write_image(tmp_path / "photos" / name)
    label_images(store, tmp_path / "photos")
    run_export(store, output_directory, dataset_format)
    paths = list_images(output_directory)
    assert len({path.stem for path in paths}) == 4 and len({path.parent for path in paths}) == 1
    records = get_records(store)
    assert import_path(store, output_directory, ImportOptions()).added_count == 0 and get_records(store) == records


def test_flat_name_drops_leading_directories_to_fit_file_system_limit(store, tmp_path, output_directory):
    write_image(tmp_path / "photos" / ("a" * 200) / ("b" * 200) / "1.jpg")
    label_images(store, tmp_path / "photos")
    run_export(store, output_directory, Format.YOLO)
    assert os.listdir(output_directory / "images/train") == [f"{'b' * 200}__1.jpg"]


def test_coco_images_are_not_in_a_directory_named_after_a_split(store, tmp_path, output_directory):
    for name in ("train/x/1.jpg", "x/1.png"):
        write_image(tmp_path / "photos" / name)
    label_images(store, tmp_path / "photos")
    run_export(store, output_directory, Format.COCO)
    images = read_json(output_directory / "annotations/instances_train.json")["images"]
    assert [image["file_name"] for image in images] == ["x/1.jpg", "2/x/1.png"]


def test_exported_pixels_equal_the_decoded_ones_in_any_reader(store, tmp_path, output_directory):
    ramp = np.tile(np.arange(100, dtype=np.uint16), (80, 1))
    ink = np.zeros((80, 100, 4), np.uint8)
    ink[:40, :, 3] = 255
    sources = {"12-bit.png": ramp * 30 + 800, "ink.png": ink, "palette.gif": ramp.astype(np.uint8)}
    (tmp_path / "photos").mkdir()
    for name, pixels in sources.items():
        Image.fromarray(pixels).save(tmp_path / "photos" / name)
    label_images(store, tmp_path / "photos")
    run_export(store, output_directory, Format.YOLO)
    for name, path in zip(sources, list_images(output_directory), strict=True):
        exported = Image.open(path)
        assert (path.suffix, exported.format, exported.mode) == (".png", "PNG", "RGB")
        assert np.array_equal(exported, decode_image(tmp_path / "photos" / name))
    assert import_path(store, output_directory, ImportOptions()).added_count == 0


def test_training_images_stand_in_for_missing_validation_images(project, tmp_path):
    store_label(project, "a.jpg", LABEL)
    for dataset_format in (Format.YOLO, Format.RFDETR):
        assert "validate on the training images" in run_export(project, tmp_path / dataset_format, dataset_format)
        imported_project = Store(tmp_path / f"{dataset_format}-project", create=True)
        import_path(imported_project, tmp_path / dataset_format, ImportOptions())
        assert [(record.split, record.label) for record in get_records(imported_project).values()] == [("train", LABEL)]
    assert yaml.safe_load((tmp_path / "yolo/data.yaml").read_text())["val"] == "images/train"
    (image,) = read_json(tmp_path / "rfdetr/valid/_annotations.coco.json")["images"]
    assert (tmp_path / "rfdetr/valid" / image["file_name"]).exists()


@pytest.mark.parametrize("dataset_format", FLAT_FORMATS)
def test_images_with_crowds_or_unchecked_classes_are_excluded_and_counted(project, tmp_path, dataset_format):
    store_label(project, "a.jpg", LABEL)
    store_label(project, "b.jpg", Evidence(crowds=(Crowd(1, (0, 0, 9, 9)),)))
    store_label(project, "c.jpg", LABEL, covered=[1])
    report = run_export(project, tmp_path / "out", dataset_format)
    assert [path.name for path in list_images(tmp_path / "out")] == ["a.jpg"]
    assert "Excluded 1 image: a crowd" in report and "Excluded 1 image: not yet checked" in report
    report = run_export(project, tmp_path / "all", dataset_format, include_partial=True)
    assert len(list_images(tmp_path / "all")) == 3 and report.count("as background") == 2


def test_coco_split_files_omit_images_with_unchecked_classes(project, output_directory):
    store_label(project, "a.jpg", LABEL)
    store_label(project, "b.jpg", LABEL, covered=[1])
    assert "1 image not yet checked" in run_export(project, output_directory, Format.COCO)
    assert len(read_json(output_directory / "annotations.json")["images"]) == 2
    assert len(read_json(output_directory / "annotations/instances_train.json")["images"]) == 1


def test_voc_declares_its_classes_even_if_labelmap_cannot_hold_their_names(project, tmp_path):
    store_label(project, "a.jpg", LABEL)
    run_export(project, tmp_path / "plain", Format.VOC)
    assert (tmp_path / "plain/labelmap.txt").read_text() == "cat:::\ndog:::\n"
    with project.write_transaction() as session:
        classes.rename_class(session, "dog", "dog: large")
    run_export(project, tmp_path / "colon", Format.VOC)
    assert read_json(tmp_path / "colon/dataset_meta.json") == {"labels": ["cat", "dog: large"]}


def test_hugging_face_splits_have_the_same_column_types(project, output_directory):
    with project.write_transaction() as session:
        validation.hold_out_images(session, [2])
    store_click(project, "a.jpg", 0.62)
    store_label(project, "b.jpg", LABEL)
    run_export(project, output_directory, Format.HUGGINGFACE)
    training, validating = (read_json(output_directory / name / "metadata.jsonl") for name in ("train", "validation"))
    assert training["objects"]["expected_iou"] == [1, 0.62] and training["objects"]["category"] == [0, 1]
    assert (
        repr([validating["objects"][name] for name in ("bbox", "expected_iou")])
        == "[[[10.0, 20.0, 20.0, 20.0]], [1.0]]"
    )
    header = yaml.safe_load((output_directory / "README.md").read_text().split("---\n")[1])
    assert [files["path"] for files in header["configs"][0]["data_files"]] == ["train/*", "validation/*"]


def test_quality_threshold_excludes_whole_images_and_expected_iou_is_exported(project, tmp_path):
    store_click(project, "a.jpg", 0.8)
    store_click(project, "b.jpg", 0.4)
    report = run_export(project, tmp_path / "out.json", Format.COCO, min_expected_iou=0.5, with_images=False)
    dataset = read_json(tmp_path / "out.json")
    assert [image["file_name"] for image in dataset["images"]] == ["a.jpg"]
    assert [box.get("expected_iou") for box in dataset["annotations"]] == [None, 0.8]
    assert "Excluded 1 image: a pseudo-label's expected IoU is below 0.5" in report

    run_export(project, tmp_path / "voc", Format.VOC)
    assert "<value>0.4</value>" in (tmp_path / "voc/Annotations/b.xml").read_text()
    assert read_json(tmp_path / "voc/omnilabel.json")["labels"]["Annotations/b.xml"]["boxes"][1]["expected_iou"] == 0.4


def test_dataset_card_states_estimated_quality_and_its_scope(project, tmp_path):
    store_click(project, "a.jpg", 0.6)
    for name, threshold in (("default", 0), ("filtered", 0.5)):
        run_export(project, tmp_path / name, Format.COCO, min_expected_iou=threshold)
        card = (tmp_path / name / "README.md").read_text()
        assert "estimated mean IoU of 0.80" in card and ("selects other boxes" in card) == bool(threshold)
