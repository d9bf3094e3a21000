import copy
from dataclasses import replace
from unittest.mock import Mock

import pytest
import torch

from detector.box_ops import box_cxcywh_to_xyxy, compute_iou_and_giou
from detector.data.labels import LabelKind
from detector.evaluation import compute_label_iou
from detector.features.segmenter import masks_to_boxes
from detector.inference.click_prior import ClickPrior
from detector.inference.evidence import EvidenceTensors, normalize_marks
from detector.inference.filter import Candidates
from detector.inference.sam_refiner import SamCalibration
from detector.training.trainer import Trainer
from tests.detector.conftest import compute_all_views, to_weak_example


def create_boxes(noise=0.0, scale=1.0, seed=0, count=60):
    """Return `count` noisy copies of a centred box. The defaults give the ground truth."""
    jitter = noise * torch.randn(count, 4, generator=torch.Generator().manual_seed(seed))
    return box_cxcywh_to_xyxy(torch.tensor([0.5, 0.5, 0.2 * scale, 0.2 * scale]) + jitter)


def create_sam_candidates(boxes):
    """Return three candidates of equal score per box: a part of the object, the box, and most of the image."""
    count = len(boxes)
    candidate_boxes = torch.stack([create_boxes(scale=0.3, count=count), boxes, create_boxes(scale=4, count=count)], 1)
    return torch.cat([candidate_boxes, torch.ones(count, 3, 1)], -1)


def compute_mean_iou(boxes, true_boxes):
    return compute_iou_and_giou(boxes, true_boxes)[0].mean()


TRUE_BOXES = create_boxes()
PRECISE_BOXES = create_boxes(noise=0.001, seed=1)
NOISY_BOXES = create_boxes(noise=0.02, seed=2)


def test_blend_weight_is_high_when_sam_is_more_accurate():
    calibration = SamCalibration(blend_weight=0).select_blend_weight(
        TRUE_BOXES, query_boxes=NOISY_BOXES, sam_candidates=create_sam_candidates(PRECISE_BOXES)
    )
    assert calibration.blend_weight == 0.9


def test_blend_weight_is_zero_when_click_query_is_more_accurate():
    calibration = SamCalibration().select_blend_weight(
        TRUE_BOXES, query_boxes=PRECISE_BOXES, sam_candidates=create_sam_candidates(NOISY_BOXES)
    )
    assert calibration.blend_weight == 0


def test_calibration_keeps_defaults_with_too_few_boxes():
    calibration = SamCalibration().select_blend_weight(
        TRUE_BOXES[:3], query_boxes=PRECISE_BOXES[:3], sam_candidates=create_sam_candidates(NOISY_BOXES)[:3]
    )
    assert calibration == SamCalibration()


def test_blend_weight_is_zero_for_less_accurate_sam_even_if_blend_raises_iou():
    true_boxes = create_boxes(count=500)
    query_boxes = create_boxes(noise=0.01, seed=1, count=500)
    sam_candidates = create_sam_candidates(create_boxes(noise=0.014, seed=2, count=500))

    def compute_blend_iou(blend_weight):
        return compute_mean_iou(SamCalibration(blend_weight).blend(query_boxes, sam_candidates), true_boxes)

    assert compute_blend_iou(0.5) > compute_blend_iou(0)
    assert SamCalibration().select_blend_weight(true_boxes, query_boxes, sam_candidates).blend_weight == 0


def test_margins_map_tight_sam_boxes_to_drawn_boxes():
    sam_candidates = create_sam_candidates(create_boxes(scale=0.9) + torch.tensor([0, 0.03, 0, 0]))
    calibration = SamCalibration.from_boxes(TRUE_BOXES, sam_candidates)
    torch.testing.assert_close(calibration.apply_margins(sam_candidates)[:, 1, :4], TRUE_BOXES, atol=1e-4, rtol=0)


def test_blend_ignores_sam_candidates_of_another_object():
    sam_candidates = create_sam_candidates(create_boxes(scale=3))
    assert torch.equal(SamCalibration(blend_weight=1).blend(TRUE_BOXES, sam_candidates), TRUE_BOXES)


