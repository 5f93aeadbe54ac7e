"""Read a GGUF header. The bytes are untrusted: every count is checked against the file's size."""

import struct
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

from gguf import GGUFValueType, Keys

from ...report import DamagedError, GlmtoolError, excerpt, human_size
from ..disk.input import LocalFile
from ..files import File
from ..text import LFS_POINTER
from .header import ALIGNMENT, MAGIC, SCALAR_CODES, TensorInfo, Typed, aligned
from .layout import Unclaimed, find_overlap, find_unclaimed
from .strings import StringRun, find_runs
from .types import is_known

MAX_HEADER = 256_000_000
_READABLE_VERSIONS = (2, 3)
_MAX_RANK = 4
_MAX_ENTRIES = 1 << 18
_MAX_ITEMS = 1 << 24
_MAX_ALIGNMENT = 1 << 24
_FIRST_READ = 1 << 18  # holds the header of any shard but the first
_CUT_SHORT = "it is cut short inside its header"
_AGAIN = "Download it again."
# How other kinds of file begin, with what each is and what to do about it.
_OTHER_FILES = {
    (LFS_POINTER,): ("a Git LFS pointer", "Run `git lfs pull` in its folder."),
    (b"<!doctype", b"<html", b"<?xml"): (
        "an HTML or XML page, such as a server's error",
        "Download it again, from a link with /resolve/ and not /blob/.",
    ),
    (b'{"',): ("JSON, such as a server's error", _AGAIN),
    (b"lmgg", b"fmgg", b"tjgg"): ("in the GGML format that came before", "Convert it again."),
    (bytes(16),): ("blank, as a download that never began leaves it", _AGAIN),
}

T = TypeVar("T")


class NotGgufError(GlmtoolError):
    """The file is of another kind, such as an HTML page or a Git LFS pointer."""

    code = "not-gguf"


def damaged(file: object, reason: str) -> DamagedError:
    """Return the error for a damaged GGUF."""
    return DamagedError(f"{file} is damaged: {reason}.", "Download or convert it again.")


@dataclass(frozen=True)
class Header:
    """The header of one GGUF file: its keys, and its table of tensors."""

    metadata: dict[str, Typed]
    tensors: list[TensorInfo]
    data_start: int
    file_size: int
    stamp: object
    """The file's stamp at the time that the header was read."""
    repeated_keys: tuple[str, ...] = ()
    """Keys that stand more than once. `metadata` has the last value of each."""
    unclaimed: Unclaimed | None = None
    """The longest run of bytes that belongs to no tensor."""

    def get(self, key: str, kind: type[T]) -> T | None:
        """The key's value, if it is there and of that kind."""
        entry = self.metadata.get(key)
        return entry.value if entry and isinstance(entry.value, kind) else None

    def get_list(self, key: str, kind: type[T]) -> list[T]:
        """Return the key's list, or an empty one if it is absent or holds another kind."""
        items = self.get(key, list)
        return items if items and isinstance(items[0], kind) else []

    @property
    def alignment(self) -> int:
        return self.get(Keys.General.ALIGNMENT, int) or ALIGNMENT

    @property
    def truncation(self) -> str | None:
        """Says how much is missing, if the file ends before its tensors do."""
        # Of a tensor in a fork's type, only the start is known.
        ends = (t.offset + (t.size if is_known(t.type) else 1) for t in self.tensors)
        needed = max((self.data_start + end for end in ends), default=0)
        if needed <= self.file_size:
            return None
        return f"it is cut short, with {self.file_size:,} bytes of {needed:,}"

    @property
    def displacement(self) -> str | None:
        """Says why the tensors' bytes may not be where the header puts them, if so."""
        if pair := find_overlap(self.tensors):
            return f"its tensors {excerpt(pair[0])} and {excerpt(pair[1])} overlap"
        if (run := self.unclaimed) and not run.is_blank:
            return f"{run.size:,} bytes of data, from byte {run.start:,}, belong to no tensor"
        return None

    @property
    def damage(self) -> str | None:
        """Says why the tensors cannot be trusted, if they cannot."""
        return self.truncation or self.displacement


def read_header(file: Path | LocalFile) -> Header:
    """Read a header, and refuse a file whose tensors cannot be trusted."""
    header = parse_header(LocalFile(file) if isinstance(file, Path) else file)
    if reason := header.damage:
        raise damaged(file, reason)
    return header


def parse_header(file: File) -> Header:
    """Parse a GGUF's header. Little more is read, and the rest of the file may be missing."""
    stamp, cursor = file.stamp(), _Cursor(file)
    _require_magic(cursor.data, file)
    _, version, tensor_count, key_count = cursor.unpack("<4sIQQ")
    if version not in _READABLE_VERSIONS:
        is_swapped = version in (known << 24 for known in _READABLE_VERSIONS)
        cause = "it is big-endian" if is_swapped else f"its version is {version}"
        raise cursor.damaged(f"{cause}, and only little-endian versions 2 and 3 can be read")
    metadata, repeated = {}, []
    for _ in range(cursor.plausible(key_count, 13, _MAX_ENTRIES)):
        key = cursor.string()
        repeated += [key] if key in metadata else []
        metadata[key] = cursor.value(key)
    tensors = [cursor.tensor() for _ in range(cursor.plausible(tensor_count, 24, _MAX_ENTRIES))]
    stated = metadata.get(Keys.General.ALIGNMENT)
    alignment = stated.value if stated else ALIGNMENT
    if type(alignment) is not int or not 0 < alignment <= _MAX_ALIGNMENT:
        raise cursor.damaged(f"its alignment is {excerpt(alignment)}")
    data_start = aligned(cursor.position, alignment)
    unclaimed = find_unclaimed(file, tensors, cursor.position, alignment)
    return Header(metadata, tensors, data_start, cursor.size, stamp, tuple(repeated), unclaimed)


