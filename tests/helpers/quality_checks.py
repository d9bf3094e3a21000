"""Clicked images with pseudo-labels of a known expected IoU, and checks of their boxes."""

import random
import uuid

from db.enums import ObjectTaskKind, ObjectVerdict
from db.labelling import object_tasks, object_verdicts
from detector.data.labels import Detection, Evidence, Mark, PseudoLabelSource
from tests.helpers.support import save_pseudo_label, store_label

BOXES = [(x, y, x + 10, y + 10) for x in range(0, 100, 20) for y in range(0, 80, 20)]


def click_boxes(store, name, expected_iou=None):
    store_label(store, name, Evidence(tuple(Mark((left + 5, top + 5), 1) for left, top, _, _ in BOXES)))
    if expected_iou:
        detections = (Detection(box, 1, 0.5, PseudoLabelSource.POINT, expected_iou=expected_iou) for box in BOXES)
        save_pseudo_label(store, name, *detections)


def answer_checks(store, count, verdict=ObjectVerdict.DRAW):
    """Answer `count` checks with a box whose IoU is 0.6, and return their tokens."""
    tokens = [uuid.uuid4().hex for _ in range(count)]
    generator = random.Random(0)
    with store.write_transaction() as session:
        for token in tokens:
            (task,) = object_tasks.lease_tasks(session, ObjectTaskKind.CHECK, "tester", 1, rng=generator)
            left, top, right, bottom = task.detection.corners
            corners = (left, top, right - 4, bottom) if verdict == ObjectVerdict.DRAW else None
            submission = object_verdicts.Submission(token, task.id, verdict, 6, corners)
            object_verdicts.apply_verdict(session, submission, "tester")
    return tokens
