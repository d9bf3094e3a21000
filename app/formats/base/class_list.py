"""The class names of a label file."""

from collections.abc import Iterable

from db.catalog.classes import normalize_name
from detector.data.errors import UserError


class ClassList:
    """Assigns ids from 1 to class names, in order of first use."""

    def __init__(self, names: Iterable[str] = ()) -> None:
        self.names: list[str] = []
        self._ids_by_key: dict[str, int] = {}
        self.used_ids: dict[str, int] = {}  # by each spelling that an object has used
        for name in names:
            self.get_class_id(name)

    def get_class_id(self, name: str) -> int:
        """Return the id of `name`, adding the class if its normalised name is new."""
        key = normalize_name(name)
        if not key:
            raise UserError("the class name is missing")
        if key not in self._ids_by_key:
            self.names.append(name)
            self._ids_by_key[key] = len(self.names)
        return self._ids_by_key[key]

    def use_class(self, name: str) -> int:
        """Like `get_class_id`, and record that an object has this class."""
        if name not in self.used_ids:
            self.used_ids[name] = self.get_class_id(name)
        return self.used_ids[name]

    def list_case_collisions(self) -> list[tuple[str, str]]:
        """Return the pairs of used names that are one class here, but differ in letter case."""
        first_names: dict[int, str] = {}
        pairs = [(first_names.setdefault(class_id, name), name) for name, class_id in self.used_ids.items()]
        return [(first, other) for first, other in pairs if first.split() != other.split()]
