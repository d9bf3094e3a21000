"""Every label kind, entered with real key presses and mouse events. The tests share one app and one page."""

from itertools import count

import numpy as np
import pytest
from playwright.sync_api import expect

from app.formats.importer.pipeline import ImportOptions, import_path
from db.catalog import classes
from db.labelling import labels
from db.store import Store
from detector.data import masks
from detector.data.labels import Detection, Evidence, LabelKind, Mark, Mask, Origin, Tag
from tests.helpers.portable import wait_until
from tests.helpers.support import App, Canvas, get_records, save_pseudo_label, store_label, write_image

IMAGE_COUNT = 60
DETECTION = Detection((10, 10, 30, 30), 1, 0.9)
image_names = (f"{index}.jpg" for index in count())


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    directory = tmp_path_factory.mktemp("input")
    for index in range(IMAGE_COUNT):
        write_image(directory / "images" / f"{index}.jpg")
    store = Store(directory / "project", create=True)
    import_path(store, directory / "images", ImportOptions())
    with store.write_transaction() as session:
        classes.declare_classes(session, ["cat", "dog"])
    yield store
    store.engine.dispose()


@pytest.fixture(scope="module")
def shared_page(browser, project):
    with App(project.directory, "--no-worker") as app:
        page = browser.new_page(viewport={"width": 1366, "height": 768})
        page.goto(app.url)
        Canvas(page).wait_for_image()
        yield page
        page.close()


@pytest.fixture
def page(shared_page):
    errors = []

    def record_error(error):
        errors.append(error)

    shared_page.on("pageerror", record_error)
    yield shared_page
    shared_page.remove_listener("pageerror", record_error)
    shared_page.unroute_all()
    assert not errors


@pytest.fixture
def name(project, shared_page):
    return take_image_name(project)


@pytest.fixture
def canvas(page, project, name):
    return open_image(page, project, name)


def take_image_name(project):
    """Return the name of an unlabelled training image that no test has used."""
    records = get_records(project)
    return next(name for name in image_names if records[name].state == "untouched" and not records[name].is_validation)


def open_image(page, project, name):
    """Show `name` in the Label tab with the box tool and the first class."""
    image_id = get_records(project)[name].id
    page.evaluate(
        """async (id) => {
          const { openInCanvas } = await import("./ui/state/navigation.js");
          openInCanvas(await (await fetch(`api/images/${id}`)).json());
        }""",
        image_id,
    )
    canvas = Canvas(page)
    canvas.root.locator(f"[data-image='{image_id}']").wait_for()
    canvas.press("b", "1", "f")
    wait_for_paint(page)
    return canvas


def wait_for_paint(page):
    page.evaluate("new Promise((resolve) => requestAnimationFrame(() => requestAnimationFrame(resolve)))")


def submit_label(canvas, project):
    name = canvas.wait_for_image()
    canvas.press("Enter")
    canvas.wait_for_image(other_than=name)
    canvas.expect_saved()
    return get_records(project)[name].label


def double_click_across_images(canvas, button):
    """Double-click `button`, with the second click after the next image is displayed, as at human speed."""
    name = canvas.wait_for_image()
    mouse = canvas.page.mouse
    button.click()
    canvas.wait_for_image(other_than=name)
    mouse.down(click_count=2)
    mouse.up(click_count=2)


def count_revisions(project):
    with project.read_transaction() as session:
        return labels.get_latest_revision(session)


def expect_notice(canvas, text):
    expect(canvas.root.locator(".notice", has_text=text)).to_be_visible()


def approx(*coordinates):
    return pytest.approx(coordinates, abs=0.3)


def test_box_smaller_than_its_handles_moves_and_resizes(canvas, project):
    side = 13 / (canvas.to_screen(1, 0)[0] - canvas.to_screen(0, 0)[0])
    centre = 20 + side / 2
    canvas.drag(20, 20, 20 + side, 20 + side)
    canvas.click(centre, centre)
    canvas.drag(centre, centre, centre + 30, centre + 10)
    canvas.drag(50 + side, 30 + side, 70, 60)
    label = submit_label(canvas, project)
    assert (label.kind, [mark.at for mark in label.marks]) == (LabelKind.BOXES, [approx(50, 30, 70, 60)])


def test_double_click_counts_as_one_extreme_point(canvas, project):
    canvas.press("x")
    for point in [(30, 5), (10, 15), (32, 40), (55, 12)]:
        canvas.click(*point, click_count=2)
    marks = submit_label(canvas, project).marks
    assert [(mark.at, mark.origin) for mark in marks] == [(approx(10, 5, 55, 40), Origin.EXTREME)]


