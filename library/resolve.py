"""Turn the name that a user gives for a model into files. Every verb starts here.

A path that exists wins. Then the library answers, and the Hub is asked only for what it lacks.
A short name that is neither stands for its repository. A folder with no checkpoint hides none.
"""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from ..options.output import RewriteOptions
from ..report import DiskError, NotFoundError, OptionError, Reporter, nearest
from ..storage.files import File, HubFile, LocalFile
from ..storage.gguf.names import model_stem
from ..storage.source import Folder, Source
from .adding import keep_meaning
from .conversions import Converted, conversion_path, conversions_folder
from .downloads import Downloaded
from .fetching import download, download_projector, open_repository
from .hub_gguf import find_in_repository, is_gguf_repository, models_among
from .known import is_short_name, known_models, require_no_name_of_ollamas, spelled_out
from .listing import LibraryModel, find_model, find_waiting, library, matching, not_listed
from .names import MAIN, HubName, ModelName, parse_name

_Name = TypeVar("_Name", bound=str | Path)


def open_source(
    name: str | Path,
    revision: str | None,
    reporter: Reporter,
    *,
    hub_only: bool = False,
    stream: bool = False,
) -> Source:
    """Open a checkpoint's folder or repository. With `hub_only`, a folder is never opened."""
    target = parse_name(name, revision, hub_only=hub_only)
    if isinstance(target, HubName):
        if target.names_gguf:
            raise OptionError(f"{name} names a GGUF.", "Give a checkpoint's folder or Hub id.")
        if "/" in target.path:
            raise OptionError(f"{name} is not a link to the top of a model's repository.")
        repository = open_repository(target.repo_id, target.revision, reporter, stream=stream)
        if target.path and not repository.has(target.path):
            raise NotFoundError(f"{target.repo_id} has no file {target.path}.")
        return repository
    if hub_only or not target.exists():
        raise NotFoundError(f"{name} does not exist, and is not a Hub id such as THUDM/glm-4-9b.")
    if not target.is_dir():
        raise OptionError(f"{name} is a file.", "Give the checkpoint's folder, or its Hub id.")
    return Folder(_snapshot(target, revision))


def find_gguf(name: str | Path, revision: str | None, reporter: Reporter) -> File:
    """Find a GGUF here or on the Hub, without downloading it."""
    found = _find_gguf(name, revision, reporter)
    return LocalFile(found.path) if isinstance(found, LibraryModel) else found


def fetch_gguf(name: str | Path, reporter: Reporter, *, mmproj: bool = False) -> Path:
    """Return a GGUF's path here. One on the Hub is first downloaded, with all of its shards.

    With `mmproj`, so is its projector, if its repository has one.
    """
    return path_of(fetch_model(name, reporter, mmproj=mmproj))


def fetch_model(name: str | Path, reporter: Reporter, *, mmproj: bool) -> LibraryModel | Path:
    """Do as `fetch_gguf` does, but return the library's model if the name is one of its own."""
    return _fetched(_find_gguf(name, None, reporter), name, reporter, mmproj)


def fetch_to_rewrite(name: str | Path, destination: RewriteOptions, reporter: Reporter) -> File:
    """Find a GGUF whose metadata is to change. A dry run needs only its header from the Hub."""
    if destination.in_place:
        _require_users_path(name)
    if destination.dry_run:
        return find_gguf(name, None, reporter)
    return LocalFile(fetch_gguf(name, reporter))


def open_gguf_or_source(
    name: str | Path,
    revision: str | None,
    reporter: Reporter,
    *,
    mmproj: bool = False,
    stream: bool = False,
) -> Path | Source:
    """Open a model to make others from. A checkpoint's name means it, and not its conversion."""
    found = _find(name, revision, reporter, stream=stream, prefers_checkpoint=True)
    return found if isinstance(found, Source) else path_of(_fetched(found, name, reporter, mmproj))


def open_to_run(
    name: str | Path, revision: str | None, reporter: Reporter, *, mmproj: bool
) -> LibraryModel | Path | Source:
    """Open a model to run it. A checkpoint is returned if no type of it has been pulled."""
    found = _find(name, revision, reporter, stream=False, prefers_checkpoint=False)
    return found if isinstance(found, Source) else _fetched(found, name, reporter, mmproj)


