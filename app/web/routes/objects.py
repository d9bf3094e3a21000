"""Routes of the Refine view: leasing single objects, and storing and undoing their verdicts."""

import heapq
import math
from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, Body, Depends
from pydantic import Field

from app.web.routes.dependencies import CurrentUser, Id, OpenStore, require_lead
from app.web.schemas import MAX_SESSION_SECONDS, StrictBody, Task
from db.enums import ObjectTaskKind, ObjectVerdict
from db.labelling import object_tasks, object_verdicts, review
from db.labelling.object_tasks import ObjectTask
from db.predictions import proposals, unboxed
from detector.data.labels import BoxXYXY, Mark, Origin

MAX_NEIGHBOURS = 100
MIN_REGION_SIDE = 128  # image pixels
REFINE_REGION_RATIO = 2.0  # of the region's side to the longer side of the box
MIN_CHECK_REGION_RATIO = 1.5

router = APIRouter(tags=["refining"])


@dataclass(frozen=True)
class ModelBox:
    corners: BoxXYXY
    expected_iou: float
    alternatives: tuple[BoxXYXY, ...]


@dataclass(frozen=True)
class LeasedObject:
    """An object task. A check has no `box`, and its neighbours are points, so that nothing suggests an extent."""

    id: int
    kind: ObjectTaskKind
    image_id: int
    name: str
    url: str
    width: int
    height: int
    class_id: int
    point: tuple[float, float] | None  # the click; in a check without one, the centre of the model's box
    box: ModelBox | None
    region: BoxXYXY  # the part of the image to show
    neighbours: list[Mark]  # the nearest other objects; a model's box has the origin "accepted"

    @classmethod
    def from_task(cls, task: ObjectTask) -> LeasedObject:
        image, detection = Task.from_record(task.record), task.detection
        is_check = task.kind == ObjectTaskKind.CHECK
        return cls(
            id=task.id,
            kind=task.kind,
            image_id=image.id,
            name=image.name,
            url=image.url,
            width=image.width,
            height=image.height,
            class_id=detection.class_id,
            point=task.point if is_check or (task.mark and not task.mark.is_box) else None,
            box=None if is_check else ModelBox(detection.corners, task.expected_iou, detection.alternatives),
            region=_compute_region(task),
            neighbours=_list_neighbours(task),
        )


def _compute_region(task: ObjectTask) -> BoxXYXY:
    """Return a square around the object. In a check its side is a power of 2, which tells little about the box."""
    corners = task.detection.corners
    is_check = task.kind == ObjectTaskKind.CHECK
    x, y = centre = task.point if is_check else _get_centre(corners)
    extent = 2 * max(abs(value - centre[index % 2]) for index, value in enumerate(corners))
    side = max(MIN_REGION_SIDE, extent * (MIN_CHECK_REGION_RATIO if is_check else REFINE_REGION_RATIO))
    radius = (2 ** math.ceil(math.log2(side)) if is_check else side) / 2
    file = task.record.file
    if 2 * radius >= max(file.width, file.height):
        return 0, 0, file.width, file.height
    return x - radius, y - radius, x + radius, y + radius  # not clipped, so that every object is at the same position


def _get_centre(corners: BoxXYXY) -> tuple[float, float]:
    left, top, right, bottom = corners
    return (left + right) / 2, (top + bottom) / 2


def _list_neighbours(task: ObjectTask) -> list[Mark]:
    label, pseudo_label = task.record.label, task.record.pseudo_label
    marks = dict(enumerate(label.without_masks().marks if label else ()))
    for index, detection in enumerate(pseudo_label.kept if pseudo_label else ()):
        if not (detection.dropped or (index in marks and marks[index].is_box)):
            marks[index] = Mark(detection.corners, detection.class_id, Origin.ACCEPTED)
    others = (mark for index, mark in marks.items() if index != task.index)
    nearest = heapq.nsmallest(MAX_NEIGHBOURS, others, key=lambda mark: math.dist(_get_centre(mark.corners), task.point))
    if task.kind == ObjectTaskKind.CHECK:
        return [Mark(_get_centre(mark.corners), mark.class_id) for mark in nearest]
    return nearest


class LeaseBody(StrictBody):
    kind: ObjectTaskKind = ObjectTaskKind.REFINE
    count: int = Field(ge=0, le=50)
    held: list[Id] = Field([], max_length=1000, description="The tasks to keep. The caller's others are released.")


@router.post("/objects/leases")
def lease_objects(store: OpenStore, user: CurrentUser, body: LeaseBody) -> list[LeasedObject]:
    """Lease the next objects: to refine, those with the lowest expected IoU; to check, random boxes of the model."""
    with store.write_transaction() as session:
        tasks = object_tasks.lease_tasks(session, body.kind, user.name, body.count, body.held)
    return [LeasedObject.from_task(task) for task in tasks]


@router.post("/objects/crop", dependencies=[Depends(require_lead)])
def lease_crop(store: OpenStore, user: CurrentUser, crop: review.Crop) -> LeasedObject:
    """Lease the object of a crop of the Review grid."""
    with store.write_transaction() as session:
        return LeasedObject.from_task(object_tasks.lease_crop(session, crop, user.name))


@dataclass(frozen=True)
class ObjectSummary:
    pending_count: int  # boxes to refine
    skipped_count: int
    unboxed_image_count: int  # weakly labelled images that wait for a pseudo-label
    undo_tokens: list[str]  # the caller's recent verdicts, newest first


@router.get("/objects")
def get_object_summary(store: OpenStore, user: CurrentUser) -> ObjectSummary:
    """Return how much is left to refine, and the verdicts that the caller can undo."""
    with store.read_transaction() as session:
        counts = proposals.get_box_counts(session)
        return ObjectSummary(
            pending_count=counts.pending_count,
            skipped_count=counts.pseudo_label_count - counts.pending_count,
            unboxed_image_count=unboxed.count_unboxed_images(session).pending,
            undo_tokens=list(object_verdicts.get_undo_times(session, user.name)),
        )


class VerdictBody(StrictBody):
    token: str = Field(min_length=8, max_length=64, description="The verdict's idempotency key.")
    task_id: Id
    verdict: ObjectVerdict
    corners: BoxXYXY | None = Field(None, description="The new box, for `alternative`, `edit` and `draw`.")
    class_id: Id | None = Field(None, description="The new class, if it changes.")
    active_seconds: float = Field(ge=0, le=MAX_SESSION_SECONDS)


@router.put("/objects/verdict")
def submit_verdict(store: OpenStore, user: CurrentUser, body: VerdictBody) -> None:
    """Store the verdict of one of the caller's object tasks."""
    with store.write_transaction() as session:
        object_verdicts.apply_verdict(session, object_verdicts.Submission(**dict(body)), user.name)


@router.post("/objects/undo")
def undo_verdict(
    store: OpenStore, user: CurrentUser, token: Annotated[str, Body(embed=True, max_length=64)]
) -> LeasedObject:
    """Undo the caller's verdict `token`, and return its task, which is leased again."""
    with store.write_transaction() as session:
        return LeasedObject.from_task(object_verdicts.undo_verdict(session, token, user.name))
