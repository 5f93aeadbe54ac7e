"""Read an image's bytes into pixels. Every limit is checked before anything is decoded."""

import base64
import io
import re
import struct
import warnings
from pathlib import Path
from typing import NamedTuple

from ..report import InputError, LimitError, excerpt, human_size, located
from .disk.input import LocalFile

MAX_BYTES = 20_000_000
MAX_PIXELS = 50_000_000
_FORMATS = ("PNG", "JPEG", "WEBP", "GIF")
_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_COMPRESSED_METADATA = (b"zTXt", b"iTXt", b"iCCP")
_DATA_URL = re.compile(r"data:[^,]{0,200};base64,", re.IGNORECASE)
# How each format's first bytes read in base64. Zhipu's API and Ollama's take that with no URL.
_BARE_BASE64 = re.compile(r"(?=iVBORw0KGg|/9j/|UklGR|R0lGOD)")


class Pixels(NamedTuple):
    """An upright image, as rows of red, green and blue bytes."""

    width: int
    height: int
    rgb: bytes


def data_url(path: Path) -> str:
    """Return an image file as a message carries it. Its content says which format it has."""
    file = LocalFile(path)
    with located(path):
        _require_size(file.size())
        decode_image(data := file.read(0, file.size()))
    return f"data:;base64,{base64.b64encode(data).decode()}"


def image_bytes(url: str) -> bytes:
    """Return the bytes in an image's data URL or its bare base64, and refuse any other URL."""
    if not (head := _DATA_URL.match(url) or _BARE_BASE64.match(url)):
        raise InputError(
            f"An image must be sent as base64, and this one is {excerpt(url, 60)}.",
            "glmtool fetches no URL and opens no path that a message names.",
        )
    _require_size((len(url) - head.end()) * 3 // 4 - 2)
    try:
        return base64.b64decode(url[head.end() :] + "==")
    except ValueError as error:
        raise InputError(f"An image's base64 is damaged: {error}.") from None


def decode_image(data: bytes) -> Pixels:
    """Decode an image into upright RGB pixels.

    An animation gives its first frame, and what is transparent becomes white.
    """
    from PIL import Image, ImageOps  # slow to import

    try:
        with warnings.catch_warnings(action="ignore"):
            image = Image.open(io.BytesIO(data), formats=_FORMATS)
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            image = ImageOps.exif_transpose(image)
            if image.mode.startswith("I"):  # Pillow would clip 16 bits to 8, and not scale them
                image = image.point(lambda value: value / 257).convert("L")
            if image.has_transparency_data:
                white = Image.new("RGBA", image.size, "white")
                image = Image.alpha_composite(white, image.convert("RGBA"))
            return Pixels(*image.size, image.convert("RGB").tobytes())
    except Image.DecompressionBombError:
        raise LimitError(
            f"An image has more than {MAX_PIXELS:,} pixels.", "Scale it down."
        ) from None
    except Image.UnidentifiedImageError:
        raise InputError("An image is damaged, or is not a PNG, JPEG, WebP or GIF.") from None
    except Exception as error:  # Pillow's decoders raise many kinds
        # It refuses metadata that inflates past 1 MB, and that limit is the whole process's.
        if len(bare := _without_compressed_metadata(data)) < len(data):
            return decode_image(bare)
        raise InputError(f"An image is damaged: {error}.") from None


def _without_compressed_metadata(data: bytes) -> bytes:
    """Remove a PNG's texts and colour profile, which its pixels do not need."""
    if not data.startswith(_PNG_SIGNATURE):
        return data
    kept, start = bytearray(_PNG_SIGNATURE), len(_PNG_SIGNATURE)
    while start + 8 <= len(data):
        size, kind = struct.unpack_from(">I4s", data, start)
        end = start + size + 12  # with its size, its kind and its checksum
        if kind not in _COMPRESSED_METADATA:
            kept += data[start:end]
        start = end
    return bytes(kept + data[start:])


def _require_size(size: int) -> None:
    if size > MAX_BYTES:
        raise LimitError(f"An image is larger than {human_size(MAX_BYTES)}.", "Scale it down.")
