"""The route that every page polls for the project's state."""

from dataclasses import dataclass

from fastapi import APIRouter

from app.project import status as project_status
from app.web.routes.dependencies import CurrentUser, CurrentWorkspace, OpenStore
from db import settings
from db.labelling import queue
from db.users.accounts import User

router = APIRouter(tags=["labelling"])


@dataclass(frozen=True)
class OverviewResponse(project_status.Overview):
    me: User
    instructions: str
    leased_to_others: int  # image count
    warnings: list[str]
    returned_ids: list[int]  # images that the queue serves to this user before any other
    is_click_model_loading: bool


@router.get("/overview")
def get_overview(workspace: CurrentWorkspace, store: OpenStore, user: CurrentUser) -> OverviewResponse:
    """Return the project's classes, totals and worker state, and the current user."""
    click_client = workspace.click_client
    with store.read_transaction() as session:
        return OverviewResponse(
            **vars(project_status.get_overview(session)),
            me=user,
            instructions=settings.read_setting(session, settings.Instructions).text,
            leased_to_others=queue.count_leased_to_others(session, user.name),
            warnings=project_status.get_warnings(session, store.directory, user.is_lead),
            returned_ids=queue.get_returned_ids(session, user.name),
            is_click_model_loading=click_client is not None and click_client.is_loading,
        )
