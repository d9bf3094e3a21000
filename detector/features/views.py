"""Views: the tiles and augmentations of an image.

Views are indexed in rounds of one view per tile. Round 0 is unaugmented. Later rounds are augmented with a seed that
depends on the image and the view index, so their features can be cached.
"""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import torch
from PIL import Image, ImageEnhance
from torch import Tensor

from detector.data.labels import Example
from detector.recipe import Recipe

Size = int | tuple[int, int]  # the side of a square, or width and height

PADDING = (124, 116, 104)  # the ImageNet mean colour
BICUBIC = Image.Resampling.BICUBIC
TILE_OVERLAP = 0.2
MIN_TILED_ZOOM = 1.5
TILING_ZOOM_RATIO = 3  # between consecutive levels of tiles
JITTER_ZOOM_RANGE = (0.7, 1.45)
MAX_JITTER_LOG_STRETCH = 0.12


@dataclass(frozen=True, slots=True)
class View:
    """Maps image coordinates in [0, 1] to view coordinates by `x * scale + shift`. A negative scale flips the axis.

    The repr is part of the key of cached SAM embeddings, so renaming a field invalidates them.
    """

    scale: tuple[float, float] = (1.0, 1.0)
    shift: tuple[float, float] = (0.0, 0.0)
    colour: tuple[float, float, float] = (1.0, 1.0, 1.0)  # brightness, contrast, saturation

    def flip_horizontally(self) -> "View":
        return View((-self.scale[0], self.scale[1]), (1 - self.shift[0], self.shift[1]), self.colour)

    def contains_point(self, x: float, y: float) -> bool:
        return 0 <= x * self.scale[0] + self.shift[0] <= 1 and 0 <= y * self.scale[1] + self.shift[1] <= 1

    def without_colour_jitter(self) -> "View":
        return View(self.scale, self.shift)

    def render(
        self, image: Image.Image, size: Size, resampling: Image.Resampling = BICUBIC, padding: tuple[int, ...] = PADDING
    ) -> Image.Image:
        """Return this view of `image` in `size` pixels. Areas outside the image have the colour `padding`."""
        if self.scale[0] < 0:
            unflipped = self.flip_horizontally().render(image, size, resampling, padding)
            return unflipped.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        view_size = (size, size) if isinstance(size, int) else size

        def to_view_pixel(image_fraction: int, axis: int) -> int:
            return round(view_size[axis] * min(1, max(0, image_fraction * self.scale[axis] + self.shift[axis])))

        def to_image_pixel(view_pixel: int, axis: int) -> float:
            image_fraction = (view_pixel / view_size[axis] - self.shift[axis]) / self.scale[axis]
            return image.size[axis] * min(1, max(0, image_fraction))

        # The region of the view that the image covers, and the region of the image that is visible in it.
        left, top, right, bottom = (to_view_pixel(edge, axis) for edge in (0, 1) for axis in (0, 1))
        crop_box = to_image_pixel(left, 0), to_image_pixel(top, 1), to_image_pixel(right, 0), to_image_pixel(bottom, 1)
        crop = image.resize((right - left, bottom - top), resampling, crop_box)
        enhancers = (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color)
        for enhancer, factor in zip(enhancers, self.colour, strict=True):
            if factor != 1:
                crop = enhancer(crop).enhance(factor)
        canvas = Image.new("RGB", view_size, padding)
        canvas.paste(crop, (left, top))
        return canvas


def stack_transforms(views: Sequence[View]) -> tuple[Tensor, Tensor]:
    """Return the scales and the shifts of `views`, each with shape [views, 1, 2]."""
    scale, shift = torch.tensor([(view.scale, view.shift) for view in views])[:, :, None].unbind(1)
    return scale, shift


def compute_tiles(example: Example, recipe: Recipe) -> tuple[View, ...]:
    """Return the whole image, then overlapping tiles from coarse to fine. Tiles never exceed the image's resolution."""
    longer_side = max(example.width, example.height)
    zoom = min(recipe.zoom, longer_side / recipe.image_side)
    return _compute_tile_pyramid(example.width / longer_side, example.height / longer_side, zoom)


@lru_cache(maxsize=1024)
def _compute_tile_pyramid(relative_width: float, relative_height: float, zoom: float) -> tuple[View, ...]:
    if zoom < MIN_TILED_ZOOM:
        return (View(),)

    def compute_shifts(axis_scale: float) -> list[float]:
        stride_count = math.ceil((axis_scale - 1) / (1 - TILE_OVERLAP))
        return [(1 - axis_scale) * index / max(1, stride_count) for index in range(stride_count + 1)]

    scale = max(1, relative_width * zoom), max(1, relative_height * zoom)
    tiles = (View(scale, (x, y)) for y in compute_shifts(scale[1]) for x in compute_shifts(scale[0]))
    return *_compute_tile_pyramid(relative_width, relative_height, zoom / TILING_ZOOM_RATIO), *tiles


def is_in_view(view_points: Tensor) -> Tensor:
    """Return whether each of `view_points` [..., 2], in view coordinates, is visible."""
    return (view_points - 0.5).abs().amax(-1) <= 0.5 + 1e-4


def find_closest_tiles(views: Sequence[View], points: Tensor) -> Tensor:
    """Return the index of the finest view that contains each of `points` [n, 2]. Ties go to the nearest centre."""
    scale, shift = stack_transforms(views)
    view_points = points * scale + shift
    return (scale.amax(-1) * is_in_view(view_points) - (view_points - 0.5).abs().amax(-1)).argmax(0)


def get_indexed_view(example: Example, view_index: int, recipe: Recipe) -> View:
    """Return view `view_index` of `example`. Odd rounds are flipped horizontally."""
    tiles = compute_tiles(example, recipe)
    round_index, tile_index = divmod(view_index, len(tiles))
    if round_index == 0:
        return tiles[tile_index]
    view = _jitter_tile(tiles[tile_index], random.Random(f"{example.digest}/{view_index}"))
    return view.flip_horizontally() if round_index % 2 else view


def _jitter_tile(tile: View, rng: random.Random) -> View:
    """Apply random scale, shift and colour. A zoomed-in view lies inside `tile`, and a zoomed-out one contains it."""
    zoom = math.exp(rng.uniform(*map(math.log, JITTER_ZOOM_RANGE)))
    stretch = math.exp(rng.uniform(-MAX_JITTER_LOG_STRETCH, MAX_JITTER_LOG_STRETCH))
    x_zoom, y_zoom = zoom * stretch, zoom / stretch
    x_shift = tile.shift[0] * x_zoom + rng.random() * (1 - x_zoom)
    y_shift = tile.shift[1] * y_zoom + rng.random() * (1 - y_zoom)
    colour = rng.uniform(0.75, 1.25), rng.uniform(0.7, 1.3), rng.uniform(0.6, 1.4)
    return View((tile.scale[0] * x_zoom, tile.scale[1] * y_zoom), (x_shift, y_shift), colour)
