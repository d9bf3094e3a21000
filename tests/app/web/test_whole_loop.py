"""The loop from upload to export, then the features that need a trained model. One app trains once for all of them."""

import json
import math
import os
import re
import shutil
import statistics
import zipfile
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect
from pycocotools import mask
from pycocotools.coco import COCO

from app.formats.importer.pipeline import ImportOptions, import_path
from db.enums import Split
from db.settings import Phase
from db.store import Store
from detector.data import synthetic
from detector.data.labels import Evidence, Mark, Origin
from detector.data.quality import get_expected_iou
from tests.helpers.browser_pages import open_checked_page, open_tab
from tests.helpers.portable import wait_until, write_scenes
from tests.helpers.support import App, Canvas, get_records, store_label, write_scene_boxes

TRAINING_TIMEOUT_SECONDS = 240
EMPTY_CORNER = Mark((0, 0, 8, 8), 1)  # no scene has an object there


def to_xywh(left, top, right, bottom):
    return [left, top, right - left, bottom - top]


def get_centre(box_xyxy):
    left, top, right, bottom = box_xyxy
    return (left + right) / 2, (top + bottom) / 2


def wait_for_phase(app, phase):
    wait_until(lambda: app.get("overview")["worker"]["phase"] == phase, TRAINING_TIMEOUT_SECONDS)


def set_paused(app, is_paused):
    """Pause or resume the worker, and wait until it is paused or idle."""
    app.http.put("api/training", json={"is_paused": is_paused}).raise_for_status()
    wait_for_phase(app, Phase.PAUSED if is_paused else Phase.IDLE)


def disable_object_tasks(page):
    """Keep Refine, which has its own tests, from opening in the Label view at moments that depend on the worker."""
    page.route("**/api/queue/objects", lambda route: route.fulfill(json={"kind": None, "count": 0, "done": None}))


@pytest.fixture
def page(page):
    disable_object_tasks(page)
    return page


def download_export(page, expected_query):
    expect(page.locator("#download")).to_have_attribute("href", re.compile(expected_query))
    with page.expect_download() as download:
        page.locator("#download").click()
    return download.value.path()


def upload_photos(page, directory):
    expect(page.get_by_role("button", name="Open the sample project")).to_be_visible(timeout=20_000)
    page.locator("#upload input[type=file]").set_input_files(shutil.make_archive(directory, "zip", directory))
    expect(page.locator("#import-outcome textarea")).to_have_value("Added 12 images.", timeout=60_000)
    page.locator("#class-names input").fill(", ".join(synthetic.CLASSES))
    page.keyboard.press("Enter")
    page.get_by_role("button", name="Start labelling").click()


def label_photos(page, ground_truth):
    """Label all 12 images. Return the names of the boxed ones, of which the first four are training images."""
    # Suggestions have their own tests. Here, a click on one would remove it, depending on when it arrived.
    page.route("**/suggestions", lambda route: route.fulfill(json={"suggestions": [], "is_pending": False}))
    canvas = Canvas(page)
    name = None
    boxed_names, clicked_names = [], []
    for index in range(12):
        name = canvas.wait_for_image(other_than=name)
        is_boxed = index < 4 or "Validation" in canvas.root.locator(".strip").inner_text()
        canvas.press("b" if is_boxed else "c")
        for mark in ground_truth[name]:
            canvas.press(str(mark.class_id))
            if is_boxed:
                canvas.drag(*mark.at)
            else:
                canvas.click(*get_centre(mark.at))
        canvas.press("Enter")
        (boxed_names if is_boxed else clicked_names).append(name)
    expect(page.get_by_text("Every image is labelled")).to_be_visible()
    assert (len(boxed_names), len(clicked_names)) == (6, 6)
    return boxed_names


def pause_and_complete_training(page, app):
    expect(page.locator(".worker")).to_contain_text("Training on the", timeout=1000 * TRAINING_TIMEOUT_SECONDS)
    page.get_by_role("button", name="Pause").click()
    expect(page.locator(".worker")).to_contain_text("paused", timeout=30_000)
    page.get_by_role("button", name="Resume").click()
    wait_for_phase(app, Phase.IDLE)
    point = app.get("accuracy")["points"][-1]
    assert point["ap50"] > 80 and point["label_revision"] == 12
    assert app.get("live")["total"] == 6


