import base64
import json

import pytest
from PIL import ExifTags, Image, ImageOps
from pycocotools.coco import COCO

from app.formats.base.items import ExportOptions, Format, LabelSelection
from app.formats.exporter import snapshot
from app.formats.importer.pipeline import ImportOptions, import_path
from app.project import relink as relinking
from db.catalog import classes
from db.labelling import labels, validation
from db.predictions import pseudo_labels
from db.store import Store
from detector.data import images as decoder
from detector.data.errors import UserError
from detector.data.labels import Detection, Evidence, Mark, Origin, PseudoLabel, PseudoLabelSource, Tag
from tests.helpers.exports import export_dataset
from tests.helpers.support import get_records, store_label, write_image

BOX = Mark((10, 10, 30, 40), 1)
# Stored rotated by 90 degrees, as by a phone. Upright it is 96×64 and white, with a red top left corner.
HEIC = """
AAAAHGZ0eXBoZWljAAAAAG1pZjFoZWljbWlhZgAAAaFtZXRhAAAAAAAAACFoZGxyAAAAAAAAAABwaWN0AAAAAAAAAAAAAAAAAAAAADRpbG9jAAAAAERA
AAIAAQAAAAABxQABAAAAAAAAACAAAgAAAAAB5QABAAAAAAAAACQAAAA4aWluZgAAAAAAAgAAABVpbmZlAgAAAAABAABodmMxAAAAABVpbmZlAgAAAQAC
AABFeGlmAAAAAA5waXRtAAAAAAABAAAA4GlwcnAAAADAaXBjbwAAAHhodmNDAQNwAAAAkAAAAAAAHvAA/P34+AAADwNgAAEAGEABDAH//wNwAAADAJAA
AAMAAAMAHroCQGEAAQArQgEBA3AAAAMAkAAAAwAAAwAeoCCBhZbqSSmubgIaDAgAAAMAyAAAAwAIQGIAAQAHRAHBcrAiQAAAABNjb2xybmNseAABAA0A
BoAAAAAUaXNwZQAAAAAAAABAAAAAYAAAABBwaXhpAAAAAAMICAgAAAAJaXJvdAMAAAAYaXBtYQAAAAAAAAABAAEFgQIDBIUAAAAaaXJlZgAAAAAAAAAO
Y2RzYwACAAEAAQAAAExtZGF0AAAAHCgBrxmA9wHgTtP0UYxiuyX//p/Dv/DS6Xz8cTwAAAAGRXhpZgAATU0AKgAAAAgAAQESAAMAAAABAAYAAAAAAAA=
"""


def export_coco(store, target, selection=LabelSelection.HUMAN, include_unlabelled=False):
    options = ExportOptions(Format.COCO, selection, include_unlabelled, with_images=target.suffix != ".json")
    return "\n".join(export_dataset(store, options, target))


def export_and_read_labels(store, *options, **keyword_options):
    """Return the exported images by name, the annotations and the summary."""
    report = export_coco(store, store.directory / "out.json", *options, **keyword_options)
    dataset = json.loads((store.directory / "out.json").read_text())
    return {image["file_name"]: image for image in dataset["images"]}, dataset["annotations"], report


def save_detections(store, name, *detections, satisfied=True):
    record = get_records(store)[name]
    with store.write_transaction() as session:
        pseudo_labels.save_pseudo_labels(session, 1, [(record, PseudoLabel(detections, satisfied=satisfied))])


