"""A GGUF on the Hub, named as llama.cpp names it: owner/repo:Q4_K_M."""

import re
from pathlib import Path

from ..report import Reporter, some_of
from ..report.errors import NotFoundError, OptionError
from ..storage.disk.output import require_room
from ..storage.files import File, HubFile, LocalFile
from ..storage.gguf.names import SHARD_SUFFIX, model_stem
from .resolve import file_in_link

_NAME = re.compile(r"(\w[\w.-]*/\w[\w.-]*):([\w./-]+)", re.ASCII)
_NOT_A_MODEL = re.compile(r"mmproj|imatrix\.gguf$|(^|/)mtp-", re.IGNORECASE)


def names_hub_gguf(name: str) -> bool:
    return bool(_NAME.fullmatch(name))


def find_gguf(name: str | Path, revision: str | None, reporter: Reporter) -> File:
    """A file here or on the Hub. Nothing is downloaded."""
    text, path = str(name), Path(name).expanduser()
    is_here = path.exists() or not isinstance(name, str)
    linked = None if is_here else file_in_link(text)
    if is_here or not (linked or names_hub_gguf(text)):
        if not is_here and _NAME.fullmatch(f"{text}:type") and path.suffix.lower() != ".gguf":
            raise NotFoundError(
                f"There is no file {name}. For a GGUF on the Hub, add its type: {name}:Q4_K_M."
            )
        if revision is not None:
            raise OptionError(f"{name} is a file, and --revision applies to the Hub only.")
        return LocalFile(path)
    from ..storage.hub.repository import HubRepository

    repo_id, in_link, file = linked or (text.partition(":")[0], None, text.partition(":")[2])
    repository = HubRepository(repo_id, revision or in_link, reporter)
    if not repository.has(file):
        file = _choose(repository.all_files(), file, repo_id)[0]
    return HubFile(repository, file)


def fetch_hub_gguf(name: str, revision: str | None, reporter: Reporter) -> Path:
    """Download it with all of its shards, unless the cache has them. Returns the first."""
    from ..storage.hub.repository import HubRepository  # huggingface_hub is slow to import

    repo_id, _, label = name.partition(":")
    repository = HubRepository(repo_id, revision, reporter)
    shards = choose_gguf(repository.all_files(), label, repo_id)
    needs = (repository.room_to_fetch(file) for file in shards)
    require_room(f"Downloading {name}", {place: n for need in needs for place, n in need.items()})
    first, *_ = map(repository.path, shards)
    return first


def choose_gguf(files: list[str], label: str, repo_id: str) -> list[str]:
    shards = _choose(files, label, repo_id)
    if (split := SHARD_SUFFIX.search(shards[0])) and len(shards) != int(split[1]):
        raise NotFoundError(f"{repo_id} has only {len(shards)} of the shards of {shards[0]}.")
    return shards


def _choose(files: list[str], label: str, repo_id: str) -> list[str]:
    """`label` is the end of a file's name, such as its type, or all of it."""
    models: dict[str, list[str]] = {}
    for file in sorted(files):
        if file.lower().endswith(".gguf") and not _NOT_A_MODEL.search(file):
            models.setdefault(model_stem(file), []).append(file)
    if not models:
        raise NotFoundError(f"{repo_id} has no GGUF.", f"To convert it, leave out :{label}.")
    ending = re.compile(rf"(^|[-./]|(?<!\d)_){re.escape(model_stem(label))}$", re.IGNORECASE)
    found = [stem for stem in models if ending.search(stem)]
    # model-Q4_K_M is meant, and not model-UD-Q4_K_M beside it.
    found = [stem for stem in found if len(stem) == min(map(len, found))]
    if len(found) != 1:
        amount = "more than one" if found else "no"
        names = some_of([stem.rpartition("/")[2] for stem in found or models], 30)
        raise NotFoundError(f"{repo_id} has {amount} GGUF that ends in {label}. It has {names}.")
    whole = [file for file in models[found[0]] if not SHARD_SUFFIX.search(file)]
    return whole or models[found[0]]
