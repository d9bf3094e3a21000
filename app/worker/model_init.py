"""Creates the first trainer of a project, from another project's model or from new weights."""

from collections.abc import Callable, Iterable

import torch

from db import settings
from db.catalog import classes
from db.core.batch_writer import BatchWriter
from db.predictions import pseudo_labels
from db.store import Store
from detector import checkpoint
from detector.data.labels import Example
from detector.features.source import PROJECTION_IMAGES, ViewSource
from detector.recipe import Recipe
from detector.training.trainer import Trainer


def clear_pseudo_labels(store: Store) -> None:
    """Delete the previous model's pseudo-labels, whose step counts would make them look newer than the new model's."""
    with store.read_transaction() as session:
        image_ids = pseudo_labels.list_trained_ids(session)
    BatchWriter(store).write_batches(image_ids, pseudo_labels.delete_pseudo_labels)


def has_source_checkpoint(store: Store, recipe: Recipe) -> bool:
    """Return whether the project has another project's model for `recipe` to start from."""
    path = store.source_checkpoint
    return path.exists() and checkpoint.read_recipe(path).name == recipe.name


def create_from_scratch(
    store: Store, recipe: Recipe, examples: Iterable[Example], class_count: int, device: torch.device, seed: int
) -> Trainer:
    """Return a trainer with new weights. Its feature projection is fitted on `examples`, labelled ones first."""
    sample = sorted(examples, key=lambda example: (example.is_unlabelled, example.digest))[:PROJECTION_IMAGES]
    return Trainer(ViewSource.from_examples(recipe, device, sample, store.cache), class_count, seed)


def create_from_source_checkpoint(
    store: Store, device: torch.device, seed: int, adapt_sizes: Callable[[Recipe], Recipe]
) -> Trainer:
    """Return a trainer with the weights of another project's model, whose classes are matched by name."""
    source, weights, source_class_count = checkpoint.load_source_checkpoint(
        store.source_checkpoint, device, store.cache
    )
    with store.read_transaction() as session:
        source_names = settings.read_setting(session, settings.SourceCheckpoint).class_names
        class_names = classes.get_names(session)
        class_count = classes.get_max_id(session)
    source_indices = {
        classes.normalize_name(name): class_id - 1
        for class_id, name in source_names.items()
        if class_id <= source_class_count
    }
    index_pairs = [
        (class_id - 1, source_indices[classes.normalize_name(name)])
        for class_id, name in class_names.items()
        if classes.normalize_name(name) in source_indices
    ]
    view_source = ViewSource.from_projection(adapt_sizes(source.recipe), device, source.projection, store.cache)
    trainer = Trainer(view_source, class_count, seed)
    for model in (trainer.student, trainer.teacher):
        model.load_transfer_weights(weights, index_pairs)
    return trainer
