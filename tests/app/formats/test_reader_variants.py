"""The shapes and file structures that are particular to each tool."""

import base64
import json

import numpy as np
import pytest
from PIL import Image

from detector.data import images, masks
from detector.data.errors import UserError
from detector.data.labels import Origin
from tests.helpers.label_files import (
    CVAT_BOX,
    RECTANGLE,
    YOLO_ROW,
    format_report,
    list_labels,
    list_marks,
    make_coco,
    make_cvat,
    make_label_studio,
    make_labelme,
    make_voc,
    read_files,
)

CAT = ("cat", 10, 20, 30, 40)
SQUARE = np.zeros((80, 100), bool)
SQUARE[20:40, 10:30] = True
SQUARE_RLE = {"size": [80, 100], "counts": list(masks.from_bitmap(SQUARE).runs)}
VIA_RECTANGLE = {"name": "rect", "x": 10, "y": 20, "width": 20, "height": 20}
CREATE_ML_BOX = {"label": "cat", "coordinates": {"x": 20, "y": 30, "width": 20, "height": 20}}


def encode_png(pixels):
    return base64.b64encode(images.encode_image(Image.fromarray(pixels.astype(np.uint8)), "PNG")).decode()


def encode_brush(bitmap):
    """Encode as Label Studio does, with the first object pixel as a packet of literal values."""
    values = bitmap.ravel().repeat(4) * 255
    bits = f"{len(values):032b}{7:05b}" + f"{15:04b}" * 4
    for index, run in enumerate(np.split(values, np.flatnonzero(np.diff(values)) + 1)):
        if index == 1:
            bits += f"000{3:016b}" + "1" * 32
            run = run[4:]
        bits += f"100{len(run) - 1:016b}{run[0]:08b}"
    return np.packbits(list(map(int, bits))).tolist()


def make_via(shape, attributes=None):
    region = {"shape_attributes": shape, "region_attributes": {"name": "cat"} if attributes is None else attributes}
    return {"a.jpg700": {"filename": "a.jpg", "size": 700, "regions": [region]}}


def make_vector(*points, **fields):
    return {"vectorlabels": ["cat"], "vertices": [{"x": x, "y": y} for x, y in points], **fields}


def read_mask(dataset):
    (mark,) = list_labels(dataset)[0].evidence.marks
    return masks.to_bitmap(mark.mask, 100, 80)


@pytest.mark.parametrize(
    "files",
    [
        {"labels/a.txt": "0, 0.2, 0.375, 0.2, 0.25", "labels.txt": "cat"},
        {"a.txt": "0,0.2,0.375,0.2,0.25", "classes.txt": "cat"},
        {"a.txt": "0 0,2 0,375 0,2 0,25", "classes.txt": "cat"},
        {"a.txt": "0.000e+00 2.000e-01 3.750e-01 2.000e-01 2.500e-01", "classes.txt": "cat"},
        {"a.txt": YOLO_ROW * 2, "classes.txt": "cat"},
        {"a.txt": "0 .1 .25 .3 .25 .3 .5 .1 .5", "data.yaml": '{"names": ["cat"]}'},
        {"c.json": make_coco(bbox=[0, 0, 0, 0], segmentation=[10, 20, 30, 20, 20, 40])},
        {"c.json": make_coco(bbox=[10, 20, 20, 20], image_id="0")},
        {
            "c.json": make_coco(bbox=[10, 20, 20, 20]).replace(
                '[{"id": 0, "n', '[{"id": 1, "name": "cat"}, {"id": 0, "n'
            )
        },
        {
            "c.xml": make_cvat(
                f'{CVAT_BOX[:-2]} group_id="1"/><polygon label="cat" group_id="1" points="11,21;29,21;20,39"/>'
            )
        },
        {"s.json": make_label_studio(make_vector((10, 25), (30, 25), (20, 50), closed=True))},
        {"1.json": json.loads(make_label_studio(RECTANGLE))[0]},
        {"c.xml": make_cvat('<mask label="cat" rle="0, 400" left="10" top="20" width="19" height="19"/>')},
        {"labelTxt/a.txt": "1e1 20 30 20 30 40 10 40 cat 0.0"},
        {"via.json": make_via(VIA_RECTANGLE)},
        {"via.json": make_via({"name": "circle", "cx": 20, "cy": 30, "r": 10}, {"kind": {"cat": True, "dog": False}})},
        {"via.json": {"_via_img_metadata": make_via(VIA_RECTANGLE, {"Class": "cat", "name": "Tom"})}},
        {
            "via.csv": "#filename,file_size,region_shape_attributes,region_attributes\nb.jpg,1,{},{}\n"
            'a.jpg,1,"{""name"":""polygon"",""all_points_x"":[10,30,20],""all_points_y"":[20,20,40]}","{""a"":""cat""}"'
        },
        {
            "via.json": {
                "project": {"pid": "x"},
                "attribute": {"1": {"aname": "animal", "options": {"0": "cat"}}},
                "file": {"7": {"fname": "a.jpg"}},
                "view": {"3": {"fid_list": [7]}},
                "metadata": {"m": {"vid": "3", "z": [], "xy": [2, 10, 20, 20, 20], "av": {"1": "0"}}},
            }
        },
        {"a.json": [{"image": "a.jpg", "verified": False, "annotations": [CREATE_ML_BOX]}]},
        {
            "ml.json": [
                {"imagefilename": "b.jpg", "annotation": []},
                {"imagefilename": "a.jpg", "annotation": [CREATE_ML_BOX]},
            ]
        },
    ],
    ids=lambda files: next(iter(files)),
)
def test_variant_gives_the_same_box(tmp_path, files):
    assert list_marks(read_files(tmp_path, files)) == [CAT]


