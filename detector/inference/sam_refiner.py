"""Refines the boxes of clicks with SAM 2, with a blend weight that is calibrated on the project's drawn boxes.

The calibration is unbiased because the click query predicts each drawn box before the student trains on it.
SAM candidates are tensors [clicks, k, 5]: k boxes per click, each followed by SAM 2's predicted IoU as its score.
"""

import math
import random
import time
import uuid
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import torch
from torch import Tensor

from detector.box_ops import compute_iou_and_giou
from detector.data.labels import Evidence, Example, LabelKind
from detector.data.weak_labels import simulate_weak_label
from detector.features.segmenter import Segmenter
from detector.features.source import ViewSource
from detector.inference.click_prior import ClickPrior
from detector.inference.evidence import EvidenceTensors, normalize_marks
from detector.inference.filter import Candidates

# Never 1: the click query keeps improving after calibration. Never small: the gain would not justify running SAM 2.
BLEND_WEIGHTS = (0.0, 0.5, 0.9)
# At any positive weight the student converges to SAM 2's boxes. SAM 2 is therefore disabled if, at the largest weight,
# the mean IoU is lower than the click query's by this much.
MAX_IOU_DROP = 0.02
MIN_CALIBRATION_BOXES = 12
MIN_REFERENCE_BOXES = 40
MAX_CALIBRATION_IMAGES = 12
MAX_MARGIN_IMAGES = 20
MAX_BOXES_PER_IMAGE = 30
MIN_MARGIN_IOU = 0.5
SAME_OBJECT_IOU = 0.2
# A SAM candidate's weight is (its IoU with the click query's box * its score) to this power.
WEIGHT_EXPONENT = 3
ENCLOSED_MARK_FACTOR = 0.3
DRAWN_BOX_PROMPT_ID = "drawn"  # stored: part of the key of cached SAM candidates


@dataclass(frozen=True)
class SamCalibration:
    """The defaults apply until there are `MIN_CALIBRATION_BOXES` samples. The fields are stored in checkpoints."""

    blend_weight: float = 0.9  # 0 selects the click query's box, and 1 selects SAM 2's
    # The shift of each edge from SAM 2's tight boxes to this project's drawn boxes, in units of the box size.
    margins: tuple[float, ...] = (0.0, 0.0, 0.0, 0.0)
    sample_count: int = 0  # the drawn boxes on which `blend_weight` was selected

    def apply_margins(self, sam_candidates: Tensor) -> Tensor:
        boxes, scores = sam_candidates.split(4, -1)
        return torch.cat([boxes + torch.tensor(self.margins) * _compute_edge_scales(boxes), scores], -1)

    def blend(self, query_boxes: Tensor, sam_candidates: Tensor) -> Tensor:
        """Blend the click query's boxes [n, 4] with `sam_candidates` [n, k, 5], whose margins are already applied.

        A query box is returned unchanged if SAM 2's weighted mean box belongs to another object.
        """
        iou, _ = compute_iou_and_giou(sam_candidates[..., :4], query_boxes[:, None])
        log_weights = WEIGHT_EXPONENT * (iou * sam_candidates[..., 4]).clamp(min=1e-8).log()
        sam_boxes = _average_candidates(sam_candidates, log_weights)
        is_same_object = compute_iou_and_giou(sam_boxes, query_boxes)[0] > SAME_OBJECT_IOU
        return query_boxes.lerp(sam_boxes, self.blend_weight * is_same_object[:, None].float())

    @classmethod
    def from_boxes(cls, drawn_boxes: Tensor, sam_candidates: Tensor) -> "SamCalibration":
        """Fit the margins to `drawn_boxes` [n, 4]. SAM 2 is frozen, so they need not be held out."""
        iou, _ = compute_iou_and_giou(sam_candidates[..., :4], drawn_boxes[:, None])
        sam_boxes = _average_candidates(sam_candidates, 2 * WEIGHT_EXPONENT * iou.clamp(min=1e-4).log())
        is_match = compute_iou_and_giou(sam_boxes, drawn_boxes)[0] > MIN_MARGIN_IOU
        shifts = ((drawn_boxes - sam_boxes) / _compute_edge_scales(sam_boxes))[is_match]
        if len(shifts) < MIN_CALIBRATION_BOXES:
            return cls()
        # Left and right have one margin, since the model also trains on mirrored images.
        horizontal = float(torch.cat([-shifts[:, 0], shifts[:, 2]]).median())
        return cls(margins=(-horizontal, float(shifts[:, 1].median()), horizontal, float(shifts[:, 3].median())))

    def select_blend_weight(self, drawn_boxes: Tensor, query_boxes: Tensor, sam_candidates: Tensor) -> "SamCalibration":
        """Return a copy with the best of `BLEND_WEIGHTS` on `drawn_boxes`, which must be held out from training."""
        if len(drawn_boxes) < MIN_CALIBRATION_BOXES:
            return self
        options = [replace(self, blend_weight=weight, sample_count=len(drawn_boxes)) for weight in BLEND_WEIGHTS]
        sam_candidates = self.apply_margins(sam_candidates)
        mean_iou = {
            option: float(compute_iou_and_giou(option.blend(query_boxes, sam_candidates), drawn_boxes)[0].mean())
            for option in options
        }
        without_sam, *with_sam = options
        if mean_iou[with_sam[-1]] > mean_iou[without_sam] - MAX_IOU_DROP:
            return max(with_sam, key=mean_iou.__getitem__)
        return without_sam


