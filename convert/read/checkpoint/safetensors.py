"""Read the header of a safetensors file, and check that it accounts for every byte of the file."""

import json
import math
import struct
from collections import Counter
from typing import Any

from ....report import DamagedError, UnsupportedError, excerpt
from ....storage.source import Source
from ....storage.text import refuse_lfs_pointer
from .stored import CheckpointTensor

_MAX_HEADER = 100_000_000  # the format's own limit
_MAX_AXES = 64  # numpy's limit
_FIRST_READ = 256_000  # holds most headers, which saves a request on the Hub
_BITS = {
    "F4": 4,
    **dict.fromkeys(("F6_E2M3", "F6_E3M2"), 6),
    **dict.fromkeys(("F8_E4M3", "F8_E5M2", "F8_E8M0", "F8_E4M3FNUZ", "F8_E5M2FNUZ"), 8),
    **dict.fromkeys(("BOOL", "I8", "U8"), 8),
    **dict.fromkeys(("F16", "BF16", "I16", "U16"), 16),
    **dict.fromkeys(("F32", "I32", "U32"), 32),
    **dict.fromkeys(("F64", "I64", "U64", "C64"), 64),
}
_REMEDY = "Download or save it again."


def read_safetensors(source: Source, file: str) -> dict[str, CheckpointTensor]:
    """List the tensors in a safetensors file, from its header alone."""
    where, file_size = source.describe(file), source.size(file)
    start = source.read_range(file, 0, _FIRST_READ)
    refuse_lfs_pointer(start, where)
    (length,) = struct.unpack_from("<Q", start.ljust(8, b"\0"))
    if not 2 <= length <= _MAX_HEADER:
        raise DamagedError(f"{where} is not a safetensors file.", _REMEDY)
    data_start = 8 + length
    _require_size(where, file_size, data_start)
    if data_start > len(start):
        start = source.read_range(file, 0, data_start)
    entries = _parse_header(start[8:data_start], where)
    spans = {name: _span(name, entry, where) for name, entry in entries.items()}
    data_end = data_start + _data_size(spans, where)
    _require_size(where, file_size, data_end)
    if file_size > data_end:
        raise _damaged(where, f"it has {file_size - data_end:,} more bytes than its header lists")
    return {
        name: CheckpointTensor(
            source, file, entry["dtype"], tuple(entry["shape"]), data_start + spans[name][0]
        )
        for name, entry in entries.items()
    }


def _parse_header(header: bytes, where: str) -> dict[str, Any]:
    """The tensors' entries, by name. The format allows only UTF-8, and no key twice."""

    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(result := dict(pairs)) < len(pairs):
            ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
            raise _damaged(where, f"its header repeats the key {excerpt(key)}")
        "".join(result).encode()  # raises for half of a surrogate pair, which Python's JSON allows
        return result

    try:
        entries = json.loads(header.decode(), object_pairs_hook=without_repeats)
    except UnicodeDecodeError as error:
        raise _damaged(where, f"its header is not UTF-8 (see byte {8 + error.start})") from None
    except (ValueError, RecursionError) as error:
        raise _damaged(where, f"its header is not valid JSON ({error})") from None
    if not isinstance(entries, dict):
        raise _damaged(where, "its header is not a JSON object")
    match entries.pop("__metadata__", None):
        case None:
            return entries
        case dict(notes) if all(isinstance(note, str) for note in notes.values()):
            return entries
        case _:
            raise _damaged(where, "its __metadata__ holds more than named strings")


def _span(name: str, entry: Any, where: str) -> tuple[int, int]:
    """Where a tensor's bytes begin and end. They must be as many as its type and shape need."""
    match entry:
        case {"dtype": str(dtype), "shape": [*shape], "data_offsets": [begin, end]} if len(
            shape
        ) <= _MAX_AXES and all(map(_is_size, (begin, end, *shape))):
            if dtype not in _BITS:
                cause = f"{excerpt(name)} in {where} has the unknown type {excerpt(dtype)}."
                raise UnsupportedError(cause, "Use the model's 16-bit checkpoint.")
            if math.prod(shape) * _BITS[dtype] != 8 * (end - begin):
                raise _damaged(where, f"the bytes of {excerpt(name)} do not match its shape")
            return begin, end
        case _:
            raise _damaged(where, f"{excerpt(name)} has no valid dtype, shape and data_offsets")


def _is_size(value: Any) -> bool:
    return type(value) is int and 0 <= value < 1 << 64


def _data_size(spans: dict[str, tuple[int, int]], where: str) -> int:
    """The size of all tensors, each of which must begin where the one before it ends."""
    position = 0
    for name, (begin, end) in sorted(spans.items(), key=lambda item: item[1]):
        if begin < position:
            raise _damaged(where, f"{excerpt(name)} overlaps another tensor")
        if begin > position:
            raise _damaged(where, f"{begin - position:,} bytes before {excerpt(name)} are unused")
        position = end
    return position


def _require_size(where: str, actual: int, needed: int) -> None:
    if actual < needed:
        raise DamagedError(f"{where} is cut short, with {actual:,} bytes of {needed:,}.", _REMEDY)


def _damaged(where: str, fault: str) -> DamagedError:
    return DamagedError(f"{where} is damaged: {fault}.", _REMEDY)
