"""The verb `pull`: put a model into the library, in the best type that fits if none is named."""

from collections.abc import Mapping
from pathlib import Path

from ..engine.capacity import capacity, memory_needed
from ..library.choices import remember_choice
from ..library.hub_gguf import is_gguf_repository, label_of, models_among, whole_files
from ..library.listing import Listed, by_path
from ..library.names import HubName, parse_name
from ..library.resolve import open_gguf_or_source, open_source
from ..options.convert import ContentOptions, SourceOptions
from ..quant.mix import usual_mix
from ..report import LimitError, NotFoundError, OptionError, Quiet, Reporter, human_size
from ..storage.source import Source
from .cache import convert_into_cache
from .checkpoint.checkpoint import Checkpoint, open_checkpoint
from .from_checkpoint import read_checkpoint
from .plan import make_plan

# Those that need no importance matrix. Above Q8_0 a file is slower, and its replies are no better.
_OUR_TYPES = ("Q8_0", "Q6_K", "Q5_K_M", "Q4_K_M", "Q3_K_M", "Q2_K")
_UNQUANTISED = ("F16", "F32", "FP16", "FP32")  # BF16 ends in one of these too
_FOUR_BITS_OVER_EIGHT = 0.5


def pull_model(name: str, reporter: Reporter, *, mmproj: bool = True) -> Listed:
    target = parse_name(name, None)
    if isinstance(target, HubName) and target.path:
        return _download(name, None, reporter, mmproj)
    if isinstance(target, HubName):
        where, revision, label = target.repo_id, target.revision, target.label
    else:
        where, _, label = (name, "", "") if target.exists() else name.partition(":")
        revision = None
    if Path(where).expanduser().is_file():
        raise OptionError(f"{where} is a file, so it needs no pull.", "Give its path to any verb.")
    source = open_source(where, revision, reporter, stream=True)
    if source.is_remote and _has_gguf(source, label):
        chosen = label or _best_that_fits(_gguf_sizes(source), where, reporter)
        model = _download(f"{where}:{chosen}", revision, reporter, mmproj)
    else:
        checkpoint = open_checkpoint(SourceOptions(source=source.location), reporter, source)
        mix = usual_mix(label or _best_that_fits(_planned_sizes(checkpoint), where, reporter))
        (model,) = by_path([convert_into_cache(checkpoint, mix, reporter, mmproj=mmproj)])
    if source.is_remote and not (label or revision):
        remember_choice(where, model.name)
    return model


def _download(name: str, revision: str | None, reporter: Reporter, mmproj: bool) -> Listed:
    path = open_gguf_or_source(name, revision, reporter, mmproj=mmproj)
    if not isinstance(path, Path):
        raise NotFoundError(f"{name} is not a GGUF.", "Name the repository alone.")
    return by_path([path])[0]


def _has_gguf(repository: Source, label: str) -> bool:
    """A checkpoint's repository may also hold the very GGUF that is named."""
    own = {name.casefold() for name in _gguf_sizes(repository)}
    return is_gguf_repository(repository) or label.casefold() in own


def _gguf_sizes(repository: Source) -> dict[str, int]:
    files = repository.all_files()
    return {
        label_of(stem, files): sum(map(repository.size, whole))
        for stem, own in models_among(files).items()
        if (whole := whole_files(own))
    }


def _planned_sizes(checkpoint: Checkpoint) -> dict[str, int]:
    quiet = Quiet()  # the conversion says the same later
    content = read_checkpoint(checkpoint, ContentOptions(), quiet)
    plan = make_plan(content, list(map(usual_mix, _OUR_TYPES)), quiet)
    return {kind: layout.size for kind, layout in zip(_OUR_TYPES, plan.layouts, strict=True)}


def _best_that_fits(sizes: Mapping[str, int], where: str, reporter: Reporter) -> str:
    """A GPU is so much faster that any type of about four bits or more is taken, if it fits one."""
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
