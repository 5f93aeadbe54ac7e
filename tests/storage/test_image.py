import struct
import zlib

import numpy as np
import pytest
from PIL import Image, PngImagePlugin

from glmtool.report import (
    InputError,
    LimitError,
)
from glmtool.storage.image import MAX_BYTES, decode_image, image_bytes
from tests.support.seeing import drawing, encoded, url


@pytest.mark.parametrize("format", ["PNG", "JPEG", "WEBP", "GIF"])
def test_each_format_gives_the_picture(format):
    width, height, rgb = decode_image(image_bytes(url(encoded(drawing(), format))))
    pixels = np.frombuffer(rgb, np.uint8).reshape(height, width, 3).astype(int)
    assert np.abs(pixels - np.asarray(drawing())).mean() < 3


def test_a_photo_is_turned_upright():
    (exif := Image.Exif())[0x0112] = 6
    assert decode_image(encoded(Image.new("RGB", (30, 20)), "JPEG", exif=exif))[:2] == (20, 30)


@pytest.mark.parametrize(
    ("mode", "colour", "expected"),
    [("RGBA", (0, 0, 0, 0), 255), ("L", 7, 7), ("I;16", 100 * 257, 100), ("1", 1, 255)],
)
def test_other_modes_become_rgb(mode, colour, expected):
    assert decode_image(encoded(Image.new(mode, (1, 1), colour))).rgb == bytes([expected] * 3)


def png_that_claims(width, height):
    data = encoded(Image.new("RGB", (1, 1)))
    header = b"IHDR" + struct.pack(">II", width, height) + data[24:29]
    return data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]


@pytest.mark.parametrize(
    ("given", "error", "named"),
    [
        (url(encoded(drawing())[:200]), InputError, None),
        (url(encoded(drawing(), "BMP")), InputError, "PNG"),
        (url(png_that_claims(8000, 8000)), LimitError, "50,000,000"),
        (url(png_that_claims(80_000, 80_000)), LimitError, "50,000,000"),
        ("data:;base64," + "A" * (MAX_BYTES * 4 // 3 + 8), LimitError, "20.* MB"),
        ("data:;base64,é", InputError, "base64"),
        ("http://127.0.0.1/a.png", InputError, "127.0.0.1"),
        ("a.png", InputError, "a.png"),
    ],
    ids=range(8),
)
def test_refusals_name_their_cause(given, error, named):
    with pytest.raises(error, match=named):
        decode_image(image_bytes(given))


@pytest.mark.parametrize("kind", ["zTXt", "iTXt", "iCCP"])
def test_large_metadata_is_no_damage(kind):
    text, info = "x" * 1_200_000, PngImagePlugin.PngInfo()
    if kind != "iCCP":
        (info.add_text if kind == "zTXt" else info.add_itxt)("workflow", text, zip=True)
    (exif := Image.Exif())[0x0112] = 6
    profile = text.encode() if kind == "iCCP" else None
    data = encoded(drawing(), pnginfo=info, icc_profile=profile, exif=exif)
    assert decode_image(data) == decode_image(encoded(drawing(), exif=exif))
    with pytest.raises(InputError):
        decode_image(data[:-200])
