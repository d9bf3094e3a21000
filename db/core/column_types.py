"""Column types that serialise label records and id sets as JSON text."""

import json
from collections.abc import Iterable
from functools import lru_cache
from itertools import groupby
from typing import Any

from pydantic import TypeAdapter
from sqlalchemy import Dialect, Text, TypeDecorator


class JsonRecord(TypeDecorator[Any]):
    """A dataclass stored as JSON. Fields that have their default value are omitted."""

    impl = Text
    cache_ok = True

    def __init__(self, record_type: type) -> None:
        super().__init__()
        self.record_type = record_type
        self._adapter: TypeAdapter[Any] = TypeAdapter(record_type)

    def process_bind_param(self, value: Any, dialect: Dialect) -> str | None:
        return None if value is None else self._adapter.dump_json(value, exclude_defaults=True).decode()

    def process_result_value(self, value: str | None, dialect: Dialect) -> Any:
        return None if value is None else self._adapter.validate_json(value)


class IdSet(TypeDecorator[frozenset[int]]):
    """A set of ids stored as inclusive ranges, such as `[[1, 80]]`, since every revision lists its classes."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: Iterable[int] | None, dialect: Dialect) -> str:
        return _encode_ranges(frozenset(value or ()))

    def process_result_value(self, value: str | None, dialect: Dialect) -> frozenset[int] | None:
        return None if value is None else _decode_ranges(value)


# Cached, because nearly all labels cover the same classes and can share one set.
@lru_cache(maxsize=64)
def _encode_ranges(ids: frozenset[int]) -> str:
    # Consecutive ids have the same difference from their index.
    runs = groupby(enumerate(sorted(ids)), key=lambda pair: pair[1] - pair[0])
    ranges = ([member for _, member in run] for _, run in runs)
    return json.dumps([[run[0], run[-1]] for run in ranges])


@lru_cache(maxsize=64)
def _decode_ranges(text: str) -> frozenset[int]:
    return frozenset().union(*(range(first, last + 1) for first, last in json.loads(text)))
