"""Time a large import and the exports. With --model, also compare the ONNX export with `omnilabel predict`."""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime

from app.formats.importer import discovery
from benchmarks.metrics import measure_median_seconds
from db.labelling import validation
from db.store import Store
from detector import checkpoint
from detector.data import images, synthetic
from detector.data.labels import Detection
from detector.device import select_device
from detector.evaluation import evaluate_detections
from detector.selfcheck.measurement import Measurement, print_report
from tests.helpers.support import OMNILABEL, App, insert_jpeg_comment, write_coco

PHOTO_COUNT = 10_000
BOXED_IMAGE_COUNT = 5_000
BOXES_PER_IMAGE = 10

type ImageSizes = dict[str, tuple[int, int]]


def time_command(*arguments: object) -> float:
    """Run `omnilabel` with `arguments`, and return the elapsed seconds."""
    command = [OMNILABEL, *map(str, arguments)]
    return measure_median_seconds(partial(subprocess.run, command, check=True, capture_output=True))


def write_photos(directory: Path, source_directory: Path | None) -> ImageSizes:
    """Write PHOTO_COUNT files with distinct digests, from the JPEGs in `source_directory` or from synthetic images."""
    source_paths = discovery.list_images(source_directory) if source_directory else []
    jpeg_paths = [path for path in source_paths if path.suffix.lower() == ".jpg"][:200]
    if jpeg_paths:
        templates = [(path.read_bytes(), images.decode_image(path).size) for path in jpeg_paths]
    else:
        templates = [(images.encode_image(synthetic.generate_scene(seed)[0]), synthetic.SIZE) for seed in range(20)]
    directory.mkdir()
    sizes = {}
    for index in range(PHOTO_COUNT):
        name = f"{index}.jpg"
        content, sizes[name] = templates[index % len(templates)]
        (directory / name).write_bytes(insert_jpeg_comment(content, index.to_bytes(4)))
    return sizes


def write_random_boxes(path: Path, sizes: ImageSizes) -> Path:
    """Write a COCO file with random boxes on the first BOXED_IMAGE_COUNT images."""
    rng = random.Random(0)

    def sample_box(width: int, height: int) -> tuple[int, list[float]]:
        return rng.randint(1, 2), [round(rng.uniform(0.05, 0.45) * side, 2) for side in (width, height) * 2]

    boxed_sizes = list(sizes.items())[:BOXED_IMAGE_COUNT]
    return write_coco(path, {name: [sample_box(*size) for _ in range(BOXES_PER_IMAGE)] for name, size in boxed_sizes})


def measure_page_import(app: App, photo_directory: Path) -> Iterator[Measurement]:
    """Import `photo_directory` through the Project tab's handler."""
    app.get("overview")
    handler_index = app.find_handler_index("import_directory")
    # Opening the Project tab starts the job process, which is ready by the time that the user has typed a path.
    app.call_handler("start_job_process")
    time.sleep(2)

    start = time.perf_counter()
    session_hash = app.enqueue_handler(handler_index, str(photo_directory), False, False, False)
    while not app.http.post("api/queue", json={"count": 1, "held": []}).raise_for_status().json():
        time.sleep(0.05)
    yield Measurement("Import start to first task", time.perf_counter() - start, "s", maximum=1)
    events = app.read_events(session_hash)
    assert f"Added {PHOTO_COUNT:,} images" in events, events[-1000:]
    yield Measurement(f"Import of {PHOTO_COUNT:,} photos, from the page", time.perf_counter() - start, "s", maximum=20)


def measure_datasets(directory: Path, source_directory: Path | None) -> Iterator[Measurement]:
    project = directory / "project"
    photo_directory = directory / "photos"
    sizes = write_photos(photo_directory, source_directory)
    box_count = BOXED_IMAGE_COUNT * BOXES_PER_IMAGE
    time_command("import", project, write_coco(directory / "classes.json", {}))
    with App(project, "--no-worker") as app:
        yield from measure_page_import(app, photo_directory)
        seconds = time_command("import", directory / "second-project", photo_directory)
        yield Measurement(f"Import of {PHOTO_COUNT:,} photos, by command", seconds, "s", maximum=20)
        seconds = time_command("import", project, write_random_boxes(directory / "boxes.json", sizes))
        yield Measurement(f"Import of {box_count:,} boxes", seconds, "s")
        seconds = measure_median_seconds(lambda: app.http.get("api/export?suffix=json").raise_for_status(), repeats=5)
        yield Measurement(f"COCO export of {box_count:,} boxes, from the running app", seconds, "s", maximum=1.5)
    for format_name in ("coco", "yolo", "voc", "csv"):
        archive = directory / f"{format_name}.zip"
        title = f"{format_name.upper()} zip with {BOXED_IMAGE_COUNT:,} images"
        yield Measurement(f"{title}, export", time_command("export", project, archive, "--format", format_name), "s")
        yield Measurement(f"{title}, import", time_command("import", directory / format_name, archive), "s")


def measure_onnx(project: Path, directory: Path) -> Iterator[Measurement]:
    model_path = directory / "model.onnx"
    yield Measurement("ONNX export", time_command("export-model", project, model_path), "s")
    store = Store(project)
    with store.read_transaction() as session:
        examples = [record.to_example(store.directory) for record in validation.get_evaluation_records(session)]

    runtime = onnxruntime.InferenceSession(model_path)
    assert json.loads(runtime.get_modelmeta().custom_metadata_map["class_names"])
    onnx_detections = []
    start = time.perf_counter()
    for example in examples:
        outputs = runtime.run(None, {"image": np.asarray(images.decode_image(example.path))})
        rows = zip(*(output.tolist() for output in outputs), strict=True)
        onnx_detections.append([Detection(tuple(box), class_index + 1, score) for box, score, class_index in rows])
    yield Measurement("onnxruntime, per image", (time.perf_counter() - start) / len(examples), "s")

    predictor = checkpoint.load_predictor(store.latest_model, select_device(), store.cache, False)
    onnx_accuracy = evaluate_detections(examples, onnx_detections)
    torch_accuracy = evaluate_detections(examples, predictor.detect(examples))
    assert onnx_accuracy and torch_accuracy
    difference = abs(onnx_accuracy.ap - torch_accuracy.ap)
    note = f"{onnx_accuracy.ap:.2f} and {torch_accuracy.ap:.2f}"
    yield Measurement("ONNX against predict, difference", difference, "mAP", maximum=0.2, note=note)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=Path, help="a directory of JPEG photos to use instead of synthetic images")
    parser.add_argument("--model", type=Path, help="a trained project with a validation set")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        measurements = list(measure_datasets(Path(directory), options.images))
        if options.model:
            measurements += measure_onnx(options.model, Path(directory))
    return print_report(measurements)


if __name__ == "__main__":
    sys.exit(main())