@pytest.mark.parametrize("key", ["Enter", "n"])
def test_submit_is_refused_while_extreme_points_are_incomplete(canvas, project, name, key):
    canvas.press("x")
    for point in [(30, 5), (10, 15), (32, 40)]:
        canvas.click(*point)
    canvas.press(key)
    expect_notice(canvas, "3 of its 4 extreme points")
    assert canvas.wait_for_image() == name
    canvas.click(55, 12)
    assert [mark.at for mark in submit_label(canvas, project).marks] == [approx(10, 5, 55, 40)]


def test_double_click_stores_one_point(canvas, project):
    canvas.press("c")
    canvas.click(20, 20, click_count=2)
    canvas.click(50, 50)
    canvas.click(50, 50)  # slower than the double-click interval
    label = submit_label(canvas, project)
    assert (label.kind, [mark.at for mark in label.marks]) == (LabelKind.POINTS, [approx(20, 20), approx(50, 50)])


def test_double_right_click_deletes_one_classless_box(canvas, project):
    canvas.press("u")
    canvas.drag(10, 10, 70, 70)
    canvas.drag(30, 30, 50, 50)
    canvas.click(40, 40, button="right", click_count=2)
    label = submit_label(canvas, project)
    assert (label.kind, [mark.at for mark in label.marks]) == (LabelKind.CLASSLESS_BOXES, [approx(10, 10, 70, 70)])


def test_count_field_takes_digits_backspace_and_tab(canvas, page, project):
    page.get_by_label("Count of cat").click()
    canvas.press("1", "2", "9", "Backspace", "Tab", "Tab", "Tab")
    expect(page.get_by_label("Count of dog")).to_be_focused()
    canvas.press("7", "Enter")
    assert submit_label(canvas, project) == Evidence(tags=(Tag(1, 12), Tag(2, 7)))


def test_invalid_or_cancelled_count_keeps_the_previous_count(canvas, page, project):
    field = page.get_by_label("Count of cat")
    canvas.press("+", "+")
    for text, key in [("-3", "Enter"), ("1.5", "Enter"), ("1e", "Enter"), ("10001", "Enter"), ("9", "Escape")]:
        field.click()
        canvas.press(*text, key)
        expect(field).to_have_value("2")
    expect_notice(canvas, "must be a whole number")
    assert submit_label(canvas, project) == Evidence(tags=(Tag(1, 2),))


def test_count_that_contradicts_the_marks_is_refused_on_the_same_image(canvas, project, name):
    canvas.press("+", "u", "c")
    canvas.click(20, 20)
    canvas.click(40, 40)
    canvas.press("Enter")
    expect_notice(canvas, "There are 2 marks, but the counts add up to 1")
    assert canvas.wait_for_image() == name
    canvas.press("1", "+")
    assert submit_label(canvas, project).tags == (Tag(1, 2),)


def test_raised_count_falls_when_its_mark_is_deleted_even_after_a_reload(canvas, page, project, name):
    field = page.get_by_label("Count of cat")
    canvas.press("+", "c")
    for x in (20, 40, 60):
        canvas.click(x, 20)
    expect(field).to_have_value("3")
    canvas.click(60, 20, button="right")
    expect(field).to_have_value("2")
    canvas.expect_saved()
    page.reload()
    assert canvas.wait_for_image() == name
    canvas.click(40, 20, button="right")
    canvas.click(20, 20, button="right")
    assert submit_label(canvas, project) == Evidence(tags=(Tag(1, 1),))


def test_double_click_sets_a_tag_and_repeats_undo(canvas, page, project):
    page.get_by_label("Tag dog").dblclick()
    canvas.press("t", "+", "+")
    canvas.root.get_by_role("button", name="Undo").dblclick()
    assert submit_label(canvas, project) == Evidence(tags=(Tag(2), Tag(1)))


@pytest.mark.parametrize(("button", "expected_label"), [("No objects", Evidence()), ("Skip", None)])
def test_double_click_on_a_button_does_not_affect_the_next_image(canvas, page, project, name, button, expected_label):
    revision_count = count_revisions(project)
    double_click_across_images(canvas, canvas.root.get_by_role("button", name=button))
    next_name = canvas.wait_for_image()
    canvas.expect_saved()
    assert get_records(project)[name].label == expected_label
    assert count_revisions(project) == revision_count + (expected_label is not None)
    canvas.press("a")
    assert canvas.wait_for_image(other_than=next_name) == name


def test_held_enter_on_a_focused_button_submits_one_image(canvas, page, project, name):
    revision_count = count_revisions(project)
    canvas.root.get_by_role("button", name="No objects").focus()
    page.keyboard.down("Enter")
    canvas.wait_for_image(other_than=name)
    page.keyboard.down("Enter")
    page.keyboard.up("Enter")
    canvas.expect_saved()
    page.evaluate("document.activeElement.blur()")
    assert count_revisions(project) == revision_count + 1


