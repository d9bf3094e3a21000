"""Check that every recipe learns, and compare the published detectors and SAM 2's masks with their references."""

import argparse
import multiprocessing
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import torch
import transformers

from app.formats.importer.pipeline import ImportOptions, import_path
from benchmarks.metrics import measure_durations, read_peak_megabytes
from db.catalog import classes
from db.catalog.images import iterate_records
from db.enums import Split
from db.store import Store
from detector.data import images, masks
from detector.data.labels import Detection, Example
from detector.device import disable_malloc_trim, select_device
from detector.evaluation import evaluate_detections
from detector.features.source import ViewSource
from detector.inference.mask_predictor import MaskPredictor
from detector.model.attention import row_column_attention
from detector.recipe import RECIPES, Recipe
from detector.selfcheck.measurement import Measurement, print_report
from detector.training.trainer import Trainer

OVERFIT_IMAGE_SIDE = 168
OVERFIT_TARGET_AP50 = 90
MAX_OVERFIT_STEPS = 1500
EVALUATION_INTERVAL_STEPS = 25
COMPARISON_IMAGE_SIDE = 448
TIMED_STEP_COUNT = 31 if torch.cuda.is_available() else 3


@dataclass(frozen=True)
class Inputs:
    """The dataset and options that every part of the benchmark receives."""

    examples: list[Example]
    validation_examples: list[Example]  # a subset of `examples`
    class_names: dict[int, str]
    cache_directory: Path
    recipe_names: list[str]


def create_trainer(recipe: Recipe, inputs: Inputs, examples: list[Example]) -> Trainer:
    """Return a trainer on `examples` whose views are all computed."""
    disable_malloc_trim()
    source = ViewSource.from_examples(recipe, select_device(), examples, inputs.cache_directory)
    trainer = Trainer(source, len(inputs.class_names), seed=0)
    trainer.set_class_names(inputs.class_names)
    trainer.update_examples(examples)
    while trainer.sampler.compute_views(4):
        pass
    return trainer


def select_easy_examples(inputs: Inputs) -> list[Example]:
    """Return the first two examples that have 2 to 4 boxes, each covering more than 2% of the image."""

    def is_easy(example: Example) -> bool:
        boxes = [mark.at for mark in example.evidence.marks]
        areas = [(right - left) * (bottom - top) for left, top, right, bottom in boxes]
        return 2 <= len(areas) <= 4 and min(areas) > 0.02 * example.width * example.height

    return list(filter(is_easy, inputs.examples))[:2]


