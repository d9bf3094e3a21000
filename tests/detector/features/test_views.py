from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from detector.box_ops import transform_boxes
from detector.data.labels import Example
from detector.features.views import (
    TILE_OVERLAP,
    View,
    compute_tiles,
    find_closest_tiles,
    get_indexed_view,
    stack_transforms,
)
from detector.recipe import Recipe


def create_example(width, height):
    return Example(1, Path(), "digest", width, height)


@pytest.mark.parametrize("zoom", [1, 2])
def test_view_transforms_pixels_and_boxes_consistently(zoom):
    image = Image.new("RGB", (800, 400))
    image.paste((255, 255, 255), (200, 150, 400, 250))
    box = torch.tensor([[0.25, 0.375, 0.5, 0.625]])
    for view_index in range(12):
        view = get_indexed_view(create_example(800, 400), view_index, Recipe(image_side=224, zoom=zoom))
        rows, columns = np.nonzero(np.asarray(view.render(image, 224).convert("L")) > 140)
        expected = (224 * transform_boxes(box, *stack_transforms([view])).clamp(0, 1)).flatten().tolist()
        if len(rows):
            assert [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1] == pytest.approx(expected, abs=1.5)
        else:
            assert expected[2] - expected[0] < 1


@given(st.integers(1, 9000), st.integers(1, 9000), st.floats(1, 12), st.floats(0, 1), st.floats(0, 1))
def test_closest_tile_fully_contains_small_object(width, height, zoom, x, y):
    tiles = compute_tiles(create_example(width, height), Recipe(zoom=zoom))
    assert tiles[0] == View()
    assert max(tiles[-1].scale) <= max(1, max(width, height) / 448) + 1e-6

    centre = torch.tensor([[x, y]])
    half_size = 0.49 * TILE_OVERLAP / torch.tensor(tiles[-1].scale)
    image_box = torch.cat([centre - half_size, centre + half_size], 1).clamp(0, 1)
    tile = tiles[find_closest_tiles(tiles, centre)]
    tile_box = transform_boxes(image_box, *stack_transforms([tile]))
    assert tile.scale == tiles[-1].scale
    assert tile_box.min() > -1e-3 and tile_box.max() < 1.001
