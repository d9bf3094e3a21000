"""Load each export with the tools that people train with, and count the images, boxes and pixels that they get right.

The tools are installed in a throwaway environment, which borrows torch from this one. Only subprocesses import them.
"""

import argparse
import json
import os
import subprocess
import sys
import sysconfig
import tempfile
import venv
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image

from app.formats.base.items import ExportOptions, Format
from app.formats.importer.pipeline import ImportOptions, import_path
from app.project.export import write_dataset
from db.catalog import classes
from db.enums import Split
from db.labelling import validation
from db.store import Store
from detector.data import images
from detector.data.labels import BoxXYXY, Detection, Evidence, Mark, PseudoLabelSource
from detector.selfcheck.measurement import Measurement, print_report
from tests.helpers.support import get_records, save_pseudo_label, store_label

# By PyPI name.
FORMATS_BY_LOADER = {
    "pycocotools": (Format.COCO, Format.RFDETR),
    "supervision": (Format.COCO, Format.YOLO, Format.VOC, Format.RFDETR),
    "datumaro": (Format.COCO, Format.YOLO, Format.VOC),
    "datasets": (Format.HUGGINGFACE,),
    "ultralytics": (Format.YOLO,),
    "rfdetr": (Format.YOLO, Format.RFDETR),
}
CLASS_NAMES = ["traffic light", "unused", "10", "étoile"]
# The name and Pillow mode of each image.
IMAGE_MODES = {
    "a/1.jpg": "RGB",
    "b/1.jpg": "RGB",
    "b/1.png": "RGB",
    "b__1.jpg": "RGB",
    "train/images/deep/er/1.jpg": "RGB",
    "val/IMG.JPG": "RGB",
    "écran 1.v2.png": "RGB",
    "rotated.jpg": "RGB",
    "12-bit.png": "I;16",
    "float.tif": "F",
    "grey.tif": "L",
    "animated.webp": "RGB",
    "ink.png": "RGBA",
    "ink.webp": "RGBA",
    "palette.gif": "P",
    "cmyk.jpg": "CMYK",
    "bilevel.bmp": "1",
    "download.jfif": "RGB",
    "phone.avif": "RGB",
    "clicked.jpg": "RGB",
    "empty.jpg": "RGB",
}
HELD_OUT_SPLITS = {"b/1.jpg": Split.VAL, "val/IMG.JPG": Split.VAL, "ink.webp": Split.VAL, "cmyk.jpg": Split.TEST}
BOX_TOLERANCE_PIXELS = 0.01
VOC_TOLERANCE_PIXELS = 1.01  # loaders disagree about VOC's 1-based coordinates
PIXEL_TOLERANCE = 8  # of 255, in the mean of a sixteenth of the image
# No telemetry and no downloads.
OFFLINE_VARIABLES = {
    "YOLO_OFFLINE": "true",
    "YOLO_AUTOINSTALL": "false",
    "HF_HUB_OFFLINE": "1",
    "HF_DATASETS_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "NO_ALBUMENTATIONS_UPDATE": "1",
    "DO_NOT_TRACK": "1",
}


@dataclass(frozen=True)
class ExpectedImage:
    split: Split
    thumbnail: Image.Image  # of the pixels that the annotator sees
    boxes: list[tuple[str, BoxXYXY]]


# Each image has its own size, which identifies it whatever the export names it.
type ExpectedImages = dict[tuple[int, int], ExpectedImage]


def create_environment(directory: Path) -> Path:
    """Install the loaders in `directory` unless they are there, and return its interpreter."""
    python = directory / "bin" / "python"
    marker = directory / "loaders-installed"
    if not marker.exists():
        venv.create(directory, symlinks=True)
        site_packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(directory)}))
        (site_packages / "omnilabel-environment.pth").write_text(sysconfig.get_path("purelib"))
        options = ["--quiet", "--no-compile", "--no-warn-conflicts", "--only-binary", ":all:"]
        subprocess.run([python, "-m", "pip", "install", *options, *FORMATS_BY_LOADER], check=True)
        marker.touch()
    return python


def write_gradient(path: Path, mode: str, size: tuple[int, int]) -> None:
    """Write an image that is not symmetric, so that a wrong rotation changes its thumbnail."""
    y, x = np.mgrid[0 : 1 : size[1] * 1j, 0 : 1 : size[0] * 1j]
    if mode in ("I;16", "F"):
        image = Image.fromarray((800 + 3000 * x * y).astype(np.uint16 if mode == "I;16" else np.float32))
    elif mode == "RGBA":  # black ink, whose shape is only in the alpha channel
        image = Image.fromarray(np.dstack([0 * x, 0 * x, 0 * x, 255 * (x > y)]).astype(np.uint8))
    else:
        image = Image.fromarray((255 * np.dstack([x, y, x * y])).astype(np.uint8)).convert(mode)
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.stem == "rotated":
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = 6
        image.save(path, exif=exif)
    elif path.stem == "animated":
        image.save(path, save_all=True, append_images=[image.rotate(180)])
    else:
        image.save(path)


