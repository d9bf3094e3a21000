import csv
from unittest.mock import Mock

import pytest
from PIL import Image

from app.common.progress import ignore_progress
from app.formats.importer.pipeline import ImportOptions, import_path
from app.operations.train import run_simulations
from app.simulation import runner
from app.simulation.annotator import SimulatedAnnotator
from app.simulation.config import Mixture, SimulationConfig
from detector.data.errors import UserError
from detector.evaluation import DetectionMetrics
from tests.helpers.portable import write_scenes
from tests.helpers.support import get_records, write_scene_boxes

SMALL_OVERRIDES = ["width=32", "boxed_views=4", "burn_in_steps=2", "segmenter="]
HOLDOUT_COUNT = 2


def import_scenes(store, directory, image_count):
    write_scene_boxes(directory / "boxes.json", write_scenes(directory, image_count))
    import_path(store, directory, ImportOptions())


def simulate_mixtures(store, mixture_texts, overrides, steps, output_directory):
    """Run each mixture with one seed, and return the rows of simulation.csv."""
    config = SimulationConfig("default", [*SMALL_OVERRIDES, *overrides], steps, 1, HOLDOUT_COUNT, False)
    mixtures = [Mixture.parse(text) for text in mixture_texts]
    list(run_simulations(store, mixtures, config, output_directory, ignore_progress))
    return list(csv.DictReader((output_directory / "simulation.csv").read_text().splitlines()))


def test_mixture_accepts_counts_percentages_and_rest():
    kinds = Mixture.parse("Boxes=2, points=50%, tags=rest").assign_kinds(10, lambda *_: 0)
    assert kinds == ["boxes"] * 2 + ["points"] * 5 + ["tags"] * 3


def test_mixture_minutes_include_earlier_parts():
    kinds = Mixture.parse("boxes=2,points=3m").assign_kinds(99, lambda _, kind: {"boxes": 60, "points": 20}[kind])
    assert kinds == ["boxes"] * 2 + ["points"] * 3


@pytest.mark.parametrize(
    ("text", "cause"), [("clicks=3", "is not KIND=N"), ("boxes=11", "more than the 10"), ("tags=rest", "neither")]
)
def test_invalid_mixture_raises_error_with_cause(text, cause):
    with pytest.raises(UserError, match=cause):
        Mixture.parse(text).assign_kinds(10, lambda *_: 0)


def test_simulation_writes_table_and_plot_without_changing_project(store, tmp_path):
    import_scenes(store, tmp_path / "scenes", 6)
    initial_records = get_records(store)
    mixture_texts = ["boxes=rest", "boxes=1,points=1,counts=1,unlabelled=rest"]
    boxed_row, mixed_row = simulate_mixtures(store, mixture_texts, ["image_side=112"], 8, tmp_path / "out")

    training_records = sorted(initial_records.values(), key=lambda record: record.random_key)[HOLDOUT_COUNT:]
    box_count = sum(len(record.label.marks) for record in training_records)
    assert float(boxed_row["simulated_minutes"]) == round(7 * box_count / 60, 1)
    assert float(mixed_row["simulated_minutes"]) < float(boxed_row["simulated_minutes"]) and mixed_row["label_iou"]
    assert Image.open(tmp_path / "out" / "simulation.png").width > 500
    assert get_records(store) == initial_records and not store.checkpoints.exists()


def test_queue_simulation_keeps_to_budget_and_forecasts_from_halfway_model(store, tmp_path, monkeypatch):
    def record_forecast(annotator, progress):
        gain = original_forecast_gain(annotator, progress)
        forecasts.append((annotator.spent_seconds / 60, gain))
        return gain

    forecasts = []
    original_forecast_gain = SimulatedAnnotator.forecast_gain
    monkeypatch.setattr(SimulatedAnnotator, "forecast_gain", record_forecast)
    # After four steps both models would score 0, so the forecast's baseline could not be checked.
    final_ap, halfway_ap = 50, 20
    metrics = [DetectionMetrics(ap, ap, {}, None) for ap in (final_ap, halfway_ap)]
    monkeypatch.setattr(runner, "evaluate_detections", Mock(side_effect=metrics))
    import_scenes(store, tmp_path / "scenes", 72)
    overrides = ["adapts=False", "image_side=56", "layers=1", "click_view_rounds=1"]
    (row,) = simulate_mixtures(store, ["queue=62m"], overrides, 4, tmp_path / "out")

    assert 31 < float(row["simulated_minutes"]) <= 62 and "boxes=" in row["labels"]
    ((forecast_minutes, gain),) = forecasts
    assert 0 < forecast_minutes <= 31 and gain.low < gain.value < gain.high
    assert float(row["ap"]) == final_ap
    assert [float(row[column]) for column in ("forecast_low", "forecast", "forecast_high")] == [
        round(halfway_ap + value, 1) for value in (gain.low, gain.value, gain.high)
    ]
