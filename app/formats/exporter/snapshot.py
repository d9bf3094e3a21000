"""A consistent view of the images that an export includes, and of why it excludes the others."""

from collections.abc import Iterator
from pathlib import Path

from app.formats.base.flags import list_flags
from app.formats.base.items import MODEL_SOURCE, ExportBox, ExportItem, ExportOptions
from app.formats.base.writer import MaskSupport
from app.formats.exporter.summary import ExportSummary
from app.formats.writers.registry import WRITERS
from db import settings
from db.catalog import browse, classes, pending_edits
from db.catalog.counters import ImageCounts
from db.catalog.images import ImageRecord
from db.enums import ImageState
from db.labelling import audit
from db.predictions import masks as mask_store
from db.predictions.unboxed import is_boxable_without_model
from db.store import Session
from detector.data.labels import Detection, Evidence, Origin, PseudoLabelSource
from detector.data.quality import get_expected_iou

PREVIEW_SAMPLE_SIZE = 1000  # per image state


class Snapshot:
    """The project as of the read transaction `session`, for an export with `options`."""

    def __init__(
        self, session: Session, project_directory: Path, options: ExportOptions, boxing_error: str = ""
    ) -> None:
        self._session = session
        self._project_directory = project_directory
        self.options = options
        self._unboxed_reason = f"weakly labelled, and {boxing_error or 'no trained model has boxed it yet'}"
        is_sample = settings.read_setting(session, settings.Identity).is_sample
        description = "Generated images with simulated labels" if is_sample else "Exported by omnilabel"
        class_names = classes.get_names(session)
        self.writer = WRITERS[options.format](options, class_names, classes.get_stuff_ids(session), description)
        self.summary = ExportSummary(
            self.writer, audit.get_latest_result(session).summary, pending_edits.count_pending_edits(session)
        )
        self.summary.boxing_error = boxing_error
        self._class_ids = frozenset(class_names)
        self._image_counts = ImageCounts.from_session(session)
        self._states = [ImageState.FINISHED]
        if options.include_unlabelled:
            self._states.append(ImageState.UNLABELLED)
        else:
            self.summary.excluded_counts["unlabelled"] += self._image_counts.count(state=ImageState.UNLABELLED)
        self.summary.excluded_counts["draft"] += self._image_counts.count(state=ImageState.UNFINISHED)

    def iterate_items(self) -> Iterator[ExportItem]:
        """Yield the included images. The caller adds those that it writes to `summary`."""
        for record in browse.iterate_in_states(self._session, self._states):
            if item := self._build_item(record, weight=1):
                yield item

    def estimate_summary(self, has_model: bool = False) -> ExportSummary:
        """Fill and return `summary` without exporting. A large project is estimated from a random sample."""
        for state in self._states:
            sample = browse.sample_images(self._session, state, PREVIEW_SAMPLE_SIZE)
            total = self._image_counts.count(state=state)
            self.summary.is_estimate |= len(sample) < total
            for record in sample:
                weight = total / len(sample)
                if self._will_be_boxed(record, has_model):
                    self.summary.unboxed_count += weight
                elif item := self._build_item(record, weight):
                    self.summary.add_item(item, weight)
        return self.summary

    def _will_be_boxed(self, record: ImageRecord, has_model: bool) -> bool:
        """Return whether the export will compute the image's missing pseudo-labels before it takes its snapshot."""
        if self._find_exclusion_reason(record, record.is_fully_boxed) != self._unboxed_reason or not record.label:
            return False
        is_boxable = has_model or is_boxable_without_model(record.label, self._class_ids)
        return is_boxable and not record.read_error and (self._project_directory / record.file.path).exists()

    def _build_item(self, record: ImageRecord, weight: float) -> ExportItem | None:
        """Return the item for `record`, or None after counting it as `weight` excluded images."""
        file = record.file
        path = self._project_directory / file.path
        is_fully_boxed = record.is_fully_boxed  # it inspects every mark
        reason = self._find_exclusion_reason(record, is_fully_boxed)
        if reason == self._unboxed_reason and (record.read_error or not path.exists()):
            self.summary.add_unreadable("weakly labelled, and its file cannot be read to box it", weight)
            return None
        if reason:
            self.summary.excluded_counts[reason] += weight
            return None
        if self.options.with_images and not path.exists():
            self.summary.add_unreadable("the image file is missing", weight)
            return None
        boxes = [] if self.writer.supports_weak_labels else self._build_boxes(record, is_fully_boxed)
        if self.writer.includes_predicted_masks:
            boxes = self._add_predicted_masks(record.id, boxes)
        if self.writer.mask_support == MaskSupport.REQUIRED and not all(box.mask or box.is_crowd for box in boxes):
            self.summary.excluded_counts["a box has no mask yet"] += weight
            return None
        unchecked_ids = () if record.covered is None else tuple(sorted(self._class_ids - record.covered))
        has_pseudo_labels = not is_fully_boxed and any(box.model_attributes for box in boxes)
        return ExportItem(
            file.name,
            path,
            file.width,
            file.height,
            boxes,
            record.split,
            record.label,
            unchecked_ids,
            file.digest,
            has_pseudo_labels,
        )

    def _find_exclusion_reason(self, record: ImageRecord, is_fully_boxed: bool) -> str | None:
        """Return why the image cannot be exported with these options, if that is so."""
        if self.writer.supports_weak_labels:
            return None
        if not self.options.include_partial and (reason := self._find_unmarkable_objects(record)):
            return f"{reason}, which this format would teach as background"
        if is_fully_boxed:
            return None
        if record.label and (reason := self._find_missing_boxes(record, record.label)):
            return reason
        threshold = self.options.min_expected_iou
        # The whole image is excluded, because an object whose box was dropped would become background.
        if threshold and any(get_expected_iou(box) < threshold for _, box in self._enumerate_exported_boxes(record)):
            return f"a pseudo-label's expected IoU is below {threshold:g}; correct such boxes in Refine"
        return None

    def _find_unmarkable_objects(self, record: ImageRecord) -> str | None:
        """Describe the objects that have no box and that the format cannot mark as ignored, if there may be any."""
        if record.label and record.label.crowds and not self.writer.supports_crowds:
            return "a crowd or ignore region"
        is_unchecked = record.covered is not None and not self._class_ids <= record.covered
        if is_unchecked and not self.writer.supports_unchecked_classes:
            return "not yet checked for the objects of a class"
        return None

    def _find_missing_boxes(self, record: ImageRecord, label: Evidence) -> str | None:
        """Return why an object of the weak `label` would have no box, if that is so."""
        if record.is_validation:
            return "held out and not yet boxed"
        if not self.options.includes_pseudo_labels:
            return "weakly labelled, and pseudo-labels were not requested; CSV can hold weak labels"
        if record.pseudo_label is None:
            return self._unboxed_reason
        if not record.pseudo_label.satisfied:
            return "the model could not find as many objects as were counted, or a box was rejected"

        # Without its box, an object that a user labelled would become background.
        min_score = self.options.min_score
        detections = [detection for _, detection in _enumerate_pseudo_boxes(record)]
        represented_ids = {detection.class_id for detection in detections if detection.score >= min_score}
        represented_ids.update(mark.class_id or 0 for mark in label.marks)
        for detection in detections:
            if detection.source == PseudoLabelSource.TAG:
                is_required = detection.class_id not in represented_ids
            else:
                is_required = detection.source != PseudoLabelSource.SCORE
            if is_required and detection.score < min_score:
                return f"the box of a marked, counted or tagged object scores below {min_score:g}"
        return None

    def _enumerate_exported_boxes(self, record: ImageRecord) -> Iterator[tuple[int, Detection]]:
        """Yield the pseudo-labels that the options select, with their indices in `pseudo_label.kept`."""
        if self.options.includes_pseudo_labels:
            yield from (pair for pair in _enumerate_pseudo_boxes(record) if pair[1].score >= self.options.min_score)

    def _build_boxes(self, record: ImageRecord, is_fully_boxed: bool) -> list[ExportBox]:
        """Return the user's boxes, then any requested pseudo-labels, then the crowds."""
        label = record.label or Evidence()
        boxes = [
            ExportBox(
                mark.corners,
                mark.class_id,
                mark.origin,
                mark.mask,
                list_flags(mark) if mark.difficult or mark.truncated else (),
            )
            for mark in label.marks
            if mark.is_box and mark.class_id is not None
        ]
        for index, detection in () if is_fully_boxed else self._enumerate_exported_boxes(record):
            expected_iou = round(get_expected_iou(detection), 3)
            attributes = {"evidence": detection.source, "score": detection.score, "expected_iou": expected_iou}
            user_mask = label.marks[index].mask if index < len(label.marks) else None
            boxes.append(
                ExportBox(detection.corners, detection.class_id, MODEL_SOURCE, user_mask, model_attributes=attributes)
            )
        for crowd in label.crowds:
            flags = list_flags(crowd)
            boxes.append(ExportBox(crowd.corners, crowd.class_id, Origin.DRAWN, crowd.mask, flags, is_crowd=True))
        return boxes

    def _add_predicted_masks(self, image_id: int, boxes: list[ExportBox]) -> list[ExportBox]:
        predicted_masks = mask_store.find_masks(self._session, image_id, [box.corners for box in boxes])
        return [
            box._replace(mask=mask, is_mask_predicted=True) if mask and not box.mask else box
            for box, mask in zip(boxes, predicted_masks, strict=True)
        ]


def _enumerate_pseudo_boxes(record: ImageRecord) -> Iterator[tuple[int, Detection]]:
    """Yield the entries of `pseudo_label.kept` with their indices, except those that repeat a user's complete box."""
    marks = record.label.marks if record.label else ()
    complete_indices = {index for index, mark in enumerate(marks) if mark.is_box and mark.class_id is not None}
    for index, detection in enumerate(record.pseudo_label.kept if record.pseudo_label else ()):
        if index not in complete_indices:
            yield index, detection
