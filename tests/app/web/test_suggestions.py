"""Suggestions in click tasks, and adjusting the box of a click. A fake replaces the inference process."""

from types import SimpleNamespace

import pytest
from fastapi.testclient import TestClient
from playwright.sync_api import expect
from sqlalchemy import update

from app.processes.inference_client import InferenceResponse, RequestType
from app.web.server import create_api
from app.web.workspace import Workspace
from db import settings
from db.enums import TaskType
from db.labelling import suggestions
from db.tables import Image
from detector.data.labels import Detection, Evidence, Mark
from tests.helpers.support import get_records, save_pseudo_label, store_label

POINTS = [(20, 20), (50, 20), (80, 20)]
FIRST_BOX_REQUEST = {"point": [20, 20], "class_id": 1}
MIN_DISPLAY_MS = 400
# The page's clock advances only on request, so that how long a suggestion was on screen does not depend on the load.
MANUAL_CLOCK = "window.clock = 0; performance.now = () => window.clock;"


def build_detection(x, y, score=0.9):
    return Detection((x - 10, y - 10, x + 10, y + 10), 1, score)


class FakeInferenceClient:
    is_loading = False

    def __init__(self):
        self.probe_response = InferenceResponse(detections=[build_detection(*point) for point in POINTS])

    def try_request(self, request):
        if request.request_type == RequestType.BOXES:
            return InferenceResponse(boxes=[build_detection(*request.mark.at).corners])
        return self.probe_response


@pytest.fixture
def inference(project):
    with project.write_transaction() as session:
        settings.write_setting(session, settings.QueuePolicy(mixture={TaskType.POINTS: 1}))
    return FakeInferenceClient()


@pytest.fixture
def api(project, inference):
    workspace = Workspace(project.directory, trains=False, boxes_clicks=False)
    workspace.click_client = inference
    with TestClient(create_api(workspace), base_url="http://127.0.0.1") as client:
        tasks = client.post("/api/queue", json={"count": 4, "held": []}).json()

        def list_points(task, route="suggestions", body=None):
            response = client.post(f"/api/images/{task['id']}/{route}", json=body).raise_for_status()
            return [tuple(suggestion["at"]) for suggestion in response.json()["suggestions"]]

        yield SimpleNamespace(tasks=tasks, list_points=list_points)


@pytest.mark.parametrize(
    "columns", [{"is_validation": True}, {"is_gold": True}, {"auditor": "ann"}, {"task_type": TaskType.BOXES}]
)
def test_server_suggests_nothing_for_blind_images(api, project, columns):
    task = api.tasks[0]
    assert api.list_points(task) == api.list_points(task, "similar", {"at": [5, 5]}) == POINTS
    with project.write_transaction() as session:
        session.execute(update(Image).values(**columns))
    assert api.list_points(task) == api.list_points(task, "similar", {"at": [5, 5]}) == []


@pytest.mark.both_databases
def test_class_is_hidden_after_wrong_suggestions_and_returns_after_correct_hidden_ones(api, project, monkeypatch):
    monkeypatch.setattr(suggestions, "MAX_STORED_IMAGES", 3)
    wrong_label = Evidence((Mark((20, 20), 1), Mark((50, 70), 1)))
    correct_label = Evidence(tuple(Mark((x + 2, y), 1) for x, y in POINTS))
    results = []
    for task, label in zip(api.tasks, [wrong_label, correct_label, correct_label, correct_label], strict=True):
        results.append(api.list_points(task))
        store_label(project, task["name"], label)
    assert results == [POINTS, [], POINTS, POINTS]
    with project.read_transaction() as session:
        assert len(suggestions.list_trials(session, project.directory)) == 3


def test_prelabels_are_suggested_while_the_probe_is_pending_or_failing(api, project, inference):
    responses = InferenceResponse(is_pending=True), InferenceResponse(error="the inference process crashed")
    for task, inference.probe_response in zip(api.tasks, responses, strict=False):
        save_pseudo_label(project, task["name"], build_detection(40, 50), build_detection(70, 50, 0.2), steps=0)
        assert api.list_points(task) == api.list_points(task) == [(40, 50)]


@pytest.fixture
def tab(harness, inference):
    harness.workspace.click_client = inference
    return harness.open_tab(init_script=MANUAL_CLOCK)


