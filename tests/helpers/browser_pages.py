"""Browser page helpers that fixtures of any scope can use."""

from contextlib import contextmanager

VIEWPORT = {"width": 1366, "height": 768}


@contextmanager
def open_checked_page(browser):
    """Yield a new page, and fail on exit if it had a script error, a native dialog or a non-loopback request."""
    page = browser.new_page(viewport=VIEWPORT)
    errors = []

    def check_request(request):
        if "://127.0.0.1:" not in request.url:
            errors.append(request.url)

    page.on("pageerror", lambda error: errors.append(error))
    page.on("dialog", lambda dialog: errors.append(dialog.message))
    page.on("request", check_request)
    with page:
        yield page
    assert not errors


def open_tab(page, name):
    """Click the tab `name` and return the locator of its view."""
    page.locator(f"#{name}-tab-button").click()
    return page.locator(f"#{name}-view")
