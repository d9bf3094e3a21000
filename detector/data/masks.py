"""Conversions between mask representations: polygons, run lengths, bitmaps and COCO segmentations."""

import warnings
from typing import Any

import numpy as np
from contourpy import FillType, contour_generator
from numpy.typing import NDArray
from pycocotools import mask as coco_mask

from detector.data.errors import UserError
from detector.data.images import MAX_PIXELS
from detector.data.labels import BoxXYXY, Mask

Bitmap = NDArray[np.bool_]  # [height, width]
Polygon = tuple[float, ...]  # x0, y0, x1, y1, ...
MIN_POLYGON_AREA_FRACTION = 0.02  # of the largest polygon's area; smaller polygons are dropped as noise


def _encode_rle(mask: Mask, width: int, height: int) -> Any:
    """Return `mask` as pycocotools' compressed RLE."""
    if mask.runs:
        return coco_mask.frPyObjects({"counts": list(mask.runs), "size": [height, width]}, height, width)
    return coco_mask.merge(coco_mask.frPyObjects(list(map(list, mask.rings)), height, width))


def _decode_rle(rle: Any) -> Bitmap:
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # from pycocotools under numpy 2
        return np.asarray(coco_mask.decode(rle), bool)


def to_bitmap(mask: Mask, width: int, height: int) -> Bitmap:
    return _decode_rle(_encode_rle(mask, width, height))


def compute_area(mask: Mask, width: int, height: int) -> float:
    return float(coco_mask.area(_encode_rle(mask, width, height)))


def from_bitmap(bitmap: Bitmap) -> Mask:
    run_starts = np.flatnonzero(np.diff(bitmap.T.ravel(), prepend=False))
    return Mask(runs=tuple(np.diff(run_starts, prepend=0, append=bitmap.size).tolist()))


def create_bitmap(width: int, height: int) -> Bitmap:
    """Return an empty bitmap. Raise UserError if the size is not valid for an image."""
    if not 0 < min(width, height) <= width * height <= MAX_PIXELS:
        raise UserError(f"a mask must have 1 to {MAX_PIXELS:,} pixels, got {width}×{height}")
    return np.zeros((height, width), bool)


def paste_bitmap(patch: Bitmap, left: int, top: int, width: int, height: int) -> Mask:
    """Return the mask of a `width`×`height` image with `patch` at (`left`, `top`), cropped to fit."""
    patch = patch[max(0, -top) :, max(0, -left) :]
    bitmap = create_bitmap(width, height)
    window = bitmap[max(0, top) :, max(0, left) :][: len(patch), : patch.shape[1]]
    window[:] = patch[: len(window), : window.shape[1]]
    return from_bitmap(bitmap)


def trace_polygons(logits: NDArray[Any], window: BoxXYXY) -> tuple[Polygon, ...]:
    """Return the outer contours of `logits` > 0 with sub-cell precision. The 2-D grid `logits` covers `window`."""
    cell_size = np.subtract(window[2:], window[:2]) / logits.shape[::-1]
    # A negative border closes the contours that reach the edge of the grid.
    padded = np.pad(logits.astype(float), 1, "edge")
    padded[[0, -1]] = -abs(padded[[0, -1]])
    padded[:, [0, -1]] = -abs(padded[:, [0, -1]])
    regions: Any = contour_generator(z=padded, fill_type=FillType.OuterOffset).filled(0, np.inf)
    contours = [_remove_collinear_points(points[: offsets[1] - 1]) for points, offsets in zip(*regions, strict=True)]
    areas = [_compute_polygon_area(contour) for contour in contours]
    min_area = MIN_POLYGON_AREA_FRACTION * max(areas, default=0)
    return tuple(
        tuple(((contour - 0.5) * cell_size + window[:2]).round(1).ravel().tolist())
        for contour, area in zip(contours, areas, strict=True)
        if area > min_area
    )


def _compute_polygon_area(points: NDArray[Any]) -> float:
    xs, ys = points.T
    return float(abs(xs @ np.roll(ys, 1) - ys @ np.roll(xs, 1))) / 2


def _remove_collinear_points(points: NDArray[Any]) -> NDArray[Any]:
    incoming = points - np.roll(points, 1, 0)
    outgoing = np.roll(points, -1, 0) - points
    is_corner = abs(incoming[:, 0] * outgoing[:, 1] - incoming[:, 1] * outgoing[:, 0]) > 1e-9
    return points[is_corner] if is_corner.sum() >= 3 else points


def to_polygons(mask: Mask, width: int, height: int) -> tuple[Polygon, ...]:
    return mask.rings or trace_polygons(to_bitmap(mask, width, height) - 0.5, (0, 0, width, height))


def to_coco(mask: Mask, width: int, height: int) -> object:
    """Return a COCO `segmentation` value: polygons, or compressed RLE."""
    return mask.rings or {"size": [height, width], "counts": _encode_rle(mask, width, height)["counts"].decode()}


def from_coco(segmentation: Any) -> Mask | None:
    """Parse a COCO `segmentation` value. Return None if it is empty, and raise UserError if it is malformed."""
    try:
        if not isinstance(segmentation, dict):
            polygons = tuple(tuple(map(float, polygon)) for polygon in segmentation or () if len(polygon) >= 6)
            if any(len(polygon) % 2 or not np.isfinite(polygon).all() for polygon in polygons):
                raise ValueError("a polygon must consist of finite (x, y) pairs")
            return Mask(polygons) if polygons else None
        height, width = segmentation["size"]
        counts = segmentation["counts"]
        if isinstance(counts, list):
            return Mask(runs=tuple(map(int, counts))).clip_to_image(width, height)
        create_bitmap(width, height)  # validates the size before pycocotools allocates it
        return from_bitmap(_decode_rle({"size": [height, width], "counts": str(counts)}))
    except (KeyError, TypeError, ValueError) as error:
        raise UserError("its segmentation is neither polygons nor RLE") from error
