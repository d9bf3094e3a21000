"""Recipes: validated configurations of the model and its training."""

import ast
from collections.abc import Iterable
from dataclasses import fields, replace
from typing import Any, Literal, Self

from pydantic import (
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveInt,
    ValidationError,
    ValidatorFunctionWrapHandler,
    model_validator,
)
from pydantic.dataclasses import dataclass

from detector.capabilities import ATSS_STRIDES, CAPABILITIES, PATCH_SIZE, Capabilities, NetworkName
from detector.data.errors import UserError
from detector.data.recipes import parse_recipe_name

DINO = "facebook/dinov2-small"
_VALIDATION = ConfigDict(extra="forbid", allow_inf_nan=False)


@dataclass(frozen=True, kw_only=True, config=_VALIDATION)
class ModelConfig:
    """The network and its input."""

    network: NetworkName = Field(default="light", description="The detector's architecture.")
    backbone: str = Field(default=DINO, min_length=1, description="Hugging Face name or absolute path of the backbone.")
    keeps_aspect: bool = Field(
        default=False, description="Keep the aspect ratio, with `image_side` as the shorter side. Otherwise square."
    )
    detail_layers: tuple[NonNegativeInt, ...] = Field(
        default=(2, 5, 8), min_length=1, description="Intermediate DINOv2 layers that supplement the last one."
    )
    detail_channels: int = Field(default=128, ge=1, description="Channels that PCA keeps of `detail_layers`.")

    adapts: bool = Field(
        default=True, description="Adapt `image_side`, `zoom` and `pyramid` to the size of the project's objects."
    )
    image_side: int = Field(default=448, ge=32, description="Side of the model's input, in pixels.")
    zoom: float = Field(default=1.0, ge=1, description="Tiles across the longer side of an image.")
    pyramid: tuple[PositiveInt, ...] = Field(
        default=(1, 2), min_length=1, max_length=16, description="Stride of each feature level, in DINOv2 patches."
    )

    width: int = Field(default=128, ge=4, multiple_of=4, description="Hidden dimension of the transformer.")
    layers: int = Field(default=3, ge=1, description="Decoder layers.")
    heads: int = Field(default=8, ge=1, description="Attention heads. Must divide `width`.")
    points: int = Field(default=4, ge=1, description="Sampling points of deformable attention, per head and level.")
    queries: int = Field(default=100, ge=1, description="Detection queries.")
    encoder_layers: int = Field(default=0, ge=0, description="Encoder layers of Deformable DETR and Anchor DETR.")
    patterns: int = Field(default=1, ge=1, description="Queries per anchor point in Anchor DETR.")
    learns_anchors: bool = Field(default=True, description="Learn Anchor DETR's points. Otherwise they form a grid.")
    atss_head: bool = Field(default=True, description="Train with Co-DETR's auxiliary ATSS head.")
    positive_queries: int = Field(default=24, ge=0, description="Co-DETR's extra training queries per auxiliary head.")
    rcnn_samples: int = Field(
        default=0, ge=0, description="Proposals per image for Co-DETR's auxiliary Faster R-CNN head. 0 disables it."
    )
    gaussian: bool = Field(default=True, description="Predict an uncertainty (sigma) for each edge of a box.")
    sigma_in_score: bool = Field(default=True, description="Lower the score of a box by its uncertainty.")
    suppresses_duplicates: bool = Field(default=True, description="Suppress overlapping detections of one object.")

    segmenter: str = Field(
        default="facebook/sam2.1-hiera-tiny", description="The SAM 2 model that refines clicked boxes. Empty for none."
    )
    segmenter_side: int = Field(default=768, ge=32, multiple_of=32, description="Side of SAM 2's input, in pixels.")

    @property
    def capabilities(self) -> Capabilities:
        return CAPABILITIES[self.network]


