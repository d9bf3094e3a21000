"""The panoptic PNG encoding that the reader and the writer share."""

import numpy as np

from detector.data import masks
from detector.data.labels import BoxXYXY

RGB_WEIGHTS = np.array([1, 1 << 8, 1 << 16], np.int32)  # segment id = R + 256 G + 65536 B


def compute_bitmap_box(bitmap: masks.Bitmap) -> BoxXYXY:
    xs, ys = (np.flatnonzero(bitmap.any(axis)).tolist() for axis in (0, 1))
    return xs[0], ys[0], xs[-1] + 1, ys[-1] + 1
