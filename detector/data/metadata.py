"""Removal of metadata from image files without decoding their pixels.

Each format has an allowlist of the parts that a decoder needs, so vendor-specific metadata is removed too.
"""

import io
import re
from collections.abc import Iterator
from itertools import accumulate

from PIL import ExifTags, TiffImagePlugin, TiffTags

from detector.data import images

# Inside entropy-coded data, 0xFF is followed only by a stuffed zero, a restart marker or another 0xFF.
JPEG_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd8\xff]")
JPEG_EOI, JPEG_SOS, JPEG_APP0, JPEG_APP15, JPEG_COM = 0xD9, 0xDA, 0xE0, 0xEF, 0xFE
JPEG_COLOUR_SEGMENTS = {0xE2: b"ICC_PROFILE\0", 0xEE: b"Adobe"}  # marker -> prefix of the payload
PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
PNG_CHUNKS = re.compile(rb"IHDR|PLTE|IDAT|IEND|tRNS|gAMA|cHRM|sRGB|iCCP|sBIT|cICP|mDCV|cLLI|bKGD|pHYs|acTL|fcTL|fdAT")
WEBP_CHUNKS = (b"VP8 ", b"VP8L", b"VP8X", b"ALPH", b"ANIM", b"ANMF", b"ICCP")
WEBP_EXIF_AND_XMP_FLAGS = 0b1100
GIF_IMAGE, GIF_EXTENSION = b",", b"!"
GIF_EXTENSIONS = (b"!\xf9", b"!\xff\x0bNETSCAPE2.0", b"!\xff\x0bICCRGBG1012")  # frame control, looping, colour profile
TIFF_TAG_NAMES = re.compile(
    "ImageWidth|ImageLength|BitsPerSample|Compression|PhotometricInterpretation|FillOrder|SamplesPerPixel|RowsPerStrip"
    "|(Strip|Tile)ByteCounts|Tile(Width|Length)|[XY]Resolution|ResolutionUnit|PlanarConfiguration|T[46]Options"
    "|Predictor|ColorMap|InkSet|ExtraSamples|SampleFormat|JPEGTables|YCbCr.*|ReferenceBlackWhite|WhitePoint"
    "|PrimaryChromaticities|TransferFunction|ICCProfile"
)
EXIF_LAYOUT_TAGS = (ExifTags.Base.Orientation, ExifTags.Base.StripOffsets, ExifTags.Base.TileOffsets)


def strip_metadata(content: bytes) -> bytes:
    """Return the JPEG, PNG, WebP, GIF, TIFF or BMP file `content` with only its pixel data and colour information.

    The EXIF orientation is removed too, so re-encode a rotated image through `images.decode_image` instead.
    """
    if content.startswith(b"\xff\xd8"):
        return b"".join(_filter_jpeg_segments(content))
    if content.startswith(PNG_SIGNATURE):
        return b"".join(_filter_png_chunks(content))
    if content.startswith(b"RIFF"):
        body = b"".join(_filter_webp_chunks(content))
        return b"RIFF" + len(body).to_bytes(4, "little") + body
    if content.startswith(b"GIF8"):
        return b"".join(_filter_gif_blocks(content))
    if content.startswith((b"II", b"MM")):
        return _rebuild_tiff(content)
    if content.startswith(b"BM"):  # the format has no metadata fields
        return content
    raise ValueError("content is not a JPEG, PNG, WebP, GIF, TIFF or BMP file")


def get_encoder_options(content: bytes, keep_exif: bool) -> dict[str, bytes]:
    """Return `images.encode_image` options that copy the RGB colour profile of `content`, and optionally its EXIF."""
    with images.open_image(content) as image:
        profile = image.info.get("icc_profile") or b""
        exif = image.getexif()
        options = {"icc_profile": profile} if profile[16:20] == b"RGB " else {}
        if keep_exif:
            for tag in list(exif):  # in a TIFF, this includes the tags that describe the pixel layout
                if tag in EXIF_LAYOUT_TAGS or TIFF_TAG_NAMES.fullmatch(TiffTags.lookup(tag).name):
                    del exif[tag]
            options["exif"] = exif.tobytes()
        return options


