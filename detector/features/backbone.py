"""Feature extraction with DINOv2, with the intermediate layers reduced by PCA to keep the cache small."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from detector.capabilities import PATCH_SIZE
from detector.features.pretrained import load_pretrained, to_input_tensor
from detector.recipe import Recipe

# Added to the variances before whitening, so that a nearly blank sample does not amplify noise in later images.
VARIANCE_FLOOR = 0.05


def _extract_layer_features(model: Any, pixels: Tensor, recipe: Recipe) -> tuple[Tensor, Tensor]:
    """Return the normalized feature maps of the last layer and of the concatenated `recipe.detail_layers`."""
    output = model(pixels, output_hidden_states=True)

    def to_feature_map(tokens: Tensor) -> Tensor:
        patch_tokens = F.layer_norm(tokens[:, 1:].float(), tokens.shape[-1:])
        return patch_tokens.unflatten(1, (recipe.image_side // PATCH_SIZE, -1))

    detail_maps = [to_feature_map(output.hidden_states[layer]) for layer in recipe.detail_layers]
    return to_feature_map(output.last_hidden_state), torch.cat(detail_maps, -1)


def extract_features(model: Any, pixels: Tensor, recipe: Recipe, projection: Tensor) -> Tensor:
    """Return [images, H, W, channels]: the last layer's features, followed by the projected detail features."""
    semantic_features, detail_features = _extract_layer_features(model, pixels, recipe)
    return torch.cat([semantic_features, detail_features @ projection[:-1] + projection[-1]], -1)


class Backbone:
    """Frozen DINOv2. The last layer (semantics) keeps all channels, and earlier layers (edges) are reduced by PCA.

    Their statistics vary little between images, so a projection fitted on the first few images serves all others.
    """

    def __init__(self, name: str, device: torch.device) -> None:
        self.device = device
        self.model = load_pretrained("Dinov2Model", name, device)

    @torch.no_grad()
    def fit_projection(self, images: Sequence[Image.Image], recipe: Recipe) -> Tensor:
        """Return a PCA whitening matrix [input channels + 1, `recipe.detail_channels`]. Its last row is the bias."""
        inputs = (to_input_tensor([image], self.device) for image in images)
        detail_maps = (_extract_layer_features(self.model, pixels, recipe)[1] for pixels in inputs)
        samples = torch.cat([detail_map.flatten(0, 2).cpu() for detail_map in detail_maps])
        variances, components = torch.linalg.eigh(samples.T.cov().double())
        largest = slice(-recipe.detail_channels, None)
        weight = (components[:, largest] / (variances[largest] + VARIANCE_FLOOR).sqrt()).float()
        return torch.cat([weight, -(samples.mean(0) @ weight)[None]])

    @torch.no_grad()
    def embed_image(self, image: Image.Image) -> Tensor:
        """Return the mean of the last layer's tokens, as a global embedding of `image`."""
        return self.model(to_input_tensor([image], self.device)).last_hidden_state[0].float().mean(0).cpu()

    @torch.no_grad()
    def __call__(self, images: Sequence[Image.Image], recipe: Recipe, projection: Tensor) -> Tensor:
        """Return the features of `images` in the cache's format: bfloat16, on the CPU."""
        pixels = to_input_tensor(images, self.device)
        return extract_features(self.model, pixels, recipe, projection.to(self.device)).bfloat16().cpu()


load_backbone = lru_cache(maxsize=1)(Backbone)
