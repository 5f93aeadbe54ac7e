"""The verb `list`: the library's models and all else that takes disk space, as plain data."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ..report import GlmtoolError
from .config.reading import configured_folders, read_config
from .conversions import Converted
from .folders import missing_folders
from .leftovers import Leftover
from .listing import LibraryModel, heirs, library, shown_library, waiting_names
from .record import read_record
from .tables import hidden_names


@dataclass(frozen=True, kw_only=True)
class ListedModel:
    """A model in the library."""

    name: str
    size: int
    files: tuple[Path, ...]
    projector: Path | None
    is_converted: bool
    """True if it was converted from a checkpoint, and not downloaded."""
    is_users_own: bool
    """True for a file in a folder of yours that has joined the library."""
    state: Literal["ok", "outdated", "damaged"]


@dataclass(frozen=True, kw_only=True)
class ListedLeftover:
    """Files of glmtool's that take disk space and are no model, such as an unfinished download."""

    name: str
    size: int
    files: tuple[Path, ...]
    description: str


@dataclass(frozen=True)
class LibraryContents:
    """What the library holds. Each name in it can be removed."""

    models: tuple[ListedModel, ...]
    leftovers: tuple[ListedLeftover, ...]


def library_contents(leftovers: Iterable[Leftover]) -> LibraryContents:
    """Describe each model, and then each of the leftovers."""
    others = (
        ListedLeftover(name=o.name, size=o.size, files=o.files, description=o.description)
        for o in leftovers
    )
    models = shown_library(configured_folders())
    return LibraryContents(tuple(map(_listed, models)), tuple(others))


def library_warnings() -> Iterator[str]:
    """Yield each reason why a model or a name that the user expects is not there."""
    yield from missing_folders(folders := configured_folders())
    models = library()
    for pin in waiting_names(models, read_record(), folders):
        if others := heirs(pin, models):
            yield (
                f"{pin.name} is {pin.file}, which is not there. "
                f"`glmtool rm {pin.name}` frees the name for {others[0].path}."
            )
    with suppress(GlmtoolError):  # the verbs that use the tables report a mistake in them
        yield from hidden_names(read_config().models, models)


def _listed(model: LibraryModel) -> ListedModel:
    stored = model.stored
    return ListedModel(
        name=str(model.name),
        size=stored.size,
        files=tuple(stored.files),
        projector=stored.projector,
        is_converted=isinstance(stored, Converted),
        is_users_own=model.is_users_own,
        state="damaged" if stored.is_damaged() else "outdated" if stored.is_outdated() else "ok",
    )
