"""Check the attention kernel and a short training run, on the GPU if there is one and otherwise on the CPU."""

import argparse
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import torch

from detector.device import describe_device, disable_malloc_trim, select_device
from detector.kernel import check, load_kernel
from detector.recipe import get_recipe
from detector.selfcheck.dataset_accuracy import measure_accuracy
from detector.selfcheck.kernel_speed import measure_kernel
from detector.selfcheck.measurement import Measurement, print_report
from detector.selfcheck.short_training import measure_training


def main() -> int:
    parser = argparse.ArgumentParser("python -m detector.selfcheck", description=__doc__)
    parser.add_argument("--only", choices=["kernel", "training"], help="run only this check")
    parser.add_argument("--seconds", type=float, default=60, help="training time")
    parser.add_argument("--weights", type=Path, help="a directory with the backbone, for offline use")
    parser.add_argument("--dataset", type=Path, help="only train, on images/, train.json and val.json in it")
    parser.add_argument("--boxed", type=int, help="number of --dataset images with boxes; the others get clicks")
    parser.add_argument("--recipe", default="default")
    parser.add_argument("--set", action="append", default=[], metavar="NAME=VALUE", help="override a recipe setting")
    parser.add_argument("--seed", type=int, default=0, help="seed of the split, clicks and training on --dataset")
    options = parser.parse_args()

    disable_malloc_trim()
    device = select_device()
    kernel = load_kernel(device.type)
    print(f"On {describe_device(device)} with torch {torch.__version__}. Attention: {kernel.description}.", flush=True)
    measurements = [Measurement("The native kernel is in use", kernel.is_native, "", minimum=1)]
    recipe = get_recipe(options.recipe).with_overrides(options.set)
    if options.weights:
        recipe = replace(recipe, backbone=str(options.weights.resolve()))
    if options.only != "training" and not options.dataset:
        for dtype, error in check.measure_max_errors(device).items():
            tolerance = check.TOLERANCE[dtype]
            measurements.append(Measurement(f"Error against float64, {dtype}", error, "", maximum=tolerance))
        measurements += measure_kernel(device)
    with tempfile.TemporaryDirectory() as directory:
        if options.dataset:
            measurements += measure_accuracy(
                device, recipe, options.dataset, options.boxed, options.seconds, options.seed, Path(directory)
            )
        elif options.only != "kernel":
            measurements += measure_training(device, recipe, options.seconds, Path(directory))
    return print_report(measurements)


if __name__ == "__main__":
    sys.exit(main())
