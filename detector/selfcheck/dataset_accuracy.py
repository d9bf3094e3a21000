"""Trains a recipe on a COCO dataset for a fixed time, and measures its accuracy."""

import json
import random
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import torch

from detector.data import images
from detector.data.labels import Crowd, Evidence, Example, LabelKind, Mark
from detector.data.weak_labels import simulate_weak_label
from detector.evaluation import compute_label_iou, evaluate_detections
from detector.features.segmenter import Segmenter
from detector.features.source import PROJECTION_IMAGES, ViewSource
from detector.recipe import Recipe
from detector.selfcheck.measurement import Measurement
from detector.training.auto_size import adapt_recipe
from detector.training.lr_schedule import compute_lr_factor
from detector.training.trainer import Trainer


def read_split(dataset_directory: Path, split: str) -> list[Example]:
    """Read `dataset_directory`/`split`.json, whose image files are in `dataset_directory`/images."""
    coco = json.loads((dataset_directory / f"{split}.json").read_bytes())
    class_ids = {category["id"]: class_id for class_id, category in enumerate(coco["categories"], 1)}
    marks, crowds = defaultdict(list), defaultdict(list)
    for annotation in coco["annotations"]:
        class_id = class_ids[annotation["category_id"]]
        left, top, width, height = annotation["bbox"]
        box = left, top, left + width, top + height
        if annotation.get("iscrowd"):
            crowds[annotation["image_id"]].append(Crowd(class_id, box))
        else:
            marks[annotation["image_id"]].append(Mark(box, class_id))
    covered_ids = frozenset(class_ids.values())
    examples = []
    for image_id, image in enumerate(coco["images"], 1):
        path = dataset_directory / "images" / image["file_name"]
        digest = images.compute_digest(path)
        evidence = Evidence(tuple(marks[image["id"]]), crowds=tuple(crowds[image["id"]]))
        examples.append(Example(image_id, path, digest, image["width"], image["height"], evidence, covered_ids))
    return examples


def measure_accuracy(
    device: torch.device,
    recipe: Recipe,
    dataset_directory: Path,
    boxed_count: int | None,
    seconds: float,
    seed: int,
    cache_directory: Path,
) -> Iterator[Measurement]:
    """Train with boxes on `boxed_count` images (None for all) and simulated clicks on the rest.

    `seconds` includes feature extraction and SAM 2, but not model loading.
    """
    rng = random.Random(seed)
    examples = read_split(dataset_directory, "train")
    rng.shuffle(examples)
    boxed = examples[:boxed_count]
    clicked_ground_truth = examples[len(boxed) :]
    clicked = [
        replace(example, evidence=simulate_weak_label(example.evidence, LabelKind.POINTS, rng))
        for example in clicked_ground_truth
    ]
    segmenter = Segmenter(recipe, device, cache_directory) if recipe.segmenter else None
    recipe = adapt_recipe(recipe, boxed + clicked, segmenter)
    source = ViewSource.from_examples(recipe, device, examples[:PROJECTION_IMAGES], cache_directory)
    trainer = Trainer(source, len(examples[0].covered or ()), seed)
    trainer.update_examples(boxed + clicked)

    deadline = time.monotonic() + seconds
    while trainer.sampler.compute_views(source.extraction_batch_size.value):
        pass
    while (remaining_seconds := deadline - time.monotonic()) > 0:
        trainer.step(compute_lr_factor(remaining_seconds, seconds))

    validation_examples = read_split(dataset_directory, "val")
    if metrics := evaluate_detections(validation_examples, trainer.predictor.detect(validation_examples)):
        name = f"{recipe.name} on {dataset_directory.name}, {len(boxed)} boxed"
        schedule = f"{trainer.steps} steps of {trainer.batch_size.value} at {recipe.image_side} px"
        yield Measurement(name, metrics.ap, "mAP", note=f"mAP@.5 {metrics.ap50:.1f}; {schedule}")
    pseudo_labels = [label.kept for label in trainer.predict_pseudo_labels(clicked)]
    if iou := compute_label_iou(clicked_ground_truth, pseudo_labels):
        name = f"Pseudo-labels of {len(clicked)} clicked images"
        yield Measurement(name, iou, "IoU", note=trainer.sam_refiner.describe_status())
