"""An export leaks no metadata, never overwrites a complete file with an incomplete one, and reports exclusions."""

import io
import zipfile

import pytest
from fastapi.testclient import TestClient
from PIL import ExifTags, Image, ImageCms

from app.cli.main import main
from app.formats.base.image_content import PORTABLE_SUFFIXES
from app.formats.base.items import ExportOptions, Format
from app.formats.exporter.snapshot import Snapshot
from app.formats.importer.pipeline import ImportOptions, import_path
from app.project import backup as project_backup
from app.web.server import create_api
from app.web.workspace import Workspace
from db.catalog import classes
from db.labelling import labels, validation
from detector.data.errors import UserError
from detector.data.labels import Evidence, Mark, Mask
from tests.helpers.exports import export_dataset
from tests.helpers.support import get_records, store_label, write_image

SERIAL = "SERIAL-4711"
PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
LABEL = Evidence((Mark((10, 10, 30, 40), 1),))
ORIENTATIONS = {"a.jpg": 1, "sub/b.png": 1, "val/images/c.jpg": 6, "d.tif": 3, "e.webp": 1, "f.avif": 1}


@pytest.fixture
def geotagged_project(store, tmp_path):
    for name, orientation in ORIENTATIONS.items():
        exif = Image.Exif()
        exif.update({ExifTags.Base.Model: SERIAL, ExifTags.Base.Orientation: orientation})
        exif[ExifTags.IFD.GPSInfo] = {ExifTags.GPS.GPSLatitude: (48.0, 51.0, 30.0)}
        write_image(tmp_path / "photos" / name, exif=exif.tobytes(), icc_profile=PROFILE)
    import_path(store, tmp_path / "photos", ImportOptions())
    with store.write_transaction() as session:
        classes.declare_classes(session, ["cat", "dog"])
        validation.hold_out_images(session, [get_records(store)["a.jpg"].id])
    for name in ORIENTATIONS:
        store_label(store, name, LABEL)
    return store


@pytest.fixture
def labelled_project(project):
    for name in ("a.jpg", "b.jpg"):
        store_label(project, name, LABEL)
    return project


def run_command(*arguments):
    with pytest.raises(SystemExit) as exit_info:
        main(list(map(str, arguments)))
    return exit_info.value.code or 0


def read_images(archive_file):
    with zipfile.ZipFile(archive_file) as archive:
        return [
            archive.read(name)
            for name in archive.namelist()
            if name.endswith(PORTABLE_SUFFIXES) and not name.startswith("panoptic/")
        ]


def has_gps(content):
    return bool(Image.open(io.BytesIO(content)).getexif().get_ifd(ExifTags.IFD.GPSInfo))


def test_every_format_strips_gps_and_device_metadata_and_keeps_colour_profile(geotagged_project, tmp_path):
    mask = Mask(((10, 10, 30, 10, 30, 40),))
    for name in ORIENTATIONS:
        store_label(geotagged_project, name, Evidence((Mark((10, 10, 30, 40), 1, mask=mask),)))
    for dataset_format in Format:
        export_dataset(geotagged_project, ExportOptions(dataset_format), tmp_path / "out.zip")
        contents = read_images(tmp_path / "out.zip")
        assert len(contents) == len(ORIENTATIONS)
        for content in contents:
            assert SERIAL.encode() not in content and not has_gps(content)
            assert Image.open(io.BytesIO(content)).info["icc_profile"] == PROFILE


def test_keep_metadata_preserves_exif_of_reencoded_images(geotagged_project, tmp_path, capsys):
    assert run_command("export", geotagged_project.directory, tmp_path / "out.zip", "--keep-metadata") == 0
    assert "GPS positions" in capsys.readouterr().out
    contents = read_images(tmp_path / "out.zip")
    assert (tmp_path / "photos" / "a.jpg").read_bytes() in contents
    for content in contents:
        assert SERIAL.encode() in content and has_gps(content)
        assert Image.open(io.BytesIO(content)).getexif().get(ExifTags.Base.Orientation, 1) == 1


def test_export_reimported_into_same_project_matches_original_images(geotagged_project, tmp_path):
    original_records = get_records(geotagged_project)
    for dataset_format in sorted(set(Format) - {Format.PANOPTIC}):
        export_dataset(geotagged_project, ExportOptions(dataset_format), tmp_path / "out.zip")
        report = import_path(geotagged_project, tmp_path / "out.zip", ImportOptions())
        assert (report.added_count, report.notes) == (0, {}) and get_records(geotagged_project) == original_records

    export_dataset(geotagged_project, ExportOptions(Format.YOLO), tmp_path / "yolo")
    (tmp_path / "yolo/labels/train/c.txt").write_text("1 0.5 0.5 0.5 0.5\n")
    write_image(tmp_path / "yolo/images/train/e.webp", colour="red")
    assert import_path(geotagged_project, tmp_path / "yolo", ImportOptions(max_replaced=1)).added_count == 1
    assert get_records(geotagged_project)["val/images/c.jpg"].label.marks == (Mark((20, 25, 60, 75), 2),)


