"""Downloading and loading pretrained Hugging Face models, and normalizing their input."""

import atexit
import gc
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from huggingface_hub import snapshot_download, try_to_load_from_cache
from PIL import Image
from torch import Tensor

from detector.attention_ops import full_attention
from detector.data.errors import UserError
from detector.device import get_compute_dtype

WEIGHTS_VARIABLE = "OMNILABEL_WEIGHTS"
WEIGHT_FILES = ["config.json", "model.safetensors"]
PIXEL_MEAN = (0.485, 0.456, 0.406)
PIXEL_STD = (0.229, 0.224, 0.225)

atexit.register(gc.unfreeze)  # Triton reports objects that `load_pretrained` froze as leaks at exit


def find_local_weights(name: str) -> Path | None:
    """Return the directory that holds the model `name`, or None if it must be downloaded."""
    if Path(name).is_absolute():
        return Path(name)
    if weights_root := os.environ.get(WEIGHTS_VARIABLE):
        for directory in (Path(weights_root, name), Path(weights_root, Path(name).name)):
            if all((directory / file_name).exists() for file_name in WEIGHT_FILES):
                return directory
    cached_paths = [try_to_load_from_cache(name, file_name) for file_name in WEIGHT_FILES]
    return Path(str(cached_paths[0])).parent if all(isinstance(path, str) for path in cached_paths) else None


def fetch_weights(name: str) -> Path:
    """Return the directory that holds the model `name`, downloading it if necessary."""
    try:
        return find_local_weights(name) or Path(snapshot_download(name, allow_patterns=WEIGHT_FILES))
    except Exception as error:  # huggingface_hub raises several unrelated types for a connection failure
        raise UserError(
            f"could not download {name} from huggingface.co ({type(error).__name__});"
            f" check the connection, or set {WEIGHTS_VARIABLE} to a directory that has it"
        ) from error


def _attention_forward(
    _module: object, query: Tensor, key: Tensor, value: Tensor, *_args: object, **_kwargs: object
) -> tuple[Tensor, None]:
    """Adapt `full_attention` to the `AttentionInterface` of transformers."""
    return full_attention(query, key, value).transpose(1, 2).contiguous(), None


def load_pretrained(
    class_name: str, name: str, device: torch.device, dtype: torch.dtype | None = None, attention: str = "omnilabel"
) -> Any:
    """Load the model `name` as `transformers.<class_name>`. `dtype` defaults to the compute dtype of `device`."""
    import transformers  # the import takes seconds, and is unnecessary while all features are cached

    transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    transformers.logging.set_verbosity_error()  # type: ignore[no-untyped-call]
    transformers.AttentionInterface.register("omnilabel", _attention_forward)
    with torch.random.fork_rng(devices=[]):  # a seeded run must not depend on when a model is loaded
        model = getattr(transformers, class_name).from_pretrained(fetch_weights(name), attn_implementation=attention)
    gc.freeze()  # otherwise every full collection spends 0.1 s traversing the objects of transformers
    return model.to(device, dtype or get_compute_dtype(device))


def normalize_pixels(pixels: Tensor) -> Tensor:
    """Convert `pixels` [images, H, W, 3] in [0, 255] to ImageNet-normalized [images, 3, H, W]."""
    pixels = pixels / 255
    return ((pixels - pixels.new_tensor(PIXEL_MEAN)) / pixels.new_tensor(PIXEL_STD)).permute(0, 3, 1, 2)


def to_input_tensor(images: Sequence[Image.Image], device: torch.device) -> Tensor:
    """Stack and normalize equally sized `images`, in the compute dtype of `device`."""
    pixels = torch.from_numpy(np.stack([np.asarray(image) for image in images])).to(device)
    return normalize_pixels(pixels).to(get_compute_dtype(device))
