"""An import that release 0.1.0 did not complete is resumed with its options."""

from app.formats.importer import journal
from app.formats.importer import pipeline as importer
from db.enums import Split
from detector.data.labels import Evidence, Mark
from tests.helpers.support import get_records, write_coco, write_image
from tests.stored import RELEASE_DIRECTORY


def test_interrupted_imports_are_resumed(store, tmp_path):
    for path in RELEASE_DIRECTORY.glob("import-*.json"):
        (store.directory / path.name).write_text(path.read_text().replace("/DIRECTORY", tmp_path.as_posix()))
    (_, upload_job), (_, dataset_job) = journal.list_interrupted_jobs(store)
    assert (upload_job.title, upload_job.is_upload, upload_job.is_unpacking) == ("upload.zip", True, True)
    assert (dataset_job.title, dataset_job.is_strict, dataset_job.attempts) == ("labels.json", True, 2)

    for path in ("photos/a.jpg", "photos/b.jpg", "project/images/upload-1/partial.jpg"):
        write_image(tmp_path / path)
    write_coco(tmp_path / "labels.json", {"a.jpg": [(1, [10, 10, 30, 30])], "b.jpg": []})
    importer.resume_imports(store)

    assert {name: (record.label, record.split) for name, record in get_records(store).items()} == {
        "a.jpg": (Evidence(marks=(Mark(at=(10, 10, 40, 40), class_id=1),)), Split.TEST),
        "b.jpg": (Evidence(), Split.TEST),
    }
    assert not (store.uploads / "upload-1").exists()
    assert not list(store.directory.glob("import-*.json"))
