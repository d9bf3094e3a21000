import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from PIL import Image

from detector.data.labels import Mark
from detector.data.matching import compute_overlaps
from detector.features.source import ViewSource
from detector.features.views import compute_tiles
from detector.inference import onnx_export
from detector.inference.predictor import Predictor

REPOSITORY = Path(__file__).parents[3]
CLASS_NAMES = {1: "ball", 2: "bräu", 3: "other"}


def assert_top_detections_match(expected_detections, boxes, scores, classes):
    """Require 4 of the top 7: in a briefly trained model, rounding can change which cells become queries."""

    def has_match(detection):
        iou = compute_overlaps([Mark(detection.corners)], boxes.tolist())[0] * (classes == detection.class_id - 1)
        return ((iou > 0.85) & (abs(scores - detection.score) < 0.08)).any()

    assert sum(map(has_match, expected_detections[:7])) >= 4


def create_cpu_predictor(trainer, recipe, cache_directory):
    source = ViewSource(recipe, torch.device("cpu"), trainer.source.projection, cache_directory)
    return Predictor(trainer.teacher.cpu(), source, trainer.query_count)


def test_exported_model_matches_predictor_and_runs_documented_example(trainer, examples, tmp_path, monkeypatch, capsys):
    """One test, because training and export are slow."""
    for _ in range(80):
        trainer.step()
    example = examples[0]
    image = Image.open(example.path)
    (expected_detections,) = trainer.predictor.detect([example])

    model_file = tmp_path / "model.onnx"
    onnx_export.export_onnx(create_cpu_predictor(trainer, trainer.recipe, tmp_path), example, CLASS_NAMES, model_file)
    assert str(REPOSITORY).encode() not in model_file.read_bytes()
    session = onnxruntime.InferenceSession(model_file)
    assert json.loads(session.get_modelmeta().custom_metadata_map["class_names"])[:2] == ["ball", "bräu"]
    for stretch in (1, 2):
        pixels = np.asarray(image.resize((example.width * stretch, example.height)))
        boxes, scores, classes = session.run(None, {"image": pixels})
        assert_top_detections_match(expected_detections, boxes / [stretch, 1, stretch, 1], scores, classes)

    # The manual's example, with a threshold that this model reaches.
    monkeypatch.chdir(tmp_path)
    image.save("photo.jpg")
    code = re.search(r"```python\n(.*?)```", (REPOSITORY / "docs" / "model.md").read_text(), re.DOTALL)[1]
    exec(code.replace("0.3", "0.01"))
    assert len(code.splitlines()) <= 10
    assert CLASS_NAMES[expected_detections[0].class_id] in capsys.readouterr().out

    # Tiling, checked without a second export.
    tiled_recipe = replace(trainer.recipe, zoom=2.0)
    assert len(compute_tiles(example, tiled_recipe)) > 1
    tiled_predictor = create_cpu_predictor(trainer, tiled_recipe, tmp_path)
    with torch.no_grad():
        outputs = onnx_export.ExportableDetector(tiled_predictor, example)(torch.from_numpy(np.array(image)))
    assert_top_detections_match(tiled_predictor.detect([example])[0], *(output.numpy() for output in outputs))
