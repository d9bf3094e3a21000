"""Omni-DETR's unified pseudo-label filter: one bipartite matching between the evidence and the teacher's detections.

Each object that the evidence implies is a row of the cost matrix. Its cost has one term for each known property:
class, point and box. Each mark also has a fallback, its click query's candidate, for when no detection fits. Every
mark therefore gets a box, and that box contains the mark.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from detector.box_ops import EPSILON, compute_box_distance, contains_points, expand_to_contain
from detector.inference.evidence import EvidenceTensors
from detector.model.base import NO_CLASS
from detector.recipe import Recipe

FALLBACK_COST = 100.0  # higher than that of any valid match with a detection
FORBIDDEN_COST = 1e6


@dataclass(frozen=True)
class Candidates:
    probabilities: Tensor  # [n, C]
    boxes_xyxy: Tensor  # [n, 4] in [0, 1]
    certainty: Tensor  # [n]: 1 minus the mean sigma of the box's edges

    def __getitem__(self, index: Tensor | slice) -> "Candidates":
        return Candidates(self.probabilities[index], self.boxes_xyxy[index], self.certainty[index])

    @classmethod
    def concatenate(cls, parts: Sequence["Candidates"]) -> "Candidates":
        return cls(*(torch.cat([getattr(part, field.name) for part in parts]) for field in fields(cls)))

    @property
    def scores(self) -> Tensor:
        return self.probabilities.amax(-1)

    def scale_scores(self, mask: Tensor, factor: float) -> "Candidates":
        """Return a copy whose probabilities are multiplied by `factor` where `mask` [n] is true."""
        return replace(self, probabilities=self.probabilities * torch.where(mask, factor, 1)[:, None])


@dataclass(frozen=True)
class FilterResult:
    """One box per object: first the marks in order, then the objects that only tags or scores imply."""

    boxes_xyxy: Tensor  # [objects, 4]
    classes: Tensor  # [objects]
    scores: Tensor  # [objects]
    certainty: Tensor  # [objects]
    matched: Tensor  # [objects]: the index of the detection, or -1 for the mark's click candidate
    is_rejected: Tensor  # [objects] bool: a click whose box a user has rejected
    satisfied: bool  # every object has a box, and none of the boxes is rejected


def filter_candidates(
    evidence: EvidenceTensors, detections: Candidates, click_candidates: Candidates, recipe: Recipe
) -> FilterResult:
    """Select a box for each object that `evidence` implies. `click_candidates` has one row per mark."""
    mark_count = len(evidence.classes)
    detection_count = len(detections.boxes_xyxy)
    # The class cost is 1 - probability, so this makes rejected boxes unmatchable.
    rejection_mask = evidence.match_rejections(detections.boxes_xyxy)
    detections = replace(
        detections, probabilities=detections.probabilities.masked_fill(rejection_mask, -FORBIDDEN_COST)
    )
    all_candidates = Candidates.concatenate([detections, click_candidates])
    probabilities = all_candidates.probabilities

    mark_classes = evidence.classes
    if evidence.tagged_classes.any() and (mark_classes == NO_CLASS).any():
        # Counts include classless marks, so those need a class before the unmarked objects can be counted.
        matched = _solve_assignment(compute_cost_matrix(evidence, mark_classes, detections, recipe))
        mark_classes = _assign_tagged_classes(evidence, probabilities[matched])
    unmarked_classes = infer_unmarked_classes(evidence, mark_classes, detections, recipe.threshold)
    classes = torch.cat([mark_classes, unmarked_classes])

    matched = _solve_assignment(compute_cost_matrix(evidence, classes, detections, recipe))
    is_matched = matched >= 0
    classes, matched = classes[is_matched], matched[is_matched]
    # Adding the mask ranks eligible classes above all others.
    is_eligible_class = evidence.exhaustive_classes | ~evidence.exhaustive_classes.any()
    classes = torch.where(classes == NO_CLASS, (probabilities[matched] + is_eligible_class).argmax(-1), classes)

    if recipe.click_query:  # conditioned on the click, its box is better than the matched detection's
        selected = Candidates.concatenate([click_candidates, all_candidates[matched[mark_count:]]])
    else:
        selected = all_candidates[matched]
    click_boxes = expand_to_contain(selected.boxes_xyxy[:mark_count], evidence.points)
    mark_boxes = torch.where(evidence.is_box[:, None], evidence.boxes_xyxy, click_boxes)
    boxes = torch.cat([mark_boxes, selected.boxes_xyxy[mark_count:]])
    is_rejected = evidence.match_rejections(boxes).gather(1, classes[:, None])[:, 0]
    is_rejected[:mark_count] &= ~evidence.is_box
    return FilterResult(
        boxes_xyxy=boxes,
        classes=classes,
        scores=probabilities[matched, classes],
        certainty=selected.certainty,
        matched=matched.masked_fill(matched >= detection_count, -1),
        is_rejected=is_rejected,
        satisfied=bool(is_matched.all() and not is_rejected.any()),
    )


def infer_unmarked_classes(
    evidence: EvidenceTensors, mark_classes: Tensor, detections: Candidates, threshold: float
) -> Tensor:
    """Return the class of each object without a mark.

    The count of an uncounted class is its number of `detections` above `threshold`, and at least 1 if it is tagged.
    """
    class_count = len(evidence.counts)
    top_scores, top_classes = (detections.probabilities * evidence.uncounted_classes).max(-1)
    confident_counts = torch.bincount(top_classes[top_scores > threshold], minlength=class_count)
    estimated_counts = confident_counts.maximum(evidence.tagged_classes.long())
    expected_counts = torch.where(evidence.uncounted_classes, estimated_counts, evidence.counts)
    mark_counts = torch.bincount(mark_classes[mark_classes != NO_CLASS], minlength=class_count)
    return torch.repeat_interleave((expected_counts - mark_counts).clamp(min=0))


def compute_cost_matrix(evidence: EvidenceTensors, classes: Tensor, detections: Candidates, recipe: Recipe) -> Tensor:
    """Return the costs [objects, detections + marks] for objects of `classes` [objects].

    The first rows are the marks, and the last columns are their click candidates.
    """
    mark_count = len(evidence.classes)
    is_classless = (classes == NO_CLASS)[:, None]
    class_probabilities = detections.probabilities.T[classes]
    costs = (1 - class_probabilities) * ~is_classless
    if recipe.filter == "threshold":
        costs = 1 - torch.where(is_classless, detections.scores, class_probabilities)
        costs = costs.masked_fill(1 - costs <= recipe.threshold, FORBIDDEN_COST)
        costs[:mark_count] += FORBIDDEN_COST * ~contains_points(detections.boxes_xyxy, evidence.points[:, None])
    elif mark_count and len(detections.boxes_xyxy):
        class_costs = costs[:mark_count]
        point_weight = torch.where(is_classless[:mark_count], 1, 1 - recipe.class_balance)
        point_costs = (1 - point_weight) * class_costs + point_weight * _compute_point_costs(evidence, detections)
        box_costs, iou = compute_box_distance(evidence.boxes_xyxy[:, None], detections.boxes_xyxy)
        is_point = ~evidence.is_box[:, None]
        is_feasible = torch.where(is_point, contains_points(detections.boxes_xyxy, evidence.points[:, None]), iou > 0)
        mark_costs = torch.where(is_point, point_costs, class_costs + box_costs)
        costs[:mark_count] = mark_costs.masked_fill(~is_feasible, FORBIDDEN_COST)
    fallback_costs = torch.full((len(classes), mark_count), FORBIDDEN_COST)
    fallback_costs.diagonal().fill_(FALLBACK_COST)
    return torch.cat([costs, fallback_costs], 1)


def _compute_point_costs(evidence: EvidenceTensors, detections: Candidates) -> Tensor:
    """Return [marks, detections]: the min-max normalized distance to the detection's centre, plus 1 - score."""
    centres = (detections.boxes_xyxy[:, :2] + detections.boxes_xyxy[:, 2:]) / 2
    distances = (evidence.points[:, None] - centres).norm(dim=-1)
    if not evidence.is_box.all():
        min_distance, max_distance = distances[~evidence.is_box].aminmax()
        distances = (distances - min_distance) / (max_distance - min_distance).clamp(min=EPSILON)
    return distances + 1 - detections.scores


def _solve_assignment(costs: Tensor) -> Tensor:
    """Return each row's column in the minimum-cost matching, or -1 if no permitted column is left."""
    rows, columns = map(torch.from_numpy, linear_sum_assignment(costs.numpy()))
    is_permitted = costs[rows, columns] < FORBIDDEN_COST
    return torch.full((len(costs),), -1).index_put_((rows[is_permitted],), columns[is_permitted])


def _assign_tagged_classes(evidence: EvidenceTensors, probabilities: Tensor) -> Tensor:
    """Return the marks' classes, giving classless marks the most likely present classes without exceeding a count."""
    is_classless = evidence.classes == NO_CLASS
    classless_count = int(is_classless.sum())
    mark_counts = torch.bincount(evidence.classes[~is_classless], minlength=len(evidence.counts))
    is_present = evidence.tagged_classes | (mark_counts > 0)
    capacities = torch.where(evidence.counts > 0, evidence.counts - mark_counts, is_present * classless_count)
    slot_classes = torch.repeat_interleave(capacities.clamp(0, classless_count))
    slots = _solve_assignment(1 - probabilities[is_classless][:, slot_classes])
    return evidence.classes.masked_scatter(is_classless, slot_classes[slots])
