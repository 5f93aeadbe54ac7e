"""What a name can be pulled as: the GGUFs of a repository, or the types of a checkpoint."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Protocol

from ..engine.profile import Profile, Profiler
from ..model.model_file import ModelFile, open_model
from ..model.projector import projector_in_repository
from ..report import (
    DamagedError,
    HubError,
    LlamaError,
    NotFoundError,
    OptionError,
    Reporter,
    UnsupportedError,
    nearest,
)
from ..storage.files import HubFile
from ..storage.gguf.names import model_stem
from ..storage.gguf.reader import NotGgufError
from ..storage.gguf.splitting import FileLayout
from ..storage.source import Source
from .choosing import Candidate
from .downloads import Downloaded
from .fetching import open_repository
from .hub_gguf import (
    find_in_repository,
    is_gguf_repository,
    is_model_file,
    label_of,
    models_among,
    require_all_shards,
    whole_files,
)
from .known import is_short_name, known_models, require_no_name_of_ollamas, spelled_out
from .listing import LibraryModel, find_model, library, matching
from .names import SHORT_HASH, HubName, parse_name
from .resolve import full_name, open_source

# Those that need no importance matrix.
_OUR_TYPES = ("Q8_0", "Q6_K", "Q5_K_M", "Q4_K_M", "Q3_K_M", "Q2_K")
_HEADERS_AT_ONCE = 4
_CANNOT_LOAD = (DamagedError, LlamaError, NotFoundError, NotGgufError, UnsupportedError)


class Converter(Protocol):
    """What is needed for a checkpoint. Conversion is a layer above, so it is passed in."""

    def layouts(self, source: Source, types: Sequence[str]) -> dict[str, list[FileLayout]]: ...

    def pull(self, source: Source, kind: str, *, mmproj: bool) -> LibraryModel: ...


@dataclass(frozen=True)
class ModelOffer:
    """The source that a name leads to, and the types that are left to choose among."""

    name: str
    """The source's name, to which a colon and a type can be added."""
    source: Source
    labels: Sequence[str]
    is_named: bool
    """True if the name says which type, which is then the only one."""
    files: dict[str, HubFile]
    """The first file of each type. A checkpoint has none."""
    converter: Converter

    def candidates(
        self, labels: Sequence[str], context: int | None, reporter: Reporter, *, mmproj: bool
    ) -> list[Candidate]:
        """Read the headers of these types, and ask llama.cpp what each takes."""
        profiler, found = Profiler(context), []
        each = (
            self._of_files(labels, profiler, mmproj)
            if self.files
            else self._of_checkpoint(labels, profiler)
        )
        with reporter.steps(f"Reading the headers of {self.name}", len(labels)) as step:
            for candidate in each:
                found.append(candidate)
                step(candidate.label)
        return sorted(found, key=lambda candidate: -candidate.size)

    def _of_files(
        self, labels: Sequence[str], profiler: Profiler, mmproj: bool
    ) -> Iterator[Candidate]:
        source = self.source
        with ThreadPoolExecutor(_HEADERS_AT_ONCE) as pool:
            # A few at a time, since each holds a vocabulary.
            for at in range(0, len(labels), _HEADERS_AT_ONCE):
                some = labels[at : at + _HEADERS_AT_ONCE]
                opening = [pool.submit(open_model, self.files[label]) for label in some]
                for label, model in zip(some, opening, strict=True):
                    file = self.files[label]
                    projector = mmproj and projector_in_repository(file.file, source.all_files())
                    reserved = source.size(projector) if projector else 0
                    size = sum(map(source.size, require_all_shards(file)))
                    profile = partial(_profile, file, model, profiler, reserved)
                    yield _tried(label, size, profile)

    def _of_checkpoint(self, labels: Sequence[str], profiler: Profiler) -> Iterator[Candidate]:
        for label, layouts in self.converter.layouts(self.source, labels).items():
            profile = partial(profiler.of_layouts, layouts, f"{self.name}:{label}")
            yield _tried(label, sum(layout.size for layout in layouts), profile)


