"""Adding images, and reading them with their current labels.

The `conditions` parameters are SQL expressions on `Image`, for use inside `db`.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, bindparam, func, insert, select, update
from sqlalchemy.orm import Session

from db.enums import Split
from db.tables import LAST_CHANGE_QUERY, NO_PSEUDO_LABEL, Draft, Image, PseudoLabelRow, Revision
from detector.data.errors import UserError
from detector.data.labels import FULLY_BOXED, Evidence, Example, PseudoLabel


class ImageNotFoundError(UserError):
    def __init__(self, image_id: int) -> None:
        super().__init__(f"there is no image {image_id}")


@dataclass(frozen=True, slots=True)
class ImageFile:
    name: str
    path: str
    digest: str
    width: int
    height: int


@dataclass(frozen=True, slots=True)
class ImageRecord:
    """An image with its submitted label, its draft and its current pseudo-label, each None if absent."""

    id: int
    file: ImageFile
    is_validation: bool
    random_key: float
    change_sequence: int
    state: str  # an ImageState
    revision_id: int | None
    label: Evidence | None
    covered: frozenset[int] | None
    draft: Evidence | None
    draft_seconds: float
    pseudo_label: PseudoLabel | None
    pseudo_label_steps: int | None
    draft_version: int
    author: str | None
    note: str | None
    is_gold: bool
    is_test: bool
    read_error: str | None
    requeue_reason: str | None  # a RequeueReason
    auditor: str | None
    prediction_import_id: str | None = None  # set if `pseudo_label` holds imported predictions

    @property
    def split(self) -> Split:
        if self.is_test:
            return Split.TEST
        return Split.VAL if self.is_validation else Split.TRAIN

    @property
    def is_fully_boxed(self) -> bool:
        return self.label is not None and self.label.kind in FULLY_BOXED

    @property
    def has_pending_edit(self) -> bool:
        return self.label is not None and self.draft not in (None, self.label)

    def to_example(self, project_directory: Path) -> Example:
        """Return the training example. Without a submitted label it has the draft's marks, which prove objects."""
        file = self.file
        evidence = self.label or Evidence(self.draft.marks if self.draft else ())
        path = project_directory / file.path
        return Example(self.id, path, file.digest, file.width, file.height, evidence, self.covered)


class ReadErrorSummary(NamedTuple):
    images: int  # number of unreadable images
    example: str  # the error message of one of them


IS_READABLE = Image.read_error.is_(None)
PSEUDO_LABEL_IS_CURRENT = (PseudoLabelRow.image_id == Image.id) & (
    PseudoLabelRow.change_sequence == Image.change_sequence
)

_FILE_COLUMNS = (Image.name, Image.path, Image.digest, Image.width, Image.height)
# The columns are in the order of ImageRecord's fields.
_RECORDS_QUERY = (
    select(Image.id, *_FILE_COLUMNS)
    .add_columns(Image.is_validation, Image.random_key, Image.change_sequence, Image.state, Image.revision_id)
    .add_columns(Revision.evidence, Revision.covered, Draft.evidence, func.coalesce(Draft.active_seconds, 0))
    .add_columns(PseudoLabelRow.label, PseudoLabelRow.steps, func.coalesce(Draft.version, 0), Image.author, Image.note)
    .add_columns(Image.is_gold, Image.is_test, Image.read_error, Image.requeue_reason, Image.auditor)
    .add_columns(PseudoLabelRow.import_id)
    .outerjoin(Revision, Revision.id == Image.revision_id)
    .outerjoin(Draft, Draft.image_id == Image.id)
    .outerjoin(PseudoLabelRow, PSEUDO_LABEL_IS_CURRENT)
)
_RECORDS_BY_ID_QUERY = _RECORDS_QUERY.where(Image.id.in_(bindparam("image_ids", expanding=True)))
_ROW_QUERY = select(Image).where(Image.id == bindparam("image_id"))
_DIGEST_QUERY = select(Image.id).where(Image.digest == bindparam("digest")).limit(1)

