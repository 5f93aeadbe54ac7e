"""The verb `pull`: put a model into the library, in the best type that fits if none is named."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Protocol

from ..engine.capacity import capacity, memory_needed
from ..report import LimitError, NotFoundError, OptionError, Reporter, human_size
from ..storage.source import Source
from .adding import keep_meaning
from .downloads import Downloaded
from .fetching import download, open_repository
from .hub_gguf import (
    find_in_repository,
    is_gguf_repository,
    is_model_file,
    label_of,
    models_among,
    whole_files,
)
from .listing import LibraryModel, find_model, library, matching
from .names import SHORT_HASH, HubName, parse_name
from .resolve import full_name, open_source

# Those that need no importance matrix. Above Q8_0 a file is slower, and its replies are no better.
_OUR_TYPES = ("Q8_0", "Q6_K", "Q5_K_M", "Q4_K_M", "Q3_K_M", "Q2_K")
_UNQUANTISED = ("F16", "F32", "FP16", "FP32")  # BF16 ends in one of these too
_FOUR_BITS_OVER_EIGHT = 0.5


class Converter(Protocol):
    """What `pull` needs for a checkpoint. Conversion is a layer above, so it is passed in."""

    def sizes(self, source: Source, types: Sequence[str]) -> dict[str, int]: ...

    def pull(self, source: Source, kind: str, *, mmproj: bool) -> LibraryModel: ...


def pull_model(
    name: str,
    converter: Converter,
    reporter: Reporter,
    *,
    mmproj: bool = True,
    context: int | None = None,
) -> LibraryModel:
    """Download or convert a model, or renew one that is listed. Its name then means it.

    If the name has no type, the one that is chosen leaves room for `context` tokens.
    """
    where, label = _origin_and_label(name := full_name(name, reporter))
    if isinstance(where, Path):
        source = open_source(where, None, reporter)
    else:
        source = open_repository(where.repo_id, where.revision, reporter, stream=True)
    is_file = isinstance(where, HubName) and bool(where.path)
    if isinstance(where, HubName) and (is_file or _has_gguf(source, label)):
        kind = label if label or is_file else _best_that_fits(_gguf_sizes(source), name, reporter)
        file = find_in_repository(source, where._replace(label=kind), reporter)
        if not is_model_file(file.file):
            raise OptionError(f"{file} is not a model's GGUF.", "Name the repository alone.")
        model = download(file, reporter, mmproj=mmproj, is_pulled=True)
        assert isinstance(model, LibraryModel)
    else:
        kind = label or _best_that_fits(converter.sizes(source, _OUR_TYPES), name, reporter)
        model = converter.pull(source, kind, mmproj=mmproj)
    keep_meaning(model, is_bare=not (label or is_file))
    return model


def _origin_and_label(name: str) -> tuple[Path | HubName, str]:
    """Split a name into its source and its type.

    A folder here wins, as in every verb. A name in the library stands for its source.
    """
    is_whole = "://" in name or Path(name).expanduser().exists()
    folder, _, label = (name, "", "") if is_whole else name.partition(":")
    if folder and (path := Path(folder).expanduser()).is_dir():
        return path, label
    if Path(folder).expanduser().is_file():
        raise OptionError(f"{folder} is a file, so it needs no pull.", "Give its path to any verb.")
    target = parse_name(name, None)
    if isinstance(target, HubName) and not target.revision:
        return target, target.label
    if len(listed := matching(name, library())) == 1 and (source := _source_of(listed[0])):
        return source, listed[0].name.label
    if isinstance(target, Path) and listed:
        find_model(name, listed)  # it names them, if there are several
    return (target, target.label) if isinstance(target, HubName) else (Path(folder), label)


def _source_of(model: LibraryModel) -> Path | HubName | None:
    origin, revision, label = model.name
    if model.checkpoint or "/" not in origin:
        return Path(model.checkpoint) if model.checkpoint else None
    if isinstance(stored := model.stored, Downloaded) and revision == stored.commit[:SHORT_HASH]:
        revision = stored.commit
    return HubName(origin, revision or None, "", label)


def _has_gguf(repository: Source, label: str) -> bool:
    """True if a GGUF can be downloaded. A checkpoint's repository may hold the one named."""
    own = {name.casefold() for name in _gguf_sizes(repository)}
    return is_gguf_repository(repository) or label.casefold() in own


def _gguf_sizes(repository: Source) -> dict[str, int]:
    files = repository.all_files()
    return {
        label_of(stem, files): sum(map(repository.size, whole))
        for stem, own in models_among(files).items()
        if (whole := whole_files(own))
    }


def _best_that_fits(sizes: Mapping[str, int], where: str, reporter: Reporter) -> str:
    """Choose the largest type that fits in memory.

    A GPU is so much faster that any type of about four bits or more is taken, if it fits one.
    """
    if not sizes:
        raise NotFoundError(f"{where} has no GGUF with all of its shards.")
    quantised = {kind: n for kind, n in sizes.items() if not kind.upper().endswith(_UNQUANTISED)}
    sizes, free = quantised or sizes, capacity()
    least_for_a_gpu = _FOUR_BITS_OVER_EIGHT * max(sizes.values())
    for memory, least, place in (
        (free.gpu, least_for_a_gpu, "GPU memory"),
        (free.gpu + free.main, 0, "memory"),
    ):
        if fitting := [k for k, n in sizes.items() if n >= least and memory_needed(n) <= memory]:
            best = max(fitting, key=sizes.__getitem__)
            reporter.notice(
                f"Taking {best}, of {human_size(sizes[best])}. It is the best "
                f"{'quantised ' * bool(quantised)}type that fits, with a context, in the "
                f"{human_size(memory)} of {place} that is free. For another, write {where}:TYPE."
            )
            return best
    smallest = min(sizes, key=sizes.__getitem__)
    raise LimitError(
        f"No type of {where} fits in the {human_size(free.gpu + free.main)} of memory that is "
        f"free. {smallest} needs about {human_size(memory_needed(sizes[smallest]))}.",
        f"To take it all the same, write {where}:{smallest}.",
    )
