"""COCO panoptic: a JSON file, and beside it a directory of the same name with one PNG of segment ids per image."""

from collections.abc import Iterator
from pathlib import Path, PureWindowsPath

import numpy as np

from app.formats.base.items import MODEL_SOURCE
from app.formats.base.parsing import Record, parse_record, parse_split, prefix_errors, read_json
from app.formats.base.reader import DatasetReader, SourceFile
from app.formats.base.records import FileLabel, LabelFile, Prediction
from app.formats.base.segment_maps import RGB_WEIGHTS, compute_bitmap_box
from app.formats.readers.coco import Category, CocoId, CocoImage
from detector.data import images as decoder
from detector.data import masks
from detector.data.errors import UserError
from detector.data.labels import Crowd, Evidence, Mark
from detector.data.panoptic import PanopticMap, PanopticQuality, Segment, compute_panoptic_quality


class _SegmentInfo(Record):
    id: int
    category_id: CocoId
    iscrowd: bool = False
    source: str = ""


class _Annotation(Record):
    image_id: CocoId
    file_name: str
    segments_info: list[_SegmentInfo]


class _Dataset(Record):
    categories: list[Category]
    images: list[CocoImage]
    annotations: list[_Annotation]


class _PanopticFile:
    """A parsed panoptic JSON file, which loads its PNG maps on demand."""

    def __init__(self, path: Path, content: object) -> None:
        self._path = path
        dataset = parse_record(_Dataset, content, path.name)
        self.categories = dataset.categories
        self.annotations = dataset.annotations
        self.images_by_id = {image.id: image for image in dataset.images}
        self._class_names = {category.id: category.name for category in dataset.categories}

    def load_map(self, index: int) -> PanopticMap:
        """Validate `annotations[index]` and return its map. Each segment's `class_id` is the category's name."""
        annotation = self.annotations[index]
        png_path = PureWindowsPath(annotation.file_name)  # accepts both separators
        with prefix_errors(f"{self._path.name}, annotations.{index}"):
            category_ids = {segment.category_id for segment in annotation.segments_info}
            if annotation.image_id not in self.images_by_id or not category_ids <= self._class_names.keys():
                raise UserError("its image_id or a category_id is not declared")
            if png_path.anchor or ".." in png_path.parts:
                raise UserError("the name leads outside the dataset directory")
            try:
                png = decoder.decode_image(self._path.with_suffix("").joinpath(*png_path.parts))
            except decoder.UnreadableImageError as error:
                raise UserError(f"{self._path.stem}/{annotation.file_name} cannot be used, because {error}") from error
        segments = {
            segment.id: Segment(self._class_names[segment.category_id], segment.iscrowd)
            for segment in annotation.segments_info
        }
        return PanopticMap(np.asarray(png) @ RGB_WEIGHTS, segments)


class PanopticReader(DatasetReader):
    format_name = "COCO panoptic"
    suffixes = (".json",)

    def read_file(self, file: SourceFile) -> bool:
        match file.json:
            case {"annotations": [{"segments_info": _}, *_]}:
                self.dataset.label_files.append(_parse_dataset(file.path, file.json))
                self.dataset.mask_directories.append(file.path.with_suffix(""))
                return True
        return False


def _parse_dataset(path: Path, content: object) -> LabelFile:
    file = _PanopticFile(path, content)
    class_names = [category.name for category in file.categories]
    class_ids = {category.id: class_id for class_id, category in enumerate(file.categories, 1)}
    labels = []
    for index, annotation in enumerate(file.annotations):
        panoptic_map = file.load_map(index)
        image = file.images_by_id[annotation.image_id]
        evidence = _convert_to_evidence(panoptic_map, class_names)
        predictions: tuple[Prediction, ...] = ()
        if any(segment.source == MODEL_SOURCE for segment in annotation.segments_info):
            predictions, evidence = tuple(map(Prediction, evidence.marks)), Evidence()
        labels.append(
            FileLabel(
                image.file_name,
                f"annotations.{index}",
                evidence if evidence.marks or evidence.crowds or image.confirmed_empty else None,
                size=panoptic_map.ids.shape[::-1],
                split=parse_split(image.split),
                unchecked_class_ids=image.get_unchecked_class_ids(class_ids),
                predictions=predictions,
            )
        )
    stuff_classes = [category.name for category in file.categories if category.isthing is False]
    return LabelFile(PanopticReader.format_name, path, class_names, labels, stuff_classes)


def _convert_to_evidence(panoptic_map: PanopticMap, class_names: list[str]) -> Evidence:
    marks, crowds = [], []
    for segment_id, segment in panoptic_map.segments.items():
        bitmap = panoptic_map.ids == segment_id
        if not bitmap.any():
            continue
        class_id = class_names.index(segment.class_id) + 1
        box = compute_bitmap_box(bitmap)
        mask = masks.from_bitmap(bitmap)
        if segment.is_crowd:
            crowds.append(Crowd(class_id, box, mask))
        else:
            marks.append(Mark(box, class_id, mask=mask))
    return Evidence(tuple(marks), crowds=tuple(crowds))


def compare_files(truth_path: Path, prediction_path: Path) -> PanopticQuality:
    """Score one panoptic file against another. Images are paired by file name, and classes by name."""
    truth, prediction = (_PanopticFile(path, read_json(path)) for path in (truth_path, prediction_path))
    names = {image.id: image.file_name.removeprefix("images/") for image in prediction.images_by_id.values()}
    indices_by_name = {names.get(annotation.image_id): index for index, annotation in enumerate(prediction.annotations)}

    def iterate_pairs() -> Iterator[tuple[PanopticMap, PanopticMap]]:
        for index, annotation in enumerate(truth.annotations):
            true_map = truth.load_map(index)
            file_name = truth.images_by_id[annotation.image_id].file_name
            prediction_index = indices_by_name.get(file_name.removeprefix("images/"))
            if prediction_index is None:
                raise UserError(f"{prediction_path.name} has no segments for {file_name}")
            predicted_map = prediction.load_map(prediction_index)
            if predicted_map.ids.shape != true_map.ids.shape:
                raise UserError(
                    f"the two maps of {file_name} differ in size: expected (height, width) {true_map.ids.shape},"
                    f" got {predicted_map.ids.shape}"
                )
            yield true_map, predicted_map

    return compute_panoptic_quality(iterate_pairs())
