"""The Project and Plan forms and the top bar. The tests share one app, and none depends on another."""

import re

import pytest
from playwright.sync_api import expect

from app.formats.importer.pipeline import ImportOptions, import_path
from db.catalog import classes
from db.store import Store
from detector.data.labels import Evidence, Mark
from tests.helpers.browser_pages import open_tab
from tests.helpers.support import App, get_records, store_label, write_coco, write_image

LABEL = Evidence((Mark((1, 1, 9, 9), 1), Mark((20, 20, 40, 40), 2), Mark((50, 50, 70, 70), 2)))
SLOW_TIMEOUT_MS = 60_000  # for a job process or a page load


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    directory = tmp_path_factory.mktemp("forms")
    for name in "abcd":
        write_image(directory / "photos" / f"{name}.jpg")
    store = Store(directory / "project", create=True)
    import_path(store, directory / "photos", ImportOptions())
    with store.write_transaction() as session:
        classes.declare_classes(session, ["cat", "dog", "bird"])
    store_label(store, "a.jpg", LABEL, covered=(1, 2, 3))
    yield store
    store.engine.dispose()


@pytest.fixture(scope="module")
def app(store):
    with App(store.directory, "--no-worker") as app:
        yield app


def get_button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def get_text_field(page, element_id):
    return page.locator(f"#{element_id} :is(textarea, input)")


def select_class(page, name):
    get_text_field(page, "class-choice").click()
    page.get_by_role("option", name=name).click()


def test_project_forms_keep_input_after_errors_and_undo_merge_after_reload(app, store, page, tmp_path):
    page.goto(app.url)
    open_tab(page, "project")
    class_result = get_text_field(page, "class-outcome")
    question = get_text_field(page, "class-question")
    page.get_by_text("Rename, merge or retire a class").click()
    select_class(page, "dog")
    get_text_field(page, "new-name").fill("cta")
    get_button(page, "Merge into it").click()
    expect(class_result).to_have_value(re.compile("Nothing was changed"))
    expect(get_text_field(page, "class-choice")).to_have_value("dog")
    expect(get_text_field(page, "new-name")).to_have_value("cta")

    get_text_field(page, "new-name").fill("cat")
    get_button(page, "Merge into it").dblclick()
    expect(question).to_have_value(re.compile("Merge “dog” into “cat”.* 2 objects in 1 image"))
    get_text_field(page, "new-name").fill("bird")
    get_button(page, "Confirm").dblclick()
    expect(class_result).to_have_value("2 classes: cat, bird", timeout=SLOW_TIMEOUT_MS)
    assert get_records(store)["a.jpg"].label.class_ids == {1}

    page.reload()
    get_button(page, "Undo: merge “dog” into “cat”").dblclick()
    expect(class_result).to_have_value("Undone.\n3 classes: cat, dog, bird", timeout=SLOW_TIMEOUT_MS)
    assert get_records(store)["a.jpg"].label == LABEL

    page.get_by_text("Costs", exact=True).first.click()
    expect(page.get_by_label("Hourly wage")).to_have_value("15")  # the stored value must not arrive after the input
    page.get_by_label("Hourly wage").fill("-1")
    get_button(page, "Save costs").click()
    expect(get_text_field(page, "cost-outcome")).to_have_value("Nothing was changed: hourly wage must be at least 0.")
    expect(page.get_by_label("Hourly wage")).to_have_value("-1")

    label_file = write_coco(tmp_path / "boxes.json", {"absent.jpg": [(1, [1, 1, 5, 5])]})
    page.locator("#upload input[type=file]").set_input_files(label_file)
    import_result = get_text_field(page, "import-outcome")
    expect(import_result).to_have_value(re.compile(r"add the images first\.$"), timeout=SLOW_TIMEOUT_MS)
    expect(page.locator("#upload")).to_contain_text("boxes")
    import_path(store, write_image(tmp_path / "absent.jpg"), ImportOptions())
    page.get_by_label("Dry run").check()
    get_button(page, "Import these files").click()
    expect(import_result).to_have_value(re.compile("new labels on 1 image"), timeout=SLOW_TIMEOUT_MS)
    expect(page.locator("#upload")).to_contain_text("boxes")


