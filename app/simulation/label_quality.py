"""The true quality of a dataset's boxes, which only a simulation knows."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from app.formats.base.items import ExportOptions
from app.formats.exporter.snapshot import Snapshot
from app.simulation.annotator import SimulatedAnnotator
from db.enums import Split
from detector.data.labels import Mark
from detector.data.matching import compute_overlaps
from detector.data.quality import BAD_IOU


class TrueQuality(NamedTuple):
    mean_iou: float
    good_fraction: float  # of the boxes, with an IoU of at least BAD_IOU


def measure_quality(marks_by_image: Iterable[tuple[Sequence[Mark], Sequence[Mark]]]) -> TrueQuality:
    """Match the (true boxes, boxes) of each image by class and IoU. A missing or extra box counts as IoU 0."""
    ious: list[float] = []
    for true_boxes, boxes in marks_by_image:
        is_same_class = np.equal.outer([box.class_id or 0 for box in true_boxes], [box.class_id or 0 for box in boxes])
        overlaps = compute_overlaps(true_boxes, [box.corners for box in boxes]) * is_same_class
        ious += [*overlaps[linear_sum_assignment(overlaps, maximize=True)], *[0] * abs(len(true_boxes) - len(boxes))]
    return TrueQuality(float(np.mean(ious)), float(np.mean(np.array(ious) >= BAD_IOU)))


def measure_export(annotator: SimulatedAnnotator) -> tuple[TrueQuality, TrueQuality]:
    """Return the quality of the default export over all images, and over the training images that it includes."""
    store = annotator.store
    with store.read_transaction() as session:
        items = list(Snapshot(session, store.directory, ExportOptions(with_images=False)).iterate_items())
    truth = {image_id: example.evidence.marks for image_id, example in annotator.ground_truth.items()}
    boxes_by_id = {
        int(item.name): [Mark(box.corners, box.class_id) for box in item.boxes if not box.is_crowd] for item in items
    }
    training_ids = [int(item.name) for item in items if item.split == Split.TRAIN]
    return (
        measure_quality((truth[image_id], boxes_by_id.get(image_id, ())) for image_id in truth),
        measure_quality((truth[image_id], boxes_by_id[image_id]) for image_id in training_ids),
    )
