"""Collection of the labels of all of a dataset's files by image."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from app.common.report import format_names
from app.formats.base.reader import SourceDataset
from app.formats.base.records import FileLabel, LabelFile
from app.formats.importer.label_comparison import are_in_conflict, is_redundant
from app.formats.importer.label_conversion import ConvertedLabel, LabelConverter, is_prediction_file
from db.catalog.images import ImageFile
from detector.data.errors import UserError
from detector.data.labels import Evidence

type FileMatches = Sequence[tuple[LabelFile, Mapping[int, FileLabel], LabelConverter]]


def collect_labels(
    dataset: SourceDataset, matches: FileMatches, files: Mapping[int, ImageFile], confirms_empty: bool
) -> dict[int, list[ConvertedLabel]]:
    """Return each image's labels in the order of `matches`. Raise UserError if two files disagree about an image.

    With `confirms_empty`, an image that is listed without objects is confirmed empty, unless another file labels it.
    """
    labels_by_id: dict[int, list[ConvertedLabel]] = defaultdict(list)
    empty_labels: dict[int, list[ConvertedLabel]] = defaultdict(list)
    conflicts: dict[int, list[str]] = {}
    for file, file_labels, converter in matches:
        is_emptied = confirms_empty and not is_prediction_file(file)
        for image_id, file_label in file_labels.items():
            if is_emptied and not (file_label.evidence or file_label.predictions or file_label.is_unlabelled):
                file_label.evidence = Evidence()
                empty_labels[image_id].append(converter.convert_label(file_label, files[image_id]))
                continue
            label = converter.convert_label(file_label, files[image_id])
            earlier_labels = labels_by_id[image_id]
            if other := next((other for other in earlier_labels if are_in_conflict(other, label)), None):
                conflicts.setdefault(image_id, [_get_file_name(dataset, entry) for entry in (other, label)])
            elif not any(is_redundant(other, label) for other in earlier_labels):
                earlier_labels.append(label)
    if conflicts:
        image_names = [files[image_id].name for image_id in conflicts]
        message = f"{' and '.join(next(iter(conflicts.values())))} give different objects for {image_names[0]}"
        if other_names := image_names[1:]:
            message += f" (files also disagree about {format_names(other_names)})"
        raise UserError(f"{message}; remove one of the files, or import them separately")
    for image_id, image_labels in empty_labels.items():
        if not any(label.evidence for label in labels_by_id[image_id]):
            labels_by_id[image_id] += image_labels
    return dict(labels_by_id)


def _get_file_name(dataset: SourceDataset, label: ConvertedLabel) -> str:
    path = label.path
    return dataset.get_relative_name(path) if path.is_relative_to(dataset.root) else path.name


def collect_unlisted_images(
    dataset: SourceDataset, matches: FileMatches, unlabelled_files: Mapping[int, ImageFile], confirms_empty: bool
) -> dict[int, list[ConvertedLabel]]:
    """Return an empty label for each of `unlabelled_files` that no file mentions if `confirms_empty`, or report it."""
    label_matches = [match for match in matches if match[0].labels and not is_prediction_file(match[0])]
    if not label_matches:
        return {}
    listed_ids = set[int]().union(*(file_labels for _, file_labels, _ in matches))
    covered = frozenset[int]().union(*(converter.covered_ids for _, _, converter in label_matches))
    file = label_matches[0][0]
    empty_label = ConvertedLabel(file, file.path, Evidence(), covered, only_if_unlabelled=True)
    labels_by_id = {}
    for image_id, image in unlabelled_files.items():
        if image_id in listed_ids:
            continue
        # An omnilabel export lists each of its empty images.
        if confirms_empty and covered and not dataset.is_exported(dataset.root / image.name):
            labels_by_id[image_id] = [empty_label]
        else:
            dataset.report.notes["Left unlabelled, because no label file mentions it"].append(image.name)
    return labels_by_id
