"""Export destinations and streaming JSON output. Neither holds the dataset in memory."""

import shutil
import tempfile
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import IO, Protocol

from pydantic_core import to_json

MIN_DEFLATED_BYTES = 4096  # for a smaller file, setting up the compressor costs more than it saves


class Sink(Protocol):
    """A destination for files. Names are POSIX paths relative to the dataset root."""

    def write_file(self, name: str, content: bytes, compress: bool = True) -> None:
        """Write a whole file. Pass `compress=False` for content that is already compressed."""

    def open_file(self, name: str) -> AbstractContextManager[IO[bytes]]:
        """Open a file for streaming. Several may be open at the same time."""


class DirectorySink:
    def __init__(self, directory: Path) -> None:
        self._directory = directory

    def write_file(self, name: str, content: bytes, compress: bool = True) -> None:
        with self.open_file(name) as file:
            file.write(content)

    @contextmanager
    def open_file(self, name: str) -> Iterator[IO[bytes]]:
        path = self._directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(path, "wb") as file:
            yield file


class ZipSink:
    """A zip allows only one open member, so streamed files are buffered in `scratch_directory`."""

    def __init__(self, archive: zipfile.ZipFile, scratch_directory: Path) -> None:
        self._archive = archive
        self._scratch_directory = scratch_directory

    def write_file(self, name: str, content: bytes, compress: bool = True) -> None:
        is_deflated = compress and len(content) >= MIN_DEFLATED_BYTES
        self._archive.writestr(name, content, None if is_deflated else zipfile.ZIP_STORED)

    @contextmanager
    def open_file(self, name: str) -> Iterator[IO[bytes]]:
        path = Path(tempfile.mkdtemp(dir=self._scratch_directory), "member")
        with open(path, "wb") as file:
            yield file
        self._archive.write(path, name)
        path.unlink()


def _encode_json(value: object) -> bytes:
    return to_json(value, ensure_ascii=True)  # pycocotools opens files in the system's default encoding


class JsonMemberWriter:
    """Appends members to a JSON array or object whose brackets the caller writes."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.count = 0

    def extend(self, members: list[dict[str, object]] | dict[str, object]) -> None:
        if members:
            separator = b"," if self.count else b""
            self._file.write(separator + _encode_json(members)[1:-1])
            self.count += len(members)


@contextmanager
def open_json_members(
    file: IO[bytes], header: Mapping[str, object], key: str, brackets: bytes = b"[]"
) -> Iterator[JsonMemberWriter]:
    """Write the non-empty JSON object `header` with one more field, `key`, and yield the writer of its members."""
    file.write(_encode_json(header)[:-1] + b"," + _encode_json(key) + b":" + brackets[:1])
    yield JsonMemberWriter(file)
    file.write(brackets[1:] + b"}")


@contextmanager
def open_coco_lists(
    file: IO[bytes], header: Mapping[str, object]
) -> Iterator[tuple[JsonMemberWriter, JsonMemberWriter]]:
    """Yield writers for `images` and `annotations`. The images are buffered on disk, and appended on exit."""
    with tempfile.TemporaryFile() as image_buffer, open_json_members(file, header, "annotations") as annotations:
        yield JsonMemberWriter(image_buffer), annotations
        image_buffer.seek(0)
        file.write(b'],"images":[')
        shutil.copyfileobj(image_buffer, file)
