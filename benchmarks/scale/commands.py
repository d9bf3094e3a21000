"""The time and peak memory of the commands that process a whole project."""

import shutil
from collections.abc import Iterator

from benchmarks.scale.projects import ProjectFactory, ResourceUsage, run_command
from detector.selfcheck.measurement import Measurement
from tests.helpers.postgresql import PostgreSQL

# Between the two largest projects, export must be linear in time and constant in memory, within this factor.
MAX_EXPORT_GROWTH = 1.25
COCO_EXPORT = "export COCO labels"


def _run_commands(factory: ProjectFactory, size: int) -> Iterator[tuple[str, ResourceUsage]]:
    yield from factory.build_project(size).items()
    project = factory.open_project(size).directory
    output_directory = factory.make_temporary_path()
    backup = output_directory / "backup"
    yield "status", run_command("status", project)
    yield COCO_EXPORT, run_command("export", project, output_directory / "all.json", "--labels", "all")
    yield "export CSV labels", run_command("export", project, output_directory / "all.csv")
    yield "export YOLO zip", run_command("export", project, output_directory / "yolo.zip", "--format", "yolo")
    yield "relink", run_command("relink", project, output_directory)
    yield "backup, without images", run_command("backup", project, backup, "--no-images")
    with PostgreSQL() as server:
        yield "move", run_command("move", backup, server.new_database())
    shutil.rmtree(output_directory)


def measure_commands(factory: ProjectFactory) -> Iterator[Measurement]:
    coco_exports = []
    for size in factory.sizes:
        for name, usage in _run_commands(factory, size):
            if name == COCO_EXPORT:
                coco_exports.append((size, usage))
            yield Measurement(f"{size:,}: {name}", usage.seconds, "s", note=f"{usage.peak_megabytes:.0f} MB")
    if len(coco_exports) < 2:
        return
    (small_size, small_usage), (large_size, large_usage) = coco_exports[-2:]
    time_ratio = (large_usage.seconds / large_size) / (small_usage.seconds / small_size)
    memory_ratio = large_usage.peak_megabytes / small_usage.peak_megabytes
    sizes = f"{large_size:,} against {small_size:,}"
    yield Measurement(f"Export time per image, {sizes}", time_ratio, "×", maximum=MAX_EXPORT_GROWTH)
    yield Measurement(f"Export memory, {sizes}", memory_ratio, "×", maximum=MAX_EXPORT_GROWTH)
