"""Small label files in other tools' formats, and their parsing without a project."""

import json

from app.common.report import Report
from app.formats.base.reader import SourceDataset
from app.formats.importer.discovery import list_files
from app.formats.importer.format_detection import read_label_files


def make_voc(*boxes, name="a.jpg", size=(100, 80)):
    objects = "".join(
        "<object><name>cat</name><bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox>"
        "<part><name>paw</name></part></object>".format(*box)
        for box in boxes
    )
    size_element = "<size><width>{}</width><height>{}</height></size>".format(*size)
    return f"<annotation><filename>{name}</filename>{size_element}{objects}</annotation>"


def make_cvat(shapes, attributes='name="a.jpg" width="100" height="80"'):
    meta = "<meta><job><labels><label><name>cat</name></label><label><name>dog</name></label></labels></job></meta>"
    return f"<annotations>{meta}<image {attributes}>{shapes}</image></annotations>"


def make_label_studio(*values, image="/data/upload/3/0a1b2c3d-a.jpg", size=(100, 80)):
    results = [
        {"id": str(i), "type": next(iter(value)), "original_width": size[0], "original_height": size[1], "value": value}
        for i, value in enumerate(values)
    ]
    annotations = [{"result": results}, {"result": [], "was_cancelled": True}]
    return json.dumps([{"data": {"image": image}, "annotations": annotations}])


def make_labelme(*shapes, size=(100, 80), **extra_fields):
    shape_list = [{"label": "cat", "shape_type": kind, "points": points, "group_id": 1} for kind, points in shapes]
    file = {"shapes": shape_list, "imagePath": "..\\photos\\a.jpg", "imageWidth": size[0], "imageHeight": size[1]}
    return json.dumps(file | extra_fields)


def make_coco(name="a.jpg", **annotation):
    categories = [{"id": 0, "name": "pets", "supercategory": "none"}, {"id": 1, "name": "cat", "supercategory": "pets"}]
    annotations = [{"image_id": 0, "category_id": 1, **annotation}]
    return json.dumps({"categories": categories, "images": [{"id": 0, "file_name": name}], "annotations": annotations})


RECTANGLE = {"rectanglelabels": ["cat"], "x": 10, "y": 25, "width": 20, "height": 25}
YOLO_ROW = "0 0.2 0.375 0.2 0.25\n"
CVAT_BOX = '<box label="cat" xtl="10" ytl="20" xbr="30" ybr="40"/>'


def write_files(directory, files):
    """Write each value of `files`, which is text, bytes or JSON content."""
    for name, content in files.items():
        text = content if isinstance(content, str | bytes) else json.dumps(content)
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(text.encode() if isinstance(text, str) else text)


def read_files(directory, files, images=("a.jpg",), is_strict=False, project_class_names=()):
    """Write `files` and empty `images`, and return the parsed dataset."""
    write_files(directory, dict.fromkeys(images, "") | files)
    dataset = SourceDataset(directory, list_files(directory), is_strict, Report(), project_class_names)
    read_label_files(dataset)
    return dataset


def list_labels(dataset):
    return [label for file in dataset.label_files for label in file.labels]


def _describe_mark(file, label, mark):
    scales = (100, 80) if label.is_normalized else (1, 1)
    coordinates = (round(value * scales[index % 2], 2) for index, value in enumerate(mark.at))
    return mark.class_id and file.classes[mark.class_id - 1], *coordinates


def list_marks(dataset):
    """Return the class name and coordinates of each user's mark, in pixels of a 100×80 image."""
    return [
        _describe_mark(file, label, mark)
        for file in dataset.label_files
        for label in file.labels
        for mark in (label.evidence.marks if label.evidence else ())
    ]


def list_predictions(dataset):
    """Like `list_marks`, with each prediction's score at the end."""
    return [
        (*_describe_mark(file, label, prediction.mark), prediction.score)
        for file in dataset.label_files
        for label in file.labels
        for prediction in label.predictions
    ]


def format_report(dataset):
    return "\n".join(dataset.report.format_lines())
