"""Audits: a user corrects the pseudo-labels of a random sample, which estimates the precision and recall of all."""

import math
from collections import Counter
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
from sqlalchemy import delete, func, select, update
from sqlalchemy.orm import Session

from db.catalog import images
from db.enums import ImageState
from db.predictions import pseudo_labels
from db.tables import AuditedImage, Image
from detector.data.errors import UserError
from detector.data.labels import FULLY_BOXED, Evidence, PseudoLabelSource
from detector.data.matching import match_marks

DEFAULT_SIZE = 20
MIN_IMAGES = 5

_LATEST_AUDIT_ID = select(func.max(AuditedImage.audit_id)).scalar_subquery()
_IS_LATEST = AuditedImage.audit_id == _LATEST_AUDIT_ID
_IS_PENDING = Image.auditor.is_not(None)


@dataclass(frozen=True)
class Proportion:
    """A percentage with its 95% confidence interval."""

    value: float
    low: float
    high: float

    @classmethod
    def from_counts(cls, successes: list[int], trials: list[int]) -> Proportion | None:
        """Return the Wilson score interval for these per-image counts, or None if there are no trials.

        Errors are correlated within an image, so the effective sample size shrinks with the variance between images.
        """
        image_count, trial_count = len(trials), sum(trials)
        if not trial_count:
            return None
        proportion = sum(successes) / trial_count
        binomial_variance = proportion * (1 - proportion)
        residuals = np.array(successes) - proportion * np.array(trials)
        variance = float(np.var(residuals, ddof=1)) * image_count / trial_count**2
        sample_size = min(trial_count, binomial_variance / variance if variance else 3 * image_count)
        z = NormalDist().inv_cdf(0.975)
        denominator = 1 + z**2 / sample_size
        centre = (proportion + z**2 / (2 * sample_size)) / denominator
        margin = z * math.sqrt(binomial_variance / sample_size + z**2 / (4 * sample_size**2)) / denominator
        return cls(100 * proportion, 100 * max(0, centre - margin), 100 * min(1, centre + margin))

    def __str__(self) -> str:
        return f"{self.value:.0f}% ({self.low:.0f} to {self.high:.0f})"


@dataclass(frozen=True)
class AuditResult:
    drawn: int  # number of sampled images
    done: int  # number of scored images
    remaining: int  # 0 unless the audit is open
    steps: int  # training step count of the audited model
    precision: Proportion | None
    recall: Proportion | None
    summary: str


def start_audit(session: Session, auditor: str, size: int = DEFAULT_SIZE) -> int:
    """Sample up to `size` images whose pseudo-labels an export would include, and return their number.

    An open audit is finished if it has enough scored images, and cancelled otherwise.
    """
    is_eligible = (Image.state == ImageState.FINISHED) & pseudo_labels.HAS_PSEUDO_LABEL & images.IS_READABLE
    candidates = images.query_records(session, is_eligible, order=[func.random()], limit=2 * size)
    # The canvas would show a pending edit instead of the pseudo-label.
    sample = [
        record
        for record in candidates
        if record.pseudo_label and record.pseudo_label.satisfied and not record.has_pending_edit
    ][:size]
    if len(sample) < MIN_IMAGES:
        raise UserError(
            f"an audit needs at least {MIN_IMAGES} weakly labelled images with pseudo-labels, found {len(sample)}"
        )
    previous = get_latest_result(session)
    if previous.remaining and previous.done >= MIN_IMAGES:
        finish_audit(session)
    elif previous.remaining:
        cancel_audit(session)
    audit_id = (session.scalar(select(_LATEST_AUDIT_ID)) or 0) + 1
    session.add_all(
        AuditedImage(audit_id=audit_id, image_id=record.id, steps=record.pseudo_label_steps, label=record.pseudo_label)
        for record in sample
    )
    is_sampled = Image.id.in_([record.id for record in sample])
    session.execute(update(Image).where(is_sampled).values(auditor=auditor, skip_count=0))
    return len(sample)


def _require_open_audit(session: Session) -> AuditResult:
    result = get_latest_result(session)
    if not result.remaining:
        raise UserError("no audit is open")
    return result


