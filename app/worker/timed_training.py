"""The schedule of `omnilabel train`: train, then write pseudo-labels and metrics, all before a deadline."""

import time
from collections.abc import Callable

from app.worker.scheduler import SLICE_SECONDS, report_training
from app.worker.status import StatusReporter
from app.worker.tasks.publisher import Publisher
from app.worker.training_session import TrainingSession
from db.labelling import validation
from db.predictions import pseudo_labels
from db.settings import Phase
from db.store import Store
from detector.data.errors import UserError
from detector.features.views import compute_tiles
from detector.training.lr_schedule import compute_lr_factor
from detector.training.trainer import Trainer

PUBLISH_INTERVAL_SECONDS = 60
FINAL_PUBLISH_MARGIN_SECONDS = 20  # no intermediate model is published this close to the end of training
MIN_TRAINING_FRACTION = 0.2  # of the time
# For the estimate of the final pass.
MIN_SECONDS_PER_TILE = 0.025
FIXED_OVERHEAD_SECONDS = 2
EXTRACTION_SAFETY_FACTOR = 1.2


def train_until(
    store: Store, status: StatusReporter, session: TrainingSession, deadline: float, on_progress: Callable[[], None]
) -> int:
    """Use the time until `deadline`, on the monotonic clock. Return the number of images that lack pseudo-labels."""
    publisher = Publisher(store, status, session, session.skip_unreadable_images)
    start_time = stop_time = time.monotonic()
    next_publish_time = start_time + PUBLISH_INTERVAL_SECONDS

    def get_lr_factor() -> float:
        return compute_lr_factor(stop_time - time.monotonic(), stop_time - start_time)

    while True:
        session.sync_labels()
        if missing_labels := session.describe_missing_labels():
            if session.has_model and not session.steps:
                break  # a pretrained model can pseudo-label the images without training
            raise UserError(f"there is nothing to train on: {missing_labels}")
        final_pass_seconds = _estimate_final_pass_seconds(store, session.trainer, session.seconds_per_image)
        sam_seconds = EXTRACTION_SAFETY_FACTOR * session.trainer.sam_refiner.estimate_pending_seconds()
        # SAM 2 gets at most half of the time. A box for every click may take more.
        stop_time = max(deadline - final_pass_seconds - sam_seconds, (start_time + deadline) / 2)
        stop_time = min(stop_time, deadline - final_pass_seconds)
        stop_time = max(stop_time, start_time + MIN_TRAINING_FRACTION * (deadline - start_time))
        if time.monotonic() >= stop_time and session.steps:
            break
        report_training(status, session)
        session.train_for(SLICE_SECONDS, get_lr_factor)
        on_progress()
        if next_publish_time <= time.monotonic() < stop_time - FINAL_PUBLISH_MARGIN_SECONDS:
            session.save_checkpoint()
            publisher.publish_model(seconds=0)
            next_publish_time = time.monotonic() + PUBLISH_INTERVAL_SECONDS

    status.set_phase(Phase.TRAINING, "Writing pseudo-labels.")
    on_progress()
    session.save_checkpoint()
    final_pass_seconds = _estimate_final_pass_seconds(store, session.trainer, session.seconds_per_image)
    session.trainer.sam_refiner.deadline = deadline - final_pass_seconds
    publisher.add_curve_point()
    publisher.refresh_weak_images(deadline - time.monotonic())
    publisher.refresh_unlabelled_images(deadline - time.monotonic())
    while time.monotonic() < deadline and (publisher.rescore_curve_point() or publisher.inspect_labels(seconds=0)):
        on_progress()
    with store.read_transaction() as database_session:
        return pseudo_labels.count_pseudo_labels(database_session).missing


def _estimate_final_pass_seconds(store: Store, trainer: Trainer, training_seconds_per_image: float) -> float:
    """Estimate the time to evaluate and pseudo-label, without SAM 2. Most of it goes to uncached features."""
    source, sampler = trainer.source, trainer.sampler
    with store.read_transaction() as session:
        pseudo_label_count = pseudo_labels.count_pseudo_labels(session).required
        validation_count = min(validation.MAX_EVALUATION_IMAGES, validation.count_held_out(session))
    weak_examples = [example for example in sampler.examples.values() if not sampler.is_boxed(example)]
    tiles_per_image = len(compute_tiles(next(iter(sampler.examples.values())), source.recipe))

    unloaded_count = max(0, pseudo_label_count - len(weak_examples)) + validation_count
    extraction_seconds = (
        sum(map(source.estimate_uncached_seconds, weak_examples))
        + unloaded_count * tiles_per_image * source.seconds_per_view
    )
    # A forward pass costs about half a training step. A clicked image needs one for each round of views,
    # and about as long again to be filtered and stored.
    seconds_per_tile = max(MIN_SECONDS_PER_TILE, training_seconds_per_image * (source.recipe.click_view_rounds + 1) / 2)
    inference_seconds = (pseudo_label_count + validation_count) * tiles_per_image * seconds_per_tile
    return FIXED_OVERHEAD_SECONDS + inference_seconds + EXTRACTION_SAFETY_FACTOR * extraction_seconds
