"""Export of the accuracy and label quality curves as CSV and PNG."""

import csv
import io
from collections.abc import Iterator, Sequence
from dataclasses import astuple
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from app.formats.base.csv_cells import escape_formula
from app.planning.forecast import CurveSample
from app.planning.posterior import Interval
from app.project.status import AccuracyReport, QualityPoint

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The columns, and the values of `curve` and `basis`, are public.
COLUMNS = ["curve", "basis", "class", "hours", "cost", "ap", "ap_low", "ap_high"]
QUALITY_COLUMNS = ["mean_iou", "mean_iou_low", "mean_iou_high", "bad_fraction", "bad_fraction_low", "bad_fraction_high"]
ALL_LABELS = "all labels"
ALL_LABELS_ABLATION = "all labels, refitted"
BOXES_ONLY = "boxes alone"
MEASURED = "measured"
PROJECTED = "projected"
LABEL_QUALITY = "label quality"
ESTIMATED = "estimated"

LEGEND_NAMES = {ALL_LABELS: "All labels", ALL_LABELS_ABLATION: "All labels (ablation run)", BOXES_ONLY: "Boxes only"}
COLOURS = {ALL_LABELS: "#4f46e5", ALL_LABELS_ABLATION: "#0d9488", BOXES_ONLY: "#b45309"}
QUALITY_STYLES = {"mean_iou": ("Mean IoU", "#4f46e5"), "bad_fraction": ("Fraction with IoU below 0.5", "#b45309")}


def _iterate_curves(accuracy: AccuracyReport) -> Iterator[tuple[str, str, list[CurveSample]]]:
    """Yield the name, basis and samples of each curve."""
    samples = [CurveSample(point.seconds, Interval(point.ap, point.ap_low, point.ap_high)) for point in accuracy.points]
    yield ALL_LABELS, MEASURED, samples
    if ablation := accuracy.findings:
        yield ALL_LABELS_ABLATION, MEASURED, [ablation.everything]
        yield BOXES_ONLY, MEASURED, ablation.boxes_alone
        yield BOXES_ONLY, PROJECTED, ablation.projected


def _get_quality_points(accuracy: AccuracyReport) -> list[QualityPoint]:
    return accuracy.label_quality.points if accuracy.label_quality else []


def render_csv(accuracy: AccuracyReport) -> bytes:
    """Return one row per curve sample, then one row per class with its latest AP."""
    buffer = io.StringIO()
    table = csv.DictWriter(buffer, COLUMNS + QUALITY_COLUMNS)
    table.writeheader()

    def write_row(curve: str, basis: str, seconds: float, cells: dict[str, str]) -> None:
        hours = seconds / 3600
        cost = hours * accuracy.costs.hourly_wage
        table.writerow({"curve": curve, "basis": basis, "hours": f"{hours:.4f}", "cost": f"{cost:.2f}", **cells})

    for curve, basis, samples in _iterate_curves(accuracy):
        for sample in samples:
            cells = zip(("ap", "ap_low", "ap_high"), astuple(sample.ap), strict=True)
            write_row(curve, basis, sample.seconds, {name: f"{value:.2f}" for name, value in cells})
    for point in _get_quality_points(accuracy):
        cells = zip(QUALITY_COLUMNS, astuple(point.mean_iou) + astuple(point.bad_fraction), strict=True)
        write_row(
            LABEL_QUALITY,
            ESTIMATED,
            point.seconds,
            {name: f"{value:.4f}" for name, value in cells if value is not None},
        )
    for class_accuracy in accuracy.classes:
        if class_accuracy.ap is not None:
            class_cells = {"class": escape_formula(class_accuracy.name), "ap": f"{class_accuracy.ap:.2f}"}
            write_row(ALL_LABELS, MEASURED, accuracy.points[-1].seconds, class_cells)
    return buffer.getvalue().encode("utf-8-sig")


def render_png(accuracy: AccuracyReport) -> bytes:
    """Plot mAP and, beside it, the estimated label quality if there is one."""
    from matplotlib.figure import Figure  # slow to import

    quality_points = _get_quality_points(accuracy)
    figure = Figure(figsize=(13 if quality_points else 8, 5), dpi=160, layout="constrained")
    all_axes = figure.subplots(1, 2 if quality_points else 1, squeeze=False)[0]
    ap_axes, quality_axes = all_axes[0], all_axes[-1]
    for curve, basis, samples in _iterate_curves(accuracy):
        rows = [(sample.seconds, *astuple(sample.ap)) for sample in samples]
        _plot_curve(
            ap_axes, rows, f"{LEGEND_NAMES[curve]}, {basis}", COLOURS[curve], "o-" if basis == MEASURED else "--"
        )
    _plot_target(ap_axes, accuracy.targets.ap, COLOURS[ALL_LABELS])
    ap_axes.set(ylabel="mAP@[.5:.95], with 95% intervals", ylim=(0, None))
    if quality_points:
        for field_name, (name, colour) in QUALITY_STYLES.items():
            rows = [(point.seconds, *astuple(getattr(point, field_name))) for point in quality_points]
            _plot_curve(quality_axes, rows, name, colour, ".-")
            _plot_target(quality_axes, getattr(accuracy.targets, field_name), colour)
        quality_axes.set(ylabel="Estimated label quality, with 95% intervals", ylim=(0, 1))
    for axes in all_axes:
        axes.set(xlabel="Labelling time in hours", xlim=(0, None))
        if wage := accuracy.costs.hourly_wage:
            functions = partial(np.multiply, wage), partial(np.multiply, 1 / wage)
            cost_axis = axes.secondary_xaxis("top", functions=functions)
            cost_axis.set_xlabel(f"Cost in {accuracy.costs.currency}", parse_math=False)
        axes.grid(alpha=0.3)
        axes.legend(loc="best")
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png")
    return buffer.getvalue()


def _plot_curve(axes: Axes, rows: Sequence[tuple[float | None, ...]], name: str, colour: str, style: str) -> None:
    """Plot `rows` of seconds, a value and the bounds of its interval, which may be None."""
    seconds, values, low, high = np.array(rows, float).reshape(-1, 4).T
    axes.plot(seconds / 3600, values, style, color=colour, label=name)
    draw_interval = axes.fill_between if (low < high).sum() > 1 else axes.vlines
    draw_interval(seconds / 3600, low, high, color=colour, alpha=0.15)


def _plot_target(axes: Axes, target: float | None, colour: str) -> None:
    if target is not None:
        axes.axhline(target, color=colour, linestyle=":", label=f"Target {target:g}")
