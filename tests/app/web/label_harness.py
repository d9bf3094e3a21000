"""The Label view and the real API without Gradio, which makes tabs and reloads fast enough for tests."""

import socket
import threading
from contextlib import ExitStack, contextmanager
from enum import StrEnum

import uvicorn
from fastapi.responses import HTMLResponse, JSONResponse
from sqlalchemy import update

from app.web.server import create_api
from app.web.ui.page import TEMPLATES
from app.web.workspace import Workspace
from db.tables import Image
from tests.helpers.support import PASSWORD, Canvas

PAGE_TEMPLATE = """<!doctype html><meta charset="utf-8">
<link rel="stylesheet" href="ui/css/layout.css"><link rel="stylesheet" href="ui/css/views.css">
<link rel="stylesheet" href="ui/css/refine.css">
<style>body { margin: 0; --bar: 0px; } [hidden] { display: none !important; }</style>
<div id="label-view">%s</div>
<script type="module">
  const readTime = Date.now;
  Date.now = () => readTime() + Number(sessionStorage.getItem("clock-offset"));
  await window.beforeMount?.();
  (await import("./ui/views/label.js")).mount(document.querySelector("#label-view > div"));
</script>"""
ADVANCE_CLOCK = "(ms) => sessionStorage.setItem('clock-offset', Number(sessionStorage.getItem('clock-offset')) + ms)"


class Network(StrEnum):
    UP = "up"
    DOWN = "down"
    WRITES_FAIL = "writes fail"
    RESPONSES_LOST = "responses lost"  # writes are stored, but their responses are dropped


class Tab(Canvas):
    """Chromium paints a background tab once a second, so each mouse action first activates the tab."""

    def drag(self, *corners, **options):
        self.page.bring_to_front()
        super().drag(*corners, **options)

    def open_image(self, image_id):
        """Open an image as a click in the Images view does."""
        self.page.evaluate(
            """async (id) => {
              const { openImage } = await import("./ui/state/navigation.js");
              await openImage(id);
            }""",
            image_id,
        )

    def poll(self):
        """Flush the outbox and refresh the overview without waiting for their timers."""
        self.page.evaluate(
            """async () => {
              await (await import("./ui/state/outbox.js")).flush();
              await (await import("./ui/state/project.js")).refreshOverview();
            }"""
        )

    def focus(self):
        """Dispatch a focus event. Headless pages are always focused, so switching tabs fires none."""
        self.page.evaluate("dispatchEvent(new Event('focus'))")

    def click_button(self, name):
        self.page.bring_to_front()
        self.page.get_by_role("button", name=name).click()


class Harness:
    def __init__(self, browser, store, listener, exit_stack):
        self.browser = browser
        self.store = store
        self.exit_stack = exit_stack
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}/"
        self.network = Network.UP
        self.contexts_by_user = {}
        self.tabs = []
        self.page_errors = []
        self.write_paths = []
        self.workspace = Workspace(store.directory, trains=False, boxes_clicks=False)
        self.api = create_api(self.workspace)
        templates = [(TEMPLATES / f"{name}.html").read_text(encoding="utf-8") for name in ("label", "refine")]
        html = PAGE_TEMPLATE % "<div>{}</div>{}".format(*templates)
        self.api.add_api_route("/", lambda: HTMLResponse(html))

    async def __call__(self, scope, receive, send):
        """Serve an ASGI request, with the failures that `self.network` selects."""

        async def drop_message(_):
            pass

        is_write = scope.get("method") == "PUT"
        if is_write:
            self.write_paths.append(scope["path"])
        is_down = self.network == Network.DOWN and scope.get("path", "").startswith("/api/")
        if not is_down and not (is_write and self.network != Network.UP):
            await self.api(scope, receive, send)
            return
        if self.network == Network.RESPONSES_LOST:
            await self.api(scope, receive, drop_message)
        await JSONResponse({"detail": "bad gateway"}, 502)(scope, receive, send)

    def open_tab(self, user=None, init_script=""):
        """Open a tab as `user`. Tabs of the same user share one browser profile."""
        if user not in self.contexts_by_user:
            context = self.contexts_by_user[user] = self.browser.new_context(viewport={"width": 1024, "height": 640})
            self.exit_stack.callback(context.close)
            if user:
                assert context.request.post(f"{self.url}api/login", data={"name": user, "password": PASSWORD}).ok
        page = self.contexts_by_user[user].new_page()
        page.on("pageerror", lambda error: self.page_errors.append(error))
        page.add_init_script(init_script)
        page.goto(self.url)
        self.tabs.append(Tab(page))
        return self.tabs[-1]

    def expire_leases(self):
        """Advance every open tab's clock by 11 minutes, and expire all leases."""
        with self.store.write_transaction() as session:
            session.execute(update(Image).values(lease_expires=0))
        for tab in self.tabs:
            tab.page.evaluate(ADVANCE_CLOCK, 11 * 60_000)


@contextmanager
def run_harness(browser, store):
    with ExitStack() as exit_stack:
        listener = exit_stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        harness = Harness(browser, store, listener, exit_stack)
        server = uvicorn.Server(uvicorn.Config(harness, log_level="error", ws="none", timeout_graceful_shutdown=1))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        exit_stack.callback(thread.join)
        exit_stack.callback(setattr, server, "should_exit", True)
        yield harness
    assert not harness.page_errors
