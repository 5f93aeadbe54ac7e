"""The GGUFs in folders of the user's own, such as LM Studio's. They are only ever read."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..model.model_file import open_as_stored
from ..model.projector import projector_in_repository
from ..report import GlmtoolError
from ..storage.files import LocalFile
from ..storage.gguf.names import model_stem
from .conversions import conversions_folder, short_hash
from .hub_gguf import TYPE_AT_THE_END, models_among, whole_files
from .names import SHORT_HASH, ModelName, as_utf8
from .stored import StoredModel, modified

_DEPTH = 4  # LM Studio has PUBLISHER/MODEL/FILE, and a large model one folder more


@dataclass(frozen=True, kw_only=True)
class InFolder(StoredModel):
    """One model in a folder that has joined the library."""

    @property
    def place(self) -> str:
        return str(self.path)

    @property
    def content(self) -> object:
        return os.path.realpath(self.path)

    def possible_names(self) -> list[ModelName]:
        origin = stem = as_utf8(model_stem(self.path.name))
        if (kind := TYPE_AT_THE_END.search(stem)) and kind.start() > 1:
            origin = stem[: kind.start() - 1]
        digest = short_hash(self.place)
        label = stem[len(origin) + 1 :]
        return [ModelName(origin, each, label) for each in ("", digest[:SHORT_HASH], digest)]

    def is_damaged(self) -> bool:
        """Hold it to its own header, since nothing else says what it should be."""
        try:
            open_as_stored(LocalFile(self.path)).require_whole()
        except GlmtoolError:
            return True
        return False


def in_folders(folders: Sequence[Path]) -> Iterator[InFolder]:
    """Yield each model that has all of its shards. The oldest has the best claim to a name."""
    found = (each for folder in folders for each in _models_under(folder.absolute(), _DEPTH))
    yield from sorted(found, key=lambda each: modified(each.path))


def missing_folders(folders: Sequence[Path]) -> Iterator[str]:
    """Yield a warning for each folder that is not there."""
    for folder in folders:
        if not os.path.isdir(folder):  # noqa: PTH112 - no errors
            yield f"{folder} is not a folder, so it adds no model."


def may_return(file: Path, folders: Sequence[Path]) -> bool:
    """True if a file that was not found in these folders may be on a disk that is away.

    Such a disk leaves no folder or an empty one, so a file whose neighbours remain was deleted.
    """
    if not any(folder.absolute() in file.parents for folder in folders):
        return False
    _, inner, names = next(os.walk(file.parent), ("", [], []))
    return not (inner or names)


def _models_under(folder: Path, depth: int) -> Iterator[InFolder]:
    _, inner, names = next(os.walk(folder), ("", [], []))
    names = [name for name in names if not name.startswith(".")]
    for files in filter(None, map(whole_files, models_among(names).values())):
        projector = projector_in_repository(files[0], names)
        yield InFolder(
            cache=folder,
            files=tuple(folder / file for file in files),
            projector=folder / projector if projector else None,
        )
    for name in sorted(inner) if depth else ():
        is_a_cache = name.startswith("models--") or folder / name == conversions_folder()
        if not (name.startswith(".") or is_a_cache):  # those are listed under their own names
            yield from _models_under(folder / name, depth - 1)
