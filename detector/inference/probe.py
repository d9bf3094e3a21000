"""Finds objects without a trained detector: a linear probe on frozen DINOv2 cells, and a search by example.

Positions and radii are in cells, unless a name says pixels.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from detector.data.labels import Detection, Example, Mark
from detector.data.suggestions import find_fully_marked_classes

RIDGE_PENALTY = 1000.0
BIAS_INPUT = 3.0  # above 1, so that the penalty affects the bias less
SIGMA_PER_RADIUS = 0.6  # of the Gaussian target at each mark
MIN_SIGMA = 0.5
NMS_DISTANCE_PER_RADIUS = 1.2
BLUR_PER_RADIUS = 0.3  # the sigma that smooths a score map, so that a large object has one peak
UPSAMPLING = 4  # of a score map, so that peaks lie between cell centres too
MIN_SCORE = 0.15
MAX_DETECTIONS = 300  # per image
MAX_MARKS_PER_CLASS = 1000  # per image: about one per cell
EDGE_SIMILARITY = 0.25  # the cosine similarity to an object's centre at its edge
MAX_RADIUS = 12
MAX_RADIUS_PER_SPACING = 0.5  # similarity does not fall between touching objects, so their spacing limits the radius
# Similarities are relative to the highest in the image. An unusual example resembles everything less, so the threshold
# follows the best other object, within this range.
SIMILARITY_THRESHOLD_RANGE = (0.3, 0.55)
THRESHOLD_PER_BEST_SIMILARITY = 0.75


@dataclass(frozen=True, eq=False)
class _TrainingImage:
    """One image's terms of the normal equations."""

    example: Example
    features: Tensor
    moments: dict[int, Tensor]  # inputs.T @ targets, by class id
    radii: dict[int, Tensor]  # of the objects, by class id

    @classmethod
    def from_features(cls, example: Example, features: Tensor) -> "_TrainingImage":
        inputs = _build_inputs(features)
        marks_by_class = defaultdict(list)
        for mark in example.evidence.marks:
            if mark.class_id:
                marks_by_class[mark.class_id].append(mark)
        moments, radii = {}, {}
        for class_id, marks in marks_by_class.items():
            centres, radii[class_id] = _measure_marks(example, features, marks[:MAX_MARKS_PER_CLASS])
            sigma = max(MIN_SIGMA, SIGMA_PER_RADIUS * float(radii[class_id].median()))
            distances = torch.cdist(centres, _list_cell_centres(len(features))).amin(0)
            moments[class_id] = (-0.5 * (distances / sigma).square()).exp() @ inputs
        return cls(example, features, moments, radii)


