"""The directories in which Ultralytics and YOLOv5 save a run. Their images are plots, or have boxes drawn on them."""

import re
from collections import defaultdict
from pathlib import Path

from app.formats.base.reader import SourceDataset
from app.formats.readers.yolo_config import has_config_name

RUN_PATTERN = re.compile(
    r".*/runs/((detect|segment|pose|obb|classify)(/[^/]+)?|(train|val|test|predict|track)(-seg|-cls)?/exp\d*"
    r"|(predict|track)\d*)(?=/|$)"
)
RUN_CONFIG_NAMES = ("args.yaml", "opt.yaml")


def is_run_label(path: Path) -> bool:
    return path.suffix == ".txt" and path.parent.name == "labels"


def separate_run_paths(dataset: SourceDataset) -> None:
    """Move the files of runs from `dataset.paths` to `dataset.run_paths`."""
    config_directories = {path.parent for path in dataset.paths if path.name in RUN_CONFIG_NAMES}
    # A training run can be saved under any name.
    training_directories = {
        path.parent for path in dataset.paths if path.name == "results.csv" and path.parent in config_directories
    }
    prefixes = tuple(f"{directory}/" for directory in training_directories - {dataset.root})
    run_paths = defaultdict(list)
    other_paths = []
    for path in dataset.paths:
        text = str(path)
        match = RUN_PATTERN.match(text.rpartition("/")[0]) if "/runs/" in text else None
        if (match or text.startswith(prefixes)) and not has_config_name(path):
            run_paths[Path(match[0] if match else next(filter(text.startswith, prefixes)))].append(path)
        else:
            other_paths.append(path)
    dataset.paths, dataset.run_paths = other_paths, dict(run_paths)
