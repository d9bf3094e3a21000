"""Generated projects with 1,000 classes and 11 marks per labelled image: 45% boxed, 45% clicked, 10% unlabelled."""

import json
import random
import subprocess
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path

from sqlalchemy import insert, select, update

from db.catalog import images
from db.predictions import proposals
from db.store import Store
from db.tables import Image, PseudoLabelRow
from db.users import accounts
from detector.data.labels import Detection, LabelKind, PseudoLabel, PseudoLabelSource
from tests.helpers.portable import wait_until
from tests.helpers.support import OMNILABEL, App, add_users, write_coco, write_small_images

CLASSES = [f"class {class_id}" for class_id in range(1, 1001)]
MARKS_PER_IMAGE = 11
FRACTION_PER_LABEL_KIND = 0.45
# A child's ru_maxrss includes its parent's peak, so a minimal interpreter runs the command and measures it.
MEASURE_COMMAND_SCRIPT = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


@dataclass(frozen=True)
class ResourceUsage:
    seconds: float
    peak_megabytes: float


def run_command(*arguments: object) -> ResourceUsage:
    """Run `omnilabel` with `arguments`, and return its wall time and peak memory."""
    command = [sys.executable, "-S", "-c", MEASURE_COMMAND_SCRIPT, OMNILABEL, *map(str, arguments)]
    seconds, kilobytes = subprocess.run(command, check=True, capture_output=True).stdout.split()[-2:]
    return ResourceUsage(float(seconds), int(kilobytes) / 1024)


def get_step_count(app: App) -> int:
    return app.get("overview")["worker"]["steps"]


@contextmanager
def run_training_app(store: Store, min_new_steps: int = 1) -> Iterator[App]:
    """Start the app, log in as the user "lead", and yield it once the worker has trained `min_new_steps` steps."""
    with App(store.directory) as app:
        with store.write_transaction() as session:
            app.log_in(accounts.issue_credential(session, accounts.find_account(session, "lead").id, "benchmark"))
        first_step = get_step_count(app)
        wait_until(lambda: get_step_count(app) >= first_step + min_new_steps, timeout=900)
        yield app


def _write_datasets(directory: Path, size: int) -> None:
    """Write unlabelled/, boxed/ with boxes.json, and clicked/ with clicks.csv. Class frequencies follow Zipf's law."""
    rng = random.Random(0)
    image_count = int(FRACTION_PER_LABEL_KIND * size)
    class_ids = range(1, len(CLASSES) + 1)
    cumulative_weights = list(accumulate(1 / rank for rank in class_ids))

    def sample_boxes() -> list[tuple[int, list[float]]]:
        sampled_ids = rng.choices(class_ids, cum_weights=cumulative_weights, k=MARKS_PER_IMAGE)
        return [(class_id, [round(rng.uniform(15, 60), 1) for _ in range(4)]) for class_id in sampled_ids]

    write_small_images(directory / "unlabelled", size - 2 * image_count)
    boxed_names = write_small_images(directory / "boxed", image_count)
    write_coco(directory / "boxed/boxes.json", {name: sample_boxes() for name in boxed_names}, CLASSES)
    with open(directory / "clicks.csv", "w") as table:
        print("image,label,x,y", file=table)
        for name in write_small_images(directory / "clicked", image_count):
            table.writelines(f"{name},{CLASSES[class_id - 1]},{x},{y}\n" for class_id, (x, y, *_) in sample_boxes())


def _insert_pseudo_labels(store: Store) -> None:
    """Give every click a pseudo-label with a random score. The worker would need hours to compute real ones."""
    rng = random.Random(0)
    with store.write_transaction() as session:
        clicked_ids = session.scalars(select(Image.id).where(Image.kind == LabelKind.POINTS)).all()
        for image_ids in images.split_into_chunks(clicked_ids):
            pseudo_label_rows, proposal_rows = [], []
            for record in images.get_records(session, image_ids):
                detections = []
                for mark in record.label.marks:
                    x, y = mark.at
                    score = round(rng.random(), 3)
                    box = (x - 9, y - 9, x + 9, y + 9)
                    detections.append(Detection(box, mark.class_id, score, PseudoLabelSource.POINT))
                label = PseudoLabel(tuple(detections))
                proposal_rows += proposals.build_rows(record.id, record.label, label)
                pseudo_label_rows.append(
                    {"image_id": record.id, "change_sequence": record.change_sequence, "steps": 0, "label": label}
                )
            session.execute(insert(PseudoLabelRow), pseudo_label_rows)
            proposals.insert_proposals(session, proposal_rows)
            session.execute(update(Image).where(Image.id.in_(image_ids)).values(pseudo_label_steps=0))


@dataclass(frozen=True)
class ProjectFactory:
    """Builds datasets and projects under `project_root`, and reuses those that exist."""

    project_root: Path
    temporary_directory: Path
    sizes: list[int]
    dataset: Path | None

    def build_datasets(self, size: int) -> Path:
        directory = self.project_root / f"{size}-data"
        if not directory.exists():
            _write_datasets(directory, size)
        return directory

    def build_project(self, size: int) -> dict[str, ResourceUsage]:
        """Build the project of `size` images unless it exists, and return the resource usage of its imports."""
        project = self.project_root / str(size)
        usage_path = self.project_root / f"{size}.json"
        if not usage_path.exists():
            datasets = self.build_datasets(size)
            usages = {
                "import 45% with their boxes": run_command("import", project, datasets / "boxed"),
                "import 45% without labels": run_command("import", project, datasets / "clicked"),
                "import clicks for those": run_command("import", project, datasets / "clicks.csv"),
            }
            run_command("import", project, datasets / "unlabelled")
            store = Store(project)
            _insert_pseudo_labels(store)
            add_users(store, lead="lead")
            usage_path.write_text(json.dumps({name: vars(usage) for name, usage in usages.items()}))
        return {name: ResourceUsage(**usage) for name, usage in json.loads(usage_path.read_text()).items()}

    def open_project(self, size: int) -> Store:
        self.build_project(size)
        return Store(self.project_root / str(size))

    def make_temporary_path(self) -> Path:
        """Return a unique path that does not exist yet."""
        return self.temporary_directory / uuid.uuid4().hex
