"""Dependencies and parameter types that the routes share: the open project, the current user, bounded integers."""

from typing import Annotated

from fastapi import Depends, Header, HTTPException, Path, Query, Request
from fastapi.security import HTTPBearer
from pydantic import Field

from app.web.workspace import Workspace
from db.catalog.classes import MAX_CLASSES
from db.store import Store
from db.users.accounts import User

# Only documents the scheme in the OpenAPI description. AuthMiddleware verifies the token.
_bearer_scheme = HTTPBearer(auto_error=False, description="A token from the Team tab. Not needed without accounts.")


async def _get_workspace(request: Request) -> Workspace:
    workspace: Workspace = request.app.state.workspace
    return workspace


CurrentWorkspace = Annotated[Workspace, Depends(_get_workspace)]


async def _get_store(
    request: Request,
    expected_project_uid: Annotated[str | None, Header(alias="x-project", include_in_schema=False)] = None,
) -> Store:
    """Return the open project's store. Reject a page that was loaded while a different project was open."""
    workspace = await _get_workspace(request)
    if expected_project_uid not in (None, workspace.project_uid):
        raise HTTPException(412, "another project is open now")
    return workspace.store


async def get_current_user(
    request: Request,
    _: Annotated[object, Depends(_bearer_scheme)],
    # The header keeps its name, because a page that was loaded before an upgrade still sends it.
    expected_user_id: Annotated[int | None, Header(alias="x-person", include_in_schema=False)] = None,
) -> User:
    """Return the user that AuthMiddleware authenticated. Reject a page that was loaded by a different user."""
    user: User = request.state.user
    if expected_user_id not in (None, user.id):
        raise HTTPException(412, "another user is logged in now")
    return user


CurrentUser = Annotated[User, Depends(get_current_user)]


async def require_lead(user: CurrentUser) -> None:
    if not user.is_lead:
        raise HTTPException(403, "only a lead may do this")


OpenStore = Annotated[Store, Depends(_get_store)]
PathId = Annotated[int, Path(ge=1, lt=2**31)]
Id = Annotated[int, Field(ge=1, lt=2**31)]
OptionalClassId = Annotated[int | None, Query(ge=1, le=MAX_CLASSES)]
Offset = Annotated[int, Query(ge=0, lt=2**31)]
Limit = Annotated[int, Query(ge=1, le=200)]