# In an UPDATE, a parameter must not have the name of one of the table's columns.
_IS_MOVED = Image.id == bindparam("moved_id")
_UPDATE_PSEUDO_LABEL_SEQUENCE = (
    update(PseudoLabelRow)
    .where(
        PseudoLabelRow.image_id == bindparam("moved_id"),
        PseudoLabelRow.change_sequence == select(Image.change_sequence).where(_IS_MOVED).scalar_subquery(),
    )
    .values(change_sequence=bindparam("new_sequence"))
)
_UPDATE_PATH = (
    update(Image)
    .where(_IS_MOVED)
    .values(path=bindparam("new_path"), change_sequence=bindparam("new_sequence"), read_error=None)
)


def split_into_chunks[Item](items: Sequence[Item], size: int = 500) -> Iterator[Sequence[Item]]:
    """Yield slices of `items` that are short enough for the database's limit on query parameters."""
    return (items[start : start + size] for start in range(0, len(items), size))


def get_last_change(session: Session) -> int:
    """Return the highest `change_sequence` of any image."""
    return session.connection().scalar(LAST_CHANGE_QUERY) or 0


def _derive_random_key(file: ImageFile) -> float:
    """Map the digest to [0, 1), so that the same images give the same validation sample on every machine."""
    return float(int(file.digest[:12], 16) / 16**12)


def add_images(
    session: Session, files: Sequence[ImageFile], random_key: Callable[[ImageFile], float] = _derive_random_key
) -> range:
    """Insert `files` as unlabelled images, and return their ids."""
    first_id = (session.scalar(select(func.max(Image.id))) or 0) + 1
    image_ids = range(first_id, first_id + len(files))
    change_sequence = get_last_change(session) + 1
    rows = [
        {
            "id": image_id,
            "random_key": random_key(file),
            "change_sequence": change_sequence,
            "pseudo_label_steps": NO_PSEUDO_LABEL,
            **{column.key: getattr(file, column.key) for column in _FILE_COLUMNS},
        }
        for image_id, file in zip(image_ids, files, strict=True)
    ]
    if rows:
        session.connection().execute(insert(Image), rows)
    return image_ids


def update_paths(session: Session, paths_by_id: Mapping[int, str]) -> None:
    """Set new paths and clear the read errors. The worker sees a change, and pseudo-labels stay current."""
    if not paths_by_id:
        return
    sequence = get_last_change(session) + 1
    rows = [
        {"moved_id": image_id, "new_path": path, "new_sequence": sequence} for image_id, path in paths_by_id.items()
    ]
    for statement in (_UPDATE_PSEUDO_LABEL_SEQUENCE, _UPDATE_PATH):
        session.connection().execute(statement, rows)


def update_digest(session: Session, image_id: int, digest: str) -> None:
    session.execute(update(Image).where(Image.id == image_id).values(digest=digest))
    update_paths(session, {image_id: get_file(session, image_id).path})


def record_read_error(session: Session, image_id: int, message: str) -> None:
    session.execute(update(Image).where(Image.id == image_id).values(read_error=message))


def summarize_read_errors(session: Session) -> ReadErrorSummary:
    image_count, example = session.execute(select(func.count(), func.min(Image.read_error)).where(~IS_READABLE)).one()
    return ReadErrorSummary(image_count, example or "")


def get_file(session: Session, image_id: int) -> ImageFile:
    row = session.execute(select(*_FILE_COLUMNS).where(Image.id == image_id)).first()
    if row is None:
        raise ImageNotFoundError(image_id)
    return ImageFile(*row)


def iterate_files(session: Session, *conditions: ColumnElement[bool]) -> Iterator[tuple[int, ImageFile]]:
    """Stream (image id, file) pairs in id order."""
    query = select(Image.id, *_FILE_COLUMNS).where(*conditions).order_by(Image.id)
    for row in session.execute(query.execution_options(yield_per=2000)):
        yield row[0], ImageFile(*row[1:])


