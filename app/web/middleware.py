"""Middleware in front of all routes and Gradio: it rejects cross-site requests, and authenticates the user."""

import ipaddress
import logging
from collections.abc import Collection
from contextlib import suppress
from functools import cache
from urllib.parse import urlsplit

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from app.web.workspace import Workspace
from db.store import StoreUnavailableError
from db.users import accounts
from db.users.accounts import User

logger = logging.getLogger(__name__)

LOOPBACK_HOSTS = ("127.0.0.1", "localhost")
MAX_API_BODY_BYTES = 4 << 20
MAX_IMAGE_BYTES = 100 << 20
PAGE_PATHS = ("/", "/login")  # links from other sites may lead to these
# These need no login, since they serve no project data.
PUBLIC_PATHS = ("/login", "/api/login")
STATIC_PREFIX = "/ui/"
# These render the page. Gradio's handlers, uploads and files are for leads. Each API route checks the role itself.
ANNOTATOR_PATHS = (
    "/",
    "/config",
    "/theme.css",
    "/favicon.ico",
    "/manifest.json",
    "/gradio_api/info",
    "/gradio_api/app_id",
)
ANNOTATOR_PREFIXES = ("/api/", "/assets/", "/static/")


def get_cookie_name(workspace: Workspace) -> str:
    """Return a name that is unique to the project, because browsers share cookies between ports."""
    return f"omnilabel-{workspace.main_project_uid[:12]}"


def _create_error_response(status_code: int, reason: str) -> Response:
    return JSONResponse({"detail": reason}, status_code)


@cache
def _log_warning_once(message: str) -> None:
    logger.warning(message)


def _reject_misconfiguration(reason: str, cli_hint: str) -> Response:
    """Return 403. Only the operator can act on `cli_hint`, so it is logged and not sent."""
    _log_warning_once(f"Refused a request: {reason}; {cli_hint}")
    return _create_error_response(403, f"{reason}; its terminal says what to change")


def _add_response_headers(message: Message, path: str) -> None:
    """Add the security and cache headers to an `http.response.start` message."""
    headers = MutableHeaders(scope=message)
    headers["x-frame-options"] = "DENY"
    headers["x-content-type-options"] = "nosniff"
    if path.startswith(STATIC_PREFIX):
        headers["cache-control"] = "no-cache"  # otherwise browsers would run old scripts after an upgrade
    elif path.startswith("/assets/") and message["status"] == 200:
        headers["cache-control"] = "private, max-age=31536000, immutable"  # file names contain a content hash


class AuthMiddleware:
    """Stores the authenticated user in `request.state.user`.

    `allowed_hosts` is None if the app serves only the loopback interface. Otherwise it lists the host names that are
    accepted in addition to any IP address.
    """

    def __init__(self, app: ASGIApp, workspace: Workspace, allowed_hosts: Collection[str] | None) -> None:
        self._app = app
        self._workspace = workspace
        self._allowed_hosts = allowed_hosts

    def _is_allowed_host(self, host_header: str) -> bool:
        with suppress(ValueError):
            hostname = urlsplit(f"//{host_header}").hostname or ""
            if hostname in (*LOOPBACK_HOSTS, *(self._allowed_hosts or ())):
                return True
            # DNS rebinding needs a host name, so an IP address is safe.
            return self._allowed_hosts is not None and bool(ipaddress.ip_address(hostname))
        return False

    def _check_origin(self, request: HTTPConnection) -> Response | None:
        """Return an error response for an unknown host or a cross-site request."""
        headers = request.headers
        host = headers.get("host", "")
        if not self._is_allowed_host(host):
            return _reject_misconfiguration("this app does not accept that host name", "name it with --allow-host")
        is_navigation = headers.get("sec-fetch-mode") == "navigate" and request.scope["path"] in PAGE_PATHS
        is_cross_site = headers.get("sec-fetch-site", "none") not in ("none", "same-origin") and not is_navigation
        if is_cross_site or headers.get("origin") not in (None, f"http://{host}", f"https://{host}"):
            return _create_error_response(403, "requests from other sites are refused")
        return None

    def _check_body_size(self, request: HTTPConnection) -> Response | None:
        """Return an error response for an API request whose body is too large or of unknown length."""
        path = request.scope["path"]
        max_bytes = MAX_IMAGE_BYTES if path == "/api/detections" else MAX_API_BODY_BYTES
        is_chunked = "transfer-encoding" in request.headers
        if path.startswith("/api/") and (is_chunked or int(request.headers.get("content-length", 0)) > max_bytes):
            return _create_error_response(413, f"a request needs a Content-Length of at most {max_bytes >> 20} MiB")
        return None

    def _authenticate_user(self, request: HTTPConnection) -> User | None:
        """Return the user of the bearer token or cookie. On loopback without accounts, return LOCAL_USER."""
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        secret = token if scheme.lower() == "bearer" else request.cookies.get(get_cookie_name(self._workspace), "")
        with self._workspace.main_store.read_transaction() as session:
            if secret and (user := accounts.authenticate(session, secret)):
                return user
            return accounts.LOCAL_USER if self._allowed_hosts is None and not accounts.has_accounts(session) else None

    async def _check_user(self, request: HTTPConnection) -> Response | None:
        """Return an error response or a redirect unless the request's user may access its path."""
        path = request.scope["path"]
        if path in PUBLIC_PATHS or path.startswith(STATIC_PREFIX):
            return None
        try:
            user = await run_in_threadpool(self._authenticate_user, request)
        except StoreUnavailableError as error:
            return _create_error_response(503, str(error))
        request.state.user = user
        if user == accounts.LOCAL_USER and "x-forwarded-for" in request.headers:
            return _reject_misconfiguration("behind a proxy the app needs accounts", "add a lead with `omnilabel user`")
        if user is None:
            return RedirectResponse("login", 303) if path == "/" else _create_error_response(401, "log in first")
        if not (user.is_lead or path in ANNOTATOR_PATHS or path.startswith(ANNOTATOR_PREFIXES)):
            return _create_error_response(403, "only a lead may do this")
        return None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                _add_response_headers(message, scope["path"])
            await send(message)

        rejection = None
        if scope["type"] != "lifespan":
            request = HTTPConnection(scope)
            rejection = self._check_origin(request) or self._check_body_size(request) or await self._check_user(request)
        await (rejection or self._app)(scope, receive, send_with_headers)