def is_red(image, corners):
    return image.convert("RGB").crop(corners).resize((1, 1)).getpixel((0, 0)) == pytest.approx((255, 0, 0), abs=30)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exported_box_matches_pixels_for_every_exif_orientation(store, tmp_path, orientation, suffix):
    upright = Image.new("RGB", (96, 64), "white")
    upright.paste("red", (0, 0, 32, 16))
    transpose = Image.Transpose
    inverse_transforms = [
        None,
        transpose.FLIP_LEFT_RIGHT,
        transpose.ROTATE_180,
        transpose.FLIP_TOP_BOTTOM,
        transpose.TRANSPOSE,
        transpose.ROTATE_90,
        transpose.TRANSVERSE,
        transpose.ROTATE_270,
    ]
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    path = tmp_path / f"a.{suffix}"
    (upright.transpose(inverse_transforms[orientation - 1]) if orientation > 1 else upright).save(path, exif=exif)
    import_path(store, path, ImportOptions())
    with store.write_transaction() as session:
        classes.declare_classes(session, ["corner"])
    store_label(store, path.name, Evidence((Mark((0, 0, 32, 16), 1),)), covered=[1])
    export_coco(store, tmp_path / "out")

    dataset = COCO(tmp_path / "out" / "annotations.json")
    assert (dataset.imgs[1]["width"], dataset.imgs[1]["height"]) == (96, 64)
    raw_image = Image.open(tmp_path / "out" / "images" / dataset.imgs[1]["file_name"])
    for image in (decoder.decode_image(path), ImageOps.exif_transpose(raw_image), raw_image):
        assert image.size == (96, 64) and is_red(image, dataset.anns[1]["bbox"])


def test_heic_is_exported_as_upright_jpeg(project, tmp_path):
    (tmp_path / "IMG.HEIC").write_bytes(base64.b64decode(HEIC))
    import_path(project, tmp_path / "IMG.HEIC", ImportOptions())
    store_label(project, "IMG.HEIC", Evidence((Mark((0, 0, 32, 32), 1),)))
    export_coco(project, tmp_path / "out")
    image = Image.open(tmp_path / "out" / "images" / COCO(tmp_path / "out" / "annotations.json").imgs[1]["file_name"])
    assert (image.format, image.size) == ("JPEG", (96, 64)) and is_red(image, (0, 0, 32, 32))


def test_export_distinguishes_boxed_empty_unlabelled_tagged_and_draft_images(project, tmp_path):
    import_path(project, write_image(tmp_path / "e.jpg"), ImportOptions())
    store_label(project, "a.jpg", Evidence((BOX,)))
    store_label(project, "b.jpg", Evidence())
    store_label(project, "d.jpg", Evidence(tags=(Tag(2),)))
    with project.write_transaction() as session:
        labels.save_draft(session, 5, labels.Edit("token", None, Evidence((BOX,)), 1), "tester")

    images, boxes, report = export_and_read_labels(project)
    assert (list(images), len(boxes)) == (["a.jpg", "b.jpg"], 1)
    assert images["b.jpg"]["confirmed_empty"] and "confirmed_empty" not in images["a.jpg"]
    assert all(f"Excluded 1 image: {reason}" in report for reason in ("unlabelled", "draft", "weakly labelled"))

    assert list(export_and_read_labels(project, LabelSelection.ALL)[0]) == ["a.jpg", "b.jpg"]
    save_detections(project, "d.jpg", Detection((1, 1, 5, 5), 2, 0.7, PseudoLabelSource.TAG))
    images, boxes, _ = export_and_read_labels(project, LabelSelection.ALL, include_unlabelled=True)
    assert list(images) == ["a.jpg", "b.jpg", "c.jpg", "d.jpg"]
    assert images["c.jpg"]["unlabelled"] and "confirmed_empty" not in images["c.jpg"]
    assert [(box["source"], box.get("score")) for box in boxes] == [("drawn", None), ("model", 0.7)]


def test_stale_or_unsatisfied_pseudo_labels_are_not_exported(project):
    store_label(project, "a.jpg", Evidence((Mark((3, 3), 1),)))
    save_detections(project, "a.jpg", Detection((1, 1, 5, 5), 1, 0.7, PseudoLabelSource.POINT))
    store_label(project, "a.jpg", Evidence((Mark((50, 50), 1),)))
    store_label(project, "b.jpg", Evidence(tags=(Tag(1, 2),)))
    save_detections(project, "b.jpg", Detection((1, 1, 5, 5), 1, 0.7, PseudoLabelSource.COUNT), satisfied=False)
    with pytest.raises(UserError, match=r"no image to export.*no trained model has boxed it.*as many objects"):
        export_and_read_labels(project, LabelSelection.ALL)


