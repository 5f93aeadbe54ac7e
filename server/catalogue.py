"""The models that a server offers, and the names by which a request chooses one."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from http import HTTPStatus
from pathlib import Path

from ..library.config.reading import ConfiguredModel
from ..library.conversions import conversions_folder
from ..library.listing import LibraryModel, find_model, library
from ..library.names import as_utf8
from ..library.record import record_path
from ..library.resolve import find_here, path_of
from ..options.running import ModelSettings
from ..report import GlmtoolError, OptionError, excerpt, some_of
from ..storage.gguf.names import model_stem
from .configuration import Configuration, Settings, file_stamp
from .errors import ApiError

ModelSource = LibraryModel | Path | ConfiguredModel
"""How a server is told to offer a model."""


@dataclass(frozen=True, kw_only=True)
class OfferedModel:
    """A model that requests can name."""

    names: tuple[str, ...]
    """Its aliases, or else its own name."""
    source: LibraryModel | Path
    settings: ModelSettings
    table: ConfiguredModel | None = None
    lack: str | None = None
    """Why the model that its table names is not on this machine."""

    @property
    def name(self) -> str:
        return self.names[0]

    @property
    def path(self) -> Path:
        return path_of(self.source)

    @property
    def is_default(self) -> bool:
        return bool(self.table and self.table.is_default)

    @property
    def preloads(self) -> bool:
        return bool(self.table and self.table.preloads and not self.lack)

    @cached_property
    def load_key(self) -> str:
        """All that a load depends on. Models that share it are in memory once."""
        settings, serving = self.settings, self.settings.serving
        return repr(
            (self.path, settings.options, settings.devices, serving.parallel, serving.pooling)
        )


class Catalogue:
    """Some models, or else the config file's and the library's. It follows their changes."""

    def __init__(self, sources: Sequence[ModelSource], configuration: Configuration) -> None:
        self._named = list({_key(each): each for each in map(_followed, sources)}.values())
        self._configuration = configuration
        self._aliases: dict[object, list[str]] = {}
        self._stamp, self._refreshing = None, threading.Lock()
        self.models: list[OfferedModel] = []
        self.refresh()
        aliases = configuration.settings.server.alias or ()
        if self.is_for_one and self.models:
            (only,) = self.models
            self._aliases[_identity(only)] = [*aliases] or [only.path.stem] * (not only.table)
        else:
            self._read_aliases(aliases)
        self.models = list(map(self._with_aliases, self.models))
        names = [name.casefold() for model in self.models for name in model.names]
        if twice := next((name for name in names if names.count(name) > 1), None):
            raise OptionError(f"Two models are called {excerpt(twice)}.", "Give each an --alias.")

    @property
    def is_for_one(self) -> bool:
        """True if the server was given one model, which then answers to any name."""
        return len(self._named) == 1

    def refresh(self) -> None:
        """Notice what has been pulled, removed or configured. This reads the disk."""
        with self._refreshing:
            stamp = self._look()
            self.models = list(map(self._with_aliases, self._offered(stamp[0])))
            self._stamp = stamp

    def find(self, name: object) -> OfferedModel | None:
        """Return the model if the last look at the library still holds. This is quick."""
        if self._stamp != self._look() or not (found := self._find(name)) or found.lack:
            return None
        return found if isinstance(found.source, Path) or found.path.exists() else None

    def require(self, name: object, *, exact: bool) -> OfferedModel:
        """Look at the library again, and return the model or raise the request's error.

        With `exact`, no model stands in for a name that is unknown.
        """
        self.refresh()
        is_named = bool(name) and isinstance(name, str)
        found = self._by_name(str(name)) if exact and is_named else self._find(name)
        if not (found or (exact and is_named)):
            found = next((model for model in self.models if model.is_default), None)
        if found:
            return found
        if not (self.models or self._named):
            message = "The library is empty. Run `glmtool pull NAME`, or `glmtool fit` to choose."
            raise ApiError(HTTPStatus.NOT_FOUND, message, code="no_models", field="model")
        names = [name for model in self.models for name in model.names]
        offered = f"This server has {some_of(names, 50) or 'none'}."
        if not is_named:
            raise ApiError(400, f"The request must name a model. {offered}", field="model")
        raise not_found(f"There is no model {excerpt(name)}. {offered}")

    def _look(self) -> tuple[Settings, object]:
        return self._configuration.settings, file_stamp(record_path())

    def _offered(self, settings: Settings) -> list[OfferedModel]:
        follows = not self._named or any(not isinstance(each, Path) for each in self._named)
        listed = library(folders=settings.server.models_dirs) if follows else []
        tables = [_configured(table, own, listed) for table, own in settings.tables if follows]
        files = [*listed, *(each for each in self._named if isinstance(each, Path))]
        plain = [
            OfferedModel(names=(_own_name(each),), source=each, settings=settings.usual)
            for each in files
        ]
        if self._named:
            by_key = {_identity(model): model for model in (*tables, *plain)}
            return [by_key[key] for key in map(_key, self._named) if key in by_key]
        # A table takes the place of its model, which would otherwise be in memory twice.
        taken = {each for m in tables for each in (m.path, *map(str.casefold, m.names))}
        return [*tables, *(m for m in plain if not {m.path, m.name.casefold()} & taken)]

    def _find(self, name: object) -> OfferedModel | None:
        if self.is_for_one or not (name and isinstance(name, str)):
            return self.models[0] if len(self.models) == 1 else None
        return self._by_name(name)

    def _by_name(self, name: str) -> OfferedModel | None:
        """Look a name up, and then the same without what Ollama's clients add to one."""
        models = self.models
        for text in dict.fromkeys([name, name.removesuffix(":latest").removeprefix("hf.co/")]):
            folded = text.casefold()
            for key, aliases in self._aliases.items():  # an alias never comes to mean another
                if folded in map(str.casefold, aliases):
                    return next((model for model in models if _identity(model) == key), None)
            tables = (m for m in models if m.table and folded in map(str.casefold, m.table.names))
            if found := next(tables, None) or self._by_own_name(text):
                return found
        return None

    def _by_own_name(self, name: str) -> OfferedModel | None:
        """Of several tables for one model, the first answers to that model's name."""
        stem = name.removesuffix(".gguf")
        models = {model.source: model for model in reversed(self.models) if not model.lack}
        files = [model for source, model in models.items() if isinstance(source, Path)]
        found = [model for model in files if _own_name(model.source).casefold() == stem.casefold()]
        if len(found) > 1:
            raise OptionError(f"{excerpt(name)} could be {some_of([m.name for m in found])}.")
        if found:
            return found[0]
        listed = (source for source in reversed(models) if isinstance(source, LibraryModel))
        return models[model] if (model := find_model(stem, listed)) else None

    def _with_aliases(self, model: OfferedModel) -> OfferedModel:
        aliases = self._aliases.get(_identity(model), [])
        names = [*aliases, *model.table.names] if model.table else aliases or model.names
        return replace(model, names=tuple({n.casefold(): as_utf8(n) for n in names}.values()))

    def _read_aliases(self, aliases: Sequence[str]) -> None:
        in_turn: Iterator[OfferedModel] = iter(self.models if self._named else ())
        for alias in aliases:
            name, is_pair, target = alias.partition("=")
            if is_pair:
                by_path = (model for model in self.models if model.path == Path(target))
                own_name = Path(target).name if target.endswith(".gguf") else target
                model = next(by_path, None) or self._by_name(as_utf8(own_name))
            else:
                model = next(in_turn, None)
            if not (name and model):
                raise OptionError(
                    f"--alias {excerpt(alias)} is for none of the models.",
                    f"Write NAME=MODEL, with one of {some_of([m.name for m in self.models], 20)}.",
                )
            self._aliases.setdefault(_identity(model), []).append(name)


