"""The effect of a verdict on one object, and of its undo, on an image's label and pseudo-label."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from db.catalog.images import ImageRecord
from db.predictions.objects import find_box, find_mark
from detector.data.errors import UserError
from detector.data.labels import Detection, Evidence, Mark, Mask, Origin, PseudoLabel, PseudoLabelSource, Rejection
from detector.data.matching import SAME_OBJECT_IOU, compute_overlaps


class ObjectChangedError(UserError):
    def __init__(self, record: ImageRecord) -> None:
        super().__init__(f"this object of {record.file.name} was changed meanwhile")


def select_origin(old_mark: Mark | None, is_edited: bool) -> Origin:
    """Return the origin of a box that replaces `old_mark` after a user saw it. A new class does not affect it."""
    if old_mark and old_mark.is_box and old_mark.origin != Origin.ACCEPTED:  # only its class was predicted
        return old_mark.origin
    return Origin.CORRECTED if is_edited else Origin.ACCEPTED


@dataclass(frozen=True)
class ObjectEdit:
    """The replacement of one object's mark. Each method takes the image's state before its own change."""

    old_mark: Mark | None  # None for an object that a count or tag implies
    detection: Detection  # the box that was served
    new_mark: Mark | None  # None for a deletion

    @property
    def _old_box(self) -> Mark:
        return Mark(self.detection.corners, self.detection.class_id)

    @property
    def _rejection(self) -> Rejection:
        return Rejection(self.detection.class_id, self.detection.corners)

    @property
    def _keeps_class(self) -> bool:
        return self.new_mark is not None and self.new_mark.class_id == self.detection.class_id

    def apply(self, record: ImageRecord) -> Evidence:
        """Return the new label. Raise ObjectChangedError if the object is no longer as it was served."""
        if record.label is None or not (self.old_mark or self._is_still_implied(record, record.label)):
            raise ObjectChangedError(record)
        evidence = record.label.with_marks(_replace_mark(record, self.old_mark, self.new_mark))
        is_implied = self.old_mark is None or any(tag.class_id == self.detection.class_id for tag in evidence.open_tags)
        if is_implied and not self._keeps_class:  # or the filter would select the same box for the tag
            return replace(evidence, rejections=(*evidence.rejections, self._rejection))
        return evidence

    def invert(self, record: ImageRecord, old_mask: Mask | None) -> Evidence:
        """Return the label without this edit. Raise ObjectChangedError if the object was edited again."""
        old_mark = self.old_mark and replace(self.old_mark, mask=old_mask)
        evidence = (record.label or Evidence()).with_marks(_replace_mark(record, self.new_mark, old_mark))
        return replace(evidence, rejections=tuple(other for other in evidence.rejections if other != self._rejection))

    def update_pseudo_label(self, record: ImageRecord, evidence: Evidence) -> PseudoLabel | None:
        """Return the pseudo-label for `evidence`, the result of `apply`, or None if the worker has to compute it."""
        unmarked = _get_unmarked_detections(record)
        if self.old_mark is None:
            if (index := find_box(unmarked, self._old_box)) is None:
                return None
            del unmarked[index]
        return _rebuild_pseudo_label(record, evidence, {}, unmarked)

    def restore_pseudo_label(self, record: ImageRecord, evidence: Evidence) -> PseudoLabel | None:
        """Return the pseudo-label for `evidence`, the label after an undo, or None if the worker has to compute it."""
        unmarked = _get_unmarked_detections(record)
        if self.old_mark:
            return _rebuild_pseudo_label(record, evidence, {self.old_mark: self.detection}, unmarked)
        return _rebuild_pseudo_label(record, evidence, {}, [*unmarked, self.detection])

    def _is_still_implied(self, record: ImageRecord, label: Evidence) -> bool:
        """Return whether an unmarked object still has a pseudo-label box, or a tag and no verdict."""
        if find_box(_get_unmarked_detections(record), self._old_box) is not None:
            return True
        boxes = [self._old_box, self.new_mark or self._old_box]
        judged = [*(mark.corners for mark in label.marks), *(rejection.corners for rejection in label.rejections)]
        has_open_tag = any(tag.class_id == self.detection.class_id for tag in label.open_tags)
        return has_open_tag and float(compute_overlaps(boxes, judged).max(initial=0)) < SAME_OBJECT_IOU


def _replace_mark(record: ImageRecord, old_mark: Mark | None, new_mark: Mark | None) -> list[Mark]:
    """Return the image's marks with `old_mark` replaced by `new_mark`, keeping its other fields. Either may be None."""
    marks = list(record.label.marks if record.label else ())
    if old_mark is None:
        return [*marks, new_mark] if new_mark else marks
    if (index := find_mark(marks, old_mark)) is None:
        raise ObjectChangedError(record)
    if new_mark:
        marks[index] = replace(marks[index], at=new_mark.at, class_id=new_mark.class_id, origin=new_mark.origin)
    else:
        del marks[index]
    return marks


def _get_unmarked_detections(record: ImageRecord) -> list[Detection]:
    return list(record.pseudo_label.kept[len(record.label.marks) :]) if record.label and record.pseudo_label else []


def _rebuild_pseudo_label(
    record: ImageRecord, evidence: Evidence, new_detections: dict[Mark, Detection], unmarked: Sequence[Detection]
) -> PseudoLabel | None:
    """Return a box per mark of `evidence`, from `record` or `new_detections`, then `unmarked`, if all exist."""
    previous = record.pseudo_label
    if previous is None and not record.is_fully_boxed:
        return None
    previous_marks = (record.label or Evidence()).without_masks().marks
    detections_by_mark = dict(zip(previous_marks, previous.kept if previous else (), strict=False)) | new_detections
    kept = []
    for mark in evidence.without_masks().marks:
        if mark.is_box and mark.class_id:
            kept.append(Detection(mark.corners, mark.class_id, 1.0, PseudoLabelSource.BOX))
        elif mark in detections_by_mark:
            kept.append(detections_by_mark[mark])
        else:
            return None
    kept += unmarked
    class_ids = [detection.class_id for detection in kept]
    if any(tag.count and class_ids.count(tag.class_id) > tag.count for tag in evidence.tags):
        return None
    has_all_objects = all(class_ids.count(tag.class_id) >= (tag.count or 1) for tag in evidence.tags)
    is_satisfied = has_all_objects and not any(detection.dropped for detection in kept)
    return PseudoLabel(tuple(kept), previous.dropped if previous else (), is_satisfied)
