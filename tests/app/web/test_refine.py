"""The Refine view in a browser. The pseudo-labels are written by the tests."""

import json
import shutil
import zipfile

import pytest
from playwright.sync_api import expect

from db.enums import ObjectTaskKind
from db.store import Store
from detector.data.labels import Detection, Evidence, Mark, Origin, PseudoLabelSource
from tests.app.web.label_harness import Network
from tests.helpers.browser_pages import open_tab
from tests.helpers.support import (
    App,
    Canvas,
    RefineCanvas,
    add_users,
    get_records,
    list_verdicts,
    save_pseudo_label,
    store_label,
    write_image,
)

BOXES = [(4 + 16 * index, 20, 16 + 16 * index, 50) for index in range(6)]
CLICKS = tuple(Mark((left + 6, 35), 1) for left, *_ in BOXES)
ALTERNATIVE_BOX = (18, 10, 34, 60)


def save_click_boxes(store, name, boxes=BOXES):
    """Store `boxes` as a pseudo-label, with increasing expected IoUs."""
    detections = (
        Detection(box, 1, 0.9, PseudoLabelSource.POINT, expected_iou=0.2 + index / 10, alternatives=(ALTERNATIVE_BOX,))
        for index, box in enumerate(boxes)
    )
    save_pseudo_label(store, name, *detections, steps=1000)


def get_marks(store, name="a.jpg"):
    return get_records(store)[name].label.marks


@pytest.fixture
def clicked_project(project):
    store_label(project, "a.jpg", Evidence(CLICKS))
    save_click_boxes(project, "a.jpg")
    return project


def open_refine(tab):
    """Open the view as Review's button does."""
    tab.wait_for_image()
    tab.page.evaluate(
        """async () => {
          const { openRefine } = await import("./ui/views/refine.js");
          const { PendingSource } = await import("./ui/refine/task_sources.js");
          openRefine(document.querySelector("#label-view > div"), new PendingSource(0));
        }"""
    )
    return RefineCanvas(tab.page)


def test_each_verdict_is_stored_and_undo_survives_reload(clicked_project, harness):
    tab = harness.open_tab()
    refine = open_refine(tab)
    refine.submit_verdict("Enter")
    refine.submit_verdict("q")
    refine.wait_for_task()
    expect(refine.root.locator(".expected-iou")).to_contain_text("0.40")
    refine.drag(10, 60, 30, 70)
    refine.press("Control+z")
    refine.drag(39, 50, 39, 60)
    for key in ("Enter", "2", "Delete", "d"):
        refine.submit_verdict(key)
    expect(refine.root).to_contain_text("1 skipped box remains")
    assert get_marks(clicked_project) == (
        Mark(BOXES[0], 1, Origin.ACCEPTED),
        Mark(ALTERNATIVE_BOX, 1, Origin.ACCEPTED),
        Mark(pytest.approx((36, 20, 48, 60), abs=0.3), 1, Origin.CORRECTED),
        Mark(BOXES[3], 2, Origin.ACCEPTED),
        CLICKS[5],
    )
    verdicts = list_verdicts(clicked_project, ObjectTaskKind.REFINE)
    assert [row.verdict for row in verdicts] == ["accept", "alternative", "edit", "reclass", "delete", "skip"]
    assert 0 < verdicts[2].active_seconds < 15

    tab.page.reload()
    refine = open_refine(tab)
    for expected_iou in ("0.70", "0.60"):
        refine.press("Control+z")
        expect(refine.root.locator(".expected-iou")).to_contain_text(expected_iou)
    assert get_marks(clicked_project)[4:] == CLICKS[4:]


def test_verdict_survives_outage_and_rejection_is_reported(clicked_project, harness):
    tab = harness.open_tab()
    refine = open_refine(tab)
    harness.network = Network.RESPONSES_LOST
    refine.submit_verdict("Enter")
    refine.submit_verdict("Delete")
    expect(refine.root.locator(".save-state")).to_have_text("Offline: 2 kept in this browser")
    tab.page.reload()
    refine = open_refine(tab)
    harness.network = Network.UP
    refine.expect_saved()
    assert get_marks(clicked_project) == (Mark(BOXES[0], 1, Origin.ACCEPTED), *CLICKS[2:])

    refine.wait_for_task()
    store_label(clicked_project, "a.jpg", Evidence(CLICKS[:1]))
    refine.press("Enter", "Escape")
    expect(tab.page.locator(".rejected-verdicts")).to_contain_text("this object of a.jpg was changed meanwhile")
    tab.click_button("Dismiss")
    expect(tab.page.locator(".rejected-verdicts")).to_be_hidden()