def resume_audit(session: Session, auditor: str) -> None:
    """Assign the open audit's remaining images to `auditor`."""
    _require_open_audit(session)
    session.execute(update(Image).where(_IS_PENDING).values(auditor=auditor))


def finish_audit(session: Session) -> None:
    """Close the open audit with the images scored so far. Its summary still reports how many were sampled."""
    scored_count = _require_open_audit(session).done
    if scored_count < MIN_IMAGES:
        raise UserError(f"an audit needs {MIN_IMAGES} scored images and has {scored_count}; continue or cancel it")
    session.execute(update(Image).where(_IS_PENDING).values(auditor=None))


def cancel_audit(session: Session) -> None:
    """Delete the open audit's scores, so that the previous audit is the latest. Corrected labels are kept."""
    _require_open_audit(session)
    session.execute(delete(AuditedImage).where(_IS_LATEST))
    session.execute(update(Image).where(_IS_PENDING).values(auditor=None))


def _is_correction(previous: Evidence, evidence: Evidence) -> bool:
    """Return whether `evidence` derives from the pseudo-label, which replaces each click and open tag of `previous`."""
    old_clicks = {mark.at for mark in previous.marks if not mark.is_box}
    has_old_clicks = any(mark.at in old_clicks for mark in evidence.marks)
    return not has_old_clicks and not (evidence.open_tags and evidence.marks == previous.marks)


def score_image(session: Session, image: Image, evidence: Evidence, author: str) -> None:
    """Score the pseudo-label against `evidence`, if `image` is in the open audit. Call before storing `evidence`.

    An object that the auditor clicked, counted or tagged instead of boxing it is a false negative.
    Boxes that users had drawn before the audit are excluded from all counts.
    """
    if image.auditor is None:
        return
    if evidence.kind not in FULLY_BOXED:
        previous = images.get_record(session, image.id).label
        if author != image.auditor or previous is None or not _is_correction(previous, evidence):
            return
    row = session.scalars(select(AuditedImage).where(_IS_LATEST, AuditedImage.image_id == image.id)).one()
    detections = row.label.kept
    matches = match_marks([mark for mark in evidence.marks if mark.is_box], detections)
    drawn_count = sum(detections[index].source == PseudoLabelSource.BOX for _, index in matches)
    mark_counts = Counter(mark.class_id for mark in evidence.marks)
    unmarked_count = sum(max(0, (tag.count or 1) - mark_counts[tag.class_id]) for tag in evidence.tags)
    row.true_positive_count = len(matches) - drawn_count
    row.prediction_count = sum(detection.source != PseudoLabelSource.BOX for detection in detections)
    row.object_count = len(evidence.marks) + unmarked_count - drawn_count
    image.auditor = None


def get_latest_result(session: Session) -> AuditResult:
    """Return the result of the latest audit, which may be open. Its counts are 0 if there has been none."""
    query = select(
        AuditedImage.true_positive_count, AuditedImage.prediction_count, AuditedImage.object_count, AuditedImage.steps
    )
    rows = session.execute(query.where(_IS_LATEST)).all()
    scored_rows = [row for row in rows if row.true_positive_count is not None]
    steps = max((row.steps for row in rows), default=0)
    precision = recall = None
    if len(scored_rows) >= MIN_IMAGES:
        true_positives = [row.true_positive_count for row in scored_rows]
        precision = Proportion.from_counts(true_positives, [row.prediction_count or 0 for row in scored_rows])
        recall = Proportion.from_counts(true_positives, [row.object_count or 0 for row in scored_rows])
    if precision and recall:
        summary = (
            f"Audit of the pseudo-labels at step {steps:,}, on {len(scored_rows)} of {len(rows)} random images:"
            f" precision {precision}, recall {recall}, at IoU 0.5."
        )
    elif rows:
        summary = (
            f"The audit of the pseudo-labels has scored {len(scored_rows)} of its {len(rows)} images,"
            " too few for an estimate."
        )
    else:
        summary = "The pseudo-labels have not been audited."
    remaining_count = images.count_images(session, _IS_PENDING)
    return AuditResult(len(rows), len(scored_rows), remaining_count, steps, precision, recall, summary)
