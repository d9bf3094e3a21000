"""Comparison of two labels of one image: what one would lose if the other replaced it, and whether they disagree."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from app.common.report import format_count
from app.formats.importer.label_conversion import ConvertedLabel
from detector.data.labels import Crowd, Evidence, Mark, Tag

ROUNDING_PIXELS = 0.51  # a box that was exported in whole pixels is still the same box
CONVERSION_PIXELS = 1.51  # converters also disagree on whether coordinates start at 0 or at 1


@dataclass(frozen=True, slots=True)
class Loss:
    """The numbers of users' annotations that a change removes or alters."""

    box_count: int = 0  # including crowd regions
    click_count: int = 0
    tag_count: int = 0  # including counts

    @property
    def total(self) -> int:
        return self.box_count + self.click_count + self.tag_count

    def __add__(self, other: Loss) -> Loss:
        return Loss(
            self.box_count + other.box_count, self.click_count + other.click_count, self.tag_count + other.tag_count
        )

    def __str__(self) -> str:
        counts = (self.box_count, "box", "boxes"), (self.click_count, "click", ""), (self.tag_count, "tag", "")
        return " and ".join(format_count(*arguments) for arguments in counts if arguments[0])


def compute_loss(old: Evidence, new: Evidence, tolerance: float = ROUNDING_PIXELS) -> Loss:
    """Count what `new` lacks of `old`. A click is kept by a box around it, and a box only with its mask and flags."""
    lost_marks = _find_lost_marks(old.marks, new.marks, tolerance)
    lost_crowds = _find_lost_marks(_convert_crowds(old.crowds), _convert_crowds(new.crowds), tolerance)
    box_count = sum(mark.is_box for mark in lost_marks)
    tag_count = sum(not _is_tag_kept(tag, new) for tag in old.tags)
    return Loss(box_count + len(lost_crowds), len(lost_marks) - box_count, tag_count)


def _convert_crowds(crowds: Sequence[Crowd]) -> list[Mark]:
    return [Mark(crowd.corners, crowd.class_id, mask=crowd.mask) for crowd in crowds]


def _is_tag_kept(tag: Tag, new: Evidence) -> bool:
    """Marks of the class supersede its count, and another count replaces it."""
    new_count = next((new_tag.count for new_tag in new.tags if new_tag.class_id == tag.class_id), None)
    return tag.class_id in new.class_ids and (None in (tag.count, new_count) or tag.count == new_count)


def _find_lost_marks(old: Sequence[Mark], new: Sequence[Mark], tolerance: float) -> list[Mark]:
    identical_marks = set(new)
    changed_marks = [mark for mark in old if mark not in identical_marks]
    if not (changed_marks and new):
        return changed_marks
    corners = np.array([mark.corners for mark in new])

    def is_kept(mark: Mark) -> bool:
        offsets = corners - mark.corners
        # A click's distance from a box is that to its nearest edge, and negative inside it.
        distances = (np.abs(offsets) if mark.is_box else offsets * (1, 1, -1, -1)).max(1)
        return any(_has_attributes_of(new[index], mark) for index in np.flatnonzero(distances <= tolerance).tolist())

    return [mark for mark in changed_marks if not is_kept(mark)]


def _has_attributes_of(new: Mark, old: Mark) -> bool:
    return (
        old.class_id in (None, new.class_id)
        and (not old.is_box or bool(new.mask) >= bool(old.mask))
        and new.difficult >= old.difficult
        and new.truncated >= old.truncated
    )


def strip_attributes(evidence: Evidence) -> Evidence:
    """Return `evidence` without the masks and flags that only some formats have."""
    marks = tuple(Mark(mark.at, mark.class_id, mark.origin) for mark in evidence.marks)
    return replace(evidence.without_masks(), marks=marks)


def are_in_conflict(earlier: ConvertedLabel, later: ConvertedLabel) -> bool:
    """Return whether two files give different objects for the classes that both cover."""
    if not (earlier.evidence and later.evidence) or (later.is_weak and not earlier.is_weak):
        return False  # weak labels only add to boxes
    shared_ids = earlier.covered & later.covered
    if earlier.covered != later.covered and _repeats_boxes(earlier.evidence, later.evidence, shared_ids):
        return True
    first, second = (_select_classes(evidence, shared_ids) for evidence in (earlier.evidence, later.evidence))
    if later.is_weak and not (first.marks and second.marks):  # tags and counts are consistent with points
        first, second = Evidence(tags=first.tags), replace(second, marks=first.marks + second.marks)
        return compute_loss(first, second).total > 0
    if compute_loss(first, second, CONVERSION_PIXELS).total:
        return True
    return earlier.is_weak == later.is_weak and compute_loss(second, first, CONVERSION_PIXELS).total > 0


def _repeats_boxes(first: Evidence, second: Evidence, shared_ids: Collection[int]) -> bool:
    """Return whether both labels have the same boxes, under class names that only one of the two files has."""
    first_boxes, second_boxes = (
        [Mark(mark.at) for mark in label.marks if mark.is_box and mark.class_id and mark.class_id not in shared_ids]
        for label in (first, second)
    )
    return 0 < len(first_boxes) == len(second_boxes) and not _find_lost_marks(
        first_boxes, second_boxes, ROUNDING_PIXELS
    )


def is_redundant(earlier: ConvertedLabel, later: ConvertedLabel) -> bool:
    """Return whether `later` repeats the boxes of `earlier`, and adds nothing."""
    if not (earlier.evidence and later.evidence) or earlier.is_weak or later.is_weak:
        return False
    loss = compute_loss(later.evidence, earlier.evidence, CONVERSION_PIXELS)
    return later.covered <= earlier.covered and not loss.total


def _select_classes(evidence: Evidence, class_ids: Collection[int]) -> Evidence:
    """Return the plain marks and the tags of `class_ids`, and the marks without a class."""
    removed_ids = dict.fromkeys(evidence.class_ids.difference(class_ids))
    return strip_attributes(replace(evidence, crowds=())).remap_classes(removed_ids)


def contains_label(
    stored: Evidence, imported: Evidence, covered: Collection[int], merge_target_ids: Collection[int]
) -> bool:
    """Return whether `stored` equals `imported` in the classes `covered`.

    A class in `merge_target_ids` may have more annotations in `stored`: they came from the class that it absorbed.
    """
    stored_items: set[Mark | Tag | Crowd] = {*stored.marks, *stored.tags, *stored.crowds}
    imported_items: set[Mark | Tag | Crowd] = {*imported.marks, *imported.tags, *imported.crowds}
    return imported_items <= stored_items and all(
        item.class_id in merge_target_ids or not (item.class_id is None or item.class_id in covered)
        for item in stored_items - imported_items
    )
