"""Computes the pseudo-labels that an export needs and that the worker has not stored yet.

It only reads the checkpoint, so a worker may run at the same time.
"""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from app.common.progress import ProgressCallback
from app.worker.scheduler import FIRST_PUBLISH_STEP
from app.worker.unreadable_images import catch_unreadable_images
from app.worker.working_set import WorkingSet
from db.catalog import classes, images
from db.predictions import pseudo_labels
from db.predictions.unboxed import is_boxable_without_model
from db.store import Store
from detector import checkpoint
from detector.data.errors import UserError
from detector.data.labels import Example, PseudoLabel
from detector.device import disable_malloc_trim, select_device
from detector.features.pretrained import fetch_weights
from detector.features.segmenter import Segmenter
from detector.inference.sam_boxes import predict_with_sam
from detector.recipe import Recipe
from detector.training.auto_size import adapt_recipe

logger = logging.getLogger(__name__)


class _BoxPredictor(NamedTuple):
    predict: Callable[[Example], PseudoLabel | None]  # returns None for a label that it cannot box
    steps: int  # 0 for SAM 2 alone, so that the worker replaces its boxes
    class_count: int


def box_images(store: Store, image_ids: Sequence[int], progress: ProgressCallback) -> None:
    """Store a pseudo-label for each of `image_ids`. Each is committed at once, so an interruption loses none."""
    disable_malloc_trim()
    predictor = None
    completed = 0
    while completed < len(image_ids):
        unreadable_ids: list[int] = []
        with catch_unreadable_images(store, unreadable_ids.append):
            predictor = predictor or _load_predictor(store)
            _box_image(store, predictor, image_ids[completed])
        if unreadable_ids and unreadable_ids != [image_ids[completed]]:
            predictor = None  # it calibrates on an image that the next working set will exclude
        else:
            completed += 1
            progress("Boxing", completed, len(image_ids))


def _box_image(store: Store, predictor: _BoxPredictor, image_id: int) -> None:
    with store.read_transaction() as session:
        record = images.get_record(session, image_id)
    # Since the ids were listed, the worker may have boxed the image, or a user may have changed its label.
    if not record.label or record.is_fully_boxed or record.pseudo_label:
        return
    if max(record.label.class_ids.union(record.covered or ()), default=0) > predictor.class_count:
        return
    if pseudo_label := predictor.predict(record.to_example(store.directory)):
        with store.write_transaction() as session:
            pseudo_labels.save_pseudo_labels(session, predictor.steps, [(record, pseudo_label)])


def _load_predictor(store: Store) -> _BoxPredictor:
    """Return the project's model as the worker would use it or, if that is absent or barely trained, SAM 2."""
    working_set = WorkingSet(store.directory, max_unlabelled=0)
    with store.read_transaction() as session:
        working_set.apply_changes(session, known_revision=0)
        class_names = classes.get_names(session)
        class_count = classes.get_max_id(session)
    examples = list(working_set.examples.values())  # they calibrate SAM 2 and determine the tiling

    if store.latest_model.exists():
        trainer, _ = checkpoint.load_trainer(store.latest_model, select_device(), store.cache, seed=None)
        has_segmenter = _fetch_segmenter(trainer.recipe)
        if trainer.steps >= FIRST_PUBLISH_STEP or trainer.recipe.capabilities.is_pretrained or not has_segmenter:
            trainer.sam_refiner.is_available = has_segmenter
            trainer.update_examples(examples, class_count=class_count)
            trainer.set_class_names(class_names)
            return _BoxPredictor(
                lambda example: trainer.predict_pseudo_labels([example])[0], trainer.steps, class_count
            )

    create_segmenter = partial(Segmenter, device=select_device(), cache_directory=store.cache)
    fetch_weights(Recipe().segmenter)
    segmenter = create_segmenter(adapt_recipe(Recipe(), examples, create_segmenter(Recipe())))

    def predict_clicks(example: Example) -> PseudoLabel | None:
        is_boxable = is_boxable_without_model(example.evidence, class_names)
        return predict_with_sam(segmenter, example, min(class_names)) if is_boxable else None

    return _BoxPredictor(predict_clicks, 0, class_count)


def _fetch_segmenter(recipe: Recipe) -> bool:
    """Return whether `recipe` has a segmenter whose weights are available. A trained model can do without it."""
    try:
        return bool(recipe.segmenter and fetch_weights(recipe.segmenter))
    except UserError as error:
        logger.warning("Clicks are boxed without SAM 2: %s", error)
        return False