def test_annotator_gets_blind_checks_between_images(clicked_project, harness):
    add_users(clicked_project, lead="lead", annotator="annotator")
    tab = harness.open_tab("annotator")
    due_runs = [{"kind": "check", "count": 2}]
    tab.page.route("**/api/queue/objects", lambda route: route.fulfill(json=due_runs.pop() if due_runs else {}))
    name = tab.wait_for_image()
    with tab.page.expect_response("**/api/objects/leases") as response:
        tab.press("n")
    (task,) = response.value.json()
    assert task["box"] is None and {len(mark["at"]) for mark in task["neighbours"]} == {2}
    tab.wait_for_image(other_than=name)
    tab.press("n")

    refine = RefineCanvas(tab.page)
    refine.wait_for_task()
    refine.press("Enter")
    expect(refine.root).to_contain_text("Draw the box first")
    refine.drag(5, 5, 50, 60)
    refine.submit_verdict("Enter")
    refine.submit_verdict("d")
    expect(refine.root).to_have_count(0)
    tab.wait_for_image()
    assert Mark(pytest.approx((5, 5, 50, 60), abs=0.3), 1, Origin.DRAWN) in list(get_marks(clicked_project))
    assert [row.verdict for row in list_verdicts(clicked_project, ObjectTaskKind.CHECK)] == ["draw", "skip"]


def test_skipping_opens_due_run_and_opening_image_closes_it(clicked_project, harness):
    tab = harness.open_tab()
    tab.page.route("**/api/queue/objects", lambda route: route.fulfill(json={"kind": "refine", "count": 2}))
    name = tab.wait_for_image()
    with tab.page.expect_response("**/api/objects/leases"):
        tab.press("d")
    tab.wait_for_image(other_than=name)
    tab.press("d")
    refine = RefineCanvas(tab.page)
    refine.wait_for_task()
    tab.open_image(get_records(clicked_project)["a.jpg"].id)
    expect(refine.root).to_have_count(0)
    expect(tab.root.locator(".strip .name")).to_have_text("a.jpg")


def test_empty_queue_reports_unboxed_images_and_keeps_its_action_when_done(project, harness):
    for name in get_records(project):
        store_label(project, name, Evidence(CLICKS[:1] if name == "a.jpg" else ()))
    tab = harness.open_tab()
    expect(tab.root).to_contain_text("The model has not boxed 1 labelled image yet")
    save_pseudo_label(project, "a.jpg", Detection(BOXES[0], 1, 0.9, PseudoLabelSource.POINT, expected_iou=0.95))
    tab.poll()
    expect(tab.root).to_contain_text("No box is worth refining.")
    expect(tab.root.get_by_role("button", name="Watch the model")).to_be_visible()


def test_box_drawn_in_place_of_deleted_model_box_is_corrected(project, harness):
    store_label(project, "a.jpg", Evidence((Mark(BOXES[1], 1, Origin.ACCEPTED),)))
    tab = harness.open_tab()
    tab.wait_for_image()
    tab.open_image(get_records(project)["a.jpg"].id)
    assert tab.wait_for_image() == "a.jpg"
    tab.press("v")
    tab.click(*CLICKS[1].at)
    tab.press("Delete", "b")
    tab.drag(*ALTERNATIVE_BOX)
    tab.drag(60, 10, 80, 40)
    tab.press("Enter")
    tab.expect_saved()
    assert [mark.origin for mark in get_marks(project)] == [Origin.CORRECTED, Origin.DRAWN]


def test_empty_project_is_clicked_refined_and_exported_with_every_object(page, tmp_path):
    names = ["a.jpg", "b.jpg", "c.jpg"]
    for name in names:
        write_image(tmp_path / "photos" / name)
    with App(tmp_path / "project", "--no-worker") as app:
        page.goto(app.url)
        expect(page.get_by_role("button", name="Open the sample project")).to_be_visible(timeout=20_000)
        archive = shutil.make_archive(tmp_path / "photos", "zip", tmp_path / "photos")
        page.locator("#upload input[type=file]").set_input_files(archive)
        expect(page.locator("#import-outcome textarea")).to_have_value("Added 3 images.", timeout=60_000)
        page.locator("#class-names input").fill("cat")
        page.keyboard.press("Enter")
        page.get_by_role("button", name="Start labelling").click()
        canvas, name = Canvas(page), None
        for _ in names:
            name = canvas.wait_for_image(other_than=name)
            canvas.press("c")
            for click in CLICKS[:2]:
                canvas.click(*click.at)
            canvas.press("Enter")
        canvas.expect_saved()

        open_tab(page, "images")
        store = Store(tmp_path / "project")
        for name in names:
            save_click_boxes(store, name, BOXES[:2])
        review = open_tab(page, "review")
        review.locator(".cell").first.dblclick()
        refine = RefineCanvas(page)
        refine.wait_for_task()
        refine.drag(0.5, 5, 30, 70)
        refine.submit_verdict("Enter")
        expect(review.locator(".cell:visible")).to_have_count(5)
        expect(refine.root).to_have_count(0)
        page.keyboard.press("r")
        refine.submit_verdict("Enter")
        refine.wait_for_task()
        refine.press("Escape")
        expect(review.locator(".cell:visible")).to_have_count(4)

        open_tab(page, "export")
        with page.expect_download() as download:
            page.locator("#download[href]").click()
        dataset = json.loads(zipfile.ZipFile(download.value.path()).read("annotations.json"))
        store.engine.dispose()
    assert len(dataset["images"]) == 3
    assert sorted(box["source"] for box in dataset["annotations"]) == ["accepted", "corrected", *["model"] * 4]
