import os
import shutil
import time
from types import SimpleNamespace

import psutil
import pytest
import torch
from sqlalchemy import delete, update

from app.formats.importer.pipeline import ImportOptions, import_path
from app.processes.logs import get_log_path
from app.project.backup import set_source_checkpoint
from app.project.status import describe_unreadable_images
from app.worker import scheduler, step_budget, unreadable_images
from app.worker.status import WorkerLockedError, start_worker_status
from app.worker.tasks.publisher import FIRST_INSPECTION_STEP, Publisher
from app.worker.timed_training import train_until
from app.worker.training_session import TrainingSession
from db.catalog import classes
from db.labelling import validation
from db.metrics import curve
from db.predictions import disagreements
from db.settings import Phase
from db.store import Store
from db.tables import DisagreementRow, Image
from detector.data import synthetic
from detector.data.errors import UserError
from detector.data.labels import Evidence, Mark
from detector.features.cache import RESERVED_BYTES, FeatureCache
from detector.recipe import Recipe
from tests.helpers.portable import wait_until, write_scenes
from tests.helpers.support import App, get_records, store_label, write_scene_boxes

SMALL_RECIPE = Recipe(
    image_side=168, width=32, heads=2, layers=1, queries=20, burn_in_steps=5, boxed_views=4, segmenter_side=256
)


@pytest.fixture
def ground_truth(store, tmp_path):
    """Import eight images: three boxed, of which one is for validation, and one clicked. Return their true boxes."""
    marks_by_name = write_scenes(tmp_path / "scenes", 8)
    write_scene_boxes(tmp_path / "scenes" / "boxes.json", dict(list(marks_by_name.items())[:3]))
    import_path(store, tmp_path / "scenes", ImportOptions())
    with store.write_transaction() as session:
        validation.hold_out_images(session, [1])
    store_label(store, "03.jpg", Evidence((Mark((100, 100), 1),)), [1, 2, 3])
    return marks_by_name


@pytest.fixture
def status(store):
    with start_worker_status(store) as status:
        yield status


def train_model(store, status):
    """Train for two seconds, and return the TrainingSession."""
    training = TrainingSession(store, status, SMALL_RECIPE)
    training.set_up_model()
    train_until(store, status, training, time.monotonic() + 2, lambda: None)
    return training


def get_validation_errors(store):
    with store.read_transaction() as session:
        pages = [
            disagreements.list_disagreements(session, class_id, 0, 1000)[0] for class_id in sorted(synthetic.CLASS_IDS)
        ]
    return [(record.file.name, error) for page in pages for record, error in page]


def test_new_project_starts_from_source_checkpoint_with_classes_matched_by_name(store, status, ground_truth, tmp_path):
    source_model = train_model(store, status).trainer.teacher
    new_store = Store(tmp_path / "new", create=True)
    with new_store.write_transaction() as session:
        classes.declare_classes(session, ["novel", synthetic.CLASSES[2].upper()])
    import_path(new_store, tmp_path / "scenes" / "04.jpg", ImportOptions())
    store_label(new_store, "04.jpg", Evidence((Mark((10, 10, 90, 90), 1),)))
    lines = set_source_checkpoint(new_store, store).format_lines()
    assert "knows 1 of the 2 classes" in lines[0] and "04.jpg" in lines[1]

    with start_worker_status(new_store) as new_status:
        training = TrainingSession(new_store, new_status, Recipe())
        training.sync_labels()
    model = training.trainer.student
    assert model.neck.input_proj.weight.equal(source_model.neck.input_proj.weight) and model.class_count == 2
    assert model.dense_head.class_embed.weight[1].equal(source_model.dense_head.class_embed.weight[2])
    assert not model.dense_head.class_embed.weight[0].equal(source_model.dense_head.class_embed.weight[0])
    assert training.trainer.sampler.compute_views(4) and training.trainer.step().isfinite()


