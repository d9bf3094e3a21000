import pytest

from db import settings
from db.enums import TaskType
from tests.app.web.label_harness import run_harness
from tests.helpers.browser_pages import open_checked_page
from tests.helpers.support import App, Canvas


@pytest.fixture
def page(browser):
    with open_checked_page(browser) as page:
        yield page


@pytest.fixture
def box_tasks(project):
    """For tests that drag boxes, since the default queue starts with the click tool."""
    with project.write_transaction() as session:
        settings.write_setting(session, settings.QueuePolicy(mixture={TaskType.BOXES: 1}))


@pytest.fixture
def app(project):
    with App(project.directory, "--no-worker") as app:
        yield app


@pytest.fixture
def canvas(page, app):
    page.goto(app.url)
    return Canvas(page)


@pytest.fixture
def harness(browser, project):
    with run_harness(browser, project) as harness:
        yield harness
