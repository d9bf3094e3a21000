"""Text files that list the images of a split."""

import re
from pathlib import Path

from app.formats.base.parsing import SPLITS_BY_NAME
from app.formats.base.paths import get_path_key, resolve_declaration
from app.formats.base.reader import DatasetReader, SourceDataset, SourceFile, SplitList, SplitPrecedence
from db.enums import Split

LIST_NAME_PATTERN = re.compile(
    rf"(?:autosplit_|\d{{4}}_)?(trainval|{'|'.join(SPLITS_BY_NAME)})(?:[_-]?(?:\d{{4}}|list|files|images|set))?"
)
NON_DETECTION_DIRECTORIES = ("segmentation", "layout", "action")  # VOC's image sets for other tasks


def parse_list_name(path: Path) -> SplitList | None:
    """Return the list that the name of `path` implies, as in `val.txt`, `2007_val.txt` and `val2017.txt`."""
    match = LIST_NAME_PATTERN.fullmatch(path.stem.lower())
    if not match or path.parent.name.lower() in NON_DETECTION_DIRECTORIES:
        return None
    if match[1] == "trainval":
        return SplitList(Split.TRAIN, path, SplitPrecedence.COMBINED_LIST)
    return SplitList(SPLITS_BY_NAME[match[1]], path, SplitPrecedence.NAMED_LIST)


class SplitListReader(DatasetReader):
    """Fills `dataset.split_lists`, and leaves only directories in `dataset.split_declarations`."""

    format_name = ""  # a list is not a format of its own

    def __init__(self, dataset: SourceDataset) -> None:
        super().__init__(dataset)
        self._declared_paths: set[Path] = set()

    def start(self) -> None:
        dataset = self.dataset
        declarations = [entry for entry in dataset.split_declarations if entry.entry.lower().endswith(".txt")]
        names = {get_path_key(declaration.entry)[-1] for declaration in declarations}
        paths_by_key = {
            get_path_key(dataset.get_relative_name(path)): path
            for path in dataset.text_paths
            if path.name.casefold() in names
        }
        for declaration in declarations:
            if key := resolve_declaration(declaration, dataset.root, paths_by_key):
                dataset.split_lists.append(SplitList(declaration.split, paths_by_key[key], SplitPrecedence.DECLARED))
                dataset.split_declarations.remove(declaration)
                self._declared_paths.add(paths_by_key[key])

    def read_file(self, file: SourceFile) -> bool:
        if file.suffix != ".txt" or self.dataset.is_strict:
            return False
        if file.path in self._declared_paths:
            return True
        if split_list := parse_list_name(file.path):
            self.dataset.split_lists.append(split_list)
            return True
        return file.path.parent.parent.name == "ImageSets"  # VOC's lists by class or task repeat the annotations
