"""Find a checkpoint's weight files, and what each holds."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import PurePosixPath

from ...report import GlmtoolError, excerpt, some_of
from ...storage.source import Source
from .safetensors import Stored, read_safetensors

_SINGLE = "model.safetensors"
_INDEX = _SINGLE + ".index.json"
_PARALLEL_REQUESTS = 8


def find_tensors(source: Source) -> dict[str, Stored]:
    """As in transformers, the single file comes before an index, and other files are not read."""
    if source.has(_SINGLE):
        return read_safetensors(source, _SINGLE)
    if source.has(_INDEX):
        return _read_indexed(source, _INDEX)
    files = source.files()
    if strays := [file for file in files if file.endswith(".safetensors")]:
        cause = f"has {some_of(strays)}, but no {_SINGLE} and no {_INDEX} that lists them"
    elif any(file.startswith("pytorch_model") for file in files):
        cause = "has its weights as pytorch_model.bin, and only safetensors can be read"
    else:
        cause = f"has no weights: there is no {_SINGLE} or {_INDEX}"
    raise GlmtoolError(f"{source.location} {cause}.")


def _read_indexed(source: Source, index: str) -> dict[str, Stored]:
    where = source.describe(index)
    weight_map = source.read_json(index).get("weight_map")
    if not isinstance(weight_map, dict) or not all(type(f) is str for f in weight_map.values()):
        raise GlmtoolError(f"{where} has no weight_map from tensor names to files.")
    files = sorted(set(weight_map.values()))
    for file in files:
        if PurePosixPath(file).is_absolute() or ".." in PurePosixPath(file).parts:
            raise GlmtoolError(f"{where} points outside its folder, at {excerpt(file)}.")
    if missing := [file for file in files if not source.has(file)]:
        raise GlmtoolError(
            f"{source.location} lacks {some_of(missing)}, which {index} lists. "
            "Finish the download first."
        )
    with ThreadPoolExecutor(_PARALLEL_REQUESTS) as pool:
        headers = pool.map(lambda file: read_safetensors(source, file), files)
        shards = dict(zip(files, headers, strict=True))
    tensors = {name: stored for shard in shards.values() for name, stored in shard.items()}
    for name, file in weight_map.items():
        if name not in shards[file]:
            raise GlmtoolError(f"{where} puts {name} in {file}, which does not hold it.")
        tensors[name] = shards[file][name]  # where two shards hold it, the index decides
    return tensors
