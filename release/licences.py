"""Find the licence files that belong to a model.

They come from the checkpoint. For a GGUF they come from its repository in the Hub's cache, from the
release that it is in, or from a folder with the model's name.
"""

import re
from contextlib import suppress
from pathlib import Path

from ..audit.manifest_format import read_manifest
from ..audit.rules.folder import MANIFEST
from ..convert.read.from_gguf import untyped_stem
from ..report import GlmtoolError, Reporter, some_of
from ..storage.source import Folder, Source

_LICENCE = re.compile(
    r"((model[-_])?licen[cs]e|notice|copying)([-_]model)?(\.(md|txt))?", re.IGNORECASE
)


def is_licence(name: str) -> bool:
    """Tell whether a file's name is that of a licence or a notice."""
    return bool(_LICENCE.fullmatch(name))


def licences_in(source: Source) -> dict[str, bytes]:
    """Read the licence files of a folder or a repository."""
    return {name: source.read_bytes(name) for name in source.files() if is_licence(name)}


def snapshot_of(path: Path) -> Folder | None:
    """Return the repository in the Hub's cache that a file is in, if there is one."""
    return next((each for each in map(Folder, path.absolute().parents) if each.repo_id), None)


def licences_of_gguf(path: Path, reporter: Reporter) -> dict[str, bytes]:
    """Read a GGUF's licences: its repository's, its release's, or its own folder's."""
    if snapshot := snapshot_of(path):
        return licences_in(snapshot)
    folder, stem = Folder(path.parent), untyped_stem(path.name)
    if folder.name.lower().removesuffix("-gguf") == stem.lower():
        return licences_in(folder)
    beside, listed = list(filter(is_licence, folder.files())), []
    with suppress(GlmtoolError):
        manifest = read_manifest(path.with_name(MANIFEST))
        if path.name in (file.name for file in manifest.files):
            others = manifest.other_files
            listed = beside if others is None else [file.name for file in others]
    if unrelated := [name for name in beside if name not in listed]:
        reporter.notice(
            f"Leaving out {some_of(unrelated)}, since {folder.root} may hold other things than "
            f"this model. If it is the model's, put both in a folder named {stem}."
        )
    return {name: folder.read_bytes(name) for name in beside if name in listed}
