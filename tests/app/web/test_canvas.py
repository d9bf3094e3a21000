"""The Label tab in the full Gradio page."""

import time

import psutil
import pytest
from playwright.sync_api import expect

from db.catalog import classes
from db.labelling import labels
from db.metrics import costs
from detector.data.labels import Evidence, Mark, Origin, Tag
from tests.helpers.portable import wait_until
from tests.helpers.support import Canvas, get_records, store_label

pytestmark = pytest.mark.usefixtures("box_tasks")

MARKUP = "<img src=x onerror=alert(1)>${alert(2)}"


def submit_label(canvas, project, key="Enter"):
    name = canvas.wait_for_image()
    canvas.press(key)
    canvas.expect_saved()
    return get_records(project)[name].label


def approx(*coordinates):
    return pytest.approx(coordinates, abs=0.3)


def test_label_mixes_all_mark_kinds_and_accepts_a_point_inside_a_box(canvas, project):
    canvas.wait_for_image()
    canvas.drag(10, 10, 60, 60)
    canvas.press("u")
    canvas.drag(20, 20, 40, 40)
    canvas.press("c")
    canvas.click(30, 30)
    canvas.press("2")
    canvas.click(50, 50)
    canvas.press("x")
    for point in [(80, 5), (70, 15), (82, 30), (95, 12)]:
        canvas.click(*point)
    canvas.press("+", "1", "t")
    label = submit_label(canvas, project)
    assert [(mark.at, mark.class_id) for mark in label.marks] == [
        (approx(10, 10, 60, 60), 1),
        (approx(20, 20, 40, 40), None),
        (approx(30, 30), None),
        (approx(50, 50), 2),
        (approx(70, 5, 95, 30), 2),
    ]
    assert (label.marks[-1].origin, set(label.tags)) == (Origin.EXTREME, {Tag(2, 3), Tag(1)})

    canvas.wait_for_image()
    canvas.press("Enter")
    expect(canvas.root.get_by_role("alert")).to_contain_text("Nothing is marked")
    assert submit_label(canvas, project, "n") == Evidence()


def test_marks_move_resize_reclass_delete_and_undo_after_zoom_and_pan(canvas, page, project):
    canvas.wait_for_image()
    canvas.drag(30, 30, 50, 50)
    canvas.drag(60, 10, 70, 20)
    canvas.drag(5, 5, 5, 60)  # no area
    initial_position = canvas.to_screen(40, 40)
    page.mouse.move(*initial_position)
    page.mouse.wheel(0, -100)
    wait_until(lambda: canvas.to_screen(0, 0)[1] < 60)
    assert canvas.to_screen(40, 40) == pytest.approx(initial_position, abs=1.5)
    canvas.drag(40, 40, 45, 42, button="middle")
    wait_until(lambda: canvas.to_screen(40, 40)[0] > initial_position[0] + 30)

    canvas.click(65, 15)
    canvas.press("Delete", "Control+z", "Control+Shift+z", "v")
    canvas.drag(40, 40, 45, 40)
    canvas.press("2", "f")
    wait_until(lambda: canvas.to_screen(40, 40) == pytest.approx(initial_position))
    canvas.drag(55, 50, -8, 10)  # a corner past its opposite, and off the image
    assert [(mark.at, mark.class_id) for mark in submit_label(canvas, project).marks] == [(approx(0, 10, 35, 30), 2)]


def test_input_is_not_saved_while_the_image_is_loading(page, app, project):
    pending_routes = []
    page.route("**/file?*", lambda route: pending_routes.append(route))
    page.goto(app.url)
    canvas = Canvas(page)
    canvas.root.locator(".strip .name", has_text=".jpg").wait_for()
    page.mouse.click(500, 400)
    canvas.press("t", "Enter", "n")
    pending_routes[0].continue_()
    canvas.wait_for_image()
    canvas.expect_saved()
    assert not any(record.label or (record.draft and record.draft.tags) for record in get_records(project).values())


def test_edits_survive_a_restart_and_a_reload_and_are_stored_once(canvas, page, app, project):
    first_name = canvas.wait_for_image()
    canvas.drag(10, 10, 30, 30)
    canvas.expect_saved()
    assert get_records(project)[first_name].state == "unfinished"
    app.kill()
    canvas.press("Enter")
    second_name = canvas.wait_for_image(other_than=first_name)
    canvas.drag(20, 20, 40, 40)
    expect(canvas.root.locator(".save-state")).to_have_text("Offline: 2 kept in this browser")

    page.goto("about:blank")
    app.start()
    # The first response is lost, so the label is sent twice.
    page.route("**/label", lambda route: (route.fetch(), route.abort()), times=1)
    page.goto(app.url)
    assert canvas.wait_for_image() == second_name
    canvas.expect_saved()
    assert submit_label(canvas, project).marks[0].at == approx(20, 20, 40, 40)
    assert get_records(project)[first_name].label.marks[0].at == approx(10, 10, 30, 30)
    with project.read_transaction() as session:
        assert labels.get_latest_revision(session) == 2


