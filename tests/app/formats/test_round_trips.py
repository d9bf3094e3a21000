import itertools
import json

import pytest
import supervision
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from pycocotools.coco import COCO
from torchvision.datasets import CocoDetection, VOCDetection

from app.common.progress import ignore_progress
from app.formats.base.flags import list_flags
from app.formats.base.items import ExportBox, ExportItem, ExportOptions, Format, LabelSelection
from app.formats.exporter.dataset_card import ModelScore
from app.formats.exporter.pipeline import write_snapshot
from app.formats.importer.pipeline import ImportOptions, import_path
from app.formats.writers.yolo import format_rows
from db.catalog import classes
from db.labelling import class_merge, validation
from db.store import Store
from detector.data.labels import Crowd, Detection, Evidence, Mark, Origin, PseudoLabelSource, Tag
from tests.helpers.exports import export_dataset
from tests.helpers.support import get_records, save_pseudo_label, store_label, write_image

IMAGE_NAMES = ["a/1.jpg", "b/1.jpg", "b/1.png", "écran 1.png", "사진.jpg", "=a%3Ab.jpg"]
CLASS_NAMES = ["zebra", "10", "2", "=1+1", "<img onerror=x> & 'é'", "no"]
BOX_FORMATS = [dataset_format for dataset_format in Format if dataset_format != Format.PANOPTIC]
BOX = Mark((10, 20, 30, 40), 1)


def make_intervals(length):
    """Return a strategy for two increasing coordinates from 0 to `length`, with two decimals."""
    ends = st.lists(st.integers(0, 100 * length), min_size=2, max_size=2, unique=True)
    return ends.map(lambda values: [value / 100 for value in sorted(values)])


boxes_xyxy = st.builds(lambda xs, ys: (xs[0], ys[0], xs[1], ys[1]), make_intervals(100), make_intervals(80))
class_ids = st.integers(1, 4)
box_marks = st.builds(
    Mark, boxes_xyxy, class_ids, st.sampled_from(Origin), difficult=st.booleans(), truncated=st.booleans()
)
crowds = st.lists(
    st.builds(Crowd, class_ids, boxes_xyxy)
    | st.builds(Crowd, class_ids, boxes_xyxy, iscrowd=st.booleans(), ignore=st.just(True)),
    max_size=1,
).map(tuple)
box_labels = st.builds(Evidence, st.lists(box_marks, max_size=3).map(tuple), st.just(()), crowds)
any_marks = box_marks | st.builds(Mark, boxes_xyxy | boxes_xyxy.map(lambda box: box[:2]), st.none() | class_ids)
tags = st.lists(
    st.builds(Tag, class_ids, st.none() | st.integers(4, 9)), max_size=2, unique_by=lambda tag: tag.class_id
)
any_labels = st.builds(Evidence, st.lists(any_marks, max_size=3).map(tuple), tags.map(tuple), crowds)


def run_export(store, target, dataset_format, **options):
    return "\n".join(export_dataset(store, ExportOptions(Format(dataset_format), **options), target))


def summarize_project(store):
    """Return the class names, and each labelled image's label and split by digest."""

    def summarize_region(region):
        corners = [round(value, 3) for value in region.corners]
        return corners, region.class_id, getattr(region, "origin", None), list_flags(region)

    def summarize_record(record):
        regions = list(map(summarize_region, record.label.marks + record.label.crowds))
        return regions, record.label.tags, record.label.kind, record.covered, record.split

    with store.read_transaction() as session:
        names = classes.get_names(session)
    records = get_records(store).values()
    return names, {record.file.digest: summarize_record(record) for record in records if record.label}


