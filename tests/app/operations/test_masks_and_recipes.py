import json
import time
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO

from app.common.progress import ignore_progress
from app.formats.importer.pipeline import ImportOptions, import_path
from app.formats.readers import panoptic
from app.operations.masks import generate_all_masks, train_mask_head
from app.operations.predict import predict_directory
from app.worker.status import start_worker_status
from app.worker.tasks.masks import generate_next_masks
from app.worker.timed_training import train_until
from app.worker.training_session import TrainingSession
from db.catalog import classes
from db.labelling import review
from db.predictions import masks as mask_store
from detector.data.errors import UserError
from detector.data.labels import Detection, Evidence, Mark, Mask, PseudoLabelSource
from detector.inference import mask_predictor
from detector.recipe import RECIPES, Recipe
from tests.helpers.portable import write_scenes
from tests.helpers.support import get_records, save_pseudo_label, store_label, write_scene_boxes

SMALL_RECIPE = Recipe(
    image_side=168, width=32, heads=2, layers=1, queries=20, burn_in_steps=5, boxed_views=4, segmenter=""
)


@pytest.fixture
def boxed_project(store, tmp_path):
    write_scene_boxes(tmp_path / "scenes" / "boxes.json", write_scenes(tmp_path / "scenes", 1))
    import_path(store, tmp_path / "scenes", ImportOptions())
    return store


def train_model(store, recipe):
    """Train for one second, and return the TrainingSession."""
    with start_worker_status(store) as status:
        training = TrainingSession(store, status, recipe)
        train_until(store, status, training, time.monotonic() + 1, lambda: None)
    return training


def count_segment_pixels(map_path):
    """Return the area of each segment id in a COCO panoptic PNG, without the void id 0."""
    segment_ids = np.asarray(Image.open(map_path), np.int64) @ [1, 256, 256**2]
    unique_ids, areas = np.unique(segment_ids[segment_ids > 0], return_counts=True)
    return dict(zip(unique_ids.tolist(), areas.tolist(), strict=True))


def test_sam_masks_train_mask_head_that_predict_uses(boxed_project, tmp_path, monkeypatch):
    store, image_directory = boxed_project, tmp_path / "scenes"
    monkeypatch.setattr(mask_predictor, "MASK_RECIPE", replace(mask_predictor.MASK_RECIPE, segmenter_side=256))
    train_model(store, SMALL_RECIPE)
    with pytest.raises(UserError, match="no training image has a mask"):
        train_mask_head(store, 0, ignore_progress)
    assert generate_all_masks(store, ignore_progress)[0] == "Generated the masks of 1 image."
    assert generate_all_masks(store, ignore_progress)[0] == "Generated the masks of 0 images."
    record = get_records(store)["00.jpg"]
    with store.read_transaction() as session:
        assert all(mark.mask for mark in mask_store.get_boxes_with_masks(session, record))
    train_mask_head(store, time.monotonic() + 1, ignore_progress)

    instances_path = tmp_path / "instances.json"
    predict_directory(store, image_directory, instances_path, 0, False, ignore_progress)
    instances = COCO(instances_path)
    assert any(instances.annToMask(box).any() for box in instances.anns.values() if "segmentation" in box)

    panoptic_path = tmp_path / "panoptic.json"
    predict_directory(store, image_directory, panoptic_path, 0, True, ignore_progress)
    (annotation,) = json.loads(panoptic_path.read_text())["annotations"]
    segments = annotation["segments_info"]
    map_path = tmp_path / "panoptic" / annotation["file_name"]
    assert Image.open(map_path).size == (record.file.width, record.file.height)
    assert segments and count_segment_pixels(map_path) == {segment["id"]: segment["area"] for segment in segments}
    assert {segment["category_id"] for segment in segments} <= {box["category_id"] for box in instances.anns.values()}
    assert panoptic.compare_files(panoptic_path, panoptic_path).pq == 1  # the reader accepts the files

    complete_content = instances_path.read_bytes()
    (image_directory / "moved.jpg").symlink_to(tmp_path / "missing.jpg")
    with pytest.raises(UserError, match="1 image could not be read"):
        predict_directory(store, image_directory, instances_path, 0.5, False, ignore_progress)
    assert instances_path.read_bytes() == complete_content


def test_rejected_box_gets_no_mask_and_does_not_train_mask_head(project):
    valid_box, rejected_box = (0, 0, 20, 20), (50, 50, 70, 70)
    predictor = Mock(**{"predict_mask.return_value": Mask(((0, 0, 9, 0, 9, 9),))})
    store_label(project, "a.jpg", Evidence((Mark((60, 60), 1), Mark((10, 10), 1))))
    detections = [Detection(box, 1, 0.9, PseudoLabelSource.POINT) for box in (rejected_box, valid_box)]
    save_pseudo_label(project, "a.jpg", *detections)
    assert generate_next_masks(project, predictor)

    record = get_records(project)["a.jpg"]
    with project.write_transaction() as session:
        crop = review.Crop(record.id, record.revision_id, 0, rejected_box, 1)
        review.apply_batch(session, review.VerdictBatch("token", review.Verdict.REJECT, [crop], None, 1), "tester")
    with project.read_transaction() as session:
        marks = mask_store.get_boxes_with_masks(session, get_records(project)["a.jpg"])
    assert [mark.corners for mark in marks] == [valid_box]
    predictor.predict_mask.reset_mock()
    assert generate_next_masks(project, predictor)
    assert [call.args[1].corners for call in predictor.predict_mask.call_args_list] == [valid_box]


def test_each_recipe_has_separate_checkpoint(boxed_project):
    expected_steps = train_model(boxed_project, SMALL_RECIPE).steps
    other_recipe = replace(SMALL_RECIPE, name="default+plain", gaussian=False)
    assert not train_model(boxed_project, other_recipe).trainer.recipe.gaussian
    with start_worker_status(boxed_project) as status:
        assert TrainingSession(boxed_project, status, SMALL_RECIPE).steps == expected_steps > 0


def test_pretrained_detr_pseudo_labels_known_classes_without_training(project):
    with project.write_transaction() as session:
        classes.declare_classes(session, ["pear"])
    training = train_model(project, replace(RECIPES["detr"], image_side=64))
    assert training.steps == 0 and training.trainer.teacher.pretrained_indices.tolist() == [17, 18, -1]
    assert any(record.pseudo_label for record in get_records(project).values())
