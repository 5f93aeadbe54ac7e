"""Lay a model out in one file or in shards, with the keys that llama.cpp reads."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import NamedTuple

from gguf import GGUFValueType

from ...options.output import GivenShards, ShardOptions
from ...report import LimitError
from .header import ALIGNMENT, TensorInfo, Typed, Value, aligned, encode_header, entry_size
from .names import MAX_SHARDS, SPLIT_COUNT, SPLIT_NO, SPLIT_TENSORS


class TensorEntry(NamedTuple):
    """A tensor that has no offset yet."""

    name: str
    shape: tuple[int, ...]
    type: int
    size: int


@dataclass(frozen=True)
class FileLayout:
    """One file to be written: its encoded header, its tensors' offsets and its size."""

    header: bytes
    tensors: dict[str, TensorInfo]
    size: int

    def start(self, tensor: str) -> int:
        return len(self.header) + self.tensors[tensor].offset


def lay_out_files(
    metadata: Mapping[str, Value], tensors: Iterable[TensorEntry], shards: ShardOptions
) -> list[FileLayout]:
    """Divide the tensors among files. A model that fits in one gets no split keys."""
    entries = list(tensors)
    groups = list(_groups(metadata, entries, shards)) if shards.splits and entries else [entries]
    if len(groups) == 1:
        return [_file(metadata, entries)]
    if len(groups) > MAX_SHARDS:
        raise LimitError(f"That makes {len(groups):,} shards, and the limit is {MAX_SHARDS:,}.")
    return [
        _file({**({} if n else metadata), **_split_keys(n, len(groups), len(entries))}, group)
        for n, group in enumerate(groups)
    ]


def _groups(
    metadata: Mapping[str, Value], entries: list[TensorEntry], shards: ShardOptions
) -> Iterator[list[TensorEntry]]:
    if isinstance(shards, GivenShards):
        yield from (entries[a:b] for a, b in pairwise(accumulate(shards.counts, initial=0)))
        return
    keys = _split_keys(0, 0, 0)
    empty = len(encode_header(keys, [])) + ALIGNMENT
    group, size, is_first = [], len(encode_header({**metadata, **keys}, [])) + ALIGNMENT, True
    max_tensors, max_size = shards.split_max_tensors or None, shards.max_size or 2**64
    for entry in entries:
        more = aligned(entry.size) + entry_size(entry.name, entry.shape)
        is_full = len(group) == max_tensors or size + more > max_size
        if (is_full and (group or is_first)) or (is_first and shards.no_tensor_first_split):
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


def _file(metadata: Mapping[str, Value], entries: list[TensorEntry]) -> FileLayout:
    infos, offset = {}, 0
    for name, shape, kind, size in entries:
        infos[name] = TensorInfo(name, shape, kind, offset)
        offset += aligned(size)
    header = encode_header(metadata, list(infos.values()))
    return FileLayout(header, infos, len(header) + offset)