# The Hugging Face layout is imported from the same annotations.json as RF-DETR's.
@pytest.mark.parametrize("dataset_format", [name for name in BOX_FORMATS if name != Format.HUGGINGFACE])
def test_export_then_import_returns_the_same_labels(tmp_path, dataset_format):
    for shade, name in enumerate(IMAGE_NAMES):
        write_image(tmp_path / "photos" / name, colour=(40 * shade, 0, 0))
    example_indices = itertools.count()

    @settings(max_examples=6, phases=[Phase.generate])
    @given(st.lists(any_labels if dataset_format == Format.CSV else box_labels, min_size=4, max_size=4))
    def check_round_trip(generated_labels):
        directory = tmp_path / str(next(example_indices))
        store = Store(directory / "project", create=True)
        imported_project = Store(directory / "copy", create=True)
        import_path(store, tmp_path / "photos", ImportOptions())
        with store.write_transaction() as session:
            classes.declare_classes(session, CLASS_NAMES)
            validation.hold_out_images(session, [get_records(store)[IMAGE_NAMES[4]].id])
            validation.hold_out_images(session, [get_records(store)[IMAGE_NAMES[5]].id], is_test=True)
        for index, (name, label) in enumerate(
            zip(IMAGE_NAMES, [*generated_labels, Evidence((BOX,)), Evidence()], strict=True)
        ):
            store_label(store, name, label, covered=range(1, 6 + index % 2))
        run_export(store, directory / "out.zip", dataset_format, include_partial=True)
        import_path(imported_project, directory / "out.zip", ImportOptions())
        assert summarize_project(imported_project) == summarize_project(store)

    check_round_trip()


@pytest.fixture
def labelled_project(project):
    """a.jpg has boxes on the image edges, b.jpg is confirmed empty, and c.jpg is a validation image with one box."""
    with project.write_transaction() as session:
        validation.hold_out_images(session, [3])
    store_label(project, "a.jpg", Evidence((Mark((0, 0, 33, 80), 1), Mark((66.75, 20.5, 100, 40), 2))))
    store_label(project, "b.jpg", Evidence())
    store_label(project, "c.jpg", Evidence((BOX,)))
    return project


def test_pycocotools_torchvision_and_supervision_read_exported_boxes(labelled_project, tmp_path):
    coco, yolo, voc = tmp_path / "coco", tmp_path / "yolo", tmp_path / "VOCdevkit" / "VOC2012"
    for directory, name in ((coco, "coco"), (yolo, "yolo"), (voc, "voc")):
        run_export(labelled_project, directory, name)
    expected = [0, 0, 33, 80, 66.75, 20.5, 100, 40]
    expected_xywh = [[0, 0, 33, 80], [66.75, 20.5, 33.25, 19.5]]

    assert [box["bbox"] for box in COCO(coco / "annotations.json").imgToAnns[1]] == expected_xywh
    training = CocoDetection(coco / "images", coco / "annotations" / "instances_train.json")
    assert len(training) == 2 and [box["bbox"] for box in training[0][1]] == expected_xywh
    objects = VOCDetection(tmp_path, image_set="train")[0][1]["annotation"]["object"]
    voc_edges = [float(edge) for element in objects for edge in element["bndbox"].values()]
    assert [edge - offset for edge, offset in zip(voc_edges, [1, 1, 0, 0] * 2, strict=True)] == expected

    datasets = supervision.DetectionDataset
    for dataset, tolerance in (
        (datasets.from_coco(str(coco / "images"), str(coco / "annotations.json")), 1e-3),
        (datasets.from_yolo(*(str(yolo / part) for part in ("images/train", "labels/train", "data.yaml"))), 1e-3),
        (datasets.from_pascal_voc(str(voc / "JPEGImages"), str(voc / "Annotations")), 1),  # subtracts 1 from all edges
    ):
        (detections,) = (boxes for path, boxes in dataset.annotations.items() if path.endswith("a.jpg"))
        assert detections.xyxy.flatten().tolist() == pytest.approx(expected, abs=tolerance)
        assert [dataset.classes[index] for index in detections.class_id] == ["cat", "dog"]