def open_offer(name: str, converter: Converter, reporter: Reporter) -> ModelOffer:
    """Open the source of a name. Only a repository's listing is fetched."""
    where, label = _origin_and_label(_full_name(name, reporter))
    if isinstance(where, Path):
        source, stem = open_source(where, None, reporter), str(where)
    else:
        source = open_repository(where.repo_id, where.revision, reporter, stream=True)
        stem = where.repo_id + f"@{where.revision}" * bool(where.revision)
    is_file = isinstance(where, HubName) and bool(where.path)
    files = _first_files(source)
    has_label = label.casefold() in map(str.casefold, files)
    # A checkpoint's repository may hold the GGUF that is named.
    if isinstance(where, Path) or not (is_file or has_label or is_gguf_repository(source)):
        labels = [label] if label else _OUR_TYPES
        return ModelOffer(stem, source, labels, bool(label), {}, converter)
    if label or is_file:
        file = find_in_repository(source, where._replace(label=label), reporter)
        if not is_model_file(file.file):
            raise OptionError(f"{file} is not a model's GGUF.", "Name the repository alone.")
        files = {label_of(model_stem(file.file), source.all_files()): file}
    if not files:
        raise NotFoundError(f"{stem} has no GGUF with all of its shards.")
    return ModelOffer(stem, source, list(files), bool(label or is_file), files, converter)


def _profile(file: HubFile, model: Future[ModelFile], profiler: Profiler, reserved: int) -> Profile:
    """Profile a GGUF. If the copy here is damaged, the Hub's is judged, since `pull` renews it."""
    try:
        return profiler.of_model(model.result(), reserved)
    except _CANNOT_LOAD:
        damaged = []
        with suppress(HubError):  # then the copy is all that there is
            damaged = list(filter(file.repository.ignore_if_damaged, require_all_shards(file)))
        if not damaged:
            raise
    return profiler.of_model(open_model(file), reserved)


def _tried(label: str, size: int, profile: Callable[[], Profile]) -> Candidate:
    try:
        return Candidate(label, size, profile())
    except _CANNOT_LOAD as error:
        return Candidate(label, size, refusal=error)


def _first_files(repository: Source) -> dict[str, HubFile]:
    files = repository.all_files()
    return {
        label_of(stem, files): HubFile(repository, whole[0])
        for stem, own in models_among(files).items()
        if (whole := whole_files(own))
    }


def _full_name(name: str, reporter: Reporter) -> str:
    """A short name offers all types of its repository, even after one of them was pulled."""
    spelled, models = spelled_out(name), library()
    if spelled and (own := matching(spelled, models)) and own == matching(name, models):
        return spelled if is_short_name(name) else name
    if spelled and is_short_name(name) and any(m.is_users_own for m in matching(name, models)):
        return spelled  # a file of the user's has no source to pull from
    return full_name(name, reporter)


def _origin_and_label(name: str) -> tuple[Path | HubName, str]:
    """Split a name into its source and its type.

    A folder here wins, as in every verb. A name in the library stands for its source.
    """
    is_whole = "://" in name or Path(name).expanduser().exists()
    folder, _, label = (name, "", "") if is_whole else name.partition(":")
    if folder and (path := Path(folder).expanduser()).is_dir() and not is_short_name(name):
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
    if listed and listed[0].is_users_own:
        raise OptionError(
            f"{name} is {listed[0].path}, in a folder of your own, so it needs no pull."
        )
    if isinstance(target, Path):
        require_no_name_of_ollamas(name)
    if isinstance(target, Path) and (hint := nearest(folder, known_models())):
        raise NotFoundError(f"{folder} does not exist, and is not a short name.", hint)
    return (target, target.label) if isinstance(target, HubName) else (Path(folder), label)


def _source_of(model: LibraryModel) -> Path | HubName | None:
    origin, revision, label = model.name
    if model.checkpoint or "/" not in origin:
        return Path(model.checkpoint) if model.checkpoint else None
    if isinstance(stored := model.stored, Downloaded) and revision == stored.commit[:SHORT_HASH]:
        revision = stored.commit
    return HubName(origin, revision or None, "", label)
