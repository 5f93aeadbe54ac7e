"""The header of a safetensors file: where each tensor's bytes are."""

import math
import struct
from typing import Any

from ...report import DamagedError, excerpt
from ...storage.json_text import parse_object
from ...storage.source import Source
from ...storage.tensor import NUMPY_TYPES
from ...storage.text import refuse_lfs_pointer
from .stored import CheckpointTensor

_MAX_HEADER = 100_000_000  # the format's own limit
_FIRST_READ = 256_000  # holds most headers, which saves a request on the Hub


def read_safetensors(source: Source, file: str) -> dict[str, CheckpointTensor]:
    where, file_size = source.describe(file), source.size(file)
    start = source.read_range(file, 0, _FIRST_READ)
    refuse_lfs_pointer(start, where)
    (length,) = struct.unpack_from("<Q", start.ljust(8, b"\0"))
    if not 2 <= length <= _MAX_HEADER:
        raise DamagedError(f"{where} is not a safetensors file.", "Download it again.")
    data_start = 8 + length
    _require_size(where, file_size, data_start)
    if data_start > len(start):
        start = source.read_range(file, 0, data_start)
    entries = parse_object(start[8:data_start].decode(errors="replace"), f"The header of {where}")
    entries.pop("__metadata__", None)
    tensors, data_size = {}, 0
    for name, entry in entries.items():
        if not _is_sound(entry):
            raise DamagedError(
                f"The entry for {excerpt(name)} in {where} is damaged.", "Download the file again."
            )
        begin, end = entry["data_offsets"]
        shape = tuple(entry["shape"])
        tensors[name] = CheckpointTensor(source, file, entry["dtype"], shape, data_start + begin)
        data_size = max(data_size, end)
    _require_size(where, file_size, data_start + data_size)
    return tensors


def _is_sound(entry: Any) -> bool:
    match entry:
        case {"dtype": str(dtype), "shape": [*shape], "data_offsets": [int(begin), int(end)]}:
            if not (0 <= begin <= end and all(type(n) is int and n >= 0 for n in shape)):
                return False
            known = NUMPY_TYPES.get(dtype)
            return known is None or math.prod(shape) * known.itemsize == end - begin
        case _:
            return False


def _require_size(where: str, actual: int, needed: int) -> None:
    if actual < needed:
        raise DamagedError(
            f"{where} is cut short, with {actual:,} bytes of {needed:,}.", "Download it again."
        )
