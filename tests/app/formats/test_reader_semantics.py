"""What all readers decide alike: predictions, empty images, choices, flags, keypoints and box conventions."""

import json

import pytest

from detector.data.errors import UserError
from detector.data.labels import Crowd, Evidence, Mark, Origin, Tag
from tests.helpers.label_files import (
    CVAT_BOX,
    RECTANGLE,
    YOLO_ROW,
    format_report,
    list_labels,
    list_marks,
    list_predictions,
    make_coco,
    make_cvat,
    make_labelme,
    make_voc,
    read_files,
)

CAT = ("cat", 10, 20, 30, 40)
COCO_BOX = [10, 20, 20, 20]
CORNERS = [[10, 20], [30, 40]]
RESULT = {"id": "box", "original_width": 100, "original_height": 80, "value": RECTANGLE}
NOSE = {"id": "nose", "value": {"x": 20, "y": 30, "width": 1, "keypointlabels": ["nose"]}}
DAYTIME = {"type": "choices", "from_name": "time", "value": {"choices": ["daytime"]}}
COCO_RESULTS = [{"image_id": 0, "category_id": 1, "bbox": COCO_BOX, "score": 0.9}]


def make_yolo(text):
    return {"a.txt": text, "classes.txt": "cat"}


def make_task(*results, image="a.jpg"):
    return {"data": {"image": image}, "annotations": [{"result": list(results)}]}


def make_voc_with(fields):
    return make_voc((11, 21, 30, 40)).replace("<bndbox>", f"{fields}<bndbox>")


def make_labelme_with(*shapes, **fields):
    return {
        "imagePath": "a.jpg",
        "shapes": [{"label": "cat", "shape_type": "rectangle", "points": CORNERS} | shape for shape in shapes],
        **fields,
    }


@pytest.mark.parametrize(
    ("files", "score"),
    [
        ({"c.json": make_coco(bbox=COCO_BOX, score=0.9)}, 0.9),
        ({"c.json": make_coco(bbox=COCO_BOX, attributes={"Confidence": "90"})}, 0.9),
        ({"c.json": json.loads(make_coco()) | {"annotations": []}, "b.json": COCO_RESULTS}, 0.9),
        (make_yolo("0 .2 .375 .2 .25 .9"), 0.9),
        (make_yolo("0 .2 .375 .2 .25 .9 1"), 0.9),
        (make_yolo("0 .9 .2 .375 .2 .25"), 0.9),
        (make_yolo("0 7 .2 .375 .2 .25 .9"), 0.9),
        ({"a.txt": "0 .2 .375 .2 .25 .3", "data.yaml": "task: detect\nnames: [cat]"}, 0.3),
        (make_yolo("0 .1 .25 .3 .25 .2 .5 .9"), 0.9),
        (make_yolo("0 .1 .25 .3 .25 .2 .5 .9 17"), 0.9),
        ({"a.txt": "0 .2 .375 .2 .25 .2 .3 .8 .9", "data.yaml": "kpt_shape: [1, 3]\nnames: [cat]"}, 0.9),
        ({"runs/detect/predict2/labels/a.txt": YOLO_ROW, "classes.txt": "cat"}, None),
        ({"a.xml": make_voc_with("<confidence>0.9</confidence>")}, 0.9),
        ({"c.xml": make_cvat(CVAT_BOX.replace("<box", '<box source="auto"'))}, None),
        ({"s.json": [{"data": {"image": "a.jpg"}, "predictions": [{"result": [RESULT | {"score": 0.9}]}]}]}, 0.9),
        ({"a.json": make_labelme_with({"score": 0.9})}, 0.9),
        ({"labelTxt/a.txt": "10 20 30 20 30 40 10 40 cat 0.9"}, 0.9),
        ({"t.csv": "image,label,x1,y1,x2,y2,detection_score\na.jpg,cat,10,20,30,40,0.9"}, 0.9),
        ({"t.csv": "image,label,x1,y1,x2,y2,conf\na.jpg,cat,10,20,30,40,0.9\nb.jpg"}, 0.9),
    ],
)
def test_model_output_is_read_as_predictions_and_not_as_labels(tmp_path, files, score):
    dataset = read_files(tmp_path, files)
    assert list_predictions(dataset) == [(*CAT, score)]
    assert all(label.evidence is None for label in list_labels(dataset))