class Probe:
    """Ridge regression from each cell's features to a Gaussian peak at each mark, with one output per class."""

    def __init__(self) -> None:
        self._images: dict[Example, _TrainingImage] = {}
        # Sums of inputs.T @ inputs. Classes that the same images cover share one.
        self._gram_matrices: dict[frozenset[_TrainingImage], Tensor] = {}
        self._weights: dict[int, Tensor] = {}
        self._radii: dict[int, float] = {}

    def fit(self, labelled_features: Sequence[tuple[Example, Tensor]]) -> None:
        """Fit on these examples and their features [side, side, channels], reusing the terms of the previous fit.

        An image trains only the classes of which it marks every object, since its other cells become negatives.
        """
        images = {
            example: self._images.get(example) or _TrainingImage.from_features(example, features)
            for example, features in labelled_features
        }
        if images == self._images:
            return
        exhaustive_ids = {image: find_fully_marked_classes(example) for example, image in images.items()}
        class_groups = defaultdict(list)
        for class_id in {class_id for image, ids in exhaustive_ids.items() for class_id in ids & image.moments.keys()}:
            class_groups[frozenset(image for image, ids in exhaustive_ids.items() if class_id in ids)].append(class_id)

        self._images = images
        self._gram_matrices = {group: self._compute_gram_matrix(group) for group in class_groups}
        self._weights, self._radii = {}, {}
        for group, class_ids in class_groups.items():
            gram_matrix = self._gram_matrices[group]
            factor = torch.linalg.cholesky(gram_matrix + RIDGE_PENALTY * torch.eye(len(gram_matrix)))
            for class_id in class_ids:
                positives = [image for image in group if class_id in image.moments]
                moment = torch.stack([image.moments[class_id] for image in positives]).sum(0)
                self._weights[class_id] = torch.cholesky_solve(moment[:, None].double(), factor)[:, 0].float()
                self._radii[class_id] = float(torch.cat([image.radii[class_id] for image in positives]).median())

    def _compute_gram_matrix(self, group: frozenset[_TrainingImage]) -> Tensor:
        """Update the previous fit's closest sum, in float64 so that repeated updates do not drift."""
        base_group = min([frozenset(), *self._gram_matrices], key=lambda other: len(group ^ other))
        gram_matrix = self._gram_matrices.get(base_group, torch.zeros(()))
        for image in group ^ base_group:
            inputs = _build_inputs(image.features)
            gram_matrix = gram_matrix + (1 if image in group else -1) * (inputs.T @ inputs).double()
        return gram_matrix

    def detect(self, example: Example, features: Tensor) -> list[Detection]:
        """Return the peaks of each class by descending score. Their boxes have the class's typical size."""
        if not self._weights:
            return []
        inputs = _build_inputs(features).unflatten(0, features.shape[:2])
        score_maps = {
            class_id: _smooth_and_upsample(inputs @ weight, BLUR_PER_RADIUS * self._radii[class_id])
            for class_id, weight in self._weights.items()
        }
        # A position belongs to its best class only.
        min_scores = torch.stack(list(score_maps.values())).amax(0).clamp(min=MIN_SCORE)
        detections = []
        for class_id, score_map in score_maps.items():
            radius = self._radii[class_id]
            peaks = _find_peaks(score_map, min_scores, radius)
            detections += _to_detections(example, len(features), peaks, radius, class_id)
        return sorted(detections, key=lambda detection: -detection.score)[:MAX_DETECTIONS]


def find_similar(example: Example, features: Tensor, mark: Mark) -> list[Detection]:
    """Return the other objects in the image that resemble the one at `mark`, with its class id or else 0."""
    side = len(features)
    (centre,), radii = _measure_marks(example, features, [mark])
    radius = float(radii[0])
    cell_centres = _list_cell_centres(side)
    # DINOv2 encodes position, which would favour nearby objects. Projecting out a cubic polynomial removes it.
    x, y = (2 * cell_centres / side - 1).T
    basis = torch.linalg.qr(torch.stack([x**i * y**j for i in range(4) for j in range(4 - i)], 1)).Q
    cells = features.float().flatten(0, 1)
    cells = F.normalize(cells - basis @ (basis.T @ cells), dim=1)
    sigma = max(MIN_SIGMA, BLUR_PER_RADIUS * radius)
    template = (-0.5 * ((cell_centres - centre).norm(dim=1) / sigma).square()).softmax(0) @ cells
    score_map = _smooth_and_upsample((cells @ template).view(side, side), sigma)
    min_threshold, max_threshold = SIMILARITY_THRESHOLD_RANGE
    peaks = _find_peaks(score_map / score_map.max(), torch.tensor(min_threshold), radius)
    peaks = peaks[(peaks[:, :2] - centre).norm(dim=1) > max(1, radius)]
    if len(peaks):
        peaks = peaks[peaks[:, 2] >= min(max_threshold, THRESHOLD_PER_BEST_SIMILARITY * float(peaks[0, 2]))]
    return _to_detections(example, side, peaks, radius, mark.class_id or 0)


def _build_inputs(features: Tensor) -> Tensor:
    """Return [cells, 2 * channels + 1]: each cell's features, their 3×3 mean and a constant."""
    cells = _centre_cells(features)
    means = F.avg_pool2d(cells.permute(2, 0, 1)[None], 3, 1, 1, count_include_pad=False)[0].permute(1, 2, 0)
    return torch.cat([cells, means, torch.full_like(cells[..., :1], BIAS_INPUT)], -1).flatten(0, 1)


def _centre_cells(features: Tensor) -> Tensor:
    """Subtract the image's mean, which varies with the scene and the lighting."""
    cells = features.float()
    return cells - cells.mean((0, 1))


