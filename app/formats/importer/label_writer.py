"""Storage of an import's labels and predictions, without replacing more of users' work than was permitted."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from app.common.report import Report, format_count, format_names
from app.formats.base.records import LabelFile
from app.formats.importer import label_merge
from app.formats.importer.label_comparison import Loss, compute_loss, contains_label, strip_attributes
from app.formats.importer.label_conversion import ConvertedLabel
from db.catalog import classes, images
from db.catalog.images import ImageRecord
from db.enums import ImageState
from db.labelling import imports, labels
from db.metrics.costs import Effort
from db.predictions import pseudo_labels
from db.store import Session
from detector.data.errors import UserError
from detector.data.labels import FULLY_BOXED, Detection, Evidence, PseudoLabel, PseudoLabelSource

KEPT_NOTE = "Kept the existing label, because"


@dataclass
class Replacement:
    """The users' annotations that an import replaces, and the names of their images."""

    loss: Loss = field(default_factory=Loss)
    image_names: list[str] = field(default_factory=list)

    def add_image(self, name: str, loss: Loss) -> None:
        if loss.total:
            self.loss += loss
            self.image_names.append(name)

    def __str__(self) -> str:
        return f"{self.loss} on {format_count(len(self.image_names), 'image')} ({format_names(self.image_names)})"


@dataclass(slots=True)
class _ImageUpdate:
    """The effect of an image's imported labels on its record."""

    revisions: list[tuple[LabelFile, labels.ImportedLabel]] = field(default_factory=list)
    predicted: ConvertedLabel | None = None  # the label whose predictions are to be stored
    loss: Loss = field(default_factory=Loss)
    notes: list[str] = field(default_factory=list)


class LabelWriter:
    """Writes `labels_by_id` in batches. Each image's labels are in the order in which they are applied."""

    def __init__(self, labels_by_id: dict[int, list[ConvertedLabel]], origin: imports.ImportOrigin, report: Report):
        self._labels_by_id = labels_by_id
        self._origin = origin
        self._report = report
        self.replaced = Replacement()
        self.labelled_counts = Counter[int]()  # images, by the `id` of the LabelFile
        self.predicted_counts = Counter[int]()

    def find_replacement(self, session: Session) -> Replacement:
        """Return what writing all labels would replace. Labelled images that would not change are completed here."""
        replacement = Replacement()
        for chunk in images.split_into_chunks([image_id for image_id in self._labels_by_id if image_id > 0]):
            labelled_ids = images.filter_labelled_ids(session, chunk)
            for record, update in self._plan_updates(session, dict(zip(labelled_ids, labelled_ids, strict=True))):
                replacement.add_image(record.file.name, update.loss)
                if not update.revisions:
                    self._add_notes(record, update.notes)
                    del self._labels_by_id[record.id]
        return replacement

    def write_labels(self, session: Session, stored_ids: Mapping[int, int], max_replaced: int) -> None:
        """Write the labels of one batch. `stored_ids` maps its image ids, provisional or not, to database ids."""
        rounds = defaultdict(list)  # an image gets at most one revision per round
        predicted_labels = {}
        for record, update in self._plan_updates(session, stored_ids):
            if self.replaced.loss.total + update.loss.total > max_replaced:
                self._add_notes(record, [f"{KEPT_NOTE} a user saved it during the import"])
                continue
            self._add_notes(record, update.notes)
            self.replaced.add_image(record.file.name, update.loss)
            for index, (file, revision) in enumerate(update.revisions):
                rounds[index].append(revision)
                self.labelled_counts[id(file)] += 1
            if update.predicted:
                predicted_labels[record.id] = update.predicted
                self.predicted_counts[id(update.predicted.file)] += 1
        if rounds or predicted_labels:
            imports.record_import(session, self._origin)
        for revisions in rounds.values():
            labels.add_imported_labels(session, revisions, self._origin.author, self._origin.id)
        records = images.get_records(session, list(predicted_labels))
        results = [(record, _build_pseudo_label(record.label, predicted_labels[record.id])) for record in records]
        pseudo_labels.save_pseudo_labels(session, 0, results, import_id=self._origin.id)

    def _add_notes(self, record: ImageRecord, notes: Sequence[str]) -> None:
        for note in dict.fromkeys(notes):
            self._report.notes[note].append(record.file.name)

    def _plan_updates(self, session: Session, stored_ids: Mapping[int, int]) -> list[tuple[ImageRecord, _ImageUpdate]]:
        batch = {
            stored_id: self._labels_by_id[image_id]
            for image_id, stored_id in stored_ids.items()
            if image_id in self._labels_by_id
        }
        records = images.get_records(session, list(batch))
        labelled_ids = [record.id for record in records if record.label]
        histories = labels.get_histories(session, labelled_ids) if labelled_ids else {}
        retired = classes.get_retired(session) if labelled_ids else {}
        return [
            (record, _plan_update(record, batch[record.id], _History(histories.get(record.id, []), retired)))
            for record in records
        ]