def run_in_subprocess(function: Callable[..., Measurement], *arguments: object) -> Measurement:
    """Call `function` in a new process, so that the peak memory is that call's alone."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def measure_step_seconds(step: Callable[[], object]) -> float:
    """Return the median duration of `step`, after one warm-up call."""
    return statistics.median(measure_durations(step, 1 + TIMED_STEP_COUNT)[1:])


def measure_overfitting(inputs: Inputs) -> Iterator[Measurement]:
    """Overfit each recipe to two small images, at full width and depth and without augmentation."""
    examples = select_easy_examples(inputs)
    # Without class names, the pretrained DETR cannot reuse its COCO classifier.
    unnamed_inputs = replace(inputs, class_names=dict.fromkeys(inputs.class_names, ""))
    for name in inputs.recipe_names:
        recipe = replace(
            RECIPES[name],
            image_side=OVERFIT_IMAGE_SIDE,
            batch_size=2,
            augments=False,
            boxed_views=2,
            segmenter="",
            rcnn_samples=min(RECIPES[name].rcnn_samples, 64),
            positive_queries=min(RECIPES[name].positive_queries, 32),
        )
        trainer = create_trainer(recipe, unnamed_inputs, examples)
        ap50 = 0.0
        start = time.monotonic()
        while ap50 < OVERFIT_TARGET_AP50 and trainer.steps < MAX_OVERFIT_STEPS:
            for _ in range(EVALUATION_INTERVAL_STEPS):
                trainer.step()
            accuracy = evaluate_detections(examples, trainer.predictor.detect(examples))
            ap50 = accuracy.ap50 if accuracy else 0
            print(f"{name}, step {trainer.steps}: mAP@.5 {ap50:.0f}", file=sys.stderr, flush=True)
        note = f"{trainer.steps} steps, {time.monotonic() - start:.0f} s"
        yield Measurement(f"{name} overfits two images", ap50, "mAP@.5", minimum=OVERFIT_TARGET_AP50, note=note)


def _measure_recipe_throughput(name: str, inputs: Inputs) -> Measurement:
    recipe = replace(RECIPES[name], segmenter="", boxed_views=2)
    seconds = measure_step_seconds(create_trainer(recipe, inputs, select_easy_examples(inputs)).step)
    note = f"peak {read_peak_megabytes():,.0f} MB"
    if torch.cuda.is_available():
        note += f", and {torch.cuda.max_memory_reserved() >> 20:,} MB on the GPU"
    return Measurement(f"{name} training throughput", recipe.batch_size / seconds, "images/s", note=note)


def measure_throughput(inputs: Inputs) -> Iterator[Measurement]:
    for name in inputs.recipe_names:
        yield run_in_subprocess(_measure_recipe_throughput, name, inputs)


def compare_step_with_transformers(inputs: Inputs) -> Iterator[Measurement]:
    """Time a training step of `omni-detr` and of transformers' Deformable DETR.

    `omni-detr` is timed with augmentation and the EMA update. The reference gets the faster of float32 and autocast.
    """
    side = COMPARISON_IMAGE_SIDE
    recipe = replace(RECIPES["omni-detr"], image_side=side, keeps_aspect=False)
    examples = select_easy_examples(inputs)
    seconds = measure_step_seconds(create_trainer(recipe, inputs, examples).step)

    config = transformers.DeformableDetrConfig(num_labels=len(inputs.class_names), auxiliary_loss=True, dropout=0.0)
    model = transformers.DeformableDetrForObjectDetection(config).train()
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    pixels = torch.randn(2, 3, side, side)
    labels = [{"class_labels": torch.arange(3), "boxes": 0.2 + torch.rand(3, 4) / 2} for _ in examples]

    def run_reference_step(uses_autocast: bool) -> None:
        optimizer.zero_grad()
        with torch.autocast("cpu", enabled=uses_autocast):
            loss = model(pixel_values=pixels, labels=labels).loss
        loss.backward()
        optimizer.step()

    reference_seconds = min(
        measure_step_seconds(partial(run_reference_step, uses_autocast)) for uses_autocast in (False, True)
    )
    note = f"{seconds:.2f} s and {reference_seconds:.2f} s"
    yield Measurement("omni-detr's speed-up over transformers", reference_seconds / seconds, "×", minimum=2, note=note)


def compare_pretrained_detr(inputs: Inputs) -> Iterator[Measurement]:
    """Compare the mAP of the `detr` recipe before any training with that of transformers' pipeline."""
    examples = inputs.validation_examples
    class_ids = {name: class_id for class_id, name in inputs.class_names.items()}
    recipe_detections = create_trainer(RECIPES["detr"], inputs, examples[:1]).predictor.detect(examples)
    pipeline = transformers.pipeline("object-detection", RECIPES["detr"].backbone, device=select_device())
    pipeline._get_bounding_box = torch.Tensor.tolist  # the default truncates each coordinate to an integer
    pipeline_outputs = [pipeline(images.decode_image(example.path), threshold=0) for example in examples]

    def convert_outputs(coordinate_type: type) -> list[list[Detection]]:
        return [
            [
                Detection(tuple(map(coordinate_type, row["box"])), class_ids.get(row["label"], 0), row["score"])
                for row in rows
            ]
            for rows in pipeline_outputs
        ]

    def compute_map(detections: list[list[Detection]]) -> float:
        accuracy = evaluate_detections(examples, detections)
        return accuracy.ap if accuracy else 0

    recipe_ap = compute_map(recipe_detections)
    pipeline_ap = compute_map(convert_outputs(float))
    note = f"{recipe_ap:.2f} and {pipeline_ap:.2f}"
    yield Measurement("detr against the pipeline", abs(recipe_ap - pipeline_ap), "mAP", maximum=0.5, note=note)
    yield Measurement("The pipeline with integer coordinates", compute_map(convert_outputs(int)), "mAP")