@pytest.mark.parametrize(
    "mask",
    [Mask(rings=((10, 10, 30, 10, 30, 20, 10, 20),)), Mask(runs=(810, *(10, 70) * 19, 10, 5660))],
    ids=["polygon", "runs"],
)
def test_mask_follows_its_moved_and_resized_box(page, project, name, mask):
    store_label(project, name, Evidence((Mark((10, 10, 30, 30), 1, mask=mask),)))
    canvas = open_image(page, project, name)
    canvas.press("v")
    canvas.drag(20, 20, 50, 40)
    canvas.drag(60, 50, 80, 70)
    (mark,) = submit_label(canvas, project).marks
    expected_bitmap = np.zeros((80, 100), bool)
    expected_bitmap[30:50, 40:80] = True
    bitmap = masks.to_bitmap(mark.mask, 100, 80)
    assert mark.at == approx(40, 30, 80, 70)
    assert (bitmap & expected_bitmap).sum() / (bitmap | expected_bitmap).sum() > 0.9


def test_s_switches_an_accepted_box_that_was_loaded_from_the_server(page, project, name):
    store_label(project, name, Evidence((Mark((10, 10, 30, 30), 1, Origin.ACCEPTED),)))
    page.route("**/boxes", lambda route: route.fulfill(json=[[10, 10, 30, 30], [5, 5, 40, 40], [15, 15, 25, 25]]))
    canvas = open_image(page, project, name)
    with page.expect_response("**/boxes", timeout=5000) as response:
        canvas.press("s")
    assert response.value.request.post_data_json == {"point": [20, 20], "class_id": 1}
    wait_until(lambda: wait_for_paint(page) or get_records(project)[name].draft)
    canvas.press("s", "s", "s")  # the other alternative, the original, and the first alternative again
    assert submit_label(canvas, project).marks == (Mark((5, 5, 40, 40), 1, Origin.ACCEPTED),)


def test_form_ignores_a_submit_while_its_request_is_pending(page):
    routes = []
    page.route("**/instructions", lambda route: routes.append(route))
    page.get_by_role("tab", name="Team").click()
    form = page.locator("#team-view [data-ref=instructions]")
    form.get_by_role("button", name="Save").dblclick()
    form.get_by_role("button", name="Save").click()
    wait_until(lambda: wait_for_paint(page) or routes)
    routes[0].continue_()
    expect(form.locator("output")).to_have_text("Saved.")
    assert len(routes) == 1


def open_live(page, project, name):
    record = get_records(project)[name]
    live = Canvas(page, "live")
    page.get_by_role("tab", name="Live").click()
    live.root.get_by_role("button", name="Unlabelled" if record.state == "untouched" else "Weakly labelled").click()
    live.root.get_by_alt_text(name, exact=True).locator("..").click()
    live.root.locator(f"[data-image='{record.id}']").wait_for()
    return live


def test_live_refuses_an_image_with_an_empty_pseudo_label(page, project, name):
    save_pseudo_label(project, name)
    live = open_live(page, project, name)
    live.press("Enter")
    expect_notice(live, "no boxes to accept")
    assert get_records(project)[name].state == "untouched"


def test_live_refuses_an_image_with_a_draft(canvas, page, project, name):
    canvas.press("c")
    canvas.click(20, 20)
    canvas.expect_saved()
    save_pseudo_label(project, name, DETECTION)
    live = open_live(page, project, name)
    live.press("Enter")
    expect_notice(live, "unsubmitted draft")
    assert get_records(project)[name].state == "unfinished"


def test_live_refuses_fewer_boxes_than_counted(page, project, name):
    label = Evidence(tags=(Tag(1, 3),))
    store_label(project, name, label)
    save_pseudo_label(project, name, DETECTION)
    live = open_live(page, project, name)
    live.press("Enter")
    expect_notice(live, "1 of at least 3")
    assert get_records(project)[name].label == label


def test_live_accepts_once_and_undo_survives_a_reload_and_a_lost_response(page, project, name):
    points = Evidence((Mark((20, 20), 1),))
    for image_name in (take_image_name(project), name):
        store_label(project, image_name, points)
        save_pseudo_label(project, image_name, DETECTION)
    revision_count = count_revisions(project)
    live = open_live(page, project, name)
    double_click_across_images(live, live.root.get_by_role("button", name="Accept the boxes"))
    live.expect_saved()
    assert count_revisions(project) == revision_count + 1
    assert get_records(project)[name].label.marks == (Mark(DETECTION.corners, 1, Origin.ACCEPTED),)

    page.reload()
    page.get_by_role("tab", name="Live").click()
    live.wait_for_image()
    page.route("**/live/undo", lambda route: (route.fetch(), route.abort()), times=1)
    live.press("Control+z")
    expect_notice(live, "Try again")
    live.root.get_by_role("button", name="Undo").click()
    expect_notice(live, f"{name} was undone")
    assert (live.wait_for_image(), get_records(project)[name].label) == (name, points)

    live.press("Enter")
    live.expect_saved()
    assert get_records(project)[name].label.kind == LabelKind.REVIEWED
