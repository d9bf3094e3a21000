"""Tests the teacher on newly drawn boxes before the student trains on them.

Each box is replaced by a simulated click. The results calibrate SAM 2's blend weight and the expected IoU.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from detector.box_ops import compute_iou_and_giou
from detector.data.labels import Example, LabelKind
from detector.data.matching import SAME_OBJECT_IOU
from detector.inference.evidence import normalize_marks
from detector.inference.sam_refiner import MAX_BOXES_PER_IMAGE, list_drawn_indices, simulate_clicks
from detector.inference.selector import BoxSelector
from detector.inference.tiled import TiledPredictor
from detector.training.sampler import BatchSampler

MAX_BOXED_IMAGES = 8
MAX_MIXED_IMAGES = 48  # drafts, and images with drawn boxes among weaker labels
BURN_IN_INTERVAL = 3  # during burn-in, only every third image with new boxes is held out


def _is_boxed(example: Example) -> bool:
    return example.covered is not None and example.evidence.kind == LabelKind.BOXES


class Holdout:
    def __init__(self, sampler: BatchSampler, selector: BoxSelector) -> None:
        self._sampler = sampler
        self._selector = selector
        self._held_examples: dict[int, Example] = {}
        self._seen_boxed_ids: set[int] = set()
        # Image id -> the drawn boxes [n, 4] that training has had, for images that are not fully boxed.
        self._seen_boxes: dict[int, Tensor] = {}
        self._lacks_seen_boxes = False  # after loading a checkpoint that did not record them

    def state_dict(self) -> dict[str, Any]:
        """The held-out images are omitted, so that they are new again after loading."""
        self._forget_released()
        seen_boxes = None if self._lacks_seen_boxes else self._seen_boxes
        return {"seen_boxed_ids": sorted(self._seen_boxed_ids), "seen_boxes": seen_boxes}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._seen_boxed_ids = set(state["seen_boxed_ids"])
        self._seen_boxes = dict(state["seen_boxes"] or {})
        self._lacks_seen_boxes = state["seen_boxes"] is None

    def hold_out_new_boxes(self, changed: Sequence[Example], is_burning_in: bool) -> None:
        """Keep some of the `changed` images that have new drawn boxes out of training, until `evaluate_teacher`."""
        self._forget_released()
        if self._lacks_seen_boxes and changed:
            self._lacks_seen_boxes = False
            self._mark_seen([example for example in changed if not _is_boxed(example)])
        # A recipe without SAM 2 burns in on every box, as its paper does.
        can_delay = self._selector.sam_refiner.is_available
        for example in changed:
            if example.id in self._held_examples:
                self._held_examples[example.id] = example
            elif self._list_new_indices(example):
                is_boxed = _is_boxed(example)
                held_count = sum(_is_boxed(other) == is_boxed for other in self._held_examples.values())
                position = len(self._seen_boxed_ids if is_boxed else self._seen_boxes) + held_count + 1
                is_due = not is_burning_in or (can_delay and position % BURN_IN_INTERVAL == 0)
                if is_due and held_count < (MAX_BOXED_IMAGES if is_boxed else MAX_MIXED_IMAGES):
                    self._held_examples[example.id] = example
                    self._sampler.calibration_ids.add(example.id)
                else:
                    self._mark_seen([example])

    def evaluate_teacher(self, predictor: TiledPredictor, query_count: int) -> None:
        """Record the teacher's boxes on the held-out images, and release those images for training."""
        sampler, selector = self._sampler, self._selector
        examples = [sampler.examples[image_id] for image_id in sorted(sampler.calibration_ids)]
        trials = []
        for example in examples:
            if mark_indices := self._list_new_indices(example)[:MAX_BOXES_PER_IMAGE]:
                clicked_example = simulate_clicks(example, mark_indices)
                (prediction,) = predictor([clicked_example], query_count)
                trials.append((example, clicked_example, torch.tensor(mark_indices), prediction))
        for example, _, indices, prediction in trials:
            drawn_boxes = normalize_marks(example)[indices]
            query_boxes = prediction.click_candidates.boxes_xyxy[indices]
            clicks = prediction.evidence.points[indices]
            selector.sam_refiner.add_calibration_samples(example.id, drawn_boxes, clicks, query_boxes)
        # In a second loop, so that the boxes are blended with the weight that the samples above select.
        has_clicks = any(not mark.is_box for other in sampler.examples.values() for mark in other.evidence.marks)
        for example, clicked_example, indices, prediction in trials:
            drawn_boxes = normalize_marks(example)
            selection = selector.select_boxes(clicked_example, prediction, may_run_sam=has_clicks)
            selector.add_click_samples(selection, indices, drawn_boxes[indices])
            if _is_boxed(example) and example.id not in self._seen_boxes:
                selector.add_detection_samples(example, prediction, drawn_boxes)
        sampler.release_calibration_images()

    def _forget_released(self) -> None:
        """Mark the images that the sampler has released as seen. It also does so if it has no other image."""
        released_ids = self._held_examples.keys() - self._sampler.calibration_ids
        self._mark_seen([self._held_examples.pop(image_id) for image_id in released_ids])

    def _list_new_indices(self, example: Example) -> list[int]:
        """Return the indices of the drawn boxes of `example` that training has not had."""
        if example.id in self._seen_boxed_ids:
            return []
        indices = list_drawn_indices(example)
        seen_boxes = self._seen_boxes.get(example.id)
        if seen_boxes is None or not indices:
            return indices
        iou, _ = compute_iou_and_giou(normalize_marks(example)[indices, None], seen_boxes)
        is_seen = (iou > SAME_OBJECT_IOU).any(1).tolist()
        return [index for index, was_seen in zip(indices, is_seen, strict=True) if not was_seen]

    def _mark_seen(self, examples: Sequence[Example]) -> None:
        for example in examples:
            if _is_boxed(example):
                self._seen_boxed_ids.add(example.id)
                self._seen_boxes.pop(example.id, None)
            elif indices := list_drawn_indices(example):
                self._seen_boxes[example.id] = normalize_marks(example)[indices]
