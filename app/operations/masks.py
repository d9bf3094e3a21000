"""Generates SAM 2 masks for all of a project's boxes, and trains the mask head on the project's masks."""

import time
from collections.abc import Iterator
from dataclasses import replace

import torch

from app.common.progress import ProgressCallback
from app.common.report import format_count
from app.project.status import describe_unreadable_images
from app.worker.tasks.masks import generate_next_masks
from app.worker.unreadable_images import UnreadableImageRetrier, catch_unreadable_images
from app.worker.working_set import MAX_IMAGES
from db.metrics import planning
from db.predictions import masks as mask_store
from db.store import Store
from detector import checkpoint
from detector.data.errors import UserError
from detector.data.labels import Evidence, Example
from detector.device import disable_malloc_trim, select_device
from detector.features.source import UnreadableExampleError
from detector.inference.mask_predictor import MaskPredictor
from detector.training.lr_schedule import compute_lr_factor


def generate_all_masks(store: Store, progress: ProgressCallback) -> list[str]:
    """Generate a mask for every box that has none. Return the lines to report."""
    predictor = MaskPredictor(select_device(), store.cache)
    UnreadableImageRetrier(store).retry_batch()
    with store.read_transaction() as session:
        total = mask_store.count_stale(session)
    image_count = 0
    while True:
        with catch_unreadable_images(store):
            if not generate_next_masks(store, predictor):
                break
            image_count += 1
            progress("Generating masks", image_count, total)
    with store.read_transaction() as session:
        return [f"Generated the masks of {format_count(image_count, 'image')}.", *describe_unreadable_images(session)]


def train_mask_head(store: Store, deadline: float, progress: ProgressCallback) -> list[str]:
    """Train a mask head on the frozen latest model until `deadline`, on the monotonic clock. Return the report."""
    from detector.inference.mask_head_predictor import MaskHeadPredictor  # transformers is slow to import
    from detector.training.mask_head import fit_mask_head

    disable_malloc_trim()
    torch.manual_seed(0)
    detector = checkpoint.load_predictor(store.require_model(), select_device(), store.cache)
    examples = _load_masked_examples(store)
    if not examples:
        raise UserError("no training image has a mask", "import some, or run `omnilabel masks` first")
    mask_predictor = MaskHeadPredictor(detector)
    try:
        steps = sum(1 for _ in fit_mask_head(mask_predictor, examples, _iterate_lr_factors(deadline, progress)))
    except UnreadableExampleError as error:
        raise UserError(f"an image cannot be read: {error}") from error
    checkpoint.save_mask_model(detector, mask_predictor.head, store.mask_model)
    return [f"Trained the mask head for {format_count(steps, 'step')} on {format_count(len(examples), 'image')}."]


def _load_masked_examples(store: Store) -> list[Example]:
    """Return up to MAX_IMAGES training images, each labelled with only those boxes that have a mask."""
    examples = []
    with store.read_transaction() as session:
        for record in planning.sample_training_records(session, MAX_IMAGES):
            marks = tuple(mark for mark in mask_store.get_boxes_with_masks(session, record) if mark.mask)
            if marks:
                examples.append(replace(record.to_example(store.directory), evidence=Evidence(marks)))
    return examples


def _iterate_lr_factors(deadline: float, progress: ProgressCallback) -> Iterator[float]:
    """Yield the learning-rate factor of each step. The last step starts after `deadline`."""
    start_time = time.monotonic()
    duration = deadline - start_time
    while True:
        remaining_seconds = deadline - time.monotonic()
        yield compute_lr_factor(remaining_seconds, duration)
        progress("Training the mask head", round(time.monotonic() - start_time), round(duration))
        if remaining_seconds <= 0:
            return
