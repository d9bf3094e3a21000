"""Axis-aligned bounds of other tools' shapes."""

import math
from collections.abc import Iterable, Sequence

from detector.data.labels import BoxXYXY

Point = Sequence[float]  # x, y


def compute_bounding_box(points: Iterable[Point]) -> BoxXYXY:
    xs, ys = zip(*points, strict=True)
    return min(xs), min(ys), max(xs), max(ys)


def pair_coordinates(coordinates: Sequence[float]) -> list[Point]:
    """Convert x0, y0, x1, y1, ... to points."""
    return list(zip(coordinates[::2], coordinates[1::2], strict=False))


def convert_centre_box(x: float, y: float, width: float, height: float) -> BoxXYXY:
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def rotate_box(box: BoxXYXY, degrees: float, pivot: Point | None = None) -> list[Point]:
    """Return the four corners of `box` after a clockwise rotation about `pivot`, which defaults to its centre."""
    left, top, right, bottom = box
    corners: list[Point] = [(left, top), (right, top), (right, bottom), (left, bottom)]
    if not degrees:
        return corners
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    pivot_x, pivot_y = pivot or ((left + right) / 2, (top + bottom) / 2)
    offsets = ((x - pivot_x, y - pivot_y) for x, y in corners)
    return [(pivot_x + dx * cos - dy * sin, pivot_y + dx * sin + dy * cos) for dx, dy in offsets]


def compute_ellipse_bounds(x: float, y: float, radius_x: float, radius_y: float, degrees: float = 0) -> list[Point]:
    """Return the top-left and bottom-right corners of the box around a rotated ellipse centred at (`x`, `y`)."""
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    half_width = math.hypot(radius_x * cos, radius_y * sin)
    half_height = math.hypot(radius_x * sin, radius_y * cos)
    return [(x - half_width, y - half_height), (x + half_width, y + half_height)]