def find_here(name: str, models: Sequence[LibraryModel]) -> LibraryModel | Path:
    """Return a model that needs no download and no conversion, or say how to get it."""
    where, _, label = name.rpartition(":")
    if isinstance(target := parse_name(name, None), HubName):
        wanted = ModelName.on_the_hub(target.repo_id, target.revision, target.label)
        if target.path:
            found = [m for m in models if _is_file_of(m, wanted, target.path)]
        else:
            found = matching(str(wanted), models)
    elif target.is_file() or (target.suffix.lower() == ".gguf" and not where):
        return target
    elif target.is_dir() and not is_short_name(name):
        found = sorted(_made_from(target, models), key=lambda m: not m.follows_checkpoint)[:1]
    else:
        found = matching(name, models) or _made_from(Path(where), models, label)[:1]
    if len(found) > 1:
        find_model(name, found)  # it names them
    if found:
        return found[0]
    is_folder = isinstance(target, Path) and (target.is_dir() or (where and Path(where).is_dir()))
    if isinstance(target, HubName) or is_folder or is_short_name(name):
        raise NotFoundError(f"{name} is not in the library.", f"Run `glmtool pull {name}`.")
    if target.is_absolute():
        raise NotFoundError(f"{name} does not exist.")
    require_no_name_of_ollamas(name)
    raise not_listed(name, (model.name for model in models))


def full_name(name: _Name, reporter: Reporter) -> _Name | str:
    """Return the repository that a short name stands for, and say which. Other names are kept."""
    if isinstance(name, str) and is_new_short_name(name) and (spelled := spelled_out(name)):
        reporter.notice(f"{name} stands for {spelled}.")
        return spelled
    return name


def is_new_short_name(name: str) -> bool:
    """True for a short name that is neither a model here nor a name in the library."""
    return is_short_name(name) and not matching(name, library())


def path_of(model: LibraryModel | Path) -> Path:
    """Return the file that llama.cpp is given for a model."""
    return model if isinstance(model, Path) else model.path


def _find_gguf(name: str | Path, revision: str | None, reporter: Reporter) -> LibraryModel | File:
    target = parse_name(name := full_name(name, reporter), revision)
    if model := _in_library(name, target, revision):
        return _announced(model, reporter)
    if isinstance(target, HubName):
        repository = open_repository(target.repo_id, target.revision, reporter)
        if _is_bare(target) and not models_among(repository.all_files()):
            find_model(target.repo_id, library())  # it names the conversions, if there are several
        return _in_repository(repository, target, reporter)
    if revision is not None:
        raise OptionError(f"{name} is not a Hub id, and --revision applies only to those.")
    return LocalFile(target)


def _find(
    name: str | Path,
    revision: str | None,
    reporter: Reporter,
    *,
    stream: bool,
    prefers_checkpoint: bool,
) -> LibraryModel | File | Source:
    """Find a GGUF or a checkpoint."""
    target = parse_name(name := full_name(name, reporter), revision)
    if model := _in_library(name, target, revision):
        is_conversion = isinstance(model.stored, Converted)
        yields = is_conversion and (prefers_checkpoint or model.follows_checkpoint)
        if not (yields and _is_bare(target)):
            return _announced(model, reporter)
    if isinstance(target, Path):
        if target.is_file() or (target.suffix.lower() == ".gguf" and not target.is_dir()):
            return _find_gguf(name, revision, reporter)
        if not target.exists():
            require_no_name_of_ollamas(str(name))
        names = () if target.exists() else [*(str(m.name) for m in library()), *known_models()]
        if hint := nearest(str(name), names, 0.3):
            raise NotFoundError(f"{name} does not exist, and is not in the library.", hint)
        return open_source(name, revision, reporter)
    repository = open_repository(target.repo_id, target.revision, reporter, stream=stream)
    is_whole = not target.path or (repository.has(target.path) and "/" not in target.path)
    if is_whole and not target.names_gguf and not is_gguf_repository(repository):
        return repository
    return _in_repository(repository, target, reporter)


def _in_library(
    name: str | Path, target: Path | HubName, revision: str | None
) -> LibraryModel | None:
    """Find the library's model of this name.

    The main branch, when it is spelled out, is whatever the Hub has there now.
    """
    if isinstance(target, HubName):
        if target.path or target.revision == MAIN:
            return None
        wanted = ModelName.on_the_hub(target.repo_id, target.revision, target.label)
        found = matching(str(wanted), library())
        return found[0] if len(found) == 1 else _pulled_from_folder(str(name))
    if not isinstance(name, str) or revision is not None:
        return None
    if target.exists() and not is_short_name(name):
        return None
    is_path = name.startswith((".", "/", "~")) or name.lower().endswith(".gguf")
    model = (None if is_path else find_model(name, library())) or _pulled_from_folder(name)
    if not (model or is_path) and (pin := find_waiting(name)):
        raise NotFoundError(
            f"{pin.name} is {pin.file}, which is not there.",
            f"Connect its disk, or free the name with `glmtool rm {pin.name}`.",
        )
    return model