def test_dota_class_may_be_a_number_and_coco_placeholder_is_no_class(tmp_path):
    coco = make_coco(bbox=[1, 1, 5, 5]).replace('"name": "pets"', '"name": "_background_"')
    dataset = read_files(tmp_path, {"labelTxt/a.txt": "10 20 30 20 30 40 10 40 7 0", "c.json": coco})
    assert [file.classes for file in dataset.label_files] == [["cat"], ["7"]]


def test_polygon_that_ends_on_the_bottom_edge_is_not_a_prediction(tmp_path):
    dataset = read_files(tmp_path, {"a.txt": "0 .1 .5 .4 .5 .4 1 .1 1", "classes.txt": "cat"})
    assert list_marks(dataset) == [("cat", 10, 40, 40, 80)]


@pytest.mark.parametrize(
    "files",
    [
        {"c.json": make_coco(bbox=[20, 35, 60, 10], segmentation=[], attributes={"rotation": 90.0})},
        {"c.xml": make_cvat('<box label="cat" xtl="20" ytl="35" xbr="80" ybr="45" rotation="90"/>')},
        {
            "a.xml": make_voc((21, 36, 80, 45)).replace(
                "<part>", "<attributes><attribute><name>rotation</name><value>90</value></attribute></attributes><part>"
            )
        },
        {"via.json": make_via({"name": "ellipse", "cx": 50, "cy": 40, "rx": 30, "ry": 5, "theta": np.pi / 2})},
    ],
)
def test_rotation_is_applied(tmp_path, files):
    assert list_marks(read_files(tmp_path, files)) == [("cat", 45, 10, 55, 70)]


CVAT_HALF_MASK = '<mask label="cat" group_id="1" rle="0, 200" left="{}" top="20" width="10" height="20"/>'


@pytest.mark.parametrize(
    "files",
    [
        {"c.json": make_coco(segmentation=SQUARE_RLE)},
        {
            "c.json": make_coco(
                bbox=[10, 20, 20, 20], segmentation=SQUARE_RLE, iscrowd=1, attributes={"occluded": False}
            )
        },
        {"c.xml": make_cvat(CVAT_HALF_MASK.format(10) + CVAT_HALF_MASK.format(20))},
        {"s.json": make_label_studio({"brushlabels": ["cat"], "format": "rle", "rle": encode_brush(SQUARE)})},
        {
            "s.json": make_label_studio(
                {
                    "bitmasklabels": ["cat"],
                    "imageDataURL": "data:image/png;base64," + encode_png(SQUARE[..., None] * [0, 0, 0, 255]),
                }
            )
        },
    ],
    ids=lambda files: next(iter(files)),
)
def test_mask_gives_one_object(tmp_path, files):
    dataset = read_files(tmp_path, files)
    assert list_marks(dataset) == [CAT] and (read_mask(dataset) == SQUARE).all()


def test_coco_crowd_without_cvat_attributes_stays_a_crowd(tmp_path):
    dataset = read_files(tmp_path, {"c.json": make_coco(bbox=[10, 20, 20, 20], segmentation=SQUARE_RLE, iscrowd=1)})
    assert not list_marks(dataset) and len(list_labels(dataset)[0].evidence.crowds) == 1


def test_labelme_mask_that_overhangs_the_image_is_cropped_and_not_shifted(tmp_path):
    annotation = json.loads(make_labelme(("mask", [[-5, -3], [34, 44]])))
    annotation["shapes"][0]["mask"] = encode_png(np.pad(SQUARE, ((3, 0), (5, 0)))[:48, :40] * 255)
    assert (read_mask(read_files(tmp_path, {"a.json": annotation})) == SQUARE).all()


def test_labelme_embedded_image_is_read_on_demand(tmp_path):
    dataset = read_files(tmp_path, {"a.json": make_labelme(imageData=base64.b64encode(b"image").decode())}, images=[])
    assert list_labels(dataset)[0].read_embedded_image() == b"image"


def test_label_studio_curve_is_inside_its_box(tmp_path):
    vector = make_vector((10, 50), (30, 50))
    vector["vertices"][0] |= {"isBezier": True, "controlPoint2": {"x": 10, "y": 0}}
    vector["vertices"][1] |= {"isBezier": True, "controlPoint1": {"x": 30, "y": 0}}
    assert list_marks(read_files(tmp_path, {"s.json": make_label_studio(vector)})) == [("cat", 10, 10, 30, 40)]


