"""The options and projects that the benchmarks with a simulated annotator share."""

import argparse
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from app.formats.importer.pipeline import ImportOptions, import_path
from app.simulation.annotator import SimulatedAnnotator
from app.simulation.config import SimulationConfig
from app.simulation.runner import Simulator
from db.enums import Split
from db.store import Store
from detector.recipe import Recipe

PROGRESS_INTERVAL_SECONDS = 60


def create_parser(description: str | None, plans: Sequence[str], seeds: Sequence[int]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("datasets", type=Path, nargs="+", help="directories with images/, train.json and val.json")
    parser.add_argument("--plans", nargs="+", choices=plans, default=plans, help="the ways of labelling to simulate")
    parser.add_argument("--seeds", type=int, nargs="+", default=seeds, help="one run for each")
    parser.add_argument("--steps", type=int, default=600, help="training steps per model")
    parser.add_argument("--images", type=int, help="use this many training images, the same for every seed")
    parser.add_argument("--set", action="append", default=[], metavar="NAME=VALUE", help="override a recipe setting")
    parser.add_argument("--projects", type=Path, help="a directory that keeps the projects and their feature caches")
    return parser


def iterate_simulators(options: argparse.Namespace) -> Iterator[tuple[str, Simulator]]:
    """Yield the name of each dataset, and a simulator on a project that holds it."""
    config = SimulationConfig("default", options.set, options.steps, len(options.seeds), 0, False, options.images)
    for dataset in options.datasets:
        with tempfile.TemporaryDirectory() as temporary_directory:
            store = Store((options.projects or Path(temporary_directory)) / dataset.name, create=True)
            for split in (Split.TRAIN, Split.VAL):
                import_path(store, dataset / f"{split}.json", ImportOptions(dataset / "images", split, True))
            yield dataset.name, Simulator(store, Recipe().with_overrides(options.set), config)


class ProgressPrinter:
    """Prints at most one line per PROGRESS_INTERVAL_SECONDS."""

    def __init__(self, run_name: str) -> None:
        self._run_name = run_name
        self._last_time = time.monotonic()

    def __call__(self, description: str, completed: int, total: int) -> None:
        self._print_if_due(f"{description}: {completed} of {total}")

    def report_annotator(self, annotator: SimulatedAnnotator) -> None:
        self._print_if_due(f"{annotator.spent_seconds / 60:.1f} simulated minutes; {describe_computation(annotator)}")

    def _print_if_due(self, text: str) -> None:
        if time.monotonic() >= self._last_time + PROGRESS_INTERVAL_SECONDS:
            self._last_time = time.monotonic()
            print(f"  ({self._run_name}: {text})", flush=True)


def describe_computation(annotator: SimulatedAnnotator) -> str:
    worker = annotator.worker
    durations = (f"{activity} {seconds:.0f} s" for activity, seconds in worker.seconds_by_activity.items())
    return f"{worker.steps} steps; {', '.join(durations)}"
