"""The pretrained DETR of transformers. Classes that it knows use its outputs, and other classes get new outputs."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from detector.box_ops import box_cxcywh_to_xyxy
from detector.features.pretrained import load_pretrained, normalize_pixels
from detector.model.base import DISABLED_LOGIT, ClickQueries, Detector, DetectorOutput, Predictions
from detector.model.layers import SIGMA_PRIOR, build_class_head, build_mlp
from detector.recipe import Recipe

NEW_CLASS = -1
BACKBONE_STRIDE = 32


class Detr(Detector):
    pretrained_indices: Tensor  # [classes]: the pretrained model's output index for each class, or NEW_CLASS

    def __init__(self, recipe: Recipe, class_count: int) -> None:
        super().__init__(recipe, class_count)
        self.pretrained = load_pretrained(
            "DetrForObjectDetection", recipe.backbone, torch.device("cpu"), torch.float32, "sdpa"
        )
        self.class_embed = build_class_head(recipe.width, class_count)
        self.sigma_embed = build_mlp(recipe.width, recipe.width, 4, zero_init=True) if recipe.gaussian else None
        self.register_buffer("pretrained_indices", torch.full((class_count,), NEW_CLASS))

    def get_reduced_lr_parameters(self) -> list[nn.Parameter]:
        return list(self.pretrained.model.backbone.parameters())

    def set_class_names(self, names: Mapping[int, str]) -> None:
        """Match classes to pretrained outputs by name. A matched class keeps its output when it is renamed."""
        indices_by_name = {name.casefold(): index for index, name in self.pretrained.config.id2label.items()}
        for class_index in range(self.class_count):
            class_id = class_index + 1
            output_index = indices_by_name.get(names.get(class_id, "").casefold(), NEW_CLASS)
            is_unmatched = self.pretrained_indices[class_index] == NEW_CLASS
            if class_id not in names or (is_unmatched and output_index not in self.pretrained_indices):
                self.pretrained_indices[class_index] = output_index

    def load_transfer_weights(self, state_dict: dict[str, Tensor], class_pairs: Sequence[tuple[int, int]]) -> None:
        super().load_transfer_weights({**state_dict, "pretrained_indices": self.pretrained_indices}, class_pairs)

    def _compute_logits(self, hidden_states: Tensor) -> Tensor:
        """Return logits whose sigmoids equal the softmax probabilities. Unmatched outputs count as no object."""
        is_new = self.pretrained_indices == NEW_CLASS
        pretrained_logits = self.pretrained.class_labels_classifier(hidden_states).float()
        new_logits = self.class_embed(hidden_states).float().masked_fill(~is_new, DISABLED_LOGIT)
        new_indices = pretrained_logits.shape[-1] + torch.arange(self.class_count, device=hidden_states.device)
        output_indices = torch.where(is_new, new_indices, self.pretrained_indices)
        all_logits = torch.cat([pretrained_logits, new_logits], -1)
        log_probabilities = all_logits.log_softmax(-1)[..., output_indices].clamp(max=-1e-6)
        return log_probabilities - (-log_probabilities.expm1()).log()

    def forward(
        self, features: Tensor, clicks: ClickQueries, query_count: int, positive_cells: Tensor | None = None
    ) -> DetectorOutput:
        # Boxes come directly from a sigmoid, which bfloat16 would round to 1/256 of the image. So the heads always
        # run in float32, and the transformer uses autocast only in training.
        device_type = features.device.type
        model = self.pretrained.model
        with torch.autocast(device_type, enabled=torch.is_autocast_enabled(device_type) and torch.is_grad_enabled()):
            output = model(normalize_pixels(features), output_hidden_states=True)
        with torch.autocast(device_type, enabled=False):
            earlier_states = [model.decoder.layernorm(state.float()) for state in output.decoder_hidden_states[1:-1]]
            layer_states = torch.stack([*earlier_states, output.last_hidden_state.float()])
            sigmas = (self.sigma_embed(layer_states) + SIGMA_PRIOR).sigmoid() if self.sigma_embed else None
            boxes_xyxy = box_cxcywh_to_xyxy(self.pretrained.bbox_predictor(layer_states).sigmoid())
            detections = Predictions(self._compute_logits(layer_states), boxes_xyxy, sigmas)
        memory_height = (features.shape[1] + BACKBONE_STRIDE - 1) // BACKBONE_STRIDE
        memory = output.encoder_last_hidden_state.unflatten(1, (memory_height, -1))
        return DetectorOutput.from_detections(detections, clicks, [memory], layer_states[-1])
