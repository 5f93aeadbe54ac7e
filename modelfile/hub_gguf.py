"""Choose one model among the GGUFs of a repository on the Hub."""

import re

from ..report import NotFoundError, some_of
from ..storage.files import HubFile
from ..storage.gguf.names import SHARD_SUFFIX, model_stem, shard_name

_NOT_A_MODEL = re.compile(r"mmproj|imatrix\.gguf$|(^|/)mtp-", re.IGNORECASE)


def require_all_shards(file: HubFile) -> list[str]:
    """Return the files of the model that `file` belongs to, in order."""
    if not (split := SHARD_SUFFIX.search(file.name)):
        return [file.file]
    shards = [shard_name(file.file, index, int(split[1])) for index in range(int(split[1]))]
    if (count := sum(map(file.repository.has, shards))) < len(shards):
        raise NotFoundError(f"The Hub has only {count} of the shards of {file}.")
    return shards


def choose_gguf(files: list[str], label: str, repo_id: str) -> list[str]:
    """Return the files of the model whose name ends in `label`, such as its type."""
    models: dict[str, list[str]] = {}
    for file in sorted(files):
        if file.lower().endswith(".gguf") and not _NOT_A_MODEL.search(file):
            models.setdefault(model_stem(file), []).append(file)
    if not models:
        raise NotFoundError(f"{repo_id} has no GGUF.", f"To convert it, leave out :{label}.")
    ending = re.compile(rf"(^|[-./]|(?<!\d)_){re.escape(model_stem(label))}$", re.IGNORECASE)
    found = [stem for stem in models if ending.search(stem)]
    # The shortest name wins, so Q4_K_M means model-Q4_K_M and not model-UD-Q4_K_M.
    found = [stem for stem in found if len(stem) == min(map(len, found))]
    if len(found) != 1:
        amount = "more than one" if found else "no"
        names = some_of([stem.rpartition("/")[2] for stem in found or models], 30)
        raise NotFoundError(f"{repo_id} has {amount} GGUF that ends in {label}. It has {names}.")
    whole = [file for file in models[found[0]] if not SHARD_SUFFIX.search(file)]
    return whole or models[found[0]]
