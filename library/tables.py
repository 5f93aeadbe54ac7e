"""Relate the config file's tables to the models on this machine."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from ..report import GlmtoolError, NotFoundError, nearest
from .config.reading import ConfiguredModel, UserConfig, read_config
from .known import known_models, spelled_out
from .listing import LibraryModel, library, matching
from .names import MAIN, HubName, parse_name
from .resolve import find_here, path_of


def configured_model(name: str | Path | None, *, by_model: bool = True) -> ConfiguredModel | None:
    """Return the table that a name means, or for no name the default. A Path has none.

    With `by_model`, a model's own name or path means the first table for that model.
    """
    if isinstance(name, Path):
        return None
    config = read_config()
    if not name:
        return config.default
    return config.find(name) or (table_of_model(name, config) if by_model else None)


def table_of_model(name: str, config: UserConfig) -> ConfiguredModel | None:
    """Return the first table for the model that a name means, even before that is pulled.

    A name that means nothing, and is most like a table's, is an error.
    """
    if not config.models:
        return None
    listed = library(folders=config.values.get("models_dirs", ()))
    target = parse_name(name, None)
    is_hubs_newest = isinstance(target, HubName) and target.revision == MAIN
    file = None if is_hubs_newest else _file_of(name, listed)
    for table in config.models:
        if file == _file_of(table.model, listed) if file else _text(name) == _text(table.model):
            return table
    if isinstance(target, Path) and not (file or spelled_out(name) or matching(name, listed)):
        _require_no_slip(name, config, listed)
    return None


def hidden_names(
    tables: Sequence[ConfiguredModel], listed: Sequence[LibraryModel]
) -> Iterator[str]:
    """Yield a warning for each name of a table that the library has for another model."""
    for table in tables:
        for name in table.names:
            meant = matching(name, listed)
            file = meant and _file_of(table.model, listed)
            is_its_own = any(m.answers_to(name) and real_file(m) == file for m in listed)
            if meant and not is_its_own:
                yield (
                    f"The config file's name {name} hides the library's {meant[0].name}, and "
                    f"means {table.model}. If you want both, change that name in the config file."
                )


def real_file(model: LibraryModel | Path) -> str:
    """Return what all the names and links of one model have in common."""
    return os.path.realpath(path_of(model))


def _file_of(name: str, listed: Sequence[LibraryModel]) -> str | None:
    with suppress(GlmtoolError, OSError):
        return real_file(find_here(name, listed))
    return None


def _text(name: str) -> str:
    return (spelled_out(name) or name).casefold()


def _require_no_slip(name: str, config: UserConfig, listed: Sequence[LibraryModel]) -> None:
    if "/" in name or os.path.exists(name.partition(":")[0]):  # noqa: PTH110 - no errors
        return
    tables = [each for table in config.models for each in table.names]
    others = [*(str(model.name) for model in listed), *known_models()]
    if (hint := nearest(name, tables)) and hint == nearest(name, [*others, *tables]):
        raise NotFoundError(f"{name} is neither in the config file nor in the library.", hint)
