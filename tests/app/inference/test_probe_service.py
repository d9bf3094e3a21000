"""The probe's threads and training window, with a fake backbone."""

import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import torch

from app.inference import probe_service
from app.inference.probe_features import ProbeFeatures
from db.labelling import validation
from detector.data.labels import Evidence, Mark
from detector.features.source import ViewSource
from tests.helpers.support import get_records, store_label


@pytest.fixture
def backbone(monkeypatch):
    """Every image has one object, at its centre. `image_ids` lists the images in the order of their extraction."""
    backbone = SimpleNamespace(image_ids=[], is_unblocked=threading.Event())

    def get_features(_, views, keep):
        assert backbone.is_unblocked.wait(60)
        backbone.image_ids.append(views[0][0].id)
        features = torch.zeros(1, 9, 9, 4)
        features[0, 4, 4] = 100
        return features

    monkeypatch.setattr(ViewSource, "get_features", get_features)
    return backbone


def test_new_service_learns_the_latest_training_labels_without_blocking_polls(project, backbone, monkeypatch):
    monkeypatch.setattr(probe_service, "MAX_TRAINING_IMAGES", 1)
    records = get_records(project)
    store_label(project, "a.jpg", Evidence((Mark((50, 40), 1),)))
    store_label(project, "b.jpg", Evidence((Mark((50, 40), 2),)))
    with project.write_transaction() as session:
        validation.hold_out_images(session, [records["c.jpg"].id])
    store_label(project, "c.jpg", Evidence((Mark((40, 30, 60, 50), 1),)))
    example = records["d.jpg"].to_example(project.directory)

    with ThreadPoolExecutor(1) as backbone_executor, ThreadPoolExecutor(1) as probe_executor:
        no_model = SimpleNamespace(click_model=None)
        features = ProbeFeatures(torch.device("cpu"), project.cache, backbone_executor, no_model, lambda _: None)
        service = probe_service.ProbeService(project, features, probe_executor)
        backbone_executor.submit(backbone.is_unblocked.wait, 60)
        features.request_features(example)
        assert service.poll_detections(example, None).is_pending
        features.cancel_queued()  # as another user's prefetch does
        backbone.is_unblocked.set()
        probe_executor.submit(lambda: None).result()
        monkeypatch.setattr(probe_service, "JOB_TIMEOUT_SECONDS", 3600)
        (detection,) = service.poll_detections(example, None).detections

    assert detection.class_id == 2
    assert backbone.image_ids == [records["d.jpg"].id, records["b.jpg"].id]
