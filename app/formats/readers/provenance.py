"""Reads `omnilabel.json`, the sidecar file of an export in YOLO, VOC or CSV."""

from dataclasses import replace
from itertools import zip_longest
from pathlib import Path

from pydantic import PositiveInt

from app.formats.base.class_list import ClassList
from app.formats.base.flags import set_crowd_flags, set_mark_flags
from app.formats.base.items import MODEL_SOURCE
from app.formats.base.parsing import Record, parse_origin, parse_record
from app.formats.base.reader import DatasetReader, SourceDataset, SourceFile
from app.formats.base.records import FileLabel, LabelFile, Prediction
from app.formats.base.weak_label import WeakLabel
from detector.data.labels import BoxXYXY, Crowd, Evidence


class _BoxProvenance(Record):
    source: str
    mask_source: str = ""
    score: float | None = None
    flags: list[str] = []


class _ImageProvenance(Record):
    confirmed_empty: bool = False
    unchecked_classes: list[str] = []
    boxes: list[_BoxProvenance] = []  # in the order of the label file
    crowds: list[tuple[str, BoxXYXY]] = []
    crowd_flags: list[list[str]] = []  # in the order of `crowds`
    weak_label: WeakLabel | None = None
    size: tuple[PositiveInt, PositiveInt] = (1, 1)  # written with `weak_label`


class _Provenance(Record):
    classes: list[str]
    labels: dict[str, _ImageProvenance]  # by label file, or by image name for a table


class ProvenanceReader(DatasetReader):
    """Applies each sidecar to the labels that other readers found in its directory."""

    format_name = ""  # a sidecar is not a format of its own

    def __init__(self, dataset: SourceDataset) -> None:
        super().__init__(dataset)
        self._sidecars: list[SourceFile] = []

    def read_file(self, file: SourceFile) -> bool:
        match file.json:
            case {"omnilabel": 1}:
                self._sidecars.append(file)
                return True
        return False

    def finish(self) -> None:
        for sidecar in self._sidecars:
            provenance = parse_record(_Provenance, sidecar.json, sidecar.path.name)
            for label_file in self.dataset.label_files:
                if not label_file.has_provenance:
                    _apply_to_file(label_file, provenance, sidecar.path.parent)


def _apply_to_file(file: LabelFile, provenance: _Provenance, directory: Path) -> None:
    """Update the labels of `file` that lie in `directory`, and restore the exported class order."""
    labels_in_directory = [label for label in file.labels if (label.file or file.path).is_relative_to(directory)]
    if not labels_in_directory:
        return
    classes = ClassList([*provenance.classes, *file.classes])
    new_ids = {class_id: classes.get_class_id(name) for class_id, name in enumerate(file.classes, 1)}
    for label in file.labels:
        label.evidence = label.evidence and label.evidence.remap_classes(new_ids)
        label.predictions = tuple(
            replace(prediction, mark=replace(prediction.mark, class_id=new_ids.get(prediction.mark.class_id or 0)))
            for prediction in label.predictions
        )
        label.unchecked_class_ids = frozenset(new_ids[class_id] for class_id in label.unchecked_class_ids)
    for label in labels_in_directory:
        key = label.file.relative_to(directory).as_posix() if label.file else label.image
        if image_provenance := provenance.labels.get(key):
            _apply_to_label(label, image_provenance, classes)
    file.classes = classes.names


def _apply_to_label(label: FileLabel, provenance: _ImageProvenance, classes: ClassList) -> None:
    label.unchecked_class_ids = frozenset(map(classes.get_class_id, provenance.unchecked_classes))
    if not (label.evidence or provenance.confirmed_empty or provenance.crowds):
        return
    evidence = label.evidence or Evidence()
    is_unedited = len(evidence.marks) == len(provenance.boxes)
    if any(box.source == MODEL_SOURCE for box in provenance.boxes) and not (is_unedited and provenance.weak_label):
        # Either no user labelled the image, or the users' boxes can no longer be told from the model's.
        scores = [box.score for box in provenance.boxes] if is_unedited else []
        label.predictions += tuple(Prediction(mark, score) for mark, score in zip_longest(evidence.marks, scores))
        label.evidence = None
        return
    if is_unedited:
        marks = (
            set_mark_flags(
                replace(mark, origin=parse_origin(box.source), mask=mark.mask if box.mask_source else None), box.flags
            )
            for mark, box in zip(evidence.marks, provenance.boxes, strict=True)
            if box.source != MODEL_SOURCE
        )
        evidence = replace(evidence, marks=tuple(marks))
    if weak_label := provenance.weak_label:
        weak_label = weak_label.normalize_marks(*provenance.size) if label.is_normalized else weak_label
        evidence = weak_label.restore_label(evidence, classes.get_class_id)
    label.evidence = evidence
    crowd_flags = dict(enumerate(provenance.crowd_flags))
    label.extra_crowds = tuple(
        set_crowd_flags(Crowd(classes.get_class_id(name), box), crowd_flags.get(index, ()))
        for index, (name, box) in enumerate(provenance.crowds)
    )
