"""Find the shards of a split model from any one of them, and the tensors in each."""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from ..report import DamagedError, some_of
from ..storage.disk.input import LocalFile
from ..storage.files import File
from ..storage.gguf import names
from ..storage.gguf.header import TensorInfo, byte_size
from ..storage.gguf.reader import Header, parse_header
from ..storage.gguf.types import block_of, is_known, tensor_type, unknown_types
from ..storage.tensor import NUMPY_TYPES, LazyTensor

_PARALLEL_REQUESTS = 8


class Shard(NamedTuple):
    """One file of a model, with its header. A model that is not split has one shard."""

    file: File
    header: Header

    @property
    def local(self) -> LocalFile:
        assert isinstance(self.file, LocalFile)
        return self.file


class StoredTensor(NamedTuple):
    """Where one tensor's bytes lie in a GGUF."""

    shard: Shard
    info: TensorInfo

    @property
    def start(self) -> int:
        return self.shard.header.data_start + self.info.offset

    @property
    def size(self) -> int:
        """In bytes. A tensor of an unknown type is taken to reach to the next one."""
        header, offset = self.shard.header, self.info.offset
        if is_known(self.info.type):
            return self.info.size
        later = (info.offset for info in header.tensors if info.offset > offset)
        return max(min(later, default=header.file_size - header.data_start) - offset, 0)


def lazy_tensor(stored: StoredTensor) -> LazyTensor:
    """Return a GGUF's tensor as one whose rows are read on demand."""
    shard, info = stored
    origin = f"{info.name} in {shard.file}"
    if error := unknown_types(shard.file, [info.type]):
        raise error
    kind, shape = tensor_type(info.type), info.shape or (1,)
    if not all(shape) or shape[-1] % block_of(kind)[0]:
        raise DamagedError(
            f"{origin} is damaged: a {kind.name} tensor cannot have the shape {shape}."
        )
    row_size = byte_size(kind, shape[-1])

    def read(start: int, stop: int) -> np.ndarray:
        rows = np.empty((stop - start, row_size), np.uint8)
        shard.local.read_into(rows.data, stored.start + start * row_size)
        return rows.view(NUMPY_TYPES[kind.name]) if kind.name in NUMPY_TYPES else rows

    return LazyTensor(origin=origin, shape=shape, read=read, type=kind, precision=kind)


def find_shards(file: File) -> tuple[list[Shard], str | None]:
    """Returns the shards that exist, and why they do not make a whole model, if they do not."""
    named = Shard(file, parse_header(file))
    header = named.header
    count = header.get(names.SPLIT_COUNT, int) or 1
    suffix = names.SHARD_SUFFIX.search(file.name)
    # Some tools leave the keys behind when they join shards.
    is_joined = not suffix and header.get(names.SPLIT_TENSORS, int) == len(header.tensors)
    if count <= 1 or (is_joined and not header.get(names.SPLIT_NO, int)):
        return [named], None
    if not suffix or int(suffix[1]) != count or count > names.MAX_SHARDS:
        gap = f"its name must end like -00001-of-{count:05}.gguf, for the others to be found"
        return [named], gap
    files = [file.sibling(names.shard_name(file.name, index, count)) for index in range(count)]
    present = {index: each for index, each in enumerate(files) if each.exists()}
    with ThreadPoolExecutor(_PARALLEL_REQUESTS) as pool:
        found = pool.map(
            lambda f: named if f == file else Shard(f, parse_header(f)), present.values()
        )
        shards = list(found)
    if missing := [each.name for index, each in enumerate(files) if index not in present]:
        return shards or [named], f"it lacks {some_of(missing)}"
    return shards, _mismatch(shards)


def _mismatch(shards: list[Shard]) -> str | None:
    for index, shard in enumerate(shards):
        if shard.header.get(names.SPLIT_NO, int) != index:
            return f"{shard.file.name} is not shard {index + 1} of it"
    stated = shards[0].header.get(names.SPLIT_TENSORS, int)
    found = sum(len(shard.header.tensors) for shard in shards)
    if stated == found:
        return None
    return f"its shards, from different splits, have {found:,} tensors and should have {stated}"