def review_in_live(page, ground_truth):
    """Accept one image's pseudo-label and correct another's. Return the two image names."""
    open_tab(page, "live")
    live, canvas = Canvas(page, "live"), Canvas(page)
    accepted_name = live.wait_for_image()
    live.press("x", "Enter")
    corrected_name = live.wait_for_image(other_than=accepted_name)
    expect(live.root.locator(".reasons")).to_be_visible()
    live.press("e")
    assert canvas.wait_for_image() == corrected_name
    x, y = get_centre(ground_truth[corrected_name][0].at)
    canvas.press("v")
    canvas.drag(x, y, x + 4, y)
    canvas.press("Enter")
    canvas.expect_saved()
    return accepted_name, corrected_name


@pytest.fixture(scope="module")
def first_run(browser, tmp_path_factory):
    """A user's first session: upload, label, train, review, predict and export. The app keeps running."""
    directory = tmp_path_factory.mktemp("whole-loop")
    ground_truth = write_scenes(directory / "photos", 12)
    search_path = [str(Path(__file__).with_name("fast_training")), os.environ.get("PYTHONPATH")]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, search_path))}
    with App(directory / "project", env=environment) as app:
        with open_checked_page(browser) as page:
            disable_object_tasks(page)
            page.goto(app.url)
            upload_photos(page, directory / "photos")
            review = open_tab(page, "review")
            review.get_by_text("Likely label errors").click()
            expect(review).to_contain_text("The model has not checked the labels yet")
            open_tab(page, "label")
            boxed_names = label_photos(page, ground_truth)
            pause_and_complete_training(page, app)
            accepted_name, corrected_name = review_in_live(page, ground_truth)

            open_tab(page, "accuracy")
            expect(page.locator(".plot circle").first).to_be_visible()
            expect(page.get_by_text("all of it measured")).to_be_visible()
            expect(page.get_by_text("too few to judge").first).to_be_visible()
            expect(page.locator("#accuracy-view")).not_to_contain_text("ablation")

            predict_view = open_tab(page, "predict")
            file_input = predict_view.locator("input[type=file]")
            file_input.set_input_files(directory / "photos.zip")
            expect(predict_view).to_contain_text("not an image")
            file_input.set_input_files(directory / "photos" / boxed_names[0])
            expect(predict_view.locator(".task-text")).to_have_text(re.compile(r"[1-9]\d* objects?"), timeout=60_000)

            open_tab(page, "export")
            zipfile.ZipFile(download_export(page, "labels=all&suffix=zip")).extractall(directory / "out")
        yield SimpleNamespace(
            app=app,
            directory=directory,
            ground_truth=ground_truth,
            boxed_names=boxed_names,
            accepted_name=accepted_name,
            corrected_name=corrected_name,
        )


def test_export_after_labelling_and_training_matches_ground_truth(first_run):
    dataset = COCO(first_run.directory / "out" / "annotations.json")
    assert len(dataset.imgs) == 12
    reviewed_sources = {first_run.accepted_name: {"accepted"}, first_run.corrected_name: {"accepted", "corrected"}}
    for image in dataset.imgs.values():
        name = image["file_name"]
        boxes = dataset.imgToAnns[image["id"]]
        true_boxes = [to_xywh(*mark.at) for mark in first_run.ground_truth[name]]
        assert (first_run.directory / "out" / "images" / name).exists()
        assert [box["category_id"] for box in boxes] == [mark.class_id for mark in first_run.ground_truth[name]]
        expected_sources = reviewed_sources.get(name, {"drawn" if name in first_run.boxed_names else "model"})
        assert {box["source"] for box in boxes} == expected_sources
        if name in first_run.boxed_names:
            assert [box["bbox"] for box in boxes] == [pytest.approx(box, abs=1.5) for box in true_boxes]
        else:
            assert mask.iou([box["bbox"] for box in boxes], true_boxes, [0] * len(true_boxes)).diagonal().mean() > 0.5


def import_scenes(store, directory, seeds, edit_marks=None, split=None):
    """Import one image per seed, labelled with `edit_marks(true_marks)` or else unlabelled. Return the names."""
    directory.mkdir()
    ground_truth = {}
    for seed in seeds:
        name = f"{directory.name}-{seed}.png"
        image, ground_truth[name] = synthetic.generate_scene(seed)
        image.save(directory / name, compress_level=1)
    if edit_marks:
        write_scene_boxes(directory / "boxes.json", {name: edit_marks(marks) for name, marks in ground_truth.items()})
    import_path(store, directory, ImportOptions(split=split))
    return list(ground_truth)