def create_project(directory: Path, held_out_splits: dict[str, Split]) -> tuple[Store, ExpectedImages]:
    for index, (name, mode) in enumerate(IMAGE_MODES.items()):
        write_gradient(directory / "photos" / name, mode, (96 + 4 * index, 64))
    store = Store(directory / "project", create=True)
    import_path(store, directory / "photos", ImportOptions(split=Split.TRAIN))
    records = get_records(store)
    with store.write_transaction() as session:
        classes.declare_classes(session, CLASS_NAMES)
        for name, split in held_out_splits.items():
            validation.hold_out_images(session, [records[name].id], is_test=split == Split.TEST)
    class_ids = range(1, len(CLASS_NAMES) + 1)
    expected_images = {}
    for index, name in enumerate(IMAGE_MODES):
        pixels = images.decode_image(directory / "photos" / name)
        marks = [Mark((0, 0, 20 + index, 30), 1), Mark((30.25, 10.5, pixels.width, pixels.height), 3 + index % 2)]
        marks = [] if name == "empty.jpg" else marks
        if name == "clicked.jpg":
            store_label(store, name, Evidence(tuple(Mark(mark.at[:2], mark.class_id) for mark in marks)), class_ids)
            detections = (Detection(mark.corners, mark.class_id or 0, 0.9, PseudoLabelSource.POINT) for mark in marks)
            save_pseudo_label(store, name, *detections)
        else:
            store_label(store, name, Evidence(tuple(marks)), class_ids)
        boxes = [(CLASS_NAMES[(mark.class_id or 0) - 1], mark.corners) for mark in marks]
        thumbnail = pixels.resize((4, 4), Image.Resampling.BOX)
        expected_images[pixels.size] = ExpectedImage(held_out_splits.get(name, Split.TRAIN), thumbnail, boxes)
    return store, expected_images


def score_result(title: str, result: dict[str, Any], expected_images: ExpectedImages, tolerance: float) -> Measurement:
    """Measure the expected images, boxes and thumbnails that a loader found, less any extra ones, in percent."""
    remaining = dict(expected_images)
    image_count = box_count = thumbnail_count = extra_count = 0
    for sample in result["samples"]:
        expected = remaining.pop(tuple(sample["size"]), None)
        if expected is None or sample["split"] not in (None, expected.split):
            extra_count += 1
            continue
        image_count += 1
        thumbnail_count += np.allclose(sample["thumbnail"], np.asarray(expected.thumbnail), 0, PIXEL_TOLERANCE)
        match_count = sum(
            any(name == found_name and np.allclose(box, found, 0, tolerance) for found_name, found in sample["boxes"])
            for name, box in expected.boxes
        )
        box_count += match_count
        extra_count += len(sample["boxes"]) - match_count
    image_total, box_total = len(expected_images), sum(len(image.boxes) for image in expected_images.values())
    note = f"images {image_count}/{image_total}, boxes {box_count}/{box_total}, pixels {thumbnail_count}/{image_total}"
    note += f", {extra_count} extra" if extra_count else ""
    correct_count = 0 if result["error"] else max(0, image_count + box_count + thumbnail_count - extra_count)
    percentage = 100 * correct_count / (2 * image_total + box_total)
    return Measurement(title, percentage, "%", minimum=100, note=f"{note} {result['error'][:200]}")


def run_probe(python: Path, loader_name: str, jobs: list[dict[str, Any]], directory: Path) -> list[dict[str, Any]]:
    """Run `loader_probe.py` on `jobs`, with the tools' caches and settings in `directory`."""
    jobs_path, results_path = directory / "jobs.json", directory / "results.json"
    jobs_path.write_text(json.dumps(jobs))
    (directory / "Ultralytics").mkdir(exist_ok=True)
    for font_name in ("Arial.ttf", "Arial.Unicode.ttf"):  # Ultralytics downloads them if they are absent
        (directory / "Ultralytics" / font_name).touch()
    variables = os.environ | OFFLINE_VARIABLES | {"YOLO_CONFIG_DIR": str(directory), "HF_HOME": str(directory / "hf")}
    command = [python, "-I", Path(__file__).with_name("loader_probe.py"), loader_name, jobs_path, results_path]
    probe = subprocess.run(command, env=variables, cwd=directory, capture_output=True, text=True)
    if "Traceback" in probe.stderr:
        print(probe.stderr, file=sys.stderr)
    probe.check_returncode()
    results: list[dict[str, Any]] = json.loads(results_path.read_text())
    return results


def measure_loaders(python: Path, directory: Path, loader_names: list[str]) -> Iterator[Measurement]:
    expected_by_variant = {}
    for variant, held_out_splits in {"with validation": HELD_OUT_SPLITS, "without validation": {}}.items():
        store, expected_by_variant[variant] = create_project(directory / variant, held_out_splits)
        for dataset_format in set().union(*FORMATS_BY_LOADER.values()):
            write_dataset(store, ExportOptions(dataset_format), directory / variant / dataset_format)
    for loader_name in loader_names:
        cases = [(name, variant) for name in FORMATS_BY_LOADER[loader_name] for variant in expected_by_variant]
        jobs = [
            {
                "root": str(directory / variant / format_name),
                "format": format_name,
                "splits": sorted({image.split for image in expected_by_variant[variant].values()}),
            }
            for format_name, variant in cases
        ]
        for (format_name, variant), result in zip(cases, run_probe(python, loader_name, jobs, directory), strict=True):
            tolerance = VOC_TOLERANCE_PIXELS if format_name == Format.VOC else BOX_TOLERANCE_PIXELS
            title = f"{loader_name} loads {format_name}, {variant}"
            yield score_result(title, result, expected_by_variant[variant], tolerance)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--environment", type=Path, help="a directory that keeps the tools between runs")
    parser.add_argument("--only", nargs="+", choices=FORMATS_BY_LOADER, help="run only these loaders")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        python = create_environment((options.environment or Path(directory, "environment")).absolute())
        return print_report(measure_loaders(python, Path(directory), options.only or list(FORMATS_BY_LOADER)))


if __name__ == "__main__":
    sys.exit(main())
