"""Fault injection by random kills, and the accuracy of two distributed ranks against one."""

import csv
import statistics
import subprocess
from collections.abc import Iterator

from benchmarks.scale.projects import ProjectFactory, run_command
from db import settings
from detector.selfcheck.measurement import Measurement
from tests.helpers.fault_injection import FaultInjectionRun
from tests.helpers.portable import TWO_RANKS, write_scenes
from tests.helpers.support import OMNILABEL, write_scene_boxes

KILL_COUNT = 200
FAULT_INJECTION_IMAGE_COUNT = 20_000
MIXTURE = "boxes=55"
STEP_COUNT = 600
SEED_COUNT = 2


def measure_fault_tolerance(factory: ProjectFactory) -> Iterator[Measurement]:
    run = FaultInjectionRun(factory.make_temporary_path(), 0, FAULT_INJECTION_IMAGE_COUNT)
    failures = run.run(KILL_COUNT)
    with run.store.read_transaction() as session:
        worker = settings.read_setting(session, settings.WorkerState)
    if worker.warning:
        failures.append(worker.warning)
    save_count = sum(len(annotator.acknowledged) for annotator in run.annotators)
    note = (
        f"{dict(run.kill_counts)}; {save_count:,} saves, {len(run.started_imports)} imports, "
        f"{run.export_count} complete exports, step {worker.steps} {failures[:3]}"
    )
    yield Measurement(f"Failures in {KILL_COUNT} kills", len(failures), "", maximum=0, note=note)


def compare_rank_counts(factory: ProjectFactory) -> Iterator[Measurement]:
    project = factory.project_root / "ranks"
    output_directory = factory.make_temporary_path()
    if dataset := factory.dataset:
        for split in ("train", "val"):
            run_command("import", project, dataset / f"{split}.json", "--images", dataset / "images", "--split", split)
    else:
        scene_directory = output_directory / "scenes"
        write_scene_boxes(scene_directory / "boxes.json", write_scenes(scene_directory, 120))
        run_command("import", project, scene_directory)

    def simulate_mixture(launcher: list[str]) -> tuple[list[float], str]:
        """Return the mAP of each seed, and the command's output."""
        options = ["--steps", str(STEP_COUNT), "--seeds", str(SEED_COUNT), "--holdout", "0" if dataset else "60"]
        command = [*launcher, OMNILABEL, "simulate", project, MIXTURE, *options, "--out", output_directory]
        output = subprocess.check_output(command, text=True)
        with open(output_directory / "simulation.csv") as table:
            return [float(row["ap"]) for row in csv.DictReader(table)], output

    one_rank_aps, _ = simulate_mixture([])
    two_rank_aps, output = simulate_mixture(TWO_RANKS)
    yield Measurement("Two ranks: weights differ", int("identical weights" not in output), "", maximum=0)
    difference = abs(statistics.mean(one_rank_aps) - statistics.mean(two_rank_aps))
    yield Measurement("Two ranks against one", difference, "mAP", maximum=1, note=f"{two_rank_aps} and {one_rank_aps}")
