"""The result of an operation, as lines of text."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from os.path import splitext

MAX_NAMES_SHOWN = 10
MAX_NOTES_SHOWN = 40


@dataclass
class Report:
    messages: list[str] = field(default_factory=list)
    # Warning text -> the names of the files that it applies to.
    notes: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    added_count: int = 0  # images added to the project

    def format_lines(self) -> list[str]:
        """Return the messages, then one line per note. Notes beyond MAX_NOTES_SHOWN share the last line."""
        notes = list(self.notes.items())
        if len(notes) > MAX_NOTES_SHOWN:
            notes.sort(key=lambda note: -len(note[1]))
            other_names = [f"{name} ({heading})" for heading, names in notes[MAX_NOTES_SHOWN:] for name in names]
            notes[MAX_NOTES_SHOWN:] = [("Other warnings", other_names)]
        return [*self.messages, *(f"{heading} ({len(names):,}): {format_names(names)}" for heading, names in notes)]


def format_names(names: Sequence[str]) -> str:
    """Join at most MAX_NAMES_SHOWN of `names`. One of each suffix comes first, so that no file type is hidden."""
    if len(names) <= MAX_NAMES_SHOWN:
        return ", ".join(names)
    first_by_suffix: dict[str, str] = {}
    for name in names:
        first_by_suffix.setdefault(splitext(name)[1].lower(), name)
    shown = list(dict.fromkeys([*first_by_suffix.values(), *names[:MAX_NAMES_SHOWN]]))[:MAX_NAMES_SHOWN]
    return f"{', '.join(shown)} and {len(names) - len(shown):,} more"


def format_count(count: int, singular: str, plural: str = "") -> str:
    """Return e.g. "1 image" or "1,200 images". `plural` defaults to `singular` with an "s"."""
    noun = singular if count == 1 else plural or f"{singular}s"
    return f"{count:,} {noun}"
