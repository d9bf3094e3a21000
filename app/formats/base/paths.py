"""Resolution of the paths in a dataset's configuration, which may have been written on another computer."""

import posixpath
import unicodedata
from collections.abc import Collection
from pathlib import Path

from app.formats.base.reader import SplitDeclaration

PathKey = tuple[str, ...]


def get_path_key(path: str | Path) -> PathKey:
    """Return the parts of a POSIX or Windows path, in NFC and lower case."""
    text = posixpath.normpath(unicodedata.normalize("NFC", str(path)).replace("\\", "/").casefold())
    return tuple(part for part in text.split("/") if part not in ("", "."))


def count_common_parts(first: PathKey, second: PathKey) -> int:
    """Return the number of leading parts that are equal."""
    return len(posixpath.commonprefix([first, second]))


def resolve_declaration(declaration: SplitDeclaration, root: Path, candidates: Collection[PathKey]) -> PathKey | None:
    """Return the one of `candidates` that the declaration names. They are paths relative to `root`.

    That is the exact path if it exists. Otherwise it is the one that ends most like it, and then the one nearest to
    the configuration file.
    """
    root_key = get_path_key(root)
    directory = declaration.config_path.parent
    entry, base_entry = (text.replace("\\", "/") for text in (declaration.entry, declaration.base_entry))
    for path in (directory / base_entry / entry, directory / entry):
        key = get_path_key(path)
        if key[: len(root_key)] == root_key and key[len(root_key) :] in candidates:
            return key[len(root_key) :]

    reversed_entry = get_path_key(posixpath.join(base_entry, entry))[::-1]
    directory_key = get_path_key(directory)
    scores = {}
    for candidate in candidates:
        key = root_key + candidate
        suffix_length = count_common_parts(reversed_entry, key[::-1])
        # `valid/images` does not name `train/images`.
        if suffix_length > 1 or (suffix_length and (key[-1] != "images" or key[:-1] == directory_key)):
            is_below_config = key[: len(directory_key)] == directory_key
            scores[candidate] = is_below_config, suffix_length, count_common_parts(key, directory_key), -len(key)
    return max(scores, key=scores.__getitem__, default=None)