def not_found(message: str) -> ApiError:
    """Return the 404 for a model that is not there."""
    return ApiError(HTTPStatus.NOT_FOUND, message, code="model_not_found", field="model")


def _configured(
    table: ConfiguredModel, settings: ModelSettings, listed: Sequence[LibraryModel]
) -> OfferedModel:
    """Find a table's files. The server downloads and converts nothing for it."""
    if isinstance(draft := settings.options.draft_model, str):
        with suppress(GlmtoolError, OSError):  # the load then looks further
            options = replace(settings.options, draft_model=path_of(find_here(draft, listed)))
            settings = replace(settings, options=options)
    try:
        source, lack = find_here(table.model, listed), None
    except (GlmtoolError, OSError) as error:
        source, lack = Path(table.model), str(error)
    return OfferedModel(names=table.names, source=source, settings=settings, table=table, lack=lack)


def _followed(source: ModelSource) -> ModelSource:
    """Swap a conversion's path for its name, which stays when it is converted again."""
    if isinstance(source, Path) and conversions_folder() in source.parents:
        return next((model for model in library(folders=()) if model.path == source), source)
    return source


def _key(source: ModelSource) -> object:
    if isinstance(source, ConfiguredModel):
        return ConfiguredModel, source.name.casefold()
    return source if isinstance(source, Path) else source.name.key


def _identity(model: OfferedModel) -> object:
    return _key(model.table or model.source)


def _own_name(source: LibraryModel | Path) -> str:
    return as_utf8(model_stem(source.name)) if isinstance(source, Path) else str(source.name)
