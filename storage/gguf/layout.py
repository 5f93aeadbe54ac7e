"""Account for every byte after a GGUF's header: each is a tensor's, or the padding after one."""

from collections.abc import Sequence
from typing import NamedTuple

from ..files import File
from .header import TensorInfo, aligned
from .types import is_known

_MAX_READ = 1 << 20


class Unclaimed(NamedTuple):
    """A run of bytes that belongs to no tensor, and is not the padding that the alignment needs."""

    start: int
    size: int
    is_blank: bool
    """True if it holds zeros, as extra padding does. Anything else may be displaced weights."""


def find_overlap(tensors: Sequence[TensorInfo]) -> tuple[str, str] | None:
    """The names of two tensors that share bytes."""
    end, last = 0, ""
    for info in sorted(tensors, key=lambda info: info.offset):
        if is_known(info.type) and info.size:
            if info.offset < end:
                return last, info.name
            end, last = info.offset + info.size, info.name
    return None


def find_unclaimed(
    file: File, tensors: Sequence[TensorInfo], header_end: int, alignment: int
) -> Unclaimed | None:
    """The longest such run. Writers may leave out the padding at the very end of a file."""
    data_start, file_size = aligned(header_end, alignment), file.size()
    runs: list[range] = []
    end: int | None = header_end
    for info in sorted(tensors, key=lambda info: info.offset):
        start = data_start + info.offset
        if end is not None and aligned(end, alignment) < start <= file_size:
            runs.append(range(end, start))
        # A tensor of an unknown type is taken to reach to whatever follows it.
        end = max(start + info.size, end or 0) if is_known(info.type) else None
    if end is not None and end < file_size != aligned(end, alignment):
        runs.append(range(end, file_size))
    if not runs:
        return None
    run = max(runs, key=len)
    return Unclaimed(run.start, len(run), not any(file.read(run.start, min(len(run), _MAX_READ))))