def select_best_candidates(sam_candidates: Tensor) -> Tensor:
    """Return each click's highest-scoring box, [n, 4]."""
    return sam_candidates[torch.arange(len(sam_candidates)), sam_candidates[..., 4].argmax(1), :4]


def _compute_edge_scales(boxes: Tensor) -> Tensor:
    """Return (width, height, width, height) for each box."""
    return (boxes[..., 2:] - boxes[..., :2]).clamp(min=1e-6).tile(2)


def _average_candidates(sam_candidates: Tensor, log_weights: Tensor) -> Tensor:
    return (log_weights.softmax(1)[..., None] * sam_candidates[..., :4]).sum(1)


def _rescore_with_click_prior(sam_candidates: Tensor, clicks: Tensor, click_prior: ClickPrior) -> Tensor:
    """Lower the score of a box whose centre is far from its click: it is probably a part, or two objects."""
    boxes, scores = sam_candidates.split(4, -1)
    likelihood = click_prior.compute_likelihood(boxes, clicks)[..., None]
    return torch.cat([boxes, scores * likelihood ** (1 / WEIGHT_EXPONENT)], -1)


def rescore_with_marks(sam_candidates: Tensor, evidence: EvidenceTensors, click_prior: ClickPrior) -> Tensor:
    """Rescore the candidates of the clicks of `evidence`. A box around other marks probably spans several objects."""
    clicks = evidence.points[~evidence.is_box]
    boxes, scores = _rescore_with_click_prior(sam_candidates, clicks, click_prior).split(4, -1)
    return torch.cat([boxes, scores * ENCLOSED_MARK_FACTOR ** evidence.count_enclosed_marks(boxes)[..., None]], -1)


def list_drawn_indices(example: Example) -> list[int]:
    """Return the indices of the boxes that a user drew without seeing the model's. Only those can judge it."""
    return [index for index, mark in enumerate(example.evidence.marks) if mark.is_box and mark.is_manual]


def simulate_clicks(example: Example, mark_indices: Sequence[int]) -> Example:
    """Return `example` with a simulated click in place of each of the boxes `mark_indices`."""
    marks = list(example.evidence.marks)
    box_evidence = Evidence(tuple(marks[index] for index in mark_indices))
    click_evidence = simulate_weak_label(box_evidence, LabelKind.POINTS, random.Random(example.digest))
    for index, click in zip(mark_indices, click_evidence.marks, strict=True):
        marks[index] = click
    return replace(example, evidence=replace(example.evidence, marks=tuple(marks)))


def _select_reference_ids(examples: Iterable[Example], box_counts: Mapping[int, int], max_count: int) -> list[int]:
    """Return the first `max_count` fully boxed `examples`, and others only until there are `MIN_REFERENCE_BOXES`.

    Boxes among clicks may have been drawn because they are hard, so they represent the project less well.
    """
    examples = [example for example in examples if box_counts.get(example.id)]
    image_ids = [example.id for example in examples if example.evidence.kind == LabelKind.BOXES][:max_count]
    box_count = sum(box_counts[image_id] for image_id in image_ids)
    for example in examples:
        if box_count < MIN_REFERENCE_BOXES and example.evidence.kind != LabelKind.BOXES:
            image_ids.append(example.id)
            box_count += box_counts[example.id]
    return image_ids


