"""The learning-rate schedule: linear warm-up, a constant phase, then linear decay."""

WARM_UP_STEPS = 30
LR_DECAY_FRACTION = 0.4  # the final fraction of a run of known length
MIN_LR_FACTOR = 0.02
MIN_RUN_LENGTH = 1e-3  # avoids dividing by zero when a deadline has already passed


def compute_warm_up_factor(completed_steps: int) -> float:
    """Return the learning-rate factor of the next step, which rises to 1 over `WARM_UP_STEPS`."""
    return min(1, (completed_steps + 1) / WARM_UP_STEPS)


def compute_lr_decay(remaining_fraction: float) -> float:
    """Return the learning-rate factor when `remaining_fraction` of the decay phase is left; 1 before that phase."""
    return min(1.0, max(0.0, remaining_fraction) + MIN_LR_FACTOR)


def compute_lr_factor(remaining: float, total: float) -> float:
    """Return the learning-rate factor when `remaining` of a run's `total` steps or seconds are left."""
    return compute_lr_decay(remaining / max(total, MIN_RUN_LENGTH) / LR_DECAY_FRACTION)
