"""The names of exported images, which must be unique and suit the format's loaders."""

import posixpath

from app.formats.base.image_content import sanitize_name
from app.formats.base.items import FLAT_NAME_SEPARATOR
from app.formats.base.parsing import parse_split
from app.formats.base.writer import DatasetWriter
from db.core.disk_set import DiskSet

MAX_FLAT_NAME_BYTES = 230  # file systems allow 255, which must also hold a numeric prefix


def allocate_name(image_name: str, writer: DatasetWriter, used_names: DiskSet) -> str:
    """Return a unique exported name for `image_name`, and add it to `used_names`."""
    with_images = writer.options.with_images
    if with_images:
        image_name = sanitize_name(image_name)
    *directories, file_name = image_name.split("/")
    if writer.has_flat_names:
        separator = FLAT_NAME_SEPARATOR
        directories = _shorten_directories(directories, file_name)
    else:
        separator = "/"
        while with_images and directories and directories[0].lower() in writer.reserved_directories:
            del directories[0]
    name = separator.join([*directories, file_name])
    compares_stems = with_images and writer.identifies_images_by_stem
    unique_prefix = used_names.add_count + 1
    while not used_names.add((posixpath.splitext(name)[0] if compares_stems else name).casefold()):
        name = f"{unique_prefix}{separator}{name}"
    return name


def _shorten_directories(directories: list[str], file_name: str) -> list[str]:
    """Remove the directories of the source dataset's layout, and then leading ones until the flat name fits."""
    directories = [directory for directory in directories if directory.lower() not in ("images", "jpegimages")]
    if directories and parse_split(directories[0]):
        del directories[0]
    while directories and len(FLAT_NAME_SEPARATOR.join([*directories, file_name]).encode()) > MAX_FLAT_NAME_BYTES:
        del directories[0]
    return directories