def _filter_jpeg_segments(content: bytes) -> Iterator[bytes]:
    """Yield the allowed segments up to the first EOI marker, which drops MPF images and motion-photo videos."""
    yield content[:2]
    match = JPEG_MARKER.search(content, 2)
    while match and (marker := content[match.start() + 1]) != JPEG_EOI:
        start = match.start()
        end = start + 2 + int.from_bytes(content[start + 2 : start + 4])
        payload = content[start + 4 : end]
        is_metadata = JPEG_APP0 <= marker <= JPEG_APP15 or marker == JPEG_COM
        match = JPEG_MARKER.search(content, end)
        if marker == JPEG_SOS:
            yield content[start : match.start() if match else None]
        elif marker == JPEG_APP0 and payload.startswith(b"JFIF\0"):
            yield b"\xff\xe0\x00\x10" + payload[:12].ljust(14, b"\0")  # a thumbnail of 0×0 pixels
        elif not is_metadata or payload.startswith(JPEG_COLOUR_SEGMENTS.get(marker, ())):
            yield content[start:end]
    yield images.JPEG_END


def _filter_png_chunks(content: bytes) -> Iterator[bytes]:
    yield PNG_SIGNATURE
    start = len(PNG_SIGNATURE)
    chunk_type = b""
    while start < len(content) and chunk_type != b"IEND":
        end = start + 12 + int.from_bytes(content[start : start + 4])
        chunk_type = content[start + 4 : start + 8]
        if PNG_CHUNKS.fullmatch(chunk_type):
            yield content[start:end]
        start = end


def _filter_webp_chunks(content: bytes) -> Iterator[bytes]:
    yield b"WEBP"
    start = 12
    riff_end = min(len(content), 8 + int.from_bytes(content[4:8], "little"))
    while start < riff_end:
        size = int.from_bytes(content[start + 4 : start + 8], "little")
        chunk = content[start : start + 8 + size + size % 2]
        if chunk.startswith(b"VP8X"):
            yield chunk[:8] + bytes([chunk[8] & ~WEBP_EXIF_AND_XMP_FLAGS]) + chunk[9:]
        elif chunk.startswith(WEBP_CHUNKS):
            yield chunk
        start += len(chunk)


def _filter_gif_blocks(content: bytes) -> Iterator[bytes]:
    def get_palette_size(flags_offset: int) -> int:
        flags = int.from_bytes(content[flags_offset : flags_offset + 1])
        return 6 << (flags & 7) if flags & 0x80 else 0

    start = 13 + get_palette_size(10)
    yield content[:start]
    while content.startswith((GIF_IMAGE, GIF_EXTENSION), start):
        end = start + (11 + get_palette_size(start + 9) if content.startswith(GIF_IMAGE, start) else 2)
        while end < len(content) and content[end]:  # length-prefixed sub-blocks, up to an empty one
            end += content[end] + 1
        if content.startswith((GIF_IMAGE, *GIF_EXTENSIONS), start):
            yield content[start : end + 1]
        start = end + 1
    yield b";"


def _rebuild_tiff(content: bytes) -> bytes:
    """Return a TIFF with a filtered tag directory and the first page's strips or tiles, still compressed."""
    with TiffImagePlugin.TiffImageFile(io.BytesIO(content)) as image:
        source_tags = image.tag_v2
        is_old_style_jpeg = image.info["compression"] == "tiff_jpeg"
    is_tiled = TiffImagePlugin.TILEOFFSETS in source_tags
    offsets_tag = TiffImagePlugin.TILEOFFSETS if is_tiled else TiffImagePlugin.STRIPOFFSETS
    sizes = source_tags.get(TiffImagePlugin.TILEBYTECOUNTS if is_tiled else TiffImagePlugin.STRIPBYTECOUNTS)
    if is_old_style_jpeg or not sizes:  # the pixel data cannot be located from these tags
        return images.encode_image(images.decode_image(content), "TIFF")
    blocks = [content[offset : offset + size] for offset, size in zip(source_tags[offsets_tag], sizes, strict=False)]

    header = b"II*\0\x08\0\0\0" if source_tags.prefix == b"II" else b"MM\0*\0\0\0\x08"
    directory = TiffImagePlugin.ImageFileDirectory_v2(header)
    for tag in source_tags:
        if TIFF_TAG_NAMES.fullmatch(TiffTags.lookup(tag).name):
            tag_type = source_tags.tagtype[tag]
            directory.tagtype[tag] = TiffTags.LONG if tag_type == TiffTags.LONG8 else tag_type
            directory[tag] = source_tags[tag]
    directory.tagtype[offsets_tag] = TiffTags.LONG
    directory[offsets_tag] = offsets = tuple(accumulate(map(len, blocks[:-1]), initial=0))
    if is_tiled:  # Pillow adds the directory's end to strip offsets only
        data_start = len(header) + len(directory.tobytes(len(header)))
        directory[offsets_tag] = tuple(data_start + offset for offset in offsets)
    return b"".join([header, directory.tobytes(len(header)), *blocks])