@pytest.mark.parametrize(
    ("files", "origin"),
    [
        ({"s.json": [make_task(RESULT | {"origin": "prediction", "score": 0.9})]}, Origin.ACCEPTED),
        ({"c.xml": make_cvat(CVAT_BOX.replace("<box", '<box source="semi-auto"'))}, Origin.CORRECTED),
        ({"a.json": make_labelme_with({"score": 0.9}, checked=True)}, Origin.ACCEPTED),
        ({"a.json": make_labelme_with({"score": None})}, Origin.DRAWN),
        ({"c.json": make_coco(bbox=COCO_BOX, attributes={"confidence": "high"})}, Origin.DRAWN),
        (make_yolo("0 .2 .375 .2 .25 7"), Origin.DRAWN),
        *((make_yolo(f"0 {track_id} .2 .375 .2 .25"), Origin.DRAWN) for track_id in (-1, 0, 1, 7)),
    ],
)
def test_box_that_a_user_made_or_checked_is_a_label(tmp_path, files, origin):
    dataset = read_files(tmp_path, files)
    assert list_marks(dataset) == [CAT] and list_labels(dataset)[0].evidence.marks[0].origin == origin


def test_coco_results_list_without_its_dataset_is_refused_or_named(tmp_path):
    with pytest.raises(UserError, match="results list"):
        read_files(tmp_path, {"results.json": COCO_RESULTS}, images=[])
    assert "results list" in format_report(read_files(tmp_path, {}))


def test_invalid_run_does_not_stop_the_import(tmp_path):
    dataset = read_files(tmp_path, make_yolo(YOLO_ROW) | {"runs/detect/predict/labels/a.txt": "79 .5 .5 .1 .1"})
    assert list_marks(dataset) == [CAT] and "class 79" in format_report(dataset)


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (make_yolo(""), Evidence()),
        (make_yolo("\r\n"), Evidence()),
        (make_yolo("") | {"b.txt": "0 .5 .5 .1 .1 .9"}, None),
        (make_yolo("0 .5 .5 0 0"), None),
        ({"s.json": [make_task()]}, Evidence()),
        ({"s.json": [make_task() | {"annotations": []}]}, None),
        ({"s.json": [make_task() | {"annotations": [{"result": [], "was_cancelled": True}]}]}, None),
        (
            {"s.json": [make_task(RESULT | {"value": RECTANGLE | {"rectanglelabels": []}})]},
            Evidence((Mark(CAT[1:]),)),
        ),
        ({"s.json": [make_task(DAYTIME)]}, None),
        ({"s.json": [make_task(DAYTIME), make_task(RESULT, image="b.jpg")]}, Evidence()),
        ({"a.json": make_labelme()}, Evidence()),
        ({"a.json": make_labelme(checked=False)}, None),
        ({"a.xml": make_voc()}, None),
        ({"a.xml": make_voc().replace("<annotation>", '<annotation verified="yes">')}, Evidence()),
        ({"c.xml": make_cvat("")}, None),
    ],
)
def test_image_is_confirmed_empty_only_if_its_tool_means_that(tmp_path, files, expected):
    assert list_labels(read_files(tmp_path, files, project_class_names=["cat"]))[0].evidence == expected


@pytest.mark.parametrize(
    "files",
    [
        {"s.json": [make_task(DAYTIME, RESULT)]},
        {"c.xml": make_cvat(CVAT_BOX + '<tag label="daytime"/>').replace("cat<", "daytime<").replace("dog<", "cat<")},
        {"a.json": make_labelme(("rectangle", CORNERS), flags={"daytime": True})},
    ],
)
def test_whole_image_choice_is_named_and_is_not_a_class(tmp_path, files):
    dataset = read_files(tmp_path, files)
    assert dataset.label_files[0].classes == ["cat"] and list_marks(dataset) == [CAT]
    assert not list_labels(dataset)[0].evidence.tags and "'daytime'" in format_report(dataset)


def test_choices_add_no_class_to_a_project_without_classes(tmp_path):
    dataset = read_files(tmp_path, {"s.json": [make_task(DAYTIME)]})
    assert dataset.label_files[0].classes == [] and list_labels(dataset)[0].evidence is None
    assert "'daytime'; to import it as a tag, add that class first" in format_report(dataset)


