"""A lead's and an annotator's session in a browser, with markup in every name that a user can enter."""

from playwright.sync_api import expect

from app.formats.importer.pipeline import ImportOptions, import_path
from db import settings
from db.catalog import classes
from db.predictions import disagreements
from db.tables import Credential
from detector.data.labels import Detection, Evidence, LabelKind, Mark, PseudoLabelSource
from detector.data.matching import Disagreement, DisagreementKind
from tests.helpers.browser_pages import open_tab
from tests.helpers.support import PASSWORD, Canvas, add_users, get_records, save_pseudo_label, store_label, write_image

MARKUP = "<img src=x onerror=alert(1)>${1+1}"


def log_in(page, name):
    page.get_by_label("Name").fill(name)
    page.get_by_label("Password").fill(PASSWORD)
    page.keyboard.press("Enter")


def test_lead_views_work_and_render_markup_as_text(project, app, page, tmp_path):
    name = f"{MARKUP}.png"
    import_path(project, write_image(tmp_path / name), ImportOptions())
    store_label(project, name, Evidence((Mark((10, 10), 1), Mark((60, 60), 1))), author=MARKUP)
    save_pseudo_label(
        project,
        name,
        Detection((0, 0, 20, 20), 1, 0.4, PseudoLabelSource.POINT),
        Detection((50, 50, 70, 70), 1, 0.9, PseudoLabelSource.POINT),
    )
    with project.write_transaction() as session:
        classes.rename_class(session, "cat", MARKUP)
        disagreement = Disagreement(DisagreementKind.UNMARKED, 0.9, None, Detection((30, 30, 40, 40), 1, 0.9))
        disagreements.save_disagreements(session, get_records(project)[name], 1, [disagreement])
    page.goto(app.url)
    Canvas(page).wait_for_image()

    review = open_tab(page, "review")
    expect(review.locator(".cell")).to_have_count(2)
    review.get_by_text("Likely label errors").click()
    expect(review).to_contain_text(f"Missed {MARKUP}?")
    review.get_by_role("button", name="Pseudo-labels").click()
    expect(review.locator(".cell")).to_have_count(2)
    Canvas(page).press("Control+a", "Enter")
    expect(review.locator(".cell")).to_have_count(0)
    assert get_records(project)[name].label.kind == LabelKind.REVIEWED
    Canvas(page).press("Control+z")
    expect(review.locator(".cell")).to_have_count(2)

    # Delay the first response, to see the form while it loads.
    delayed_routes = []
    page.route("**/api/plan", lambda route: route.continue_() if delayed_routes else delayed_routes.append(route))
    with page.expect_request("**/api/plan"):
        plan = open_tab(page, "plan")
    expect(plan.get_by_text("Apply")).to_be_disabled()
    delayed_routes[0].continue_()
    expect(plan).to_contain_text("Too little evidence")
    plan.get_by_label("The queue asks for").select_option("counts")
    plan.get_by_text("Apply").click()
    expect(plan).to_contain_text("Applied.")
    expect(open_tab(page, "label").locator(".badge")).to_have_text("Counts")

    open_tab(page, "project")
    page.get_by_text("Rename, merge or retire a class").click()
    page.locator("#new-name input").fill("dog")
    page.get_by_text("Merge into it").click()
    page.get_by_role("button", name="Confirm", exact=True).click()
    expect(page.locator("#class-outcome :is(textarea, input)")).to_have_value("1 class: dog", timeout=20_000)

    team = open_tab(page, "team")
    team.get_by_text(MARKUP).click()
    expect(team.locator(".cell")).to_have_count(1)
    team.get_by_label("Name", exact=True).fill("=1+1")
    team.get_by_label("Password", exact=True).fill(PASSWORD)
    team.get_by_role("button", name="Add", exact=True).click()
    expect(page.locator(".bar .me")).to_have_text("=1+1", timeout=20_000)
    assert app.http.get("api/overview").status_code == 401


def test_annotator_sees_only_label_tab_and_keeps_work_after_login_expires(project, box_tasks, app, page):
    add_users(project, lead="lead", **{MARKUP: "annotator"})
    with project.write_transaction() as session:
        settings.write_setting(session, settings.Instructions(text=MARKUP))
    page.goto(app.url)
    log_in(page, MARKUP)
    canvas = Canvas(page)
    name = canvas.wait_for_image()
    expect(canvas.root.get_by_text(MARKUP)).to_be_visible()
    assert page.locator("[role=tab]:visible").count() == 1
    canvas.press("Escape")

    with project.write_transaction() as session:
        session.query(Credential).filter(Credential.name.is_(None)).delete()
    canvas.drag(10, 10, 50, 50)
    canvas.press("Enter")
    expect(canvas.root.locator(".save-state")).to_contain_text("Logged out: ")
    page.get_by_text("Log in again").click()
    log_in(page, MARKUP)
    canvas.wait_for_image()
    canvas.expect_saved()
    record = get_records(project)[name]
    assert (record.author, record.revision_id, record.label.kind) == (MARKUP, 1, LabelKind.BOXES)
