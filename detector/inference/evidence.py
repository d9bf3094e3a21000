"""An image's evidence as tensors, with coordinates normalized to [0, 1] and zero-based class indices."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from detector.box_ops import compute_iou_and_giou, contains_points, map_chunks
from detector.data.labels import BoxXYXY, Example
from detector.data.matching import SAME_OBJECT_IOU
from detector.model.base import NO_CLASS

MAX_ENCLOSED_MARKS = 2  # more are no further evidence that a box spans several objects


def normalize_boxes(boxes: Sequence[BoxXYXY], example: Example) -> Tensor:
    """Return pixel `boxes` divided by the image size of `example`, as [n, 4]."""
    return torch.tensor(boxes).view(-1, 4) / torch.tensor([example.width, example.height] * 2)


def normalize_marks(example: Example) -> Tensor:
    """Return the marks of `example` as normalized boxes [marks, 4]. A point has zero size."""
    return normalize_boxes([mark.corners for mark in example.evidence.marks], example)


def _to_class_mask(class_ids: list[int], class_count: int) -> Tensor:
    return torch.zeros(class_count, dtype=torch.bool).index_fill_(0, torch.tensor(class_ids).long() - 1, True)


@dataclass(frozen=True)
class EvidenceTensors:
    """C is the number of classes."""

    boxes_xyxy: Tensor  # [marks, 4]; a point has zero size
    is_box: Tensor  # [marks] bool
    classes: Tensor  # [marks]; NO_CLASS for a mark without a class
    tagged_classes: Tensor  # [C] bool
    counts: Tensor  # [C]; 0 for a class without a count
    exhaustive_classes: Tensor  # [C] bool: unmatched candidates are background, outside ignore regions
    uncounted_classes: Tensor  # [C] bool: the teacher must estimate the number of objects
    crowds: Tensor  # [crowds, 4]
    crowd_classes: Tensor  # [C] bool
    rejections: Tensor  # [rejections, 4]
    rejected_classes: Tensor  # [rejections]

    @property
    def points(self) -> Tensor:
        """The centre of each mark, [marks, 2]."""
        return (self.boxes_xyxy[:, :2] + self.boxes_xyxy[:, 2:]) / 2

    def count_enclosed_marks(self, boxes: Tensor) -> Tensor:
        """Return [clicks, k]: how many other marks lie in each of the `boxes` [clicks, k, 4] of each click.

        Only marks of the click's class count, since objects of different classes often contain each other.
        """
        points, mark_indices = self.points, torch.arange(len(self.classes))

        def count_marks(boxes: Tensor, indices: Tensor) -> Tensor:
            is_neighbour = (self.classes[indices, None] == self.classes) & (indices[:, None] != mark_indices)
            return (contains_points(boxes[:, :, None], points) & is_neighbour[:, None]).sum(-1)

        return map_chunks(count_marks, boxes, mark_indices[~self.is_box]).clamp(max=MAX_ENCLOSED_MARKS)

    def match_rejections(self, boxes: Tensor) -> Tensor:
        """Return [n, C] bool: whether a user has rejected each of `boxes` [n, 4] for each class."""
        match_counts = torch.zeros(len(boxes), len(self.counts))
        if len(self.rejections):
            is_match = compute_iou_and_giou(boxes[:, None], self.rejections)[0] > SAME_OBJECT_IOU
            match_counts.index_add_(1, self.rejected_classes, is_match.float())
        return match_counts > 0

    @classmethod
    def from_example(cls, example: Example, class_count: int) -> "EvidenceTensors":
        evidence = example.evidence
        counts = torch.zeros(class_count, dtype=torch.long)
        for tag in evidence.tags:
            counts[tag.class_id - 1] = tag.count or 0
        tagged_classes = _to_class_mask([tag.class_id for tag in evidence.tags], class_count)
        return cls(
            boxes_xyxy=normalize_marks(example),
            is_box=torch.tensor([mark.is_box for mark in evidence.marks], dtype=torch.bool),
            classes=torch.tensor([mark.class_id or 0 for mark in evidence.marks], dtype=torch.long) + NO_CLASS,
            tagged_classes=tagged_classes,
            counts=counts,
            exhaustive_classes=_to_class_mask(list(example.covered or ()), class_count) | example.is_unlabelled,
            uncounted_classes=(tagged_classes & (counts == 0)) | example.is_unlabelled,
            crowds=normalize_boxes([crowd.corners for crowd in evidence.crowds], example),
            crowd_classes=_to_class_mask([crowd.class_id for crowd in evidence.crowds], class_count),
            rejections=normalize_boxes([rejection.corners for rejection in evidence.rejections], example),
            rejected_classes=torch.tensor(
                [rejection.class_id - 1 for rejection in evidence.rejections], dtype=torch.long
            ),
        )
