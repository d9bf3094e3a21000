"""Measure how well the expected IoU ranks and predicts click boxes, and fit its default weights again."""

import argparse
import random
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from detector.box_ops import compute_iou_and_giou
from detector.data.labels import Example, LabelKind
from detector.data.quality import BAD_IOU
from detector.data.weak_labels import simulate_weak_label
from detector.device import disable_malloc_trim, select_device
from detector.features.source import PROJECTION_IMAGES, ViewSource
from detector.inference.evidence import normalize_marks
from detector.inference.quality import DEFAULT_WEIGHTS, BoxOrigin
from detector.inference.quality_signals import Signals
from detector.inference.tiled import TiledPredictor
from detector.recipe import Recipe
from detector.selfcheck.dataset_accuracy import read_split
from detector.selfcheck.measurement import Measurement, print_report
from detector.training.lr_schedule import compute_lr_factor
from detector.training.trainer import Trainer

RANKED_FRACTION = 0.2
RIDGE_PENALTY = 0.001  # on the weights of standardized signals


class Samples(NamedTuple):
    origin: BoxOrigin
    signals: Signals
    iou: Tensor


def concatenate_samples(parts: list[Samples]) -> Samples:
    signals = {name: torch.cat([part.signals[name] for part in parts]) for name in parts[0].signals}
    return Samples(parts[0].origin, signals, torch.cat([part.iou for part in parts]))


def evaluate_boxes(
    trainer: Trainer, clicked: list[Example], ground_truth: list[Example]
) -> tuple[Samples, Samples, Tensor]:
    """Return the samples of the click boxes and of the detections, and the click boxes' expected IoU."""
    click_parts, detection_parts, expected_iou = [], [], []
    predictions = TiledPredictor(trainer.teacher, trainer.source)(clicked, trainer.query_count)
    for example, truth, prediction in zip(clicked, ground_truth, predictions, strict=True):
        true_boxes = normalize_marks(truth)
        selection = trainer.selector.select_boxes(example, prediction)
        iou, _ = compute_iou_and_giou(selection.result.boxes_xyxy, true_boxes)
        click_parts.append(Samples(selection.click_origin, selection.click_signals, iou))
        expected_iou.append(selection.expected_iou)
        signals, _, iou = trainer.selector.measure_detections(example, prediction, true_boxes)
        detection_parts.append(Samples(BoxOrigin.DETECTION, signals, iou))
    return concatenate_samples(click_parts), concatenate_samples(detection_parts), torch.cat(expected_iou)


def train_and_evaluate(
    dataset: Path, cache_directory: Path, options: argparse.Namespace
) -> Iterator[tuple[Samples, Samples, Tensor]]:
    """Yield `evaluate_boxes` at the end of burn-in and at the end of training."""
    rng = random.Random(options.seed)
    examples = [example for example in read_split(dataset, "train") if example.evidence.marks]
    rng.shuffle(examples)
    boxed, ground_truth = examples[: options.boxed], examples[options.boxed :][: options.clicked]
    clicked = [
        replace(example, evidence=simulate_weak_label(example.evidence, LabelKind.POINTS, rng))
        for example in ground_truth
    ]
    recipe = Recipe(box_prompt_start_step=options.steps * 7 // 8).with_overrides(options.set)
    source = ViewSource.from_examples(recipe, select_device(), examples[:PROJECTION_IMAGES], cache_directory)
    trainer = Trainer(source, len(examples[0].covered or ()), options.seed)
    trainer.update_examples(boxed + clicked)
    while trainer.sampler.compute_views(source.extraction_batch_size.value):
        pass
    while trainer.steps < options.steps:
        trainer.step(compute_lr_factor(options.steps - trainer.steps, options.steps))
        if trainer.steps in (recipe.burn_in_steps, options.steps):
            yield evaluate_boxes(trainer, clicked, ground_truth)


def fit_weights(parts: list[Samples]) -> dict[str, float]:
    """Fit the signals of `DEFAULT_WEIGHTS` by logistic regression on the IoU. Each of `parts` has equal weight."""
    samples = concatenate_samples(parts)
    names = [name for name in DEFAULT_WEIGHTS[samples.origin] if name != "bias"]
    inputs = torch.stack([torch.ones_like(samples.iou), *(samples.signals[name] for name in names)], 1)
    sample_weights = torch.cat([torch.full_like(part.iou, 1 / len(part.iou) / len(parts)) for part in parts])
    weights = torch.zeros(inputs.shape[1], requires_grad=True)
    optimizer = torch.optim.LBFGS([weights], max_iter=500, line_search_fn="strong_wolfe")

    def compute_loss() -> Tensor:
        optimizer.zero_grad()
        loss = F.binary_cross_entropy_with_logits(inputs @ weights, samples.iou, sample_weights, reduction="sum")
        loss = loss + RIDGE_PENALTY * (weights * inputs.std(0)).square().sum()
        loss.backward()  # type: ignore[no-untyped-call]
        return loss

    optimizer.step(compute_loss)  # type: ignore[no-untyped-call]
    return {name: round(weight, 2) for name, weight in zip(["bias", *names], weights.tolist(), strict=True)}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", type=Path, nargs="+", help="directories with images/ and train.json")
    parser.add_argument("--boxed", type=int, default=15, help="images that keep their boxes")
    parser.add_argument("--clicked", type=int, default=120, help="images that get simulated clicks")
    parser.add_argument("--steps", type=int, default=800)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--set", action="append", default=[], metavar="NAME=VALUE", help="override a recipe setting")
    options = parser.parse_args()

    disable_malloc_trim()
    measurements = []
    samples_by_origin = defaultdict(list)
    for dataset in options.datasets:
        with tempfile.TemporaryDirectory() as cache_directory:
            evaluations = list(train_and_evaluate(dataset, Path(cache_directory), options))
        for clicks, detections, _ in evaluations:
            samples_by_origin[clicks.origin].append(clicks)
            samples_by_origin[detections.origin].append(detections)
        (_, _, iou), _, expected_iou = evaluations[-1]
        is_bad = iou[expected_iou.argsort()] < BAD_IOU
        bad_found = float(is_bad[: round(RANKED_FRACTION * len(iou))].sum() / is_bad.sum().clamp(min=1))
        error = abs(float((expected_iou - iou).mean()))
        measurements += [
            Measurement(f"{dataset.name}: bad boxes in the lowest fifth", bad_found, "", minimum=0.7),
            Measurement(f"{dataset.name}: error of the mean expected IoU", error, "IoU", maximum=0.03),
        ]
    for origin, parts in samples_by_origin.items():
        print(f"Fitted weights for {origin}: {fit_weights(parts)}")
    return print_report(measurements)


if __name__ == "__main__":
    sys.exit(main())
