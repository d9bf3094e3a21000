from dataclasses import replace

import pytest
import torch

from detector.box_ops import compute_iou_and_giou
from detector.data.labels import Evidence, Mark, PseudoLabelSource
from detector.features.segmenter import Segmenter
from detector.inference.click_prior import ClickPrior
from detector.inference.evidence import EvidenceTensors, normalize_marks
from detector.inference.quality import IouCalibrator
from detector.inference.sam_refiner import SamRefiner, rescore_with_marks
from detector.inference.selector import DISTINCT_BOX_IOU


def describe(estimates, class_index=0):
    estimates = torch.tensor(estimates)
    return torch.stack([estimates, torch.zeros_like(estimates), torch.full_like(estimates, class_index)], 1)


def calibrate(estimates, iou, class_index=0, calibrator=None):
    calibrator = calibrator or IouCalibrator()
    calibrator.add_samples(describe(estimates, class_index), torch.full((len(estimates),), iou))
    return calibrator


def test_calibrator_without_samples_returns_default_estimate():
    assert IouCalibrator().estimate_iou(describe([0.3, 0.8])).tolist() == pytest.approx([0.3, 0.8])


def test_correction_grows_with_sample_count():
    few, many = (calibrate([0.8] * count, 0.6).estimate_iou(describe([0.8])).item() for count in (2, 300))
    assert few > 0.77
    assert many == pytest.approx(0.6, abs=0.02)


def test_samples_of_bad_boxes_move_bad_boxes_most():
    bad, good = calibrate([0.45] * 50, 0.35).estimate_iou(describe([0.45, 0.9])).tolist()
    assert 0.45 - bad > 2 * (0.9 - good) > 0


def test_correction_differs_by_class():
    calibrator = calibrate([0.7] * 100, 0.8, 1, calibrate([0.7] * 100, 0.6, 0))
    first, second, unseen = (calibrator.estimate_iou(describe([0.7], index)).item() for index in range(3))
    assert first + 0.04 < unseen < second - 0.04


@pytest.mark.parametrize(("neighbour_class_id", "is_penalized"), [(1, True), (2, False)])
def test_sam_box_around_another_click_is_penalized_within_class(examples, neighbour_class_id, is_penalized):
    example = examples[0]
    marks = (
        Mark((0.5 * example.width, 0.5 * example.height), 1),
        Mark((0.7 * example.width, 0.5 * example.height), neighbour_class_id),
    )
    evidence = EvidenceTensors.from_example(replace(example, evidence=Evidence(marks)), 3)
    candidates = torch.tensor([[0.4, 0.4, 0.6, 0.6, 1], [0.2, 0.4, 0.8, 0.6, 1]]).expand(2, 2, 5)
    narrow_score, wide_score = rescore_with_marks(candidates, evidence, ClickPrior())[0, :, 4].tolist()
    assert (wide_score < narrow_score / 2) == is_penalized


def test_model_boxes_have_expected_iou_and_distinct_alternatives(trainer, mixture, examples):
    marks = (examples[8].evidence.marks[0], *mixture[8].evidence.marks[1:])
    mixed_label, count_label = trainer.predict_pseudo_labels(
        [replace(mixture[8], evidence=Evidence(marks)), mixture[18]]
    )
    drawn, *clicked = mixed_label.kept
    assert (drawn.source, drawn.expected_iou, drawn.alternatives) == (PseudoLabelSource.BOX, None, ())
    assert all(0 < box.expected_iou < 1 for box in (*clicked, *count_label.kept))
    assert any(box.alternatives for box in clicked)
    for box, mark in zip(clicked, marks[1:], strict=True):
        for left, top, right, bottom in box.alternatives:
            assert left <= mark.at[0] <= right
            assert top <= mark.at[1] <= bottom
            iou, _ = compute_iou_and_giou(torch.tensor(box.corners), torch.tensor([left, top, right, bottom]))
            assert iou < DISTINCT_BOX_IOU + 0.01


def test_sam_results_of_other_clicks_survive_refining_one(source, mixture, tmp_path, monkeypatch):
    segmenter = Segmenter(source.recipe, source.device, tmp_path)
    clicks = normalize_marks(mixture[8])[:, :2]
    candidates = segmenter.get_candidates(mixture[8], clicks)
    monkeypatch.setattr(segmenter, "predict_candidates", None)  # another prompt would raise
    assert torch.equal(segmenter.get_candidates(mixture[8], clicks[1:]), candidates[1:])


def test_time_estimate_excludes_images_that_sam_has_cached(source, mixture):
    def estimate_image_count():
        refiner = SamRefiner(source, {example.id: example for example in (mixture[0], clicked_example, mixture[18])})
        return refiner.estimate_pending_seconds() / refiner.segmenter.seconds_per_image

    clicked_example = replace(mixture[8], evidence=Evidence((Mark((29, 53), 1),)))
    assert estimate_image_count() == 1
    segmenter = Segmenter(source.recipe, source.device, source.cache.directory)
    segmenter.get_candidates(clicked_example, normalize_marks(clicked_example)[:, :2])
    assert estimate_image_count() == 0


def test_clicks_get_boxes_without_sam_after_deadline(trainer, mixture, monkeypatch):
    trainer.sam_refiner.deadline = 0
    monkeypatch.setattr(trainer.sam_refiner.segmenter, "predict_candidates", None)
    new_clicks = Evidence((Mark((31, 47), 1), Mark((101, 83), 2)))
    (pseudo_label,) = trainer.predict_pseudo_labels([replace(mixture[8], evidence=new_clicks)])
    assert [box.source for box in pseudo_label.kept] == [PseudoLabelSource.POINT] * 2
