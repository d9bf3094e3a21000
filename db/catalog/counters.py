"""Image counts by group, read from the counter table in a time that does not grow with the project."""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from db.enums import TASK_TYPE_BY_KIND, ImageState, TaskType
from db.tables import ImageCount
from detector.data.labels import FULLY_BOXED, LabelKind


class CountKey(NamedTuple):
    state: str
    kind: str  # empty if there is no submitted label
    is_validation: bool
    is_test: bool
    classes_covered: int


_KEY_COLUMNS = [getattr(ImageCount, name) for name in CountKey._fields]
_COUNTS_QUERY = select(func.sum(ImageCount.images), *_KEY_COLUMNS).where(ImageCount.images > 0).group_by(*_KEY_COLUMNS)


@dataclass(frozen=True)
class ImageCounts:
    by_key: dict[CountKey, int]

    @classmethod
    def from_session(cls, session: Session) -> ImageCounts:
        return cls({CountKey(*key): count for count, *key in session.connection().execute(_COUNTS_QUERY)})

    def count(self, **fields: object) -> int:
        """Return the number of images whose CountKey has the values `fields`. A tuple matches any of its items."""
        filters = [(name, value if isinstance(value, tuple) else (value,)) for name, value in fields.items()]
        return sum(
            count for key, count in self.by_key.items() if all(getattr(key, name) in values for name, values in filters)
        )

    def count_missing_classes(self, class_count: int) -> int:
        """Return the number of submitted images that cover fewer than `class_count` classes."""
        return sum(count for key, count in self.by_key.items() if key.kind and key.classes_covered < class_count)

    @property
    def finished(self) -> int:
        """The number of images with a submitted label."""
        return self.count(state=ImageState.FINISHED)

    @property
    def weak(self) -> int:
        """The number of submitted images that are not fully boxed."""
        return self.finished - self.count(kind=FULLY_BOXED)

    @property
    def unlabelled(self) -> int:
        """The number of training images without a submitted label."""
        return self.count(state=(ImageState.UNLABELLED, ImageState.UNFINISHED), is_validation=False)

    @property
    def scorable(self) -> int:
        """The number of validation images that have drawn boxes or are confirmed empty."""
        return self.count(is_validation=True, is_test=False, kind=(LabelKind.BOXES, LabelKind.EMPTY))

    @property
    def by_task_type(self) -> Counter[TaskType]:
        """The number of training images by task type. Confirmed empty images carry too little signal to count."""
        counts: Counter[TaskType] = Counter()
        for key, count in self.by_key.items():
            if key.kind in TASK_TYPE_BY_KIND and not key.is_validation:
                counts[TASK_TYPE_BY_KIND[key.kind]] += count
        return counts
