"""COCO detection: one JSON file for a dataset or a split, and results lists that refer to such a file."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, Required, TypedDict

from pydantic import FiniteFloat

from app.formats.base.attributes import ShapeAttributes, parse_attributes, parse_flag
from app.formats.base.box_conventions import TOLERANCE_PIXELS, SizeCheck, has_only_fractions
from app.formats.base.geometry import compute_bounding_box, pair_coordinates, rotate_box
from app.formats.base.items import MODEL_SOURCE
from app.formats.base.label_builder import LabelFileBuilder
from app.formats.base.parsing import (
    Record,
    UnknownFormatError,
    parse_number,
    parse_origin,
    parse_record,
    parse_split,
    prefix_errors,
)
from app.formats.base.reader import DatasetReader, SourceDataset, SourceFile
from app.formats.base.records import FileLabel
from app.formats.base.segment_maps import compute_bitmap_box
from app.formats.base.shapes import KEYPOINTS_NOTE, ShapeCollector
from app.formats.base.weak_label import WeakLabel
from detector.data import masks
from detector.data.errors import UserError
from detector.data.labels import BoxXYXY, Evidence, Mask

CocoId = int | str  # "007" and 7 are different ids
ATTRIBUTE_FIELDS = frozenset({"score", "confidence", "difficult", "truncated", "ignore"})
PLACEHOLDER_NAMES = ("_background_", "__background__", "__ignore__")  # converters declare them, without objects
CROWD_NOTE = "Imported annotations with iscrowd as crowd regions, which are not trained on"
CVAT_MASK_NOTE = "Imported masks with iscrowd as single objects, because CVAT sets it on every mask"


class Category(Record):
    id: CocoId
    name: str
    supercategory: Any = None
    isthing: bool | None = None


class CocoImage(Record):
    id: CocoId
    file_name: str
    width: int | None = None
    height: int | None = None
    # Extensions that omnilabel's export writes.
    confirmed_empty: bool = False
    unlabelled: bool = False
    unchecked_category_ids: list[CocoId] = []
    split: Any = None
    weak_label: WeakLabel | None = None

    def get_unchecked_class_ids(self, class_ids: Mapping[CocoId, int]) -> frozenset[int]:
        """Map `unchecked_category_ids` through `class_ids`, ignoring undeclared categories."""
        return frozenset(class_ids[key] for key in self.unchecked_category_ids if key in class_ids)


class _Annotation(TypedDict, total=False):
    """Not a Record, because a dict is validated several times as fast."""

    image_id: Required[CocoId]
    category_id: Required[CocoId]
    bbox: list[FiniteFloat] | None
    area: Any
    segmentation: Any
    keypoints: list[FiniteFloat] | None
    iscrowd: bool | None
    score: Any
    confidence: Any
    difficult: Any
    truncated: Any
    ignore: Any
    attributes: Any  # CVAT's and Datumaro's
    source: Any
    mask_source: Any


class _Results(Record):
    annotations: list[_Annotation] = []


class _Dataset(_Results):
    categories: list[Category]
    images: list[CocoImage] = []


class _Index(NamedTuple):
    """What a file's annotations refer to, by id."""

    path: Path
    images: dict[CocoId, CocoImage]
    categories: dict[CocoId, Category]


