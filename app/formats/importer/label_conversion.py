"""Validation of parsed labels, and their conversion to the project's class ids and to pixels."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from app.common.report import Report
from app.formats.base.box_conventions import TOLERANCE_PIXELS, is_overhanging
from app.formats.base.records import FileLabel, LabelFile
from db.catalog.images import ImageFile
from detector.data.errors import UserError
from detector.data.labels import MAX_OBJECTS, Detection, Evidence, Mark, Mask, Tag

UNSTATED_SCORE = 0.5  # of a prediction whose file gives no score


@dataclass(frozen=True, slots=True)
class ConvertedLabel:
    """What one label file states about one image."""

    file: LabelFile
    path: Path  # of the file that has the label; differs from `file.path` in a format with one file per image
    evidence: Evidence | None
    covered: frozenset[int]
    is_weak: bool = False  # it has no boxes, so it adds to the image's boxes instead of replacing them
    predictions: tuple[Detection, ...] = ()
    only_if_unlabelled: bool = False  # it is not exhaustive, or was inferred, so any other label takes precedence


def is_prediction_file(file: LabelFile) -> bool:
    return all(label.evidence is None for label in file.labels) and any(label.predictions for label in file.labels)


class LabelConverter:
    """Converts the labels of `file`. `class_ids_by_name` may lack the classes of a prediction file."""

    def __init__(
        self,
        file: LabelFile,
        class_ids_by_name: Mapping[str, int],
        project_class_ids: frozenset[int],
        min_score: float,
        report: Report,
    ) -> None:
        self._file = file
        self._min_score = min_score
        self._report = report
        # The file's class ids -> the project's.
        self._class_ids = {file_id: class_ids_by_name.get(name) for file_id, name in enumerate(file.classes, 1)}
        self._changed_ids = {file_id: class_id for file_id, class_id in self._class_ids.items() if file_id != class_id}
        self.covered_ids = project_class_ids if file.is_table else frozenset(filter(None, self._class_ids.values()))

    def convert_label(self, label: FileLabel, image: ImageFile) -> ConvertedLabel:
        """Raise UserError, with the label's position in its file, if `label` is invalid for `image`."""
        file = self._file
        if label.evidence and not self.covered_ids:
            raise UserError(f"{file.name} names no class and the project has none; add the classes first")
        try:
            _check_size(label, image)
            # The parsed evidence is released at once, since a dataset can have millions of boxes.
            evidence = label.evidence = _convert_evidence(label, image, self._changed_ids)
        except UserError as error:
            raise file.create_error(label, error) from error
        path = label.file or file.path
        covered = self.covered_ids
        if label.unchecked_class_ids:
            covered = covered.difference(self._class_ids[file_id] for file_id in label.unchecked_class_ids)
        predictions = self._convert_predictions(label, image) if label.predictions else ()
        if evidence is None or (label.predictions and evidence == Evidence()):
            return ConvertedLabel(file, path, None, covered, predictions=predictions)
        if label.predictions:
            predicted_ids = {self._class_ids.get(prediction.mark.class_id or 0) for prediction in label.predictions}
            covered = covered.difference(predicted_ids - evidence.class_ids)
            evidence = _add_open_tags(evidence)
        has_boxes = evidence.crowds or any(mark.is_box for mark in evidence.marks)
        is_weak = not has_boxes and (file.is_table or bool(evidence.marks or evidence.tags))
        return ConvertedLabel(file, path, evidence, covered, is_weak, predictions, bool(label.predictions))

    def _convert_predictions(self, label: FileLabel, image: ImageFile) -> tuple[Detection, ...]:
        """Return the usable predictions, highest score first. The others are reported: they are nobody's work."""
        size = image.width, image.height
        detections = []
        skip_reasons = set()
        for prediction in label.predictions:
            mark = _denormalize_mark(prediction.mark, size) if label.is_normalized else prediction.mark
            score = prediction.score
            if not (class_id := self._class_ids.get(mark.class_id or 0)):
                skip_reasons.add("whose class is not in the project")
            elif not mark.is_box:
                skip_reasons.add("that are points")
            elif score is not None and score < self._min_score:
                skip_reasons.add(f"that score below {self._min_score:g}")
            else:
                try:
                    (box,) = Evidence((Mark(mark.at),)).clip_to_image(*size).marks
                except UserError:
                    skip_reasons.add("that have no area inside the image")
                    continue
                detections.append(Detection(box.corners, class_id, UNSTATED_SCORE if score is None else score))
        if len(detections) > MAX_OBJECTS:
            skip_reasons.add(f"after the best {MAX_OBJECTS:,}")
        for reason in sorted(skip_reasons):
            self._report.notes[f"Skipped the predictions {reason}"].append(label.display_name)
        return tuple(sorted(detections, key=lambda detection: -detection.score)[:MAX_OBJECTS])


def _add_open_tags(evidence: Evidence) -> Evidence:
    """Tag each marked class without a count, so that its unmarked objects are not trained or exported as background."""
    untagged_ids = evidence.class_ids - {tag.class_id for tag in evidence.tags}
    return replace(evidence, tags=(*evidence.tags, *map(Tag, sorted(untagged_ids))))


def _check_size(label: FileLabel, image: ImageFile) -> None:
    size = image.width, image.height
    if any(declared and declared != actual for declared, actual in zip(label.size, size, strict=True)):
        hint = "; the labels may ignore its EXIF rotation" if label.size == size[::-1] else ""
        declared_size = "×".join(map(str, label.size))
        raise UserError(f"the file says {declared_size} but the upright image is {image.width}×{image.height}{hint}")


def _convert_evidence(label: FileLabel, image: ImageFile, class_ids: Mapping[int, int | None]) -> Evidence | None:
    size = image.width, image.height
    evidence = label.evidence
    if evidence is None:
        return None
    if label.is_normalized:
        marks = tuple(_denormalize_mark(mark, size) for mark in evidence.marks)
        crowds = (
            replace(crowd, corners=_denormalize_mark(Mark(crowd.corners), size).corners) for crowd in evidence.crowds
        )
        evidence = replace(evidence, marks=marks, crowds=tuple(crowds))
    for x, y in (mark.at for mark in evidence.marks if not mark.is_box):
        if min(x, y, image.width - x, image.height - y) < -TOLERANCE_PIXELS:
            raise UserError(f"the point ({x:g}, {y:g}) lies outside the {image.width}×{image.height} image")
    if label.overhang_hint and any(is_overhanging(mark.corners, size) for mark in evidence.marks if mark.is_box):
        raise UserError(f"a box leaves the {image.width}×{image.height} image; {label.overhang_hint}")
    if label.extra_crowds:
        evidence = replace(evidence, crowds=evidence.crowds + label.extra_crowds)
    evidence = (evidence.remap_classes(class_ids) if class_ids else evidence).clip_to_image(*size)
    evidence.validate()
    return evidence


def _denormalize_mark(mark: Mark, size: tuple[int, int]) -> Mark:
    def to_pixels(coordinates: tuple[float, ...]) -> tuple[float, ...]:
        return tuple(round(value * size[index % 2], 3) for index, value in enumerate(coordinates))

    return replace(mark, at=to_pixels(mark.at), mask=mark.mask and Mask(tuple(map(to_pixels, mark.mask.rings))))
