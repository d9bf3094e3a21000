"""Enumerations that the schema and the application share. Their values are stored and public, so they never change."""

from enum import StrEnum

from detector.data.labels import LabelKind


class ImageState(StrEnum):
    UNLABELLED = "untouched"
    UNFINISHED = "unfinished"  # has a draft and no submitted label
    FINISHED = "finished"  # has a submitted label


class Split(StrEnum):
    TRAIN = "train"
    VAL = "val"
    TEST = "test"


class TaskType(StrEnum):
    """The type of annotation that the queue requests for an image."""

    BOXES = "boxes"
    POINTS = "points"
    COUNTS = "counts"
    TAGS = "tags"
    CHECK = "check"  # verify the pseudo-label
    REFINE = "refine"  # single objects; only the planner's unit, never assigned to an image


TASK_TYPE_BY_KIND: dict[str, TaskType] = {
    LabelKind.BOXES: TaskType.BOXES,
    LabelKind.REVIEWED: TaskType.CHECK,
    LabelKind.CLASSLESS_BOXES: TaskType.POINTS,
    LabelKind.POINTS: TaskType.POINTS,
    LabelKind.COUNTS: TaskType.COUNTS,
    LabelKind.TAGS: TaskType.TAGS,
}


class Role(StrEnum):
    LEAD = "lead"
    ANNOTATOR = "annotator"


class Purpose(StrEnum):
    """The operation that created a revision."""

    LABELLING = "labelling"
    REVIEW = "review"  # verdicts on individual boxes
    MAINTENANCE = "upkeep"  # a class was merged, retired or restored, or an earlier object verdict was undone
    REFINE = "refine"
    CHECK = "check"


class RequeueReason(StrEnum):
    """The reason that an image with a submitted label is in the queue again."""

    SENT_BACK = "sent_back"  # by a lead
    REJECTED_BOX = "rejected_box"  # a review rejected the predicted box of a click


class BoxStatus(StrEnum):
    """The group in which a box of a submitted image is counted."""

    MANUAL = "manual"  # drawn or corrected by a user, or imported
    ACCEPTED = "accepted"  # a model's box that a user accepted
    PENDING = "pending"  # a pseudo-label box
    SKIPPED = "skipped"  # a pseudo-label box that a user skipped in Refine
    CLASS_ONLY = "class_only"  # the predicted class of a user's box, which is counted as MANUAL


class ObjectTaskKind(StrEnum):
    """A task on one object. Each value is also the Purpose of the task's revision."""

    REFINE = "refine"  # the box with the lowest expected IoU, which the user sees
    CHECK = "check"  # a uniformly random box of the model, which the user draws without seeing it


class ObjectVerdict(StrEnum):
    ACCEPT = "accept"
    ALTERNATIVE = "alternative"  # another box of the model was accepted
    EDIT = "edit"  # edges were moved
    DRAW = "draw"
    RECLASS = "reclass"  # the box was accepted with another class
    DELETE = "delete"
    SKIP = "skip"
