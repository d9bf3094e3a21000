from collections import Counter
from dataclasses import replace

import pytest

from detector import checkpoint
from detector.data.labels import Evidence, Origin


@pytest.fixture
def burnt_in_trainer(trainer):
    trainer.sam_refiner.is_available = False
    trainer.steps = trainer.recipe.burn_in_steps
    trainer.step()
    return trainer


def box_first_clicks(clicked_example, ground_truth, count, origin=Origin.DRAWN):
    boxes = (replace(mark, origin=origin) for mark in ground_truth.evidence.marks[:count])
    return replace(clicked_example, evidence=Evidence((*boxes, *clicked_example.evidence.marks[count:])))


def count_samples_after_update(trainer, example):
    previous_count = len(trainer.selector.state_dict()["clicks"])
    trainer.update_examples([example])
    trainer.step()
    assert not trainer.sampler.calibration_ids
    return len(trainer.selector.state_dict()["clicks"]) - previous_count


def test_each_box_drawn_among_clicks_calibrates_once(burnt_in_trainer, mixture, examples, tmp_path):
    trainer = burnt_in_trainer
    one_box, two_boxes = (box_first_clicks(mixture[8], examples[8], count) for count in (1, 2))
    assert count_samples_after_update(trainer, one_box) == 1
    assert count_samples_after_update(trainer, one_box) == 0

    checkpoint.save_checkpoint(trainer, tmp_path / "model.pt", {})
    trainer, _ = checkpoint.load_trainer(tmp_path / "model.pt", trainer.device, trainer.source.cache.directory, None)
    trainer.sam_refiner.is_available = False
    trainer.update_examples(mixture[:8])
    assert count_samples_after_update(trainer, two_boxes) == 1


@pytest.mark.parametrize("origin", [Origin.ACCEPTED, Origin.CORRECTED])
def test_box_made_from_model_box_does_not_calibrate(burnt_in_trainer, mixture, examples, origin):
    assert count_samples_after_update(burnt_in_trainer, box_first_clicks(mixture[8], examples[8], 1, origin)) == 0


def test_draft_box_calibrates_before_training_and_not_again_when_submitted(burnt_in_trainer, examples):
    example = examples[25]
    draft = replace(example, evidence=Evidence(example.evidence.marks[:1]), covered=None)
    assert count_samples_after_update(burnt_in_trainer, draft) == 1
    assert count_samples_after_update(burnt_in_trainer, example) == len(example.evidence.marks) - 1


def test_boxes_that_an_older_checkpoint_trained_on_do_not_calibrate(burnt_in_trainer, mixture, examples):
    burnt_in_trainer.load_state_dict({**burnt_in_trainer.state_dict(), "seen_boxes": None})
    assert count_samples_after_update(burnt_in_trainer, box_first_clicks(mixture[8], examples[8], 1)) == 0


def test_clicked_image_with_corrected_box_is_sampled_more_often(trainer, mixture, examples):
    trainer.update_examples([box_first_clicks(mixture[8], examples[8], 1, Origin.CORRECTED)])
    counts = Counter(example.id for example in trainer.sampler.sample_batch(2000, boxed_only=False))
    assert counts[mixture[8].id] > 2 * counts[mixture[9].id]