def test_tagging_task_adds_the_values_of_the_control_that_offers_project_classes(tmp_path):
    cat, dog = ({"from_name": "animal", "value": {"choices": [name]}} for name in ("cat", "dog"))
    tasks = [make_task(cat, DAYTIME), make_task(dog, image="b.jpg")]
    dataset = read_files(tmp_path, {"s.json": tasks}, project_class_names=["cat"])
    assert dataset.label_files[0].classes == ["cat", "dog"]
    assert [label.evidence.tags for label in list_labels(dataset)] == [(Tag(1),), (Tag(2),)]


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"a.xml": make_voc_with("<difficult>1</difficult><truncated>0</truncated>")}, (True, False)),
        ({"a.xml": make_voc_with("<difficult>Unspecified</difficult><truncated>True</truncated>")}, (False, True)),
        ({"c.json": make_coco(bbox=COCO_BOX, difficult=1, attributes={"truncated": True})}, (True, True)),
        (
            {"c.xml": make_cvat(CVAT_BOX.replace("/>", '><attribute name="difficult">true</attribute></box>'))},
            (True, False),
        ),
        ({"a.json": make_labelme_with({"difficult": True, "flags": {"truncated": True}})}, (True, True)),
        ({"t.csv": "image,label,left,top,right,bottom,flags\na.jpg,cat,10,20,30,40,truncated"}, (False, True)),
        ({"labelTxt/a.txt": "imagesource:x\ngsd:1\n10 20 30 20 30 40 10 40 cat 1"}, (True, False)),
    ],
)
def test_difficult_and_truncated_are_read(tmp_path, files, expected):
    dataset = read_files(tmp_path, files)
    (mark,) = list_labels(dataset)[0].evidence.marks
    assert list_marks(dataset) == [CAT] and (mark.difficult, mark.truncated) == expected


@pytest.mark.parametrize(("iscrowd", "ignore"), [(0, 1), (1, 0), (1, 1)])
def test_coco_ignore_and_iscrowd_give_a_crowd(tmp_path, iscrowd, ignore):
    dataset = read_files(tmp_path, {"c.json": make_coco(bbox=COCO_BOX, iscrowd=iscrowd, ignore=ignore)})
    assert list_labels(dataset)[0].evidence == Evidence(crowds=(Crowd(1, CAT[1:], None, bool(iscrowd), bool(ignore)),))


GROUPED_BOX = CVAT_BOX.replace("<box", '<box group_id="3"')


@pytest.mark.parametrize(
    "files",
    [
        {"a.json": make_labelme_with({"label": "nose", "shape_type": "point", "group_id": 0}, {"group_id": 0})},
        {"c.xml": make_cvat(f'<points label="dog" points="20,30" group_id="3"/>{GROUPED_BOX}')},
        {"c.xml": make_cvat(f'{GROUPED_BOX}<skeleton label="dog" group_id="3"/>')},
        {"s.json": [make_task(NOSE | {"parentID": "box"}, RESULT)]},
        {"s.json": [make_task(RESULT, NOSE, {"type": "relation", "from_id": "box", "to_id": "nose"})]},
        {"s.json": [make_task(NOSE, RESULT)]},
        {"a.json": make_labelme_with({"label": "nose", "shape_type": "point", "points": [[20, 30]]}, {})},
        {"c.json": make_coco(bbox=COCO_BOX, keypoints=[20, 30, 2])},
        make_yolo("0 .2 .375 .2 .25 .2 .3 2 0 0 0"),
        make_yolo("0 .2 .375 .2 .25 .2 .3 1"),
    ],
)
def test_keypoints_of_a_box_are_named_and_are_not_objects(tmp_path, files):
    dataset = read_files(tmp_path, files)
    assert (list_marks(dataset), dataset.label_files[0].classes) == ([CAT], ["cat"])
    assert "Skipped keypoints" in format_report(dataset) and not list_labels(dataset)[0].evidence.tags


@pytest.mark.parametrize(
    ("points", "class_names"), [([[20, 30]], ["fly"]), ([[50, 30]], []), ([[20, 30], [25, 30]], [])]
)
def test_points_are_objects_if_declared_or_outside_a_box_or_several_per_box(tmp_path, points, class_names):
    files = {"a.json": make_labelme_with({}, {"label": "fly", "shape_type": "points", "points": points})}
    dataset = read_files(tmp_path, files, project_class_names=class_names)
    assert list_marks(dataset) == [CAT, *(("fly", *point) for point in points)]


def test_fractions_apply_to_a_whole_image_box_and_to_an_overhanging_one(tmp_path):
    files = {"t.csv": "image,label,x1,y1,x2,y2\na.jpg,cat,0,0,1,1\nb.jpg,cat,0.5,0.5,1.1,0.9"}
    assert list_marks(read_files(tmp_path, files)) == [("cat", 0, 0, 100, 80), ("cat", 50, 40, 110, 72)]


