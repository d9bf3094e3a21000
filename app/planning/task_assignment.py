"""Leases the next images to a user, and selects the task type of each."""

import math
from collections import Counter
from collections.abc import Collection, Mapping

from app.planning.forecast import MIN_BOXED_IMAGES
from app.planning.goal import read_planning_state
from app.planning.state import ProjectState
from app.planning.validation_budget import compute_validation_size, count_affordable_validation_images
from db.catalog import images
from db.catalog.images import ImageRecord
from db.enums import RequeueReason, TaskType
from db.labelling import gold, queue, validation
from db.store import Session, Store
from db.users.accounts import User

Assignment = tuple[ImageRecord, TaskType | None]

RUN_LENGTH = 5  # consecutive images of one task type, because switching tools costs time
# After a first run of click tasks, whole images with about this many boxes teach the model the project's box style.
STARTER_BOX_COUNT = 35
MIN_STARTER_IMAGES = 3  # for variety, unless they hold more than MAX_STARTER_BOX_COUNT
MAX_STARTER_BOX_COUNT = 100


def _select_most_underserved(weights: Mapping[TaskType, float], image_counts: Counter[TaskType]) -> TaskType:
    """Return the task type with the fewest completed runs relative to its weight."""
    return min(
        weights, key=lambda task_type: (max(0, image_counts[task_type]) // RUN_LENGTH + 0.5) / weights[task_type]
    )


def _count_starter_images(state: ProjectState) -> int:
    """Return how many training images are boxed whatever the plan: for the box style, and then for an ablation."""
    if state.policy.target_ap or state.validation_count >= validation.MIN_EVALUATION_IMAGES:
        return MIN_BOXED_IMAGES
    object_count = state.mean_image.objects
    min_count = min(MIN_STARTER_IMAGES, math.ceil(MAX_STARTER_BOX_COUNT / object_count))
    return min(MIN_BOXED_IMAGES, max(min_count, round(STARTER_BOX_COUNT / object_count)))


class TaskTypeSelector:
    """Selects task types so that labelled and leased images approach the fixed or the optimal mixture."""

    def __init__(self, state: ProjectState, leased_counts: Counter[TaskType], author: str | None = None) -> None:
        self._author = author
        self._has_fixed_mixture = bool(state.policy.mixture)
        self._starter_count = 0 if self._has_fixed_mixture else _count_starter_images(state)
        counts = {task_type: count for task_type, count in state.image_counts.items() if task_type != TaskType.REFINE}
        self._image_counts = leased_counts + Counter({task_type: int(count) for task_type, count in counts.items()})
        self._weights = state.mixture
        if self._has_fixed_mixture:
            self._image_counts.subtract(state.policy.images_before)
        elif not state.mixture:
            target_counts = state.compute_queue_target()
            self._weights = {
                task_type: target_counts[task_type]
                for task_type, count in counts.items()
                if target_counts[task_type] >= count + 1
            } or {TaskType.POINTS: 1}

    def select_task_type(self, record: ImageRecord) -> TaskType | None:
        """Return the task type for `record`, or None if its submitted label may be edited with any tool."""
        if record.is_validation:
            return TaskType.BOXES
        if record.label:
            return self._select_for_labelled(record)
        has_draft_marks = record.draft and record.draft.marks
        if record.prediction_import_id and record.pseudo_label and not (self._has_fixed_mixture or has_draft_marks):
            return TaskType.CHECK  # the predictions were imported to be verified
        counts = self._image_counts
        if counts[TaskType.BOXES] < self._starter_count:
            task_type = TaskType.POINTS if counts[TaskType.POINTS] < RUN_LENGTH else TaskType.BOXES
        elif self._starter_count and counts.total() < RUN_LENGTH:
            task_type = TaskType.POINTS
        else:
            task_type = _select_most_underserved(self._weights, counts)
        if task_type == TaskType.CHECK and (record.draft or not record.pseudo_label):
            task_type = TaskType.POINTS
        counts[task_type] += 1
        return task_type

    def _select_for_labelled(self, record: ImageRecord) -> TaskType | None:
        if self._author and record.auditor == self._author:
            return TaskType.CHECK if record.pseudo_label else TaskType.BOXES
        is_sent_back = record.requeue_reason == RequeueReason.SENT_BACK
        is_correction = record.is_fully_boxed or record.has_pending_edit or is_sent_back
        return None if is_correction or not record.pseudo_label else TaskType.CHECK


def assign_tasks(
    store: Store, user: User, count: int, leased_ids: Collection[int], can_refine: bool = False
) -> list[Assignment]:
    """Lease up to `count` more images to `user`, and release the user's leases that are not in `leased_ids`.

    `can_refine` says that the user also does object tasks, which replace the verification of weakly labelled images.
    """
    with store.read_transaction() as session:
        state = read_planning_state(session, can_refine)
    # Selection runs in a write transaction, so that concurrent requests get different images.
    return store.group_committer.submit(lambda session: _lease_tasks(session, state, user, count, leased_ids)).result()


def _lease_tasks(
    session: Session, state: ProjectState, user: User, count: int, leased_ids: Collection[int]
) -> list[Assignment]:
    validation.hold_out_images(session, validation.select_additions(session, compute_validation_size(state)))
    gold.remove_outdated(session)
    mixture = state.policy.mixture
    allows_verification = TaskType.CHECK in mixture if mixture else TaskType.REFINE not in state.seconds_per_image
    leased_counts = queue.count_leased(session, user.name, leased_ids)
    validation_limit = count_affordable_validation_images(state) - leased_counts.validation
    records = queue.select_next_images(session, count, leased_ids, user.name, allows_verification, validation_limit)
    if records and not user.is_lead:
        gold_id = gold.select_gold_image(session, user.name, leased_ids, len(records))
        if gold_id:
            records[-1] = gold.as_unlabelled(session, images.get_record(session, gold_id), user.name)

    selector = TaskTypeSelector(state, leased_counts.training, user.name)
    assignments = [(record, selector.select_task_type(record)) for record in records]
    task_types = {record.id: task_type for record, task_type in assignments if not record.is_gold}
    queue.acquire_leases(session, user.name, leased_ids, task_types)
    return assignments
