"""Routes of the Live tab."""

from typing import Annotated

from fastapi import APIRouter, Body

from app.web.routes.dependencies import CurrentUser, Limit, Offset, OpenStore
from app.web.schemas import Task, TaskPage
from db.catalog import images
from db.labelling import acceptance
from db.predictions import pseudo_labels

router = APIRouter(tags=["review"])


@router.get("/live")
def list_pseudo_labelled(store: OpenStore, unlabelled: bool = False, offset: Offset = 0, limit: Limit = 24) -> TaskPage:
    """Return the weakly labelled images that have pseudo-labels or, with `unlabelled`, the unlabelled ones."""
    with store.read_transaction() as session:
        return TaskPage.from_records(*pseudo_labels.list_pseudo_labelled(session, unlabelled, offset, limit))


@router.post("/live/undo")
def undo_acceptance(
    store: OpenStore, user: CurrentUser, token: Annotated[str, Body(embed=True, max_length=64)]
) -> Task:
    """Revert the caller's label with this `token`, unless its image has changed since. Return the image's task."""
    with store.write_transaction() as session:
        image_id = acceptance.undo_acceptance(session, token, user.name)
        return Task.from_record(images.get_record(session, image_id))
