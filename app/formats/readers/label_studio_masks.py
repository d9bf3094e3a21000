"""Label Studio's two mask encodings. Both hold an RGBA array of the image size, whose alpha is the mask."""

import base64
from collections.abc import Sequence

import numpy as np

from detector.data import images, masks
from detector.data.errors import UserError

CHANNEL_COUNT = 4
MIN_ALPHA = 128  # brush strokes are antialiased


class _BitReader:
    def __init__(self, content: bytes) -> None:
        self._content = content
        self._position = 0

    def read_integer(self, bit_count: int) -> int:
        """Return the next `bit_count` bits, the most significant first."""
        start, self._position = self._position, self._position + bit_count
        end_byte = (self._position + 7) // 8
        if end_byte > len(self._content):
            raise UserError("a brush mask's rle ends early")
        return int.from_bytes(self._content[start // 8 : end_byte]) >> -self._position % 8 & (1 << bit_count) - 1


def decode_brush(rle: Sequence[int], width: int, height: int) -> masks.Bitmap:
    """Decode the `rle` of BrushLabels: a header, then packets of either a repeated value or literal values."""
    bitmap = masks.create_bitmap(width, height)
    pixels = bitmap.reshape(-1)
    bits = _BitReader(bytes(rle))
    value_count = bits.read_integer(32)
    if value_count != bitmap.size * CHANNEL_COUNT:
        raise UserError(f"a brush mask has {value_count // CHANNEL_COUNT} pixels, but its image has {width}×{height}")
    value_bits = bits.read_integer(5) + 1
    length_bits = [bits.read_integer(4) + 1 for _ in range(4)]
    position = 0
    while position < value_count:
        is_repeated = bits.read_integer(1)
        length = bits.read_integer(length_bits[bits.read_integer(2)]) + 1
        for run_length in [length] if is_repeated else [1] * length:
            start, position = position, position + run_length
            if bits.read_integer(value_bits) >= MIN_ALPHA:
                # The slice holds the pixels whose last channel is in the run.
                pixels[start // CHANNEL_COUNT : position // CHANNEL_COUNT] = True
    return bitmap


def decode_bitmask(data_url: str) -> masks.Bitmap:
    """Decode the `imageDataURL` of BitmaskLabels."""
    try:
        content = base64.b64decode(data_url.rpartition(",")[2])
    except ValueError as error:
        raise UserError("a bitmask's imageDataURL is not valid base64") from error
    try:
        with images.open_image(content) as image:
            if not image.has_transparency_data:
                raise UserError("a bitmask's imageDataURL has no transparency, so its mask is unknown")
            return np.asarray(image.convert("RGBA").getchannel("A")) >= MIN_ALPHA
    except images.UnreadableImageError as error:
        raise UserError(f"a bitmask's imageDataURL cannot be used, because {error}") from error
