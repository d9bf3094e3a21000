import csv
import io

import pytest
from fastapi.responses import HTMLResponse
from PIL import Image
from playwright.sync_api import expect

from app.cli.output import format_accuracy
from app.project.status import get_accuracy
from app.web.ui.page import TEMPLATES
from db import settings
from tests.helpers.quality_checks import answer_checks, click_boxes

PAGE_TEMPLATE = """<!doctype html><meta charset="utf-8">
<link rel="stylesheet" href="ui/css/accuracy.css"><link rel="stylesheet" href="ui/css/views.css">
<style>body { --bar: 0px; } [hidden] { display: none !important; }</style>
<div id="view">%s</div>
<script type="module">
  await (await import("./ui/state/project.js")).refreshOverview();
  (await import("./ui/views/accuracy.js")).mount(document.querySelector("#view"));
</script>"""


def test_label_quality_follows_checks_without_worker_in_page_status_and_downloads(page, harness, project):
    html = PAGE_TEMPLATE % (TEMPLATES / "accuracy.html").read_text(encoding="utf-8")
    harness.api.add_api_route("/accuracy", lambda: HTMLResponse(html))
    click_boxes(project, "a.jpg", expected_iou=0.7)
    with project.write_transaction() as session:
        settings.write_setting(session, settings.QueuePolicy(target_iou=0.9, target_good_fraction=0.95))
    page.goto(f"{harness.url}accuracy")
    tile = page.locator(".tiles .card", has_text="Mean label IoU")
    expect(tile).to_contain_text("≈ 0.70too few checks")
    expect(page.get_by_text("check 10 more")).to_be_visible()
    expect(page.get_by_text("Target 0.90")).to_be_visible()
    page.get_by_role("button", name="Bad boxes").click()
    expect(page.get_by_text("Target 5.0%")).to_be_visible()

    answer_checks(project, 10)
    expect(tile).to_contain_text("≈ 0.80")
    expect(tile).to_contain_text("from 10 checks")
    with project.read_transaction() as session:
        assert "mean IoU of 0.80 (95% interval" in format_accuracy(get_accuracy(session))[0]
    (row,) = csv.DictReader(page.request.get(f"{harness.url}api/curves").body().decode("utf-8-sig").splitlines())
    assert float(row["mean_iou_low"]) < float(row["mean_iou"]) == pytest.approx(0.8)
    assert float(row["hours"]) == pytest.approx(61 / 3600, abs=1e-4)
    assert Image.open(io.BytesIO(page.request.get(f"{harness.url}api/curves?suffix=png").body())).width > 2000
