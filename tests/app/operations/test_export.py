"""An export boxes the submitted images that have no pseudo-labels yet."""

import json
import subprocess
import sys
from functools import partial

import pytest
import torch
from fastapi.testclient import TestClient
from PIL import Image

from app.formats.base.items import ExportOptions, LabelSelection
from app.formats.exporter.snapshot import Snapshot
from app.formats.importer.pipeline import ImportOptions, import_path
from app.operations import boxing
from app.operations.export import box_and_export
from app.web.server import create_api
from app.web.workspace import Workspace
from app.worker import model_init
from app.worker.status import start_worker_status
from db.catalog import classes
from detector import checkpoint
from detector.data.errors import UserError
from detector.data.labels import Evidence, Mark, Tag
from detector.recipe import Recipe
from tests.helpers.support import get_records, store_label

BOX = Evidence((Mark((10, 10, 30, 40), 1),))
CLICK = Evidence((Mark((50, 40), 2),))


def export_labels(store, progress=lambda *_: None, **options):
    """Return the annotations by image name, and the summary."""
    path = store.directory / "out.json"
    summary = box_and_export(store, ExportOptions(with_images=False, **options), path, progress)
    dataset = json.loads(path.read_text())
    annotations = {
        image["file_name"]: [box for box in dataset["annotations"] if box["image_id"] == image["id"]]
        for image in dataset["images"]
    }
    return annotations, "\n".join(summary.format_lines())


@pytest.fixture
def project_with_model(project):
    """a.jpg is boxed. The model has random weights, and no segmenter."""
    store_label(project, "a.jpg", BOX)
    recipe = Recipe(image_side=112, width=32, heads=2, layers=1, queries=20, segmenter="")
    examples = [get_records(project)["a.jpg"].to_example(project.directory)]
    trainer = model_init.create_from_scratch(project, recipe, examples, 2, torch.device("cpu"), 0)
    trainer.steps = 100
    checkpoint.save_checkpoint(trainer, project.latest_model, {})
    return project


def test_sam_boxes_clicks_in_project_without_model(project, tmp_path, monkeypatch):
    monkeypatch.setattr(boxing, "Recipe", partial(Recipe, segmenter_side=256))
    image = Image.new("RGB", (100, 80), "white")
    image.paste("red", (30, 25, 70, 55))
    image.save(tmp_path / "square.png")
    import_path(project, tmp_path / "square.png", ImportOptions())
    store_label(project, "square.png", Evidence(BOX.marks + CLICK.marks))
    store_label(project, "b.jpg", Evidence(tags=(Tag(1),)))
    with project.read_transaction() as session:
        assert Snapshot(session, project.directory, ExportOptions()).estimate_summary().unboxed_count == 1

    annotations, report = export_labels(project)
    drawn, boxed = annotations.pop("square.png")
    assert (drawn["source"], boxed["source"], boxed["category_id"]) == ("drawn", "model", 2)
    assert boxed["bbox"] == pytest.approx([30, 25, 40, 30], abs=3) and 0.6 < boxed["expected_iou"] < 1
    assert not annotations and "Excluded 1 image: weakly labelled, and no trained model has boxed it" in report
    assert get_records(project)["square.png"].pseudo_label_steps == 0  # so that the worker replaces it


def test_model_boxes_weak_labels_beside_worker_and_resumes_after_interrupt(project_with_model, photos):
    store = project_with_model
    with store.write_transaction() as session:
        classes.declare_classes(session, ["newer than the model"])
    store_label(store, "b.jpg", CLICK)
    store_label(store, "c.jpg", Evidence(tags=(Tag(3, 2),)), covered=[1, 2, 3])
    store_label(store, "d.jpg", CLICK)
    (photos / "d.jpg").write_bytes(b"corrupt")

    def interrupt_boxing(description, *_):
        if description == "Boxing":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        export_labels(store, interrupt_boxing)
    assert get_records(store)["b.jpg"].pseudo_label and not (store.directory / "out.json").exists()

    updates = []
    with start_worker_status(store):
        annotations, report = export_labels(store, lambda *update: updates.append(update))
    assert {name: len(boxes) for name, boxes in annotations.items()} == {"a.jpg": 1, "b.jpg": 1, "c.jpg": 2}
    assert ("Boxing", 2, 2) in updates and "Excluded 1 image: weakly labelled, and its file cannot be read" in report


def test_missing_weights_exclude_only_the_clicked_images(project, monkeypatch):
    def raise_offline(name):
        raise UserError(f"could not download {name}")

    monkeypatch.setattr(boxing, "fetch_weights", raise_offline)
    store_label(project, "a.jpg", BOX)
    store_label(project, "b.jpg", CLICK)
    annotations, report = export_labels(project)
    assert list(annotations) == ["a.jpg"] and "boxing failed: could not download" in report
    assert "boxing failed" not in export_labels(project, labels=LabelSelection.HUMAN)[1]

    workspace = Workspace(project.directory, trains=False, boxes_clicks=False)
    monkeypatch.setattr(workspace.jobs, "run", lambda function, *arguments: function(*arguments))
    client = TestClient(create_api(workspace), base_url="http://127.0.0.1")
    response = client.get("/api/export")
    assert response.status_code == 422 and "could not download" in response.text
    assert "coco-incomplete.zip" in client.get("/api/export?allow_incomplete=true").headers["content-disposition"]


def test_export_command_does_not_import_torch_without_an_image_to_box(project, tmp_path):
    store_label(project, "a.jpg", BOX)
    store_label(project, "b.jpg", Evidence(tags=(Tag(1),)))
    script = "import sys; sys.modules['torch'] = None; from app.cli.main import main; main(sys.argv[1:])"
    command = [sys.executable, "-c", script, "export", project.directory, tmp_path / "out.zip"]
    assert "1 image with 1 box" in subprocess.run(command, capture_output=True, text=True, check=True).stdout
