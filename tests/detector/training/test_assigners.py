import copy
from dataclasses import replace

import torch

from detector.box_ops import box_cxcywh_to_xyxy, compute_cell_centres, compute_iou_and_giou, contains_points
from detector.model.base import ClickQueries, Predictions
from detector.model.light import get_atss_anchors
from detector.training.losses.assigners import Assignment, Positives
from detector.training.losses.detection import compute_box_loss
from detector.training.targets import Targets
from detector.training.trainer import Trainer

BOXES = torch.tensor([[0.1, 0.12, 0.43, 0.5], [0.61, 0.6, 0.79, 0.72]])


def create_image_targets(boxes):
    ones = torch.ones(len(boxes))
    class_mask = torch.ones(1, dtype=torch.bool)
    return Targets(
        boxes_xyxy=boxes,
        classes=torch.zeros(len(boxes), dtype=torch.long),
        weights=ones,
        box_weights=ones,
        is_click_target=ones.bool(),
        exhaustive_classes=class_mask,
        ignore_regions=boxes[:0],
        ignored_classes=class_mask,
    )


# Image 0 has BOXES, and image 1 is empty.
TARGETS = Targets.collate([create_image_targets(BOXES), create_image_targets(BOXES[:0])])


def test_atss_assignment_matches_its_definition():
    level_anchors = get_atss_anchors(16, 16, torch.device("cpu"))
    anchors = torch.cat(level_anchors)
    assignment = Assignment.from_atss(level_anchors, TARGETS)
    for index, box in enumerate(BOXES):
        level_distances = [(level[:, :2] - (box[:2] + box[2:]) / 2).norm(dim=1) for level in level_anchors]
        is_candidate = torch.cat([distances <= distances.sort().values[8] for distances in level_distances])
        iou, _ = compute_iou_and_giou(box_cxcywh_to_xyxy(anchors), box)
        iou_threshold = iou[is_candidate].mean() + iou[is_candidate].std()
        expected = is_candidate & (iou >= iou_threshold) & contains_points(box, anchors[:, :2])
        assert expected.any()
        assert torch.equal((assignment.target_scores[0] > 0) & (assignment.target_index[0] == index), expected)
    assert not assignment.target_scores[1].any()


def test_positives_lie_inside_their_targets_and_empty_image_has_none():
    cell_centres = compute_cell_centres(16, 16)
    positives = Positives.from_assignments([Assignment.from_gaussian_heatmap(cell_centres, TARGETS)], 6)
    assert positives.is_valid[0].all()
    assert not positives.is_valid[1].any()
    assert contains_points(BOXES[positives.target_index[0]], cell_centres[positives.cells[0]]).all()


def test_atss_head_and_positive_queries_train_without_affecting_detections(source, mixture):
    co_detr_source = copy.copy(source)
    co_detr_source.recipe = replace(source.recipe, atss_head=True, positive_queries=8)
    trainer = Trainer(co_detr_source, 3, seed=0)
    trainer.update_examples(mixture)
    trainer.sampler.compute_views(8)
    losses = [trainer.step() for _ in range(40)]
    assert losses[-1] < losses[0] * 0.7
    assert trainer.student.atss_head.class_embed.weight.grad.any()
    assert trainer.student.positive_embed.grad.any()

    teacher = trainer.teacher.cpu()
    features = source.get_features([(mixture[0], 0)]).float()
    no_clicks = ClickQueries(torch.zeros(1, 0, 2), torch.zeros(1, 0).long())
    with_positives = teacher(features, no_clicks, 20, torch.tensor([[3, 150]]))
    without_positives = teacher(features, no_clicks, 20)
    torch.testing.assert_close(with_positives.detections.logits, without_positives.detections.logits, atol=1e-4, rtol=0)


def test_optimal_sigma_grows_with_box_error():
    sigmas = torch.linspace(0, 1, 101)[:, None].expand(-1, 4)

    def find_optimal_sigma(error):
        losses, _ = compute_box_loss(Predictions(torch.zeros(101, 1), BOXES[0] + error, sigmas), BOXES[0])
        return sigmas[losses.argmin(), 0]

    assert find_optimal_sigma(0) == 0 < find_optimal_sigma(0.02) < find_optimal_sigma(0.06) < 0.5
