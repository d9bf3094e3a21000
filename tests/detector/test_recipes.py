"""Tiny versions of the built-in recipes train, predict and survive a checkpoint round trip."""

from dataclasses import replace

import pytest
import torch

from detector import checkpoint
from detector.data.labels import Evidence, Example, Mark, Tag
from detector.device import select_device
from detector.features.source import ViewSource
from detector.inference.evidence import EvidenceTensors
from detector.inference.filter import Candidates, filter_candidates
from detector.inference.heatmap import inspect_model
from detector.recipe import Recipe, get_recipe
from detector.training.trainer import Trainer

DEVICE = select_device()


def create_tiny_recipe(name):
    recipe = replace(get_recipe(name), image_side=56, batch_size=2, burn_in_steps=12, segmenter="", augments=False)
    if recipe.capabilities.is_pretrained:
        return recipe
    recipe = replace(recipe, width=32, heads=2, layers=1, queries=12, learning_rate=3e-3, positive_queries=4)
    if recipe.capabilities.uses_dinov2:
        return recipe
    rcnn_samples = min(recipe.rcnn_samples, 16)
    return replace(recipe, backbone="timm/resnet18.a1_in1k", encoder_layers=1, rcnn_samples=rcnn_samples)


@pytest.mark.parametrize(
    ("name", "has_deformable_attention"),
    [
        ("omni-detr", True),
        ("co-detr+gaussian", True),
        ("anchor-detr", False),
        ("detr+gaussian", False),
        ("large", True),
    ],
)
def test_recipe_trains_on_all_label_kinds_and_reloads(name, has_deformable_attention, mixture, tmp_path):
    trainer = Trainer(ViewSource.from_examples(create_tiny_recipe(name), DEVICE, mixture[:2], tmp_path), 3, seed=0)
    trainer.update_examples(mixture[:1])
    losses = [trainer.step().item() for _ in range(12)]
    assert min(losses[-3:]) < losses[0]

    weak_examples = [mixture[8], mixture[18], mixture[20]]  # clicks, counts and tags
    trainer.update_examples([*weak_examples, mixture[22], mixture[23]])  # also a draft and an unlabelled image
    trainer.recipe = trainer.sampler.recipe = replace(trainer.recipe, augments=True)
    assert all(trainer.step().isfinite() for _ in range(2))
    for example, pseudo_label in zip(weak_examples, trainer.predict_pseudo_labels(weak_examples), strict=True):
        assert {box.class_id for box in pseudo_label.kept} == example.evidence.class_ids

    checkpoint.save_checkpoint(trainer, tmp_path / "a.pt", {})
    loaded_trainer, _ = checkpoint.load_trainer(tmp_path / "a.pt", DEVICE, tmp_path, None)
    (detections,) = trainer.predictor.detect(mixture[:1])
    assert loaded_trainer.steps == 14
    assert loaded_trainer.predictor.detect(mixture[:1]) == [detections]

    inspection = inspect_model(trainer.predictor, mixture[0], detections[0].corners)
    assert (inspection.iob_iof_curve[0], inspection.iob_iof_curve[-1]) == ((1, 1), (0, 0))
    assert bool(inspection.sigmas) == trainer.recipe.gaussian
    assert bool(inspection.points) == has_deformable_attention


def test_threshold_filter_keeps_only_confident_boxes_while_unified_filter_meets_count(tmp_path):
    counted_example = Example(1, tmp_path, "", 10, 10, Evidence(tags=(Tag(1, 2),)), frozenset({1}))
    boxes_xyxy = torch.tensor([[0, 0, 0.4, 0.4], [0.5, 0.5, 1, 1]])
    candidates = Candidates(torch.tensor([[0.9], [0.2]]), boxes_xyxy, torch.ones(2))
    count_evidence = EvidenceTensors.from_example(counted_example, 1)
    for filter_name, expected_count in (("unified", 2), ("threshold", 1)):
        selection = filter_candidates(count_evidence, candidates, candidates[:0], Recipe(filter=filter_name))
        assert len(selection.boxes_xyxy) == expected_count

    clicked_example = replace(counted_example, evidence=Evidence((Mark((7, 7), 1),)))
    click_evidence = EvidenceTensors.from_example(clicked_example, 1)
    selection = filter_candidates(click_evidence, candidates, candidates[1:], Recipe(filter="threshold"))
    assert selection.matched.tolist() == [-1]
