"""Routes that lease images to a user, renew the leases, and release them."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Body

from app.planning import object_tasks, task_assignment
from app.web.routes.dependencies import CurrentUser, Id, OpenStore, PathId
from app.web.routes.permissions import can_edit, is_hidden_gold, read_task
from app.web.schemas import StrictBody, Task
from db.labelling import gold, labels, leases
from db.store import Session

router = APIRouter(tags=["labelling"])


@router.post("/queue")
def lease_tasks(
    store: OpenStore,
    user: CurrentUser,
    count: Annotated[int, Body(ge=1, le=20)],
    held: Annotated[list[Id], Body(max_length=5000)],  # the ids whose leases the caller keeps; the name is public
    objects: Annotated[bool, Body()] = False,
) -> list[Task]:
    """Lease up to `count` more images to the caller, and release the caller's leases that are not in `held`.

    `objects` says that the caller also does the tasks of `GET /queue/objects`, which then replace some image tasks.
    """
    assignments = task_assignment.assign_tasks(store, user, count, held, can_refine=objects)
    return [Task.from_record(record, task_type) for record, task_type in assignments]


@router.get("/queue/objects")
def get_object_run(store: OpenStore, user: CurrentUser) -> object_tasks.ObjectRun:
    """Return the kind and number of object tasks that are due before the next image, or why the work is done."""
    with store.read_transaction() as session:
        return object_tasks.plan_object_run(session, user.name)


class LeaseBody(StrictBody):
    id: Id
    revision: int | None


@router.post("/leases")
async def renew_leases(
    store: OpenStore, user: CurrentUser, tasks: Annotated[list[LeaseBody], Body(embed=True, max_length=500)]
) -> list[Task]:
    """Extend the caller's leases. The result omits tasks that another user has submitted or leased meanwhile."""

    def renew_in_session(session: Session) -> list[Task]:
        renewed_tasks = []
        for task in tasks:
            access = leases.get_access(session, task.id)
            is_editable = can_edit(access, user)
            if is_hidden_gold(access, user) or leases.renew_lease(
                session, task.id, task.revision, user.name, is_editable
            ):
                renewed_tasks.append(read_task(session, task.id, user))
        return renewed_tasks

    return await asyncio.wrap_future(store.group_committer.submit(renew_in_session))


@router.get("/images/{image_id}")
def get_task(store: OpenStore, user: CurrentUser, image_id: PathId) -> Task:
    """Return an image's label, draft and pseudo-label."""
    with store.read_transaction() as session:
        return read_task(session, image_id, user)


@router.post("/images/{image_id}/skip")
def skip_image(store: OpenStore, user: CurrentUser, image_id: PathId) -> None:
    """Release an image and move it to the end of the queue."""
    with store.write_transaction() as session:
        if is_hidden_gold(leases.get_access(session, image_id), user):
            gold.save_answer(session, image_id, user.name, None, is_final=True)
        else:
            labels.skip_image(session, image_id, user.name)