def rotate_classes(marks):
    return [replace(mark, class_id=mark.class_id % len(synthetic.CLASSES) + 1) for mark in marks]


@pytest.fixture(scope="module")
def trained(first_run):
    """The same project with enough labels for an ablation, some of them wrong, and with unlabelled images."""
    app, directory = first_run.app, first_run.directory
    store = Store(directory / "project")
    # The model is confident on the scenes that it was trained on, so it must disagree with a wrong label of one.
    known_seeds = [int(Path(name).stem) for name in first_run.boxed_names[:4]]
    set_paused(app, True)
    import_scenes(store, directory / "validation", range(20, 25), list, Split.VAL)
    (wrong_validation,) = import_scenes(
        store, directory / "wrong", known_seeds[:1], lambda marks: [*rotate_classes(marks), EMPTY_CORNER], Split.VAL
    )
    mislabelled = import_scenes(store, directory / "mislabelled", known_seeds[1:3], rotate_classes)
    import_scenes(store, directory / "training", range(30, 32), list)
    unlabelled = import_scenes(store, directory / "unlabelled", range(40, 44))
    set_paused(app, False)
    yield SimpleNamespace(
        app=app, store=store, wrong_validation=wrong_validation, mislabelled=mislabelled, unlabelled=unlabelled
    )
    store.engine.dispose()


def get_cells(view, image_name):
    return view.locator(f".cell:has([title$='Open {image_name}'])")


def test_class_error_list_excludes_uninspected_images(trained, page):
    def open_class_errors(class_name):
        page.keyboard.press("Escape")
        accuracy.get_by_role("button", name=class_name, exact=True).click()
        return accuracy.locator(".popup h2")

    app = trained.app
    page.goto(app.url)
    accuracy = open_tab(page, "accuracy")
    error_counts = {
        name: app.get(f"disagreements?class_id={i}")["total"] for i, name in enumerate(synthetic.CLASSES, 1)
    }
    for name, total in error_counts.items():
        expect(open_class_errors(name)).to_have_text(re.compile(f"^{name}: {total} errors? on the validation set$"))
        expect(accuracy.locator(".cell")).to_have_count(total)
    stored_label = get_records(trained.store)[trained.wrong_validation].label
    labelled_class, true_class = (synthetic.CLASSES[stored_label.marks[0].class_id - offset] for offset in (1, 2))
    for name in (labelled_class, true_class):
        expect(open_class_errors(name)).to_contain_text(f"{name}: ")
        cell = get_cells(accuracy, trained.wrong_validation).filter(has_text=f"{labelled_class} taken for {true_class}")
        expect(cell.first).to_be_visible()
    open_class_errors("ball")
    missed = get_cells(accuracy, trained.wrong_validation).filter(has_text="Missed ball").first
    missed.scroll_into_view_if_needed()
    expect(missed.locator("img")).to_have_js_property("naturalWidth", 240)
    missed.click()
    expect(Canvas(page).root.locator(".strip .name")).to_have_text(trained.wrong_validation)

    set_paused(app, True)
    open_tab(page, "accuracy")
    first_record, *other_records = (record for record in get_records(trained.store).values() if record.is_validation)
    for batch, expected_text in [
        ([first_record], "7 of 8 validation images checked so far"),
        (other_records, "not listed yet"),
    ]:
        for record in batch:
            store_label(trained.store, record.file.name, Evidence(record.label.marks[::-1]), synthetic.CLASS_IDS)
        expect(open_class_errors("ball")).to_contain_text(expected_text)
    expect(accuracy.locator(".tiles")).to_contain_text("to be rescored")
    set_paused(app, False)
    expect(open_class_errors("ball")).to_have_text(
        re.compile(f"^ball: {error_counts['ball']} errors? on the validation set$")
    )


