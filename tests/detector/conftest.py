import random
from dataclasses import replace

import pytest

from detector.data import synthetic
from detector.data.images import compute_digest
from detector.data.labels import Evidence, Example, LabelKind
from detector.data.weak_labels import simulate_weak_label
from detector.device import select_device
from detector.features.source import ViewSource
from detector.recipe import Recipe
from detector.training.trainer import Trainer
from tests.helpers.portable import write_scenes

SMALL_RECIPE = Recipe(
    image_side=168, width=64, heads=4, layers=2, queries=30, burn_in_steps=60, boxed_views=32, segmenter_side=256
)


def to_weak_example(example, kind, rng=None):
    """Return the fully boxed `example` with a simulated label of `kind`."""
    return replace(example, evidence=simulate_weak_label(example.evidence, kind, rng or random.Random(0)))


def compute_all_views(sampler):
    while sampler.compute_views(4):
        pass


@pytest.fixture(scope="session")
def examples(tmp_path_factory):
    """30 fully boxed synthetic images."""
    directory = tmp_path_factory.mktemp("scenes")
    boxed_examples = []
    for image_id, (name, marks) in enumerate(write_scenes(directory, 30).items(), 1):
        path = directory / name
        boxed_examples.append(
            Example(image_id, path, compute_digest(path), *synthetic.SIZE, Evidence(marks), synthetic.CLASS_IDS)
        )
    return boxed_examples


@pytest.fixture(scope="session")
def source(examples, tmp_path_factory):
    return ViewSource.from_examples(SMALL_RECIPE, select_device(), examples[:4], tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def mixture(examples):
    """The first 24 `examples`: 0-7 boxed, 8-17 clicked, 18-19 counted, 20-21 tagged, 22 a draft, 23 unlabelled."""
    rng = random.Random(0)
    kinds = [LabelKind.BOXES] * 8 + [LabelKind.POINTS] * 10 + [LabelKind.COUNTS] * 2 + [LabelKind.TAGS] * 2
    labelled = [to_weak_example(example, kind, rng) for example, kind in zip(examples, kinds, strict=False)]
    draft = replace(examples[22], evidence=Evidence(examples[22].evidence.marks[:1]), covered=None)
    unlabelled = replace(examples[23], evidence=Evidence(), covered=None)
    return [*labelled, draft, unlabelled]


@pytest.fixture
def trainer(source, mixture):
    """An untrained model that is ready to train on `mixture`."""
    trainer = Trainer(source, len(synthetic.CLASSES), seed=0)
    trainer.update_examples(mixture)
    compute_all_views(trainer.sampler)
    return trainer
