"""COCO mAP and related metrics of detections against ground-truth boxes."""

import contextlib
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from scipy.optimize import linear_sum_assignment

from detector.box_ops import compute_iou_and_giou
from detector.data.labels import BoxXYXY, Detection, Example

BOOTSTRAP_SAMPLES = 200
RECALL_THRESHOLDS = np.linspace(0, 1, 101)
COCO_MAX_DETECTIONS = 100  # per image; raised for crowded images

type ImageResult = dict[str, Any]  # an item of `COCOeval.evalImgs`: the matches of one class in one image


@dataclass(frozen=True)
class DetectionMetrics:
    """AP values are in percent. A class without ground-truth objects has no AP and is excluded from the means."""

    ap: float  # mAP@[.5:.95]
    ap50: float  # mAP@.5
    class_ap: dict[int, float]
    false_positives: int | None  # at 50% recall and IoU 0.5; None if that recall is never reached
    # mAP on bootstrap samples of the images. The samples depend only on the images, so two models can be paired.
    bootstrap_ap: tuple[float, ...] = ()
    jackknife_ap: tuple[float, ...] = ()  # mAP without each image, in order of image id; needs `with_jackknife`


class _FlagAwareEvaluator(COCOeval):  # type: ignore[misc]
    """COCOeval that applies COCO's `ignore`, which pycocotools overwrites with `iscrowd`, and VOC's `difficult`.

    Neither kind of object counts towards recall. As in COCO's MATLAB API, an `ignore` object absorbs one detection that
    matches no other object. As in the VOC devkit, a `difficult` object absorbs every detection that overlaps it most.
    """

    _gts: dict[tuple[int, int], list[dict[str, Any]]]

    def computeIoU(self, imgId: int, catId: int) -> Any:
        iou: Any = super().computeIoU(imgId, catId)  # [detections, objects]
        objects = self._gts[imgId, catId]
        is_difficult = np.array([annotation.get("difficult", False) for annotation in objects])
        if len(iou) and is_difficult.any():
            is_crowd = np.array([annotation["iscrowd"] for annotation in objects], dtype=bool)
            is_absorbed = is_difficult[np.where(is_crowd, 0, iou).argmax(1)]
            iou = np.where(is_crowd | (is_absorbed[:, None] == is_difficult), iou, 0)
        for annotation in objects:
            # From here on, `iscrowd` only permits several matches: the overlap is already computed as IoU.
            annotation["iscrowd"] |= annotation.get("difficult", False)
            annotation["ignore"] = annotation["iscrowd"] or annotation.get("is_ignored", False)
        return iou


def evaluate_detections(
    examples: Sequence[Example], detections: Sequence[Sequence[Detection]], with_jackknife: bool = False
) -> DetectionMetrics | None:
    """Score each example's `detections`, for the classes that it covers. Return None if there are no objects."""
    class_ids = sorted(
        {mark.class_id for example in examples for mark in example.evidence.marks if mark.class_id is not None}
    )
    if not class_ids:
        return None
    evaluator = _run_coco_evaluation(examples, detections, class_ids)
    precision = 100 * evaluator.eval["precision"][..., 0, 0]  # [IoU thresholds, recall thresholds, classes]
    has_objects = precision[0, 0] >= 0
    if not has_objects.any():
        return None
    mean_ap = float(precision[..., has_objects].mean())
    results = [result for result in evaluator.evalImgs if result]
    image_ids = sorted(example.id for example in examples)
    image_count = len(image_ids)
    sample_counts = np.random.default_rng(0).multinomial(
        image_count, [1 / image_count] * image_count, BOOTSTRAP_SAMPLES
    )
    bootstrap_ap = compute_weighted_ap(results, dict(zip(image_ids, sample_counts.T, strict=True)))
    jackknife_ap = np.empty(0)
    if with_jackknife:
        jackknife_ap = compute_weighted_ap(results, dict(zip(image_ids, 1 - np.eye(image_count), strict=True)))
    return DetectionMetrics(
        ap=mean_ap,
        ap50=float(precision[0][:, has_objects].mean()),
        class_ap={class_id: float(precision[..., i].mean()) for i, class_id in enumerate(class_ids) if has_objects[i]},
        false_positives=_count_false_positives_at_half_recall(results),
        bootstrap_ap=tuple(np.nan_to_num(bootstrap_ap, nan=mean_ap)),
        jackknife_ap=tuple(np.nan_to_num(jackknife_ap, nan=mean_ap).tolist()),
    )