def test_likely_label_errors_are_listed_until_confirmed_or_corrected(trained, page):
    confirmed, corrected = trained.mislabelled
    page.goto(trained.app.url)
    review = open_tab(page, "review")
    review.locator(".cell").first.wait_for()  # the buttons have no handlers until the view has mounted
    review.get_by_text("Likely label errors").click()
    for name in trained.mislabelled:
        expect(get_cells(review, name).filter(has_text=re.compile(r"\w+, not \w+\?")).first).to_be_visible()
    expect(get_cells(review, trained.wrong_validation)).to_have_count(0)

    get_cells(review, confirmed).first.get_by_text("Confirm label").dblclick(delay=50)
    expect(get_cells(review, confirmed)).to_have_count(0)
    get_cells(review, corrected).first.locator("img").click()
    canvas = Canvas(page)
    expect(canvas.root.locator(".strip .name")).to_have_text(corrected)
    canvas.wait_for_image()
    true_marks = synthetic.generate_scene(int(re.search(r"\d+", corrected)[0]))[1]
    canvas.press("v")
    for mark in true_marks:
        canvas.click(*get_centre(mark.at))
        canvas.press(str(mark.class_id))
    canvas.press("Enter")
    canvas.expect_saved()
    stored_marks = get_records(trained.store)[corrected].label.marks
    assert [mark.class_id for mark in stored_marks] == [mark.class_id for mark in true_marks]

    def is_inspection_complete():
        response = trained.app.get("disagreements")
        return response["inspected_image_count"] == response["image_count"]

    wait_until(is_inspection_complete, 60)
    with page.expect_response("**/api/disagreements?*"):
        open_tab(page, "review")
    for name in trained.mislabelled:
        expect(get_cells(review, name)).to_have_count(0)


def test_unlabelled_image_can_start_from_pseudo_labels(trained, page):
    # Otherwise the queue may assign a verification task, which always starts from pseudo-labels.
    trained.app.http.put("api/plan", json={"mixture": {"boxes": 1}}).raise_for_status()
    page.goto(trained.app.url)
    canvas = Canvas(page)
    name = canvas.wait_for_image()
    badge = canvas.root.locator(".strip .badge")
    assert name in trained.unlabelled
    pseudo_labels = get_records(trained.store)[name].pseudo_label.kept
    assert len(pseudo_labels) >= 2
    for expected_badge in ("Correcting", "Boxes", "Correcting"):
        canvas.press("m")
        expect(badge).to_have_text(expected_badge)
        canvas.wait_for_image()
    canvas.expect_saved()
    record = get_records(trained.store)[name]
    assert record.label is None and not (record.draft and record.draft.marks)

    # Where boxes overlap, a drag moves the smallest.
    smallest = min(pseudo_labels, key=lambda box: (box.corners[2] - box.corners[0]) * (box.corners[3] - box.corners[1]))
    left, top, right, bottom = smallest.corners
    x, y = get_centre(smallest.corners)
    canvas.press("v")
    canvas.drag(x, y, x + 4, y)
    canvas.press("Enter")
    canvas.wait_for_image(other_than=name)
    expect(badge).to_have_text("Correcting")
    canvas.expect_saved()
    accepted = list(get_records(trained.store)[name].label.marks)
    moved = accepted.pop(pseudo_labels.index(smallest))
    assert (moved.origin, moved.at) == (Origin.CORRECTED, pytest.approx((left + 4, top, right + 4, bottom), abs=1.5))
    assert [(mark.origin, mark.class_id, mark.at) for mark in accepted] == [
        (Origin.ACCEPTED, box.class_id, pytest.approx(box.corners, abs=0.1)) for box in pseudo_labels if box != smallest
    ]


