"""Image decoding. The canvas, the trainer and the exporter all use it, so they see the same pixels."""

import hashlib
import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, PngImagePlugin, TiffImagePlugin, UnidentifiedImageError

from detector.data.errors import UserError

FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "HEIF", "AVIF")
JPEG_SUFFIXES = frozenset({".jpg", ".jpeg", ".jpe", ".jfif", ".jif", ".pjpeg", ".pjp"})
SUFFIXES = JPEG_SUFFIXES | {".png", ".webp", ".tif", ".tiff", ".bmp", ".gif", ".heic", ".heif", ".avif"}
MAX_PIXELS = 150_000_000
JPEG_END = b"\xff\xd9"  # present unless the file is truncated; the decoder tolerates other corruption
# Mid grey, so that black and white strokes on a transparent image both stay visible.
BACKGROUND_COLOUR = (128, 128, 128, 255)

with suppress(ModuleNotFoundError):  # a GPU machine may run the detector without a HEIF library
    import pillow_heif

    pillow_heif.register_heif_opener(thumbnails=False)  # otherwise `draft` would decode an embedded thumbnail
Image.init()
_REGISTERED_FORMATS = tuple(name for name in FORMATS if name in Image.OPEN)
# MAX_PIXELS is enforced with an explicit error, which replaces Pillow's warning.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class UnreadableImageError(UserError):
    """The message gives the cause. The caller adds the file name."""


@dataclass(frozen=True, slots=True)
class ImageInfo:
    width: int  # after applying the EXIF orientation, like `height`
    height: int
    format: str
    is_rotated: bool  # the EXIF orientation rotates or mirrors the image
    is_plain: bool  # upright, opaque 8-bit RGB or greyscale: any decoder gives the same result as `decode_image`
    has_more_frames: bool  # further pages or frames, which `decode_image` ignores


@contextmanager
def open_image(source: Path | bytes) -> Iterator[Image.Image]:
    """Open `source` lazily. Decoding errors, including those in the block, are raised as UnreadableImageError."""
    size_message = f"it is larger than the limit of {MAX_PIXELS // 10**6} megapixels"
    file = io.BytesIO(source) if isinstance(source, bytes) else source
    try:
        with Image.open(file, formats=_REGISTERED_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise UnreadableImageError(size_message)
            yield image
    except Image.DecompressionBombError as error:
        raise UnreadableImageError(size_message) from error
    except FileNotFoundError as error:
        raise UnreadableImageError("the file is missing") from error
    except UnidentifiedImageError as error:
        raise UnreadableImageError("it is empty or not an image") from error
    except (OSError, SyntaxError, ValueError, EOFError, RuntimeError) as error:
        raise UnreadableImageError(f"it cannot be decoded ({error})") from error


def _open_binary(source: Path | bytes) -> io.BufferedReader | io.BytesIO:
    return io.BytesIO(source) if isinstance(source, bytes) else open(source, "rb")


def compute_digest(source: Path | bytes) -> str:
    """Return the first 128 bits of the SHA-256 of `source`, in hexadecimal."""
    with _open_binary(source) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def read_verified(path: Path, digest: str) -> bytes:
    """Read a project image and check it against `digest`: its labels are valid only for the imported content."""
    try:
        content = path.read_bytes()
    except OSError as error:
        reason = "is missing" if isinstance(error, FileNotFoundError) else f"cannot be read ({error.strerror})"
        raise UnreadableImageError(f"the file {reason}") from error
    if compute_digest(content) != digest:
        raise UnreadableImageError("the file has changed since it was imported")
    return content


def decode_verified(path: Path, digest: str, max_side: int | None = None) -> Image.Image:
    return decode_image(read_verified(path, digest), max_side)


def inspect_image(source: Path | bytes, verify: bool = False) -> ImageInfo:
    """Read the image header. With `verify`, also check that the file is not truncated."""
    with open_image(source) as image:
        is_16_bit = _is_16_bit_colour(image)  # first, because `getexif` loads a PNG
        orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
        # Pillow reports the upright size for TIFF, and the stored size for other formats.
        is_transposed = orientation in (5, 6, 7, 8) and image.format != "TIFF"
        width, height = image.size[::-1] if is_transposed else image.size
        is_rotated = orientation in range(2, 9)
        is_opaque_8_bit = image.mode in ("RGB", "L") and not (image.has_transparency_data or is_16_bit)
        # The further frames of an MPO file are a camera's previews and depth maps.
        has_more_frames = image.format != "MPO" and getattr(image, "is_animated", False)
        image_info = ImageInfo(
            width, height, image.format or "", is_rotated, is_opaque_8_bit and not is_rotated, has_more_frames
        )
        if verify and not (image.format == "JPEG" and _ends_with(source, JPEG_END)):
            image.draft(None, (1, 1))
            image.load()
        return image_info


def _ends_with(source: Path | bytes, suffix: bytes) -> bool:
    with _open_binary(source) as file:
        file.seek(-len(suffix), io.SEEK_END)
        return file.read() == suffix


def decode_image(source: Path | bytes, max_side: int | None = None) -> Image.Image:
    """Return the upright image in 8-bit RGB, downscaled to at most `max_side` pixels per side if that is set."""
    with open_image(source) as original:
        if max_side and (scale := max_side / max(original.size)) < 1:
            original.draft(None, (max(1, int(original.width * scale)), max(1, int(original.height * scale))))
        loaded = _decode_16_bit_colour(source, original) if _is_16_bit_colour(original) else original
        loaded.load()
        image = _to_rgb(ImageOps.exif_transpose(loaded))
    if max_side:
        image.thumbnail((max_side, max_side))
    image.info.clear()
    return image


def encode_image(image: Image.Image, image_format: str = "JPEG", quality: int = 90, **options: bytes) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, image_format, quality=quality, **options)
    return buffer.getvalue()


