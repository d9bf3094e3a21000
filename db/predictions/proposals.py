"""The index of the pseudo-label boxes of submitted images, and the counters of all boxes of those images.

Every write to `proposals` and `box_counts` is here. Triggers would make deleting all proposals too slow.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from sqlalchemy import bindparam, delete, insert, select, text
from sqlalchemy.orm import Session

from db.enums import BoxStatus
from db.tables import BoxCount, Image, Proposal
from detector.data.labels import Evidence, Origin, PseudoLabel
from detector.data.quality import get_expected_iou

IOU_BIN_COUNT = 64  # a power of 2, so that the bin edges are exact floating-point numbers
PSEUDO_LABEL_STATUSES = BoxStatus.PENDING, BoxStatus.SKIPPED

_ADD_COUNTS = text(
    "INSERT INTO box_counts (status, iou_bin, box_count, expected_iou_sum)"
    " VALUES (:status, :iou_bin, :box_count, :expected_iou_sum) ON CONFLICT (status, iou_bin) DO UPDATE SET"
    " box_count = box_counts.box_count + excluded.box_count,"
    " expected_iou_sum = box_counts.expected_iou_sum + excluded.expected_iou_sum"
)
_DELETE_PROPOSALS = (
    delete(Proposal)
    .where(Proposal.image_id.in_(bindparam("image_ids", expanding=True)))
    .returning(Proposal.status, Proposal.expected_iou)
)
_COUNTS_QUERY = (
    select(BoxCount.status, BoxCount.iou_bin, BoxCount.box_count, BoxCount.expected_iou_sum)
    .where(BoxCount.box_count > 0)
    .order_by(BoxCount.iou_bin, BoxCount.status)
)


class IouBin(NamedTuple):
    """The pseudo-label boxes that have one status and an expected IoU from `min_iou` to the next bin's."""

    status: BoxStatus
    min_iou: float
    box_count: int
    mean_iou: float


@dataclass(frozen=True)
class BoxCounts:
    """The boxes of all submitted images. A click or tag without a current pseudo-label has no box."""

    manual_count: int
    accepted_count: int
    bins: tuple[IouBin, ...]  # by increasing expected IoU

    @property
    def pseudo_label_count(self) -> int:
        return sum(iou_bin.box_count for iou_bin in self.bins)

    @property
    def pending_count(self) -> int:
        """The number of boxes that Refine offers."""
        return sum(iou_bin.box_count for iou_bin in self.bins if iou_bin.status == BoxStatus.PENDING)


def get_box_counts(session: Session) -> BoxCounts:
    """Read the counters, in a time that does not depend on the project's size."""
    rows = session.connection().execute(_COUNTS_QUERY).all()
    label_counts = {row.status: row.box_count for row in rows}
    bins = tuple(
        IouBin(BoxStatus(status), bin_index / IOU_BIN_COUNT, box_count, iou_sum / box_count)
        for status, bin_index, box_count, iou_sum in rows
        if status in PSEUDO_LABEL_STATUSES
    )
    return BoxCounts(label_counts.get(BoxStatus.MANUAL, 0), label_counts.get(BoxStatus.ACCEPTED, 0), bins)


def build_rows(
    image_id: int, label: Evidence, pseudo_label: PseudoLabel, skipped_indices: Collection[int] = ()
) -> list[dict[str, Any]]:
    """Return the `proposals` rows of an image: its boxes, except those whose coordinates and class are a user's."""
    rows = []
    for index, detection in enumerate(pseudo_label.kept):
        mark = label.marks[index] if index < len(label.marks) else None
        status = BoxStatus.SKIPPED if index in skipped_indices else BoxStatus.PENDING
        if detection.dropped or (mark and mark.is_box and mark.class_id):
            continue
        rows.append(
            {
                "image_id": image_id,
                "box_index": index,
                "class_id": detection.class_id,
                "expected_iou": get_expected_iou(detection),
                "status": BoxStatus.CLASS_ONLY if mark and mark.is_box else status,
            }
        )
    return rows


def insert_proposals(session: Session, rows: Sequence[dict[str, Any]]) -> None:
    if rows:
        session.connection().execute(insert(Proposal), rows)
        _count_proposals(session, ((row["status"], row["expected_iou"]) for row in rows), sign=1)


def delete_proposals(session: Session, image_ids: Sequence[int]) -> None:
    if image_ids:
        deleted_rows = session.connection().execute(_DELETE_PROPOSALS, {"image_ids": image_ids}).all()
        _count_proposals(session, deleted_rows, sign=-1)


def delete_all_proposals(session: Session) -> None:
    session.execute(delete(Proposal))
    session.execute(delete(BoxCount).where(BoxCount.status.in_(PSEUDO_LABEL_STATUSES)))


def update_label_counts(session: Session, labels: Iterable[tuple[Image, Evidence]]) -> None:
    """Set the box counts of each image to those of its new submitted label, and adjust the project's totals."""
    changes = Counter[BoxStatus]()
    for image, label in labels:
        origins = [mark.origin for mark in label.marks if mark.is_box]
        accepted_count = origins.count(Origin.ACCEPTED)
        manual_count = len(origins) - accepted_count
        changes[BoxStatus.ACCEPTED] += accepted_count - image.accepted_box_count
        changes[BoxStatus.MANUAL] += manual_count - image.manual_box_count
        image.accepted_box_count, image.manual_box_count = accepted_count, manual_count
    _add_counts(session, [(status, 0, change, 0.0) for status, change in changes.items() if change])


def _count_proposals(session: Session, rows: Iterable[tuple[str, float]], sign: int) -> None:
    """Add the (status, expected IoU) `rows` to the counters, multiplied by `sign`."""
    ious_by_key = defaultdict(list)
    for status, expected_iou in rows:
        if status in PSEUDO_LABEL_STATUSES:
            ious_by_key[status, int(expected_iou * IOU_BIN_COUNT)].append(expected_iou)
    _add_counts(session, [(*key, sign * len(ious), sign * sum(ious)) for key, ious in ious_by_key.items()])


def _add_counts(session: Session, rows: Sequence[tuple[str, int, int, float]]) -> None:
    if rows:
        names = BoxCount.__table__.columns.keys()
        session.connection().execute(_ADD_COUNTS, [dict(zip(names, row, strict=True)) for row in rows])
