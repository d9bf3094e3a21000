"""YOLO, in the Ultralytics and Darknet layouts: one text file per image, with normalised coordinates."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from app.formats.base.attributes import DRAWN, ShapeAttributes
from app.formats.base.box_conventions import CentreCheck
from app.formats.base.geometry import convert_centre_box, pair_coordinates
from app.formats.base.label_builder import LabelFileBuilder
from app.formats.base.parsing import prefix_errors, read_text
from app.formats.base.reader import DatasetReader, SourceDataset, SourceFile
from app.formats.base.records import FileLabel
from app.formats.base.shapes import KEYPOINTS_NOTE, ShapeCollector
from app.formats.readers.run_directories import is_run_label
from app.formats.readers.yolo_config import Config, ConfigIndex
from app.formats.readers.yolo_files import find_label_files, group_by_directory
from app.formats.readers.yolo_pose import MIN_CONCLUSIVE_ROWS, may_be_pose
from app.formats.readers.yolo_rows import BOX_LENGTH, LeadingColumn, Row, RowLayout, detect_leading_column, parse_row
from detector.data.errors import UserError

RETIRED_CLASS_PATTERN = re.compile(r"_retired_\d+")
NO_NAMES_REASON = "there is no data.yaml, classes.txt or obj.names with the class names"
LEADING_COLUMN_NOTES = {
    LeadingColumn.TRACK_ID: "Skipped a second column of whole numbers, which are taken as track ids",
    LeadingColumn.CONFIDENCE: "Read the second column as a confidence, because the boxes then lie inside the image",
}
RUN_OUTPUT = ShapeAttributes(prediction_cause="they are in a model's run directory")


class YoloReader(DatasetReader):
    """YOLO files have no signature, so they are detected together, from the file listing."""

    format_name = "YOLO"

    def __init__(self, dataset: SourceDataset) -> None:
        super().__init__(dataset)
        self._index = ConfigIndex(dataset)
        self._claimed_paths = {path for path, config in self._index.configs.items() if config.splits}

    def start(self) -> None:
        dataset = self.dataset
        for path, config in self._index.configs.items():
            dataset.split_declarations += config.iterate_declarations(path)
        paths_by_directory = find_label_files(dataset, self._index)
        label_paths = [path for paths in paths_by_directory.values() for path in paths]
        run_paths = [path for paths in dataset.run_paths.values() for path in paths if is_run_label(path)]
        if not (label_paths or run_paths):
            return
        if label_paths:
            self._index.check_errors()
        self._claimed_paths.update(self._index.configs, label_paths)
        if self._index.has_class_names:
            self._read_labels(paths_by_directory)
            self._read_run_labels(run_paths)
        elif dataset.is_strict or not dataset.image_paths:
            raise UserError(f"{(label_paths or run_paths)[0].name} is a YOLO label file, but {NO_NAMES_REASON}")
        else:
            names = map(dataset.get_relative_name, label_paths + run_paths)
            dataset.report.notes[f"Skipped YOLO labels, because {NO_NAMES_REASON}"] += names

    def read_file(self, file: SourceFile) -> bool:
        """Claim the files that `start` has handled, and the notes.json in which Label Studio repeats the classes."""
        if file.path.name == "notes.json":
            match file.json:
                case {"categories": [*_], "info": {"contributor": "Label Studio"}}:
                    return True
        return file.path in self._claimed_paths

    def _read_labels(self, paths_by_directory: Mapping[Path, list[Path]]) -> None:
        """Add one LabelFile for users' labels, and one for each directory in which every row has a confidence."""
        configs = {directory: self._index.find_config(directory) for directory in paths_by_directory}
        user_builder = self._create_builder(configs.values())
        polygon_rows_by_name = {}
        for directory, paths in paths_by_directory.items():
            labels = _LabelDirectory(self.dataset, paths, configs[directory])
            if labels.layout.has_only_scores:
                labels.add_labels(builder := self._create_builder([configs[directory]]))
                builder.finish()
            else:
                labels.add_labels(user_builder)
            if labels.layout.polygon_rows and not labels.is_exported and configs[directory].task in ("", "detect"):
                polygon_rows_by_name[self.dataset.get_relative_name(paths[0])] = labels.layout.polygon_rows
        _check_polygons(polygon_rows_by_name)
        if user_builder.file.labels:
            user_builder.finish()

    def _read_run_labels(self, run_paths: Iterable[Path]) -> None:
        """Add each run's predictions. A run that cannot be read never stops the import of the dataset."""
        for directory, paths in group_by_directory(run_paths).items():
            try:
                config = self._index.find_config(directory)
                builder = self._create_builder([config])
                labels = _LabelDirectory(self.dataset, paths, config, RUN_OUTPUT)
                if labels.layout.polygon_rows and "pose" in directory.parts[-3:-1]:  # runs/pose/predict/labels
                    raise UserError(f"{self.dataset.get_relative_name(paths[0])}: its rows need kpt_shape in data.yaml")
                labels.add_labels(builder)
                builder.finish()
            except UserError as error:
                self.dataset.report.notes["Skipped a run's predictions, because of an error"].append(str(error))

    def _create_builder(self, configs: Iterable[Config]) -> LabelFileBuilder:
        distinct_configs = {id(config): config for config in configs}.values()
        names = (name for config in distinct_configs for _, name in sorted(config.names.items()))
        class_names = (name for name in names if name.strip() and not RETIRED_CLASS_PATTERN.fullmatch(name))
        return LabelFileBuilder(self.dataset, self.format_name, self.dataset.root, class_names)


