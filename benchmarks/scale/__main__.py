"""Measure a project at scale and under failures. All parts together take about an hour."""

import argparse
import sys
import tempfile
from pathlib import Path

from benchmarks.scale import browser, commands, concurrency, processes, routes
from benchmarks.scale.projects import ProjectFactory
from detector.selfcheck.measurement import print_report

PARTS = {
    "commands": commands.measure_commands,
    "routes": routes.measure_routes,
    "pages": browser.measure_page_loads,
    "frames": browser.measure_frame_rate,
    "saving": concurrency.measure_concurrent_saves,
    "start": concurrency.measure_time_to_first_model,
    "kills": processes.measure_fault_tolerance,
    "ranks": processes.compare_rank_counts,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS), help="the parts to run")
    parser.add_argument("--sizes", type=int, nargs="+", default=[2_000, 20_000, 200_000], help="images per project")
    parser.add_argument("--dataset", type=Path, help="for `ranks`: a directory with images/, train.json and val.json")
    parser.add_argument("--projects", type=Path, help="a directory that keeps the generated projects between runs")
    options = parser.parse_args()
    measurements = []
    with tempfile.TemporaryDirectory() as directory:
        project_root = (options.projects or Path(directory)).resolve()
        factory = ProjectFactory(project_root, Path(directory), options.sizes, options.dataset)
        for part in options.only:
            for measurement in PARTS[part](factory):
                print(measurement, file=sys.stderr, flush=True)
                measurements.append(measurement)
    return print_report(measurements)


if __name__ == "__main__":
    sys.exit(main())