def test_click_prior_helps_with_centred_clicks_and_is_harmless_with_uniform_clicks():
    true_boxes = create_boxes(count=2000)
    predicted_boxes = create_boxes(noise=0.015, count=2000)
    certainty = torch.full((2000,), 0.9)

    def compute_iou_gain(click_offsets):
        shifted_boxes = ClickPrior().shift_towards_clicks(1, predicted_boxes, certainty, 0.5 + 0.2 * click_offsets)
        return compute_mean_iou(shifted_boxes, true_boxes) - compute_mean_iou(predicted_boxes, true_boxes)

    generator = torch.Generator().manual_seed(1)
    assert compute_iou_gain(0.12 * torch.randn(2000, 2, generator=generator)) > 0.01
    assert compute_iou_gain(torch.rand(2000, 2, generator=generator) - 0.5) > -0.002


def test_mask_box_excludes_disconnected_pixels():
    logits = torch.full((1, 1, 20, 20), -1.0)
    logits[..., 4:10, 2:8] = logits[..., 18, 18] = 1
    assert masks_to_boxes(logits, torch.tensor([[0.25, 0.3]])).flatten().tolist() == pytest.approx([0.1, 0.2, 0.4, 0.5])


def test_calibration_images_are_held_out_until_recorded(trainer):
    def sample_image_ids():
        return {example.id for example in trainer.sampler.sample_batch(500, boxed_only=False)}

    held_out_ids = set(trainer.sampler.calibration_ids)
    assert len(held_out_ids) == 2
    assert not held_out_ids & sample_image_ids()
    trainer.steps = trainer.recipe.burn_in_steps
    trainer.step()
    assert set(trainer.sam_refiner.state_dict()["calibration_samples"]) == held_out_ids
    assert held_out_ids <= sample_image_ids()


def test_trainer_learns_from_clicks_without_boxes(source, examples):
    clicked_examples = [to_weak_example(example, LabelKind.POINTS) for example in examples[:4]]
    source = copy.copy(source)
    source.recipe = replace(source.recipe, segmenter_side=768)
    trainer = Trainer(source, 3, seed=0)
    trainer.update_examples(clicked_examples)
    compute_all_views(trainer.sampler)
    losses = [trainer.step() for _ in range(80)]
    assert losses[-1] < losses[0] / 2
    pseudo_labels = trainer.predict_pseudo_labels(clicked_examples)
    assert compute_label_iou(examples[:4], [label.kept for label in pseudo_labels]) > 0.6


def test_box_prompt_runs_once_per_click_and_reuses_embedding(trainer, mixture, examples, monkeypatch):
    refiner = trainer.sam_refiner
    clicked_example = mixture[8]
    evidence = EvidenceTensors.from_example(clicked_example, 3)
    true_boxes = normalize_marks(examples[8])

    def refine_boxes(boxes):
        candidates = Candidates(torch.ones(len(boxes), 3), boxes, torch.ones(len(boxes)))
        return refiner.refine_candidates(clicked_example, evidence, candidates)[0].boxes_xyxy

    refiner.segmenter.get_candidates(clicked_example, evidence.points + 1e-4)  # caches the embedding
    embed_view = Mock(wraps=refiner.segmenter.embed_view)
    monkeypatch.setattr(refiner.segmenter, "embed_view", embed_view)
    refiner.update_schedule(trainer.recipe.box_prompt_start_step, has_boxes=True)
    shifted_boxes = true_boxes + 0.012
    initial_iou = compute_mean_iou(shifted_boxes, true_boxes)
    assert compute_mean_iou(refine_boxes(shifted_boxes), true_boxes) > initial_iou + 0.05
    assert clicked_example.id not in [call.args[0].id for call in embed_view.call_args_list]

    monkeypatch.setattr(refiner.segmenter, "predict_candidates", None)  # another prompt would raise
    assert compute_mean_iou(refine_boxes(true_boxes), true_boxes) > 0.85