@dataclass(frozen=True, kw_only=True, config=_VALIDATION)
class TrainingConfig:
    """The optimizer, the teacher, augmentation and the pseudo-label filter."""

    class_loss: Literal["iou", "focal", "softmax"] = Field(default="iou", description="The classification loss.")
    batch_size: int = Field(default=8, ge=1, description="Views per training step.")
    learning_rate: float = Field(default=2e-3, gt=0, description="Peak learning rate.")
    backbone_rate: float = Field(
        default=0.0, ge=0, description="The backbone's fraction of `learning_rate`. 0 freezes it and caches features."
    )
    muon_lr_scale: float = Field(default=0.2, ge=0, description="Muon's multiple of `learning_rate`.")
    weight_decay: float = Field(default=0.05, ge=0, description="Decoupled weight decay.")
    clip_norm: float = Field(default=1.0, gt=0, description="Maximum gradient norm.")
    decays_lr: bool = Field(default=True, description="Decay the learning rate at the end of a run.")
    step_multiplier: int = Field(default=1, ge=1, description="Multiplies the training steps that a new label adds.")

    burn_in_steps: int = Field(default=300, ge=0, description="Initial steps that train only on boxed images.")
    ema_max_window: int = Field(default=2000, ge=1, description="Maximum window of the teacher's EMA, in steps.")
    target_ttl_steps: tuple[NonNegativeInt, NonNegativeInt] = Field(
        default=(100, 400), description="Minimum and maximum steps for which an image's pseudo-label is reused."
    )
    # The name is public. It is off because it lowered the default model's accuracy.
    learns_from_untouched: bool = Field(default=False, description="Also self-train on unlabelled images.")

    augments: bool = Field(default=True, description="Apply strong augmentation to the student's input.")
    feature_dropout: float = Field(default=0.2, ge=0, lt=1, description="Dropout rate of cached features.")
    boxed_views: int = Field(default=480, ge=0, description="Cached augmented views, divided among all boxed images.")
    drawn_box_sampling: int = Field(
        default=3, ge=0, description="Extra sampling weight of a clicked image for each box that a user made in it."
    )

    filter: Literal["unified", "threshold"] = Field(
        default="unified",
        description="The pseudo-label filter. With `threshold`, a label selects among detections above τ, by score.",
    )
    threshold: float = Field(default=0.5, ge=0, le=1, description="The filter's score threshold τ.")
    class_balance: float = Field(default=0.5, ge=0, le=1, description="The filter's cost weight γ.")
    ignore_threshold: float = Field(
        default=0.15, ge=0, le=1, description="Score above which an unselected detection is ignored, not background."
    )
    full_pseudo_label_weight: bool = Field(default=False, description="Weight every pseudo-label like a drawn box.")
    pseudo_box_weight: float = Field(default=0.5, ge=0, description="Weight of the box loss of a pseudo-label.")
    weights_by_expected_iou: bool = Field(
        default=True, description="Scale that weight by the box's expected IoU. Otherwise by its uncertainty and score."
    )

    click_query: bool = Field(
        default=True, description="Box a click with its own query. Otherwise it takes its matched detection's box."
    )
    click_view_rounds: int = Field(
        default=2, ge=1, description="Rounds of views over which the boxes of a clicked image are averaged."
    )
    trains_clicks_on_pseudo_labels: bool = Field(
        default=True, description="Train click queries on pseudo-labels as well as on drawn boxes."
    )
    box_prompt_start_step: int = Field(
        default=900, ge=0, description="Step from which SAM 2 is also prompted with the click query's box."
    )


