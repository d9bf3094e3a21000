import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from pycocotools.coco import COCO
from torchmetrics.detection import PanopticQuality

from app.formats.base.items import ExportOptions, Format
from app.formats.importer.pipeline import ImportOptions, import_path
from app.formats.readers import panoptic
from db.catalog import classes
from db.predictions import masks as mask_store
from db.store import Store
from detector.data import masks
from detector.data.errors import UserError
from detector.data.labels import Evidence, Mark, Mask
from detector.data.panoptic import PanopticMap, Segment, compute_panoptic_quality
from tests.helpers.exports import export_dataset
from tests.helpers.support import get_records, store_label, write_coco

TRIANGLE = Mask(((10, 10, 50, 10, 10, 40),))


def make_rectangle_mask(left, top, right, bottom):
    return masks.paste_bitmap(np.ones((bottom - top, right - left), bool), left, top, 100, 80)


def run_export(store, target, format_name, **options):
    return "\n".join(export_dataset(store, ExportOptions(Format(format_name), **options), target))


def import_into_new_project(path):
    store = Store(path.with_name(f"{path.name}-copy"), create=True)
    import_path(store, path, ImportOptions())
    return store


@given(arrays(bool, st.tuples(st.integers(1, 6), st.integers(1, 6))))
def test_bitmap_round_trips_through_run_lengths_and_coco_rle(bitmap):
    size = bitmap.shape[::-1]
    mask = masks.from_bitmap(bitmap)
    assert (masks.to_bitmap(mask, *size) == bitmap).all()
    assert masks.from_coco(masks.to_coco(mask, *size)) == mask


@pytest.mark.parametrize("mask", [Mask(runs=(5, 5)), Mask(runs=(-1, 8001)), Mask(((1, 2, 3, 4),)), Mask()])
def test_malformed_mask_is_rejected(project, mask):
    with pytest.raises(UserError, match="mask"):
        store_label(project, "a.jpg", Evidence((Mark((1, 1, 5, 5), 1, mask=mask),)))


@pytest.mark.parametrize(
    "segmentation", [{"counts": "x"}, {"size": [80, 100], "counts": [1]}, [[1, 2, 3, 4, 5, 6, 7]], [1]]
)
def test_malformed_segmentation_is_dropped_and_box_is_kept(project, tmp_path, segmentation):
    dataset = json.loads(write_coco(tmp_path / "a.json", {"a.jpg": [(1, [1, 1, 5, 5])]}).read_text())
    dataset["annotations"][0]["segmentation"] = segmentation
    (tmp_path / "a.json").write_text(json.dumps(dataset))
    assert "Kept only the box" in str(import_path(project, tmp_path / "a.json", ImportOptions()).format_lines())
    assert get_records(project)["a.jpg"].label == Evidence((Mark((1, 1, 6, 6), 1),))


def test_user_masks_round_trip_and_sam_masks_are_only_exported(project, tmp_path):
    marks = (
        Mark((10, 10, 50, 40), 1, mask=TRIANGLE),
        Mark((0, 60, 20, 80), 2, mask=make_rectangle_mask(0, 60, 20, 80)),
    )
    label = Evidence((*marks, Mark((60, 10, 90, 40), 2)))
    store_label(project, "a.jpg", label)
    assert "1 box without a mask" in run_export(project, tmp_path / "bare", "coco", with_masks=True)
    with project.write_transaction() as session:
        mask_store.save_masks(
            session, get_records(project)["a.jpg"], [Mark((60, 10, 90, 40), mask=make_rectangle_mask(60, 10, 90, 30))]
        )
    assert "1 mask made by SAM 2" in run_export(project, tmp_path / "coco", "coco", with_masks=True)
    dataset = COCO(tmp_path / "coco" / "annotations.json")
    areas = [dataset.annToMask(annotation).sum() for annotation in dataset.anns.values()]
    assert areas == pytest.approx([600, 400, 600], abs=20)
    assert get_records(import_into_new_project(tmp_path / "coco"))["images/a.jpg"].label == label

    run_export(project, tmp_path / "yolo", "yolo", with_masks=True)
    imported_marks = get_records(import_into_new_project(tmp_path / "yolo"))["images/train/a.jpg"].label.marks
    assert imported_marks[0].mask == TRIANGLE and imported_marks[2].mask is None
    assert masks.compute_area(imported_marks[1].mask, 100, 80) == pytest.approx(400, abs=4)


def test_panoptic_export_merges_stuff_puts_things_on_top_and_round_trips(project, tmp_path):
    with project.write_transaction() as session:
        classes.mark_as_stuff(session, [2])
    regions = [((10, 10, 30, 30), 1), ((0, 0, 50, 80), 2), ((60, 0, 100, 80), 2)]
    store_label(
        project,
        "a.jpg",
        Evidence(tuple(Mark(box, class_id, mask=make_rectangle_mask(*box)) for box, class_id in regions)),
    )
    store_label(project, "b.jpg", Evidence((Mark((1, 1, 5, 5), 1),)))
    output_directory = tmp_path / "out"
    assert "1 image: a box has no mask" in run_export(project, output_directory, "panoptic")
    segments = json.loads((output_directory / "panoptic.json").read_text())["annotations"][0]["segments_info"]
    assert {segment["category_id"]: segment["area"] for segment in segments} == {1: 400, 2: 90 * 80 - 400}

    imported_project = import_into_new_project(output_directory)
    with imported_project.read_transaction() as session:
        assert classes.get_stuff_ids(session) == {2} and len(get_records(imported_project)) == 1
    run_export(imported_project, tmp_path / "again", "panoptic")
    assert panoptic.compare_files(output_directory / "panoptic.json", tmp_path / "again" / "panoptic.json") == (
        1,
        1,
        1,
        2,
    )


@pytest.mark.parametrize("seed", range(5))
def test_panoptic_quality_matches_torchmetrics(seed):
    rng = np.random.default_rng(seed)
    true_ids = rng.integers(0, 9, (3, 4)).repeat(8, 0).repeat(8, 1)
    predicted_ids = np.roll(true_ids, rng.integers(0, 4, 2), (0, 1))
    predicted_ids[predicted_ids == 0] = rng.integers(0, 9)

    def to_panoptic_map(ids):
        return PanopticMap(ids, {i: Segment(1 + i % 3) for i in np.unique(ids).tolist() if i})

    def to_tensor(ids):
        return torch.from_numpy(np.stack([(1 + ids % 3) * (ids > 0), ids], -1))[None]

    metric = PanopticQuality({1, 2, 3}, set(), allow_unknown_preds_category=True, return_sq_and_rq=True)
    assert compute_panoptic_quality([(to_panoptic_map(true_ids), to_panoptic_map(predicted_ids))])[:3] == pytest.approx(
        metric(to_tensor(predicted_ids), to_tensor(true_ids)).tolist()
    )
