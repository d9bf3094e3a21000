import io
import struct

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageCms, ImageSequence, PngImagePlugin, TiffImagePlugin

from detector.data import images
from detector.data.metadata import strip_metadata

SECRET = b"SERIAL-4711"
XMP = b'<x:xmpmeta xmlns:x="adobe:ns:meta/">' + SECRET + b"</x:xmpmeta>"
PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
NOISE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (48, 64, 3), np.uint8))


def make_exif():
    exif = Image.Exif()
    exif[ExifTags.Base.Model] = SECRET.decode()
    exif[ExifTags.IFD.GPSInfo] = {ExifTags.GPS.GPSLatitude: (48.0, 51.0, 30.0), ExifTags.GPS.GPSMapDatum: "SERIAL-4711"}
    exif[ExifTags.IFD.Exif] = {ExifTags.Base.MakerNote: SECRET}
    return exif.tobytes()


def encode_image(image, image_format, **options):
    buffer = io.BytesIO()
    image.save(buffer, image_format, **options)
    return buffer.getvalue()


def make_segment(marker, payload):
    return bytes([0xFF, marker]) + (len(payload) + 2).to_bytes(2) + payload


def read_frames(content):
    frames = ImageSequence.Iterator(Image.open(io.BytesIO(content)))
    return [(frame.mode, frame.size, frame.tobytes(), frame.info.get("icc_profile")) for frame in frames]


def make_png_text():
    text = PngImagePlugin.PngInfo()
    text.add_text("Source", SECRET.decode())
    text.add_itxt("XML:com.adobe.xmp", XMP.decode())
    text.add(b"prVt", SECRET, after_idat=True)
    return text


METADATA_OPTIONS = {"exif": make_exif(), "xmp": XMP, "icc_profile": PROFILE}
ANIMATION_OPTIONS = {"save_all": True, "append_images": [NOISE.rotate(180)]}
GEOTIFF_OPTIONS = {"tiffinfo": {TiffImagePlugin.XMP: XMP, 34737: SECRET.decode()}, "icc_profile": PROFILE}


@pytest.mark.parametrize(
    ("image_format", "mode", "options"),
    [
        ("JPEG", "RGB", {**METADATA_OPTIONS, "comment": SECRET, "restart_marker_blocks": 1}),
        ("JPEG", "RGB", {**METADATA_OPTIONS, "progressive": True}),
        ("JPEG", "RGB", {**METADATA_OPTIONS, "keep_rgb": True}),
        ("JPEG", "CMYK", METADATA_OPTIONS),
        ("PNG", "RGBA", {**METADATA_OPTIONS, "pnginfo": make_png_text()}),
        ("PNG", "RGB", {**METADATA_OPTIONS, **ANIMATION_OPTIONS}),
        ("WEBP", "RGB", METADATA_OPTIONS),
        ("WEBP", "RGB", {**METADATA_OPTIONS, **ANIMATION_OPTIONS, "lossless": True}),
        ("GIF", "P", {**ANIMATION_OPTIONS, "comment": SECRET, "loop": 0}),
        ("TIFF", "RGB", METADATA_OPTIONS),
        ("TIFF", "RGB", {**GEOTIFF_OPTIONS, "big_tiff": True}),
        ("TIFF", "I;16B", GEOTIFF_OPTIONS),
        ("TIFF", "P", {**GEOTIFF_OPTIONS, "compression": "tiff_lzw", "strip_size": 512}),
        ("TIFF", "RGB", {**GEOTIFF_OPTIONS, "compression": "jpeg"}),
    ],
)
def test_metadata_is_removed_and_pixels_and_colour_profile_are_kept(image_format, mode, options):
    original = encode_image(NOISE.convert("L" if mode == "I;16B" else mode).convert(mode), image_format, **options)
    stripped = strip_metadata(original + SECRET)
    assert SECRET in original and SECRET not in stripped
    assert read_frames(stripped) == read_frames(original)
    assert not Image.open(io.BytesIO(stripped)).getexif().get_ifd(ExifTags.IFD.GPSInfo)
    assert strip_metadata(stripped) == stripped


def test_jpeg_keeps_exact_scan_data_and_loses_thumbnails_iptc_and_comments():
    clean = encode_image(NOISE, "JPEG", progressive=True)
    thumbnail = encode_image(NOISE.resize((8, 8)), "JPEG")
    segments = [
        make_segment(0xE0, clean[6:18] + b"\x01\x01RGB"),
        make_segment(0xE0, b"JFXX\0\x10" + thumbnail),
        make_segment(0xE1, make_exif() + thumbnail),
        b"padding\xff\xff",
        make_segment(0xED, b"Photoshop 3.0\0" + SECRET),
    ]
    last_scan = clean.rindex(b"\xff\xda")
    tagged = [clean[:2], *segments, clean[20:last_scan], make_segment(0xFE, SECRET), clean[last_scan:], thumbnail]
    assert strip_metadata(b"".join(tagged)) == clean


def test_secondary_mpf_images_are_removed():
    assert strip_metadata(encode_image(NOISE, "MPO", exif=make_exif(), **ANIMATION_OPTIONS)) == encode_image(
        NOISE, "JPEG"
    )


def test_tiled_tiff_keeps_its_tiles():
    tags = {256: 32, 257: 16, 258: 8, 259: 1, 262: 1, 322: 16, 323: 16}
    entries = [struct.pack("<HHIHH", tag, 3, 1, value, 0) for tag, value in tags.items()]
    entries += [struct.pack("<HHIHH", 324, 3, 2, 264, 8), struct.pack("<HHIHH", 325, 3, 2, 256, 256)]
    body = NOISE.tobytes()[:512] + SECRET + b"\0"
    original = b"II*\0" + struct.pack("<I", 8 + len(body)) + body + b"\x09\0" + b"".join(entries) + bytes(4)
    stripped = strip_metadata(original)
    assert SECRET not in stripped and read_frames(stripped) == read_frames(original)


def test_unsupported_format_raises_instead_of_keeping_metadata():
    with pytest.raises(ValueError, match="not a JPEG"):
        strip_metadata(b"\0\0\0\x1cftypheic" + SECRET)


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_reencoded_image_has_no_metadata(image_format):
    original = encode_image(NOISE, image_format, comment=SECRET, pnginfo=make_png_text(), **METADATA_OPTIONS)
    assert SECRET not in images.encode_image(images.decode_image(original), image_format)