def _measure_attention_layer(is_row_column: bool) -> Measurement:
    """Measure one encoder layer's attention, forward and backward, at stride 16 on 800×1,333 pixels."""
    height, width = 50, 84
    values = torch.randn(1, 8, height, width, 32, requires_grad=True)
    tokens = values.flatten(2, 3)
    baseline_megabytes = read_peak_megabytes()
    if is_row_column:
        row_column_attention(tokens, tokens, values.mean(2), values.mean(3), values).sum().backward()
    else:
        ((tokens @ tokens.mT).softmax(-1) @ tokens).sum().backward()
    name = f"Peak memory of {'row-column' if is_row_column else 'full'} attention"
    return Measurement(name, read_peak_megabytes() - baseline_megabytes, "MB")


def measure_attention_memory(_: Inputs) -> Iterator[Measurement]:
    for is_row_column in (True, False):
        yield run_in_subprocess(_measure_attention_layer, is_row_column)


def measure_mask_iou(inputs: Inputs) -> Iterator[Measurement]:
    """Prompt SAM 2 with each ground-truth box, and compare its mask with the ground-truth mask."""
    predictor = MaskPredictor(select_device(), inputs.cache_directory)
    ious = []
    for example in inputs.examples:
        size = example.width, example.height
        for mark in example.evidence.marks:
            if not mark.mask:
                continue
            mask = predictor.predict_mask(example, replace(mark, mask=None))
            predicted = masks.to_bitmap(mask, *size) if mask else masks.create_bitmap(*size)
            expected = masks.to_bitmap(mark.mask, *size)
            ious.append((expected & predicted).sum() / max(1, (expected | predicted).sum()))
    note = f"{len(ious)} objects"
    yield Measurement("Masks from ground-truth boxes", statistics.mean(ious), "IoU", minimum=0.75, note=note)


PARTS = {
    "overfit": measure_overfitting,
    "throughput": measure_throughput,
    "transformers": compare_step_with_transformers,
    "pretrained": compare_pretrained_detr,
    "attention": measure_attention_memory,
    "masks": measure_mask_iou,
}


def import_dataset(dataset: Path, project: Path, recipe_names: list[str]) -> Inputs:
    store = Store(project, create=True)
    for split in (Split.TRAIN, Split.VAL):
        import_path(store, dataset / f"{split}.json", ImportOptions(dataset / "images", split, True))
    with store.read_transaction() as session:
        records = list(iterate_records(session))
        class_names = classes.get_names(session)
    examples = [record.to_example(store.directory) for record in records]
    validation_examples = [record.to_example(store.directory) for record in records if record.is_validation]
    return Inputs(examples, validation_examples, class_names, store.cache, recipe_names)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path, help="a subset of COCO, with images/, train.json and val.json")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS), help="the parts to run")
    parser.add_argument("--recipes", nargs="+", choices=RECIPES, default=list(RECIPES), help="the recipes to train")
    options = parser.parse_args()
    measurements = []
    with tempfile.TemporaryDirectory() as directory:
        inputs = import_dataset(options.dataset, Path(directory), options.recipes)
        for part in options.only:
            for measurement in PARTS[part](inputs):
                print(measurement, file=sys.stderr, flush=True)
                measurements.append(measurement)
    return print_report(measurements)


if __name__ == "__main__":
    sys.exit(main())
