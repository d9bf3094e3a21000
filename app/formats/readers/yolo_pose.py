"""Detection of YOLO pose rows in a dataset without kpt_shape. Their numbers also parse as a polygon's vertices."""

import math
from collections.abc import Sequence

import numpy as np

from app.formats.readers.yolo_rows import BOX_LENGTH, EDGE_TOLERANCE, Row, starts_with_box

MIN_POSE_FRACTION = 1 / 3
MIN_CONCLUSIVE_ROWS = 4  # fewer polygons may resemble pose rows by chance
MAX_SAMPLED_ROWS = 200
MAX_KEYPOINTS = 500
KEYPOINT_MARGIN = 0.1  # a fraction of the box's size


def may_be_pose(rows: Sequence[Row]) -> bool:
    """Return whether `rows`, which are longer than a box, may be boxes with keypoints, some outside their boxes."""
    if len(set(map(len, rows))) != 1 or len(rows[0]) > BOX_LENGTH + 3 * MAX_KEYPOINTS:
        return False
    rows = rows[:: math.ceil(len(rows) / MAX_SAMPLED_ROWS)]
    if all(_compute_inside_fraction(row, 0) == 1 for row in rows):
        return True
    pose_rows = [row for row in rows if _compute_inside_fraction(row, KEYPOINT_MARGIN) > 0.5]
    if len(pose_rows) == len(rows) >= MIN_CONCLUSIVE_ROWS:
        return True
    # A small polygon passes that test too, but its second vertex also lies in the box, and its edges do not cross.
    certain_count = sum(not _is_in_box(row[2], row[3], row, 0) or _is_self_intersecting(row) for row in pose_rows)
    return certain_count >= MIN_POSE_FRACTION * len(rows)


def _compute_inside_fraction(row: Row, margin: float) -> float:
    """Return the fraction of the keypoints that are absent or in the row's box, or 0 if the row starts with no box."""
    is_rotated_box = len(row) == 8 and all(abs(row[i] + row[i + 4] - row[i + 2] - row[i + 6]) < 1e-3 for i in (0, 1))
    if is_rotated_box or not starts_with_box(row):
        return 0
    values = row[BOX_LENGTH:]
    # A model's keypoint has its confidence as a third value, and the box's confidence may follow the last one.
    strides = [2] * (len(values) % 2 == 0)
    strides += [3] * (len(values) % 3 == 0 or (len(values) % 3 == 1 and len(values) > 4))
    fractions = []
    for stride in strides:
        points = list(zip(values[::stride], values[1::stride], strict=False))
        fractions.append(sum(max(x, y) <= 0 or _is_in_box(x, y, row, margin) for x, y in points) / len(points))
    return max(fractions, default=0)


def _is_in_box(x: float, y: float, row: Row, margin: float) -> bool:
    centre_x, centre_y, width, height = row[:BOX_LENGTH]
    scale = 0.5 + margin
    return max(abs(x - centre_x) - width * scale, abs(y - centre_y) - height * scale) <= EDGE_TOLERANCE


def _is_self_intersecting(row: Row) -> bool:
    """Return whether two edges cross if `row` is read as a polygon."""
    starts = np.array(row[: len(row) // 2 * 2]).reshape(-1, 2)
    edges = np.roll(starts, -1, 0) - starts
    offsets = starts - starts[:, None]  # [edges, vertices, 2]
    sides = edges[:, None, 0] * offsets[..., 1] - edges[:, None, 1] * offsets[..., 0]
    is_separating = sides * np.roll(sides, -1, 1) < -1e-15  # the line through edge i separates the ends of edge j
    return bool((is_separating & is_separating.T).any())
