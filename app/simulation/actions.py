"""What a simulated annotator does with a task, and how long it takes. Only this side of a simulation sees the truth."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from app.planning.verdicts import MIN_ACCEPTED_IOU
from db.enums import ObjectTaskKind, ObjectVerdict
from db.labelling.object_tasks import ObjectTask
from db.settings import Costs
from detector.data.labels import BoxXYXY, Detection, Evidence, Mark, Origin
from detector.data.matching import compute_overlaps, match_marks

MAX_ALTERNATIVES = 2  # that the annotator looks at before drawing the box


class ObjectAction(NamedTuple):
    verdict: ObjectVerdict
    seconds: float
    corners: BoxXYXY | None = None


def simulate_verification(truth: Evidence, pseudo_boxes: Sequence[Detection], costs: Costs) -> tuple[Evidence, float]:
    """Look at every box, accept the accurate ones, and draw the other objects. Return the label and the seconds."""
    marks = list(truth.marks)
    overlaps = compute_overlaps(marks, [box.corners for box in pseudo_boxes])
    for mark_index, box_index in match_marks(truth.marks, pseudo_boxes):
        if overlaps[mark_index, box_index] >= MIN_ACCEPTED_IOU:
            box = pseudo_boxes[box_index]
            marks[mark_index] = Mark(box.corners, box.class_id, Origin.ACCEPTED)
    drawn_count = sum(mark.origin != Origin.ACCEPTED for mark in marks)
    seconds = costs.check_seconds * len(pseudo_boxes) + costs.box_seconds * drawn_count
    return replace(truth, marks=tuple(marks)), seconds


def _find_true_box(task: ObjectTask, truth: Evidence) -> Mark | None:
    """Return the object that `task` shows, or None if its box is a false positive."""
    label = task.record.label
    if label and not label.tags and task.index is not None and task.index < len(truth.marks):
        return truth.marks[task.index]  # a simulated label has a mark per object, in the same order
    return next((truth.marks[index] for index, _ in match_marks(truth.marks, [task.detection])), None)


def simulate_object_task(task: ObjectTask, truth: Evidence, costs: Costs) -> ObjectAction:
    """Draw a check. To refine, look at the box and then at each alternative until one is accurate, or else draw."""
    true_box = _find_true_box(task, truth)
    if true_box is None:
        return ObjectAction(ObjectVerdict.DELETE, costs.check_seconds)
    if task.kind == ObjectTaskKind.CHECK:
        return ObjectAction(ObjectVerdict.DRAW, costs.box_seconds, true_box.corners)
    boxes = [task.detection.corners, *task.detection.alternatives[:MAX_ALTERNATIVES]]
    for index, iou in enumerate(compute_overlaps([true_box], boxes)[0]):
        if iou >= MIN_ACCEPTED_IOU:
            seconds = (index + 1) * costs.check_seconds
            if index:
                return ObjectAction(ObjectVerdict.ALTERNATIVE, seconds, boxes[index])
            return ObjectAction(ObjectVerdict.ACCEPT, seconds)
    return ObjectAction(ObjectVerdict.DRAW, len(boxes) * costs.check_seconds + costs.box_seconds, true_box.corners)
