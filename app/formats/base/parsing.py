"""Reading and validation of text, JSON and XML label files. Errors name the file and the position in it."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

from defusedxml import DefusedXmlException, ElementTree
from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic_core import from_json

from db.enums import Split
from detector.data.errors import UserError
from detector.data.labels import Origin

MAX_LABEL_FILE_BYTES = 1 << 30
MAX_DETECTION_BYTES = 1 << 20
SPLITS_BY_NAME = {
    **dict.fromkeys(["train", "training"], Split.TRAIN),
    **dict.fromkeys(["val", "valid", "validation"], Split.VAL),
    **dict.fromkeys(["test", "testing"], Split.TEST),
}
# Without one of these, a malformed JSON or XML file is taken to be unrelated to the dataset.
JSON_LABEL_PATTERN = re.compile(rb'"(annotations?|file_name|shapes|shape_attributes|bbox)"\s*:\s*["\[{]')
JSON_LINES_PATTERN = re.compile(rb"\s*\{.*\}\r?\n\{")
XML_LABEL_PATTERN = re.compile(rb"<(annotations?|CellCounter_Marker_File)[\s>]")
_ORIGINS_BY_NAME = {origin.value: origin for origin in Origin}


class UnknownFormatError(UserError):
    """The file is in no supported label format. In a dataset directory, it is skipped and listed under `reason`."""

    def __init__(self, message: str, reason: str = "its label format is unknown") -> None:
        super().__init__(message)
        self.reason = reason


class Record(BaseModel):
    """Base class for the schemas of JSON and YAML label files."""

    model_config = ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False)


@contextmanager
def prefix_errors(location: str) -> Iterator[None]:
    """Prefix the message of a UserError raised in the block with `location`."""
    try:
        yield
    except UserError as error:
        raise UserError(f"{location}: {error}") from error


def parse_record[RecordType: Record](record_type: type[RecordType], content: object, location: str) -> RecordType:
    """Validate `content` as `record_type`. Raise UserError with `location` and the first invalid field."""
    try:
        return record_type.model_validate(content)
    except ValidationError as error:
        first_error = error.errors(include_input=False)[0]
        field_path = ".".join(map(str, first_error["loc"]))
        raise UserError(f"{location}, {field_path}: {first_error['msg'].lower()}") from None


def parse_split(name: object) -> Split | None:
    return SPLITS_BY_NAME.get(name.strip().casefold()) if isinstance(name, str) else None


def find_split_name(path: str) -> Split | None:
    """Return the split named by the first such word in `path`."""
    words = re.findall("[a-z]+", path.lower().replace("trainval", "train"))
    return next(filter(None, map(parse_split, words)), None)


def parse_origin(name: object) -> Origin:
    """Return the Origin called `name`, or DRAWN for any other value."""
    return _ORIGINS_BY_NAME.get(name, Origin.DRAWN) if isinstance(name, str) else Origin.DRAWN


def parse_number(text: str | None, field_name: str) -> float:
    """Return `text` as a finite float, or raise UserError."""
    try:
        value = float(text or "")
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise UserError(f"{field_name} is {(text or '')[:40]!r}, not a number")
    return value


def _check_file_size(path: Path, max_bytes: int = MAX_LABEL_FILE_BYTES) -> None:
    if path.stat().st_size > max_bytes:
        raise UserError(f"{path.name} is larger than the limit of {max_bytes >> 20:,} MiB for this type of file")


def read_text(path: Path, max_bytes: int = MAX_LABEL_FILE_BYTES) -> str:
    _check_file_size(path, max_bytes)
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{path.name} is not UTF-8 text; save it as UTF-8 (in Excel: CSV UTF-8)") from error


def read_prefix(path: Path, byte_count: int) -> str:
    """Return the start of `path` for format detection. Invalid UTF-8 becomes replacement characters."""
    with open(path, "rb") as file:
        return file.read(byte_count).decode("utf-8-sig", "replace")


def _select_error_type(path: Path, label_pattern: re.Pattern[bytes]) -> type[UserError]:
    """Return the error for a malformed file: a damaged label file stops the import, and any other file is skipped."""
    with open(path, "rb") as file:
        content = file.read(MAX_DETECTION_BYTES).replace(b"\0", b"")  # so that the pattern matches UTF-16 too
    return UserError if label_pattern.search(content) and not JSON_LINES_PATTERN.match(content) else UnknownFormatError


def read_json(path: Path) -> Any:
    """Return the parsed content. Malformed JSON raises UnknownFormatError, unless it looks like annotations."""
    try:
        return from_json(read_text(path))
    except (ValueError, UserError) as error:
        message = str(error) if isinstance(error, UserError) else f"{path.name} is not valid JSON: {error}"
        raise _select_error_type(path, JSON_LABEL_PATTERN)(message) from error


def read_xml(path: Path) -> Element:
    """Return the root element. Malformed XML raises UnknownFormatError, unless it looks like annotations."""
    try:
        _check_file_size(path)
        root: Element = ElementTree.fromstring(path.read_bytes().lstrip())
    except DefusedXmlException:
        message = f"{path.name} declares XML entities, which are not allowed"
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        message = f"{path.name} is not valid XML: {error}"
    except UserError as error:
        message = str(error)
    else:
        return root
    raise _select_error_type(path, XML_LABEL_PATTERN)(message)
