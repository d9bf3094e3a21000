"""The interface that every detector implements, and its input and output types."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from detector.box_ops import box_xyxy_to_cxcywh, contains_points
from detector.recipe import Recipe

NO_CLASS = -1
DISABLED_LOGIT = -30


@dataclass
class ClickQueries:
    points: Tensor  # [B, K, 2] in [0, 1]
    classes: Tensor  # [B, K]; NO_CLASS for a click without a class

    @classmethod
    def create_placeholder(cls, batch_size: int, device: torch.device) -> "ClickQueries":
        """Return one dummy click per image, for callers that need only detections. It keeps tensors non-empty."""
        points = torch.zeros(batch_size, 1, 2, device=device)
        return cls(points, torch.zeros(batch_size, 1, dtype=torch.long, device=device))


@dataclass
class Predictions:
    logits: Tensor  # [..., classes]
    boxes_xyxy: Tensor  # [..., 4], normalized to the view
    sigmas: Tensor | None = None  # [..., 4]: the standard deviation of each edge, in units of half the box size

    def __getitem__(self, index: Any) -> "Predictions":
        sigmas = None if self.sigmas is None else self.sigmas[index]
        return Predictions(self.logits[index], self.boxes_xyxy[index], sigmas)

    @property
    def edge_sigmas(self) -> Tensor:
        """`sigmas`, or zeros if the model predicts no uncertainty."""
        return torch.zeros_like(self.boxes_xyxy) if self.sigmas is None else self.sigmas

    @property
    def certainty(self) -> Tensor:
        """One minus the mean sigma of each box, with shape [..., 1]."""
        return 1 - self.edge_sigmas.mean(-1, True)


@dataclass
class DetectorOutput:
    heads: list[Predictions]  # each [B, cells, ...]: the dense head and, in training, the ATSS head
    detections: Predictions  # [layers, B, Q, ...]
    positives: Predictions  # [layers, B, P, ...]: Co-DETR's positive queries
    clicks: Predictions  # [layers, B, K, ...]
    levels: list[Tensor]  # each [B, h, w, width], finest first: the feature maps that the decoder attends to
    states: Tensor  # [B, Q, width]: the hidden states of the detection queries after the last layer

    @classmethod
    def from_detections(
        cls, detections: Predictions, clicks: ClickQueries, levels: list[Tensor], states: Tensor
    ) -> "DetectorOutput":
        """Build the output of a model without click queries.

        Each click takes the detection with the best sum of class probability, proximity and containment.
        """
        last_layer = detections[-1]
        points = clicks.points[:, :, None]
        probabilities = last_layer.logits.detach().sigmoid()
        # Row 0 serves clicks without a class.
        class_scores = torch.cat([probabilities.amax(-1, True), probabilities], -1).mT
        distances = (box_xyxy_to_cxcywh(last_layer.boxes_xyxy)[:, None, :, :2] - points).norm(dim=-1)
        is_inside = contains_points(last_layer.boxes_xyxy[:, None], points)
        query_indices = (gather_rows(class_scores, clicks.classes + 1) - distances + 2 * is_inside).argmax(-1)
        batch_indices = torch.arange(len(query_indices), device=query_indices.device)[:, None]
        click_predictions = last_layer[batch_indices, query_indices]
        return cls([], detections, detections[:, :, :0], click_predictions[None], levels, states)


def gather_rows(table: Tensor, indices: Tensor) -> Tensor:
    """Select rows `indices` [B, K] of `table` [B, N, D]. Return [B, K, D]."""
    return table.gather(1, indices[..., None].expand(-1, -1, table.shape[-1]))


class ClassHead(nn.Linear):
    """A linear layer with one output per project class. Its rows are remapped or disabled when classes change."""


class ClickClassEmbedding(nn.Embedding):
    """An embedding in which row 0 is NO_CLASS and row i + 1 is class index i."""


class Detector(nn.Module):
    """Base class of the detectors. Per-class parameters must be in a `ClassHead` or a `ClickClassEmbedding`.

    Checkpoints store weights by attribute name and optimizer state by position, so renaming or reordering the
    attributes of any module needs a checkpoint migration.
    """

    def __init__(self, recipe: Recipe, class_count: int) -> None:
        super().__init__()
        self.recipe = recipe
        self.class_count = class_count

    def forward(
        self, features: Tensor, clicks: ClickQueries, query_count: int, positive_cells: Tensor | None = None
    ) -> DetectorOutput:
        """Predict from `features` [B, H, W, C]: cached features, or uint8 pixels if the recipe trains its backbone."""
        raise NotImplementedError

    def get_muon_parameters(self) -> list[nn.Parameter]:
        """Return the parameters that Muon trains. AdamW trains the others."""
        return []

    def get_reduced_lr_parameters(self) -> list[nn.Parameter]:
        """Return the parameters whose learning rate is multiplied by `recipe.backbone_rate`."""
        return []

    def set_class_names(self, names: Mapping[int, str]) -> None:
        """Receive the name of each class id. A pretrained model matches them to the classes that it knows."""

    @torch.no_grad()
    def load_weights(self, state_dict: dict[str, Tensor]) -> None:
        """Load the weights of a model with the same or fewer classes. New classes keep their initial rows."""
        for name, tensor in self.state_dict().items():
            destination = tensor[: len(state_dict[name])] if tensor.ndim else tensor
            destination.copy_(state_dict[name])

    @torch.no_grad()
    def load_transfer_weights(self, state_dict: dict[str, Tensor], class_pairs: Sequence[tuple[int, int]]) -> None:
        """Load another project's weights. `class_pairs` holds 0-based class indices (in this model, in the source)."""
        embedding_pairs = [(target + 1, source + 1) for target, source in [(NO_CLASS, NO_CLASS), *class_pairs]]
        for name, tensor in self.state_dict().items():
            module = self.get_submodule(name.rpartition(".")[0])
            if isinstance(module, ClassHead | ClickClassEmbedding):
                for target_row, source_row in class_pairs if isinstance(module, ClassHead) else embedding_pairs:
                    tensor[target_row] = state_dict[name][source_row]
            else:
                tensor.copy_(state_dict[name])

    @torch.no_grad()
    def disable_classes(self, class_indices: list[int]) -> None:
        """Stop detecting the classes with these 0-based indices."""
        for module in self.modules():
            if isinstance(module, ClassHead):
                module.weight[class_indices] = 0
                module.bias[class_indices] = DISABLED_LOGIT
