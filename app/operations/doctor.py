"""The checks of `omnilabel doctor`, and the download of weights for an offline machine."""

import shutil
from collections.abc import Callable
from pathlib import Path

import torch

from detector import kernel
from detector.data.files import atomic_write
from detector.device import describe_device, get_compute_dtype, select_device
from detector.features.pretrained import WEIGHT_FILES, WEIGHTS_VARIABLE, fetch_weights, find_local_weights
from detector.kernel import build, check
from detector.recipe import Recipe


def run_checks(print_line: Callable[[str], None]) -> bool:
    """Return False if the kernel's results are wrong. Slow fallbacks and missing weights are reported, but pass."""
    device = select_device()
    dtype_name = _format_dtype(get_compute_dtype(device))
    print_line(f"Device:  {describe_device(device)} in {dtype_name}, with torch {torch.__version__}")
    if device.type == "cpu" and shutil.which("nvidia-smi"):
        requirement = f"a driver for CUDA {torch.version.cuda}" if torch.version.cuda else "a CUDA build of torch"
        print_line(f"         An NVIDIA driver is installed, but torch finds no GPU. It needs {requirement}.")

    print_line(f"Kernel:  {kernel.load_kernel(device.type).description}")
    errors = check.measure_max_errors(device)
    is_correct = all(errors[dtype] <= tolerance for dtype, tolerance in check.TOLERANCE.items())
    error_summary = ", ".join(f"{_format_dtype(dtype)} {error:.0e}" for dtype, error in errors.items())
    outcome = "agrees" if is_correct else "DISAGREES"
    print_line(f"Check:   {outcome} with the float64 reference (largest errors: {error_summary})")
    if not is_correct:
        print_line(f"         Delete {build.get_cache_directory()} and retry; if it still fails, please report it.")

    for model_name in _list_default_models():
        if directory := find_local_weights(model_name):
            print_line(f"Weights: {model_name} is in {directory}")
        else:
            print_line(
                f"Weights: {model_name} is not on this machine yet."
                " Training downloads it from huggingface.co, as does `omnilabel weights`."
            )
    return is_correct


def save_weights(output_directory: Path) -> str:
    """Copy the default recipe's pretrained weights to `output_directory`. Return a line on how to use them."""
    for model_name in _list_default_models():
        source_directory = fetch_weights(model_name)
        for file_name in WEIGHT_FILES:
            with atomic_write(output_directory / model_name / file_name) as temporary_path:
                shutil.copyfile(source_directory / file_name, temporary_path)
    return f"With {WEIGHTS_VARIABLE}={output_directory}, nothing is downloaded."


def _list_default_models() -> list[str]:
    recipe = Recipe()
    return [recipe.backbone, recipe.segmenter]


def _format_dtype(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")