class _History:
    """An image's earlier labels, with the class merges since then applied to them."""

    def __init__(self, stored_labels: list[Evidence], retired: Mapping[int, int | None]) -> None:
        self._labels = [label.remap_classes(retired) for label in stored_labels] if retired else stored_labels
        self._merge_target_ids = set(filter(None, retired.values()))

    def contains(self, label: ConvertedLabel, evidence: Evidence, record: ImageRecord) -> bool:
        """Return whether `evidence`, for the classes of `label`, is or once was the label of `record`."""
        if not (label.is_weak or label.covered - self._merge_target_ids <= (record.covered or frozenset())):
            return False
        return evidence in self._labels or any(self.matches(stored, label, evidence) for stored in self._labels)

    def matches(self, stored: Evidence, label: ConvertedLabel, evidence: Evidence) -> bool:
        return contains_label(stored, evidence, label.covered, self._merge_target_ids)


def _plan_update(record: ImageRecord, image_labels: Sequence[ConvertedLabel], history: _History) -> _ImageUpdate:
    update = _ImageUpdate()
    current = record
    for label in image_labels:
        if label.evidence is None:
            continue
        try:
            revision = _build_revision(current, label, label.evidence, history if record.label else None)
        except UserError as error:
            update.notes.append(f"{KEPT_NOTE} {error}")
            continue
        if revision:
            update.revisions.append((label.file, revision))
            update.predicted = label if label.predictions else None
            if label is not image_labels[-1]:
                current = replace(current, label=revision.evidence, covered=revision.covered)
    new_label = update.revisions[-1][1].evidence if update.revisions else None
    if record.label and new_label:
        update.loss = compute_loss(record.label, new_label)
    if new_label and record.draft not in (None, Evidence(), record.label, new_label):
        update.notes.append("Kept a user's draft as a pending edit of the imported label")
    if predicted_labels := [label for label in image_labels if label.predictions]:
        _plan_predictions(update, record, new_label, predicted_labels)
    elif not (record.label or new_label or update.notes):
        update.notes.append("Left unlabelled, because the file lists no objects for it")
    return update


def _plan_predictions(
    update: _ImageUpdate, record: ImageRecord, new_label: Evidence | None, predicted_labels: list[ConvertedLabel]
) -> None:
    """Set `update.predicted`. A pseudo-label must not contradict a label, so only one from the same file is allowed."""
    if new_label:
        has_boxes_only = all(mark.is_box and mark.class_id for mark in new_label.marks)
        chosen = update.predicted if has_boxes_only and new_label.kind not in FULLY_BOXED else None
    else:
        chosen = predicted_labels[-1] if record.state == ImageState.UNLABELLED else None
    update.predicted = None
    if record.is_validation:
        update.notes.append("Skipped the predictions, because a held-out image is labelled without a model's help")
    elif chosen is None:
        update.notes.append("Skipped the predictions, because the image has a label or a draft")
    elif new_label or _build_pseudo_label(None, chosen) != record.pseudo_label:
        update.predicted = chosen
        if len(predicted_labels) > 1:
            update.notes.append("Kept only one file's predictions, of several")


def _build_pseudo_label(evidence: Evidence | None, label: ConvertedLabel) -> PseudoLabel:
    marks = evidence.marks if evidence else ()
    boxes = (Detection(mark.corners, mark.class_id, 1.0, PseudoLabelSource.BOX) for mark in marks if mark.class_id)
    return PseudoLabel((*boxes, *label.predictions))


def _build_revision(
    record: ImageRecord, label: ConvertedLabel, imported: Evidence, history: _History | None
) -> labels.ImportedLabel | None:
    """Return the image's new label, or None if it needs none. Raise UserError with the reason for keeping its label."""
    current = record.label
    if history and current and _was_applied(record, current, label, imported, history):
        if label.is_weak or history.matches(current, label, imported):
            return None
        raise UserError("it was changed after these labels were first imported")
    if label.only_if_unlabelled and (current or record.state != ImageState.UNLABELLED):
        if label.predictions:
            raise UserError("the imported one has unchecked predictions")
        return None
    if label.is_weak:
        merged = label_merge.merge_weak_labels(current or Evidence(), imported)
        if record.is_validation and record.is_fully_boxed and merged != current:
            raise UserError("it is a boxed validation image")
        if history and history.contains(label, merged, record):
            return None
    else:
        merged = label_merge.merge_boxes(current, imported, label.covered) if current else imported
    covered = label.covered | record.covered if record.covered else label.covered
    return labels.ImportedLabel(record.id, merged, covered, _count_new_effort(imported, current, len(label.covered)))


def _count_new_effort(imported: Evidence, current: Evidence | None, class_count: int) -> Effort:
    """Exclude the marks that `imported` repeats from `current`, whose time is already counted."""
    if not (current and current.marks and imported.marks):
        return Effort.from_evidence(imported, class_count)
    known_marks = {(mark.at, mark.class_id) for mark in current.marks}
    new_marks = tuple(mark for mark in imported.marks if (mark.at, mark.class_id) not in known_marks)
    return Effort.from_evidence(Evidence(new_marks, imported.tags), class_count if imported.tags else 0)


def _was_applied(
    record: ImageRecord, current: Evidence, label: ConvertedLabel, imported: Evidence, history: _History
) -> bool:
    if history.contains(label, imported, record):
        return True
    # Boxes that were imported without their masks or flags get them now, unless they have been edited since.
    plain = strip_attributes(imported)
    return history.contains(label, plain, record) and not history.matches(current, label, plain)
