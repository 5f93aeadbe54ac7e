"""Read a small file, and decode text as people save it."""

import codecs
import json
import os
from pathlib import Path

from ..report import DiskError, InputError, LimitError, NotFoundError, human_size

MAX_SMALL_FILE = 256_000_000
LFS_POINTER = b"version https://git-lfs"
_WIDE_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)  # UTF-32-LE's too


def read_text(path: Path) -> str:
    """Read a text file whose line ends are not content. Each becomes a line feed."""
    return with_line_feeds(decode_text(read_small_file(path), path))


def read_small_file(path: Path, limit: int = MAX_SMALL_FILE) -> bytes:
    """Read a file's bytes, up to a limit. It may be a pipe, as a shell's <(command) is."""
    try:
        with path.open("rb") as stream:
            _require_within(os.fstat(stream.fileno()).st_size, limit, path)
            data = stream.read(limit + 1)
    except FileNotFoundError as error:
        raise NotFoundError(f"Cannot read {path}: {error.strerror}.") from error
    except OSError as error:
        raise DiskError(f"Cannot read {path}: {error.strerror}.") from error
    return checked_small_file(data, path, limit)


def checked_small_file(data: bytes, where: object, limit: int = MAX_SMALL_FILE) -> bytes:
    """Return a file's bytes, unless they are over the limit or a Git LFS pointer."""
    _require_within(len(data), limit, where)
    refuse_lfs_pointer(data, where)
    return data


def decode_text(data: bytes, where: object) -> str:
    """Decode UTF-8, or UTF-16 or UTF-32 with a byte-order mark. The line ends are kept."""
    if b"\0" in data[:4096] and not data.startswith(_WIDE_MARKS):
        raise InputError(
            f"{where} has zero bytes, so it is not text, or is UTF-16 with no mark.",
            "Save it as UTF-8.",
        )
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        cause = f"{where} is not {error.encoding.upper()} (see byte {error.start})."
        raise InputError(cause, "Save it as UTF-8.") from None


def with_line_feeds(text: str) -> str:
    """Turn CRLF and CR into LF, as Python does when it reads a file as text."""
    return text.replace("\r\n", "\n").replace("\r", "\n")


def refuse_lfs_pointer(start: bytes, where: object) -> None:
    """Refuse a file that begins as a Git LFS pointer does."""
    if start.startswith(LFS_POINTER):
        raise InputError(
            f"{where} is a Git LFS pointer, not the file itself.",
            "Run `git lfs pull` in its folder.",
        )


def _require_within(size: int, limit: int, where: object) -> None:
    if size > limit:
        raise LimitError(f"{where} is over the limit of {human_size(limit)}.")