class CocoReader(DatasetReader):
    format_name = "COCO"
    suffixes = (".json",)

    def __init__(self, dataset: SourceDataset) -> None:
        super().__init__(dataset)
        self._indexes: list[_Index] = []
        self._results: list[tuple[Path, list[_Annotation]]] = []

    def read_file(self, file: SourceFile) -> bool:
        if file.path.name == "metadata.jsonl":  # an export for Hugging Face repeats its COCO file in these
            return file.path.parent.parent / "annotations.json" in self.dataset.paths
        match file.json:
            case {"info": {"part_of": str(full_name)}} if file.path.parent.parent / full_name in self.dataset.paths:
                pass  # one split of an omnilabel export whose full file is also being imported
            case {"categories": _, "images": [*_], "annotations": _} | {"categories": [] | [{"id": _, "name": _}, *_]}:
                self._read_dataset(file.path, parse_record(_Dataset, file.json, file.path.name))
            case [{"image_id": _, "category_id": _}, *_]:
                results = parse_record(_Results, {"annotations": file.json}, file.path.name)
                self._results.append((file.path, results.annotations))
            case {"images": [*_], "annotations": [{"category_id": _}, *_]}:
                raise UserError(f"{file.path.name} has no categories, so the names of its classes are unknown")
            case _:
                return False
        return True

    def finish(self) -> None:
        for path, annotations in self._results:
            try:
                index = self._find_index(path, annotations)
            except UnknownFormatError as error:
                if not (self._indexes or self.dataset.image_paths):
                    raise
                self.dataset.report.notes[f"Skipped, because {error.reason}"].append(
                    self.dataset.get_relative_name(path)
                )
                continue
            images = {annotation["image_id"]: index.images[annotation["image_id"]] for annotation in annotations}
            _FileParser(self.dataset, index._replace(path=path, images=images), is_results=True).parse(annotations)

    def _read_dataset(self, path: Path, content: _Dataset) -> None:
        with prefix_errors(path.name):
            for position, category in enumerate(content.categories):
                if not category.name.strip():
                    raise UserError(f"categories.{position} (id {category.id}) has an empty name")
            images = _index_by_id(content.images, "image", "file_name")
            categories = _index_by_id(_list_class_categories(content), "category", "name")
        self._indexes.append(_Index(path, images, categories))
        _FileParser(self.dataset, self._indexes[-1]).parse(content.annotations)

    def _find_index(self, path: Path, annotations: list[_Annotation]) -> _Index:
        """Return the dataset file that declares the ids of a results list."""
        image_ids = {annotation["image_id"] for annotation in annotations}
        category_ids = {annotation["category_id"] for annotation in annotations}
        indexes_by_meaning = {
            (
                tuple(index.images[image_id].file_name for image_id in image_ids),
                tuple(index.categories[category_id].name for category_id in category_ids),
            ): index
            for index in self._indexes
            if image_ids <= index.images.keys() and category_ids <= index.categories.keys()
        }
        if len(indexes_by_meaning) == 1:
            return next(iter(indexes_by_meaning.values()))
        amount = "more than one" if indexes_by_meaning else "no"
        reason = f"it is a COCO results list of predictions, and {amount} COCO file in the import declares its ids"
        raise UnknownFormatError(f"{path.name} cannot be used, because {reason}; import both together", reason)


def _index_by_id[Entry: (CocoImage, Category)](entries: Iterable[Entry], noun: str, key: str) -> dict[CocoId, Entry]:
    """Return `entries` by id. A repeated entry, as VIA writes, must have the same value in the field `key`."""
    entries_by_id: dict[CocoId, Entry] = {}
    for entry in entries:
        first = entries_by_id.setdefault(entry.id, entry)
        if first is not entry and getattr(first, key) != getattr(entry, key):
            raise UserError(f"duplicate {noun} id {entry.id}, for {getattr(first, key)!r} and {getattr(entry, key)!r}")
    return entries_by_id


def _list_class_categories(dataset: _Dataset) -> list[Category]:
    """Return the categories, except unused placeholders, such as Roboflow's supercategory of all classes."""
    supercategories = [category.supercategory for category in dataset.categories]
    used_ids = {annotation["category_id"] for annotation in dataset.annotations}
    return [
        category
        for category in dataset.categories
        if category.id in used_ids
        or not (
            category.name in PLACEHOLDER_NAMES
            or (category.supercategory == "none" and category.name in supercategories)
        )
    ]


