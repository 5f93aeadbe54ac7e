"""A GGUF header as data, and its encoding."""

import math
import re
import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gguf import GGUFValueType

from ...system.temporary import temporary_file
from .strings import encode_strings
from .types import block_of

MAGIC = b"GGUF"
VERSION = 3
ALIGNMENT = 32

SCALAR_CODES = {
    GGUFValueType.UINT8: "B",
    GGUFValueType.INT8: "b",
    GGUFValueType.UINT16: "H",
    GGUFValueType.INT16: "h",
    GGUFValueType.UINT32: "I",
    GGUFValueType.INT32: "i",
    GGUFValueType.UINT64: "Q",
    GGUFValueType.INT64: "q",
    GGUFValueType.FLOAT32: "f",
    GGUFValueType.FLOAT64: "d",
    GGUFValueType.BOOL: "?",
}
_USUAL_TYPES = {
    bool: GGUFValueType.BOOL,
    int: GGUFValueType.UINT32,
    float: GGUFValueType.FLOAT32,
    str: GGUFValueType.STRING,
}
_LAYER = re.compile(r"blk\.(\d{1,4})\.", re.ASCII)


@dataclass(frozen=True)
class Typed:
    """A scalar, or a list of them, with its GGUF type stated."""

    type: GGUFValueType
    value: Any
    encoded: bytes | None = field(default=None, compare=False, repr=False)
    """Its bytes in a header, kept because a vocabulary takes long to encode."""

    @property
    def first(self) -> Any:
        """The first item of a list. None if it is empty, or not a list."""
        return self.value[0] if isinstance(self.value, list) and self.value else None


Value = bool | int | float | str | Typed
"""A bare number is written as UINT32 or FLOAT32, which is what llama.cpp expects of most keys."""
Metadata = dict[str, Value]


def as_typed(value: Value) -> Typed:
    """Give a bare value the GGUF type that is usual for it."""
    return value if isinstance(value, Typed) else Typed(_USUAL_TYPES[type(value)], value)


def strings(values: Iterable[str]) -> Typed:
    """Return a GGUF array of strings."""
    return Typed(GGUFValueType.STRING, list(values))


def int32s(values: Iterable[int]) -> Typed:
    """Return a GGUF array of INT32."""
    return Typed(GGUFValueType.INT32, list(values))


@dataclass(frozen=True)
class TensorInfo:
    """A tensor's entry in a GGUF header."""

    name: str
    shape: tuple[int, ...]
    """Outermost first, as in numpy. The file holds it reversed."""
    type: int
    """A ggml type, which in a file that was read may be one that our llama.cpp lacks."""
    offset: int
    """From the start of the tensor data."""

    @property
    def size(self) -> int:
        return byte_size(self.type, math.prod(self.shape))


def byte_size(tensor_type: int, weights: int) -> int:
    """Return the bytes that so many weights take in a type."""
    block_weights, block_bytes = block_of(tensor_type)
    return weights // block_weights * block_bytes


def layer_of(tensor: str) -> int | None:
    """Return the number of a tensor's layer, or None if it is in no layer."""
    found = _LAYER.match(tensor)
    return int(found[1]) if found else None


def aligned(offset: int, alignment: int = ALIGNMENT) -> int:
    """Round an offset up to the alignment."""
    return offset + -offset % alignment


def lay_out(tensors: Iterable[tuple[str, tuple[int, ...], int]]) -> list[TensorInfo]:
    """Give offsets to tensors, each given as its name, shape and type."""
    infos, offset = [], 0
    for name, shape, kind in tensors:
        infos.append(TensorInfo(name, shape, kind, offset))
        offset += aligned(infos[-1].size)
    return infos


def pre_encoded(metadata: Metadata) -> Metadata:
    """Encode the values once, for metadata that will go into several headers."""
    typed = {key: v for key, v in metadata.items() if isinstance(v, Typed) and not v.encoded}
    return metadata | {key: Typed(v.type, v.value, _encode_value(v)) for key, v in typed.items()}


def encode_header(
    metadata: Mapping[str, Value], tensors: Sequence[TensorInfo], alignment: int = ALIGNMENT
) -> bytes:
    """Everything before the tensor data, padding included."""
    out = bytearray(struct.pack("<4sIQQ", MAGIC, VERSION, len(tensors), len(metadata)))
    for key, value in metadata.items():
        out += encode_strings([key])
        out += _encode_value(value)
    for tensor in tensors:
        rank = len(tensor.shape)
        out += encode_strings([tensor.name])
        out += struct.pack(f"<I{rank}QIQ", rank, *tensor.shape[::-1], tensor.type, tensor.offset)
    return bytes(out.ljust(aligned(len(out), alignment), b"\0"))


def entry_size(name: str, shape: Sequence[int]) -> int:
    """The size of a tensor's entry in the header, in bytes."""
    return len(encode_strings([name])) + 16 + 8 * len(shape)


@contextmanager
def stand_in(metadata: Mapping[str, Value], tensors: Sequence[TensorInfo]) -> Iterator[Path]:
    """A temporary GGUF with this header and no real weights, for asking llama.cpp about it."""
    header = encode_header(metadata, tensors)
    with temporary_file() as (file, path):
        file.write(header)
        file.truncate(len(header) + sum(aligned(info.size) for info in tensors))
        file.flush()
        yield path


def _encode_value(value: Value) -> bytes:
    typed = as_typed(value)
    if typed.encoded is not None:
        return typed.encoded
    if isinstance(typed.value, list):
        items = typed.value
        prefix = struct.pack("<IIQ", GGUFValueType.ARRAY, typed.type, len(items))
    else:
        items = [typed.value]
        prefix = struct.pack("<I", typed.type)
    if typed.type == GGUFValueType.STRING:
        return prefix + encode_strings(items)
    return prefix + struct.pack(f"<{len(items)}{SCALAR_CODES[typed.type]}", *items)