@pytest.mark.parametrize(
    "files",
    [
        {"a.xml": make_voc((0.1, 0.25, 0.3, 0.5))},
        {"a.json": make_labelme(("rectangle", [[0.1, 0.25], [0.3, 0.5]]))},
    ],
)
def test_corners_in_fractions_are_scaled_and_reported(tmp_path, files):
    dataset = read_files(tmp_path, files)
    assert list_marks(dataset) == [CAT] and "fractions" in format_report(dataset)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"c.json": make_coco(bbox=[0.1, 0.25, 0.2, 0.25])}, r"c\.json, images\.0 .*fractions"),
        ({"c.json": make_coco(bbox=[60, 50, 80, 70]).replace('"a.jpg"', '"a.jpg", "width": 100')}, "end with a corner"),
        ({"a.xml": make_voc((5, 5, 20, 20), (61, 51, 20, 10))}, r"object 2: xmax 20 is less than xmin 61"),
        ({"c.json": make_coco(bbox=[10, 20, 30, 40], area=400)}, "contradicts its area"),
        ({"c.json": make_coco(bbox=[10, 20, 30, 40], segmentation=[[10, 20, 30, 20, 30, 40]])}, "its polygon"),
        (make_yolo("0 .2 .375 .2 .25 .2 .3 .98 .15 .4 .7 .22 .33 .9"), "kpt_shape"),
        (make_yolo("0 .5 .5 .2 .2 .45 .5 .55 .45\n0 .5 .5 .2 .2 .5 .5 .65 .5"), "kpt_shape"),
        (make_yolo("0 .5 .5 .5 .6 .3 .3 .7 .7 .7 .3 .3 .7 .5 .95"), "kpt_shape"),
        (make_yolo("0 .5 .5 .2 .2 .45 .5 -1 -1 .55 .45"), "kpt_shape"),
        (make_yolo("0 .5 .5 .2 .2 .45 .5 .55 .45") | {"val/a.txt": "0 .5 .5 .2 .2 .9 .9 .1 .9"}, "kpt_shape"),
        (make_yolo("0 .2 .375 .2 .25 .3"), r"a\.txt: .*`class confidence x y w h`.*task: detect"),
        (make_yolo("0 .1 .1 .5 .5\n0 .2 .1 .9 .6"), "start with a corner"),
        (make_yolo("0 .5 .5 .2 .2 .45 .5 .55 .45 0 0"), "kpt_shape"),
        ({"a.txt": "0 .5 .5 .2 .2 .5 .5", "data.yaml": "kpt_shape: [3, 2]\nnames: [cat]"}, "kpt_shape needs 10"),
        ({"a.txt": YOLO_ROW + "1 .5 .5 .1 .1", "classes.txt": "A\na"}, "'A' and 'a' differ only in letter case"),
        ({"c.json": make_coco(bbox=COCO_BOX).replace('"cat"', '" "')}, r"c\.json: categories\.1 .*empty name"),
    ],
)
def test_ambiguous_file_is_refused_with_its_cause(tmp_path, files, message):
    with pytest.raises(UserError, match=message):
        read_files(tmp_path, files)


def test_task_declares_that_ambiguous_rows_are_polygons(tmp_path):
    files = {"a.txt": "0 .5 .5 .6 .5 .55 .6", "data.yaml": "task: segment\nnames: [cat]"}
    assert list_marks(read_files(tmp_path, files)) == [("cat", 50, 40, 60, 48)]


def test_pose_run_without_kpt_shape_is_skipped_and_named(tmp_path):
    dataset = read_files(tmp_path, make_yolo(YOLO_ROW) | {"runs/pose/predict/labels/a.txt": "0 .5 .5 .2 .2 .4 .5"})
    assert not list_predictions(dataset) and "kpt_shape" in format_report(dataset)


def test_rare_reversed_box_or_slight_overhang_is_not_another_convention(tmp_path):
    table = "image,label,x1,y1,x2,y2\n" + "a.jpg,cat,10,20,30,40\n" * 100 + "a.jpg,cat,30,20,10,40"
    coco = make_coco(bbox=[10, 10, 94, 60]).replace('"a.jpg"', '"a.jpg", "width": 100')
    assert list_marks(read_files(tmp_path, {"t.csv": table, "c.json": coco})) == [
        ("cat", 10, 10, 104, 70),
        *[CAT] * 101,
    ]


def test_reversed_corners_are_swapped_if_they_cannot_be_sizes(tmp_path):
    dataset = read_files(tmp_path, {"a.xml": make_voc((90, 70, 61, 51))})
    assert list_marks(dataset) == [("cat", 60, 50, 90, 70)] and "Swapped" in format_report(dataset)