def test_active_time_spans_a_reload_and_excludes_a_hidden_tab(page, app, project):
    def move_mouse_for(seconds):
        canvas.wait_for_image()
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            page.mouse.move(500, 300 + time.monotonic() % 1 * 100)
            time.sleep(0.05)

    def set_hidden(is_hidden):
        page.evaluate(
            """(value) => {
              Object.defineProperty(document, "hidden", { value, configurable: true });
              document.dispatchEvent(new Event("visibilitychange"));
            }""",
            is_hidden,
        )

    page.clock.install()
    page.goto(app.url)
    canvas = Canvas(page)
    move_mouse_for(5)
    page.reload()
    move_mouse_for(5)
    set_hidden(True)
    page.clock.fast_forward(60_000)
    set_hidden(False)
    submit_label(canvas, project, "n")
    with project.read_transaction() as session:
        (empty_time,) = (row for row in costs.get_time_by_kind(session) if row.kind == "empty")
    assert 9.5 < empty_time.measured_seconds < 12


def test_back_edits_a_submitted_image_and_a_conflict_keeps_both_labels(canvas, page, project):
    first_name = canvas.wait_for_image()
    canvas.press("t", "Enter")
    second_name = canvas.wait_for_image(other_than=first_name)
    canvas.press("a")
    assert canvas.wait_for_image(other_than=second_name) == first_name
    canvas.press("+")
    assert submit_label(canvas, project).tags == (Tag(1, 1),)

    assert canvas.wait_for_image(other_than=first_name) == second_name
    other_label = Evidence((Mark((1, 1), 2),))
    store_label(project, second_name, other_label)
    canvas.press("t", "Enter")
    expect(canvas.root.locator(".save-state")).to_have_text("Not saved")
    assert get_records(project)[second_name].label == other_label
    page.get_by_role("button", name="Compare versions").click()
    page.get_by_role("button", name="Keep mine").click()
    canvas.expect_saved()
    assert get_records(project)[second_name].label == Evidence(tags=(Tag(1),))
    image_id = get_records(project)[second_name].id
    with project.read_transaction() as session:
        assert other_label in labels.get_histories(session, [image_id])[image_id]


def test_class_names_render_as_text_and_images_tab_reopens_an_image(canvas, page, project):
    first_name = canvas.wait_for_image()
    canvas.press("/")
    page.keyboard.type(MARKUP)
    canvas.press("Enter")
    expect(page.locator(".class-row [aria-pressed=true] .class-name")).to_have_text(MARKUP)
    canvas.press("t")
    assert submit_label(canvas, project).tags == (Tag(3),)

    page.get_by_role("tab", name="Project").click()
    expect(page.locator("#class-outcome textarea")).to_have_value(f"3 classes: cat, dog, {MARKUP}")
    page.get_by_text("Rename, merge or retire a class").click()
    page.locator("#new-name input").fill("lynx")
    page.get_by_role("button", name="Rename", exact=True).click()
    expect(page.locator("#class-outcome textarea")).to_have_value(f"3 classes: lynx, dog, {MARKUP}")
    with project.read_transaction() as session:
        assert classes.get_names(session)[1] == "lynx"
    page.get_by_role("tab", name="Accuracy").click()
    expect(page.get_by_role("cell", name=MARKUP)).to_be_visible()

    page.get_by_role("tab", name="Images").click()
    cells = page.locator("#images-view .cell")
    page.get_by_role("button", name="Unlabelled 3").click()
    expect(cells).to_have_count(3)
    page.get_by_label("Class", exact=True).select_option(MARKUP)
    expect(page.get_by_text("No image matches")).to_be_visible()
    page.get_by_role("button", name="All 4").click()
    cells.click()
    expect(canvas.root.locator(".strip .name")).to_have_text(first_name)
    expect(page.get_by_label(f"Tag {MARKUP}")).to_be_checked()


def test_image_fills_the_window_without_scrolling(canvas, page):
    for width, height in [(1366, 768), (1920, 1080)]:
        page.set_viewport_size({"width": width, "height": height})
        canvas.wait_for_image()
        wait_until(lambda height=height: canvas.to_screen(0, 80)[1] - canvas.to_screen(0, 0)[1] > 0.85 * height)
        expect(page.get_by_role("button", name="Submit")).to_be_in_viewport(ratio=1)
        scroll_size = page.evaluate("[document.documentElement.scrollWidth, document.documentElement.scrollHeight]")
        assert scroll_size == [width, height]


def test_labels_survive_an_outage_and_a_full_disk_with_a_warning(canvas, page, app, project):
    def label_image(other_than=None):
        name = canvas.wait_for_image(other_than)
        canvas.drag(10, 10, 50, 50)
        canvas.press("Enter")
        return name

    canvas.wait_for_image()
    page.wait_for_timeout(500)  # for the next images to load
    page.context.set_offline(True)
    first_name = label_image()
    expect(page.locator(".save-state").first).to_have_text("Offline: 1 kept in this browser")
    expect(page.locator(".worker")).to_have_text("The app cannot be reached.")
    page.context.set_offline(False)
    canvas.expect_saved()

    process = psutil.Process(app.process.pid)
    file_size_limits = process.rlimit(psutil.RLIMIT_FSIZE)
    process.rlimit(psutil.RLIMIT_FSIZE, (1, file_size_limits[1]))
    second_name = label_image(other_than=first_name)
    expect(page.locator("[data-ref=warnings]")).to_contain_text(
        "wait in this browser, because the project could not be written"
    )
    process.rlimit(psutil.RLIMIT_FSIZE, file_size_limits)
    canvas.expect_saved()
    assert [get_records(project)[name].revision_id for name in (first_name, second_name)] == [1, 2]