class SamRefiner:
    def __init__(self, source: ViewSource, examples: Mapping[int, Example]) -> None:
        self.source = source
        self.examples = examples
        self.segmenter = Segmenter(source.recipe, source.device, source.cache.directory)
        self.is_available = bool(source.recipe.segmenter)
        self.is_sam_only = False  # true while the click query has had no boxes to train on
        self.deadline = math.inf  # on the monotonic clock; afterwards only cached candidates are used
        # Later in training, SAM 2 is also prompted with the click query's box. The result is cached under this id, so
        # each click is prompted once per model.
        self._uses_box_prompts = False
        self._box_prompt_id = uuid.uuid4().hex
        self._box_prompt_calibration: SamCalibration | None = None
        # Image id -> [boxes, 10]: a drawn box, a simulated click in it, and the click query's box.
        self._calibration_samples: dict[int, Tensor] = {}
        self._calibration = SamCalibration()
        self._is_calibration_stale = False
        self._has_candidates: dict[int, bool] = {}  # by image id, for the time estimate
        self._click_prior = ClickPrior()

    def state_dict(self) -> dict[str, Any]:
        return {
            "calibration_samples": self._calibration_samples,
            "calibration": asdict(self._calibration),
            "box_prompt_id": self._box_prompt_id,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._calibration_samples = dict(state["calibration_samples"])
        self._calibration = SamCalibration(**state["calibration"])
        self._is_calibration_stale = True
        self._box_prompt_id = state["box_prompt_id"]

    def update_schedule(self, steps: int, has_boxes: bool) -> None:
        """Set the SAM-only and box-prompt modes for a model that has trained for `steps`."""
        recipe = self.source.recipe
        self.is_sam_only = steps < recipe.burn_in_steps and not has_boxes
        if steps >= recipe.box_prompt_start_step and not self._uses_box_prompts:
            self._uses_box_prompts = True
            self._has_candidates.clear()

    def add_calibration_samples(self, image_id: int, drawn_boxes: Tensor, clicks: Tensor, query_boxes: Tensor) -> None:
        """Record the click query's boxes for simulated `clicks` in `drawn_boxes`, which it has not trained on."""
        samples = self._calibration_samples
        rows = torch.cat([drawn_boxes, clicks, query_boxes], 1)
        samples[image_id] = torch.cat([samples.pop(image_id, rows[:0]), rows])[-MAX_BOXES_PER_IMAGE:]
        newest_examples = (self.examples[key] for key in reversed(samples) if key in self.examples)
        box_counts = {key: len(rows) for key, rows in samples.items()}
        reference_ids = _select_reference_ids(newest_examples, box_counts, MAX_CALIBRATION_IMAGES)
        self._calibration_samples = {key: rows for key, rows in samples.items() if key in reference_ids}
        self._is_calibration_stale |= image_id in reference_ids

    @property
    def calibration(self) -> SamCalibration:
        """Computed lazily, so that a project without clicks never runs SAM 2."""
        if self._is_calibration_stale:
            self._calibration = self._calibrate()
            self._is_calibration_stale = False
            self._box_prompt_calibration = None
        return self._calibration

    def refine_candidates(
        self, example: Example, evidence: EvidenceTensors, candidates: Candidates, may_run_sam: bool = True
    ) -> tuple[Candidates, Tensor]:
        """Refine the boxes of the clicks among `candidates` (one per mark) with SAM 2 and the click prior.

        Also return the clicks' SAM candidates [clicks, k, 5]. Unless `may_run_sam`, only cached ones are used.
        """
        is_click = ~evidence.is_box
        boxes, clicks = candidates.boxes_xyxy[is_click], evidence.points[is_click]
        sam_candidates = torch.zeros(len(clicks), 0, 5)
        if not len(clicks):
            return candidates, sam_candidates
        may_run_sam = may_run_sam and (self.is_sam_only or time.monotonic() < self.deadline)
        if self.is_available and (may_run_sam or self.segmenter.has_candidates(example, clicks)):
            calibration = self.calibration if may_run_sam else self._calibration
            if calibration.blend_weight:
                sam_candidates = self._get_sam_candidates(example, clicks, boxes, may_run_sam)
                sam_candidates = rescore_with_marks(sam_candidates, evidence, self._click_prior)
                is_sam_only = self.is_sam_only
                boxes = (
                    select_best_candidates(sam_candidates) if is_sam_only else calibration.blend(boxes, sam_candidates)
                )
        if not self.is_sam_only and self.source.recipe.capabilities.has_click_queries:
            boxes = self._click_prior.shift_towards_clicks(example.id, boxes, candidates.certainty[is_click], clicks)
        return replace(candidates, boxes_xyxy=candidates.boxes_xyxy.index_put((is_click,), boxes)), sam_candidates

    def estimate_pending_seconds(self) -> float:
        """Estimate the time that SAM 2 needs for the clicked images whose candidates are not cached."""
        if not self.is_available or not self._calibration.blend_weight:
            return 0
        for image_id in self.examples.keys() - self._has_candidates.keys():
            example = self.examples[image_id]
            clicks = normalize_marks(example)[[not mark.is_box for mark in example.evidence.marks], :2]
            prompt_id = self._box_prompt_id if self._uses_box_prompts else ""
            self._has_candidates[image_id] = not len(clicks) or self.segmenter.has_candidates(
                example, clicks, prompt_id
            )
        pending_count = sum(not self._has_candidates[image_id] for image_id in self.examples)
        return self.segmenter.seconds_per_image * pending_count

    def describe_status(self) -> str:
        """Return a sentence about the blend weight, or "" if SAM 2 is unavailable. Never runs SAM 2."""
        if not self.is_available:
            return ""
        weight = 1 if self.is_sam_only else self._calibration.blend_weight
        sample_count = self._calibration.sample_count
        basis = f"calibrated on {sample_count} drawn boxes" if sample_count else "default until more boxes are drawn"
        return f"SAM 2 blend weight {weight:.0%} ({basis})."

    def _fit_margins(self, with_box_prompts: bool) -> SamCalibration:
        """Fit margins on the newest drawn boxes. As box prompts, they measure how SAM 2 alters a correct box."""
        all_boxes: list[Tensor] = []
        all_candidates = []
        drawn_indices = {
            key: list_drawn_indices(example)[:MAX_BOXES_PER_IMAGE] for key, example in self.examples.items()
        }
        box_counts = {key: len(indices) for key, indices in drawn_indices.items()}
        for image_id in _select_reference_ids(reversed(list(self.examples.values())), box_counts, MAX_MARGIN_IMAGES):
            example, indices = self.examples[image_id], drawn_indices[image_id]
            drawn_boxes = normalize_marks(example)[indices]
            clicks = normalize_marks(simulate_clicks(example, indices))[indices, :2]
            box_prompts = (drawn_boxes, DRAWN_BOX_PROMPT_ID) if with_box_prompts else ()
            all_candidates.append(self.segmenter.get_candidates(example, clicks, *box_prompts))
            all_boxes.append(drawn_boxes)
        if not all_boxes:
            return SamCalibration()
        return SamCalibration.from_boxes(torch.cat(all_boxes), torch.cat(all_candidates))

    def _calibrate(self) -> SamCalibration:
        calibration = self._fit_margins(with_box_prompts=False)
        samples = {
            image_id: rows
            for image_id, rows in self._calibration_samples.items()
            if image_id in self.examples and len(rows)
        }
        if not samples:
            return calibration
        drawn_boxes, clicks, query_boxes = torch.cat(list(samples.values())).split([4, 2, 4], 1)
        sam_candidates = torch.cat(
            [self.segmenter.get_candidates(self.examples[image_id], rows[:, 4:6]) for image_id, rows in samples.items()]
        )
        sam_candidates = _rescore_with_click_prior(sam_candidates, clicks, ClickPrior())
        return calibration.select_blend_weight(drawn_boxes, query_boxes, sam_candidates)

    def _get_sam_candidates(self, example: Example, clicks: Tensor, query_boxes: Tensor, may_run_sam: bool) -> Tensor:
        """Return the candidates of `clicks`, with the margins applied."""
        segmenter = self.segmenter
        self._has_candidates[example.id] = True
        sam_candidates = self._calibration.apply_margins(segmenter.get_candidates(example, clicks))
        if self._uses_box_prompts and may_run_sam and self._box_prompt_calibration is None:
            self._box_prompt_calibration = self._fit_margins(with_box_prompts=True)
        if self._box_prompt_calibration and (
            may_run_sam or segmenter.has_candidates(example, clicks, self._box_prompt_id)
        ):
            prompted = segmenter.get_candidates(example, clicks, query_boxes, self._box_prompt_id)
            sam_candidates = torch.cat([sam_candidates, self._box_prompt_calibration.apply_margins(prompted)], 1)
        return sam_candidates