def test_ablation_yields_forecast_and_target_cost(trained, page):
    page.goto(trained.app.url)
    plan = open_tab(page, "plan")
    expect(plan).to_contain_text("From ablation runs of 20 steps on 8 validation images")
    expect(plan.locator(".curve h2")).to_contain_text(re.compile("as much time again", re.IGNORECASE))
    expect(plan.locator("[data-ref=gains] tr", has_text="Clicks")).to_have_text(re.compile(r"\d\.\d to .\d+\.\d$"))
    plan.get_by_label("The queue asks for").select_option("best")
    plan.get_by_label("Budget in hours").fill("1")
    plan.get_by_label("Target mAP").fill("1")
    page.keyboard.press("Enter")
    expect(plan).to_contain_text("Applied.")
    expect(plan.locator(".tiles")).to_contain_text("Reached")

    forecast = [sample["ap"] for sample in trained.app.get("plan")["forecast"]]
    assert forecast[0]["value"] == pytest.approx(trained.app.get("accuracy")["points"][-1]["ap"])
    assert forecast[0]["value"] < forecast[-1]["value"]
    assert all(0 <= ap["low"] <= ap["value"] <= ap["high"] <= 100 for ap in forecast)
    expect(plan.locator(".tiles")).to_contain_text(f"≈ {forecast[-1]['value']:.1f}")
    expect(plan.locator(".plot .projected polyline")).to_be_attached()
    plan.get_by_label("Target mAP").fill("100")
    page.keyboard.press("Enter")
    expect(plan.locator(".tiles")).to_contain_text("To reach mAP 100Out of reach")
    plan.get_by_label("Target % with IoU").fill("1.1")
    plan.get_by_label("Boxes to refine").fill("0")
    page.keyboard.press("Enter")
    expect(plan.locator(".tiles")).to_contain_text("To reach 1.1% at IoU ≥ 0.5≈")
    expect(plan.get_by_label("Boxes to refine")).to_have_value("0")

    accuracy = open_tab(page, "accuracy")
    expect(accuracy.locator(".key").first).to_contain_text("All labels, 20 steps")
    expect(accuracy).to_contain_text("has trained longer than the ablation runs")
    expect(accuracy.locator(".plot .boxes circle")).to_have_count(3)


def test_exports_contain_stored_pseudo_labels(trained, page):
    records = get_records(trained.store)
    pseudo_labels = {name: record.pseudo_label.kept for name, record in records.items() if not record.is_fully_boxed}
    clicked = {name: boxes for name, boxes in pseudo_labels.items() if records[name].label}
    assert len(clicked) == 4 < len(pseudo_labels)
    page.goto(trained.app.url)
    Canvas(page).wait_for_image()
    open_tab(page, "export")
    summary = page.locator("#export-summary textarea")
    page.get_by_label("Human boxes only").check()
    expect(summary).to_have_value(re.compile("Excluded 4 images: weakly labelled"))

    page.get_by_label("With pseudo-labels").check()
    page.get_by_label("YOLO").check()
    box_count = sum(map(len, clicked.values()))
    expect(summary).to_have_value(
        re.compile(f"{box_count} of them pseudo-labels.\nThe pseudo-labels have not been audited")
    )
    with zipfile.ZipFile(download_export(page, "format=yolo&labels=all")) as archive:
        for name, boxes in clicked.items():
            lines = archive.read(f"labels/train/{Path(name).stem}.txt").decode().splitlines()
            assert [int(line.split()[0]) + 1 for line in lines] == [box.class_id for box in boxes]
            centres = [(box.corners[0] + box.corners[2]) / 2 / synthetic.SIZE[0] for box in boxes]
            assert [float(line.split()[1]) for line in lines] == pytest.approx(centres, abs=1e-3)

    # Just below the median of the images' worst boxes, so that the threshold both keeps and drops images.
    lowest_ious = {name: min(map(get_expected_iou, boxes), default=1) for name, boxes in pseudo_labels.items()}
    min_iou = math.floor(1000 * statistics.median_high(lowest_ious.values())) / 1000
    page.get_by_label("COCO", exact=True).check()
    page.get_by_label("Labels only").check()
    page.get_by_label("Unlabelled images").check()
    page.get_by_role("spinbutton", name="Minimum expected IoU").fill(str(min_iou))
    path = download_export(page, f"format=coco&labels=all&suffix=json&unlabelled=True.*min_expected_iou={min_iou}")
    dataset = json.loads(path.read_text())
    names = {image["id"]: image["file_name"] for image in dataset["images"]}
    exported = {name: [] for name in names.values() if name in pseudo_labels}
    for box in (box for box in dataset["annotations"] if box["source"] == "model"):
        exported[names[box["image_id"]]].append([box["category_id"], box["score"], *box["bbox"]])
    expected = {
        name: [pytest.approx([box.class_id, box.score, *to_xywh(*box.corners)], abs=0.02) for box in boxes]
        for name, boxes in pseudo_labels.items()
        if lowest_ious[name] >= min_iou  # without its box, an object would become background
    }
    assert exported == expected and 0 < len(exported) < len(pseudo_labels)
