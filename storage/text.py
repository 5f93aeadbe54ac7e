"""Read a small file, and decode text as people save it."""

import json
import os
from pathlib import Path

from ..report import DiskError, InputError, LimitError, NotFoundError, human_size

MAX_SMALL_FILE = 256_000_000
LFS_POINTER = b"version https://git-lfs"


def read_text(path: Path, limit: int = MAX_SMALL_FILE) -> str:
    return decode_text(read_small_file(path, limit), path)


def read_small_file(path: Path, limit: int = MAX_SMALL_FILE) -> bytes:
    """The path may also be a pipe, as a shell's <(command) is."""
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
    _require_within(len(data), limit, where)
    refuse_lfs_pointer(data, where)
    return data


def decode_text(data: bytes, where: object) -> str:
    """The text is UTF-8 unless a byte-order mark says otherwise. Every line ends in a line feed."""
    encoding = json.detect_encoding(data)  # the standard library's reader of byte-order marks
    if b"\0" in data[:4096] and encoding not in ("utf-16", "utf-32"):
        raise InputError(
            f"{where} has zero bytes, so it is not text, or is UTF-16 with no mark.",
            "Save it as UTF-8.",
        )
    try:
        return data.decode(encoding).replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        name = encoding.removesuffix("-sig").upper()
        raise InputError(
            f"{where} is not {name} (see byte {error.start}).", "Save it as UTF-8."
        ) from None


def refuse_lfs_pointer(start: bytes, where: object) -> None:
    if start.startswith(LFS_POINTER):
        raise InputError(
            f"{where} is a Git LFS pointer, not the file itself.",
            "Run `git lfs pull` in its folder.",
        )


def _require_within(size: int, limit: int, where: object) -> None:
    if size > limit:
        raise LimitError(f"{where} is over the limit of {human_size(limit)}.")