@pytest.mark.parametrize("is_missing", [True, False])
def test_export_with_unreadable_image_does_not_overwrite_existing_file(
    labelled_project, photos, tmp_path, capsys, is_missing
):
    archive_path = tmp_path / "nightly.zip"
    assert run_command("export", labelled_project.directory, archive_path) == 0
    complete_content = archive_path.read_bytes()
    if is_missing:
        (photos / "a.jpg").unlink()
    else:
        write_image(photos / "a.jpg", colour="red")
    assert run_command("export", labelled_project.directory, archive_path) == 1
    assert "1 image could not be read" in capsys.readouterr().err and archive_path.read_bytes() == complete_content
    assert run_command("export", labelled_project.directory, tmp_path / "new.zip") == 0
    assert "Excluded 1 image" in capsys.readouterr().out and len(read_images(tmp_path / "new.zip")) == 1


def test_export_and_backup_fail_without_output_when_all_images_are_missing(labelled_project, photos, tmp_path, capsys):
    photos.rename(tmp_path / "renamed")
    output_directory = tmp_path / "output"
    for name in ("nightly.zip", "dataset"):
        assert run_command("export", labelled_project.directory, output_directory / name) == 1
        assert "Excluded 2 images: the image file is missing" in capsys.readouterr().err
    with pytest.raises(UserError, match="every image file is missing"):
        project_backup.back_up_project(labelled_project, output_directory / "backup", with_linked_images=True)
    assert not list(output_directory.iterdir())
    assert run_command("export", labelled_project.directory, output_directory / "labels.json") == 0
    assert run_command("backup", labelled_project.directory, output_directory / "backup", "--no-images") == 0


def test_incomplete_download_requires_flag_and_has_distinct_name(labelled_project, photos, monkeypatch):
    workspace = Workspace(labelled_project.directory, trains=False, boxes_clicks=False)
    monkeypatch.setattr(workspace.jobs, "run", lambda function, *arguments: function(*arguments))
    client = TestClient(create_api(workspace), base_url="http://127.0.0.1")
    assert "project-coco.zip" in client.get("/api/export?allow_incomplete=true").headers["content-disposition"]
    (photos / "a.jpg").unlink()
    response = client.get("/api/export")
    assert response.status_code == 422 and "1 image could not be read" in response.text
    assert "coco-incomplete.zip" in client.get("/api/export?allow_incomplete=true").headers["content-disposition"]
    (photos / "b.jpg").unlink()
    assert client.get("/api/export?allow_incomplete=true").status_code == 422
    assert not list(labelled_project.cache.iterdir())


def test_export_summary_counts_pending_edits(labelled_project, tmp_path, capsys):
    record = get_records(labelled_project)["a.jpg"]
    with labelled_project.write_transaction() as session:
        edit = labels.Edit("token", record.revision_id, Evidence((Mark((1, 1, 9, 9), 2),)), 1, record.draft_version)
        labels.save_draft(session, record.id, edit, "tester")
    with labelled_project.read_transaction() as session:
        preview = "\n".join(
            Snapshot(session, labelled_project.directory, ExportOptions()).estimate_summary().format_lines()
        )
    assert run_command("export", labelled_project.directory, tmp_path / "out.json") == 0
    assert "1 pending edit not exported" in preview and "1 pending edit not exported" in capsys.readouterr().out


@pytest.mark.parametrize("dataset_format", [Format.VOC, Format.CSV])
def test_names_that_a_label_file_cannot_hold_are_sanitized_and_recognized_on_import(project, tmp_path, dataset_format):
    names = [" space.jpg", "line\nbreak\x07.jpg", "back\\slash.jpg"]
    for name in names:
        write_image(tmp_path / "unusual" / name)
    import_path(project, tmp_path / "unusual", ImportOptions())
    for name in names:
        store_label(project, name, LABEL)
    export_dataset(project, ExportOptions(format=dataset_format), tmp_path / "export")
    exported_names = {path.name for path in (tmp_path / "export").rglob("*.jpg")}
    assert exported_names == {"_space.jpg", "line_break_.jpg", "back_slash.jpg"}
    report = import_path(project, tmp_path / "export", ImportOptions())
    assert not (report.added_count or report.notes)
