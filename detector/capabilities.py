"""What each network architecture supports. Code reads `recipe.capabilities` and never compares network names.

The table is separate from `detector.model` because the feature pipeline needs it before a model exists.
"""

from dataclasses import dataclass
from typing import Literal

NetworkName = Literal["light", "deformable", "anchor", "detr"]

PATCH_SIZE = 14  # of DINOv2, in pixels
ATSS_STRIDES = (1, 2, 4)  # of the light detector's ATSS head, in patches


@dataclass(frozen=True)
class Capabilities:
    uses_dinov2: bool = False  # the backbone is DINOv2, so it can be frozen and its features cached
    has_click_queries: bool = False  # the decoder predicts a box for each click
    is_pretrained: bool = False  # the detector predicts boxes before any training
    uses_ema_during_burn_in: bool = False  # if False, the teacher is a copy of the student until burn-in ends
    resampling: Literal["bicubic", "bilinear"] = "bilinear"  # the resize filter that the backbone was trained with


CAPABILITIES: dict[NetworkName, Capabilities] = {
    "light": Capabilities(uses_dinov2=True, has_click_queries=True, uses_ema_during_burn_in=True, resampling="bicubic"),
    "deformable": Capabilities(),
    "anchor": Capabilities(),
    "detr": Capabilities(is_pretrained=True),
}
