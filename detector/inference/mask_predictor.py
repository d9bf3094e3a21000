"""SAM 2 masks from a box or a click, with optional refinement clicks."""

from functools import lru_cache
from pathlib import Path

import torch
from torch import Tensor

from detector.box_ops import transform_boxes
from detector.data import masks
from detector.data.labels import Example, Mark, Mask
from detector.features.segmenter import Segmenter
from detector.features.views import View, compute_tiles, is_in_view, stack_transforms
from detector.recipe import Recipe

# SAM 2's native resolution. Large images are tiled, so that the masks of small objects keep their detail.
MASK_RECIPE = Recipe(segmenter_side=1024, image_side=1024, zoom=12.0)
MAX_CACHED_VIEWS = 3
BOX_MARGIN = 0.05  # how far a mask may extend beyond its box and positive clicks, as a fraction of their extent


class MaskPredictor:
    def __init__(self, device: torch.device, cache_directory: Path) -> None:
        self._segmenter = Segmenter(MASK_RECIPE, device, cache_directory)
        self._embed_view = lru_cache(MAX_CACHED_VIEWS)(self._segmenter.embed_view)

    @staticmethod
    def select_view(example: Example, mark: Mark) -> View:
        """Return the most magnified view that contains `mark` and its refinement clicks.

        A point mark gets the full image, since its object's size is unknown.
        """
        clicks = [click[:2] for click in mark.mask.clicks] if mark.mask else []
        image_size = torch.tensor([example.width, example.height])
        points = torch.tensor([mark.corners[:2], mark.corners[2:], *clicks]) / image_size
        views = compute_tiles(example, MASK_RECIPE) if mark.is_box else (View(),)
        scale, shift = stack_transforms(views)
        contains_all_points = is_in_view(points * scale + shift).all(1)
        return views[int((scale.amax((1, 2)) * contains_all_points).argmax())]

    def predict_mask(self, example: Example, mark: Mark) -> Mask | None:
        """Return the mask of `mark`, refined by `mark.mask.clicks`, or None if the mask is empty."""
        view = self.select_view(example, mark)
        scale, shift = (part[0] for part in stack_transforms([view]))
        image_size = torch.tensor([example.width, example.height])
        clicks = mark.mask.clicks if mark.mask else ()
        point_prompts = clicks if mark.is_box else ((*mark.at, True), *clicks)
        prompts = torch.tensor(point_prompts).float().view(-1, 3)  # x, y, is_positive
        points = prompts[:, :2] / image_size * scale + shift
        point_labels = prompts[:, 2].long()
        box = transform_boxes(torch.tensor([mark.corners]), scale / image_size, shift) if mark.is_box else None

        embeddings = self._embed_view(example.without_labels(), view)
        logits = self._segmenter.predict_mask_logits(embeddings, points, point_labels, box)
        if box is not None:
            logits = _clip_to_bounding_box(logits, torch.cat([box.view(2, 2), points[point_labels > 0]]))
        view_box = transform_boxes(torch.tensor([[0.0, 0, 1, 1]]), image_size / scale, -shift * image_size / scale)
        left, top, right, bottom = view_box[0].tolist()
        polygons = masks.trace_polygons(logits.numpy(), (left, top, right, bottom))
        return Mask(polygons, clicks=clicks) if polygons else None


def _clip_to_bounding_box(logits: Tensor, points: Tensor) -> Tensor:
    """Return `logits` [side, side], made negative outside the bounding box of `points` [n, 2] plus `BOX_MARGIN`."""
    low, high = points.aminmax(dim=0)
    side = len(logits)
    centres = (torch.arange(side) + 0.5) / side
    # Signed distances to the nearest edge, positive inside.
    inset_x, inset_y = (0.5 + BOX_MARGIN) * (high - low)[:, None] - (centres - (low + high)[:, None] / 2).abs()
    return logits.minimum(4 * side * inset_x[None].minimum(inset_y[:, None]) + 2)
