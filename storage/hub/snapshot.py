"""Find one commit of a repository in huggingface_hub's cache, without any request."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import huggingface_hub as hub
from huggingface_hub import constants, errors
from huggingface_hub.file_download import repo_folder_name


class RepositoryFile(NamedTuple):
    """What a repository's listing says of one file."""

    size: int
    blob_id: str
    """The hash of its content, which is the same in every commit that has that content."""


Listing = dict[str, RepositoryFile]


def hub_cache() -> Path:
    """Return the folder of huggingface_hub's cache."""
    return Path(constants.HF_HUB_CACHE).expanduser().resolve()


def cached_snapshot(repo_id: str, revision: str | None) -> Path | None:
    """Return the folder of the commit that `revision` last named, if the cache knows of it."""
    try:
        commit = hub.resolve_revision(repo_id, revision=revision, local_files_only=True).resolved
    except (errors.RevisionResolutionError, errors.HFValidationError):
        return None
    name = repo_folder_name(repo_id=repo_id, repo_type="model")
    folder = hub_cache() / name / "snapshots" / commit
    return folder if folder.is_dir() or cached_listing(repo_id, commit) else None


def cached_listing(repo_id: str, commit: str) -> Listing | None:
    """Return the cached list of a commit's files, or None if there is none."""
    try:
        tree = hub.get_cached_repo_tree(repo_id, revision=commit)
    except errors.CachedRepoTreeNotFoundError:
        return None
    return {entry.path: RepositoryFile(entry.size, entry.blob_id) for entry in tree}


def downloaded_files(snapshot: Path) -> Listing:
    """List a snapshot that another program downloaded without keeping its listing."""
    return {
        path.relative_to(snapshot).as_posix(): RepositoryFile(
            path.stat().st_size, path.readlink().name if path.is_symlink() else snapshot.name
        )
        for path in snapshot.rglob("*")
        if path.is_file()
    }


def link_unchanged_files(repo_id: str, snapshot: Path, listing: Listing) -> None:
    """Link the files that were downloaded for other commits into this one, where they are equal.

    huggingface_hub makes the same links, but only online and only when asked to download each.
    """
    for other in set(snapshot.parent.glob("*")) - {snapshot}:
        for file, _ in listing.items() & (cached_listing(repo_id, other.name) or {}).items():
            theirs, ours = other / file, snapshot / file
            # A file that is not a link may have been edited in place.
            if theirs.is_symlink() and theirs.is_file() and not ours.exists():
                with suppress(OSError):  # the cache may be read-only
                    ours.parent.mkdir(parents=True, exist_ok=True)
                    ours.symlink_to(theirs.readlink())
