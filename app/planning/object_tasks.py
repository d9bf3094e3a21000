"""Decides when the queue serves single objects, to check or to refine, and when no work is left."""

import math
from dataclasses import dataclass

from app.planning.goal import read_planning_state
from app.planning.quality_forecast import meets_quality_target
from app.planning.state import ProjectState
from db.enums import ObjectTaskKind, TaskType
from db.labelling import queue
from db.metrics import planning
from db.metrics.quality import LabelQuality, estimate_label_quality
from db.metrics.verdicts import count_checks
from db.store import Session

# Switching between images and objects costs time, so objects wait for a run of MIN_RUN_LENGTH while images are left.
MIN_RUN_LENGTH = 5
MAX_RUN_LENGTH = 10
# An earlier model's boxes say little about the dataset's, and further training improves them at no cost.
MIN_MODEL_STEPS = 300

BASE_CHECK_COUNT = 30
BOXES_PER_CHECK = 20  # until BASE_CHECK_COUNT
CHECKS_PER_DOUBLING = 8  # of the model's boxes, after BASE_CHECK_COUNT
EARLY_CHECK_COUNT = 10  # allowed before MIN_MODEL_STEPS
FINAL_CHECK_COUNT = 10  # of the latest model, when no unlabelled image is left
REFINEMENTS_PER_CHECK = 25  # the model keeps changing while users refine
MAX_CHECKED_FRACTION = 0.2

# Refining is worth its time while it gains this much IoU in the time that drawing one box takes.
MIN_IOU_GAIN = 0.3
MIN_IOU_GAIN_FOR_TARGET = 0.05


@dataclass(frozen=True)
class ObjectRun:
    """The object tasks that are due. The fields are the keys of `GET /api/queue/objects`."""

    kind: ObjectTaskKind | None = None
    count: int = 0
    done: str | None = None  # why the work is finished, if no image and no object task is left


def _count_due_checks(state: ProjectState, model_box_count: int, checked_count: int, is_model_ready: bool) -> int:
    counts = state.verdict_counts
    box_count = model_box_count + counts.changed
    base_box_count = BASE_CHECK_COUNT * BOXES_PER_CHECK
    target_count = min(box_count / BOXES_PER_CHECK, BASE_CHECK_COUNT)
    if not state.unlabelled_count:
        target_count = BASE_CHECK_COUNT + FINAL_CHECK_COUNT
    target_count += CHECKS_PER_DOUBLING * math.log2(max(1, box_count / base_box_count))
    target_count += min(BASE_CHECK_COUNT, counts.refined / REFINEMENTS_PER_CHECK)
    if not is_model_ready:
        target_count = min(target_count, EARLY_CHECK_COUNT)
    return min(model_box_count, int(min(target_count, MAX_CHECKED_FRACTION * box_count)) - checked_count)


def _count_due_for_fraction(state: ProjectState, refine_fraction: float) -> int:
    counts = state.verdict_counts
    return int(refine_fraction * (state.box_counts.pending_count + counts.refined)) - counts.refined


def _count_due_with_images(state: ProjectState) -> int:
    """Return the verdicts that bring the refined fraction of the clicked images to that of the plan."""
    if state.policy.refine_fraction is not None:
        return _count_due_for_fraction(state, state.policy.refine_fraction)
    if state.mixture or not state.unlabelled_count:
        return 0
    target_counts = state.compute_queue_target()
    planned_count = target_counts[TaskType.REFINE] / max(1, target_counts[TaskType.POINTS])
    missing_count = planned_count * state.image_counts[TaskType.POINTS] - state.image_counts[TaskType.REFINE]
    return int(missing_count * state.verdicts_per_image)


def _count_boxes_above_gain(state: ProjectState, min_iou_gain: float) -> int:
    """Return how many of the next boxes gain at least `min_iou_gain` in the time that drawing a box takes."""
    verdicts = state.verdict_model.predict(state.lowest_expected_ious)
    return int((verdicts.iou_gain * state.verdict_model.draw_seconds >= min_iou_gain * verdicts.seconds).sum())


def _is_target_met(session: Session, state: ProjectState, quality: LabelQuality) -> bool:
    """Return whether the policy has a target, and all of its targets are met."""
    policy = state.policy
    if policy.target_ap and (planning.get_latest_ap(session) or 0) < policy.target_ap:
        return False
    has_target = bool(policy.target_ap) or policy.has_quality_target
    return has_target and meets_quality_target(policy, quality.mean_iou.value, quality.bad_fraction.value)


def _plan_final_run(session: Session, state: ProjectState, quality: LabelQuality) -> ObjectRun:
    """Return the next run when no image is left, or else why the work is finished."""
    policy = state.policy
    if policy.refine_fraction is not None:
        due_count = _count_due_for_fraction(state, policy.refine_fraction)
        reason = "The planned fraction of the boxes is refined."
    elif _is_target_met(session, state, quality):
        due_count = 0
        reason = "The target is met."
    else:
        due_count = _count_boxes_above_gain(
            state, MIN_IOU_GAIN_FOR_TARGET if policy.has_quality_target else MIN_IOU_GAIN
        )
        has_target = policy.target_ap or policy.has_quality_target
        reason = "The target is not met, but no box is worth refining." if has_target else "No box is worth refining."
    if due_count > 0:
        return ObjectRun(ObjectTaskKind.REFINE, min(due_count, MAX_RUN_LENGTH))
    return ObjectRun(done=None if quality.pending_image_count else reason)


def plan_object_run(session: Session, author: str) -> ObjectRun:
    """Return the object tasks that the queue serves to `author` before the next image."""
    quality = estimate_label_quality(session)
    if quality is None:
        return ObjectRun()
    state = read_planning_state(session)
    is_model_ready = planning.get_pseudo_label_steps(session) >= MIN_MODEL_STEPS
    has_images = queue.has_image_tasks(session, author)
    min_count = MIN_RUN_LENGTH if has_images else 1

    check_count = _count_due_checks(state, quality.model_box_count, count_checks(session), is_model_ready)
    if check_count >= min_count:
        return ObjectRun(ObjectTaskKind.CHECK, min(check_count, MAX_RUN_LENGTH))
    if not has_images:
        return _plan_final_run(session, state, quality)
    refine_count = min(_count_due_with_images(state), state.box_counts.pending_count) if is_model_ready else 0
    if refine_count >= min_count:
        return ObjectRun(ObjectTaskKind.REFINE, min(refine_count, MAX_RUN_LENGTH))
    return ObjectRun()
