import sys
from unittest.mock import Mock

import pytest
import torch
from transformers import YolosConfig, YolosForObjectDetection, YolosImageProcessor

from app.common.progress import ignore_progress
from app.operations.predict import prelabel_images
from detector.data.errors import UserError
from detector.data.labels import Evidence, Mark
from tests.helpers.support import get_records, store_label, write_image


def save_constant_detector(directory):
    """Save a tiny detector that always predicts one "Dog", centred and half as wide and high as the image."""
    config = YolosConfig(
        hidden_size=8,
        num_hidden_layers=1,
        num_attention_heads=1,
        intermediate_size=8,
        image_size=[32, 32],
        num_detection_tokens=1,
        use_mid_position_embeddings=False,
        id2label={0: "Dog", 1: "zebra"},
    )
    model = YolosForObjectDetection(config)
    for parameter in model.parameters():
        torch.nn.init.zeros_(parameter)
    model.class_labels_classifier.layers[-1].bias.data[0] = 20
    model.save_pretrained(directory)
    YolosImageProcessor(size={"shortest_edge": 32, "longest_edge": 64}).save_pretrained(directory)


def test_prelabel_stores_local_detector_boxes_on_unlabelled_images(project, tmp_path):
    save_constant_detector(tmp_path / "detector")
    store_label(project, "a.jpg", Evidence((Mark((5, 5, 9, 9), 1),)))
    report = prelabel_images(project, str(tmp_path / "detector"), 0.5, ignore_progress)
    assert report.format_lines() == ["Stored 3 pseudo-labels of 1 class on 3 images."]
    records = get_records(project)
    assert not records.pop("a.jpg").pseudo_label
    for record in records.values():
        assert [(box.corners, box.class_id, box.score) for box in record.pseudo_label.kept] == [
            ((25, 20, 75, 60), 2, 1)
        ]
        assert record.label is None


def test_prelabel_skips_replaced_image(project, photos, monkeypatch):
    pipeline = Mock(return_value=[{"label": "cat", "score": 0.9, "box": {"xmin": 1, "ymin": 1, "xmax": 9, "ymax": 9}}])
    pipeline.model.config.id2label = {0: "cat"}
    monkeypatch.setitem(sys.modules, "transformers", Mock(**{"pipeline.return_value": pipeline}))
    write_image(photos / "b.jpg", colour="red")
    assert prelabel_images(project, "model", 0.5, ignore_progress).format_lines() == [
        "Stored 3 pseudo-labels of 1 class on 3 images.",
        "Skipped, because the file has changed since it was imported (1): b.jpg",
    ]
    assert not get_records(project)["b.jpg"].pseudo_label


def test_prelabel_rejects_directory_without_detector(project, tmp_path):
    with pytest.raises(UserError, match="cannot be loaded as a detector"):
        prelabel_images(project, str(tmp_path), 0.5, ignore_progress)
