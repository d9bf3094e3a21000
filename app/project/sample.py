"""The sample project: synthetic images whose simulated labels arrive in batches, so that its curve grows."""

import random
import threading
import time
from pathlib import Path

from app.formats.importer.pipeline import ImportOptions, import_path
from db import settings
from db.catalog import classes, images
from db.labelling import labels, validation
from db.metrics import curve
from db.metrics.costs import Effort
from db.store import Store
from detector.data import synthetic
from detector.data.labels import Evidence, LabelKind
from detector.data.weak_labels import simulate_weak_label

AUTHOR = "simulated"
IMAGE_COUNT = 80
VALIDATION_IMAGE_COUNT = 16
# The label kinds of consecutive images. The first batch starts with the validation set.
LABEL_BATCHES = (
    [LabelKind.BOXES] * (VALIDATION_IMAGE_COUNT + 1) + [LabelKind.POINTS] * 3,
    [LabelKind.BOXES] * 2 + [LabelKind.POINTS] * 8,
    [LabelKind.BOXES] * 2 + [LabelKind.POINTS] * 8 + [LabelKind.COUNTS] * 2,
    [LabelKind.BOXES] * 3 + [LabelKind.POINTS] * 10 + [LabelKind.TAGS] * 2,
)
BATCH_DELAY_SECONDS = 12
POLL_SECONDS = 0.5


def open_sample(directory: Path) -> Store:
    """Open the sample project in `directory`, first creating it with one batch of labels if necessary."""
    store = Store(directory, create=True)
    with store.read_transaction() as session:
        identity = settings.read_setting(session, settings.Identity)
    if identity.is_sample:
        return store
    store.uploads.mkdir(exist_ok=True)
    for seed in range(IMAGE_COUNT):
        image, _ = synthetic.generate_scene(seed)
        image.save(store.uploads / f"generated-{seed:02}.jpg", quality=92)
    import_path(store, store.uploads, ImportOptions())
    with store.write_transaction() as session:
        classes.declare_classes(session, synthetic.CLASSES)
        image_ids = [image_id for image_id, _ in images.iterate_files(session)]
        validation.hold_out_images(session, image_ids[:VALIDATION_IMAGE_COUNT])
        settings.write_setting(session, identity.model_copy(update={"is_sample": True}))
    add_label_batch(store)
    return store


def add_label_batch(store: Store) -> bool:
    """Label the unlabelled images of the first batch that has any. Return False if no batch has."""
    with store.write_transaction() as session:
        records = enumerate(images.get_records(session, range(1, IMAGE_COUNT + 1)))  # the index is the scene's seed
        for kinds in LABEL_BATCHES:
            pending = [
                (kind, seed, record.id)
                for kind, (seed, record) in zip(kinds, records, strict=False)
                if not (record.label or record.draft)
            ]
            for kind, seed, image_id in pending:
                _, boxes = synthetic.generate_scene(seed)
                evidence = simulate_weak_label(Evidence(boxes), kind, random.Random(seed))
                effort = Effort.from_evidence(evidence, len(synthetic.CLASS_IDS))
                label = labels.ImportedLabel(image_id, evidence, synthetic.CLASS_IDS, effort)
                labels.add_imported_labels(session, [label], AUTHOR)
            if pending:
                return True
    return False


def feed_labels(store: Store, stop_event: threading.Event) -> None:
    """Add each remaining batch BATCH_DELAY_SECONDS after a model trained on the previous one has been scored."""
    while not stop_event.is_set():
        with store.read_transaction() as session:
            revision = labels.get_latest_revision(session)
        scored_at = None
        while not stop_event.wait(POLL_SECONDS):
            if scored_at is None and _is_scored(store, revision):
                scored_at = time.monotonic()
            if scored_at is not None and time.monotonic() - scored_at > BATCH_DELAY_SECONDS:
                if not add_label_batch(store):
                    return
                break


def _is_scored(store: Store, label_revision: int) -> bool:
    with store.read_transaction() as session:
        return any(point.label_revision >= label_revision for point in curve.list_points(session))
