"""Counts of an export's contents, and their description for the user."""

from collections import defaultdict
from collections.abc import Iterator

from app.common.report import format_count
from app.formats.base.items import MODEL_SOURCE, UNLABELLED_DIRECTORY, ExportItem
from app.formats.base.writer import DatasetWriter


def _format_rounded_count(count: float, singular: str, plural: str = "") -> str:
    return format_count(round(count), singular, plural)


class ExportSummary:
    """Weighted counts. They are integers unless `is_estimate`."""

    def __init__(self, writer: DatasetWriter, audit_summary: str, pending_edit_count: int) -> None:
        self._writer = writer
        self.audit_summary = audit_summary
        self.pending_edit_count = pending_edit_count
        self.is_estimate = False
        self.images: dict[str, float] = defaultdict(int)  # included images, by split directory
        self.excluded_counts: dict[str, float] = defaultdict(int)  # excluded images, by reason
        self.box_counts_by_source: dict[str, float] = defaultdict(int)
        self.object_counts: dict[tuple[int, str], float] = defaultdict(int)  # by class id and split directory
        self.unreadable_count = 0.0  # images whose file is missing, changed or corrupt
        self.boxing_error = ""  # why some weakly labelled images could not be boxed
        self.unboxed_count = 0.0  # in a preview, the images that the export will box first; they are in no other count
        self._unchecked_image_count = 0.0
        self._crowd_count = 0.0
        self._predicted_mask_count = 0.0
        self._missing_mask_count = 0.0

    def add_item(self, item: ExportItem, weight: float = 1) -> None:
        split = item.split_directory
        counts_masks = self._writer.includes_predicted_masks
        self.images[split] += weight
        if item.unchecked_class_ids:
            self._unchecked_image_count += weight
        for box in item.boxes:
            self.box_counts_by_source[box.source] += weight
            if box.is_crowd:
                self._crowd_count += weight
                continue
            self.object_counts[box.class_id, split] += weight
            if counts_masks and box.is_mask_predicted:
                self._predicted_mask_count += weight
            elif counts_masks and not box.mask:
                self._missing_mask_count += weight
        if item.label and self._writer.supports_weak_labels:
            for mark in item.label.marks:
                self.object_counts[mark.class_id or 0, split] += weight

    def add_unreadable(self, reason: str, weight: float = 1) -> None:
        self.excluded_counts[reason] += weight
        self.unreadable_count += weight

    def describe_failure(self) -> str:
        """Return why the export lacks images that its options select, or "" if it is complete."""
        if self.unreadable_count:
            return f"{_format_rounded_count(self.unreadable_count, 'image')} could not be read; restore the files"
        return self.boxing_error

    def describe_exclusions(self) -> list[str]:
        """Return one sentence per reason, the most frequent first."""
        counts = sorted(self.excluded_counts.items(), key=lambda pair: -pair[1])
        return [f"Excluded {_format_rounded_count(count, 'image')}: {reason}." for reason, count in counts if count]

    def format_lines(self) -> Iterator[str]:
        """Yield the totals, the exclusions and then any warnings."""
        prefix = "About " if self.is_estimate else ""
        image_count = _format_rounded_count(sum(self.images.values()), "image")
        if self._writer.supports_weak_labels:
            contents = "their labels"
        else:
            contents = _format_rounded_count(sum(self.box_counts_by_source.values()), "box", "boxes")
        if pseudo_label_count := round(self.box_counts_by_source.get(MODEL_SOURCE, 0)):
            yield f"{prefix}{image_count} with {contents}, {pseudo_label_count:,} of them pseudo-labels."
            yield self.audit_summary
        else:
            yield f"{prefix}{image_count} with {contents}."
        if self.unboxed_count:
            unboxed_images = _format_rounded_count(self.unboxed_count, "more image")
            yield f"{prefix}{unboxed_images} will be boxed before the download."
        yield from self.describe_exclusions()
        yield from self._iterate_warnings()

    def _iterate_warnings(self) -> Iterator[str]:
        writer = self._writer
        if self.pending_edit_count:
            edits = format_count(self.pending_edit_count, "pending edit")
            yield f"{edits} not exported: a change to a label takes effect when it is submitted."
        if writer.options.with_images and writer.options.keep_metadata:
            yield "The images keep their metadata, which may include GPS positions and device serial numbers."
        if self._predicted_mask_count:
            masks = _format_rounded_count(self._predicted_mask_count, "mask")
            yield f"{masks} made by SAM 2 and not verified by a user."
        if self._missing_mask_count:
            boxes = _format_rounded_count(self._missing_mask_count, "box", "boxes")
            yield f"{boxes} without a mask; turn on masks in the Project tab."
        if self._unchecked_image_count:
            images = _format_rounded_count(self._unchecked_image_count, "image")
            yield f"{images} not yet checked for a class that was added later; {writer.describe_unchecked_images()}."
        if unlabelled_count := self.images.get(UNLABELLED_DIRECTORY):
            images = _format_rounded_count(unlabelled_count, "image")
            yield f"{images} without labels, marked as unlabelled and in no split."
        if self._crowd_count and not writer.supports_crowds:
            crowds = _format_rounded_count(self._crowd_count, "crowd region")
            yield f"{crowds} that a trainer will see as background: this format has no ignore regions."
        if self.images and not self.is_estimate:
            yield from writer.iterate_warnings(self.images, {split for _, split in self.object_counts})
        if self.is_estimate:
            yield "These numbers are estimated from a random sample. The export itself counts exactly."
