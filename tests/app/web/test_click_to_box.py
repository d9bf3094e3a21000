"""Suggested boxes for clicks, and pseudo-labels as the starting point of a label."""

import pytest
from playwright.sync_api import expect

from app.formats.importer.pipeline import ImportOptions, import_path
from db import settings
from db.catalog import classes
from db.labelling import validation
from db.predictions import pseudo_labels
from detector.data import synthetic
from detector.data.labels import Detection, Origin, PseudoLabel
from tests.helpers.portable import write_scenes
from tests.helpers.support import App, Canvas, get_records


def test_click_suggests_a_box_before_training_and_only_a_selected_box_is_stored(page, store, tmp_path):
    ground_truth = write_scenes(tmp_path / "scenes", 2)
    import_path(store, tmp_path / "scenes", ImportOptions())
    with store.write_transaction() as session:
        classes.declare_classes(session, synthetic.CLASSES)
        settings.write_setting(session, settings.TrainingSettings(is_paused=True))
        validation.hold_out_images(session, [2])

    with App(store.directory) as app:
        page.goto(app.url)
        canvas = Canvas(page)
        first_box, second_box = (mark.at for mark in ground_truth[canvas.wait_for_image()][:2])
        centres = [((box[0] + box[2]) / 2, (box[1] + box[3]) / 2) for box in (first_box, second_box)]
        canvas.press("c")
        for centre in centres:
            canvas.click(*centre)
        expect(canvas.root.locator(".surface")).to_have_attribute("data-suggested", "2", timeout=180_000)
        canvas.press("s", "Enter")
        canvas.expect_saved()
        candidate_boxes = app.http.post("api/images/1/boxes", json={"point": centres[0]}).json()
        assert candidate_boxes[0] == pytest.approx(first_box, abs=8)
        assert app.http.post("api/images/2/boxes", json={"point": centres[0]}).json() == []

    point_mark, box_mark = get_records(store)["00.jpg"].label.marks
    assert (point_mark.at, point_mark.origin) == (pytest.approx(centres[0], abs=1.5), Origin.DRAWN)
    assert box_mark.is_box and box_mark.origin == Origin.ACCEPTED


def test_pseudo_labels_prefill_the_canvas_and_are_stored_only_on_submit(page, app, project):
    boxes = (Detection((10, 10, 30, 30), 1, 0.9), Detection((50, 50, 70, 70), 2, 0.8))
    with project.write_transaction() as session:
        pseudo_labels.save_pseudo_labels(
            session, 1, [(record, PseudoLabel(boxes)) for record in get_records(project).values()]
        )
    page.goto(app.url)
    canvas = Canvas(page)
    skipped_name = canvas.wait_for_image()
    canvas.press("m")
    expect(canvas.root.locator(".badge")).to_have_text("Correcting")
    canvas.press("d")
    name = canvas.wait_for_image(other_than=skipped_name)
    canvas.click(60, 60, button="right")
    canvas.press("c")
    canvas.click(80, 20)
    canvas.press("Enter")
    canvas.expect_saved()
    marks = get_records(project)[name].label.marks
    assert [(len(mark.at), mark.origin) for mark in marks] == [(4, "accepted"), (2, "drawn")]
    assert get_records(project)[skipped_name].state == "untouched"
