"""A project's status and accuracy curve. The dataclass fields are public keys of `omnilabel status --json`."""

import shutil
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from app.common.report import format_count
from app.planning.forecast import AblationSummary, summarize_ablation
from db import settings
from db.catalog import browse, classes, images
from db.labelling import labels, validation
from db.metrics import costs, curve, quality, quality_curve
from db.metrics.quality_estimator import MIN_CHECKS
from db.store import Session

MIN_VALIDATION_OBJECTS = 10  # per class, for a meaningful AP
LOW_DISK_BYTES = 200 << 20


@dataclass(frozen=True)
class AccuracyPoint:
    """One validation result: mAP@[.5:.95] with its 95% interval and mAP@.5, against the labelling time."""

    measured_seconds: float
    estimated_seconds: float
    ap: float
    ap_low: float  # both bounds equal `ap` if there are too few validation images for an interval
    ap_high: float
    validation_ap: float  # `ap` before its correction by `new_images`
    new_images: int  # the number of newly labelled images that narrow the interval
    ap50: float
    label_revision: int
    steps: int
    recipe: str
    seed: int
    validation_set: str  # its fingerprint
    validation_images: int
    is_current: bool  # scored on the current validation set

    @property
    def seconds(self) -> float:
        return self.measured_seconds + self.estimated_seconds


@dataclass(frozen=True)
class QualityPoint(quality.LabelQuality):
    """The estimated label quality after some labelling time."""

    measured_seconds: float
    estimated_seconds: float

    @property
    def seconds(self) -> float:
        return self.measured_seconds + self.estimated_seconds


@dataclass(frozen=True)
class QualityReport:
    points: list[QualityPoint]  # the last is the current estimate
    description: str  # of the current estimate
    min_check_count: int  # for an interval


@dataclass(frozen=True)
class Targets:
    """The lead's targets, each None if it is not set."""

    ap: float | None
    mean_iou: float | None
    bad_fraction: float | None


@dataclass(frozen=True)
class ClassAccuracy:
    id: int
    name: str
    objects: int  # in the validation set
    ap: float | None
    has_too_few: bool  # fewer objects than MIN_VALIDATION_OBJECTS


@dataclass(frozen=True)
class AccuracyReport:
    points: list[AccuracyPoint]
    classes: list[ClassAccuracy]
    spend: list[costs.LabellingTime]  # labelling time by label kind
    costs: settings.Costs
    findings: AblationSummary | None  # the latest ablation
    label_quality: QualityReport | None  # None until there are boxes
    targets: Targets


@dataclass(frozen=True)
class Overview:
    project: settings.Identity
    classes: list[str | None]  # names at index class id - 1; None for a retired class
    totals: browse.Totals
    worker: settings.WorkerState
    is_paused: bool


def get_overview(session: Session) -> Overview:
    names = classes.get_names(session)
    return Overview(
        settings.read_setting(session, settings.Identity),
        [names.get(class_id) for class_id in range(1, classes.get_max_id(session) + 1)],
        browse.get_totals(session),
        settings.read_setting(session, settings.WorkerState).with_liveness(),
        settings.read_setting(session, settings.TrainingSettings).is_paused,
    )


def describe_unreadable_images(session: Session) -> list[str]:
    """Return a list with one warning if training has found unreadable images, or else an empty list."""
    count, example = images.summarize_read_errors(session)
    if not count:
        return []
    return [
        f"Training excludes {format_count(count, 'unreadable image')} ({example})."
        " Restore the files, or relink or accept them on the Project tab."
    ]


def get_warnings(session: Session, project_directory: Path, is_lead: bool = True) -> list[str]:
    """Return the warnings to display. Users other than leads see only the low-disk warning."""
    warnings = []
    free_bytes = shutil.disk_usage(project_directory).free
    if free_bytes < LOW_DISK_BYTES:
        warnings.append(
            f"The project's disk has {free_bytes >> 20} MB left. Labels that cannot be saved are kept in the browser."
        )
    if is_lead:
        warnings += describe_unreadable_images(session)
        notice = settings.read_setting(session, settings.Notice)
        if notice.until > time.time():
            warnings.append(notice.text)
    return warnings


def _get_quality_report(session: Session, validation_times: list[costs.LabellingTime]) -> QualityReport | None:
    current = quality.estimate_label_quality(session)
    if current is None:
        return None
    points = [
        QualityPoint(**vars(sample.quality), **_sum_times([sample.time, *validation_times]))
        for sample in quality_curve.list_samples(session, current, labels.get_latest_revision(session))
    ]
    return QualityReport(points, quality.describe_label_quality(current), MIN_CHECKS)


def _sum_times(times: list[costs.LabellingTime]) -> dict[str, Any]:
    return {name: sum(getattr(spent, name) for spent in times) for name in ("measured_seconds", "estimated_seconds")}


def _get_targets(session: Session) -> Targets:
    policy = settings.read_setting(session, settings.QueuePolicy)
    good_fraction = policy.target_good_fraction
    return Targets(policy.target_ap, policy.target_iou, good_fraction and round(1 - good_fraction, 6))


def get_accuracy(session: Session) -> AccuracyReport:
    fingerprint = validation.compute_fingerprint(session)
    labelling_times = costs.get_time_by_kind(session)
    validation_times = [spent for spent in labelling_times if spent.kind == costs.VALIDATION]
    points = []
    latest_class_ap = {}
    for row in curve.list_points(session):
        if row.ap is None or row.ap50 is None or row.validation_set is None:
            continue
        latest_class_ap = row.class_ap
        points.append(
            AccuracyPoint(
                **_sum_times([curve.get_labelling_time(session, row), *validation_times]),
                ap=row.ap,
                ap_low=row.ap if row.ap_low is None else row.ap_low,
                ap_high=row.ap if row.ap_high is None else row.ap_high,
                validation_ap=row.ap if row.validation_ap is None else row.validation_ap,
                new_images=row.new_images or 0,
                ap50=row.ap50,
                label_revision=row.label_revision,
                steps=row.steps,
                recipe=row.recipe,
                seed=row.seed,
                validation_set=row.validation_set,
                validation_images=row.validation_images,
                is_current=row.validation_set == fingerprint,
            )
        )
    object_counts = validation.count_objects_by_class(session)
    class_accuracies = []
    for class_id, name in classes.get_names(session).items():
        count = object_counts.get(class_id, 0)
        ap = latest_class_ap.get(str(class_id))
        class_accuracies.append(ClassAccuracy(class_id, name, count, ap, has_too_few=count < MIN_VALIDATION_OBJECTS))
    return AccuracyReport(
        points,
        class_accuracies,
        labelling_times,
        settings.read_setting(session, settings.Costs),
        summarize_ablation(session),
        _get_quality_report(session, validation_times),
        _get_targets(session),
    )
