"""The student's training targets: boxes with their loss weights, and the regions that count as background."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from detector.box_ops import EPSILON, box_area, contains_points, transform_boxes
from detector.inference.evidence import EvidenceTensors
from detector.inference.filter import Candidates, FilterResult
from detector.recipe import Recipe

MIN_VISIBLE_FRACTION = 0.3
COUNTED_THRESHOLD_FACTOR = 0.6  # lowers the score threshold for a class whose count is known
WEIGHTED_IOU_RANGE = (0.3, 0.8)  # the expected IoU over which the box loss weight rises from 0 to its maximum
PER_OBJECT_FIELDS = ("boxes_xyxy", "classes", "weights", "box_weights", "is_click_target")


@dataclass(frozen=True)
class Targets:
    """The targets of one image or, with a leading batch axis and zero padding, of a batch."""

    boxes_xyxy: Tensor  # [T, 4]
    classes: Tensor  # [T]
    weights: Tensor  # [T]; 0 for padding
    box_weights: Tensor  # [T]: the weight of the box loss
    is_click_target: Tensor  # [T] bool: the click query may train on this box
    exhaustive_classes: Tensor  # [C] bool: everything but the targets is background for these classes
    ignore_regions: Tensor  # [R, 4]: regions that are not background for `ignored_classes`
    ignored_classes: Tensor  # [C] bool

    @classmethod
    def from_boxes(cls, evidence: EvidenceTensors) -> "Targets":
        """Return the targets of an image in which every object has a class and a box."""
        ones = torch.ones(len(evidence.classes))
        return cls(
            boxes_xyxy=evidence.boxes_xyxy,
            classes=evidence.classes,
            weights=ones,
            box_weights=ones,
            is_click_target=evidence.is_box,
            exhaustive_classes=evidence.exhaustive_classes,
            ignore_regions=evidence.crowds,
            ignored_classes=evidence.crowd_classes,
        )

    @classmethod
    def from_filter_result(
        cls,
        evidence: EvidenceTensors,
        result: FilterResult,
        detections: Candidates,
        expected_iou: Tensor,
        recipe: Recipe,
        trains_on_clicks: bool = False,
    ) -> "Targets":
        """Return the targets of a pseudo-label. With `trains_on_clicks`, clicked boxes also train the click query."""
        mark_count, object_count = len(evidence.classes), len(result.classes)
        is_marked = torch.arange(object_count) < mark_count
        is_drawn = torch.cat([evidence.is_box, torch.zeros(object_count - mark_count, dtype=torch.bool)])
        if recipe.full_pseudo_label_weight:
            is_confident = torch.ones_like(is_marked)
            pseudo_box_weights = result.certainty**2
        else:
            # Without a mark even the object's location is a prediction, so a low score makes it an ignore region.
            threshold_factors = torch.where(evidence.counts[result.classes] > 0, COUNTED_THRESHOLD_FACTOR, 1)
            is_confident = is_marked | (result.scores > recipe.threshold * threshold_factors)
            if recipe.weights_by_expected_iou:
                low, high = WEIGHTED_IOU_RANGE
                reliability = ((expected_iou - low) / (high - low)).clamp(0, 1) ** 2
            else:
                reliability = result.certainty**2 * torch.where(is_marked, 1, result.scores)
            pseudo_box_weights = recipe.pseudo_box_weight * reliability

        has_unconfident_object = torch.bincount(result.classes[~is_confident], minlength=len(evidence.counts)) > 0
        uncertain_classes = evidence.uncounted_classes | has_unconfident_object
        is_ignored = (detections.probabilities * uncertain_classes).amax(-1) > recipe.ignore_threshold
        is_ignored[result.matched[is_confident & (result.matched >= 0)]] = False
        ignore_regions = [evidence.crowds, result.boxes_xyxy[~is_confident], detections.boxes_xyxy[is_ignored]]
        return cls(
            boxes_xyxy=result.boxes_xyxy,
            classes=result.classes,
            weights=is_confident.float(),
            box_weights=torch.where(is_drawn, 1, pseudo_box_weights * ~result.is_rejected),
            is_click_target=is_marked if trains_on_clicks else is_drawn,
            exhaustive_classes=evidence.exhaustive_classes,
            ignore_regions=torch.cat(ignore_regions),
            ignored_classes=uncertain_classes | evidence.crowd_classes,
        )

    @classmethod
    def collate(cls, image_targets: Sequence["Targets"]) -> "Targets":
        def pad_field(name: str) -> Tensor:
            tensors = [getattr(targets, name) for targets in image_targets]
            # The dummy item keeps the padded length at least 1, so that a batch of empty images can be indexed.
            dummy = tensors[0].new_zeros(1, *tensors[0].shape[1:])
            return pad_sequence([*tensors, dummy], batch_first=True)[:-1]

        return cls(*(pad_field(field.name) for field in fields(cls)))

    def __getitem__(self, images: slice) -> "Targets":
        return Targets(*(getattr(self, field.name)[images] for field in fields(self)))

    def to(self, device: torch.device) -> "Targets":
        return Targets(*(getattr(self, field.name).to(device, non_blocking=True) for field in fields(self)))

    def transform(self, scale: Tensor, shift: Tensor, min_side: float = 0) -> "Targets":
        """Map a batch's targets into views with `x * scale + shift`, both [B, 1, 2].

        Drop boxes that are mostly outside the view, and boxes whose longer side is at most `min_side`.
        """
        boxes = transform_boxes(self.boxes_xyxy, scale, shift)
        clipped_boxes = boxes.clamp(0, 1)
        is_visible = box_area(clipped_boxes) > MIN_VISIBLE_FRACTION * box_area(boxes) + EPSILON
        is_large_enough = (boxes[..., 2:] - boxes[..., :2]).amax(-1) > min_side
        weights = self.weights * (is_visible & is_large_enough)
        ignore_regions = transform_boxes(self.ignore_regions, scale, shift)
        targets = replace(self, boxes_xyxy=clipped_boxes, weights=weights, ignore_regions=ignore_regions)
        # A tile contains few of its image's objects. Trimming the others speeds up the losses.
        max_count = max(1, int((weights > 0).sum(1).max()))
        object_indices = (weights == 0).argsort(stable=True)[:, :max_count]
        image_indices = torch.arange(len(object_indices))[:, None]
        trimmed = {name: getattr(targets, name)[image_indices, object_indices] for name in PER_OBJECT_FIELDS}
        return replace(targets, **trimmed)

    def is_background(self, points: Tensor) -> Tensor:
        """Return [..., B, N, C] bool: whether unmatched predictions at `points` [..., B, N, 2] are negatives."""
        is_ignored = contains_points(self.ignore_regions[:, None], points[..., None, :]).any(-1, keepdim=True)
        return self.exhaustive_classes[:, None] & ~(is_ignored & self.ignored_classes[:, None])