def test_zip_round_trip_restores_user_labels_without_pseudo_labels(project, tmp_path):
    store_label(project, "a.jpg", Evidence((BOX, Mark((0.25, 1.5, 99.75, 80), 2, Origin.CORRECTED))))
    store_label(project, "b.jpg", Evidence(), covered=[1])
    with project.write_transaction() as session:
        validation.hold_out_images(session, [3])
    store_label(project, "c.jpg", Evidence((BOX,)))
    store_label(project, "d.jpg", Evidence(tags=(Tag(2),)))
    save_detections(project, "d.jpg", Detection((1, 1, 5, 5), 2, 0.7, PseudoLabelSource.TAG))
    assert "1 image not yet checked" in export_coco(project, tmp_path / "out.zip", LabelSelection.ALL)

    imported_project = Store(tmp_path / "imported_project", create=True)
    import_path(imported_project, tmp_path / "out.zip", ImportOptions())
    original, imported = (
        [(record.label, record.covered, record.is_validation) for record in get_records(store).values()]
        for store in (project, imported_project)
    )
    assert imported == original


def test_images_with_same_name_are_exported_to_different_paths(project, tmp_path):
    import_path(project, write_image(tmp_path / "other" / "a.jpg", (50, 50)), ImportOptions())
    export_coco(project, tmp_path / "out", include_unlabelled=True)
    for image in COCO(tmp_path / "out" / "annotations.json").imgs.values():
        assert Image.open(tmp_path / "out" / "images" / image["file_name"]).width == image["width"]


def test_export_refuses_existing_directory_and_leaves_no_files_on_failure(project, photos, tmp_path):
    with pytest.raises(UserError, match="already exists"):
        export_coco(project, photos)

    def raise_disk_full(*_):
        raise OSError("No space left on device")

    with pytest.raises(OSError, match="No space"):
        export_dataset(project, ExportOptions(include_unlabelled=True), tmp_path / "out" / "a.zip", raise_disk_full)
    assert not list((tmp_path / "out").iterdir())


def test_changed_image_is_excluded_until_accepted(project, photos, tmp_path):
    for name in ("a.jpg", "d.jpg"):
        store_label(project, name, Evidence((BOX,)))
    write_image(photos / "d.jpg", colour="red")
    assert "Excluded 1 image: the file has changed" in export_coco(project, tmp_path / "out")
    assert [image["file_name"] for image in COCO(tmp_path / "out" / "annotations.json").imgs.values()] == ["a.jpg"]
    write_image(photos / "a.jpg", size=(9, 9))
    accepted, refused = relinking.accept_changed_images(project, photos).format_lines()
    assert accepted == "Accepted 1 changed image." and "its size has changed" in refused and "a.jpg" in refused
    export_coco(project, tmp_path / "again")
    assert [image["file_name"] for image in COCO(tmp_path / "again" / "annotations.json").imgs.values()] == ["d.jpg"]


def test_preview_of_large_project_is_reported_as_estimate(project, monkeypatch):
    for name in ("a.jpg", "b.jpg", "c.jpg"):
        store_label(project, name, Evidence((BOX, BOX)))
    monkeypatch.setattr(snapshot, "PREVIEW_SAMPLE_SIZE", 2)
    with project.read_transaction() as session:
        lines = list(snapshot.Snapshot(session, project.directory, ExportOptions()).estimate_summary().format_lines())
    assert lines[:2] == ["About 3 images with 6 boxes.", "Excluded 1 image: unlabelled."] and "estimated" in lines[2]
