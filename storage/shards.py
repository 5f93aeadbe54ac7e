"""A GGUF that may be split into shards, named as llama.cpp names them."""

import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from gguf import GGML_QUANT_SIZES, Keys

from ..report import GlmtoolError, some_of
from .files import File, LocalFile
from .header import TensorInfo, Typed
from .reader import DamagedError, Header, parse_header

SHARD_SUFFIX = re.compile(r"-\d{5}-of-(\d{5})(?=\.gguf$)", re.IGNORECASE)
SPLIT_NO, SPLIT_COUNT, SPLIT_TENSORS = SPLIT_KEYS = (
    Keys.Split.LLM_KV_SPLIT_NO,
    Keys.Split.LLM_KV_SPLIT_COUNT,
    Keys.Split.LLM_KV_SPLIT_TENSORS_COUNT,
)
LAYOUT_KEYS = (*SPLIT_KEYS, Keys.General.ALIGNMENT)
"""They describe the files, not the model."""
MAX_SHARDS = 65535
_PARALLEL_REQUESTS = 8


class Shard(NamedTuple):
    file: File
    header: Header

    @property
    def path(self) -> Path:
        assert isinstance(self.file, LocalFile)
        return self.file.path


class StoredTensor(NamedTuple):
    shard: Shard
    info: TensorInfo

    @property
    def start(self) -> int:
        return self.shard.header.data_start + self.info.offset

    @property
    def size(self) -> int:
        """For a type that we do not know, all that lies before the next tensor."""
        header, offset = self.shard.header, self.info.offset
        if self.info.type in GGML_QUANT_SIZES:
            return self.info.size
        later = (info.offset for info in header.tensors if info.offset > offset)
        return max(min(later, default=header.file_size - header.data_start) - offset, 0)


@dataclass(frozen=True)
class Gguf:
    """A model's files, as far as they are there."""

    shards: list[Shard]
    missing: list[File]
    mismatch: str | None = None
    """Why the shards do not make one model."""

    @property
    def header(self) -> Header:
        """The first shard's, which has the model's metadata."""
        return self.shards[0].header

    @property
    def paths(self) -> list[Path]:
        return [shard.path for shard in self.shards]

    @property
    def is_local(self) -> bool:
        return isinstance(self.shards[0].file, LocalFile)

    @property
    def has_metadata(self) -> bool:
        return not (self.gap and self.header.get(SPLIT_NO, int))

    @property
    def fingerprint(self) -> str:
        """A text that changes when the files do."""
        return repr([shard.header.stamp for shard in self.shards])

    @cached_property
    def tensors(self) -> dict[str, StoredTensor]:
        return {i.name: StoredTensor(s, i) for s in self.shards for i in s.header.tensors}

    @property
    def gap(self) -> str | None:
        """Why the list of tensors may be incomplete."""
        if self.missing:
            return f"it lacks {some_of([file.name for file in self.missing])}"
        return self.mismatch

    def require_whole(self) -> None:
        for file, header in self.shards:
            if header.shortfall:
                raise DamagedError(file, header.shortfall)
        if self.gap:
            raise GlmtoolError(f"{self.shards[0].file} is part of a split model, and {self.gap}.")
        if len(self.tensors) < sum(len(shard.header.tensors) for shard in self.shards):
            raise DamagedError(self.shards[0].file, "two of its tensors have the same name")


def model_metadata(header: Header) -> dict[str, Typed]:
    return {key: entry for key, entry in header.metadata.items() if key not in LAYOUT_KEYS}


def shard_name(name: str, index: int, count: int) -> str:
    """From the name of the whole file, or of any shard."""
    return f"{model_stem(name)}-{index + 1:05}-of-{count:05}.gguf"


def shard_paths(path: Path, count: int) -> list[Path]:
    if count == 1:
        return [path]
    return [path.with_name(shard_name(path.name, index, count)) for index in range(count)]


def model_stem(name: str) -> str:
    return re.sub(r"(?i)\.gguf$", "", SHARD_SUFFIX.sub("", name))


def read_gguf(path: Path) -> Gguf:
    """A whole model on this machine, from any of its shards."""
    model = open_gguf(LocalFile(path))
    model.require_whole()
    return model


def open_gguf(file: File) -> Gguf:
    """Every shard that is there, from any one."""
    named = Shard(file, parse_header(file))
    header = named.header
    count = header.get(SPLIT_COUNT, int) or 1
    suffix = SHARD_SUFFIX.search(file.name)
    # Some tools leave the keys behind when they join shards.
    is_joined = not suffix and header.get(SPLIT_TENSORS, int) == len(header.tensors)
    if count <= 1 or (is_joined and not _number(named)):
        return Gguf([named], [])
    if not suffix or int(suffix[1]) != count or count > MAX_SHARDS:
        cause = f"its name must end like -00001-of-{count:05}.gguf, for the others to be found"
        return Gguf([named], [], cause)
    files = [file.sibling(shard_name(file.name, index, count)) for index in range(count)]
    present = {index: each for index, each in enumerate(files) if each.exists()}
    with ThreadPoolExecutor(_PARALLEL_REQUESTS) as pool:
        found = pool.map(
            lambda f: named if f == file else Shard(f, parse_header(f)), present.values()
        )
        shards = dict(zip(present, found, strict=True))
    missing = [each for index, each in enumerate(files) if index not in present]
    return Gguf(list(shards.values()) or [named], missing, _mismatch(shards, count))


def _number(shard: Shard) -> int | None:
    return shard.header.get(SPLIT_NO, int)


def _mismatch(shards: dict[int, Shard], count: int) -> str | None:
    for index, shard in shards.items():
        if _number(shard) != index:
            return f"{shard.file.name} is not shard {index + 1} of it"
    if len(shards) < count:
        return None
    stated = shards[0].header.get(SPLIT_TENSORS, int)
    found = sum(len(shard.header.tensors) for shard in shards.values())
    if stated == found:
        return None
    return f"its shards, from different splits, have {found:,} tensors and should have {stated}"
