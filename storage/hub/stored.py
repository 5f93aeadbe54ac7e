"""The GGUFs in huggingface_hub's cache: find them, and remove them."""

import os
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import huggingface_hub as hub

from ...report import DiskError
from ..disk.lock import try_lock
from ..disk.ownership import is_gguf, require_no_link_above
from .snapshot import Listing, cached_listing, hub_cache


class CachedCommit(NamedTuple):
    """The GGUFs that have been downloaded from one commit of a repository."""

    repo_id: str
    folder: Path
    ggufs: list[str]
    revisions: list[str]
    """The branches and tags that last led to this commit."""

    @property
    def listing(self) -> Listing:
        """All files that the Hub has in this commit, if the cache knows."""
        return cached_listing(self.repo_id, self.folder.name) or {}


def snapshots() -> Iterator[CachedCommit]:
    """Yield each snapshot that has a GGUF. A link that leads nowhere counts too."""
    for folder in sorted(hub_cache().glob("models--*/snapshots/*/")):
        with suppress(FileNotFoundError):  # another program is removing it
            paths = (path for path in folder.rglob("*.[gG][gG][uU][fF]") if not path.is_dir())
            if ggufs := sorted(path.relative_to(folder).as_posix() for path in paths):
                refs = folder.parents[1] / "refs"
                revisions = [
                    ref.relative_to(refs).as_posix()
                    for ref in sorted(refs.rglob("*"))
                    if ref.is_file() and ref.read_bytes().strip() == os.fsencode(folder.name)
                ]
                yield CachedCommit(_repo_id(folder.parents[1]), folder, ggufs, revisions)


def unfinished_downloads() -> Iterator[tuple[str, Path]]:
    """Yield each blob that a kill left, with its repository: a part, or a GGUF with no entry."""
    for repository in sorted(hub_cache().glob("models--*/")):
        linked = set(map(blob_of, repository.glob("snapshots/*/**/*")))
        for blob in sorted(set(repository.glob("blobs/*")) - linked):
            if (blob.suffix == ".incomplete" or is_gguf(blob)) and not is_downloading(blob):
                yield _repo_id(repository), blob


def blob_of(entry: Path) -> Path | None:
    """Return the repository's blob that a snapshot's entry links to, if it links to one."""
    with suppress(OSError):
        blob = Path(os.path.normpath(entry.parent / entry.readlink()))
        return blob if blob.parent == _repository_of(entry) / "blobs" else None
    return None


def remove_downloads(entries: Collection[Path]) -> None:
    """Remove entries or blobs, and the blobs of those entries, unless another entry uses them.

    Of a link that leads anywhere else, only the link goes.
    """
    folders = {_repository_of(entry) / "snapshots" for entry in entries}
    others = (path for folder in folders for path in folder.glob("*/**/*") if path not in entries)
    named = {path for path in entries if path.parent == _repository_of(path) / "blobs"}
    blobs = {*filter(None, map(blob_of, entries)), *named} - set(map(blob_of, others))
    require_no_link_above([*entries, *blobs], hub_cache())
    nothing = frozenset()
    hub.DeleteCacheStrategy(
        expected_freed_size=0,
        files=frozenset(entries) - named,
        blobs=frozenset(blobs),
        refs=nothing,
        repos=nothing,
        snapshots=nothing,
        cache_dir=hub_cache(),
    ).execute()
    if left := next(filter(os.path.lexists, blobs), None):
        raise DiskError(f"Cannot remove {left}.", "Is the cache read-only?")


def lock_of(blob: Path) -> Path:
    """Return the file that is locked while a blob is downloaded, by any program."""
    return hub_cache() / ".locks" / blob.parents[1].name / f"{blob.name.partition('.')[0]}.lock"


def is_downloading(blob: Path) -> bool:
    """True if a process is downloading a blob now."""
    with suppress(OSError), lock_of(blob).open("rb") as file:
        return try_lock(file.fileno()) is False
    return False


def _repository_of(path: Path) -> Path:
    return hub_cache() / path.relative_to(hub_cache()).parts[0]


def _repo_id(repository: Path) -> str:
    return repository.name.removeprefix("models--").replace("--", "/", 1)
