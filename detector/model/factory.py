"""Builds the detector that a recipe specifies."""

from collections.abc import Callable

from detector.capabilities import NetworkName
from detector.features.source import ViewSource
from detector.model.anchor_detr import AnchorDetr
from detector.model.base import Detector
from detector.model.deformable_detr import DeformableDetr
from detector.model.detr import Detr
from detector.model.light import FineTunedDetector, LightDetector


def _build_light_detector(source: ViewSource, class_count: int) -> Detector:
    if source.recipe.backbone_rate:
        return FineTunedDetector(source.recipe, source.channels, class_count, source.projection)
    return LightDetector(source.recipe, source.channels, class_count)


_BUILDERS: dict[NetworkName, Callable[[ViewSource, int], Detector]] = {
    "light": _build_light_detector,
    "deformable": lambda source, class_count: DeformableDetr(source.recipe, class_count),
    "anchor": lambda source, class_count: AnchorDetr(source.recipe, class_count),
    "detr": lambda source, class_count: Detr(source.recipe, class_count),
}


def build_detector(source: ViewSource, class_count: int) -> Detector:
    """Return a newly initialized detector for `source.recipe`, on `source.device`."""
    return _BUILDERS[source.recipe.network](source, class_count).to(source.device)
