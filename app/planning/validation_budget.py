"""How many validation images the queue holds out, and when it can afford to serve them."""

from app.planning.state import ProjectState
from db.enums import TaskType
from db.labelling import validation

MIN_VALIDATION_SIZE = 3  # enough for a first point of the accuracy curve
DEFAULT_VALIDATION_FRACTION = 0.05  # of the budget or of the time spent
EARLY_VALIDATION_FRACTION = 0.1  # until there are enough for an ablation
MAX_VALIDATION_FRACTION = 0.2  # of the time spent, at any moment
OBJECT_COUNT_SIGMAS = 3  # the next image is assumed to hold this many standard deviations more than the mean


def compute_validation_size(state: ProjectState) -> int:
    """Return the size of the validation set unless the lead has set one."""
    image_seconds = state.seconds_per_image[TaskType.BOXES]
    budget_seconds = 3600 * (state.policy.budget_hours or 0)
    total_count = max(budget_seconds, state.spent_seconds) / image_seconds
    sizes = [
        MIN_VALIDATION_SIZE,
        min(validation.MIN_EVALUATION_IMAGES, int(EARLY_VALIDATION_FRACTION * total_count)),
        int(DEFAULT_VALIDATION_FRACTION * total_count),
    ]
    if state.policy.target_ap:
        sizes.append(validation.MIN_EVALUATION_IMAGES)
    return max(sizes)


def count_affordable_validation_images(state: ProjectState) -> int:
    """Return how many more validation images keep validation within MAX_VALIDATION_FRACTION of the time."""
    other_seconds = state.spent_seconds - state.validation_seconds
    available_seconds = (
        other_seconds * MAX_VALIDATION_FRACTION / (1 - MAX_VALIDATION_FRACTION) - state.validation_seconds
    )
    safety_factor = 1 + OBJECT_COUNT_SIGMAS * state.mean_image.objects_sigma / state.mean_image.objects
    return max(0, int(available_seconds / (safety_factor * state.seconds_per_image[TaskType.BOXES])))
