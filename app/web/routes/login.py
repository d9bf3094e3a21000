"""Routes for logging in, logging out and changing a password."""

from typing import Annotated

from fastapi import APIRouter, Body, HTTPException, Request, Response

from app.web.middleware import get_cookie_name
from app.web.routes.dependencies import CurrentUser, CurrentWorkspace
from db.catalog import classes
from db.store import Session, Store
from db.users import accounts

CredentialText = Annotated[str, Body(max_length=1000)]

public_router = APIRouter(tags=["login"])
router = APIRouter(tags=["login"])


def _get_cookie_path(request: Request) -> str:
    return f"{request.app.state.sub_path}/"


def issue_login_cookie(request: Request, response: Response, session: Session, account_id: int) -> None:
    """Store a new login of `account_id`, and set its cookie on `response`."""
    response.set_cookie(
        get_cookie_name(request.app.state.workspace),
        accounts.issue_credential(session, account_id),
        max_age=accounts.LOGIN_TTL_SECONDS,
        path=_get_cookie_path(request),
        httponly=True,
        samesite="lax",
        secure=request.url.scheme == "https",
    )


def _verify_credentials(request: Request, store: Store, name: str, password: str) -> int:
    """Return the id of the account `name`. Raise 401 for wrong credentials, and 429 after too many failures."""
    client_address = request.client.host if request.client else ""
    with request.app.state.login_rate_limiter.track_attempt(classes.normalize_name(name), client_address):
        with store.read_transaction() as session:
            account = accounts.find_account(session, name)
        # The hash is computed first, so that an unknown name takes as long as a wrong password.
        if not accounts.verify_password(account, password) or account is None:
            raise HTTPException(401, "the name or the password is wrong")
    return account.id


@public_router.post("/login")
def log_in(
    request: Request, response: Response, workspace: CurrentWorkspace, name: CredentialText, password: CredentialText
) -> None:
    """Set a login cookie. Fails with 429 after five failures for one name within a minute."""
    account_id = _verify_credentials(request, workspace.main_store, name, password)
    with workspace.main_store.write_transaction() as session:
        issue_login_cookie(request, response, session, account_id)


@router.post("/logout")
def log_out(request: Request, response: Response, workspace: CurrentWorkspace) -> None:
    """Revoke the login cookie."""
    cookie_name = get_cookie_name(workspace)
    with workspace.main_store.write_transaction() as session:
        accounts.log_out(session, request.cookies.get(cookie_name, ""))
    response.delete_cookie(cookie_name, _get_cookie_path(request))


@router.put("/password")
def change_password(
    request: Request,
    response: Response,
    workspace: CurrentWorkspace,
    user: CurrentUser,
    old: CredentialText,
    new: CredentialText,
) -> None:
    """Change the caller's password, and revoke the caller's other logins."""
    _verify_credentials(request, workspace.main_store, user.name, old)
    password_hash = accounts.hash_password(new)
    with workspace.main_store.write_transaction() as session:
        accounts.update_account(session, user.id, None, None, password_hash)
        issue_login_cookie(request, response, session, user.id)
