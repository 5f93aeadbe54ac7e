"""Download a GGUF from the Hub into the library."""

from contextlib import suppress
from pathlib import Path

from ..model.model_file import open_as_stored
from ..model.projector import projector_in_repository, text_only_on_failure
from ..report import DiskError, GlmtoolError, Reporter
from ..storage.disk.room import require_room
from ..storage.files import HubFile
from ..storage.gguf.types import unknown_types
from ..storage.source import Source
from .adding import name_download
from .downloads import Downloaded
from .hub_gguf import require_all_shards
from .listing import LibraryModel, pin_present_names


def open_repository(
    repo_id: str, revision: str | None, reporter: Reporter, *, stream: bool = False
) -> Source:
    """Open a repository on the Hub, at the commit that `revision` names now."""
    from ..storage.hub.repository import HubRepository  # huggingface_hub is slow to import

    return HubRepository(repo_id, revision, reporter, stream=stream)


def download(
    file: HubFile, reporter: Reporter, *, mmproj: bool, is_pulled: bool
) -> LibraryModel | Path:
    """Fetch a GGUF with all of its shards, and name it. A file that is no model gets no name.

    With `is_pulled`, whatever is already here is checked, and is fetched again if it is damaged.
    """
    repository, shards = file.repository, require_all_shards(file)
    if not is_pulled and all(map(repository.remote, shards)):  # a pull has read the headers
        _require_known_types(file)
    # Only a pull is nothing without its name. Other verbs can use a cache that is read-only.
    tolerated = () if is_pulled else (DiskError, OSError)
    with suppress(*tolerated):
        pin_present_names()
    # The model comes last, so that no time passes between its arrival and its naming.
    if mmproj and (projector := projector_in_repository(file.file, repository.all_files())):
        with text_only_on_failure(reporter):
            _fetch(repository, [projector], checks=is_pulled)
    path = _fetch(repository, shards, checks=is_pulled)
    with suppress(*tolerated):
        return name_download(path, repository, reporter, is_pulled=is_pulled) or path
    return path


def download_projector(model: LibraryModel, reporter: Reporter) -> None:
    """Fetch the projector of a download that lacks it, from the download's own commit."""
    if isinstance(stored := model.stored, Downloaded) and not stored.projector:
        snapshot = stored.snapshot
        if projector := projector_in_repository(stored.path.name, snapshot.listing):
            with text_only_on_failure(reporter):
                repository = open_repository(snapshot.repo_id, stored.commit, reporter)
                _fetch(repository, [projector], checks=False)


def _require_known_types(file: HubFile) -> None:
    """Refuse a GGUF in another program's types from its headers, before it is downloaded."""
    try:
        tensors = open_as_stored(file).tensors.values()
    except GlmtoolError:  # it may be no GGUF, or on a mirror that cannot send a header alone
        return
    if error := unknown_types(file, [tensor.info.type for tensor in tensors]):
        raise error


def _fetch(repository: Source, files: list[str], *, checks: bool) -> Path:
    """Return the path of the first file."""
    needs = {p: size for file in files for p, size in repository.room_to_fetch(file).items()}
    require_room(f"Downloading {repository.describe(files[0])}", needs)
    for file in files:
        if checks:
            repository.renew_if_damaged(file)
        repository.path(file)
    return repository.path(files[0])
