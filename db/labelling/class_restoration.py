"""Restores a merged or retired class in a label that may have been edited since."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from detector.data.errors import UserError
from detector.data.labels import Crowd, Evidence, Mark, Rejection
from detector.data.matching import match_marks


def references_class(evidence: Evidence, class_id: int) -> bool:
    regions: list[Crowd | Rejection] = [*evidence.crowds, *evidence.rejections]
    return class_id in evidence.class_ids or any(region.class_id == class_id for region in regions)


def restore_class(original: Evidence, current: Evidence, class_id: int, target_id: int | None) -> Evidence:
    """Return `current` with the annotations of `class_id` from `original`, preserving every edit in `current`.

    The class was merged into `target_id`, or retired if that is None. Return `current` unchanged if the two labels
    cannot be combined into a valid one.
    """
    if references_class(current, class_id) or not references_class(original, class_id):
        return current
    if current == original.remap_classes({class_id: target_id}):
        return original
    if target_id is None:
        restored = _undo_retirement(original, current, class_id)
    else:
        restored = _undo_merge(original, current, class_id, target_id)
    try:
        restored.validate()
    except UserError:
        return current
    return restored


def _undo_retirement(original: Evidence, current: Evidence, class_id: int) -> Evidence:
    return Evidence(
        (*current.marks, *(mark for mark in original.marks if mark.class_id == class_id)),
        (*current.tags, *(tag for tag in original.tags if tag.class_id == class_id)),
        (*current.crowds, *(crowd for crowd in original.crowds if crowd.class_id == class_id)),
        (*current.rejections, *(rejection for rejection in original.rejections if rejection.class_id == class_id)),
    )


def _undo_merge(original: Evidence, current: Evidence, class_id: int, target_id: int) -> Evidence:
    """Annotations that were added after the merge keep `target_id`, and deleted ones stay deleted."""
    merged_tags = original.remap_classes({class_id: target_id}).tags
    if any(tag.class_id == target_id for tag in set(merged_tags) ^ set(current.tags)):
        return current  # a changed count cannot be divided between the two classes

    def split_regions[Region: (Crowd, Rejection)](old: Sequence[Region], new: Sequence[Region]) -> tuple[Region, ...]:
        merged_keys = {(target_id, region.corners) for region in old if region.class_id == class_id}
        return tuple(
            replace(region, class_id=class_id) if (region.class_id, region.corners) in merged_keys else region
            for region in new
        )

    return Evidence(
        _split_marks(original.marks, current.marks, class_id, target_id),
        (
            *(tag for tag in current.tags if tag.class_id != target_id),
            *(tag for tag in original.tags if tag.class_id in (class_id, target_id)),
        ),
        split_regions(original.crowds, current.crowds),
        split_regions(original.rejections, current.rejections),
    )


def _split_marks(old: Sequence[Mark], new: Sequence[Mark], class_id: int, target_id: int) -> tuple[Mark, ...]:
    """Return the `new` marks with the class that the matching `old` mark had before the merge.

    Marks are matched by their coordinates, and the rest by overlap: a box was adjusted, or a click became a box.
    """
    marks = list(new)
    edited_indices = []
    unmatched = Counter[tuple[tuple[float, ...], int | None]](
        (mark.at, mark.class_id) for mark in old if mark.class_id in (class_id, target_id)
    )
    for index, mark in enumerate(new):
        possible_ids = (mark.class_id, class_id, target_id)
        old_id = next((possible_id for possible_id in possible_ids if unmatched[mark.at, possible_id]), None)
        if old_id is not None:
            unmatched[mark.at, old_id] -= 1
        if mark.class_id == target_id and old_id is None:
            edited_indices.append(index)
        elif mark.class_id == target_id:
            marks[index] = replace(mark, class_id=old_id)
    candidates = list(unmatched.elements())
    matches = match_marks([Mark(at) for at, _ in candidates], [new[index] for index in edited_indices])
    for candidate_index, edited_index in matches:
        index = edited_indices[edited_index]
        marks[index] = replace(new[index], class_id=candidates[candidate_index][1])
    return tuple(marks)