def compute_weighted_ap(results: list[ImageResult], image_counts: Mapping[int, NDArray[Any]]) -> NDArray[np.float64]:
    """Return the COCO mAP [samples] if each image occurred `image_counts[image_id]` [samples] times.

    `results` must be grouped by class. A sample without objects gets NaN.
    """
    sample_count = len(next(iter(image_counts.values())))
    ap_sums = np.zeros(sample_count)
    class_counts = np.zeros(sample_count)
    for _, group in groupby(results, lambda result: result["category_id"]):
        class_results = list(group)
        counts = np.stack([image_counts[result["image_id"]] for result in class_results], 1)  # [samples, images]
        object_counts = counts @ [_count_objects(result) for result in class_results]
        class_counts += object_counts > 0
        image_weights = counts.astype(np.float32)

        # One column per detection, by descending score, and one row per IoU threshold.
        order = np.argsort(-np.concatenate([result["dtScores"] for result in class_results]), kind="stable")
        is_matched = np.hstack([result["dtMatches"] > 0 for result in class_results])[:, order]
        is_counted = ~np.hstack([result["dtIgnore"] > 0 for result in class_results])[:, order]
        detection_counts = [len(result["dtScores"]) for result in class_results]
        image_indices = np.repeat(np.arange(len(class_results)), detection_counts)[order]
        for is_true_positive, is_included in zip(is_matched & is_counted, is_counted, strict=True):
            # Precision is needed only at the true positives, where recall changes.
            ranks = np.flatnonzero(is_true_positive)
            prefix = slice(ranks.max(initial=-1) + 1)
            predicted = (image_weights[:, image_indices[prefix]] * is_included[prefix]).cumsum(1)[:, ranks]
            true_positives = image_weights[:, image_indices[ranks]].cumsum(1, dtype=np.float64)
            precision = np.maximum.accumulate((true_positives / predicted.clip(min=1))[:, ::-1], 1)[:, ::-1]
            recall = true_positives / np.maximum(object_counts, 1)[:, None]
            threshold_counts = np.diff(np.searchsorted(RECALL_THRESHOLDS, recall, "right"), prepend=0)
            ap_sums += (precision * threshold_counts).sum(1) / len(RECALL_THRESHOLDS) / len(is_matched)
    return 100 * ap_sums / np.where(class_counts, class_counts, np.nan)


def compute_label_iou(examples: Sequence[Example], pseudo_labels: Sequence[Sequence[Detection]]) -> float | None:
    """Return the mean IoU of `pseudo_labels` with the matched true boxes of their class, or None without boxes.

    A missing or extra box counts as IoU 0.
    """
    iou_sum = 0.0
    box_count = 0
    for example, detections in zip(examples, pseudo_labels, strict=True):
        marks = example.evidence.marks
        box_count += max(len(marks), len(detections))
        if marks and detections:
            true_boxes = torch.tensor([mark.corners for mark in marks])
            predicted_boxes = torch.tensor([detection.corners for detection in detections])
            true_classes = np.array([mark.class_id or 0 for mark in marks])
            is_same_class = true_classes[:, None] == np.array([detection.class_id for detection in detections])
            iou = compute_iou_and_giou(true_boxes[:, None], predicted_boxes)[0].numpy() * is_same_class
            iou_sum += float(iou[linear_sum_assignment(iou, maximize=True)].sum())
    return iou_sum / box_count if box_count else None


def _count_objects(result: ImageResult) -> int:
    return int((result["gtIgnore"] == 0).sum())


def _count_false_positives_at_half_recall(results: list[ImageResult]) -> int | None:
    object_count = sum(map(_count_objects, results))
    scores = np.concatenate([result["dtScores"] for result in results])
    # Row 0 is the IoU threshold 0.5.
    is_matched = np.concatenate([result["dtMatches"][0] > 0 for result in results])
    is_counted = ~np.concatenate([result["dtIgnore"][0] > 0 for result in results])
    true_positives = is_matched[is_counted][np.argsort(-scores[is_counted], kind="stable")].cumsum()
    rank = int(np.searchsorted(true_positives, object_count / 2))
    return rank + 1 - int(true_positives[rank]) if rank < len(true_positives) else None


def _run_coco_evaluation(
    examples: Sequence[Example], detections: Sequence[Sequence[Detection]], class_ids: list[int]
) -> COCOeval:
    ground_truth, predictions = [], []
    for example, image_detections in zip(examples, detections, strict=True):
        covered_ids = example.covered or frozenset()
        for mark in example.evidence.marks:
            if mark.class_id in covered_ids:
                ground_truth.append(_build_annotation(example, mark.corners, mark.class_id, difficult=mark.difficult))
        for crowd in example.evidence.crowds:
            flags = {"iscrowd": crowd.iscrowd, "is_ignored": True}
            ground_truth.append(_build_annotation(example, crowd.corners, crowd.class_id, **flags))
        for detection in image_detections:
            if detection.class_id in covered_ids:
                predictions.append(
                    _build_annotation(example, detection.corners, detection.class_id, score=detection.score)
                )
    with contextlib.redirect_stdout(io.StringIO()):
        evaluator = _FlagAwareEvaluator(
            _build_dataset(examples, class_ids, ground_truth), _build_dataset(examples, class_ids, predictions), "bbox"
        )
        evaluator.params.areaRng = [[0, float("inf")]]
        evaluator.params.areaRngLbl = ["all"]
        max_object_count = max(len(example.evidence.marks) for example in examples)
        evaluator.params.maxDets = [max(COCO_MAX_DETECTIONS, 2 * max_object_count)]
        evaluator.evaluate()
        evaluator.accumulate()
    return evaluator


def _build_annotation(example: Example, box: BoxXYXY, class_id: int | None, **extra_fields: float) -> dict[str, Any]:
    left, top, right, bottom = box
    width, height = right - left, bottom - top
    return {
        "image_id": example.id,
        "category_id": class_id,
        "iscrowd": 0,
        "bbox": [left, top, width, height],
        "area": width * height,
        **extra_fields,
    }


def _build_dataset(examples: Sequence[Example], class_ids: list[int], annotations: list[dict[str, Any]]) -> COCO:
    content: Any = {
        "images": [{"id": example.id} for example in examples],
        "categories": [{"id": class_id} for class_id in class_ids],
        # Ids start at 1, since COCOeval reads 0 as "unmatched".
        "annotations": [{**annotation, "id": index} for index, annotation in enumerate(annotations, 1)],
    }
    dataset = COCO()
    dataset.dataset = content
    dataset.createIndex()
    return dataset
