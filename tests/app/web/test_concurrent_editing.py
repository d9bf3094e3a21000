"""Conflicts, leases and offline edits with several tabs and users."""

import json
import uuid
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from app.formats.importer.pipeline import ImportOptions, import_path
from app.processes.inference_client import InferenceResponse
from db.labelling import validation
from db.users import team
from detector.data.labels import Evidence, Mark
from tests.app.web.label_harness import Network
from tests.helpers.portable import wait_until
from tests.helpers.support import add_users, get_records, store_label, write_image

pytestmark = pytest.mark.usefixtures("box_tasks")

BOX_LABEL = Evidence((Mark((60, 40, 90, 70), 2),))


def list_left_edges(evidence):
    return [round(mark.at[0]) for mark in evidence.marks]


def open_conflict(tab):
    """Open the conflict dialog, and return the left edges of the boxes in each version."""
    tab.click_button("Compare versions")
    return read_version_panels(tab)


def read_version_panels(tab):
    panels = tab.page.get_by_role("dialog").locator("section")
    panels.first.wait_for()
    return [[round(float(box.get_attribute("x"))) for box in panel.locator("rect").all()] for panel in panels.all()]


def test_viewing_an_image_in_a_second_tab_writes_nothing(harness, project):
    first_tab, second_tab = harness.open_tab(), harness.open_tab()
    name = first_tab.wait_for_image()
    assert second_tab.wait_for_image() == name
    second_tab.page.evaluate("performance.now = ((now) => () => now() + 2000)(performance.now.bind(performance)); 0")
    second_tab.page.evaluate("dispatchEvent(new Event('blur'))")
    second_tab.poll()
    assert not harness.write_paths

    first_tab.drag(10, 10, 30, 30)
    first_tab.expect_saved()
    second_tab.focus()
    expect(second_tab.root.get_by_role("alert")).to_contain_text("changed elsewhere")
    second_tab.page.reload()
    second_tab.wait_for_image()
    first_tab.drag(40, 10, 60, 30)
    first_tab.press("Enter")
    first_tab.expect_saved()
    assert list_left_edges(get_records(project)[name].label) == [10, 40]


@pytest.mark.parametrize(
    ("choice", "chosen_edge", "other_edge"), [("Keep mine", 40, 10), ("Keep the stored version", 10, 40)]
)
def test_offline_submissions_from_two_tabs_conflict_and_keep_both_versions(
    harness, project, choice, chosen_edge, other_edge
):
    first_tab, second_tab = harness.open_tab(), harness.open_tab()
    name = first_tab.wait_for_image()
    assert second_tab.wait_for_image() == name
    harness.network = Network.DOWN
    for tab, left in [(first_tab, 10), (second_tab, 40)]:
        tab.drag(left, 10, left + 20, 30)
        tab.press("Enter")
    harness.network = Network.UP
    second_tab.poll()
    expect(second_tab.root.locator(".save-state")).to_have_text("Not saved")
    assert open_conflict(second_tab) == [[40], [10]]
    second_tab.page.get_by_role("button", name=choice).dblclick()
    for tab in (first_tab, second_tab):
        tab.expect_saved()
    assert list_left_edges(get_records(project)[name].label) == [chosen_edge]

    second_tab.open_image(get_records(project)[name].id)
    assert second_tab.wait_for_image() == name
    second_tab.click_button("Versions")
    assert read_version_panels(second_tab) == [[chosen_edge], [other_edge]]
    second_tab.page.get_by_role("button", name="Use this version").last.click()
    expect(second_tab.page.get_by_role("dialog")).to_be_hidden()
    second_tab.press("Enter")
    second_tab.expect_saved()
    assert list_left_edges(get_records(project)[name].label) == [other_edge]


def test_offline_corrections_build_on_each_other_across_a_reload(harness, project):
    tab = harness.open_tab()
    name = tab.wait_for_image()
    harness.network = Network.WRITES_FAIL
    tab.drag(10, 10, 20, 20)
    tab.press("Enter")
    tab.wait_for_image(other_than=name)
    tab.press("a")
    assert tab.wait_for_image() == name
    tab.drag(30, 10, 40, 20)
    tab.page.reload()
    assert tab.wait_for_image() == name
    tab.drag(50, 10, 60, 20)
    tab.press("Enter")
    harness.network = Network.UP
    tab.poll()
    tab.expect_saved()
    assert list_left_edges(get_records(project)[name].label) == [10, 30, 50]


def test_resumed_tab_drops_lost_leases_before_it_accepts_input(harness, project, tmp_path):
    for index in range(8):
        write_image(tmp_path / "more" / f"{index}.png")
    import_path(project, tmp_path / "more", ImportOptions())
    add_users(project, lead="lead", ann="annotator", bob="annotator")
    ann = harness.open_tab("ann")
    name = ann.wait_for_image()
    ann.page.wait_for_load_state("networkidle")
    harness.expire_leases()
    bob = harness.open_tab("bob")
    assert bob.wait_for_image() == name

    ann.press("n")
    expect(ann.root.get_by_role("alert")).to_contain_text(f"{name} was submitted or leased elsewhere")
    assert not harness.write_paths
    submitted_names = []
    for tab in [ann, bob] * 3:
        submitted_names.append(tab.wait_for_image())
        tab.press("n")
        tab.expect_saved()
    assert len(set(submitted_names)) == sum(record.label is not None for record in get_records(project).values()) == 6


