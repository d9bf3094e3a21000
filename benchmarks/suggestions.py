"""The clicks that suggestions save a simulated annotator on a new project's first images. A removal is one click."""

import argparse
import random
import statistics
import sys
import tempfile
import time
import uuid
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from app.inference.probe_features import ProbeFeatures
from app.inference.probe_service import ProbeService
from app.planning.suggestions import ProbeResult, Suggestion, suggest_objects
from db.catalog import classes, images
from db.labelling import labels
from db.store import Store
from detector.data.labels import Evidence, Example, LabelKind, Mark, Origin
from detector.data.matching import match_marks
from detector.data.weak_labels import simulate_weak_label
from detector.device import disable_malloc_trim, select_device
from detector.inference.click_predictor import ClickPredictor
from detector.selfcheck.dataset_accuracy import read_split
from detector.selfcheck.measurement import Measurement, print_report

# Targets by dataset directory name. On any other dataset, suggestions may add at most 5% to the clicks.
MIN_SAVED_PERCENT = {"pears": 40, "bccd": 40}
MAX_CLICKS_PERCENT = 105
POLL_SECONDS = 0.02


def simulate_label(truth: Evidence, suggestions: Sequence[Suggestion], rng: random.Random) -> tuple[Evidence, int]:
    """Keep one suggestion inside each object's box, remove the others and click the missed objects.

    Return the label and the number of clicks. The key that removes all suggestions is never used.
    """
    suggested_marks = [Mark(suggestion.at, suggestion.class_id, Origin.SUGGESTED) for suggestion in suggestions]
    suggestion_indices = {box_index: index for index, box_index in match_marks(suggested_marks, truth.marks)}
    marks = tuple(
        suggested_marks[suggestion_indices[box_index]] if box_index in suggestion_indices else click
        for box_index, click in enumerate(simulate_weak_label(truth, LabelKind.POINTS, rng).marks)
    )
    return Evidence(marks), len(suggestions) + len(marks) - 2 * len(suggestion_indices)


def count_clicks(store: Store, examples: Sequence[Example], service: ProbeService, rng: random.Random) -> int:
    """Label `examples` in order in the empty project `store`, and return the number of clicks."""
    class_ids = examples[0].covered or frozenset()
    files = [
        images.ImageFile(example.path.name, str(example.path), example.digest, example.width, example.height)
        for example in examples
    ]
    with store.write_transaction() as session:
        classes.declare_classes(session, [f"class {class_id}" for class_id in sorted(class_ids)])
        image_ids = images.add_images(session, files)

    def poll_probe(example: Example) -> ProbeResult:
        response = service.poll_detections(example, None)
        if response.error:
            raise RuntimeError(response.error)
        return ProbeResult(None if response.is_pending else response.detections, response.is_pending)

    total_clicks = 0
    for image_id, example in zip(image_ids, examples, strict=True):
        while (result := suggest_objects(store, image_id, poll_probe)).is_pending:
            time.sleep(POLL_SECONDS)
        label, click_count = simulate_label(example.evidence, result.suggestions, rng)
        total_clicks += click_count
        with store.write_transaction() as session:
            labels.submit_label(
                session, image_id, labels.Edit(uuid.uuid4().hex, None, label, 0), class_ids, "simulated"
            )
    return total_clicks


def measure_saved_percent(all_examples: Sequence[Example], image_count: int, seed: int) -> float:
    rng = random.Random(seed)
    examples = rng.sample(all_examples, min(image_count, len(all_examples)))
    with (
        tempfile.TemporaryDirectory() as directory,
        ThreadPoolExecutor(1) as backbone_executor,
        ThreadPoolExecutor(1) as probe_executor,
    ):
        store = Store(Path(directory), create=True)
        device = select_device()
        features = ProbeFeatures(
            device, store.cache, backbone_executor, ClickPredictor(device, store.cache), lambda _: None
        )
        click_count = count_clicks(store, examples, ProbeService(store, features, probe_executor), rng)
    return 100 * (1 - click_count / sum(len(example.evidence.marks) for example in examples))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", type=Path, nargs="+", help="directories with images/ and SPLIT.json")
    parser.add_argument("--split", default="train", help="the COCO file from which each seed samples its images")
    parser.add_argument("--images", type=int, default=20, help="images per seed")
    parser.add_argument("--seeds", type=int, nargs="+", default=[101, 102, 103, 104])
    options = parser.parse_args()
    disable_malloc_trim()

    measurements = []
    for dataset in options.datasets:
        examples = read_split(dataset.resolve(), options.split)
        percentages = [measure_saved_percent(examples, options.images, seed) for seed in options.seeds]
        mean_percent = statistics.mean(percentages)
        note = "saved by seed: " + ", ".join(f"{percent:.0f}%" for percent in percentages)
        if target := MIN_SAVED_PERCENT.get(dataset.name):
            measurement = Measurement(f"{dataset.name}: simulated clicks saved", mean_percent, "%", target, note=note)
        else:
            name = f"{dataset.name}: simulated clicks, of those without"
            measurement = Measurement(name, 100 - mean_percent, "%", maximum=MAX_CLICKS_PERCENT, note=note)
        measurements.append(measurement)
    return print_report(measurements)


if __name__ == "__main__":
    sys.exit(main())
