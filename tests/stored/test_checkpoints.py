"""Checkpoints of release 0.1.0 load with the weights, optimizer state and predictions that it recorded."""

import shutil

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from app.worker.status import start_worker_status
from app.worker.training_session import TrainingSession
from db.store import Store
from detector import checkpoint
from detector.checkpoint_migration import migrate_content
from detector.features.segmenter import Segmenter
from detector.inference import sam_refiner
from detector.inference.mask_head_predictor import MaskHeadPredictor
from detector.model.factory import build_detector
from tests.stored import RELEASE_DIRECTORY, read_release_json
from tests.stored.models import (
    CLASS_COUNT,
    CPU,
    LIGHT_RECIPE,
    STORED_RECIPES,
    compute_weight_norms,
    predict_detections,
    predict_mask_logits,
    read_examples,
    read_recorded_candidates,
    resume_training,
    tabulate_detections,
    use_stored_backbones,
)

TOLERANCE = 5e-4

each_network = pytest.mark.parametrize("network_name", STORED_RECIPES)


def assert_detections_include(rows, expected_rows):
    """Compare each of `expected_rows` with its nearest row, since nearly equal scores sort differently across CPUs."""
    distances = np.abs(np.array(rows) - np.array(expected_rows)[:, None]).max(-1)
    assert_allclose(np.array(rows)[distances.argmin(1)], expected_rows, atol=TOLERANCE)


@pytest.fixture(scope="module")
def models_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("models")
    shutil.unpack_archive(RELEASE_DIRECTORY / "models.tar.xz", directory)
    with use_stored_backbones(directory):
        yield directory


@pytest.fixture(scope="module")
def examples(models_directory):
    return read_examples(models_directory)


@pytest.fixture(scope="module")
def expected():
    return read_release_json("predictions.json")


@pytest.fixture
def cache_directory(models_directory, tmp_path):
    return shutil.copytree(models_directory / "cache", tmp_path / "cache")


@pytest.fixture(autouse=True)
def recorded_sam_candidates(monkeypatch):
    """Use SAM 2's recorded output, scored as it was then: without the penalty for a box around other marks."""
    monkeypatch.setattr(Segmenter, "get_candidates", read_recorded_candidates)
    monkeypatch.setattr(sam_refiner, "ENCLOSED_MARK_FACTOR", 1.0)


@pytest.fixture
def checkpoint_path(models_directory, network_name):
    return models_directory / "checkpoints" / f"{network_name}.pt"


@each_network
def test_checkpoint_loads_recipe_and_predicts(network_name, checkpoint_path, examples, expected, tmp_path):
    assert checkpoint.read_recipe(checkpoint_path) == STORED_RECIPES[network_name]
    predictor = checkpoint.load_predictor(checkpoint_path, CPU, tmp_path)
    assert (predictor.model.class_count, predictor.query_count) == (CLASS_COUNT, expected[network_name]["query count"])
    assert_allclose(compute_weight_norms(predictor.model), expected[network_name]["teacher norms"], atol=1e-6)
    assert_detections_include(predict_detections(predictor, examples[0]), expected[network_name]["top detections"])


@each_network
def test_checkpoint_resumes_training(network_name, checkpoint_path, examples, expected, cache_directory):
    # The recorded losses weight pseudo-labels by their uncertainty.
    content = torch.load(checkpoint_path, weights_only=True)
    content["recipe"]["weights_by_expected_iou"] = False
    torch.save(content, cache_directory / "model.pt")
    trainer, _ = checkpoint.load_trainer(cache_directory / "model.pt", CPU, cache_directory, None)
    assert (trainer.steps, trainer.seed) == (40, 7)
    assert_allclose(compute_weight_norms(trainer.student), expected[network_name]["student norms"], atol=1e-6)
    assert_allclose(compute_weight_norms(trainer.teacher), expected[network_name]["teacher norms"], atol=1e-6)

    assert_allclose(resume_training(trainer, examples), expected[network_name]["resumed losses"], rtol=TOLERANCE)
    assert_allclose(compute_weight_norms(trainer.student), expected[network_name]["resumed norms"], atol=TOLERANCE)


