"""Assembly of a LabelFile, with the decisions that depend on all of its images."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from itertools import chain
from pathlib import Path

from app.formats.base.box_conventions import MAX_NORMALIZED_COORDINATE, has_only_fractions
from app.formats.base.class_list import ClassList
from app.formats.base.keypoints import find_keypoint_class_ids
from app.formats.base.reader import DatasetReader, SourceDataset
from app.formats.base.records import ApplyOrder, FileLabel, LabelFile
from app.formats.base.shapes import KEYPOINTS_NOTE, ShapeCollector
from db.catalog.classes import normalize_name
from detector.data.errors import UserError
from detector.data.labels import Evidence, Tag

DEFAULT_CLASS_NAME = "object"
FRACTIONS_NOTE = "Read the coordinates as fractions of the image size"


def select_default_class(dataset: SourceDataset, file_name: str) -> str | None:
    """Return the class for a file that names none: the project's only class, or None if it has several."""
    if len(dataset.project_class_names) > 1:
        return None
    class_name = next(iter(dataset.project_class_names), DEFAULT_CLASS_NAME)
    dataset.report.notes[f"Used the class {class_name!r}, because the file names none"].append(file_name)
    return class_name


class LabelFileBuilder:
    """Collects the labels of one file, or of all files of a per-image format."""

    def __init__(self, dataset: SourceDataset, format_name: str, path: Path, class_names: Iterable[str] = ()) -> None:
        """`class_names` are the classes that the file declares."""
        self.classes = ClassList(class_names)
        self.file = LabelFile(format_name, path, self.classes.names, [])
        self._dataset = dataset
        self._has_declared_classes = bool(self.classes.names)
        self._choices: list[tuple[FileLabel, list[tuple[str, str]]]] = []
        self._complete_labels: list[FileLabel] = []
        self._skipped_class_names: set[str] = set()
        self._has_fractions = False
        self._subpixel_labels: list[FileLabel] = []  # their coordinates are too small to be pixels

    def create_collector(self, image_name: str, size: tuple[int, int] = (0, 0)) -> ShapeCollector:
        return ShapeCollector(image_name, self.classes, self._dataset.report, size)

    def add_label(
        self, label: FileLabel, shapes: ShapeCollector, is_complete: bool = False, detect_fractions: bool = True
    ) -> None:
        """Fill `label` from `shapes`. With `is_complete`, an image without shapes is confirmed empty."""
        evidence, label.predictions = shapes.build_label()
        if evidence.marks or evidence.tags or evidence.crowds:
            label.evidence = evidence
        elif shapes.has_skipped_shapes:
            label.is_unlabelled = True
        elif is_complete and not label.predictions:
            self._complete_labels.append(label)
        if detect_fractions and not label.is_normalized:
            marks = chain(evidence.marks, (prediction.mark for prediction in label.predictions))
            coordinates = [*(mark.at for mark in marks), *(crowd.corners for crowd in evidence.crowds)]
            if coordinates and all(max(values) <= MAX_NORMALIZED_COORDINATE for values in coordinates):
                self._subpixel_labels.append(label)
                self._has_fractions |= has_only_fractions(coordinates)
        if shapes.choices:
            self._choices.append((label, shapes.choices))
        self._skipped_class_names.update(shapes.skipped_class_names)
        self.file.labels.append(label)

    def finish(self) -> LabelFile:
        """Add the file to the dataset, and return it."""
        self._check_case_collisions()
        for label in self._subpixel_labels if self._has_fractions else ():  # 0, 0, 1, 1 is then the whole image
            label.is_normalized = True
            self._dataset.report.notes[FRACTIONS_NOTE].append(label.display_name)
        if not (self.file.is_table or self.file.has_provenance):
            self._remove_keypoints()
        has_shapes = bool(self.classes.used_ids)
        self._resolve_choices()
        used_keys = set(map(normalize_name, self.classes.used_ids))
        if skipped_keys := set(map(normalize_name, self._skipped_class_names)) - used_keys:
            self.file.remove_classes({name for name in self.file.classes if normalize_name(name) in skipped_keys})
        if not (self.file.classes or self.file.is_table or self._choices):
            # Its empty images and its objects without a class then cover every class.
            self.file.classes = list(self._dataset.project_class_names)
        # A tagging task says nothing of the objects in an image that has no tag.
        if self.file.is_table or (self.file.classes and (has_shapes or not self._choices)):
            for label in self._complete_labels:
                label.evidence = label.evidence or Evidence()
        self._dataset.label_files.append(self.file)
        return self.file

    def _check_case_collisions(self) -> None:
        for first, second in self.classes.list_case_collisions():
            if self._has_declared_classes:
                raise UserError(
                    f"{self.file.name}: the classes {first!r} and {second!r} differ only in letter case, which"
                    " omnilabel ignores; rename one, or give both the same name to merge them"
                )
            self._dataset.report.notes["Merged class names that differ only in letter case"].append(
                f"{first} and {second}"
            )

    def _remove_keypoints(self) -> None:
        """Remove the points that are keypoints without a group. A class that the project has is one of objects."""
        project_keys = set(map(normalize_name, self._dataset.project_class_names))
        removed_ids = dict.fromkeys(
            class_id
            for class_id in find_keypoint_class_ids(self.file.labels)
            if normalize_name(self.classes.names[class_id - 1]) not in project_keys
        )
        for label in self.file.labels if removed_ids else ():
            if label.evidence and not label.evidence.class_ids.isdisjoint(removed_ids):
                label.evidence = label.evidence.remap_classes(removed_ids)
                self._dataset.report.notes[KEYPOINTS_NOTE].append(label.display_name)
        for name in [name for name, class_id in self.classes.used_ids.items() if class_id in removed_ids]:
            del self.classes.used_ids[name]
            self._skipped_class_names.add(name)

    def _resolve_choices(self) -> None:
        """Add the choices that name a class of objects as tags, and report the others."""
        class_keys = self._find_object_class_keys()
        for label, choices in self._choices:
            evidence = label.evidence or Evidence()
            class_ids = evidence.class_ids
            tags = list(evidence.tags)
            for _, value in choices:
                if normalize_name(value) not in class_keys:
                    self._skipped_class_names.add(value)
                    note = f"Skipped the whole-image choice {value!r}; to import it as a tag, add that class first"
                    self._dataset.report.notes[note].append(label.display_name)
                elif (class_id := self.classes.use_class(value)) not in class_ids:  # or else it is redundant
                    class_ids.add(class_id)
                    tags.append(Tag(class_id))
            if tags:
                label.evidence = replace(evidence, tags=tuple(tags))

    def _find_object_class_keys(self) -> set[str]:
        """Return the normalised names of the classes that have shapes, or that the project has.

        A file without shapes is a tagging task. It adds every value of a control that offers one of the project's
        classes.
        """
        class_keys = set(map(normalize_name, (*self.classes.used_ids, *self._dataset.project_class_names)))
        if self.classes.used_ids:
            return class_keys
        keys_by_control = defaultdict(set)
        for _, choices in self._choices:
            for control, value in choices:
                keys_by_control[control].add(normalize_name(value))
        tag_keys = (keys for keys in keys_by_control.values() if keys & class_keys)
        return class_keys.union(*tag_keys)


class PerImageReader(DatasetReader):
    """Base class for formats with one label file per image. Their labels are collected into one LabelFile."""

    def __init__(self, dataset: SourceDataset) -> None:
        super().__init__(dataset)
        self.builder = LabelFileBuilder(dataset, self.format_name, dataset.root)
        self.builder.file.apply_order = ApplyOrder.PER_IMAGE_FILES

    def finish(self) -> None:
        if self.builder.file.labels:
            self.builder.finish()