def _check_polygons(rows_by_name: Mapping[str, list[Row]]) -> None:
    """Raise UserError if the rows may be pose rows. They are grouped by directory, under its first file's name."""
    is_pose_dataset = may_be_pose([row for rows in rows_by_name.values() for row in rows])
    for name, rows in rows_by_name.items():
        if is_pose_dataset or (len(rows) >= MIN_CONCLUSIVE_ROWS and may_be_pose(rows)):
            raise UserError(
                f"{name}: the rows seem to be boxes with keypoints; add kpt_shape to data.yaml, or `task: segment` if"
                " they are polygons"
            )


class _LabelDirectory:
    """The label files of one directory, whose rows share a layout."""

    def __init__(
        self, dataset: SourceDataset, paths: list[Path], config: Config, attributes: ShapeAttributes = DRAWN
    ) -> None:
        self._dataset = dataset
        self._class_names = config.names
        self._attributes = attributes
        self._centre_check = CentreCheck()
        self._rows_by_path = {path: self._read_rows(path) for path in paths}
        shape_rows = [row[1:] for rows in self._rows_by_path.values() for row in rows.values()]
        self.is_exported = dataset.is_exported(paths[0])
        has_known_order = config.task or config.kpt_shape or self.is_exported or attributes.prediction_cause
        with prefix_errors(dataset.get_relative_name(paths[0])):
            leading_column = LeadingColumn.NONE if has_known_order else detect_leading_column(shape_rows)
        self.layout = RowLayout(shape_rows, config.kpt_shape, leading_column)

    def _read_rows(self, path: Path) -> dict[int, Row]:
        """Return the rows that are not blank, by line number."""
        rows = {}
        for line_number, line in enumerate(read_text(path).splitlines(), 1):
            try:
                if row := parse_row(line):
                    rows[line_number] = row
            except UserError as error:
                raise UserError(f"{self._dataset.get_relative_name(path)}, line {line_number}: {error}") from error
        return rows

    def add_labels(self, builder: LabelFileBuilder) -> None:
        # An export's sidecar file says which images are empty, and lists each of its boxes.
        is_complete = not (self.is_exported or self.layout.has_only_scores or self._attributes.prediction_cause)
        for path, rows in self._rows_by_path.items():
            name = self._dataset.get_relative_name(path)
            shapes = builder.create_collector(name)
            added_rows = set()
            for line_number, row in rows.items():
                if row in added_rows and not self.is_exported:
                    shapes.add_note("Skipped a duplicate row")
                    continue
                added_rows.add(row)
                try:
                    self._add_row(shapes, row)
                except UserError as error:
                    raise UserError(f"{name}, line {line_number}: {error}") from error
            builder.add_label(FileLabel("", name, None, file=path, is_normalized=True), shapes, is_complete)
        self._centre_check.finish()

    def _add_row(self, shapes: ShapeCollector, row: Row) -> None:
        class_name = self._class_names.get(int(row[0]))
        if class_name is None or not row[0].is_integer():
            raise UserError(f"class {row[0]:g} is not among the {len(self._class_names)} that are named")
        coordinates, score, has_keypoints, has_track_id = self.layout.split_row(row[1:])
        attributes = self._attributes if score is None else DRAWN.with_score(score)
        if note := LEADING_COLUMN_NOTES.get(self.layout.leading_column):
            shapes.add_note(note)
        if has_keypoints:
            shapes.add_note(KEYPOINTS_NOTE)
        if has_track_id:
            shapes.add_note("Skipped a last column of whole numbers, which are taken as track ids")
        if len(coordinates) == BOX_LENGTH:
            self._centre_check.add_box(coordinates, shapes.image_name)
            shapes.add_box(class_name, convert_centre_box(*coordinates), attributes)
        else:
            shapes.add_polygon(class_name, pair_coordinates(coordinates), attributes)