def test_plan_target_persists_and_top_bar_covers_no_tab_at_1024_px(app, page):
    page.set_viewport_size({"width": 1024, "height": 768})
    page.goto(app.url)
    plan = open_tab(page, "plan")
    plan.get_by_label("Budget in hours").fill("2")
    plan.get_by_label("The queue asks for").select_option("tags")
    plan.get_by_label("Target mAP").fill("55")
    page.keyboard.press("Enter")
    expect(plan).to_contain_text("Applied.")
    page.reload()
    expect(plan.get_by_label("Target mAP")).to_have_value("55", timeout=SLOW_TIMEOUT_MS)
    expect(plan).to_contain_text("The images run out after about")

    # The widest states of the top bar's right side: with accounts, and in the sample project.
    for visible_refs in (["pause", "login", "me"], ["pause", "sample"]):
        bar_left = page.locator(".bar-right").evaluate(
            """(bar, names) => {
                bar.querySelector(".me").textContent = "a very long account name";
                const items = [...bar.children].filter((item) => item.dataset.ref !== "worker");
                for (const item of items) item.hidden = !names.includes(item.dataset.ref);
                return Math.min(...[...bar.children].filter((i) => !i.hidden).map((i) => i.getBoundingClientRect().x));
            }""",
            visible_refs,
        )
        last_tab = page.locator("#project-tab-button").bounding_box()
        assert last_tab["x"] + last_tab["width"] <= bar_left


def test_idle_page_holds_no_connection_open(app):
    assert app.http.get("config").json()["connect_heartbeat"] is False


@pytest.mark.parametrize(
    ("policy", "expected_detail"),
    [
        ({"budget_hours": 2e6}, "budget hours must be at most 1,000,000"),
        ({"mixture": {"tags": 0}}, "tags must be greater than 0"),
        ({"target_ap": "high"}, "target ap must be a number"),
    ],
)
def test_validation_error_names_field_and_constraint(app, policy, expected_detail):
    response = app.http.put("api/plan", json=policy)
    assert (response.status_code, response.json()["detail"]) == (422, expected_detail)
    assert response.json()["field"].startswith(f"body.{next(iter(policy))}")


def test_import_replaces_boxes_only_after_confirmation_and_is_undone_after_reload(app, store, page, tmp_path):
    store_label(store, "d.jpg", LABEL, covered=(1, 2, 3))
    original_label = get_records(store)["d.jpg"].label
    page.goto(app.url)
    open_tab(page, "project")
    question = get_text_field(page, "import-question")
    result = get_text_field(page, "import-outcome")
    table_path = tmp_path / "boxes.csv"
    table_path.write_text("image,label,left,top,right,bottom\nd.jpg,cat,2,2,20,20")
    page.locator("#upload input[type=file]").set_input_files(table_path)
    expect(question).to_have_value(re.compile(r"replace 3 boxes on 1 image \(d\.jpg\)"), timeout=SLOW_TIMEOUT_MS)
    assert get_records(store)["d.jpg"].label == original_label
    get_button(page, "Replace").dblclick()
    expect(result).to_have_value(re.compile("Replaced 3 boxes"), timeout=SLOW_TIMEOUT_MS)
    assert len(get_records(store)["d.jpg"].label.marks) == 1

    page.reload()
    open_tab(page, "project")
    get_button(page, "Undo the latest import").click()
    get_button(page, "Undo the import").click()
    expect(result).to_have_value(re.compile(r"Undid the import of boxes\.csv"), timeout=SLOW_TIMEOUT_MS)
    assert get_records(store)["d.jpg"].label == original_label
