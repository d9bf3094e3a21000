import io
import subprocess
import sys

import numpy as np
import pytest
from PIL import ExifTags, Image, PngImagePlugin

from detector.data import images

DECODE_WITHOUT_HEIF = """
import sys
from pathlib import Path
sys.modules["pillow_heif"] = None
from detector.data import images
print(images.decode_image(Path(sys.argv[1])).size)
try:
    images.decode_image(b"\\0\\0\\0\\x1cftypheic")
except images.UnreadableImageError as error:
    print(error)
"""


@pytest.mark.parametrize("suffix", ["png", "tiff"])
def test_twelve_bit_image_is_scaled_to_full_range(tmp_path, suffix):
    Image.fromarray(np.linspace(0, 4095, 256).astype(np.uint16)[None].repeat(4, 0)).save(tmp_path / f"a.{suffix}")
    pixels = np.asarray(images.decode_image(tmp_path / f"a.{suffix}"))
    assert pixels[0, :, 0].tolist() == pytest.approx(range(256), abs=1)


@pytest.mark.parametrize("intensity", [0, 255])
def test_black_and_white_pixels_contrast_with_transparent_background(tmp_path, intensity):
    image = Image.new("RGBA", (4, 4), (intensity, intensity, intensity, 0))
    image.putpixel((0, 0), (intensity, intensity, intensity, 255))
    image.save(tmp_path / "a.png")
    decoded = images.decode_image(tmp_path / "a.png")
    assert abs(decoded.getpixel((0, 0))[0] - decoded.getpixel((3, 3))[0]) > 100


@pytest.mark.parametrize(
    ("mode", "image_format"), [("RGBA", "PNG"), ("P", "GIF"), ("CMYK", "JPEG"), ("RGB", "WEBP"), ("RGB", "BMP")]
)
def test_format_is_detected_from_content_and_converted_to_rgb(tmp_path, mode, image_format):
    Image.new("RGB", (16, 16), "red").convert(mode).save(tmp_path / "IMG.JPG", image_format)
    assert images.decode_image(tmp_path / "IMG.JPG").getpixel((8, 8)) == pytest.approx((255, 0, 0), abs=4)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("size", [(18000, 14000), (13000, 13000)])
def test_image_above_pixel_limit_is_rejected_from_header(tmp_path, size):
    Image.new("1", size).save(tmp_path / "a.png", compress_level=1)
    with pytest.raises(images.UnreadableImageError, match="150 megapixels"):
        images.inspect_image(tmp_path / "a.png", verify=True)


def test_heif_draft_decodes_primary_image_instead_of_thumbnail():
    pillow_heif = pytest.importorskip("pillow_heif")
    assert Image.OPEN["HEIF"][0] is pillow_heif.HeifImageFile
    buffer = io.BytesIO()
    Image.new("RGB", (256, 256), "red").save(buffer, "HEIF", thumbnails=[64])
    with images.open_image(buffer.getvalue()) as image:
        image.draft(None, (1, 1))
        assert image.size == (256, 256)


def test_other_formats_decode_without_heif_library(tmp_path):
    Image.new("RGB", (4, 4)).save(tmp_path / "a.png")
    output = subprocess.check_output([sys.executable, "-c", DECODE_WITHOUT_HEIF, tmp_path / "a.png"], text=True)
    assert output.splitlines() == ["(4, 4)", "it is empty or not an image"]


@pytest.mark.parametrize(
    ("image_format", "channel_count", "options"),
    [("png", 2, {}), ("png", 3, {}), ("png", 4, {}), ("tiff", 3, {}), ("tiff", 3, {"planarconfig": "separate"})],
)
def test_twelve_bit_colour_is_stretched_as_grey_is(image_format, channel_count, options):
    imagecodecs = pytest.importorskip("imagecodecs")
    values = np.zeros((5, 256, channel_count), np.uint16)
    values[..., 0] = np.linspace(0, 4095, 256)
    if channel_count != 3:
        values[1:, :, -1] = 65535  # the first row is transparent
    if image_format == "png":
        content = imagecodecs.png_encode(values)
    else:
        planes = np.moveaxis(values, -1, 0).copy() if options else values
        content = imagecodecs.tiff_encode(planes, photometric="rgb", **options)
    pixels = np.asarray(images.decode_image(content))
    assert pixels[1, :, 0].tolist() == pytest.approx(range(256), abs=1)
    assert pixels[1, -1, 1] == (255 if channel_count == 2 else 0)
    assert pixels[0, 0, 0] == (0 if channel_count == 3 else 128)
    assert not images.inspect_image(content, verify=True).is_plain


def test_sixteen_bit_colour_follows_exif_orientation():
    imagecodecs = pytest.importorskip("imagecodecs")
    values = np.zeros((2, 4, 3), np.uint16)
    values[0, 0] = 4095
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    content = imagecodecs.png_encode(values)
    buffer = io.BytesIO()
    PngImagePlugin.putchunk(buffer, b"eXIf", exif.tobytes()[6:])
    header_length = 33
    decoded = images.decode_image(content[:header_length] + buffer.getvalue() + content[header_length:])
    assert (decoded.size, decoded.getpixel((1, 0))) == ((2, 4), (255, 255, 255))
