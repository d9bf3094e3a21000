"""Loads exports with other tools' dataset readers. `benchmarks.loaders` runs it in their throwaway environment.

Usage: `python loader_probe.py LOADER JOBS RESULTS`. Never import this module: it loads Ultralytics, which is AGPL.
"""

import json
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
from PIL import Image

THUMBNAIL_SIZE = (4, 4)

type Sample = dict[str, Any]


def describe_sample(
    split: str | None, pixels: Any, names: Iterable[str], boxes_xyxy: Any, size: Sequence[int] | None = None
) -> Sample:
    """`pixels` is an RGB array. Pass the original (width, height) as `size` if the loader resized it."""
    image = Image.fromarray(np.asarray(pixels).astype(np.uint8))
    corners = np.asarray(boxes_xyxy, float).reshape(-1, 4).tolist()
    return {
        "split": split,
        "size": size or image.size,
        "thumbnail": np.asarray(image.resize(THUMBNAIL_SIZE, Image.Resampling.BOX)).tolist(),
        "boxes": list(zip(names, corners, strict=True)),
    }


def convert_xywh(boxes: Iterable[Sequence[float]]) -> list[list[float]]:
    return [[x, y, x + width, y + height] for x, y, width, height in boxes]


def get_coco_paths(root: Path, format_name: str, split: str) -> tuple[Path, Path]:
    """Return the image directory and the label file of `split`."""
    if format_name == "coco":
        return root / "images", root / "annotations" / f"instances_{split}.json"
    directory = root / ("valid" if split == "val" else split)
    return directory, directory / "_annotations.coco.json"


def load_with_pycocotools(root: Path, format_name: str, splits: list[str]) -> Iterator[Sample]:
    from pycocotools.coco import COCO

    for split in splits:
        image_directory, label_path = get_coco_paths(root, format_name, split)
        coco = COCO(label_path)
        for image_id, image in coco.imgs.items():
            annotations = coco.imgToAnns[image_id]
            names = [coco.cats[annotation["category_id"]]["name"] for annotation in annotations]
            pixels = Image.open(image_directory / image["file_name"]).convert("RGB")
            yield describe_sample(split, pixels, names, convert_xywh(annotation["bbox"] for annotation in annotations))


def load_with_supervision(root: Path, format_name: str, splits: list[str]) -> Iterator[Sample]:
    from supervision import DetectionDataset

    def load_split(split: str | None) -> Any:
        if split is None:
            return DetectionDataset.from_pascal_voc(f"{root}/JPEGImages", f"{root}/Annotations")
        if format_name == "yolo":
            return DetectionDataset.from_yolo(f"{root}/images/{split}", f"{root}/labels/{split}", f"{root}/data.yaml")
        return DetectionDataset.from_coco(*map(str, get_coco_paths(root, format_name, split)))

    for split in [None] if format_name == "voc" else splits:  # it does not read VOC's image sets
        dataset = load_split(split)
        for _, bgr_pixels, detections in dataset:
            names = [dataset.classes[index] for index in detections.class_id]
            yield describe_sample(split, bgr_pixels[..., ::-1], names, detections.xyxy)


def load_with_datumaro(root: Path, format_name: str, splits: list[str]) -> Iterator[Sample]:
    import datumaro

    importer_name = "coco_instances" if format_name == "coco" else format_name
    dataset = datumaro.Dataset.import_from(str(root), importer_name)
    categories = dataset.categories()[datumaro.AnnotationType.label]
    for item in dataset:
        if item.subset in splits:  # VOC's trainval repeats the images
            boxes = [annotation for annotation in item.annotations if annotation.type == datumaro.AnnotationType.bbox]
            pixels = item.media.data
            rgb_pixels = pixels[..., ::-1] if pixels.ndim == 3 else np.dstack([pixels] * 3)
            names = [categories[box.label].name for box in boxes]
            yield describe_sample(item.subset, rgb_pixels, names, [box.points for box in boxes])


def load_with_datasets(root: Path, format_name: str, splits: list[str]) -> Iterator[Sample]:
    from datasets import load_dataset

    by_card, by_layout = load_dataset(str(root)), load_dataset("imagefolder", data_dir=str(root))
    assert by_card.num_rows == by_layout.num_rows, (by_card.num_rows, by_layout.num_rows)
    for split, rows in by_card.items():
        for row in rows:
            objects = row["objects"]
            pixels, boxes = row["image"].convert("RGB"), convert_xywh(objects["bbox"])
            yield describe_sample("val" if split == "validation" else split, pixels, objects["category_name"], boxes)


def load_with_ultralytics(root: Path, format_name: str, splits: list[str]) -> Iterator[Sample]:
    from ultralytics.data import YOLODataset
    from ultralytics.data.utils import check_det_dataset
    from ultralytics.utils import SETTINGS
    from ultralytics.utils.ops import xywhn2xyxy

    SETTINGS.update(sync=False)
    config = check_det_dataset(str(root / "data.yaml"), autodownload=False)
    for split in {*splits, "val"}:  # training always opens the validation set
        dataset = YOLODataset(config[split], data=config, augment=False, imgsz=256)
        for index, label in enumerate(dataset.labels if split in splits else ()):
            bgr_pixels, (height, width), _ = dataset.load_image(index)
            names = [config["names"][int(class_index)] for class_index in label["cls"][:, 0]]
            boxes = xywhn2xyxy(label["bboxes"], width, height)
            yield describe_sample(split, bgr_pixels[..., ::-1], names, boxes, (width, height))


def load_with_rfdetr(root: Path, format_name: str, splits: list[str]) -> Iterator[Sample]:
    from rfdetr.datasets import build_roboflow

    flags = dict.fromkeys(["square_resize_div_64", "segmentation_head", "multi_scale", "expanded_scales"], False)
    arguments = SimpleNamespace(dataset_dir=root, patch_size=16, num_windows=2, **flags)
    for split in {*splits, "val"}:  # training always opens the validation set
        dataset = build_roboflow(split, arguments, 512)
        dataset._transforms = None
        samples = [dataset[index] for index in range(len(dataset))]
        assert samples, f"the {split} split is empty"
        category_ids = sorted(dataset.coco.cats)
        for image, target in samples if split in splits else ():
            names = [dataset.coco.cats[category_ids[index]]["name"] for index in target["labels"].tolist()]
            yield describe_sample(split, image, names, target["boxes"])


LOADERS: dict[str, Callable[[Path, str, list[str]], Iterator[Sample]]] = {
    "pycocotools": load_with_pycocotools,
    "supervision": load_with_supervision,
    "datumaro": load_with_datumaro,
    "datasets": load_with_datasets,
    "ultralytics": load_with_ultralytics,
    "rfdetr": load_with_rfdetr,
}


def main(loader_name: str, jobs_path: str, results_path: str) -> None:
    """Write, for each job, the samples that the loader found and the error that stopped it."""
    results = []
    for job in json.loads(Path(jobs_path).read_text()):
        samples, error = [], ""
        try:
            for sample in LOADERS[loader_name](Path(job["root"]), job["format"], job["splits"]):
                samples.append(sample)
        except Exception as exception:
            traceback.print_exc()
            error = f"{type(exception).__name__}: {exception}"
        results.append({"samples": samples, "error": error})
    Path(results_path).write_text(json.dumps(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
