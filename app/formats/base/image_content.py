"""Image files in datasets: which files count as images, and the bytes that an export writes."""

import posixpath
import re
from pathlib import Path

from detector.data import images, metadata

UNSUPPORTED_IMAGE_SUFFIXES = frozenset({".jxl", ".dng", ".svg"})  # reported as skipped, instead of being ignored
PORTABLE_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".tif", ".tiff", ".bmp")  # every training library reads these
_SUFFIXES_BY_FORMAT = {"JPEG": ".jpg", "PNG": ".png", "WEBP": ".webp", "TIFF": ".tif", "BMP": ".bmp"}
_CONVERTED_FORMATS = {"HEIF": "JPEG", "AVIF": "JPEG", "GIF": "PNG"}
_IMAGE_SUFFIXES = images.SUFFIXES | UNSUPPORTED_IMAGE_SUFFIXES
_REENCODE_QUALITY = 95
# Control characters break XML and lists of names, Windows splits at a backslash, and readers strip a leading space.
_UNSAFE_CHARACTER_PATTERN = re.compile(r"[\x00-\x1f\x85\u2028\u2029\ufffe\uffff\\]|(?<![^/]) ")


def is_image(path: Path) -> bool:
    return path.suffix.lower() in _IMAGE_SUFFIXES


def prepare_for_export(content: bytes, keep_metadata: bool) -> bytes:
    """Return the exported form of the image file `content`.

    An image that decoders disagree about is re-encoded as the user saw it: one upright, opaque, 8-bit RGB frame.
    Other images keep their pixel data.
    """
    image_info = images.inspect_image(content)
    source_format = "JPEG" if image_info.format == "MPO" else image_info.format
    if image_info.is_plain and not image_info.has_more_frames and source_format not in _CONVERTED_FORMATS:
        return content if keep_metadata else metadata.strip_metadata(content)
    output_format = _CONVERTED_FORMATS.get(source_format, source_format)
    options = metadata.get_encoder_options(content, keep_exif=keep_metadata)
    return images.encode_image(images.decode_image(content), output_format, _REENCODE_QUALITY, **options)


def sanitize_name(name: str) -> str:
    """Return the image name `name` with an underscore for each character that a label file cannot hold."""
    return _UNSAFE_CHARACTER_PATTERN.sub("_", name)


def make_suffix_portable(name: str, exported_content: bytes) -> str:
    """Return `name`, with the suffix of the format of `exported_content` if training libraries skip its own."""
    if name.lower().endswith(PORTABLE_SUFFIXES):
        return name
    return posixpath.splitext(name)[0] + _SUFFIXES_BY_FORMAT.get(images.inspect_image(exported_content).format, ".jpg")
