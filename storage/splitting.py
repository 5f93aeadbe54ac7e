"""Lay a model out in one file or in shards, with the keys that llama.cpp reads."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import NamedTuple

from gguf import GGUFValueType

from ..report import GlmtoolError, excerpt
from .header import ALIGNMENT, TensorInfo, Typed, Value, aligned, encode_header, entry_size
from .shards import MAX_SHARDS, SPLIT_COUNT, SPLIT_NO, SPLIT_TENSORS

_SIZE = re.compile(r"(\d{1,18}(?:\.\d{1,9})?) ?(?:([kmgt])(i?))?b?", re.IGNORECASE | re.ASCII)


class Entry(NamedTuple):
    name: str
    shape: tuple[int, ...]
    type: int
    size: int


@dataclass(frozen=True)
class FileLayout:
    header: bytes
    tensors: dict[str, TensorInfo]
    size: int

    def start(self, tensor: str) -> int:
        return len(self.header) + self.tensors[tensor].offset


@dataclass(frozen=True)
class Splitting:
    max_size: int | None = None
    """Of a whole file, header included."""
    max_tensors: int | None = None
    empty_first: bool = False

    def __bool__(self) -> bool:
        return bool(self.max_size or self.max_tensors or self.empty_first)


UNSPLIT = Splitting()


def read_splitting(
    max_size: int | str | None, max_tensors: int | None, empty_first: bool
) -> Splitting:
    """As in llama.cpp, 0 is no limit, and 50G is 50,000,000,000 bytes."""
    if max_tensors is not None and max_tensors < 0:
        raise GlmtoolError(f"--split-max-tensors cannot be negative, and is {max_tensors}.")
    if max_size is None:
        return Splitting(None, max_tensors or None, empty_first)
    if not (found := _SIZE.fullmatch(str(max_size).strip())):
        raise GlmtoolError(
            f"--split-max-size takes a size such as 50G or 500M, and got {excerpt(max_size)}."
        )
    number, unit, is_binary = found.groups()
    scale = (1024 if is_binary else 1000) ** ("kmgt".index(unit.lower()) + 1) if unit else 1
    return Splitting(int(Decimal(number) * scale) or None, max_tensors or None, empty_first)


def lay_out_files(
    metadata: Mapping[str, Value], tensors: Iterable[Entry], splitting: Splitting
) -> list[FileLayout]:
    """A model that fits in one file is not a split one, and gets none of the keys."""
    entries = list(tensors)
    groups = list(_groups(metadata, entries, splitting)) if splitting and entries else [entries]
    if len(groups) == 1:
        return [_file(metadata, entries)]
    if len(groups) > MAX_SHARDS:
        raise GlmtoolError(f"That makes {len(groups):,} shards, and the limit is {MAX_SHARDS:,}.")
    return [
        _file({**({} if n else metadata), **_split_keys(n, len(groups), len(entries))}, group)
        for n, group in enumerate(groups)
    ]


def _groups(
    metadata: Mapping[str, Value], entries: list[Entry], splitting: Splitting
) -> Iterator[list[Entry]]:
    keys = _split_keys(0, 0, 0)
    empty = len(encode_header(keys, [])) + ALIGNMENT
    group, size, is_first = [], len(encode_header({**metadata, **keys}, [])) + ALIGNMENT, True
    for entry in entries:
        more = aligned(entry.size) + entry_size(entry.name, entry.shape)
        is_full = len(group) == splitting.max_tensors or size + more > (splitting.max_size or 2**64)
        if (is_full and (group or is_first)) or (is_first and splitting.empty_first):
            yield group
            group, size, is_first = [], empty, False
        group.append(entry)
        size += more
    yield group


def _split_keys(index: int, count: int, tensors: int) -> dict[str, Typed]:
    return {
        SPLIT_NO: Typed(GGUFValueType.UINT16, index),
        SPLIT_TENSORS: Typed(GGUFValueType.INT32, tensors),
        SPLIT_COUNT: Typed(GGUFValueType.UINT16, count),
    }


def _file(metadata: Mapping[str, Value], entries: list[Entry]) -> FileLayout:
    infos, offset = {}, 0
    for name, shape, kind, size in entries:
        infos[name] = TensorInfo(name, shape, kind, offset)
        offset += aligned(size)
    header = encode_header(metadata, list(infos.values()))
    return FileLayout(header, infos, len(header) + offset)
