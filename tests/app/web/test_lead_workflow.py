"""Review, Team and Images in a browser. The tests share one app, and each starts from unlabelled images."""

import uuid

import pytest
from playwright.sync_api import expect

from app.formats.importer.pipeline import ImportOptions, import_path
from db.catalog import classes
from db.labelling import audit, labels, validation
from db.store import Store
from db.users import team
from detector.data.labels import Detection, Evidence, LabelKind, Mark, PseudoLabelSource
from tests.helpers.browser_pages import open_tab
from tests.helpers.support import App, Canvas, get_records, save_pseudo_label, store_label, write_image

IMAGE_NAMES = [f"{index}.png" for index in range(6)]
BOX_XYXY = (10, 10, 40, 40)
BOX_LABEL = Evidence((Mark(BOX_XYXY, 1),))


@pytest.fixture(scope="module")
def shared_store(tmp_path_factory):
    directory = tmp_path_factory.mktemp("lead_workflow")
    for name in ("validation.png", *IMAGE_NAMES):
        write_image(directory / "images" / name)
    store = Store(directory / "project", create=True)
    import_path(store, directory / "images", ImportOptions())
    with store.write_transaction() as session:
        classes.declare_classes(session, ["cat", "dog", "fox"])
        validation.hold_out_images(session, [get_records(store)["validation.png"].id])
    yield store
    store.engine.dispose()


@pytest.fixture(scope="module")
def app(shared_store):
    with App(shared_store.directory, "--no-worker") as app:
        yield app


@pytest.fixture
def store(shared_store):
    """The shared store, with the labels of earlier tests reverted."""
    with shared_store.read_transaction() as session:
        authors = list(team.get_author_statistics(session))
    for author in {*authors, "local"}:
        team.revert_author(shared_store, author)
    return shared_store


def add_clicked_image(store, name, class_id=1):
    store_label(store, name, Evidence((Mark((25, 25), class_id),)), covered=(1, 2, 3))
    save_pseudo_label(store, name, Detection(BOX_XYXY, class_id, 0.5, PseudoLabelSource.POINT))


def get_button(view, name):
    return view.get_by_role("button", name=name, exact=True)


def test_reclassify_requires_button_and_undo_survives_outage_and_reload(store, app, page):
    add_clicked_image(store, IMAGE_NAMES[0])
    add_clicked_image(store, IMAGE_NAMES[1], class_id=2)
    page.goto(app.url)
    review = open_tab(page, "review")
    expect(review.locator(".cell")).to_have_count(1)
    review.get_by_label("Class", exact=True).select_option("1")
    review.locator(".cell").click()
    review.get_by_label("Give another class").focus()
    Canvas(page).press("ArrowDown", "ArrowDown", "Tab", "Enter")
    expect(review).to_contain_text("Reclassed 1 box.")
    assert get_records(store)[IMAGE_NAMES[0]].label.marks[0].class_id == 3
    expect(review.locator(".empty")).to_contain_text("Other classes have 1 box")
    get_button(review, "Review dog").click()
    expect(review.locator(".cell")).to_have_count(1)

    page.route("**/api/review/undo", lambda route: route.abort())
    page.keyboard.press("Control+z")
    expect(review.locator("output.failed")).to_be_visible()
    expect(get_button(review, "Undo")).to_be_enabled()
    page.unroute("**/api/review/undo")
    page.reload()
    get_button(open_tab(page, "review"), "Undo").click()
    expect(review).to_contain_text("Undone.")
    expect(get_button(review, "Undo")).to_be_disabled()
    assert get_records(store)[IMAGE_NAMES[0]].label.kind == LabelKind.POINTS


def test_audit_scores_clicked_miss_and_can_be_cancelled(store, app, page):
    for name in IMAGE_NAMES:
        add_clicked_image(store, name)
    page.goto(app.url)
    canvas = Canvas(page)
    review = open_tab(page, "review")
    get_button(review, "Audit 20 random images").dblclick()
    expect(canvas.root.locator(".strip .badge")).to_have_text("Audit")
    name = canvas.wait_for_image()
    canvas.press("c")
    canvas.click(70, 60)
    canvas.press("Enter")
    canvas.wait_for_image(other_than=name)

    expect(open_tab(page, "review")).to_contain_text("has scored 1 of its 6 images")
    get_button(review, "Finish audit").click()
    expect(review.locator("output.failed")).to_contain_text("needs 5 scored images")
    get_button(review, "Cancel audit").dblclick()
    get_button(review, "Discard the audit").click()
    expect(review).to_contain_text("have not been audited")
    with store.read_transaction() as session:
        assert audit.get_latest_result(session).drawn == 0
    assert len(get_records(store)[name].label.marks) == 2


def test_team_statistics_follow_corrections_and_revert_requires_confirmation(store, app, page):
    store_label(store, IMAGE_NAMES[0], BOX_LABEL, seconds=2, author="ann")
    page.goto(app.url)
    view = open_tab(page, "team")
    row = view.locator("tr", has_text="ann")
    expect(row).to_contain_text("2.0 s")
    store_label(store, IMAGE_NAMES[0], BOX_LABEL, seconds=3, author="ann")  # leaves the overview's totals unchanged
    expect(row).to_contain_text("5.0 s", timeout=10_000)

    get_button(view, "ann").click()
    get_button(view, "Revert all labels").dblclick()
    expect(view).to_contain_text("Revert 1 labelled image by ann?")
    get_button(view, "Keep").click()
    expect(view.locator(".confirm-prompt")).to_be_hidden()
    assert get_records(store)[IMAGE_NAMES[0]].label == BOX_LABEL
    get_button(view, "Revert all labels").click()
    get_button(view, "Revert").dblclick()
    expect(view).to_contain_text("Reverted 1 image.")
    get_button(view, "Restore 2 labels").click()
    expect(view.locator(".cell")).to_have_count(1)


def test_images_view_loads_after_outage_and_shows_pending_edits(store, app, page):
    revision_id = store_label(store, IMAGE_NAMES[0], BOX_LABEL, covered=(1, 2, 3), author="local")
    with store.write_transaction() as session:
        edit = labels.Edit(uuid.uuid4().hex, revision_id, Evidence((Mark(BOX_XYXY, 2),)), 1)
        labels.save_draft(session, get_records(store)[IMAGE_NAMES[0]].id, edit, "local")
    page.goto(app.url)
    canvas = Canvas(page)
    assert canvas.wait_for_image() == IMAGE_NAMES[0]
    expect(canvas.root.locator(".strip .badge")).to_have_text("Pending edit")

    page.context.set_offline(True)
    view = open_tab(page, "images")
    expect(view).to_contain_text("This view cannot be loaded")
    page.context.set_offline(False)
    expect(view.locator(".cell")).to_have_count(len(IMAGE_NAMES) + 1)
    expect(view.locator(".load-error")).to_be_hidden()
    get_button(view, "Pending edits 1").click()
    expect(view.locator(".cell .badge.warning")).to_have_text(["pending edit"])
    expect(view.locator(".cell")).to_have_count(1)


def test_crop_route_rejects_replaced_file(store, app):
    record = get_records(store)[IMAGE_NAMES[0]]
    path = store.directory / record.file.path
    url = f"api/images/{record.id}/crop?left=0&top=0&side=40"
    assert app.http.get(url).status_code == 200
    original_content = path.read_bytes()
    write_image(path, colour="white")
    response = app.http.get(url)
    path.write_bytes(original_content)
    assert response.status_code == 422 and "has changed" in response.json()["detail"]