def iterate_unreadable_files(session: Session) -> Iterator[tuple[int, ImageFile]]:
    """Stream the (image id, file) pairs of the images that have a read error."""
    return iterate_files(session, ~IS_READABLE)


def sample_unreadable(session: Session, limit: int) -> dict[int, ImageFile]:
    """Return at most `limit` random files that have a read error, by image id."""
    sampled_ids = select(Image.id).where(~IS_READABLE).order_by(func.random()).limit(limit)
    return dict(iterate_files(session, Image.id.in_(sampled_ids)))


def find_by_path_or_digest(session: Session, files: Sequence[ImageFile]) -> dict[int, ImageFile]:
    """Return the stored files that have the path or the digest of one of `files`, by image id."""
    has_same_path = Image.path.in_([file.path for file in files])
    has_same_digest = Image.digest.in_([file.digest for file in files])
    return dict(iterate_files(session, has_same_path | has_same_digest))


def find_used_paths(session: Session, paths: Sequence[str]) -> set[str]:
    """Return those of `paths` that belong to an image of the project."""
    return {
        path
        for chunk in split_into_chunks(paths)
        for path in session.scalars(select(Image.path).where(Image.path.in_(chunk)))
    }


def filter_labelled_ids(session: Session, image_ids: Sequence[int]) -> list[int]:
    """Return those of `image_ids` that have a submitted label."""
    query = select(Image.id).where(Image.revision_id.is_not(None)).order_by(Image.id)
    return [
        image_id
        for chunk in split_into_chunks(image_ids)
        for image_id in session.connection().scalars(query.where(Image.id.in_(chunk)))
    ]


def has_digest(session: Session, digest: str) -> bool:
    return session.connection().scalar(_DIGEST_QUERY, {"digest": digest}) is not None


def get_most_common_size(session: Session) -> tuple[int, int]:
    """Return the most frequent (width, height). The project must have an image."""
    query = select(Image.width, Image.height).group_by(Image.width, Image.height).order_by(func.count().desc())
    width, height = session.execute(query.limit(1)).one()
    return width, height


def get_row(session: Session, image_id: int) -> Image:
    """Return the ORM row of an image, for modification inside `db`."""
    image: Image | None = session.scalar(_ROW_QUERY, {"image_id": image_id})
    if image is None:
        raise ImageNotFoundError(image_id)
    return image


def _build_record(image_id: int, *values: Any) -> ImageRecord:
    return ImageRecord(image_id, ImageFile(*values[: len(_FILE_COLUMNS)]), *values[len(_FILE_COLUMNS) :])


def iterate_records(session: Session, *conditions: ColumnElement[bool]) -> Iterator[ImageRecord]:
    """Stream records in id order, in constant memory."""
    query = _RECORDS_QUERY.where(*conditions).order_by(Image.id)
    for row in session.execute(query.execution_options(yield_per=100)):
        yield _build_record(*row)


def get_records(session: Session, image_ids: Sequence[int]) -> list[ImageRecord]:
    """Return the records in the order of `image_ids`."""
    records_by_id = {
        row[0]: _build_record(*row)
        for chunk in split_into_chunks(image_ids)
        for row in session.execute(_RECORDS_BY_ID_QUERY, {"image_ids": chunk})
    }
    if missing_ids := set(image_ids).difference(records_by_id):
        raise ImageNotFoundError(missing_ids.pop())
    return [records_by_id[image_id] for image_id in image_ids]


def get_record(session: Session, image_id: int) -> ImageRecord:
    return get_records(session, [image_id])[0]


def query_records(
    session: Session, *conditions: ColumnElement[bool], order: Sequence[Any], limit: int, offset: int = 0
) -> list[ImageRecord]:
    """Return one page of records. The ids are sorted first, which is much faster than sorting the joined rows."""
    query = select(Image.id).where(*conditions).order_by(*order).limit(limit).offset(offset)
    return get_records(session, session.scalars(query).all())


def count_images(session: Session, *conditions: ColumnElement[bool]) -> int:
    return session.scalar(select(func.count()).select_from(Image).where(*conditions)) or 0