def _is_16_bit_colour(image: Image.Image) -> bool:
    """Return whether `image` has several 16-bit channels, of which Pillow would keep only the high bytes.

    Call it before `image` is loaded.
    """
    if image.mode not in ("RGB", "RGBA"):
        return False
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        return 16 in image.tag_v2.get(TiffImagePlugin.BITSPERSAMPLE, ())
    return isinstance(image, PngImagePlugin.PngImageFile) and any(";16" in str(tile.args) for tile in image.tile)


def _decode_16_bit_colour(source: Path | bytes, original: Image.Image) -> Image.Image:
    """Return `source` stretched to 8 bits, with the EXIF orientation of `original`, which is its opened header."""
    import imagecodecs  # only these images need it, so a GPU machine may lack it

    content = source if isinstance(source, bytes) else source.read_bytes()
    if isinstance(original, TiffImagePlugin.TiffImageFile):
        values = imagecodecs.tiff_decode(content, index=0)
        if original.tag_v2.get(TiffImagePlugin.PLANAR_CONFIGURATION) == 2:  # channels first
            values = np.moveaxis(values, 0, -1)
    else:
        values = imagecodecs.png_decode(content)
    colour_count = 1 if values.shape[-1] == 2 else 3
    image = Image.fromarray(_stretch_to_8_bits(values[..., :3] if colour_count == 3 else values[..., 0]))
    if original.has_transparency_data and values.shape[-1] > colour_count:
        image.putalpha(Image.fromarray((values[..., colour_count] >> 8).astype(np.uint8)))
    image.getexif()[ExifTags.Base.Orientation] = original.getexif().get(ExifTags.Base.Orientation, 1)
    return image


def _stretch_to_8_bits(pixels: NDArray[Any]) -> NDArray[np.uint8]:
    """Min-max normalise all channels together: 12-bit sensor data scaled as 16-bit would be nearly black."""
    values = np.nan_to_num(pixels.astype(np.float32), copy=False, posinf=0, neginf=0)
    values -= values.min()
    values *= 255 / (values.max() or 1)
    return values.round(out=values).astype(np.uint8)


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        image = Image.fromarray(_stretch_to_8_bits(np.asarray(image)))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, BACKGROUND_COLOUR), image.convert("RGBA"))
    return image.convert("RGB")
