"""Turn the name that a user gives for a model into files. Every verb starts here."""

from pathlib import Path

from ..report import NotFoundError, OptionError, Reporter
from ..storage.disk.output import require_room
from ..storage.files import File, HubFile, LocalFile
from ..storage.source import Folder, Source
from .hub_gguf import choose_gguf, require_all_shards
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
    if isinstance(target, HubName) and not target.label:
        if "/" in target.path:
            raise OptionError(f"{name} is not a link to the top of a model's repository.")
        return _open_repository(target, reporter, stream)
    if hub_only or isinstance(target, HubName) or not target.exists():
        raise NotFoundError(f"{name} does not exist, and is not a Hub id such as THUDM/glm-4-9b.")
    if not target.is_dir():
        raise OptionError(f"{name} is a file.", "Give the checkpoint's folder, or its Hub id.")
    return Folder(_snapshot(target, revision))


def find_gguf(name: str | Path, revision: str | None, reporter: Reporter) -> File:
    """Find a GGUF here or on the Hub, without downloading it."""
    target = parse_name(name, revision)
    if isinstance(target, Path):
        if revision is not None:
            raise OptionError(f"{name} is a file, and --revision applies to Hub ids only.")
        return LocalFile(target)
    if not (wanted := target.path or target.label):
        raise NotFoundError(f"There is no file {name}.", f"For the Hub, add a type: {name}:Q4_K_M.")
    repository = _open_repository(target, reporter)
    if not repository.has(wanted):
        wanted = choose_gguf(repository.all_files(), wanted, target.repo_id)[0]
    return HubFile(repository, wanted)


def fetch_gguf(name: str | Path, revision: str | None, reporter: Reporter) -> Path:
    """Return a GGUF's path here. One on the Hub is first downloaded, with all of its shards."""
    if isinstance(file := find_gguf(name, revision, reporter), LocalFile):
        return file.path
    repository, shards = file.repository, require_all_shards(file)
    needs = {p: size for shard in shards for p, size in repository.room_to_fetch(shard).items()}
    require_room(f"Downloading {name}", needs)
    first, *_ = map(repository.path, shards)
    return first


def names_gguf(name: str) -> bool:
    """Tell a GGUF from a checkpoint, for the verbs that take either."""
    if isinstance(target := parse_name(name, None), HubName):
        return bool(target.label)
    return target.is_file() or (target.suffix.lower() == ".gguf" and not target.is_dir())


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