@pytest.mark.both_databases
def test_worker_idles_when_step_budget_is_zero_and_resumes_for_new_class(store, status, ground_truth, monkeypatch):
    class IdleInterrupt(Exception):
        pass

    def interrupt_sleep(_seconds):
        raise IdleInterrupt

    def serve_until_idle():
        with pytest.raises(IdleInterrupt):
            scheduler.Scheduler(store, status, training).serve()
        assert status.state.phase == Phase.IDLE
        return training.steps

    budget_constants = {"INITIAL_STEPS": 70, "MIN_STEPS": 10, "STEPS_PER_BOXED_LABEL": 1, "STEPS_PER_WEAK_LABEL": 1}
    for name, steps in budget_constants.items():
        monkeypatch.setattr(step_budget, name, steps)
    monkeypatch.setattr(scheduler, "time", SimpleNamespace(monotonic=time.monotonic, sleep=interrupt_sleep))
    training = TrainingSession(store, status, SMALL_RECIPE)
    initial_steps = serve_until_idle()
    assert initial_steps >= 70 and serve_until_idle() == initial_steps
    assert all(bool(record.pseudo_label) != record.is_fully_boxed for record in get_records(store).values())
    assert 1 not in training.trainer.sampler.examples

    with store.write_transaction() as session:
        classes.declare_classes(session, ["new"])
    store_label(store, "04.jpg", Evidence((Mark((50, 50), 4),)), [1, 2, 3, 4])
    assert serve_until_idle() > initial_steps
    assert [box.class_id for box in get_records(store)["04.jpg"].pseudo_label.kept] == [4]


@pytest.mark.both_databases
def test_map_and_validation_errors_are_recomputed_when_validation_set_changes(store, status, ground_truth):
    def add_validation_image(image_id, name):
        with store.write_transaction() as session:
            validation.hold_out_images(session, [image_id])
        # No object is in this corner, so every model misses this box.
        store_label(store, name, Evidence((*ground_truth[name], Mark((0, 0, 8, 8), 1))), [1, 2, 3])

    add_validation_image(7, "06.jpg")
    training = train_model(store, status)
    publisher = Publisher(store, status, training, training.skip_unreadable_images)
    assert training.steps < FIRST_INSPECTION_STEP
    assert "06.jpg" in dict(get_validation_errors(store)) and not publisher.rescore_curve_point()

    add_validation_image(8, "07.jpg")
    with store.read_transaction() as session:
        assert disagreements.get_coverage(session, 1) == (2, 3)
    assert publisher.rescore_curve_point() and not publisher.rescore_curve_point()
    with store.read_transaction() as session:
        (point,) = curve.list_points(session)
    assert (point.validation_images, point.steps, point.label_revision) == (3, training.steps, 5)
    expected_errors = get_validation_errors(store)
    assert "07.jpg" in dict(expected_errors)

    with store.write_transaction() as session:  # as stored by a release that scored models without inspecting them
        session.execute(delete(DisagreementRow))
        session.execute(update(Image).values(inspected_change=0, inspected_steps=0))
    assert publisher.rescore_curve_point() and not publisher.rescore_curve_point()
    assert get_validation_errors(store) == expected_errors


def test_missing_or_changed_images_are_excluded_until_restored(store, status, ground_truth, tmp_path, monkeypatch):
    def get_warning():
        with store.read_transaction() as session:
            return "".join(describe_unreadable_images(session))

    (tmp_path / "scenes" / "02.jpg").rename(tmp_path / "moved")
    shutil.copy(tmp_path / "scenes" / "07.jpg", tmp_path / "scenes" / "03.jpg")
    monkeypatch.setattr(unreadable_images, "RETRY_INTERVAL_SECONDS", 0)
    training = train_model(store, status)
    training.train_for(0.5, lambda: 1)
    assert "2 unreadable images (02.jpg: the file is missing)" in get_warning() and training.steps

    (tmp_path / "moved").rename(tmp_path / "scenes" / "02.jpg")
    training.sync_labels()
    assert "03.jpg: the file has changed" in get_warning() and 3 in training.trainer.sampler.examples