def _resolve_id(key: CocoId, entries: Mapping[CocoId, object], field_name: str) -> CocoId:
    """Return `key` as `entries` spells it: VIA writes the id 7 as "7" in its annotations."""
    if key in entries:
        return key
    other_key = str(key) if isinstance(key, int) else int(key) if key.isdecimal() and len(key) < 20 else key
    if other_key not in entries or str(other_key) != str(key):
        raise UserError(f"its {field_name} {key!r} is not declared")
    return other_key


class _FileParser:
    def __init__(self, dataset: SourceDataset, index: _Index, is_results: bool = False) -> None:
        self._index = index
        self._is_results = is_results
        class_names = (category.name for category in index.categories.values())
        self._builder = LabelFileBuilder(dataset, CocoReader.format_name, index.path, class_names)
        get_class_id = self._builder.classes.get_class_id
        self._class_ids = {key: get_class_id(category.name) for key, category in index.categories.items()}
        self._size_check = SizeCheck()

    def parse(self, annotations: list[_Annotation]) -> None:
        """Add the file's labels to the dataset."""
        path, images, categories = self._index
        annotations_by_image: dict[CocoId, dict[int, _Annotation]] = defaultdict(dict)
        for position, annotation in enumerate(annotations):
            try:
                annotations_by_image[_resolve_id(annotation["image_id"], images, "image_id")][position] = annotation
            except UserError as error:
                raise UserError(f"{path.name}, annotations.{position}: {error}") from error
        for position, image in enumerate(images.values()):
            self._add_image(image, f"images.{position}", annotations_by_image.pop(image.id, {}))
        file = self._builder.file
        file.has_provenance = True
        if overhang_hint := self._size_check.finish():
            for label in file.labels:
                label.overhang_hint = overhang_hint
        self._builder.finish()
        stuff_ids = (self._class_ids[key] for key, category in categories.items() if category.isthing is False)
        file.stuff_classes = [file.classes[class_id - 1] for class_id in stuff_ids]

    def _add_image(self, image: CocoImage, location: str, annotations: Mapping[int, _Annotation]) -> None:
        file_name = self._index.path.name
        shapes = self._builder.create_collector(image.file_name)
        for position, annotation in annotations.items():
            if image.weak_label and annotation.get("source") == MODEL_SOURCE:
                continue
            annotation_location = f"{file_name}, annotations.{position}"
            try:
                self._add_annotation(shapes, annotation, image, annotation_location)
            except UserError as error:
                raise UserError(f"{annotation_location}: {error}") from error
        boxes = (
            entry.get("bbox") for entry in annotations.values() if not (entry.get("source") or entry.get("keypoints"))
        )
        if has_only_fractions(filter(None, boxes)):
            raise UserError(
                f"{file_name}, {location} ({image.file_name}): its bboxes are fractions of the image size, which may"
                " start at a corner or at the centre; COCO needs left, top, width and height in pixels"
            )
        label = FileLabel(image.file_name, location, None, (image.width, image.height))
        is_complete = image.confirmed_empty and not self._is_results
        self._builder.add_label(label, shapes, is_complete, detect_fractions=False)
        if self._is_results:
            return
        label.split = parse_split(image.split)
        label.unchecked_class_ids = image.get_unchecked_class_ids(self._class_ids)
        label.is_unlabelled |= image.unlabelled
        if image.weak_label:
            with prefix_errors(f"{file_name}, {location}"):
                get_class_id = self._builder.classes.get_class_id
                label.evidence = image.weak_label.restore_label(label.evidence or Evidence(), get_class_id)

    def _add_annotation(self, shapes: ShapeCollector, annotation: _Annotation, image: CocoImage, location: str) -> None:
        categories = self._index.categories
        class_name = categories[_resolve_id(annotation["category_id"], categories, "category_id")].name
        tool_attributes = value if isinstance(value := annotation.get("attributes"), dict) else {}
        attributes = _parse_attributes(shapes, annotation, tool_attributes)
        if not attributes.prediction_cause and (self._is_results or annotation.get("source") == MODEL_SOURCE):
            attributes = attributes._replace(prediction_cause="a model made them")
        mask = _parse_mask(shapes, annotation) if annotation.get("segmentation") else None
        bbox = annotation.get("bbox") or []
        if keypoints := annotation.get("keypoints"):
            if len(keypoints) == 3 and max(bbox[2:], default=0) <= 1:
                shapes.add_point(class_name, keypoints[:2], attributes)
                return
            shapes.add_note(KEYPOINTS_NOTE)

        if mask and not any(bbox):
            box = _compute_mask_box(mask, annotation.get("segmentation"))
        elif len(bbox) == 4:
            left, top, width, height = bbox
            box = left, top, left + width, top + height
            if not mask and (rotation := tool_attributes.get("rotation")):  # CVAT's bbox is the unrotated box
                box = compute_bounding_box(rotate_box(box, parse_number(str(rotation), "attributes.rotation")))
            elif self._size_check.may_be_corners and not annotation.get("source"):
                fault = _find_corner_sign(bbox, annotation.get("area"), mask)
                self._size_check.add_box(bbox, (image.width, image.height), location, fault)
        else:
            raise UserError(f"expected a bbox of 4 numbers or a segmentation, got a bbox of {len(bbox)}")
        shapes.add_box(class_name, box, attributes, mask=mask)


