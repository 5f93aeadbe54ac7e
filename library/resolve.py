"""Turn the name that a user gives for a model into files. Every verb starts here."""

from pathlib import Path

from ..modelfile.projector import projector_in_repository, text_only_on_failure
from ..options.output import RewriteOptions
from ..report import NotFoundError, OptionError, Reporter, nearest
from ..storage.disk.room import require_room
from ..storage.files import File, LocalFile
from ..storage.source import Folder, Source
from .hub_gguf import find_in_repository, is_gguf_repository, require_all_shards
from .listing import conversions, find_listed, library
from .names import HubName, parse_name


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
        repository = _open_repository(target, reporter, stream)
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
    target = _listed_or_parsed(name, revision)
    if isinstance(target, HubName):
        return find_in_repository(_open_repository(target, reporter), target, reporter)
    if revision is not None:
        raise OptionError(f"{name} is a file, and --revision applies to Hub ids only.")
    return LocalFile(target)


def fetch_gguf(name: str | Path, reporter: Reporter, *, mmproj: bool = False) -> Path:
    """Return a GGUF's path here. One on the Hub is first downloaded, with all of its shards.

    With `mmproj`, so is its projector, if its repository has one.
    """
    return _downloaded(find_gguf(name, None, reporter), reporter, mmproj)


def fetch_to_rewrite(name: str | Path, destination: RewriteOptions, reporter: Reporter) -> File:
    """Find a GGUF whose metadata is to change. A dry run needs only its header from the Hub."""
    if destination.in_place and _listed_or_parsed(name, None) != Path(name).expanduser():
        raise OptionError(
            f"{name} is not a file on this machine, so it cannot be changed in place.",
            "For a GGUF on the Hub or in the library, write a copy with -o.",
        )
    file = find_gguf(name, None, reporter)
    return file if destination.dry_run else LocalFile(_downloaded(file, reporter))


def open_gguf_or_source(
    name: str | Path,
    revision: str | None,
    reporter: Reporter,
    *,
    mmproj: bool = False,
    stream: bool = False,
) -> Path | Source:
    """Return a GGUF's path as `fetch_gguf` does, or open the checkpoint if the name is of one."""
    target = _listed_or_parsed(name, revision)
    if isinstance(target, Path):
        if target.is_file() or (target.suffix.lower() == ".gguf" and not target.is_dir()):
            return _downloaded(find_gguf(name, revision, reporter), reporter)
        names = () if target.exists() else [model.name for model in library()]
        if hint := nearest(str(name), names, 0.3):
            raise NotFoundError(f"{name} does not exist, and is not in the library.", hint)
        return open_source(name, revision, reporter)
    repository = _open_repository(target, reporter, stream)
    is_whole = not target.path or (repository.has(target.path) and "/" not in target.path)
    if is_whole and not target.names_gguf and not is_gguf_repository(repository):
        return repository
    return _downloaded(find_in_repository(repository, target, reporter), reporter, mmproj)


def _listed_or_parsed(name: str | Path, revision: str | None) -> Path | HubName:
    """The library answers for what is neither a path here nor a GGUF that the Hub has."""
    target = parse_name(name, revision)
    if revision is not None or not isinstance(name, str) or name.lower().endswith(".gguf"):
        return target
    if isinstance(target, HubName):
        is_typed = target.label and not target.revision
        listed = is_typed and find_listed(f"{target.repo_id}:{target.label}", conversions())
    else:
        listed = not (target.exists() or name.startswith((".", "/"))) and find_listed(
            name, library()
        )
    return listed.path if listed else target


def _downloaded(file: File, reporter: Reporter, mmproj: bool = False) -> Path:
    if isinstance(file, LocalFile):
        return file.path
    repository = file.repository
    path = _first_of_fetched(repository, require_all_shards(file))
    if mmproj and (projector := projector_in_repository(file.file, repository.all_files())):
        with text_only_on_failure(reporter):
            _first_of_fetched(repository, [projector])
    return path


def _first_of_fetched(repository: Source, files: list[str]) -> Path:
    needs = {p: size for file in files for p, size in repository.room_to_fetch(file).items()}
    require_room(f"Downloading {repository.describe(files[0])}", needs)
    first, *_ = map(repository.path, files)
    return first


def _open_repository(name: HubName, reporter: Reporter, stream: bool = False) -> Source:
    from ..storage.hub.repository import HubRepository  # huggingface_hub is slow to import

    return HubRepository(name.repo_id, name.revision, reporter, stream=stream)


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
