"""The number of training steps that remain before the worker idles. New labels add to it."""

from detector.training.lr_schedule import compute_lr_decay

INITIAL_STEPS = 1200
STEPS_PER_BOXED_LABEL = 50
STEPS_PER_WEAK_LABEL = 15
STEPS_PER_OBJECT = 7  # per refined or checked box: STEPS_PER_BOXED_LABEL over a typical image's boxes
MIN_STEPS = 400
MAX_STEPS = 20_000
MAX_STEPS_PER_IMAGE = 4  # raises MAX_STEPS in a large project, so that training still samples every image


class StepBudget:
    def __init__(self, multiplier: int) -> None:
        self.remaining = INITIAL_STEPS * multiplier
        self._multiplier = multiplier

    def add_labels(self, boxed_count: int, weak_count: int, object_count: int, total_labelled_count: int) -> None:
        """Add the steps for `boxed_count` and `weak_count` new labels, and `object_count` object verdicts."""
        steps = STEPS_PER_BOXED_LABEL * boxed_count + STEPS_PER_WEAK_LABEL * weak_count
        steps += STEPS_PER_OBJECT * object_count
        if steps:
            limit = self._multiplier * max(MAX_STEPS, MAX_STEPS_PER_IMAGE * total_labelled_count)
            self.remaining = min(limit, max(MIN_STEPS, self.remaining + self._multiplier * steps))

    def extend_for_new_views(self) -> None:
        """Keep training while views are being computed, or the newest images would never be sampled."""
        self.remaining = max(self.remaining, MIN_STEPS)

    def extend_for_new_sizes(self) -> None:
        self.remaining = max(self.remaining, INITIAL_STEPS)

    def consume_step(self) -> None:
        self.remaining = max(0, self.remaining - 1)

    def get_lr_factor(self) -> float:
        """Return the learning-rate factor, which decays over the last MIN_STEPS steps."""
        return compute_lr_decay(self.remaining / MIN_STEPS)
