"""Choose one model among the GGUFs of a repository on the Hub."""

import re
from collections.abc import Iterable

from ..report import NotFoundError, Reporter, some_of
from ..storage.files import HubFile
from ..storage.gguf.names import SHARD_SUFFIX, model_stem, shard_name
from ..storage.source import Source
from .names import HubName

DEFAULT_TYPES = (
    *("Q4_K_M", "Q8_0"),  # llama.cpp's choices for -hf
    *("Q4_K_XL", "Q4_K_S", "IQ4_XS", "Q4_0", "Q5_K_M", "Q6_K", "BF16", "F16"),
)
"""When a name gives no type, the first of these that the repository has is taken."""

_NOT_A_MODEL = re.compile(
    r"""mmproj
    | (^|/) imatrix [^/]* $
    | imatrix (?! .* [-./_] (I?Q|B?F) \d)  # but NAME-imatrix-Q4_K_M is a model
    | (^|/) mtp [-_./] | (?-i:mtp-)        # and so is NAME-MTP-Q4_K_M, as in llama.cpp
    | (^|[-_./]) (dflash|eagle3|dspark) [-_./]
    """,
    re.IGNORECASE | re.VERBOSE,
)
TYPE_AT_THE_END = re.compile(r"(?i)(?<![^-./])(UD-)?([IT]?Q|B?F|MXFP)\d\w*$")
_CHECKPOINT_WEIGHTS = re.compile(r".*\.safetensors(\.index\.json)?|(pytorch|adapter)_model.*")


def is_gguf_repository(repository: Source) -> bool:
    """True if it has a model's GGUF and no checkpoint. A config.json is common in both kinds."""
    has_weights = any(map(_CHECKPOINT_WEIGHTS.fullmatch, repository.files()))
    return not has_weights and bool(models_among(repository.all_files()))


def find_in_repository(repository: Source, name: HubName, reporter: Reporter) -> HubFile:
    """Return the file that is named in full, or else the first file of the model that is meant."""
    files, wanted = repository.all_files(), name.label or name.path.rstrip("/")
    if repository.has(wanted):
        if not wanted.endswith((".md", ".json")):
            return HubFile(repository, wanted)
        wanted = ""  # a link to the card or the config stands for the repository
    elif name.path and (inside := [file for file in files if file.startswith(f"{wanted}/")]):
        files, wanted = inside, ""
    elif name.path and name.names_gguf and model_stem(wanted) not in models_among(files):
        raise NotFoundError(f"{name.repo_id} has no file {wanted}.")
    first, *_ = choose_gguf(files, wanted, name.repo_id)
    if not wanted and (count := len(models_among(files))) > 1:
        reporter.notice(
            f"{name.repo_id} has {count} models. Using {model_stem(first)}. "
            f"For another, write {name.repo_id}:TYPE."
        )
    return HubFile(repository, first)


def require_all_shards(file: HubFile) -> list[str]:
    """Return the files of the model that `file` belongs to, in order."""
    if not (split := SHARD_SUFFIX.search(file.name)):
        return [file.file]
    shards = [shard_name(file.file, index, int(split[1])) for index in range(int(split[1]))]
    if (count := sum(map(file.repository.has, shards))) < len(shards):
        raise NotFoundError(f"The Hub has only {count} of the shards of {file}.")
    return shards or [file.file]


def choose_gguf(files: list[str], label: str, repo_id: str) -> list[str]:
    """Return the files of the model whose name ends in `label`. With none, take the default."""
    if not (models := models_among(files)):
        command = f"pull {repo_id}:{label}" if label else f"convert {repo_id}"
        remedy = f"If it is a checkpoint, run `glmtool {command}`."
        raise NotFoundError(f"{repo_id} has no GGUF of a model.", remedy)
    matches = (_ending_in(each, models) for each in ([label] if label else DEFAULT_TYPES))
    found = next(filter(None, matches), [] if label else list(models))
    if len(found) != 1:
        amount = "more than one" if found else "no"
        kind = f"that ends in {label}" if label else "that could be the default"
        names = some_of([stem.rpartition("/")[2] for stem in found or models], 30)
        raise NotFoundError(
            f"{repo_id} has {amount} GGUF {kind}. It has {names}.",
            f"Write the end of its name after a colon: {repo_id}:TYPE.",
        )
    whole = [file for file in models[found[0]] if not SHARD_SUFFIX.search(file)]
    return whole or models[found[0]]


def label_of(stem: str, files: Iterable[str]) -> str:
    """Return the ending that names this model among the files: its type, if that is enough."""
    stems, kind = list(models_among(files)), TYPE_AT_THE_END.search(stem)
    starts = [0, *(found.end() for found in re.finditer(r"[-./]", stem))]
    longest_first = [stem[at:] for at in starts if not kind or at <= kind.start()]
    return next((end for end in reversed(longest_first) if _ending_in(end, stems) == [stem]), stem)


def whole_files(files: list[str]) -> list[str]:
    """Of one model's files, return those that make it whole, or none if a shard is missing."""
    for file in sorted(files, key=len):
        count = int(split[1]) if (split := SHARD_SUFFIX.search(file)) else 0
        needed = [shard_name(file, index, count) for index in range(count)] or [file]
        if set(needed) <= set(files):
            return needed
    return []


def models_among(files: Iterable[str]) -> dict[str, list[str]]:
    """Group the GGUFs by model, leaving out projectors, matrices and draft models."""
    models: dict[str, list[str]] = {}
    for file in sorted(files):
        if is_model_file(file):
            models.setdefault(model_stem(file), []).append(file)
    return models


def is_model_file(file: str) -> bool:
    """True for a GGUF whose name is not a projector's, an imatrix's or a draft model's."""
    return file.lower().endswith(".gguf") and not _NOT_A_MODEL.search(file)


def _ending_in(label: str, stems: Iterable[str]) -> list[str]:
    ending = re.compile(rf"(^|[-./]|(?<!\d)_){re.escape(model_stem(label))}$", re.IGNORECASE)
    found = [stem for stem in stems if ending.search(stem)]
    # The shortest name wins, so Q4_K_M means model-Q4_K_M and not model-UD-Q4_K_M.
    return [stem for stem in found if len(stem) == min(map(len, found))]
