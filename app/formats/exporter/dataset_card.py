"""The dataset card: an export's contents, its boxes' sources and quality, the labelling time and the model's mAP."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date

from app.common.report import format_count
from app.formats.base.items import MODEL_SOURCE, ExportOptions
from app.formats.exporter.snapshot import Snapshot
from db.metrics.costs import LabellingTime
from db.metrics.quality import LabelQuality, describe_label_quality
from detector.data.labels import Origin

SOURCE_DESCRIPTIONS = {
    Origin.DRAWN: "Drawn, here or in the tool that they were imported from",
    Origin.EXTREME: "Drawn as extreme points",
    Origin.ACCEPTED: "Proposed by a model, accepted by a user",
    Origin.CORRECTED: "Proposed by a model, corrected by a user",
    Origin.SUGGESTED: "Suggested by a model, kept by a user",
    MODEL_SOURCE: "Pseudo-labels",
}
KIND_DISPLAY_NAMES = {"reviewed": "verified", "unfinished": "draft"}  # by stored value
MARKDOWN_SPECIAL_PATTERN = re.compile(r"[\\`*_\[\]<>|&!$~#]")


@dataclass(frozen=True)
class ModelScore:
    """The model's latest validation result, in percent."""

    ap: float
    ap_low: float
    ap_high: float
    ap50: float
    validation_image_count: int
    ap_by_class: Mapping[int, float | None]


def render_dataset_card(
    snapshot: Snapshot, labelling_times: Iterable[LabellingTime], score: ModelScore | None, quality: LabelQuality | None
) -> bytes:
    """Return the card as Markdown. Call it after every exported item has been added to `snapshot.summary`."""
    summary = snapshot.summary
    blocks = [
        "# Dataset card",
        f"{snapshot.writer.description} on {date.today()}, as {snapshot.options.format.upper()}.",
        "\n".join(f"- {line}" for line in summary.format_lines()),
        "## Counts",
        _render_counts(snapshot, score.ap_by_class if score else {}),
    ]
    if summary.box_counts_by_source:
        source_counts = Counter(summary.box_counts_by_source).most_common()
        rows = ([SOURCE_DESCRIPTIONS[source], count] for source, count in source_counts)
        blocks += ["## Source of the boxes", _render_table(["Source", "Boxes"], rows)]
    if quality:
        blocks += ["## Estimated quality of the boxes", _describe_quality(quality, snapshot.options)]
    blocks += [
        "## Labelling time",
        "For the whole project. Imported labels were not timed, so their time is an estimate.",
        _render_labelling_times(labelling_times),
        "## Measured quality",
        f"{_describe_score(score)} {summary.audit_summary}",
    ]
    return (snapshot.writer.render_card_header(summary.images) + "\n\n".join(blocks) + "\n").encode()


def _render_counts(snapshot: Snapshot, ap_by_class: Mapping[int, float | None]) -> str:
    image_counts = snapshot.summary.images
    rows: list[list[object]] = [["All images", *image_counts.values(), ""]]
    for class_id, name in snapshot.writer.classes.items():
        object_counts = (snapshot.summary.object_counts[class_id, split] for split in image_counts)
        ap = ap_by_class.get(class_id)
        rows.append([name, *object_counts, "" if ap is None else f"{ap:.1f}"])
    return _render_table(["", *image_counts, "The model's AP"], rows)


def _render_labelling_times(labelling_times: Iterable[LabellingTime]) -> str:
    rows = (
        [
            KIND_DISPLAY_NAMES.get(time.kind, time.kind),
            time.labels,
            f"{time.measured_seconds / 60:.1f}",
            f"{time.estimated_seconds / 60:.1f}",
        ]
        for time in labelling_times
    )
    return _render_table(["Kind", "Labels", "Minutes measured", "Minutes estimated"], rows)


def _describe_quality(quality: LabelQuality, options: ExportOptions) -> str:
    description = describe_label_quality(quality)
    has_filter = options.min_expected_iou or options.min_score or options.include_unlabelled
    if quality.model_box_count and (has_filter or not options.includes_pseudo_labels):
        return f"This export selects other boxes than the default one, which these figures describe. {description}"
    return description


def _describe_score(score: ModelScore | None) -> str:
    if score is None:
        return "No model has been scored on a validation set."
    interval = f" (95% interval {score.ap_low:.1f} to {score.ap_high:.1f})" if score.ap_low < score.ap_high else ""
    return (
        f"The project's model has mAP@[.5:.95] {score.ap:.1f}{interval}"
        f" and mAP@.5 {score.ap50:.1f} on {format_count(score.validation_image_count, 'validation image')}."
    )


def _render_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    def format_cell(value: object) -> str:
        return f"{value:,}" if isinstance(value, int) else MARKDOWN_SPECIAL_PATTERN.sub(r"\\\g<0>", str(value))

    return "\n".join(f"| {' | '.join(map(format_cell, row))} |" for row in (header, ["---"] * len(header), *rows))
