import random
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from PIL import Image, ImageDraw

from detector.data.images import compute_digest
from detector.data.labels import Evidence, Example, LabelKind, Mark
from detector.evaluation import compute_label_iou, evaluate_detections
from detector.features.segmenter import Segmenter
from detector.features.source import ViewSource
from detector.recipe import Recipe
from detector.training.auto_size import adapt_recipe
from detector.training.trainer import Trainer
from tests.detector.conftest import SMALL_RECIPE, to_weak_example

CPU = torch.device("cpu")


def create_examples(image_side, *sizes_by_class):
    """Return one square image with a square box for each size."""
    marks = [Mark((0, 0, size, size), class_id) for class_id, sizes in enumerate(sizes_by_class, 1) for size in sizes]
    return [Example(1, Path(), "", image_side, image_side, Evidence(tuple(marks)))]


@pytest.mark.parametrize(
    ("boxed_examples", "expected_overrides"),
    [
        (create_examples(640, [60] * 9), {}),
        (create_examples(640, [400] * 9), {"pyramid": (1, 4)}),
        (create_examples(640, [20] * 9), {"image_side": 560}),
        (create_examples(640, [60] * 99, [20] * 2), {"image_side": 560}),
        (create_examples(400, [8] * 9), {}),
        (create_examples(5472, [40] * 9), {"zoom": 9}),
        (create_examples(5472, [2] * 9), {"zoom": 12}),
        ([], {}),
    ],
)
def test_recipe_adapts_to_object_size(boxed_examples, expected_overrides):
    assert adapt_recipe(Recipe(), boxed_examples, None) == Recipe(**expected_overrides)
    assert adapt_recipe(Recipe(adapts=False), boxed_examples, None) == Recipe(adapts=False)


def test_segmenter_estimates_object_size_from_clicks(examples, tmp_path):
    clicked_examples = [to_weak_example(example, LabelKind.POINTS) for example in examples[:2]]
    recipe = replace(SMALL_RECIPE, image_side=56, segmenter_side=Recipe().segmenter_side)
    zoom = adapt_recipe(recipe, clicked_examples, Segmenter(recipe, CPU, tmp_path)).zoom
    assert zoom > 1
    assert zoom == pytest.approx(adapt_recipe(recipe, examples[:2], None).zoom, rel=0.35)


def write_dot_image(directory, seed):
    """Write an image of 1,000 dots, each a third of a patch wide in the full view, and return its example."""
    rng = random.Random(seed)
    image = Image.new("RGB", (1400, 1120), "darkgreen")
    marks = []
    for cell in rng.sample(range(40 * 32), 1000):
        x, y = 35 * (cell % 40) + rng.randrange(8), 35 * (cell // 40) + rng.randrange(8)
        ImageDraw.Draw(image).ellipse((x, y, x + 25, y + 25), "yellow")
        marks.append(Mark((x, y, x + 26, y + 26), 1))
    path = directory / f"{seed}.png"
    image.save(path)
    return Example(seed, path, compute_digest(path), *image.size, Evidence(tuple(marks)), frozenset({1}))


def test_tiled_model_detects_and_pseudo_labels_1000_small_objects(tmp_path):
    training_example, validation_example = write_dot_image(tmp_path, 1), write_dot_image(tmp_path, 2)
    recipe = adapt_recipe(replace(SMALL_RECIPE, segmenter="", batch_size=4), [training_example], None)
    trainer = Trainer(ViewSource.from_examples(recipe, CPU, [training_example], tmp_path), 1, seed=0)
    trainer.update_examples([training_example])
    trainer.sampler.compute_views(40)
    for _ in range(120):
        trainer.step()
    assert evaluate_detections([validation_example], trainer.predictor.detect([validation_example])).ap50 > 90

    weak_examples = [to_weak_example(validation_example, kind) for kind in (LabelKind.POINTS, LabelKind.COUNTS)]
    for pseudo_label in trainer.predict_pseudo_labels(weak_examples):
        assert len(pseudo_label.kept) == 1000
        assert compute_label_iou([validation_example], [pseudo_label.kept]) > 0.65


def test_changing_view_size_keeps_weights(trainer):
    trainer.step()
    resized_trainer = trainer.with_recipe(replace(trainer.recipe, image_side=224, pyramid=(1, 4)))
    torch.testing.assert_close(resized_trainer.teacher.state_dict(), trainer.teacher.state_dict(), rtol=0, atol=0)
    resized_trainer.sampler.compute_views(2)
    assert resized_trainer.step().isfinite()
    assert resized_trainer.steps == 2
