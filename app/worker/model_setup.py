"""The slow set-up that needs no labels: weight downloads, the attention kernel, and the backbone."""

import torch

from app.worker.status import StatusReporter
from db.settings import Phase
from detector import kernel
from detector.data.errors import UserError
from detector.device import describe_device
from detector.features.backbone import load_backbone
from detector.features.pretrained import fetch_weights, find_local_weights
from detector.recipe import Recipe
from detector.training.distributed import DistributedContext


def download_weights(recipe: Recipe, status: StatusReporter) -> bool:
    """Download the missing pretrained weights, and return whether the segmenter is available.

    A failed download raises UserError for the backbone, but only sets a warning for the segmenter.
    """
    _download_if_missing(recipe.backbone, status)
    try:
        _download_if_missing(recipe.segmenter, status)
    except UserError as error:
        status.set_warning(f"Clicks are boxed without SAM 2: {error}.")
        return False
    return bool(recipe.segmenter)


def _download_if_missing(model_name: str, status: StatusReporter) -> None:
    if model_name and not find_local_weights(model_name):
        status.set_phase(Phase.STARTING, f"Downloading the weights of {model_name}.")
        fetch_weights(model_name)


def load_kernel_and_backbone(
    recipe: Recipe, device: torch.device, distributed: DistributedContext | None, status: StatusReporter
) -> None:
    if not kernel.is_built(device.type):
        status.set_phase(Phase.STARTING, "Compiling the attention kernel for this machine, once.")
    ranks = f" in each of {distributed.world_size} ranks" if distributed else ""
    status.update_status(device=describe_device(device) + ranks, kernel=kernel.load_kernel(device.type).description)
    status.set_phase(Phase.STARTING, "Loading the model.")
    if not recipe.backbone_rate:  # a fine-tuned backbone is loaded with its detector
        load_backbone(recipe.backbone, device)