def test_training_recovers_from_corrupt_cache_nan_and_corrupt_checkpoint(store, status, ground_truth):
    training = train_model(store, status)
    saved_steps = training.steps
    source = training.trainer.source

    truncated_path, overwritten_path, *_ = store.cache.glob("*.bf16")
    file_size = truncated_path.stat().st_size
    os.truncate(truncated_path, 10)
    overwritten_path.write_bytes(b"\xff" * file_size)
    views = [
        (example, view_index)
        for example in training.trainer.sampler.examples.values()
        for view_index in range(source.count_cached_views(example))
    ]
    assert source.get_features(views).isfinite().all() and truncated_path.stat().st_size == file_size

    training.trainer.sampler.compute_views(100)  # otherwise feature extraction could use the whole time slice
    with pytest.MonkeyPatch.context() as patch:
        original_to_device = source.to_device
        patch.setattr(source, "to_device", lambda batch: original_to_device(batch) * torch.nan)
        training.train_for(0.3, lambda: 1)
    assert "loss of NaN" in status.state.warning and training.trainer.is_finite
    next(training.trainer.student.parameters()).data.fill_(torch.nan)
    training.train_for(0.3, lambda: 1)
    assert "rolled back" in status.state.warning and training.trainer.is_finite and training.steps == saved_steps

    os.truncate(store.latest_model, 1000)
    training.repair_checkpoint()
    assert TrainingSession(store, status, SMALL_RECIPE).steps == saved_steps > 0
    assert "written again" in status.state.warning
    os.truncate(store.latest_model, 1000)
    assert TrainingSession(store, status, SMALL_RECIPE).steps == saved_steps
    assert "the latest saved model" in status.state.warning


def test_feature_cache_evicts_entries_when_disk_is_nearly_full(tmp_path, monkeypatch):
    features = torch.zeros(4, dtype=torch.bfloat16)
    cache = FeatureCache(tmp_path, (4,))
    for key in "abc":
        cache.write(key, features)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=RESERVED_BYTES - 8))
    cache.write("d", features)
    assert [key in cache for key in "abcd"] == [False, False, True, True]
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=0))
    with pytest.raises(UserError, match="nearly full"):
        cache.write("e", features)


def test_second_worker_cannot_acquire_project_lock(store, status):
    with pytest.raises(WorkerLockedError), start_worker_status(store):
        pass


def test_killed_worker_is_restarted_and_exits_when_app_is_killed(project, tmp_path):
    def wait_for_message(expected_text):
        wait_until(lambda: expected_text in app.get("overview")["worker"]["message"], 120)

    for name in ("app.py", "db.py", "detector.py"):
        (tmp_path / name).write_text("raise SystemExit('a module in the current directory was imported')")
    with App(project.directory, cwd=tmp_path) as app:
        wait_for_message("Waiting for labels: box or click the objects")
        psutil.Process(app.process.pid).children()[0].kill()
        wait_for_message("the worker was killed")
        wait_for_message("Starting the worker")
        (worker,) = psutil.Process(app.process.pid).children()
    assert wait_until(lambda: not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE)
    assert "was killed (SIGKILL" in get_log_path(project.directory).read_text()


def test_failed_download_is_reported_in_worker_status(project, tmp_path):
    environment = {**os.environ, "OMNILABEL_WEIGHTS": "", "HF_HUB_CACHE": str(tmp_path / "hub"), "HF_HUB_OFFLINE": "1"}
    with App(project.directory, env=environment) as app:
        wait_until(lambda: app.get("overview")["worker"]["phase"] == "failed", 60)
        assert "could not download facebook/dinov2-small" in app.get("overview")["worker"]["message"]


def test_tiny_marks_enable_tiling_which_persists_after_resume(store, status, ground_truth):
    training = train_model(store, status)
    initial_steps = training.steps
    assert training.trainer.recipe.zoom < 12
    tiny_marks = tuple(Mark((5 * index, 50, 5 * index + 4, 54), 1 + index % 3) for index in range(100))
    store_label(store, "04.jpg", Evidence(tiny_marks), [1, 2, 3])
    training.sync_labels()
    assert (training.trainer.recipe.zoom, training.steps) == (12, initial_steps)

    training.save_checkpoint()
    resumed = TrainingSession(store, status, SMALL_RECIPE)
    resumed.sync_labels()
    resumed.train_for(1, lambda: 1)
    assert resumed.trainer.recipe.zoom == 12 and resumed.steps > initial_steps
