"""Routes of the Team tab: users, tokens, quality control and instructions."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, Body, Request, Response
from pydantic import BaseModel

from app.web.routes.dependencies import CurrentUser, CurrentWorkspace, Id, OpenStore, PathId
from app.web.routes.login import issue_login_cookie
from db import settings
from db.enums import Role
from db.labelling import gold
from db.users import accounts, team
from detector.data.errors import UserError

router = APIRouter(tags=["team"])


@dataclass(frozen=True)
class Member:
    name: str
    work: team.AuthorStatistics
    id: int | None = None  # None for an author without an account, such as an import
    role: str | None = None
    is_active: bool = False


@dataclass(frozen=True)
class TeamResponse:
    members: list[Member]
    gold_images: int
    tokens: list[accounts.Token]


@router.get("/team")
def get_team(store: OpenStore) -> TeamResponse:
    """Return each author's label count, speed and agreement on gold images."""
    with store.read_transaction() as session:
        statistics_by_author = team.get_author_statistics(session)
        members = []
        for account in accounts.list_accounts(session):
            statistics = statistics_by_author.pop(account.name, team.AuthorStatistics())
            members.append(Member(account.name, statistics, account.id, account.role, account.is_active))
        members += [Member(author, statistics) for author, statistics in statistics_by_author.items()]
        return TeamResponse(members, gold.count_gold_images(session), accounts.list_tokens(session))


class NewUserBody(BaseModel):
    name: str
    role: Role
    password: str


@router.post("/users")
def create_user(
    request: Request,
    response: Response,
    workspace: CurrentWorkspace,
    store: OpenStore,
    user: CurrentUser,
    body: NewUserBody,
) -> dict[str, int]:
    """Create an account. The first must be a lead: it logs the caller in, and makes login mandatory."""
    if store is not workspace.main_store:
        raise UserError("the sample project cannot have accounts; leave it first")
    password_hash = accounts.hash_password(body.password)
    with store.write_transaction() as session:
        account = accounts.create_account(session, body.name, body.role, password_hash)
        if user == accounts.LOCAL_USER:
            issue_login_cookie(request, response, session, account.id)
    return {"id": account.id}


class UserUpdateBody(BaseModel):
    role: Role | None = None
    is_active: bool | None = None
    password: str | None = None


@router.patch("/users/{user_id}")
def update_user(store: OpenStore, user_id: PathId, body: UserUpdateBody) -> None:
    """Change a user's role or password, or deactivate or activate the user. The user's labels are kept."""
    password_hash = None if body.password is None else accounts.hash_password(body.password)
    with store.write_transaction() as session:
        account = accounts.update_account(session, user_id, body.role, body.is_active, password_hash)
        if not account.is_active:
            team.release_tasks(session, account.name)


@router.post("/tokens")
def create_token(
    store: OpenStore, user_id: Annotated[Id, Body()], name: Annotated[str, Body(min_length=1, max_length=60)]
) -> dict[str, str]:
    """Create an API token that acts as the user `user_id`. The token is returned only once."""
    with store.write_transaction() as session:
        return {"token": accounts.issue_credential(session, accounts.get_account(session, user_id).id, name)}


@router.delete("/tokens/{token_id}")
def revoke_token(store: OpenStore, token_id: PathId) -> None:
    """Revoke an API token."""
    with store.write_transaction() as session:
        accounts.revoke_token(session, token_id)


@router.post("/send-back")
def send_back_images(
    store: OpenStore, images: Annotated[list[Id], Body(max_length=1000)], note: Annotated[str, Body(max_length=500)]
) -> None:
    """Put submitted images first in their authors' queues, with a note."""
    with store.write_transaction() as session:
        team.send_back(session, images, note)


@router.post("/revert")
def revert_labels(store: OpenStore, author: Annotated[str, Body(embed=True)]) -> dict[str, int]:
    """Revert all labels and drafts of `author`, with the notes on those labels."""
    return {"images": team.revert_author(store, author)}


@router.post("/restore")
def restore_labels(store: OpenStore, author: Annotated[str, Body(embed=True)]) -> None:
    """Restore the reverted labels, drafts and notes of `author`."""
    team.restore_author(store, author)


@router.post("/gold")
def add_gold_images(store: OpenStore, count: Annotated[int, Body(embed=True, ge=1, le=1000)]) -> dict[str, int]:
    """Mark as gold up to `count` images that leads boxed or imported."""
    with store.write_transaction() as session:
        return {"added": gold.add_gold_images(session, count)}


@router.put("/instructions")
def set_instructions(store: OpenStore, body: settings.Instructions) -> None:
    """Set the plain text that annotators see beside the canvas."""
    with store.write_transaction() as session:
        settings.write_setting(session, body)
