"""Merging of an imported label with an image's current label."""

from dataclasses import replace

from detector.data.errors import UserError
from detector.data.labels import Evidence, Mark


def merge_boxes(current: Evidence, imported: Evidence, covered: frozenset[int]) -> Evidence:
    """Replace the current annotations of the classes in `covered`, and classless marks, with `imported`."""
    marks = (mark for mark in current.marks if mark.class_id is not None and mark.class_id not in covered)
    tags = (tag for tag in current.tags if tag.class_id not in covered)
    crowds = (crowd for crowd in current.crowds if crowd.class_id not in covered)
    return Evidence((*marks, *imported.marks), (*tags, *imported.tags), (*crowds, *imported.crowds))


def merge_weak_labels(current: Evidence, imported: Evidence) -> Evidence:
    """Add imported points, counts and tags without replacing boxes. Raise UserError if the two labels conflict."""
    if imported.tags and not imported.marks:
        marks = list(current.marks)  # tags and counts are consistent with the current points
    else:
        boxes = [mark for mark in current.marks if mark.is_box]
        marks = boxes + _remove_boxed_points(imported.marks, boxes)  # imported points replace the current ones
    marked_ids = {mark.class_id for mark in marks} - {None}
    if not marked_ids <= imported.class_ids and all(mark.class_id is not None for mark in imported.marks):
        raise UserError("the imported label omits a class that is marked")
    if marks and not (imported.marks or imported.tags):
        raise UserError("the imported label is empty, but the image has marks")

    counted_tags = {tag.class_id: tag for tag in current.tags if tag.count}
    tags = [tag if tag.count else counted_tags.get(tag.class_id, tag) for tag in imported.tags]
    if current.marks and not imported.marks:
        # A tag without a count would only weaken the label of a class whose objects are all marked.
        fully_marked_ids = marked_ids - {tag.class_id for tag in current.tags}
        tags = [tag for tag in tags if tag.count or tag.class_id not in fully_marked_ids]
    merged = replace(current, marks=tuple(marks), tags=tuple(tags))
    merged.validate()
    return replace(merged, tags=tuple(merged.open_tags)) if current.marks else merged


def _remove_boxed_points(points: tuple[Mark, ...], boxes: list[Mark]) -> list[Mark]:
    """Return `points` without, for each box, the point of its class inside it that is nearest to its centre."""
    remaining = list(points)
    for box in boxes:
        left, top, right, bottom = box.corners
        candidates = [
            point
            for point in remaining
            if left <= point.at[0] <= right and top <= point.at[1] <= bottom
            if None in (point.class_id, box.class_id) or point.class_id == box.class_id
        ]
        if candidates:
            nearest = min(
                candidates, key=lambda point: abs(2 * point.at[0] - left - right) + abs(2 * point.at[1] - top - bottom)
            )
            remaining.remove(nearest)
    return remaining
