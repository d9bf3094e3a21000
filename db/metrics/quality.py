"""The estimated quality of the boxes that the default export holds for submitted training images."""

from dataclasses import dataclass

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from db.catalog.counters import ImageCounts
from db.enums import ImageState, ObjectTaskKind
from db.metrics import planning, verdicts
from db.metrics.intervals import Estimate
from db.metrics.quality_estimator import MIN_CHECKS, BoxTotals, Check, estimate_quality
from db.predictions import proposals, unboxed
from db.tables import Image, ObjectTaskRow, ObjectVerdictRow
from detector.data.labels import FULLY_BOXED, LabelKind, Origin
from detector.data.quality import BAD_IOU, estimate_bad_probability

MAX_CHECKS = 200  # the latest; earlier ones would get almost no weight

_CHECKS_QUERY = (
    verdicts.filter_current(select(ObjectVerdictRow.expected_iou, ObjectVerdictRow.iou))
    .join(ObjectTaskRow, ObjectTaskRow.id == ObjectVerdictRow.task_id)
    .add_columns(ObjectTaskRow.image_id, ObjectTaskRow.steps, ObjectTaskRow.mark)
    .where(ObjectVerdictRow.kind == ObjectTaskKind.CHECK)
    .order_by(ObjectVerdictRow.id.desc())
    .limit(MAX_CHECKS)
)
_HELD_OUT_QUERY = select(
    func.coalesce(func.sum(Image.manual_box_count), 0), func.coalesce(func.sum(Image.accepted_box_count), 0)
).where(Image.state == ImageState.FINISHED, Image.is_validation)


@dataclass(frozen=True)
class LabelQuality:
    """The field names are stored, and are public keys of `omnilabel status --json`."""

    mean_iou: Estimate  # with the boxes that a user would draw; manual boxes count as 1
    bad_fraction: Estimate  # of boxes with an IoU below BAD_IOU
    box_count: int
    model_box_count: int  # pseudo-boxes and accepted boxes
    check_count: int  # that the estimates use
    skipped_check_count: int  # these bias the estimates if users skip the hard objects
    pending_image_count: int  # weakly labelled images that the model has not boxed yet


def estimate_label_quality(session: Session) -> LabelQuality | None:
    """Return the current estimates, or None if there is no box, or if the model has boxed no weak label yet."""
    connection = session.connection()
    box_counts = proposals.get_box_counts(session)
    held_out_manual_count, held_out_accepted_count = connection.execute(_HELD_OUT_QUERY).one()
    manual_count = box_counts.manual_count - held_out_manual_count
    accepted_count = box_counts.accepted_count - held_out_accepted_count
    image_counts = ImageCounts.from_session(session)
    training = {"state": ImageState.FINISHED, "is_validation": False}
    pending_count, unreadable_count = unboxed.count_unboxed_images(session)
    weak_count = image_counts.count(**training) - image_counts.count(**training, kind=FULLY_BOXED) - unreadable_count
    model_box_count = accepted_count + box_counts.pseudo_label_count
    box_count = manual_count + model_box_count
    if not box_count or 0 < weak_count <= pending_count:
        return None

    # The export boxes the pending images too. They are assumed to resemble the other weakly labelled ones.
    scale = weak_count / (weak_count - pending_count) if weak_count else 1
    bins = [(scale * iou_bin.box_count, iou_bin.mean_iou) for iou_bin in box_counts.bins]
    totals = BoxTotals(
        manual_count=manual_count,
        accepted_count=accepted_count,
        pseudo_count=sum(count for count, _ in bins),
        expected_iou_sum=sum(count * iou for count, iou in bins),
        bad_probability_sum=sum(count * estimate_bad_probability(iou) for count, iou in bins),
        image_count=weak_count + image_counts.count(**training, kind=LabelKind.REVIEWED),
    )
    rows = connection.execute(_CHECKS_QUERY).all()
    checks = [
        Check(image_id, expected_iou, iou, None if mark and mark.origin == Origin.ACCEPTED else steps)
        for expected_iou, iou, image_id, steps, mark in rows
        if iou is not None
    ]
    estimates = estimate_quality(totals, checks, max(0, planning.get_pseudo_label_steps(session)))
    return LabelQuality(*estimates, box_count, model_box_count, len(checks), len(rows) - len(checks), pending_count)


def describe_label_quality(quality: LabelQuality) -> str:
    """Return plain-text sentences with the estimates, and with their intervals or what gives one."""

    def format_estimate(estimate: Estimate, format_spec: str) -> str:
        value = format(estimate.value, format_spec)
        if estimate.low is None:
            return value
        return f"{value} (95% interval {estimate.low:{format_spec}} to {estimate.high:{format_spec}})"

    if not quality.model_box_count:
        return "Every box of the training images was made by hand."
    sentences = [
        f"The boxes of the training images have an estimated mean IoU of {format_estimate(quality.mean_iou, '.2f')},"
        f" and {format_estimate(quality.bad_fraction, '.1%')} have an IoU below {BAD_IOU}.",
        f"The model made {quality.model_box_count:,} of {quality.box_count:,}, and the others count as IoU 1.",
    ]
    if quality.mean_iou.low is None:
        remaining_count = MIN_CHECKS - quality.check_count
        sentences.append(f"For an interval, check {remaining_count} more of the model's boxes on the Review tab.")
    else:
        sentences.append(f"The intervals rest on {quality.check_count} checks.")
    if quality.skipped_check_count:
        sentences.append(f"Skipped checks, which can bias the estimate: {quality.skipped_check_count}.")
    return " ".join(sentences)
