"""The file names and the keys that llama.cpp gives the shards of a split model."""

import re
from pathlib import Path

from gguf import Keys

SHARD_SUFFIX = re.compile(r"-\d{5}-of-(\d{5})(?=\.gguf$)", re.IGNORECASE)
SPLIT_NO, SPLIT_COUNT, SPLIT_TENSORS = SPLIT_KEYS = (
    Keys.Split.LLM_KV_SPLIT_NO,
    Keys.Split.LLM_KV_SPLIT_COUNT,
    Keys.Split.LLM_KV_SPLIT_TENSORS_COUNT,
)
LAYOUT_KEYS = (*SPLIT_KEYS, Keys.General.ALIGNMENT)
"""These keys describe the files, not the model."""
MAX_SHARDS = 65535


def shard_name(name: str, index: int, count: int) -> str:
    """The name of one shard, given the name of the whole file or of any shard."""
    return f"{model_stem(name)}-{index + 1:05}-of-{count:05}.gguf"


def shard_paths(path: Path, count: int) -> list[Path]:
    """Return the paths of a model's shards. A single file keeps its name."""
    if count == 1:
        return [path]
    return [path.with_name(shard_name(path.name, index, count)) for index in range(count)]


def model_stem(name: str) -> str:
    """Return a GGUF's name without its shard number and its extension."""
    return re.sub(r"(?i)\.gguf$", "", SHARD_SUFFIX.sub("", name))
