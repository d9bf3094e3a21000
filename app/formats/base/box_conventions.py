"""Detection of files that hold sizes where their format has corners, or corners where it has sizes.

A box is given as (x, y, a, b), where a and b are either its far corner or its size. One box rarely settles which, so
each check counts over all boxes. An image side of 0 or None is unknown.
"""

from collections.abc import Iterable, Sequence

from detector.data.errors import UserError
from detector.data.labels import BoxXYXY

ImageSize = tuple[int | None, int | None]
SWAPPED_CORNERS_NOTE = "Swapped the corners of a box whose maximum is below its minimum"
CORNERS_AS_SIZES_HINT = "the boxes seem to end with a corner, not a width and a height"
MAX_NORMALIZED_COORDINATE = 1.5  # a box may extend past the image; a larger value must be in pixels
TOLERANCE_PIXELS = 1
TOLERANCE_FRACTION = 0.02
# Of boxes that are given by their corners, about a quarter also fit in the image when read as sizes.
MIN_FITTING_FRACTION = 0.75
MIN_REVERSED_FRACTION = 0.01
MIN_FAULTY_FRACTION = 0.25
MAX_OVERHANG_FRACTION = 0.1  # of a box's size


def has_only_fractions(shapes: Iterable[Sequence[float]]) -> bool:
    """Return whether `shapes` lie within the first pixel, so that their coordinates must be fractions of the image."""
    has_fraction = False
    for coordinates in shapes:
        if max(coordinates) > MAX_NORMALIZED_COORDINATE:
            return False
        has_fraction = has_fraction or any(value % 1 for value in coordinates)
    return has_fraction


def is_overhanging(box: BoxXYXY, size: ImageSize) -> bool:
    """Return whether `box` extends well past the image's far edge, or is as large as the image and shifted."""
    return any(
        max(high - side, -low * (high - low >= side)) > max(TOLERANCE_PIXELS, MAX_OVERHANG_FRACTION * (high - low))
        for low, high, side in zip(box[:2], box[2:], size, strict=True)
        if side
    )


def _fits_image(x: float, y: float, size: ImageSize) -> bool:
    width, height = size
    return not ((width and x > width + TOLERANCE_PIXELS) or (height and y > height + TOLERANCE_PIXELS))


class CornerCheck:
    """Checks boxes that should end with their far corner. Some tools write the two corners in reverse order."""

    def __init__(self) -> None:
        self._box_count = 0
        self._fitting_count = 0
        self._reversed_count = 0
        self._first_fault = ""

    def add_box(self, box: Sequence[float], size: ImageSize, location: str, tolerance: float = 0) -> bool:
        """Count `box`, and return whether its corners are reversed by more than `tolerance`."""
        x, y, a, b = box
        self._box_count += 1
        self._fitting_count += _fits_image(x + a, y + b, size)
        is_reversed = a < x - tolerance or b < y - tolerance
        self._reversed_count += is_reversed
        if is_reversed and not self._first_fault:
            axis, low, high = ("x", x, a) if a < x else ("y", y, b)
            self._first_fault = f"{location}: {axis}max {high:g} is less than {axis}min {low:g}"
        return is_reversed

    def finish(self) -> None:
        is_frequent = self._reversed_count > MIN_REVERSED_FRACTION * self._box_count
        if is_frequent and self._fitting_count > MIN_FITTING_FRACTION * self._box_count:
            raise UserError(f"{self._first_fault}; xmax and ymax seem to hold a width and a height, not a corner")


class SizeCheck:
    """Checks boxes that should end with their width and height."""

    def __init__(self) -> None:
        self.may_be_corners = True
        self._box_count = 0
        self._fault_count = 0
        self._has_unknown_size = False
        self._first_fault = ""

    def add_box(self, box: Sequence[float], size: ImageSize, location: str, fault: str = "") -> None:
        """Count `box`. `fault` describes any other sign that it ends with a corner."""
        if not self.may_be_corners:
            return
        x, y, a, b = box
        self._box_count += 1
        self._has_unknown_size |= not any(size)
        self.may_be_corners = a >= x and b >= y and _fits_image(a, b, size)
        if fault := "leaves the image" if is_overhanging((x, y, x + a, y + b), size) else fault:
            self._fault_count += 1
            self._first_fault = self._first_fault or f"{location}: the box {x:g}, {y:g}, {a:g}, {b:g} {fault}"

    def finish(self) -> str:
        """Return the `overhang_hint` of the file's labels, which is empty unless only the images' sizes can decide."""
        if self.may_be_corners and self._fault_count > MIN_FAULTY_FRACTION * self._box_count:
            raise UserError(f"{self._first_fault}; {CORNERS_AS_SIZES_HINT}")
        return CORNERS_AS_SIZES_HINT if self.may_be_corners and self._has_unknown_size else ""


class CentreCheck:
    """Checks normalised boxes that should be a centre and a size."""

    def __init__(self) -> None:
        self._box_count = 0
        self._overhanging_count = 0
        self._may_be_corners = True
        self._may_be_corner_and_size = True
        self._first_location = ""

    def add_box(self, box: Sequence[float], location: str) -> None:
        if not (self._may_be_corners or self._may_be_corner_and_size):
            return
        x, y, a, b = box
        self._box_count += 1
        self._may_be_corners &= a > x and b > y
        self._may_be_corner_and_size &= max(x + a, y + b) <= 1 + TOLERANCE_FRACTION
        if min(x - a / 2, y - b / 2) < -TOLERANCE_FRACTION:
            self._overhanging_count += 1
            self._first_location = self._first_location or location

    def finish(self) -> None:
        is_frequent = self._overhanging_count > max(1, MIN_FAULTY_FRACTION * self._box_count)
        if is_frequent and (self._may_be_corners or self._may_be_corner_and_size):
            raise UserError(
                f"{self._first_location}: {self._overhanging_count:,} of {self._box_count:,} boxes leave the image;"
                " they seem to start with a corner, not with the centre"
            )
