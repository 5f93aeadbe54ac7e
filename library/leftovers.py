"""Everything of ours that takes disk space and is not a model that can be run."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from ..storage.disk.cache import stored_files
from ..storage.disk.lock import final_name, is_being_written, locked_folder
from ..storage.disk.ownership import require_no_link_above
from ..storage.disk.places import cache_folder
from ..storage.disk.work import is_plain_file, remove_work_folder, work_folders
from .conversions import source_folders, unused_projectors
from .downloads import downloads
from .hub_gguf import is_model_file
from .names import as_utf8
from .stored import size_of


@dataclass(frozen=True)
class Leftover:
    """Files that `list` shows under one name, KIND:WHAT, and that `rm` removes together."""

    name: str
    description: str
    files: tuple[Path, ...]
    remove: Callable[[], str | None] = field(compare=False)
    """If only a name goes, it returns a sentence on why."""

    @property
    def size(self) -> int:
        return size_of(*{file.resolve() for file in self.files})


def leftovers() -> list[Leftover]:
    """Find the leftovers in glmtool's cache and in the Hub's."""
    found = (*_in_the_hubs_cache(), *_unfinished_conversions(), *_work(), *_prompt_caches())
    named = (replace(each, name=as_utf8(each.name)) for each in found if each.files)
    return sorted(named, key=lambda each: each.name)


def _in_the_hubs_cache() -> Iterator[Leftover]:
    from ..storage.hub import stored  # huggingface_hub is slow to import

    used = {file for each in downloads() for file in (*each.files, each.projector)}
    groups: dict[tuple[str, str], list[Path]] = defaultdict(list)
    for repo_id, path in stored.unfinished_downloads():
        groups[f"unfinished:{repo_id}", "a download that was not finished"].append(path)
    for repo_id, folder, ggufs, _ in stored.snapshots():
        for file in (file for file in ggufs if folder / file not in used):
            if is_model_file(file):
                key = f"unfinished:{repo_id}", "a download that was not finished"
            else:
                key = f"file:{repo_id}/{file}", "a projector, a draft model or an imatrix"
            groups[key].append(folder / file)
    for (name, description), files in groups.items():
        yield Leftover(name, description, tuple(files), partial(stored.remove_downloads, files))


def _unfinished_conversions() -> Iterator[Leftover]:
    for folder in source_folders():
        files = [*filter(_is_abandoned, folder.glob("*.partial")), *unused_projectors(folder)]
        name, remove = f"unfinished:{folder.name}", partial(_remove_locked, folder, files)
        yield Leftover(name, "a conversion that was not finished", tuple(files), remove)


def _work() -> Iterator[Leftover]:
    for folder in work_folders():
        name, remove = f"work:{folder.name}", partial(remove_work_folder, folder)
        files = filter(is_plain_file, folder.rglob("*"))
        yield Leftover(name, "the work of a search, of --gptq or of verify", tuple(files), remove)


def _prompt_caches() -> Iterator[Leftover]:
    for folder in cache_folder().glob("*/"):
        files = stored_files(folder)
        name, remove = f"cache:{folder.name}", partial(_remove, folder, files)
        yield Leftover(name, "the prompts that --cache-dir keeps", tuple(files), remove)


def _is_abandoned(path: Path) -> bool:
    """True for a partial file with no writer. An earlier glmtool named one NAME.gguf.partial."""
    is_ours = final_name(path.name) or re.fullmatch(
        r"(mmproj-)?v1-[\w-]+\.gguf\.partial", path.name
    )
    return bool(is_ours) and not path.is_symlink() and not is_being_written(path)


def _remove_locked(folder: Path, files: list[Path]) -> None:
    with locked_folder(folder):
        _remove(folder, files)


def _remove(folder: Path, files: list[Path]) -> None:
    require_no_link_above(files, cache_folder())
    for file in files:
        file.unlink(missing_ok=True)
    for each in sorted({folder, *(file.parent for file in files)}, reverse=True):
        with suppress(OSError):  # it holds other files
            each.rmdir()
