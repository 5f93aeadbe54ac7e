"""Find a checkpoint's weight files, and what each holds."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import PurePosixPath

from ....report import InputError, NotFoundError, excerpt, some_of
from ....storage.source import Source
from .safetensors import read_safetensors
from .stored import CheckpointTensor
from .torch_file import read_torch_file

_INDEX = ".index.json"
# As in transformers, the first of these that exists is used, and the others are not read.
MODEL_FILES = tuple(
    name + suffix for name in ("model.safetensors", "pytorch_model.bin") for suffix in ("", _INDEX)
)
ADAPTER_FILES = ("adapter_model.safetensors", "adapter_model.bin")
_PARALLEL_REQUESTS = 8


def find_tensors(
    source: Source, names: tuple[str, ...] = MODEL_FILES
) -> dict[str, CheckpointTensor]:
    """List a source's tensors, from the first of these weight files or indexes that it has."""
    for file in filter(source.has, names):
        return _read_indexed(source, file) if file.endswith(_INDEX) else _read(source, file)
    strays = [file for file in source.files() if file.endswith(".safetensors")]
    found = f"has {some_of(strays)}, but" if strays else "has no weights:"
    raise NotFoundError(f"{source.location} {found} none of {', '.join(names)} is there.")


def _read(source: Source, file: str) -> dict[str, CheckpointTensor]:
    reader = read_safetensors if file.endswith(".safetensors") else read_torch_file
    return reader(source, file)


def _read_indexed(source: Source, index: str) -> dict[str, CheckpointTensor]:
    where = source.describe(index)
    weight_map = source.read_json(index).get("weight_map")
    if not isinstance(weight_map, dict) or not all(type(f) is str for f in weight_map.values()):
        raise InputError(f"{where} has no weight_map from tensor names to files.")
    files = sorted(set(weight_map.values()))
    for file in files:
        if PurePosixPath(file).is_absolute() or ".." in PurePosixPath(file).parts:
            raise InputError(f"{where} points outside its folder, at {excerpt(file)}.")
    if missing := [file for file in files if not source.has(file)]:
        raise NotFoundError(
            f"{source.location} lacks {some_of(missing)}, which {index} lists.",
            "Finish the download first.",
        )
    with ThreadPoolExecutor(_PARALLEL_REQUESTS) as pool:
        shards = dict(zip(files, pool.map(lambda file: _read(source, file), files), strict=True))
    tensors = {name: stored for shard in shards.values() for name, stored in shard.items()}
    for name, file in weight_map.items():
        if name not in shards[file]:
            raise InputError(f"{where} puts {name} in {file}, which does not hold it.")
        tensors[name] = shards[file][name]  # where two shards hold it, the index decides
    return tensors