def test_annotator_continues_after_another_user_submits_the_image(harness, project):
    add_users(project, lead="lead", ann="annotator")
    ann = harness.open_tab("ann")
    name = ann.wait_for_image()
    store_label(project, name, BOX_LABEL, author="bob")
    ann.drag(10, 10, 30, 30)
    assert open_conflict(ann) == [[10], [60]]
    expect(ann.page.get_by_role("button", name="Keep mine")).to_have_count(0)
    ann.click_button("Keep the stored version")
    ann.expect_saved()
    assert ann.wait_for_image(other_than=name) and get_records(project)[name].label == BOX_LABEL
    image_id = get_records(project)[name].id
    versions = ann.page.request.get(f"{harness.url}api/images/{image_id}/versions").json()["versions"]
    assert [(version["status"], version["author"]) for version in versions] == [("label", "bob"), ("not_chosen", "ann")]


@pytest.mark.parametrize("is_validation", [False, True])
def test_unsubmitted_edit_of_a_submitted_image_is_shown_as_pending(harness, project, is_validation):
    with project.write_transaction() as session:
        validation.hold_out_images(session, [1] if is_validation else [])
    store_label(project, "a.jpg", BOX_LABEL)
    tab = harness.open_tab()
    name = tab.wait_for_image()
    save_state = tab.root.locator(".save-state")
    tab.open_image(1)
    tab.wait_for_image(other_than=name)
    tab.drag(10, 10, 30, 30)
    expect(save_state).to_contain_text("Edit pending")
    tab.page.reload()
    expect(save_state).to_contain_text("Edit pending")
    tab.wait_for_image()
    tab.click_button("Discard edit")
    tab.expect_saved()
    assert get_records(project)["a.jpg"].label == get_records(project)["a.jpg"].draft == BOX_LABEL


def test_sent_back_image_precedes_prefetched_images_and_shows_its_whole_note(harness, project):
    store_label(project, "a.jpg", BOX_LABEL)
    tab = harness.open_tab()
    note = ("Include the tail. " * 28)[:500]
    name = tab.wait_for_image()
    with tab.page.expect_response(lambda response: response.url.endswith("/queue") and note in response.text()):
        with project.write_transaction() as session:
            team.send_back(session, [1], note)
        tab.poll()
    tab.press("n")
    assert tab.wait_for_image(other_than=name) == "a.jpg"
    task_text = tab.root.locator(".task-text")
    expect(task_text).to_contain_text(note)
    assert task_text.evaluate(
        "(node) => node.scrollWidth <= node.clientWidth && node.scrollHeight <= node.clientHeight"
    )


def test_click_tool_shows_a_notice_while_its_model_is_loading(harness):
    harness.workspace.click_client = SimpleNamespace(is_loading=True, try_request=lambda _: InferenceResponse())
    tab = harness.open_tab()
    tab.wait_for_image()
    tab.press("c")
    notice = tab.root.get_by_text("Click to box is still loading")
    expect(notice).to_be_visible()
    harness.workspace.click_client.is_loading = False
    tab.poll()
    expect(notice).to_be_hidden()


def test_outbox_entry_of_the_previous_release_is_delivered(harness, project):
    tab = harness.open_tab()
    token = uuid.uuid4().hex
    tab.wait_for_image()
    entry = {"token": token, "image": 2, "name": "b.jpg", "at": 1.5, "base_revision": None, "base_draft": 0}
    entry |= {"evidence": {"marks": [{"at": [60, 40, 90, 70], "class_id": 2}]}, "active_seconds": 3, "covered": [1, 2]}
    tab.page.evaluate(
        """async ([name, value]) => {
          const { getStorageKey } = await import("./ui/state/project.js");
          localStorage.setItem(getStorageKey(name), value);
        }""",
        [f"sitting/{token}", json.dumps(entry)],
    )
    tab.page.reload()
    assert wait_until(lambda: get_records(project)["b.jpg"].label) == BOX_LABEL
    tab.expect_saved()


def test_enter_does_not_submit_while_extreme_points_are_incomplete(harness):
    tab = harness.open_tab()
    name = tab.wait_for_image()
    tab.drag(10, 10, 30, 30)
    tab.press("x")
    for point in [(80, 5), (70, 15), (82, 30)]:
        tab.click(*point)
    tab.press("Enter")
    expect(tab.root.get_by_role("alert")).to_be_visible()
    assert tab.wait_for_image() == name and not any(path.endswith("/label") for path in harness.write_paths)