def _require_magic(start: bytes, file: File) -> None:
    if start.startswith(MAGIC):
        return
    plain = start[:256].removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    kinds = (kind for signs, kind in _OTHER_FILES.items() if plain.startswith(signs))
    kind, remedy = next(kinds, ("", ""))
    if start[8:10] == b'{"':
        kind, remedy = "a safetensors file", "Give its folder to `glmtool convert`."
    cause = f"is {kind}" if kind else f"begins with {start[:16]!r}" if start else "is empty"
    raise NotGgufError(f"{file} is not a GGUF file: it {cause}.", remedy)


class _Strings(Typed):
    """An array of strings that is decoded on first use. A vocabulary's merges seldom are."""

    def __init__(self, encoded: bytes, found: list[StringRun]) -> None:
        vars(self).update(type=GGUFValueType.STRING, encoded=encoded)
        self._data, self._runs = encoded, found

    @cached_property
    def value(self) -> list[str]:  # pyright: ignore[reportIncompatibleVariableOverride]
        return list(chain.from_iterable(each.decode(self._data) for each in self._runs))

    @property
    def first(self) -> str | None:
        return self._runs[0].decode(self._data)[0] if self._runs else None


class _Cursor:
    """A position in a header, which reads more of the file as it needs it."""

    def __init__(self, file: File) -> None:
        self._file = file
        self.size = file.size()
        self.data = file.read(0, _FIRST_READ)
        self.position = 0
        self._items = 0

    def damaged(self, cause: str) -> DamagedError:
        return damaged(self._file, cause)

    def plausible(self, count: int, least_bytes_each: int, limit: int) -> int:
        if count * least_bytes_each > self.size - self.position:
            raise self.damaged(_CUT_SHORT)
        if count > limit:
            raise self.damaged(f"it declares {count:,} items, over the limit of {limit:,}")
        return count

    def unpack(self, layout: str) -> tuple[Any, ...]:
        start = self.position
        self.position += struct.calcsize(layout)
        return struct.unpack_from(layout, self._through(self.position), start)

    def string(self) -> str:
        (length,), start = self.unpack("<Q"), self.position
        self.position += length
        return self._through(self.position)[start : self.position].decode(errors="surrogateescape")

    def value(self, key: str) -> Typed:
        start, (code,) = self.position, self.unpack("<I")
        is_array = code == GGUFValueType.ARRAY
        code, count = self.unpack("<IQ") if is_array else (code, 1)
        if code == GGUFValueType.ARRAY:
            raise self.damaged(f"{excerpt(key)} nests arrays, which llama.cpp cannot read")
        if code != GGUFValueType.STRING and code not in SCALAR_CODES:
            raise self.damaged(f"{excerpt(key)} has the unknown type {code}")
        # One limit for all arrays together, since an item takes far more memory than disk.
        self._items += self.plausible(count, 1, _MAX_ITEMS - self._items)
        if code != GGUFValueType.STRING:
            items = list(self.unpack(f"<{count}{SCALAR_CODES[code]}"))
        elif is_array:
            found = [each.counted_from(start) for each in self._runs(count)]
            return _Strings(self.data[start : self.position], found)
        else:
            items = [self.string()]
        encoded = self.data[start : self.position]
        return Typed(GGUFValueType(code), items if is_array else items[0], encoded)

    def tensor(self) -> TensorInfo:
        name = self.string()
        (rank,) = self.unpack("<I")
        if rank > _MAX_RANK:
            raise self.damaged(f"the tensor {excerpt(name)} has {rank} dimensions")
        *shape, code, offset = self.unpack(f"<{rank}QIQ")
        return TensorInfo(name, tuple(shape[::-1]), code, offset)

    def _runs(self, count: int) -> list[StringRun]:
        found = list(find_runs(self._through, self.position, self.plausible(count, 8, _MAX_ITEMS)))
        self.position = found[-1].end if found else self.position
        return found

    def _through(self, end: int) -> bytes:
        """The file's first bytes, at least to `end`. Reads grow, so requests are few."""
        if end > self.size:
            raise self.damaged(_CUT_SHORT)
        if end > MAX_HEADER:
            raise self.damaged(f"its header is over the limit of {human_size(MAX_HEADER)}")
        if end > (read := len(self.data)):
            self.data += self._file.read(read, max(end - read, min(7 * read, 1 << 23)))
            if end > len(self.data):
                raise self.damaged(_CUT_SHORT)
        return self.data
