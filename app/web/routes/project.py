"""Routes that browse the project's images and change its classes, validation set and settings."""

from typing import Annotated

from fastapi import APIRouter, Body, Query

from app.web.routes.dependencies import CurrentWorkspace, Limit, Offset, OpenStore, OptionalClassId
from app.web.schemas import TaskPage
from db import settings
from db.catalog import browse, classes
from db.labelling import validation

router = APIRouter(tags=["project"])


@router.get("/images")
def list_images(
    store: OpenStore,
    image_filter: Annotated[browse.ImageFilter, Query(alias="filter")] = browse.ImageFilter.ALL,
    class_id: OptionalClassId = None,
    search: Annotated[str, Query(max_length=500)] = "",
    author: Annotated[str, Query(max_length=500)] = "",
    offset: Offset = 0,
    limit: Limit = 60,
) -> TaskPage:
    """Return a page of images with their labels. With `author`, the newest label comes first."""
    with store.read_transaction() as session:
        records, total = browse.list_images(session, image_filter, class_id, search, offset, limit, author)
        return TaskPage.from_records(records, total)


@router.post("/classes")
def add_class(store: OpenStore, name: Annotated[str, Body(embed=True)]) -> dict[str, int]:
    """Add the class `name` unless it exists, and return its id."""
    with store.write_transaction() as session:
        return {"id": classes.declare_classes(session, [name])[name]}


@router.post("/validation")
def grow_validation_set(store: OpenStore, count: Annotated[int, Body(embed=True, ge=1, le=1000)]) -> dict[str, int]:
    """Add up to `count` random images to the validation set."""
    with store.write_transaction() as session:
        return {"added": validation.grow_validation_set(session, count)}


@router.put("/training")
def set_training_settings(store: OpenStore, body: settings.TrainingSettings) -> None:
    """Pause or resume the worker."""
    with store.write_transaction() as session:
        settings.write_setting(session, body)


@router.put("/sample")
def show_sample(workspace: CurrentWorkspace, is_shown: Annotated[bool, Body(embed=True)]) -> None:
    """Open or close the sample project. A project with accounts cannot open it."""
    workspace.show_sample(is_shown)
