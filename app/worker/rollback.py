"""Recovery from weights that have become NaN."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def roll_back_on_nan(has_finite_weights: Callable[[], bool], roll_back: Callable[[], None]) -> Iterator[None]:
    """Call `roll_back` if the block leaves non-finite weights, and suppress the errors that such weights cause."""
    try:
        yield
    except ValueError, RuntimeError, IndexError:  # the matcher and the filter raise these on NaN input
        if has_finite_weights():
            raise
    if not has_finite_weights():
        roll_back()
