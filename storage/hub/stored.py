"""The GGUFs in huggingface_hub's cache: find them, and remove them."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import huggingface_hub as hub
from huggingface_hub import constants

from ...report import DiskError
from .snapshot import cached_listing, cached_snapshot


class Downloads(NamedTuple):
    """What has been downloaded from one repository."""

    repo_id: str
    paths: dict[str, Path]
    """Each GGUF's copy in the main branch, or else its newest one."""
    all_files: list[str]
    """Also those that only the Hub has, as far as the cache knows."""


def downloaded_ggufs() -> Iterator[Downloads]:
    for folder in sorted(_cache().glob("models--*")):
        repo_id, paths = folder.name.removeprefix("models--").replace("--", "/", 1), {}
        copies = [
            path for path in folder.glob("snapshots/*/**/*.[gG][gG][uU][fF]") if path.is_file()
        ]
        main = cached_snapshot(repo_id, None) if copies else None
        for path in sorted(copies, key=lambda p: (main in p.parents, p.lstat().st_mtime)):
            paths[_place(path)[1]] = path
        listing = main and cached_listing(repo_id, main.name)
        yield Downloads(repo_id, paths, sorted({*paths, *(listing or ())}))


def remove_downloads(paths: Iterable[Path]) -> None:
    """Remove each file from every revision. Bytes that another file shares stay."""
    wanted, cache = set(map(_place, paths)), hub.scan_cache_dir(_cache())
    revisions = (revision for repo in cache.repos for revision in repo.revisions)
    files = [f for revision in revisions for f in revision.files if _place(f.file_path) in wanted]
    if {_place(file.file_path) for file in files} != wanted:
        faults = " ".join(map(str, cache.warnings))
        raise DiskError(f"The Hub's cache is damaged, so nothing was removed. {faults}")
    cache.delete_files(*files).execute()
    if left := [file.file_path for file in files if file.file_path.exists()]:
        raise DiskError(f"Cannot remove {left[0]}.", "Is the cache read-only?")


def _place(path: Path) -> tuple[str, str]:
    """The folder of a file's repository, and the file's name in it."""
    repository, _snapshots, _commit, *inside = path.relative_to(_cache()).parts
    return repository, "/".join(inside)


def _cache() -> Path:
    return Path(constants.HF_HUB_CACHE).expanduser().resolve()
