"""The files that describe a YOLO dataset: data.yaml, lists of class names, and Darknet's .data."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from app.formats.base.parsing import SPLITS_BY_NAME, Record, parse_record, read_prefix, read_text
from app.formats.base.reader import SourceDataset, SplitDeclaration
from app.formats.readers.yolo_rows import ROW_PATTERN
from detector.data.errors import UserError

MAX_CONFIG_BYTES = 1 << 20
MAX_DETECTION_BYTES = 1 << 16
YAML_SUFFIXES = (".yaml", ".yml")
CLASS_LIST_NAMES = ("classes.txt", "_darknet.labels")
# These have other uses too, so they apply only in a dataset with no other class names.
FALLBACK_LIST_NAMES = ("labels.txt", "label.txt", "class_names.txt", "names.txt", "predefined_classes.txt")
TASK_NAMES = ("detect", "segment", "obb")
STANDARD_YAML_STEMS = ("data", "dataset")
YAML_KEY_PATTERN = re.compile(r"""(^|[\r\n{,]) ?["']?(names|nc)["']?\s*:""")  # other YAML files are not parsed
DARKNET_ENTRY_PATTERN = re.compile(r"^\s*(train|valid|test)\s*=\s*(\S.*?)\s*$", re.MULTILINE)


class Config(Record):
    """The content of a data.yaml, or of a plain list of class names."""

    names: dict[int, str] = {}
    kpt_shape: tuple[int, int] | None = None  # in pose datasets: the keypoints per row, and the values per keypoint
    task: str = ""  # detect, segment or obb; it declares that the columns are in the Ultralytics order
    path: str = ""
    splits: dict[str, list[str]] = {}

    def iterate_declarations(self, config_path: Path) -> Iterator[SplitDeclaration]:
        for name, entries in self.splits.items():
            for entry in entries:
                if entry.strip() not in ("", "null", "~"):
                    yield SplitDeclaration(SPLITS_BY_NAME[name], entry.strip(), config_path, self.path)


def has_config_name(path: Path) -> bool:
    """Return whether the name of `path` shows that it describes a dataset."""
    name = path.name.lower()
    stem, suffix = os.path.splitext(name)
    return suffix == ".names" or name in CLASS_LIST_NAMES or (suffix in YAML_SUFFIXES and stem in STANDARD_YAML_STEMS)


def read_config(path: Path) -> Config | None:
    """Parse `path` if it is a class list, a Darknet .data file, or a YAML file that declares classes."""
    suffix = path.suffix.lower()
    if suffix == ".data":
        matches = DARKNET_ENTRY_PATTERN.findall(read_prefix(path, MAX_DETECTION_BYTES))
        return Config(splits={name: [entry] for name, entry in matches}) if matches else None
    if suffix not in YAML_SUFFIXES:
        return _read_class_list(path) if has_config_name(path) else None
    if not (has_config_name(path) or YAML_KEY_PATTERN.search(read_prefix(path, MAX_DETECTION_BYTES))):
        return None
    try:
        # BaseLoader builds only strings, so a class named `no` or `010` keeps its name.
        content: Any = yaml.load(read_text(path, MAX_CONFIG_BYTES), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise UserError(f"{path.name} is not valid YAML: {' '.join(str(error).split())[:200]}") from error
    if not isinstance(content, dict):
        return None
    fields: dict[str, Any] = {key: content[key] for key in ("names", "kpt_shape", "path") if content.get(key)}
    if content.get("task") in TASK_NAMES:
        fields["task"] = content["task"]
    if isinstance(fields.get("names"), list):
        fields["names"] = dict(enumerate(fields["names"]))
    elif isinstance(fields.get("names"), str):  # the path of a class list
        del fields["names"]
    entries = {name: content[name] for name in SPLITS_BY_NAME if isinstance(content.get(name), str | list)}
    fields["splits"] = {name: [entry] if isinstance(entry, str) else entry for name, entry in entries.items()}
    config = parse_record(Config, fields, path.name)
    return config if config.names or config.splits else None


def _read_class_list(path: Path) -> Config | None:
    """Return None for the label file of an image such as classes.jpg."""
    text = read_text(path, MAX_CONFIG_BYTES).strip()
    return Config(names=dict(enumerate(text.splitlines()))) if text and not ROW_PATTERN.match(text) else None


def find_dataset_root(path: Path) -> Path | None:
    """If `path` is a data.yaml, return the directory of its dataset.

    That is its own directory, unless its splits are elsewhere on this computer.
    """
    config = read_config(path) if path.suffix.lower() in YAML_SUFFIXES else None
    if config is None:
        return None
    directories = []
    for declaration in config.iterate_declarations(path):
        # Roboflow writes `../train/images` for a directory beside the file, so that is tried first.
        for entry in (declaration.entry.removeprefix("../"), declaration.entry):
            split_path = Path(os.path.normpath(path.parent / config.path / entry))
            if os.path.exists(split_path):
                directories.append(_get_dataset_directory(split_path))
                break
    if all(directory.is_relative_to(path.parent) for directory in directories) and not config.path:
        return path.parent
    root = Path(os.path.commonpath(directories or [path.parent]))
    if root == root.parent:
        raise UserError(f"the splits of {path.name} have no directory in common; import each directory on its own")
    return root


def _get_dataset_directory(split_path: Path) -> Path:
    """Return the directory that holds both the images of `split_path` and their labels."""
    image_directory = next((path for path in (split_path, *split_path.parents[:2]) if path.name == "images"), None)
    return image_directory.parent if image_directory else split_path if split_path.is_dir() else split_path.parent


class ConfigIndex:
    """The configurations of a dataset."""

    def __init__(self, dataset: SourceDataset) -> None:
        self.configs: dict[Path, Config] = {}
        self.errors: dict[Path, UserError] = {}  # they matter only if the dataset has YOLO labels
        selected_path = dataset.config_path
        for path in [selected_path] if selected_path else dataset.paths:
            self._add_config(path)
        if selected_path and not self.has_class_names:
            for path in dataset.paths:
                if path.suffix.lower() not in YAML_SUFFIXES:
                    self._add_config(path)
        for path in () if self.has_class_names else dataset.text_paths:
            if path.name.lower() in FALLBACK_LIST_NAMES:
                self._add_config(path, is_class_list=True)
        # Any YAML file can have a key `names`.
        certain_configs = {
            path: config
            for path, config in self.configs.items()
            if config.splits or config.kpt_shape or has_config_name(path)
        }
        if not selected_path and any(config.names for config in certain_configs.values()):
            self.configs = certain_configs
        self._paths_by_directory: dict[Path, list[Path]] = {}
        for path, config in self.configs.items():
            if config.names:
                self._paths_by_directory.setdefault(path.parent, []).append(path)

    def _add_config(self, path: Path, is_class_list: bool = False) -> None:
        try:
            if config := _read_class_list(path) if is_class_list else read_config(path):
                self.configs[path] = config
        except UserError as error:
            self.errors[path] = error
        except OSError as error:
            self.errors[path] = UserError(f"{path.name} cannot be read ({error.strerror})")

    @property
    def has_class_names(self) -> bool:
        return any(config.names for config in self.configs.values())

    def check_errors(self) -> None:
        """Raise the error of a malformed file, unless another file names the classes and this one may be unrelated."""
        for path, error in self.errors.items():
            if has_config_name(path) or not self.has_class_names:
                raise error

    def find_config(self, directory: Path) -> Config:
        """Return the config in the nearest ancestor of `directory`, or else any. Ties must name the same classes."""
        ancestor_paths = filter(None, map(self._paths_by_directory.get, (directory, *directory.parents)))
        paths = next(ancestor_paths, None) or [path for paths in self._paths_by_directory.values() for path in paths]
        nearest = max(paths, key=lambda path: bool(self.configs[path].kpt_shape or self.configs[path].task))
        names = _strip_names(self.configs[nearest])
        for path in paths:
            if _strip_names(self.configs[path]) != names:
                raise UserError(f"{nearest.name} and {path.name} name different classes; remove one")
        return self.configs[nearest]


def _strip_names(config: Config) -> dict[int, str]:
    return {index: name.strip() for index, name in config.names.items()}
