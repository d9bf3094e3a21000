"""Trains on synthetic images with a few boxes and many simulated clicks, and measures speed and accuracy."""

import random
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import torch

from detector.data import images, synthetic
from detector.data.labels import Evidence, Example, LabelKind
from detector.data.weak_labels import simulate_weak_label
from detector.evaluation import evaluate_detections
from detector.features.source import ViewSource
from detector.recipe import Recipe
from detector.selfcheck.measurement import Measurement
from detector.training.lr_schedule import compute_lr_factor
from detector.training.trainer import Trainer

BOXED_COUNT = 10
CLICKED_COUNT = 100
VALIDATION_COUNT = 20
MIN_MAP = 50
MIN_IMAGES_PER_SECOND = 100


def _generate_examples(directory: Path) -> Iterator[Example]:
    for seed in range(BOXED_COUNT + CLICKED_COUNT + VALIDATION_COUNT):
        image, marks = synthetic.generate_scene(seed)
        path = directory / f"{seed}.jpg"
        image.save(path)
        yield Example(seed + 1, path, images.compute_digest(path), *image.size, Evidence(marks), synthetic.CLASS_IDS)


def measure_training(device: torch.device, recipe: Recipe, seconds: float, directory: Path) -> Iterator[Measurement]:
    """Train for `seconds` without SAM 2. The images and the feature cache are written to `directory`."""
    rng = random.Random(0)
    examples = list(_generate_examples(directory))
    clicked = [
        replace(example, evidence=simulate_weak_label(example.evidence, LabelKind.POINTS, rng))
        for example in examples[BOXED_COUNT:-VALIDATION_COUNT]
    ]
    recipe = replace(recipe, boxed_views=8 * BOXED_COUNT, segmenter="")
    source = ViewSource.from_examples(recipe, device, examples[:4], directory / "cache")
    trainer = Trainer(source, len(synthetic.CLASSES), seed=0)
    trainer.update_examples(examples[:BOXED_COUNT] + clicked)
    while trainer.sampler.compute_views(source.extraction_batch_size.value):
        pass
    yield Measurement("Feature extraction", 1 / source.seconds_per_view, "views/s")

    start_step, start_time = 0, time.monotonic()
    deadline = start_time + seconds
    while (remaining_seconds := deadline - time.monotonic()) > 0:
        loss = trainer.step(compute_lr_factor(remaining_seconds, seconds))
        if trainer.steps == recipe.burn_in_steps:  # time the steps that include the teacher and the filter
            start_step, start_time = trainer.steps, time.monotonic()
    note = f"{trainer.steps} steps, last loss {loss.item():.2f}"
    speed = (trainer.steps - start_step) * trainer.batch_size.value / (time.monotonic() - start_time)
    yield Measurement("Training from cached features", speed, "images/s", minimum=MIN_IMAGES_PER_SECOND, note=note)

    validation_examples = examples[-VALIDATION_COUNT:]
    metrics = evaluate_detections(validation_examples, trainer.predictor.detect(validation_examples))
    yield Measurement("mAP@[.5:.95] on synthetic images", metrics.ap if metrics else 0, "mAP", minimum=MIN_MAP)