@given(st.integers(1, 20_000).flatmap(lambda side: st.tuples(st.just(side), st.floats(0, side - 0.01))))
def test_yolo_box_on_image_edge_decodes_inside_image(side_and_edge):
    side, edge = side_and_edge
    boxes = [ExportBox((edge, 0, side, side - edge), 1, "drawn")]
    item = ExportItem("a.jpg", None, side, side, boxes, "train")
    _, x, y, width, height = map(float, next(format_rows(item)).split())
    assert x + width / 2 <= 1 and y - height / 2 >= 0 and (x - width / 2) * side == pytest.approx(edge, abs=1e-3)


def test_yolo_class_indices_are_stable_after_retiring_a_class(labelled_project, tmp_path):
    class_merge.retire_class(labelled_project, "cat", None, "tester")
    with labelled_project.write_transaction() as session:
        classes.declare_classes(session, ["ant"])
    run_export(labelled_project, tmp_path / "out", "yolo", include_partial=True)
    assert (tmp_path / "out/labels/train/a.txt").read_text().startswith("1 ")
    assert "1: dog\n  2: ant" in (tmp_path / "out/data.yaml").read_text()


@pytest.mark.parametrize("dataset_format", ["yolo", "voc", "coco"])
def test_unlabelled_images_are_in_no_split_and_are_reimported_as_unlabelled(project, tmp_path, dataset_format):
    store_label(project, "a.jpg", Evidence((Mark((3, 3), 1),)))
    save_pseudo_label(project, "a.jpg", Detection((1, 1, 5, 5), 1, 0.7, PseudoLabelSource.POINT))
    output_directory = tmp_path / "out"
    run_export(project, output_directory, dataset_format, labels=LabelSelection.ALL, include_unlabelled=True)
    if dataset_format == "yolo":
        assert [path.name for path in (output_directory / "images/train").iterdir()] == ["a.jpg"]
    elif dataset_format == "coco":
        assert len(COCO(output_directory / "annotations/instances_train.json").imgs) == 1
    else:
        assert (output_directory / "ImageSets/Main/train.txt").read_text() == "a\n"
    imported_project = Store(tmp_path / "copy", create=True)
    import_path(imported_project, output_directory, ImportOptions(unlisted_is_empty=True))
    assert [bool(record.label) for record in get_records(imported_project).values()].count(True) == 1


@pytest.mark.parametrize("dataset_format", BOX_FORMATS)
def test_pseudo_labels_are_reimported_as_the_weak_labels_that_they_came_from(project, tmp_path, dataset_format):
    marks = (Mark((3.5, 3), 1, Origin.SUGGESTED), BOX, Mark((70, 60)), Mark((50, 5, 60, 15)))
    store_label(project, "a.jpg", Evidence(marks, (Tag(2, 3),)))
    boxes = [(1, 1, 5, 5), BOX.corners, (65, 55, 75, 65), (50, 5, 60, 15), (80, 1, 90, 9)]
    sources = ["point", "box", "point", "box", "count"]
    detections = map(Detection, boxes, [1, 1, 2, 2, 2], [0.7] * 5, map(PseudoLabelSource, sources), strict=True)
    save_pseudo_label(project, "a.jpg", *detections)
    records = get_records(project)
    run_export(project, tmp_path / "out", dataset_format)

    imported_project = Store(tmp_path / "copy", create=True)
    for store in (imported_project, project):
        import_path(store, tmp_path / "out", ImportOptions())
    assert [record.label for record in get_records(imported_project).values()] == [records["a.jpg"].label]
    assert get_records(project) == records


