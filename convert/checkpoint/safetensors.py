"""The header of a safetensors file: where each tensor's bytes are."""

import math
import struct
from dataclasses import dataclass
from typing import Any

from ...report import GlmtoolError, excerpt
from ...storage.source import Source, parse_json, refuse_lfs_pointer

_MAX_HEADER = 100_000_000  # the format's own limit
_FIRST_READ = 256_000  # holds most headers, which saves a request on the Hub
ITEM_SIZES = {"F32": 4, "F16": 2, "BF16": 2}


@dataclass(frozen=True)
class Stored:
    file: str
    dtype: str
    shape: tuple[int, ...]
    offset: int
    size: int


def read_safetensors(source: Source, file: str) -> dict[str, Stored]:
    where, file_size = source.describe(file), source.size(file)
    start = source.head(file, _FIRST_READ) if file_size else b""
    refuse_lfs_pointer(start, where)
    (length,) = struct.unpack_from("<Q", start.ljust(8, b"\0"))
    if not 2 <= length <= _MAX_HEADER:
        raise GlmtoolError(f"{where} is not a safetensors file. Download it again.")
    data_start = 8 + length
    _require_size(where, file_size, data_start)
    if data_start > len(start):
        start = source.head(file, data_start)
    entries = parse_json(start[8:data_start], f"The header of {where}")
    entries.pop("__metadata__", None)
    tensors = {
        name: _stored(file, entry, data_start, f"{excerpt(name)} in {where}")
        for name, entry in entries.items()
    }
    _require_size(where, file_size, max((t.offset + t.size for t in tensors.values()), default=0))
    return tensors


def _stored(file: str, entry: Any, data_start: int, what: str) -> Stored:
    match entry:
        case {"dtype": str(dtype), "shape": [*shape], "data_offsets": [int(begin), int(end)]} if (
            0 <= begin <= end
            and all(type(length) is int and length >= 0 for length in shape)
            and (dtype not in ITEM_SIZES or math.prod(shape) * ITEM_SIZES[dtype] == end - begin)
        ):
            return Stored(file, dtype, tuple(shape), data_start + begin, end - begin)
        case _:
            raise GlmtoolError(f"The entry for {what} is damaged. Download the file again.")


def _require_size(where: str, actual: int, needed: int) -> None:
    if actual < needed:
        raise GlmtoolError(
            f"{where} is cut short, with {actual:,} bytes of {needed:,}. Download it again."
        )