@each_network
def test_per_class_parameters_are_transferred_and_disabled(network_name, checkpoint_path, expected, tmp_path):
    source, weights, class_count = checkpoint.load_source_checkpoint(checkpoint_path, CPU, tmp_path)
    model = build_detector(source, class_count + 1)
    model.load_transfer_weights(weights, [(1, 0), (2, 1), (3, 2)])  # raises if a per-class tensor is copied whole

    model = checkpoint.load_predictor(checkpoint_path, CPU, tmp_path).model
    model.disable_classes([0])
    assert_allclose(compute_weight_norms(model), expected[network_name]["norms without class 1"], atol=1e-6)


@pytest.mark.parametrize("format_number", [1, 2])
def test_old_format_is_saved_again_in_current_format(format_number, models_directory, examples, expected, tmp_path):
    """Format 1 has the names of format 2, without the recipe fields that were added later."""
    content = torch.load(models_directory / "checkpoints" / "light.pt", weights_only=True)
    content["format"] = format_number
    if format_number == 1:
        for field_name in ("network", "backbone_rate", "patience", "longest_memory", "answer_life", "filter"):
            del content["recipe"][field_name]
    torch.save(content, tmp_path / "old.pt")

    trainer, notes = checkpoint.load_trainer(tmp_path / "old.pt", CPU, tmp_path, None)
    checkpoint.save_checkpoint(trainer, tmp_path / "new.pt", notes)
    saved_content = torch.load(tmp_path / "new.pt", weights_only=True)
    assert saved_content["format"] == checkpoint.FORMAT
    assert saved_content.keys() == migrate_content(content).keys()
    predictor = checkpoint.load_predictor(tmp_path / "new.pt", CPU, tmp_path)
    assert_detections_include(predict_detections(predictor, examples[0]), expected["light"]["top detections"])


def test_saved_model_without_training_state_predicts(models_directory, examples, expected, tmp_path):
    predictor = checkpoint.load_predictor(models_directory / "checkpoints" / "saved-model.pt", CPU, tmp_path)
    assert_detections_include(predict_detections(predictor, examples[0]), expected["light"]["top detections"])


def test_click_model_loads_sam_calibration(models_directory, expected, tmp_path):
    _, calibration = checkpoint.load_click_model(models_directory / "checkpoints" / "light.pt", CPU, tmp_path)
    assert (calibration.blend_weight, calibration.sample_count) == (0.5, 17)
    assert tuple(calibration.margins) == (-0.02, -0.01, 0.02, 0.03)


def test_pseudo_labels_use_stored_calibration_samples_and_caches(models_directory, examples, expected, cache_directory):
    cached_paths = set(cache_directory.rglob("*.bf16"))
    trainer, _ = checkpoint.load_trainer(models_directory / "checkpoints" / "light.pt", CPU, cache_directory, None)
    trainer.update_examples(examples)
    assert not trainer.sampler.calibration_ids, (
        "images that were boxed before the checkpoint must not be withheld again"
    )
    assert all(trainer.source.is_cached(example, 0) for example in examples)

    (pseudo_label,) = trainer.predict_pseudo_labels(examples[-1:])
    assert_allclose(tabulate_detections(pseudo_label.kept), expected["pseudo-label"], atol=2e-3)
    assert trainer.sam_refiner.calibration.sample_count == expected["calibration box count"]
    assert set(cache_directory.rglob("*.bf16")) == cached_paths, "a cache key changed, so features were computed again"


@pytest.mark.parametrize("file_name", ["latest.pt", "recipe-default.pt"])
def test_worker_restores_step_budget(file_name, models_directory, tmp_path):
    store = Store(tmp_path, create=True)
    (tmp_path / "checkpoints").mkdir()
    shutil.copy(models_directory / "checkpoints" / "light.pt", tmp_path / "checkpoints" / file_name)
    with start_worker_status(store) as status:
        session = TrainingSession(store, status, LIGHT_RECIPE)
    assert (session.steps, session.label_revision) == (40, 11)
    assert (session.step_budget.remaining, session.sizing_mark_count) == (222, 33)


def test_mask_head_predicts(models_directory, examples, expected, tmp_path):
    predictor, weights = checkpoint.load_mask_model(models_directory / "checkpoints" / "masks.pt", CPU, tmp_path)
    mask_predictor = MaskHeadPredictor(predictor)
    mask_predictor.head.load_state_dict(weights)
    assert_allclose(predict_mask_logits(mask_predictor, examples[0]), expected["mask logits"], atol=5e-3)
