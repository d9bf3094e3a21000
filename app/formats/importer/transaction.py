"""Storage of inspected images and parsed labels in a project. All validation happens before the first write."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from app.common.progress import ProgressCallback, ignore_progress
from app.common.report import MAX_NAMES_SHOWN, format_count
from app.formats.base.reader import SourceDataset
from app.formats.base.records import LabelFile
from app.formats.importer import deduplication, splits
from app.formats.importer.image_matching import ImageMatcher, get_label_keys, get_match_key
from app.formats.importer.label_collection import FileMatches, collect_labels, collect_unlisted_images
from app.formats.importer.label_conversion import ConvertedLabel, LabelConverter, is_prediction_file
from app.formats.importer.label_writer import LabelWriter, Replacement
from app.formats.importer.original_index import OriginalIndex
from app.formats.importer.split_inference import infer_splits
from db.catalog import classes, images
from db.catalog.images import ImageFile
from db.core.batch_writer import BatchWriter
from db.enums import Split
from db.labelling import validation
from db.labelling.imports import ImportOrigin
from db.store import Session, Store
from detector.data.errors import UserError


@dataclass(frozen=True)
class ImportOptions:
    images: Path | None = None  # a further directory of images for the labels
    split: Split | None = None  # None keeps the dataset's splits
    unlisted_is_empty: bool = False  # an image without objects in the label files is confirmed empty
    is_dry_run: bool = False
    author: str = "import"
    progress: ProgressCallback = ignore_progress
    max_replaced: int = 0  # the number of users' boxes, clicks and tags that the import may replace
    min_score: float = 0  # for predictions


class ReplacementRefusedError(UserError):
    def __init__(self, replacement: Replacement) -> None:
        super().__init__(
            f"the import would replace {replacement}", "--replace permits that, and `omnilabel undo-import` reverses it"
        )
        self.replacement = replacement


class ImportTransaction:
    """Writes each image, its split and its labels in one transaction, so that none is visible without the others."""

    def __init__(
        self,
        store: Store,
        dataset: SourceDataset,
        image_directories: list[Path],
        options: ImportOptions,
        origin: ImportOrigin,
    ) -> None:
        self._store = store
        self._dataset = dataset
        self._report = dataset.report
        self._image_directories = image_directories
        self._options = options
        self._origin = origin
        self._batch_writer = BatchWriter(store, options.is_dry_run)
        self._label_writer = LabelWriter({}, origin, self._report)
        self._held_out_counts = Counter[Split]()
        self._class_ids_by_name: dict[str, int] = {}
        self._project_class_ids = frozenset[int]()

    def _resolve_classes(self) -> None:
        """Find the ids of the label files' classes, without committing new classes."""
        with self._store.dry_run_transaction() as session:
            self._declare_classes(session)
            project_names = classes.get_names(session)
        self._project_class_ids = frozenset(project_names)
        for name, class_id in self._class_ids_by_name.items():
            if classes.normalize_name(name) != classes.normalize_name(project_names[class_id]):
                note = "Read under its current name, because the class was renamed or merged"
                self._report.notes[note].append(f"{name} = {project_names[class_id]}")

    def _declare_classes(self, session: Session) -> None:
        """Predictions add classes only to a project without any: a new class would requeue every submitted image."""
        label_files = self._dataset.label_files
        declaring_files = [file for file in label_files if not is_prediction_file(file)]
        if not (declaring_files or classes.get_max_id(session)):
            declaring_files = label_files
        names = dict.fromkeys(name for file in label_files for name in file.classes)
        known_ids = classes.find_class_ids(session, names)
        new_names = (name for file in declaring_files for name in file.classes if name not in known_ids)
        classes.declare_classes(session, dict.fromkeys(new_names))
        class_ids = classes.find_class_ids(session, names)
        if self._class_ids_by_name and class_ids != self._class_ids_by_name:
            raise UserError("the project's classes changed during the import; start it again")
        self._class_ids_by_name = class_ids
        classes.mark_as_stuff(session, (class_ids[name] for file in declaring_files for name in file.stuff_classes))

    def import_batch(self, batch: Sequence[ImageFile], original_index: OriginalIndex) -> None:
        """Store the images in `batch`. A dataset with label files must pass all of its images in one call."""
        with self._store.read_transaction() as session:
            imported_files, new_paths = deduplication.deduplicate_images(
                session, self._store.directory, batch, original_index, self._report
            )
            candidate_files = self._find_candidate_images(session, imported_files) | imported_files
        dataset = self._dataset
        matcher = ImageMatcher(
            candidate_files, self._store.directory, dataset.root, self._image_directories, dataset.links
        )
        if dataset.label_files:
            self._skip_unmatched_files(matcher)
            self._resolve_classes()
        with self._store.read_transaction() as session:
            files, splits_by_id = self._match_labels(session, matcher, candidate_files, imported_files)
            is_test_by_digest = splits.select_held_out(session, splits_by_id, files, self._report)
            replacement = self._label_writer.find_replacement(session)
        max_replaced = replacement.loss.total if self._options.is_dry_run else self._options.max_replaced
        if replacement.loss.total > max_replaced:
            raise ReplacementRefusedError(replacement)
        if self._class_ids_by_name and not self._options.is_dry_run:
            with self._store.write_transaction() as session:
                self._declare_classes(session)
        completed = 0

        def write_images(session: Session, image_ids: Sequence[int]) -> None:
            nonlocal completed
            if self._options.is_dry_run:  # each dry-run transaction is rolled back, with its classes
                self._declare_classes(session)
            provisional_ids = [image_id for image_id in image_ids if image_id < 0]
            added_ids = images.add_images(session, [files[image_id] for image_id in provisional_ids])
            stored_ids = {image_id: image_id for image_id in image_ids}
            stored_ids.update(zip(provisional_ids, added_ids, strict=True))
            images.update_paths(
                session, {image_id: new_paths[image_id] for image_id in image_ids if image_id in new_paths}
            )
            for split, is_test in ((Split.VAL, False), (Split.TEST, True)):
                held_out_ids = [
                    stored_ids[image_id]
                    for image_id in image_ids
                    if is_test_by_digest.get(files[image_id].digest) == is_test
                ]
                self._held_out_counts[split] += validation.hold_out_images(session, held_out_ids, is_test)
            if self._dataset.label_files:
                self._label_writer.write_labels(session, stored_ids, max_replaced)
            self._report.added_count += len(provisional_ids)
            completed += len(image_ids)
            if self._dataset.label_files:
                self._options.progress("Storing labels", completed, len(files))

        self._batch_writer.write_batches(list(files), write_images)

    def _find_candidate_images(self, session: Session, imported_files: dict[int, ImageFile]) -> dict[int, ImageFile]:
        """Return the project images that a label or an image list may refer to."""
        labels = [label for file in self._dataset.label_files for label in file.labels]
        if not labels:
            return {}
        match_keys = get_label_keys(labels)
        match_keys.update(get_match_key(file.name) for file in imported_files.values())
        return {
            image_id: file
            for image_id, file in images.iterate_files(session)
            if get_match_key(file.name) in match_keys or get_match_key(file.path) in match_keys
        }

    def _skip_unmatched_files(self, matcher: ImageMatcher) -> None:
        """Remove a directory's label files that match no image, with their classes, if another label file matches."""
        dataset = self._dataset
        files = [file for file in dataset.label_files if file.labels and not is_prediction_file(file)]
        if dataset.is_strict or len(files) < 2:
            return
        unmatched_files = {id(file): file for file in files if not matcher.matches_any_image(file)}
        if 0 < len(unmatched_files) < len(files):
            dataset.label_files = [file for file in dataset.label_files if id(file) not in unmatched_files]
            self._report.notes["Skipped a label file, because none of its images is in the project"] += (
                file.name if file.path.is_dir() else dataset.get_relative_name(file.path)
                for file in unmatched_files.values()
            )

    def _match_labels(
        self,
        session: Session,
        matcher: ImageMatcher,
        candidate_files: dict[int, ImageFile],
        imported_files: dict[int, ImageFile],
    ) -> tuple[dict[int, ImageFile], dict[int, Split]]:
        """Create the label writer. Return the images that are imported or labelled, and their splits if known."""
        dataset, options = self._dataset, self._options
        if not dataset.label_files:
            return imported_files, dict.fromkeys(imported_files, options.split) if options.split else {}
        has_other_files = len(dataset.label_files) > 1
        matches = [
            (file, matcher.match_labels(file, self._report, is_optional=has_other_files and is_prediction_file(file)))
            for file in dataset.label_files
        ]
        file_matches = [(file, file_labels, self._create_converter(file)) for file, file_labels in matches]
        labels_by_id = collect_labels(dataset, file_matches, candidate_files, options.unlisted_is_empty)
        empty_labels = self._collect_unlisted_images(session, file_matches, imported_files)
        self._label_writer = LabelWriter(labels_by_id | empty_labels, self._origin, self._report)
        listed_ids = [image_id for _, file_labels in matches for image_id in file_labels]
        files = {image_id: candidate_files[image_id] for image_id in (*imported_files, *listed_ids)}
        if options.split:
            return files, dict.fromkeys([*listed_ids, *empty_labels], options.split)
        inferred = {} if dataset.is_strict else infer_splits(dataset, matches, matcher, files)
        labels = (pair for _, file_labels in matches for pair in file_labels.items())
        return files, inferred | {image_id: label.split for image_id, label in labels if label.split}

    def _create_converter(self, file: LabelFile) -> LabelConverter:
        min_score = self._options.min_score
        return LabelConverter(file, self._class_ids_by_name, self._project_class_ids, min_score, self._report)

    def _collect_unlisted_images(
        self, session: Session, matches: FileMatches, imported_files: dict[int, ImageFile]
    ) -> dict[int, list[ConvertedLabel]]:
        labelled_ids = set(images.filter_labelled_ids(session, [key for key in imported_files if key > 0]))
        unlabelled_files = {key: file for key, file in imported_files.items() if key not in labelled_ids}
        # A separate image directory of a file such as train.json usually holds the other splits too.
        has_file_per_image = any(file.labels and file.labels[0].file for file in self._dataset.label_files)
        confirms_empty = self._options.unlisted_is_empty and (has_file_per_image or not self._image_directories)
        return collect_unlisted_images(self._dataset, matches, unlabelled_files, confirms_empty)

    def _describe_files(self) -> list[str]:
        """Return a line for each label file, or for each format if there are many files."""
        label_files = self._dataset.label_files
        files_by_source = defaultdict(list)
        for file in label_files:
            is_grouped = len(label_files) > MAX_NAMES_SHOWN or file.path.is_dir()
            files_by_source[f"{file.format} files" if is_grouped else f"{file.name} ({file.format})"].append(file)
        lines = []
        for source, files in files_by_source.items():
            class_ids = {self._class_ids_by_name.get(name) for file in files for name in file.classes} - {None}
            labelled_count = sum(self._label_writer.labelled_counts[id(file)] for file in files)
            predicted_count = sum(self._label_writer.predicted_counts[id(file)] for file in files)
            results = [format_count(len(class_ids), "class", "classes")]
            if not all(map(is_prediction_file, files)):
                results.append(f"new labels on {format_count(labelled_count, 'image')}")
            if any(label.predictions for file in files for label in file.labels):
                results.append(f"predictions to check on {format_count(predicted_count, 'image')}")
            lines.append(f"{source}: {', '.join(results)}.")
        return lines

    def describe_result(self) -> list[str]:
        lines = self._describe_files()
        if (replaced := self._label_writer.replaced).image_names:
            verb = "With your confirmation, would replace" if self._options.is_dry_run else "Replaced"
            lines.append(f"{verb} {replaced}. The import can be undone.")
        for split, purpose in ((Split.VAL, "validation"), (Split.TEST, "testing")):
            if count := self._held_out_counts[split]:
                lines.append(f"Held out {format_count(count, 'image')} for {purpose}.")
        return lines