def _find_corner_sign(bbox: list[float], area: object, mask: Mask | None) -> str:
    """Return which other field of an annotation matches `bbox` only if that is two corners, or "" if none does."""
    x, y, a, b = bbox
    if max(x, y) <= 2 * TOLERANCE_PIXELS:
        return ""  # both readings give the same box
    if mask and mask.rings:
        is_match = math.dist(_compute_mask_box(mask, None), bbox) <= TOLERANCE_PIXELS
        return "has the corners of its polygon" if is_match else ""
    is_match = isinstance(area, int | float) and abs(area - (a - x) * (b - y)) < 0.5 <= abs(area - a * b)
    return "contradicts its area" if is_match else ""


def _parse_attributes(
    shapes: ShapeCollector, annotation: _Annotation, tool_attributes: dict[str, object]
) -> ShapeAttributes:
    origin = parse_origin(annotation.get("source"))
    if not (tool_attributes or annotation.get("iscrowd")) and ATTRIBUTE_FIELDS.isdisjoint(annotation):
        return parse_attributes({}, origin)
    values = {key.lower(): value for key, value in tool_attributes.items()} | dict(annotation)
    if parse_flag(values.get("is_crowd")):  # the attribute with which a CVAT user marks a real crowd
        values["iscrowd"] = True
    elif annotation.get("iscrowd") and "occluded" in values and isinstance(annotation.get("segmentation"), dict):
        values["iscrowd"] = False
        shapes.add_note(CVAT_MASK_NOTE)
    elif annotation.get("iscrowd") and not annotation.get("source"):
        shapes.add_note(CROWD_NOTE)
    return parse_attributes(values, origin)


def _parse_mask(shapes: ShapeCollector, annotation: _Annotation) -> Mask | None:
    """Return the annotation's mask, or None if it is predicted or malformed."""
    if annotation.get("mask_source") == MODEL_SOURCE:
        return None
    segmentation = annotation.get("segmentation")
    if isinstance(segmentation, list) and len(segmentation) >= 6 and isinstance(segmentation[0], int | float):
        segmentation = [segmentation]  # VIA omits the outer list
    try:
        return masks.from_coco(segmentation)
    except UserError as error:
        shapes.add_note(f"Kept only the box, because {error}")
        return None


def _compute_mask_box(mask: Mask, segmentation: Any) -> BoxXYXY:
    if mask.rings:
        return compute_bounding_box(point for polygon in mask.rings for point in pair_coordinates(polygon))
    height, width = segmentation["size"]
    masks.create_bitmap(width, height)  # validates the size
    bitmap = masks.to_bitmap(mask, width, height)
    return compute_bitmap_box(bitmap) if bitmap.any() else (0, 0, 0, 0)
