"""Object classes. Ids count up from 1 in declaration order and never change; only names do."""

import re
import unicodedata
from collections.abc import Iterable

from sqlalchemy import func, select, update
from sqlalchemy.orm import Session

from db.tables import ObjectClass
from detector.data.errors import UserError

MAX_CLASSES = 5_000
MAX_NAME_LENGTH = 200
_RETIRED_QUERY = select(ObjectClass.id, ObjectClass.merged_into).where(ObjectClass.is_retired)
_MAX_ID_QUERY = select(func.max(ObjectClass.id))


def get_names(session: Session) -> dict[int, str]:
    """Return the name of each class that is not retired, by id and in id order."""
    query = select(ObjectClass.id, ObjectClass.name).where(~ObjectClass.is_retired).order_by("id")
    return dict(session.connection().execute(query).all())


def get_retired(session: Session) -> dict[int, int | None]:
    """Map the id of each retired class to the id of its merge target, or to None if it was not merged."""
    return dict(session.connection().execute(_RETIRED_QUERY).all())


def get_max_id(session: Session) -> int:
    """Return the highest class id, which is also the number of classes including retired ones."""
    return session.connection().scalar(_MAX_ID_QUERY) or 0


def get_class_id(session: Session, name: str) -> int:
    """Return the id of the class that has exactly this `name` and is not retired."""
    return _get_row(session, name).id


def get_stuff_ids(session: Session) -> set[int]:
    return set(session.scalars(select(ObjectClass.id).where(ObjectClass.is_stuff)))


def mark_as_stuff(session: Session, class_ids: Iterable[int]) -> None:
    session.execute(update(ObjectClass).where(ObjectClass.id.in_(list(class_ids))).values(is_stuff=True))


def toggle_stuff(session: Session, name: str) -> None:
    """Switch the class `name` between stuff and countable objects."""
    row = _get_row(session, name)
    row.is_stuff = not row.is_stuff
    session.flush()


def normalize_name(name: str) -> str:
    """Return a key that is equal for names that differ only in letter case, whitespace or Unicode encoding."""
    return unicodedata.normalize("NFKC", _collapse_whitespace(name)).casefold()


def find_class_ids(session: Session, names: Iterable[str]) -> dict[str, int]:
    """Return the id of each of `names` that a class has now or, failing that, had before a rename or a merge."""
    rows = session.scalars(select(ObjectClass).order_by(ObjectClass.id)).all()
    usable_rows = [row for row in rows if row.merged_into or not row.is_retired]
    rows_by_key = {normalize_name(name): row for row in usable_rows for name in row.former_names}
    rows_by_key |= {normalize_name(row.name): row for row in usable_rows}
    return {name: row.merged_into or row.id for name in names if (row := rows_by_key.get(normalize_name(name)))}


def declare_classes(session: Session, names: Iterable[str]) -> dict[str, int]:
    """Return the id of each of `names`, creating new classes. A merged class's name maps to its merge target."""
    rows_by_key = {normalize_name(row.name): row for row in session.scalars(select(ObjectClass))}
    max_id = get_max_id(session)
    ids_by_name = {}
    for raw_name in names:
        name = _validate_name(raw_name)
        key = normalize_name(name)
        row = rows_by_key.get(key)
        if row is None or (row.is_retired and not row.merged_into):
            max_id += 1
            if max_id > MAX_CLASSES:
                raise UserError(f"a project can have at most {MAX_CLASSES:,} classes")
            if row is not None:
                _release_name(session, row)
            row = rows_by_key[key] = ObjectClass(id=max_id, name=name)
            session.add(row)
        ids_by_name[raw_name] = row.merged_into or row.id
    session.flush()
    return ids_by_name


def rename_class(session: Session, old_name: str, new_name: str) -> str:
    """Rename the class `old_name`, and return `new_name` as it was stored."""
    row = _get_row(session, old_name)
    name = _validate_name(new_name)
    for other_row in session.scalars(select(ObjectClass).where(ObjectClass.id != row.id)).all():
        if normalize_name(other_row.name) == normalize_name(name):
            if not other_row.is_retired:
                raise UserError(f"there is already a class named {name!r}")
            _release_name(session, other_row)
    row.former_names = list(dict.fromkeys([*row.former_names, row.name]))
    row.name = name
    session.flush()
    return name


def _get_row(session: Session, name: str) -> ObjectClass:
    row = session.scalar(select(ObjectClass).where(ObjectClass.name == name, ~ObjectClass.is_retired))
    if row is None:
        raise UserError(f"there is no class named {name!r}")
    return row


def _collapse_whitespace(name: str) -> str:
    """Control characters count as whitespace, because XML cannot represent them."""
    return " ".join(re.sub(r"[\x00-\x1f]", " ", name).split())


def _validate_name(name: str) -> str:
    """Return `name` in the form in which it is stored."""
    name = unicodedata.normalize("NFC", _collapse_whitespace(name))
    if not 0 < len(name) <= MAX_NAME_LENGTH:
        raise UserError(f"a class name must have 1 to {MAX_NAME_LENGTH} characters, got {len(name)}")
    return name


def _release_name(session: Session, retired_row: ObjectClass) -> None:
    """Make the name of a retired class available. No valid name has a line break, so the new one cannot collide."""
    retired_row.name = f"\n{retired_row.id} {retired_row.name}"
    session.flush()
