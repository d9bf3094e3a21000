import pytest

from detector.training.lr_schedule import compute_lr_factor


@pytest.mark.parametrize(
    ("remaining", "total", "expected"),
    [(100, 100, 1), (40, 100, 1), (20, 100, 0.52), (0, 100, 0.02), (-5, 100, 0.02), (0, 0, 0.02), (-2, -1, 0.02)],
)
def test_lr_factor_decays_linearly_over_the_end_of_a_run(remaining, total, expected):
    assert compute_lr_factor(remaining, total) == pytest.approx(expected)
