import random
from dataclasses import replace

import pytest
import torch

from detector import checkpoint
from detector.data.labels import Evidence, Mark, PseudoLabelSource, Tag
from detector.evaluation import evaluate_detections
from detector.model.base import ClickQueries
from detector.training.sampler import BatchSampler
from detector.training.trainer import Trainer
from tests.detector.conftest import compute_all_views


def flatten_weights(model):
    return torch.cat([parameter.detach().flatten() for parameter in model.parameters()])


def test_trainer_learns_from_all_label_kinds(trainer, examples, mixture):
    for _ in range(250):
        trainer.step()
    validation_examples = examples[24:]
    assert evaluate_detections(validation_examples, trainer.predictor.detect(validation_examples)).ap50 > 70

    click_label, count_label = trainer.predict_pseudo_labels([mixture[8], mixture[18]])
    assert [box.source for box in click_label.kept] == [PseudoLabelSource.POINT] * len(mixture[8].evidence.marks)
    assert len(count_label.kept) == len(examples[18].evidence.marks)
    click_boxes = [label.kept for label in trainer.predict_pseudo_labels(mixture[8:18])]
    assert evaluate_detections(examples[8:18], click_boxes).ap50 > 80


def test_adding_class_keeps_existing_weights(trainer, examples):
    for _ in range(5):
        trainer.step()
    old_weights = trainer.teacher.dense_head.class_embed.weight.clone()
    example = replace(examples[0], evidence=Evidence((Mark((10, 10, 90, 90), 4),)), covered=frozenset({1, 2, 3, 4}))
    trainer.update_examples([example], class_count=4)
    assert (trainer.steps, trainer.teacher.class_count) == (5, 4)
    assert torch.equal(trainer.teacher.dense_head.class_embed.weight[:3], old_weights)
    assert trainer.step().isfinite()


def test_checkpoint_restores_full_state(trainer, examples, tmp_path):
    for _ in range(12):
        trainer.step()
    path = tmp_path / "checkpoint.pt"
    checkpoint.save_checkpoint(trainer, path, {"note": 7})
    load_arguments = (path, trainer.device, trainer.source.cache.directory)
    restored_trainer, notes = checkpoint.load_trainer(*load_arguments, seed=None)
    assert (notes, restored_trainer.recipe) == ({"note": 7}, trainer.recipe)

    actual, expected = restored_trainer.state_dict(), trainer.state_dict()
    for key in ("student", "teacher", "steps"):
        torch.testing.assert_close(actual[key], expected[key], rtol=0, atol=0)
    actual, expected = actual["optimizer"], expected["optimizer"]
    torch.testing.assert_close(actual["muon_momentum_buffers"], expected["muon_momentum_buffers"])
    torch.testing.assert_close(actual["adam"]["state"], expected["adam"]["state"])
    assert checkpoint.load_predictor(*load_arguments).detect(examples[:1]) == trainer.predictor.detect(examples[:1])


def test_teacher_is_float32_ema_of_student(trainer):
    trainer.steps = 999
    old_weights = flatten_weights(trainer.teacher)
    trainer.step()
    expected = old_weights.lerp(flatten_weights(trainer.student), 1 / 100)
    torch.testing.assert_close(flatten_weights(trainer.teacher), expected)
    assert old_weights.dtype == torch.float32


@pytest.mark.usefixtures("trainer")  # fills the feature cache
def test_seed_determines_weights(source, mixture):
    def train_weights(seed):
        trainer = Trainer(source, 3, seed)
        trainer.update_examples(mixture)
        trainer.steps = source.recipe.burn_in_steps
        for _ in range(6):
            trainer.step()
        return flatten_weights(trainer.student)

    weights = train_weights(seed=1)
    if source.device.type == "cpu":  # a GPU accumulates gradients in a nondeterministic order
        assert torch.equal(weights, train_weights(seed=1))
    assert not torch.equal(weights, train_weights(seed=2))


def test_out_of_memory_lowers_batch_size(trainer):
    def raise_above_two_images(_module, inputs):
        if len(inputs[0]) > 2:
            raise torch.OutOfMemoryError

    trainer.student.register_forward_pre_hook(raise_above_two_images)
    trainer.teacher.register_forward_pre_hook(raise_above_two_images)
    trainer.steps = trainer.recipe.burn_in_steps
    assert all(trainer.step().isfinite() for _ in range(6))
    assert trainer.batch_size.value == 2


def test_non_finite_loss_keeps_weights_finite(trainer):
    hook = trainer.student.neck.register_forward_hook(lambda _module, _inputs, output: output * torch.nan)
    assert not trainer.step().isfinite()
    hook.remove()
    assert flatten_weights(trainer.student).isfinite().all()
    assert trainer.step().isfinite()


@pytest.mark.parametrize("box_count", [0, 400])
def test_loss_is_finite_on_empty_and_crowded_images(source, examples, box_count):
    origins = [(index % 20 * 30, index // 20 * 22) for index in range(box_count)]
    marks = tuple(Mark((x, y, x + 25, y + 20), 1) for x, y in origins)
    trainer = Trainer(source, 3, seed=0)
    trainer.update_examples([replace(examples[0], evidence=Evidence(marks))])
    trainer.sampler.compute_views(1)
    assert trainer.step().isfinite()


def test_detections_are_independent_of_batch_and_clicks(trainer, source, examples):
    teacher = trainer.teacher.cpu()
    features = source.get_features([(example, 0) for example in examples[:2]]).float()
    clicks = ClickQueries(torch.rand(2, 3, 2), torch.tensor([[0, 1, -1]] * 2))
    no_clicks = ClickQueries(torch.zeros(1, 0, 2), torch.zeros(1, 0).long())
    batched = teacher(features, clicks, 20).detections
    single = teacher(features[1:], no_clicks, 20).detections
    torch.testing.assert_close(batched.logits[:, 1:], single.logits, atol=1e-4, rtol=0)


@pytest.mark.parametrize(("uses_unlabelled", "expected_image_count"), [(False, 1), (True, 3)])
def test_unlabelled_images_are_sampled_only_if_recipe_enables_it(
    source, mixture, uses_unlabelled, expected_image_count
):
    sampler = BatchSampler(source, replace(source.recipe, learns_from_untouched=uses_unlabelled), random.Random(0))
    single_class_tag = replace(mixture[1], evidence=Evidence(tags=(Tag(1),)), covered=frozenset({1}))
    sampler.update([mixture[0], mixture[-1], single_class_tag])
    compute_all_views(sampler)
    assert len({example.id for example in sampler.sample_batch(400, boxed_only=False)}) == expected_image_count


def test_cpu_without_bfloat16_trains_and_detects(source, mixture, monkeypatch):
    trainer = Trainer(source, 3, seed=0)
    trainer.update_examples(mixture[:2])
    compute_all_views(trainer.sampler)
    capabilities = {**torch.cpu.get_capabilities(), "avx512_bf16": False, "amx_tile": False}
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: capabilities)
    assert trainer.step().isfinite()
    assert trainer.predictor.detect(mixture[:1])[0]
