"""SAM 2's masks in the Label tab."""

import numpy as np
from PIL import Image, ImageDraw
from playwright.sync_api import expect

from app.formats.importer.pipeline import ImportOptions, import_path
from db.catalog import classes
from detector.data import masks
from tests.helpers.portable import wait_until
from tests.helpers.support import App, Canvas, get_records


def count_mask_clicks(store):
    """Return the number of refinement clicks on the first mark of the draft."""
    draft = get_records(store)["a.png"].draft
    mask = draft and draft.marks[0].mask
    return len(mask.clicks) if mask else 0


def test_boxes_show_masks_and_only_a_refined_mask_is_stored(store, page, tmp_path):
    image = Image.new("RGB", (400, 300), "white")
    ImageDraw.Draw(image).ellipse((50, 50, 200, 200), "blue")
    ImageDraw.Draw(image).ellipse((260, 100, 360, 200), "red")
    image.save(tmp_path / "a.png")
    import_path(store, tmp_path / "a.png", ImportOptions())
    with store.write_transaction() as session:
        classes.declare_classes(session, ["ball"])
    with App(store.directory, "--no-worker") as app:
        page.goto(app.url)
        canvas = Canvas(page)
        canvas.wait_for_image()
        canvas.press("k", "b")
        canvas.drag(50, 50, 200, 200)
        canvas.drag(260, 100, 360, 200)
        expect(canvas.root.locator(".surface")).to_have_attribute("data-masks", "2", timeout=90_000)
        canvas.press("g")
        canvas.click(125, 125)
        canvas.click(125, 125)
        canvas.click(55, 55, button="right")
        wait_until(lambda: count_mask_clicks(store) == 2)
        canvas.press("Enter")
        canvas.expect_saved()
    refined_mark, unrefined_mark = get_records(store)["a.png"].label.marks
    expected_bitmap = np.asarray(image)[..., 0] == 0
    bitmap = masks.to_bitmap(refined_mark.mask, 400, 300)
    assert unrefined_mark.mask is None
    assert (expected_bitmap & bitmap).sum() / (expected_bitmap | bitmap).sum() > 0.9
