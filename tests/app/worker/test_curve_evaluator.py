"""The curve's evaluation, with a stand-in detector whose scores and boxes are better on some images than on others."""

import itertools
from collections import defaultdict
from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from app.project.status import get_accuracy
from app.worker.tasks.curve_evaluator import CurveEvaluator
from db.catalog import classes, images
from db.labelling import labels, validation
from db.metrics import image_scores
from db.predictions import disagreements
from detector import checkpoint
from detector.data.labels import Detection, Evidence, Mark, Origin, Tag
from tests.helpers.support import store_label

IMAGE_COUNT = 40
VALIDATION_IDS = range(1, 9)
BOXES = [(x, y, x + 8, y + 10) for x in range(0, 100, 10) for y in range(0, 80, 20)]
CLICKS = Evidence(tuple(Mark((left + 2, top + 2), 1) for left, top, _, _ in BOXES))


class Project:
    """Image n has the name "n" and the random key n / 50, so the random order is by descending id."""

    def __init__(self, store, monkeypatch):
        self.store = store
        self.scored_ids = defaultdict(list)  # by the model's steps, without validation images
        self.step_counter = itertools.count(1)
        monkeypatch.setattr(checkpoint, "save_model", lambda trainer, path: path.write_text(str(trainer.steps)))
        monkeypatch.setattr(checkpoint, "load_predictor", self.load_predictor)
        monkeypatch.setattr(disagreements, "has_validation_errors_of", lambda *_: True)
        store.checkpoints.mkdir(exist_ok=True)
        files = [images.ImageFile(*[str(number)] * 3, 100, 80) for number in range(1, IMAGE_COUNT + 1)]
        with store.write_transaction() as session:
            images.add_images(session, files, lambda file: int(file.name) / 50)
            classes.declare_classes(session, ["cat", "dog"])
        self.add_validation_images(VALIDATION_IDS)

    def load_predictor(self, path, *_):
        if not path.exists():
            raise checkpoint.MissingCheckpointError(path)

        def detect(examples):
            (example,) = examples
            if example.id not in VALIDATION_IDS:
                self.scored_ids[int(path.read_text())].append(example.id)
            iou = 0.52 + example.id * 0.618 % 1 * 0.45
            return [[Detection((left, top, right, top + 10 * iou), 1, iou) for left, top, right, _ in BOXES]]

        return SimpleNamespace(detect=detect)

    def add_validation_images(self, image_ids):
        with self.store.write_transaction() as session:
            validation.hold_out_images(session, list(image_ids))
        self.label_images(image_ids, Evidence(tuple(Mark(box, 1) for box in BOXES)))

    def label_images(self, image_ids, evidence=CLICKS):
        with self.store.write_transaction() as session:
            for image_id in image_ids:
                edit = labels.Edit(f"token-{image_id}", None, evidence, 10)
                labels.submit_label(session, image_id, edit, frozenset([1, 2]), "tester")

    def create_evaluator(self):
        """Each call stands for a restart of the worker."""
        return CurveEvaluator(self.store, nullcontext, lambda *_: None)

    def add_point(self, learns_from_untouched=False):
        recipe = SimpleNamespace(name="default", learns_from_untouched=learns_from_untouched)
        trainer = SimpleNamespace(steps=next(self.step_counter), recipe=recipe, seed=0, device=None)
        with self.store.read_transaction() as session:
            label_revision = labels.get_latest_revision(session)
        self.create_evaluator().add_point(trainer, label_revision)
        return self.finish_evaluation()

    def finish_evaluation(self):
        """Run the idle worker's tasks, and return the last point."""
        evaluator = self.create_evaluator()
        while evaluator.rescore_point(None) or evaluator.new_images.score_images(60, None):
            pass
        with self.store.read_transaction() as session:
            return get_accuracy(session).points[-1]


@pytest.fixture
def project(store, monkeypatch):
    return Project(store, monkeypatch)


@pytest.mark.both_databases
def test_only_unseen_images_of_random_order_are_scored_and_narrow_interval(project):
    project.label_images([40])
    with project.store.write_transaction() as session:  # the first model trains on this draft
        labels.save_draft(session, 39, labels.Edit("token-39", None, CLICKS, 1), "tester")
    first_point = project.add_point()
    project.label_images([39, 38, 37, 36, 20, 15])  # the last two were ranked first
    project.add_point()
    project.label_images(range(21, 34))
    project.label_images([35], Evidence(tuple(Mark((50, 50), 1, Origin.SUGGESTED) for _ in BOXES)))
    project.label_images([34], Evidence(tags=(Tag(1),)))
    point = project.add_point()

    assert project.scored_ids == {1: [38, 37, 36, 20], 2: list(range(35, 20, -1))}
    assert (first_point.new_images, point.new_images) == (0, 18)  # a tag gives no count
    assert point.validation_ap == first_point.ap != point.ap
    assert point.ap_high - point.ap_low < 0.8 * (first_point.ap_high - first_point.ap_low)

    # The saved models are evaluated on the larger validation set, and the new images' scores stay valid.
    project.add_validation_images([9])
    assert project.finish_evaluation().new_images == 18
    project.scored_ids.clear()
    store_label(project.store, "30", Evidence(CLICKS.marks[1:]))
    project.finish_evaluation()
    assert project.scored_ids == {2: [30]}


@pytest.mark.parametrize("problem", ["self-training", "imported validation set", "missing model"])
def test_interval_falls_back_to_validation_images(project, monkeypatch, problem):
    if problem == "imported validation set":
        monkeypatch.setattr(image_scores, "MAX_VALIDATION_KEY", 0.1)
    project.label_images([40])
    first_point = project.add_point(learns_from_untouched=problem == "self-training")
    if problem == "missing model":
        next(project.store.checkpoints.glob("model-*")).unlink()
    project.label_images(range(20, 40))
    point = project.add_point()
    assert not project.scored_ids and point.new_images == 0
    assert (point.ap, point.ap_low, point.ap_high) == (first_point.ap, first_point.ap_low, first_point.ap_high)
