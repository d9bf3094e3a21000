import shutil
import threading

import pytest

from app.formats.importer import pipeline as importer
from app.formats.importer.pipeline import ImportOptions, import_path, import_uploads
from app.project import backup as project_backup
from app.project import relink as relinking
from db.catalog import images
from db.enums import Split
from db.labelling import labels, validation
from db.store import Store
from detector.data.errors import UserError
from detector.data.labels import Detection, Evidence, Mark
from tests.helpers.support import get_records, save_pseudo_label, store_label, write_image


def test_backup_taken_during_writes_opens_without_original(project, photos, tmp_path):
    import_uploads(project, [write_image(tmp_path / "uploaded.png")], ImportOptions())
    project.checkpoints.mkdir()
    project.latest_model.write_text("weights")
    is_done = threading.Event()
    revision_ids = [store_label(project, "a.jpg", Evidence((Mark((0, 0), 1),)))]

    def save_labels_until_done():
        while not is_done.is_set():
            revision_ids.append(store_label(project, "a.jpg", Evidence((Mark((len(revision_ids) % 100, 0), 1),))))

    writer_thread = threading.Thread(target=save_labels_until_done)
    writer_thread.start()
    try:
        project_backup.back_up_project(project, tmp_path / "backup", with_linked_images=True)
    finally:
        is_done.set()
        writer_thread.join()
    contents = [(project.directory / record.file.path).read_bytes() for record in get_records(project).values()]
    shutil.rmtree(photos)
    shutil.rmtree(project.directory)

    backup = Store((tmp_path / "backup").rename(tmp_path / "elsewhere"))
    assert [(backup.directory / record.file.path).read_bytes() for record in get_records(backup).values()] == contents
    with backup.read_transaction() as session:
        assert get_records(backup)["a.jpg"].revision_id == labels.get_latest_revision(session) in revision_ids
    assert backup.latest_model.read_text() == "weights"
    with pytest.raises(UserError, match="already exists"):
        project_backup.back_up_project(backup, tmp_path, with_linked_images=True)


def test_relink_finds_moved_and_renamed_images_and_keeps_pseudo_labels(project, photos, tmp_path):
    save_pseudo_label(project, "a.jpg", Detection((1, 1, 5, 5), 1, 0.5))
    moved_directory = photos.rename(tmp_path / "moved")
    (moved_directory / "b.jpg").rename(moved_directory / "renamed.jpg")
    write_image(moved_directory / "c.jpg", (9, 9))
    assert relinking.relink_images(project, moved_directory).format_lines() == [
        "Relinked 3 images.",
        "Still missing, because no file there has its content (1): c.jpg",
    ]
    assert get_records(project)["b.jpg"].file.path == str(moved_directory / "renamed.jpg")
    assert get_records(project)["a.jpg"].pseudo_label


def test_import_of_moved_directory_relinks_images(project, photos, tmp_path):
    import_path(project, photos.rename(tmp_path / "moved"), ImportOptions())
    paths = [record.file.path for record in get_records(project).values()]
    assert paths == [f"{tmp_path}/moved/{stem}.jpg" for stem in "abcd"]


def test_duplicate_images_stay_in_same_split(project, photos, tmp_path):
    for name in ("held", "later"):
        (tmp_path / name).mkdir()
        shutil.copy(photos / "a.jpg", tmp_path / name / f"{name}.jpg")
    report = import_path(project, tmp_path / "held", ImportOptions(split=Split.VAL))
    assert "held.jpg = a.jpg" in str(report.format_lines())
    import_path(project, tmp_path / "later", ImportOptions())
    validation_names = [name for name, record in get_records(project).items() if record.is_validation]
    assert validation_names == ["a.jpg", "held.jpg", "later.jpg"]


def test_duplicate_of_labelled_image_is_not_sampled_for_validation(project, photos):
    shutil.copy(photos / "a.jpg", photos / "copy.jpg")
    import_path(project, photos, ImportOptions())
    store_label(project, "a.jpg", Evidence())
    with project.write_transaction() as session:
        assert validation.grow_validation_set(session, 9) == 3


def test_large_import_commits_images_before_it_ends(store, photos, monkeypatch):
    monkeypatch.setattr(importer, "STREAMING_THRESHOLD", 2)
    monkeypatch.setattr(importer, "FIRST_BATCH_SECONDS", 0)
    image_counts = []

    def record_image_count(*_):
        with store.read_transaction() as session:
            image_counts.append(images.count_images(session))

    assert import_path(store, photos, ImportOptions(progress=record_image_count)).format_lines() == ["Added 4 images."]
    assert image_counts[-1] > 0 and len(get_records(store)) == 4