def _pulled_from_folder(name: str) -> LibraryModel | None:
    """Read FOLDER:TYPE as `pull` does. A folder that exists is never taken for a Hub id."""
    where, _, label = name.rpartition(":")
    if not (where and "/" not in label and (folder := Path(where).expanduser()).is_dir()):
        return None
    if not (found := _made_from(folder, library(), label)):
        raise NotFoundError(f"{name} has not been pulled.", f"Run `glmtool pull {name}`.")
    return found[0]


def _made_from(
    folder: Path, models: Sequence[LibraryModel], label: str | None = None
) -> list[LibraryModel]:
    """Return the conversions of a checkpoint's folder, the one with the plainest name first."""
    own = conversion_path(Folder(_snapshot(folder, None)), "", "").parent
    found = (model for model in models if model.path.parent == own)
    typed = (m for m in found if label is None or m.name.label.casefold() == label.casefold())
    return sorted(typed, key=lambda model: len(model.name.revision))


def _is_file_of(model: LibraryModel, repository: ModelName, file: str) -> bool:
    is_same_file = isinstance(model.stored, Downloaded) and model.stored.stem == model_stem(file)
    return is_same_file and model.name.bare.key == repository.bare.key


def _in_repository(repository: Source, target: HubName, reporter: Reporter) -> LibraryModel | File:
    """Find a GGUF in the Hub's listing. The library may have it, under another spelling."""
    file = find_in_repository(repository, target, reporter)
    bare = ModelName.on_the_hub(target.repo_id, target.revision, "")
    for model in () if target.revision == MAIN else library():
        if _is_file_of(model, bare, file.file):
            return _announced(model, reporter)
    return file


def _announced(model: LibraryModel, reporter: Reporter) -> LibraryModel:
    if isinstance(stored := model.stored, Downloaded):
        reporter.notice(f"Using the library's {model.name}, from commit {stored.commit[:7]}.")
    elif stored.is_outdated():
        reporter.warning(model.renewal_advice)
    else:
        source = model.path if model.is_users_own else model.checkpoint
        origin = f", from {source}" if source else ""
        reporter.notice(f"Using the library's {model.name}{origin}.")
    return model


def _fetched(
    found: LibraryModel | File, typed: str | Path, reporter: Reporter, mmproj: bool
) -> LibraryModel | Path:
    if isinstance(found, LocalFile):
        return found.path
    target = parse_name(typed, None)
    if isinstance(found, HubFile):
        model = download(found, reporter, mmproj=mmproj, is_pulled=False)
    else:
        (model := found).require_sound()
        if mmproj and isinstance(target, HubName) and not model.is_chosen:
            download_projector(model, reporter)
    if isinstance(model, LibraryModel):
        is_bare = _is_bare(target) if isinstance(target, HubName) else ":" not in str(typed)
        with suppress(DiskError, OSError):  # a cache that is read-only can still be run
            keep_meaning(model, is_bare=is_bare)
    return model


def _is_bare(target: Path | HubName) -> bool:
    """True for a repository with no type or file."""
    return isinstance(target, HubName) and not (target.label or target.path)


def _require_users_path(name: str | Path) -> None:
    """Refuse a change in place, unless it names by its path a file that glmtool did not make."""
    target = parse_name(name, None)
    model = None if isinstance(target, HubName) else _in_library(name, target, None)
    if model and model.is_users_own:
        raise OptionError(
            f"{name} is {model.path}, in a folder of your own, which the library only reads.",
            "To change it in place, give that path. Or write a copy with -o.",
        )
    if (
        model
        or isinstance(target, HubName)
        or conversions_folder().resolve() in target.resolve().parents
    ):
        raise OptionError(
            f"{name} is a download or a conversion, so it cannot be changed in place.",
            "Write a copy with -o.",
        )


def _snapshot(folder: Path, revision: str | None) -> Path:
    """For a repository's folder in the Hub's cache, return its snapshot. Return others as given."""
    snapshots = folder / "snapshots"
    if not (folder.resolve().name.startswith("models--") and snapshots.is_dir()):
        if revision is not None:
            raise OptionError(f"{folder} is a folder, and --revision applies to Hub ids only.")
        return folder
    reference = folder / "refs" / (revision or "main")
    commit = reference.read_text().strip() if reference.is_file() else revision
    found = [path for path in snapshots.iterdir() if commit in (None, path.name)]
    if len(found) != 1:
        raise OptionError(f"Give one of the folders in {snapshots}.")
    return found[0]
