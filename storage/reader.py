"""Read a GGUF header. The bytes are untrusted: every count is checked against the file's size."""

import mmap
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from gguf import GGML_QUANT_SIZES, GGUFValueType, Keys

from ..report import GlmtoolError
from .header import ALIGNMENT, MAGIC, SCALAR_CODES, TensorInfo, Typed, aligned
from .source import refuse_lfs_pointer

_READABLE_VERSIONS = (2, 3)
_MAX_RANK = 4
_MAX_ITEMS = 1 << 24
_LENGTH = struct.Struct("<Q")

T = TypeVar("T")


@dataclass(frozen=True)
class Header:
    metadata: dict[str, Typed]
    tensors: list[TensorInfo]
    data_start: int

    def get(self, key: str, kind: type[T]) -> T | None:
        """The key's value, if it is there and of that kind."""
        entry = self.metadata.get(key)
        return entry.value if entry and isinstance(entry.value, kind) else None

    def get_list(self, key: str, kind: type[T]) -> list[T]:
        items = self.get(key, list)
        return items if items and isinstance(items[0], kind) else []


class _DamagedError(Exception):
    pass


def read_header(path: Path) -> Header:
    try:
        with path.open("rb") as stream:
            start = stream.read(64)
            refuse_lfs_pointer(start, str(path))
            if not start.startswith(MAGIC):
                raise GlmtoolError(f"{path} is not a GGUF file: it begins with {start[:16]!r}.")
            with mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
                return _parse(_Cursor(data))
    except OSError as error:
        raise GlmtoolError(f"Cannot read {path}: {error.strerror}.") from error
    except _DamagedError as error:
        raise GlmtoolError(f"{path} is damaged: {error}. Download or convert it again.") from error


def _parse(cursor: "_Cursor") -> Header:
    _, version, tensor_count, key_count = cursor.unpack("<4sIQQ")
    if version not in _READABLE_VERSIONS:
        raise _DamagedError(f"its version is {version}, and only 2 and 3 can be read")
    metadata = {cursor.string(): cursor.value() for _ in range(cursor.plausible(key_count, 13))}
    tensors = [cursor.tensor() for _ in range(cursor.plausible(tensor_count, 24))]
    stated = metadata.get(Keys.General.ALIGNMENT)
    alignment = stated.value if stated else ALIGNMENT
    if not isinstance(alignment, int) or alignment <= 0:
        raise _DamagedError("its alignment is not a positive number")
    data_start = aligned(cursor.position, alignment)
    # llama.cpp gains types before the gguf package does. It will check those tensors itself.
    sized = (tensor for tensor in tensors if tensor.type in GGML_QUANT_SIZES)
    needed = max((data_start + tensor.offset + tensor.size for tensor in sized), default=0)
    if needed > cursor.size:
        raise _DamagedError(f"it is cut short, with {cursor.size:,} bytes of {needed:,}")
    return Header(metadata, tensors, data_start)


class _Cursor:
    def __init__(self, data: mmap.mmap) -> None:
        self._data = data
        self.size = len(data)
        self.position = 0

    def plausible(self, count: int, least_bytes_each: int) -> int:
        if count * least_bytes_each > self.size - self.position:
            raise _DamagedError("it is cut short inside its header")
        if count > _MAX_ITEMS:
            raise _DamagedError(f"it declares {count:,} items, over the limit of {_MAX_ITEMS:,}")
        return count

    def unpack(self, layout: str) -> tuple[Any, ...]:
        size = struct.calcsize(layout)
        self.plausible(1, size)
        self.position += size
        return struct.unpack_from(layout, self._data, self.position - size)

    def string(self) -> str:
        return self._strings(1)[0]

    def value(self) -> Typed:
        start, (code,) = self.position, self.unpack("<I")
        is_array = code == GGUFValueType.ARRAY
        code, count = self.unpack("<IQ") if is_array else (code, 1)
        if code == GGUFValueType.STRING:
            items = self._strings(count)
        elif code in SCALAR_CODES:
            items = list(self.unpack(f"<{self.plausible(count, 1)}{SCALAR_CODES[code]}"))
        else:
            raise _DamagedError(f"a value has the unknown type {code}")
        encoded = self._data[start : self.position]
        return Typed(GGUFValueType(code), items if is_array else items[0], encoded)

    def tensor(self) -> TensorInfo:
        name = self.string()
        (rank,) = self.unpack("<I")
        if rank > _MAX_RANK:
            raise _DamagedError(f"a tensor has {rank} dimensions")
        *shape, code, offset = self.unpack(f"<{rank}QIQ")
        return TensorInfo(name, tuple(shape[::-1]), code, offset)

    def _strings(self, count: int) -> list[str]:
        # A vocabulary has half a million of these, so the loop makes no calls of its own.
        data, position, size, texts = self._data, self.position, self.size, []
        for _ in range(self.plausible(count, 8)):
            start = position + 8
            position = start + _LENGTH.unpack_from(data, position)[0] if start <= size else start
            if position > size:
                raise _DamagedError("it is cut short inside its header")
            texts.append(data[start:position].decode(errors="surrogateescape"))
        self.position = position
        return texts