def make_task(data, **result):
    return [{"data": data, "annotations": [{"result": [{"value": RECTANGLE, **result}]}]}]


@pytest.mark.parametrize(
    "tasks",
    [
        make_task({"left": "a.jpg", "right": "b.jpg"}, to_name="right"),
        make_task({"image": "a.jpg", "other": "b.jpg"}, to_name="img", source="$other"),
        make_task({"images": ["a.jpg", "b.jpg"]}, to_name="img", item_index=1),
        make_task({"image": "b.jpg", "file_name": "b.jpg"}, to_name="img"),
    ],
)
def test_label_studio_shape_is_on_the_image_that_it_names(tmp_path, tasks):
    labels = list_labels(read_files(tmp_path, {"s.json": tasks}))
    assert [label.image for label in labels if label.evidence and label.evidence.marks] == ["b.jpg"]


def test_label_studio_to_name_that_matches_no_image_is_refused(tmp_path):
    with pytest.raises(UserError, match="task 1: a shape has to_name 'second'"):
        read_files(tmp_path, {"s.json": make_task({"left": "a.jpg", "right": "b.jpg"}, to_name="second")})


def make_track(*boxes, meta=""):
    """Each of `boxes` is a frame, a left edge and further attributes."""
    box = '<box frame="{0}" xtl="{1}" ytl="20" xbr="90" ybr="40" {2}/>'
    shapes = "".join(box.format(*values) for values in boxes)
    return f'<annotations><meta>{meta}</meta><track id="0" label="cat">{shapes}</track></annotations>'


def test_cvat_track_is_interpolated_until_it_leaves(tmp_path):
    meta = "<task><frame_filter>step=5</frame_filter></task>"
    track = make_track((0, 10, ""), (10, 30, ""), (15, 30, 'outside="1"'), (30, 50, ""), meta=meta)
    dataset = read_files(tmp_path, {"video/annotations.xml": track}, ["video/images/frame_000005.PNG"])
    labels = list_labels(dataset)
    assert [label.image for label in labels] == [
        "frame_000000",
        "images/frame_000005.PNG",
        "frame_000010",
        "frame_000030",
    ]
    assert [mark[1] for mark in list_marks(dataset)] == [10, 20, 30, 50]
    assert [label.evidence.marks[0].origin for label in labels[:2]] == [Origin.DRAWN, Origin.ACCEPTED]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"c.xml": make_track((0, 1, ""), meta="<project><tasks><task/><task/></tasks></project>")}, "several tasks"),
        ({"c.xml": make_track((0, 1, ""), (10**8, 1, ""))}, "interpolated shapes"),
        ({"s.json": make_label_studio({"brushlabels": ["cat"], "rle": encode_brush(SQUARE)[:20]})}, "ends early"),
        ({"via.json": make_via(VIA_RECTANGLE, {"animal": "cat", "colour": "red"})}, "attributes animal, colour"),
        ({"via.json": make_via({"name": "rect", "x": 1})}, r"image 1 \(a\.jpg\), region 1: its rect has no y"),
    ],
)
def test_unusable_file_is_refused_with_its_cause(tmp_path, files, message):
    with pytest.raises(UserError, match=message):
        read_files(tmp_path, files)


@pytest.mark.parametrize(("class_names", "expected"), [([], "object"), (["cat"], "cat"), (["cat", "dog"], None)])
def test_via_region_without_attributes_gets_the_default_class(tmp_path, class_names, expected):
    dataset = read_files(tmp_path, {"via.json": make_via(VIA_RECTANGLE, {})}, project_class_names=class_names)
    assert list_marks(dataset) == [(expected, *CAT[1:])]
    assert ("because the file names none" in format_report(dataset)) == bool(expected)


def make_cell_counter(slice_number):
    marker = f"<Marker><MarkerX>10</MarkerX><MarkerY>20</MarkerY><MarkerZ>{slice_number}</MarkerZ></Marker>"
    types = [f"<Type>1</Type><Name>cell</Name>{marker}", f"<Type>2</Type>{marker}", "<Type>3</Type>"]
    return (
        "<CellCounter_Marker_File><Image_Properties><Image_Filename>Counter Window - a.jpg</Image_Filename>"
        f"</Image_Properties><Marker_Data>{''.join(f'<Marker_Type>{text}</Marker_Type>' for text in types)}"
        "</Marker_Data></CellCounter_Marker_File>"
    )


def test_cell_counter_markers_are_points_unless_they_are_in_a_stack(tmp_path):
    dataset = read_files(tmp_path, {"counts.xml": make_cell_counter(1)})
    assert list_marks(dataset) == [("cell", 10, 20), ("Type 2", 10, 20)] and list_labels(dataset)[0].image == "a.jpg"
    with pytest.raises(UserError, match="MarkerZ 2"):
        read_files(tmp_path, {"counts.xml": make_cell_counter(2)})