@dataclass(frozen=True, kw_only=True, config=_VALIDATION)
class Recipe(TrainingConfig, ModelConfig):
    """A complete configuration. Invalid values raise `UserError`, also through `dataclasses.replace`.

    Field names are public (`--set NAME=VALUE`) and stored in checkpoints: renaming one needs a checkpoint migration.
    """

    name: str = Field(default="default", min_length=1, description="The recipe's name. Each name has one checkpoint.")

    @model_validator(mode="wrap")
    @classmethod
    def _raise_user_error(cls, values: Any, handler: ValidatorFunctionWrapHandler) -> Any:
        try:
            return handler(values)
        except ValidationError as error:
            detail = error.errors()[0]
            constraint = detail["msg"][0].lower() + detail["msg"][1:]
            raise UserError(f"invalid {detail['loc'][0]}: {constraint}, got {detail['input']!r}") from error

    def __post_init__(self) -> None:
        """Check the constraints that involve several fields."""
        if self.width % self.heads:
            raise UserError(f"invalid width: must be a multiple of heads ({self.heads}), got {self.width}")
        if self.patterns > self.queries:
            raise UserError(f"invalid patterns: must be at most queries ({self.queries}), got {self.patterns}")
        if self.target_ttl_steps[0] > self.target_ttl_steps[1]:
            raise UserError(f"invalid target_ttl_steps: must be (minimum, maximum), got {self.target_ttl_steps}")
        if self.capabilities.uses_dinov2:
            max_stride = max(self.pyramid + ATSS_STRIDES if self.atss_head else self.pyramid)
            if self.image_side < max_stride * PATCH_SIZE:
                raise UserError(
                    f"invalid image_side: must be at least {max_stride * PATCH_SIZE} for a feature level with stride"
                    f" {max_stride}, got {self.image_side}"
                )
        elif not self.backbone_rate:
            raise UserError(f"invalid backbone_rate: must be greater than 0 for network {self.network!r}, got 0")
        elif self.width > 128 and self.width % 32:  # the input projections normalize in 32 groups
            raise UserError(
                f"invalid width: above 128 it must be a multiple of 32 for network {self.network!r}, got {self.width}"
            )

    def with_sizes_of(self, other: "Recipe") -> Self:
        """Return a copy with the `image_side`, `zoom` and `pyramid` of `other`."""
        return replace(self, image_side=other.image_side, zoom=other.zoom, pyramid=other.pyramid)

    def with_overrides(self, assignments: Iterable[str]) -> Self:
        """Return a copy with all `name=value` assignments applied together, so that their order is irrelevant."""
        field_names = [field.name for field in fields(self)]
        overrides: dict[str, Any] = {}
        for assignment in assignments:
            name, _, text = assignment.partition("=")
            if name not in field_names:
                raise UserError(f"a recipe has no setting {name!r}; choose from: {', '.join(field_names)}")
            overrides[name] = text if isinstance(getattr(self, name), str) else _parse_literal(text)
        return replace(self, **overrides)


def _parse_literal(text: str) -> Any:
    """Return the value of a Python literal, or else `text` itself for validation to convert or refuse."""
    try:
        return ast.literal_eval(text)
    except (ValueError, TypeError, SyntaxError):
        return text


OMNI_DETR = Recipe(
    name="omni-detr",
    network="deformable",
    backbone="timm/resnet50.a1_in1k",
    backbone_rate=0.1,
    keeps_aspect=True,
    segmenter="",
    adapts=False,
    image_side=600,
    width=256,
    layers=6,
    encoder_layers=6,
    queries=300,
    atss_head=False,
    positive_queries=0,
    gaussian=False,
    class_loss="focal",
    suppresses_duplicates=False,
    batch_size=2,
    learning_rate=2e-4,
    weight_decay=1e-4,
    clip_norm=0.1,
    decays_lr=False,
    burn_in_steps=4000,
    step_multiplier=20,
    ema_max_window=2500,
    target_ttl_steps=(0, 0),
    learns_from_untouched=True,
    full_pseudo_label_weight=True,
    threshold=0.7,
    ignore_threshold=1.0,
    click_query=False,
    click_view_rounds=1,
)
DETR = replace(
    OMNI_DETR,
    name="detr",
    network="detr",
    backbone="facebook/detr-resnet-50",
    image_side=800,
    queries=100,
    class_loss="softmax",
    learning_rate=1e-4,
    decays_lr=True,
    burn_in_steps=300,
    step_multiplier=2,
)
_OTHER_RECIPES = [
    replace(OMNI_DETR, name="anchor-detr", network="anchor", queries=900, patterns=3, learning_rate=1e-4),
    replace(OMNI_DETR, name="co-detr", atss_head=True, positive_queries=300, rcnn_samples=512),
    Recipe(name="large", backbone_rate=0.01, batch_size=16, step_multiplier=2),
]
RECIPES = {recipe.name: recipe for recipe in [Recipe(), OMNI_DETR, DETR, *_OTHER_RECIPES]}


def get_recipe(name: str) -> Recipe:
    """Return the recipe `name`. The suffixes `+gaussian` and `+plain` turn box uncertainty on and off."""
    base_name, gaussian = parse_recipe_name(name)
    recipe = RECIPES[base_name]
    return recipe if gaussian in (None, recipe.gaussian) else replace(recipe, name=name, gaussian=bool(gaussian))