def _list_cell_centres(side: int) -> Tensor:
    """Return the (x, y) of each cell, row by row."""
    coordinates = torch.arange(side) + 0.5
    return torch.cartesian_prod(coordinates, coordinates).flip(1)


def _measure_marks(example: Example, features: Tensor, marks: Iterable[Mark]) -> tuple[Tensor, Tensor]:
    """Return the centres [n, 2] and radii [n] of the objects at `marks`."""
    cells_per_pixel = len(features) / torch.tensor([example.width, example.height])
    corners = torch.tensor([mark.corners for mark in marks]).view(-1, 2, 2) * cells_per_pixel
    centres = corners.mean(1)
    box_radii = corners.diff(dim=1)[:, 0].prod(1).sqrt() / 2
    spacing = torch.cdist(centres, centres).fill_diagonal_(torch.inf).amin(1).median().clamp(min=1)
    click_radii = _estimate_radii(features, centres).minimum(MAX_RADIUS_PER_SPACING * spacing)
    return centres, torch.where(box_radii > 0, box_radii, click_radii)


def _estimate_radii(features: Tensor, centres: Tensor) -> Tensor:
    """Return the distance from each of `centres` at which the mean similarity to it falls below EDGE_SIMILARITY."""
    side = len(features)
    cells = F.normalize(_centre_cells(features).flatten(0, 1), dim=1)
    cell_centres = _list_cell_centres(side)
    columns, rows = centres.long().clamp(0, side - 1).T
    indices = rows * side + columns
    rings = torch.cdist(cell_centres[indices], cell_centres).round().long().clamp(max=MAX_RADIUS)
    profiles = torch.zeros(len(centres), MAX_RADIUS + 1)
    profiles.scatter_reduce_(1, rings, cells[indices] @ cells.T, "mean", include_self=False)
    profiles[:, 0], profiles[:, -1] = 1, 0
    outer_rings = (profiles < EDGE_SIMILARITY).int().argmax(1, keepdim=True)
    inner, outer = profiles.gather(1, outer_rings - 1), profiles.gather(1, outer_rings)
    return (outer_rings - 1 + (inner - EDGE_SIMILARITY) / (inner - outer))[:, 0]


def _smooth_and_upsample(score_map: Tensor, sigma: float) -> Tensor:
    indices = torch.arange(len(score_map))
    kernel = (-0.5 * ((indices[:, None] - indices) / sigma).square()).softmax(1)
    return F.interpolate((kernel @ score_map @ kernel.T)[None, None], scale_factor=UPSAMPLING, mode="bicubic")[0, 0]


def _find_peaks(score_map: Tensor, min_scores: Tensor, radius: float) -> Tensor:
    """Return [n, 3], the x, y and score of the local maxima of an upsampled map, after non-maximum suppression."""
    is_peak = (score_map == F.max_pool2d(score_map[None], 3, 1, 1)[0]) & (score_map >= min_scores)
    peaks = torch.cat([(is_peak.nonzero().flip(1) + 0.5) / UPSAMPLING, score_map[is_peak][:, None]], 1)
    peaks = peaks[peaks[:, 2].argsort(descending=True, stable=True)[:MAX_DETECTIONS]]
    is_near = torch.cdist(peaks[:, :2], peaks[:, :2]) < NMS_DISTANCE_PER_RADIUS * radius
    kept_indices: list[int] = []
    for index, neighbours in enumerate(is_near.numpy()):
        if not neighbours[kept_indices].any():
            kept_indices.append(index)
    return peaks[kept_indices]


def _to_detections(example: Example, side: int, peaks: Tensor, radius: float, class_id: int) -> list[Detection]:
    """Return pixel boxes centred on `peaks`. They are not clipped, since that would move their centres."""
    x_scale, y_scale = example.width / side, example.height / side
    detections = []
    for x, y, score in peaks.tolist():
        left, right = (round(x_scale * value, 2) for value in (x - radius, x + radius))
        top, bottom = (round(y_scale * value, 2) for value in (y - radius, y + radius))
        detections.append(Detection((left, top, right, bottom), class_id, round(score, 3)))
    return detections
