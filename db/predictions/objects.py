"""Finding an object again after its image's label or pseudo-label has changed, which shifts the indices."""

from collections.abc import Sequence

from sqlalchemy import bindparam, select
from sqlalchemy.orm import Session

from db.enums import ObjectTaskKind, ObjectVerdict
from db.tables import ObjectTaskRow, ObjectVerdictRow
from detector.data.labels import Detection, Evidence, Mark, PseudoLabel
from detector.data.matching import match_marks

_SKIPPED_QUERY = (
    select(ObjectTaskRow.mark, ObjectTaskRow.detection)
    .join(ObjectVerdictRow)
    .where(ObjectTaskRow.image_id == bindparam("image_id"), ObjectTaskRow.kind == ObjectTaskKind.REFINE)
    .where(ObjectVerdictRow.verdict == ObjectVerdict.SKIP, ~ObjectVerdictRow.is_undone)
)


def find_mark(marks: Sequence[Mark], mark: Mark) -> int | None:
    """Return the index of the first of `marks` that equals `mark`, ignoring masks."""
    key = mark.at, mark.class_id, mark.origin
    return next((index for index, other in enumerate(marks) if (other.at, other.class_id, other.origin) == key), None)


def find_box(boxes: Sequence[Detection], box: Mark) -> int | None:
    """Return the index of the one of `boxes` that has the class of `box` and overlaps it as the same object."""
    return next((index for _, index in match_marks([box], boxes)), None)


def find_object(
    label: Evidence | None, pseudo_label: PseudoLabel | None, mark: Mark | None, detection: Detection
) -> int | None:
    """Return the index of `mark` in `label` or, without a mark, that of `detection` in `pseudo_label.kept`."""
    if label and mark:
        return find_mark(label.marks, mark)
    if not (label and pseudo_label):
        return None
    index = find_box(pseudo_label.kept[len(label.marks) :], Mark(detection.corners, detection.class_id))
    return None if index is None else len(label.marks) + index


def find_skipped_indices(session: Session, image_id: int, label: Evidence, pseudo_label: PseudoLabel) -> set[int]:
    """Return the indices into `pseudo_label.kept` of the objects that a user skipped in Refine."""
    rows = session.execute(_SKIPPED_QUERY, {"image_id": image_id})
    return {index for row in rows if (index := find_object(label, pseudo_label, *row)) is not None}
