"""The models that a server offers, and the names by which a request chooses one."""

import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path

from ..library.conversions import conversions_folder
from ..library.listing import LibraryModel, find_model, library
from ..library.names import as_utf8
from ..library.record import record_path
from ..library.resolve import path_of
from ..report import NotFoundError, OptionError, excerpt, some_of
from ..storage.gguf.names import model_stem
from .errors import ApiError


@dataclass(frozen=True)
class OfferedModel:
    """A model that requests can name."""

    names: tuple[str, ...]
    """Its aliases, or else its own name."""
    source: LibraryModel | Path

    @property
    def name(self) -> str:
        return self.names[0]

    @property
    def path(self) -> Path:
        return path_of(self.source)


class Catalogue:
    """Some models, or else the whole library. A name in the library is followed as it changes."""

    def __init__(self, sources: Sequence[LibraryModel | Path], aliases: Sequence[str]) -> None:
        self._named = list({_key(each): each for each in map(_followed, sources)}.values())
        self._aliases: dict[object, list[str]] = {}
        self._record_stamp, self._refreshing = None, threading.Lock()
        self.models: list[OfferedModel] = []
        self.refresh()
        if not self.models:
            raise NotFoundError(
                "No model is named, and the library is empty.",
                "Run `glmtool serve MODEL`, or `glmtool pull NAME` first.",
            )
        if len(self._named) == 1:
            self._aliases[_key(self._named[0])] = [*aliases] or [self.models[0].path.stem]
        else:
            self._read_aliases(aliases)
        self.models = [self._offered(model.source) for model in self.models]
        names = [name.casefold() for model in self.models for name in model.names]
        if twice := next((name for name in names if names.count(name) > 1), None):
            raise OptionError(f"Two models are called {excerpt(twice)}.", "Give each an --alias.")

    def refresh(self) -> None:
        """Notice what has been pulled or removed. This reads the disk."""
        with self._refreshing:
            stamp = _record_stamp()
            follows = not self._named or any(isinstance(s, LibraryModel) for s in self._named)
            listed = {_key(model): model for model in (library() if follows else ())}
            named = (s if isinstance(s, Path) else listed.get(_key(s)) for s in self._named)
            sources = filter(None, named) if self._named else listed.values()
            self.models, self._record_stamp = list(map(self._offered, sources)), stamp

    def find(self, name: object) -> OfferedModel | None:
        """Return the model if the last look at the library still holds. This is quick."""
        if self._record_stamp != _record_stamp() or not (found := self._find(name)):
            return None
        return found if isinstance(found.source, Path) or found.path.exists() else None

    def require(self, name: object) -> OfferedModel:
        """Look at the library again, and return the model or raise the request's error."""
        self.refresh()
        if found := self._find(name):
            return found
        names = [name for model in self.models for name in model.names]
        offered = f"This server has {some_of(names, 50) or 'none'}."
        if not (name and isinstance(name, str)):
            raise ApiError(400, f"The request must name a model. {offered}", field="model")
        message = f"There is no model {excerpt(name)}. {offered}"
        raise ApiError(HTTPStatus.NOT_FOUND, message, code="model_not_found", field="model")

    def _find(self, name: object) -> OfferedModel | None:
        """Look a name up. Only a server that was given one model answers to any name."""
        models = self.models
        if len(self._named) == 1 or not (name and isinstance(name, str)):
            return models[0] if len(models) == 1 else None
        for key, aliases in self._aliases.items():  # an alias never comes to mean another model
            if name.casefold() in map(str.casefold, aliases):
                return next((model for model in models if _key(model.source) == key), None)
        return self._by_own_name(name)

    def _by_own_name(self, name: str) -> OfferedModel | None:
        stem, models = name.removesuffix(".gguf"), self.models
        files = [model for model in models if isinstance(model.source, Path)]
        found = [model for model in files if _own_name(model.source).casefold() == stem.casefold()]
        if len(found) > 1:
            raise OptionError(f"{excerpt(name)} could be {some_of([m.name for m in found])}.")
        if found:
            return found[0]
        listed = {m.source: m for m in models if isinstance(m.source, LibraryModel)}
        return listed[model] if (model := find_model(stem, listed)) else None

    def _offered(self, source: LibraryModel | Path) -> OfferedModel:
        names = self._aliases.get(_key(source), [_own_name(source)])
        return OfferedModel(tuple(dict.fromkeys(map(as_utf8, names))), source)

    def _read_aliases(self, aliases: Sequence[str]) -> None:
        in_turn = iter(self.models if self._named else ())
        for alias in aliases:
            name, is_pair, target = alias.partition("=")
            if is_pair:
                by_path = (model for model in self.models if model.path == Path(target))
                own_name = Path(target).name if target.endswith(".gguf") else target
                model = next(by_path, None) or self._by_own_name(as_utf8(own_name))
            else:
                model = next(in_turn, None)
            if not (name and model):
                raise OptionError(
                    f"--alias {excerpt(alias)} is for none of the models.",
                    f"Write NAME=MODEL, with one of {some_of([m.name for m in self.models], 20)}.",
                )
            self._aliases.setdefault(_key(model.source), []).append(name)


def _followed(source: LibraryModel | Path) -> LibraryModel | Path:
    """Swap a conversion's path for its name, which stays when it is converted again."""
    if isinstance(source, Path) and conversions_folder() in source.parents:
        return next((model for model in library() if model.path == source), source)
    return source


def _key(source: LibraryModel | Path) -> object:
    return source if isinstance(source, Path) else source.name.key


def _own_name(source: LibraryModel | Path) -> str:
    return as_utf8(model_stem(source.name)) if isinstance(source, Path) else str(source.name)


def _record_stamp() -> object:
    with suppress(OSError):
        status = record_path().stat()
        return status.st_ino, status.st_size, status.st_mtime_ns
    return None
