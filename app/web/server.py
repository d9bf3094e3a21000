"""Serves the API routes and the Gradio page from one uvicorn server."""

import errno
import re
import socket
import threading
import webbrowser
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import gradio as gr
import uvicorn
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse
from fastapi.staticfiles import StaticFiles

from app.web.middleware import LOOPBACK_HOSTS, AuthMiddleware
from app.web.rate_limit import LoginRateLimiter
from app.web.routes import router
from app.web.ui import page
from app.web.validation_messages import describe_validation_error
from app.web.workspace import Workspace
from db.catalog.images import ImageNotFoundError
from db.labelling.labels import EditConflictError
from db.store import Store, StoreUnavailableError
from db.users import accounts
from detector.data.errors import PartialCompletionError, UserError

STATIC = Path(__file__).with_name("static")
MAX_UPLOAD_SIZE = "4gb"
STATUS_CODE_BY_ERROR = {
    ImageNotFoundError: 404,
    EditConflictError: 409,
    PartialCompletionError: 500,
    StoreUnavailableError: 503,
}


def _handle_request_error(_request: Request, error: Exception) -> JSONResponse:
    """Convert a `RequestValidationError` or a `UserError` to a response with a one-line `detail`."""
    if isinstance(error, RequestValidationError):
        first_error = error.errors()[0]
        field_path = ".".join(map(str, first_error["loc"]))
        return JSONResponse({"detail": describe_validation_error(first_error), "field": field_path}, 422)
    return JSONResponse({"detail": str(error)}, STATUS_CODE_BY_ERROR.get(type(error), 422))


def create_api(workspace: Workspace, allowed_hosts: Collection[str] | None = None) -> FastAPI:
    """Return the app without the Gradio page. `allowed_hosts` is as for `AuthMiddleware`."""

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        yield
        workspace.close()

    # FastAPI's documentation pages are disabled because they load scripts from the internet.
    api = FastAPI(title="omnilabel", lifespan=lifespan, docs_url=None, redoc_url=None, openapi_url="/api/openapi.json")
    api.state.workspace = workspace
    api.state.login_rate_limiter = LoginRateLimiter()
    api.state.sub_path = ""
    api.include_router(router)
    api.add_api_route("/login", lambda: FileResponse(page.TEMPLATES / "login.html"), include_in_schema=False)
    api.mount("/ui", StaticFiles(directory=STATIC))
    api.add_exception_handler(UserError, _handle_request_error)
    api.add_exception_handler(RequestValidationError, _handle_request_error)
    api.add_middleware(AuthMiddleware, workspace=workspace, allowed_hosts=allowed_hosts)
    return api


def create_app(workspace: Workspace, allowed_hosts: Collection[str] | None = None, sub_path: str = "") -> FastAPI:
    """Return the API with the Gradio page mounted at its root."""
    app: FastAPI = gr.mount_gradio_app(
        create_api(workspace, allowed_hosts),
        page.build_page(workspace),
        path="/",
        root_path=sub_path or None,
        theme=page.THEME,
        css_paths=sorted((STATIC / "css").glob("*.css")),
        favicon_path=str(STATIC / "icon.svg"),
        footer_links=[],
        run_history=False,
        ssr_mode=False,
        enable_monitoring=False,
        max_file_size=MAX_UPLOAD_SIZE,
    )
    app.state.sub_path = sub_path
    return app


@dataclass(frozen=True)
class Address:
    host: str
    port: int
    extra_hosts: list[str]  # further names to accept in the Host header
    sub_path: str  # the prefix that a reverse proxy serves the app under, and strips


def _normalize_sub_path(text: str) -> str:
    """Return `text` with a leading slash and no trailing slash, or "" for the root."""
    sub_path = f"/{text.strip('/')}".rstrip("/")
    if not re.fullmatch(r"(/[\w~-][\w.~-]*)*", sub_path, re.ASCII):
        raise UserError(f"invalid sub-path {sub_path!r}", "--sub-path is a path like /label, without the host")
    return sub_path


def _get_allowed_hosts(directory: Path, address: Address) -> list[str] | None:
    """Return None for a loopback-only server. Any other server requires the project to have accounts."""
    if address.host in LOOPBACK_HOSTS and not address.extra_hosts:
        return None
    with Store(directory, create=True).read_transaction() as session:
        if not accounts.has_accounts(session):
            hint = f"first run: omnilabel user {directory} NAME --role lead"
            raise UserError("serving to others needs accounts", hint)
    return [name.lower() for name in (address.host, socket.gethostname(), *address.extra_hosts)]


def _create_listener(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise UserError(f"port {port} is not free", "choose another with --port") from error
        raise UserError(f"cannot listen on {host}, port {port}: {error.strerror}") from error
    # Accepted connections inherit the option. Without it, each response waits 40 ms for a delayed ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _format_url(host: str, port: int) -> str:
    if host in ("0.0.0.0", "::"):
        host = socket.gethostname()
    elif ":" in host:
        host = f"[{host}]"
    return f"http://{host}:{port}/"


def serve(directory: Path, address: Address, trains: bool, boxes_clicks: bool, open_browser: bool) -> None:
    """Serve the project in `directory` until interrupted. `trains` and `boxes_clicks` are as for `Workspace`."""
    sub_path = _normalize_sub_path(address.sub_path)
    allowed_hosts = _get_allowed_hosts(directory, address)
    listener = _create_listener(address.host, address.port)
    workspace = Workspace(directory, trains, boxes_clicks)
    app = create_app(workspace, allowed_hosts, sub_path)
    # Without a log_config, uvicorn's records propagate to the root logger and so reach the project's log file.
    config = uvicorn.Config(app, log_config=None, log_level="warning", timeout_graceful_shutdown=2, ws="none")
    url = _format_url(address.host, listener.getsockname()[1])
    server = uvicorn.Server(config)
    with server.capture_signals():  # early, because Ctrl+C before the event loop starts would print a warning
        print(f"omnilabel is serving {workspace.store.directory} at {url} (Ctrl+C stops it)", flush=True)
        if open_browser:
            threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()
        server.run([listener])