@pytest.mark.parametrize("is_edited", [False, True])
def test_pseudo_labels_are_never_reimported_as_human_boxes(project, tmp_path, is_edited):
    if is_edited:
        store_label(project, "a.jpg", Evidence((Mark((3, 3), 1),)))
    save_pseudo_label(project, "a.jpg", Detection((1, 1, 5, 5), 1, 0.7, PseudoLabelSource.POINT))
    run_export(project, tmp_path / "out", "yolo", include_unlabelled=True)
    if is_edited:
        with open(tmp_path / "out/labels/train/a.txt", "a") as label_file:
            label_file.write("1 0.5 0.5 0.2 0.2\n")
    imported_project = Store(tmp_path / "copy", create=True)
    import_path(imported_project, tmp_path / "out", ImportOptions(unlisted_is_empty=True))
    assert not any(record.label for record in get_records(imported_project).values())


def test_min_score_excludes_image_when_marked_object_would_lose_its_box(project, tmp_path):
    store_label(project, "a.jpg", Evidence((Mark((3, 3), 1),)))
    save_pseudo_label(project, "a.jpg", Detection((1, 1, 5, 5), 1, 0.2, PseudoLabelSource.POINT))
    store_label(project, "b.jpg", Evidence(tags=(Tag(1),)))
    save_pseudo_label(
        project, "b.jpg", *(Detection((1, 1, 5, 5), 1, score, PseudoLabelSource.TAG) for score in (0.9, 0.2))
    )
    report = run_export(
        project, tmp_path / "a.json", "coco", labels=LabelSelection.ALL, min_score=0.5, with_images=False
    )
    dataset = json.loads((tmp_path / "a.json").read_text())
    assert [image["file_name"] for image in dataset["images"]] == ["b.jpg"] and "scores below 0.5" in report
    assert [box["score"] for box in dataset["annotations"]] == [0.9]


def test_coco_category_ids_can_start_at_zero(labelled_project, tmp_path):
    run_export(labelled_project, tmp_path / "a.json", "coco", first_category=0, with_images=False)
    dataset = COCO(tmp_path / "a.json")
    assert list(dataset.cats) == [0, 1] and list(dataset.anns) == [1, 2, 3] and dataset.anns[1]["category_id"] == 0


@pytest.mark.parametrize("dataset_format", BOX_FORMATS)
def test_thousand_boxes_survive_round_trip(project, tmp_path, dataset_format):
    store_label(project, "a.jpg", Evidence(tuple(Mark((x, y, x + 2, y + 2), 1) for x in range(40) for y in range(25))))
    run_export(project, tmp_path / "out", dataset_format)
    imported_project = Store(tmp_path / "copy", create=True)
    import_path(imported_project, tmp_path / "out", ImportOptions())
    assert summarize_project(imported_project) == summarize_project(project)


def test_dataset_card_lists_counts_sources_time_and_quality_and_escapes_class_names(labelled_project, tmp_path):
    with labelled_project.write_transaction() as session:
        classes.rename_class(session, "dog", "=<b>|")
    run_export(labelled_project, tmp_path / "out", "csv")
    assert ",'=<b>|," in (tmp_path / "out/labels.csv").read_text()
    run_export(labelled_project, tmp_path / "yolo", "yolo")
    card = (tmp_path / "yolo/README.md").read_text()
    for expected in (
        "| All images | 2 | 1 |",
        r"| =\<b\>\| | 1 | 0 |",
        "imported from | 3 |",
        "| boxes | 1 |",
        "not been audited",
    ):
        assert expected in card


def test_dataset_card_reports_model_score(labelled_project, tmp_path):
    score = ModelScore(ap=41.0, ap_low=35.0, ap_high=47.0, ap50=70.0, validation_image_count=1, ap_by_class={1: 52.0})
    write_snapshot(labelled_project, ExportOptions(), tmp_path / "out", lambda session: score, ignore_progress)
    card = (tmp_path / "out/README.md").read_text()
    assert "mAP@[.5:.95] 41.0 (95% interval 35.0 to 47.0) and mAP@.5 70.0 on 1 validation image." in card
    assert "| cat | 1 | 1 | 52.0 |\n| dog | 1 | 0 |  |" in card