def expect_suggestions(tab, count):
    button = tab.root.locator("[data-action=removeSuggestions]")
    if count:
        expect(button).to_contain_text(f"Remove {count} suggestion")
    else:
        expect(button).to_be_hidden()


def advance_clock(tab):
    """Paint a frame, and let enough time pass for the user to see it."""
    tab.page.evaluate("async (ms) => { await new Promise(requestAnimationFrame); window.clock += ms; }", MIN_DISPLAY_MS)


def submit_marks(tab, project, name):
    """Submit the image `name`, and return its stored marks as (coordinates, origin)."""
    tab.press("Enter")
    tab.wait_for_image(other_than=name)
    tab.expect_saved()
    return [(tuple(map(round, mark.at)), mark.origin) for mark in get_records(project)[name].label.marks]


def test_removals_survive_undo_and_reload_without_a_draft_and_submit_keeps_the_rest(tab, harness, project):
    name = tab.wait_for_image()
    expect_suggestions(tab, 3)
    advance_clock(tab)
    tab.page.mouse.dblclick(*tab.to_screen(50, 20))
    expect_suggestions(tab, 2)
    tab.press("r")
    expect_suggestions(tab, 0)
    tab.press("Control+z")
    expect_suggestions(tab, 2)
    tab.page.reload()
    assert tab.wait_for_image() == name
    expect_suggestions(tab, 2)
    assert harness.write_paths == []

    advance_clock(tab)
    tab.click(25, 25)  # inside a suggestion's box
    tab.poll()
    assert len(get_records(project)[name].draft.marks) == 1
    marks = submit_marks(tab, project, name)
    assert marks == [((25, 25), "drawn"), ((20, 20), "suggested"), ((80, 20), "suggested")]


def test_suggestions_that_were_late_or_hidden_are_not_submitted(tab, project, inference):
    name = tab.wait_for_image()
    expect_suggestions(tab, 3)
    ready_response, inference.probe_response = inference.probe_response, InferenceResponse(is_pending=True)
    tab.press("Enter")
    expect(tab.root.locator("[data-ref=notice]")).to_contain_text("Look at the suggestions first")
    tab.click(20, 20)  # too soon to be a removal
    tab.click(50, 20)
    assert submit_marks(tab, project, name) == [((20, 20), "drawn"), ((50, 20), "drawn")]

    name = tab.wait_for_image()
    tab.click(22, 22)
    tab.press("h")
    inference.probe_response = ready_response
    expect_suggestions(tab, 2)  # the click has replaced one
    advance_clock(tab)
    assert submit_marks(tab, project, name) == [((22, 22), "drawn")]


def test_similar_objects_are_undoable_and_click_boxes_are_adjustable(harness, project, inference):
    similar_response, inference.probe_response = inference.probe_response, InferenceResponse(error="it crashed")
    harness.workspace.click_client = inference
    tab = harness.open_tab(init_script=MANUAL_CLOCK)
    name = tab.wait_for_image()
    tab.click(50, 50)
    expect(tab.root.locator(".surface")).to_have_attribute("data-suggested", "1")
    tab.press("l")
    expect(tab.root.locator("[data-ref=notice]")).to_contain_text("failed: it crashed")
    inference.probe_response = similar_response
    with tab.page.expect_response(lambda response: response.request.post_data_json == FIRST_BOX_REQUEST) as response:
        tab.press("l")  # the boxes are requested last first
    response.value.finished()
    expect_suggestions(tab, 3)
    tab.press("Control+z")
    expect_suggestions(tab, 0)
    tab.press("Control+Shift+z")
    expect_suggestions(tab, 3)
    advance_clock(tab)

    tab.drag(60, 50, 70, 50)  # the right edge of the click's box
    tab.drag(20, 30, 20, 36)  # the bottom edge of a suggestion's box
    tab.click(80, 30)  # on a handle, without a drag
    tab.press("b")
    tab.drag(42, 12, 58, 28)
    assert submit_marks(tab, project, name) == [
        ((40, 40, 70, 60), "corrected"),
        ((10, 10, 30, 36), "corrected"),
        ((80, 30), "drawn"),
        ((42, 12, 58, 28), "corrected"),
        ((80, 20), "suggested"),
    ]
