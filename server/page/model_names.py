"""Translate between a model's name on this server and the name that `glmtool chat` takes for it.

A saved conversation has the terminal's: a table of the config file, a library name or a path.
"""

from contextlib import suppress
from pathlib import Path, PurePath

from ...library.names import as_utf8
from ...report import GlmtoolError
from ...storage.gguf.names import model_stem
from ..catalogue import Catalogue, OfferedModel
from ..errors import ApiError


def terminal_name(model: OfferedModel) -> str:
    """Return the name that finds this model from any folder, with no server."""
    if model.table:
        return model.table.name
    source = model.source
    return as_utf8(str(source.absolute() if isinstance(source, Path) else source.name))


def offered_model(catalogue: Catalogue, name: str, path: str) -> OfferedModel | None:
    """Find a conversation's model by its name, its file, or that file's name. This reads the disk.

    The path is only compared with those of the offered models, and is never opened.
    """
    if found := _named(catalogue, name):
        return found
    for model in catalogue.models:
        if {name, path} & {str(model.path.absolute()), str(model.path.resolve())}:
            return model
    return _named(catalogue, model_stem(PurePath(path or name).name))


def _named(catalogue: Catalogue, name: str) -> OfferedModel | None:
    with suppress(ApiError, GlmtoolError):
        return catalogue.require(name, exact=True) if name else None
    return None
