"""The boolean fields of marks and crowds, as a list of names, for formats that have no field of their own for them."""

from collections.abc import Collection
from dataclasses import replace

from detector.data.labels import Crowd, Mark


def list_flags(region: Mark | Crowd) -> tuple[str, ...]:
    """Return the names of the flags that are set on `region`."""
    if isinstance(region, Crowd):
        return ("iscrowd",) * region.iscrowd + ("ignore",) * region.ignore
    return ("difficult",) * region.difficult + ("truncated",) * region.truncated


def set_mark_flags(mark: Mark, flags: Collection[str]) -> Mark:
    """Return `mark` with the flags in `flags`, or unchanged if `flags` is empty."""
    return replace(mark, difficult="difficult" in flags, truncated="truncated" in flags) if flags else mark


def set_crowd_flags(crowd: Crowd, flags: Collection[str]) -> Crowd:
    """Return `crowd` with the flags in `flags`. A region without `ignore` is always `iscrowd`."""
    return replace(crowd, iscrowd="iscrowd" in flags or "ignore" not in flags, ignore="ignore" in flags)
