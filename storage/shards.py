"""A GGUF that may be split into shards, named as llama.cpp names them."""

import re
from pathlib import Path
from typing import NamedTuple

from gguf import Keys

from ..report import GlmtoolError
from .reader import Header, read_header

SHARD_SUFFIX = re.compile(r"-\d{5}-of-(\d{5})(?=\.gguf$)", re.IGNORECASE)
SPLIT_KEYS = (
    Keys.Split.LLM_KV_SPLIT_NO,
    Keys.Split.LLM_KV_SPLIT_COUNT,
    Keys.Split.LLM_KV_SPLIT_TENSORS_COUNT,
)


class Shard(NamedTuple):
    path: Path
    header: Header


def read_shards(path: Path) -> list[Shard]:
    """All of them in order, from any one. The first has the model's metadata."""
    header = read_header(path)
    count = header.get(Keys.Split.LLM_KV_SPLIT_COUNT, int) or 1
    if count == 1:
        return [Shard(path, header)]
    if not SHARD_SUFFIX.search(path.name):
        raise GlmtoolError(
            f"{path} is one of {count} shards, so its name must end like -00001-of-{count:05}.gguf."
        )
    shards = []
    for index in range(count):
        each = path.with_name(SHARD_SUFFIX.sub(f"-{index + 1:05}-of-{count:05}", path.name))
        shards.append(Shard(each, header if each == path else read_header(each)))
        if shards[-1].header.get(Keys.Split.LLM_KV_SPLIT_NO, int) != index:
            raise GlmtoolError(f"{each} is not shard {index + 1} of this model. Download it again.")
    stated = shards[0].header.get(Keys.Split.LLM_KV_SPLIT_TENSORS_COUNT, int)
    if stated != (found := sum(len(shard.header.tensors) for shard in shards)):
        raise GlmtoolError(
            f"The shards of {path} have {found:,} tensors, and should have {stated}. "
            "They may be from different splits."
        )
    return shards
