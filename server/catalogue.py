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
from ..library.folders import missing_folders
from ..library.listing import LibraryModel, find_model, library, shown_library
from ..library.names import as_utf8
from ..library.record import record_path
from ..library.resolve import find_here, path_of
from ..library.tables import hidden_names, real_file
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
    key: object
    """What it is to the server. This stays when its names or its settings change."""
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
        self._tables: dict[object, tuple[ConfiguredModel, ModelSettings]] = {}
        """For each table that was named, the latest form of it."""
        self._known_tables: set[object] = set()
        self._library: dict[LibraryModel, object] = {}
        """For each of the library's models that is offered, the key of what answers for it."""
        self.models: list[OfferedModel] = []
        self.warnings: Sequence[str] = ()
        """Each reason why a model or a name that the user expects is not there."""
        self.refresh()
        aliases = configuration.settings.server.alias or ()
        if self.is_for_one and self.models:
            (only,) = self.models
            is_a_table = isinstance(self._named[0], ConfiguredModel)
            self._aliases[only.key] = [*aliases] or [only.path.stem] * (not is_a_table)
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
            settings = stamp[0]
            only_files = self._named and all(isinstance(each, Path) for each in self._named)
            follows = settings.tables or not only_files
            listed = shown_library(settings.server.models_dirs) if follows else []
            self.models = list(map(self._with_aliases, self._offered(settings, listed)))
            self._library, self._stamp = _answering(listed, self.models), stamp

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

    def _offered(self, settings: Settings, listed: Sequence[LibraryModel]) -> list[OfferedModel]:
        folders = settings.server.models_dirs
        files = [each for each in self._named if isinstance(each, Path)]
        tables = [_configured(table, own, listed) for table, own in settings.tables]
        plain = [
            OfferedModel(names=(_own_name(m),), key=_key(m), source=m, settings=settings.usual)
            for m in (*listed, *files)
        ]
        if self._named:
            lost = self._follow_tables(settings)
            by_key = {model.key: model for model in plain}
            for key, (table, own) in self._tables.items():
                by_key[key] = replace(_configured(table, own, listed), key=key)
            named = [by_key[key] for key in map(_key, self._named) if key in by_key]
            self.warnings = [*lost, *_lacks(named)]
            return _with_tables(named, tables)
        hidden = hidden_names(settings.config.models, listed)
        self.warnings = [*missing_folders(folders), *hidden, *_lacks(tables)]
        # A table takes the place of its model, which would otherwise be in memory twice.
        names = {name.casefold() for model in tables for name in model.names}
        taken = {real_file(model.source) for model in tables if not model.lack}
        others = (m for m in plain if m.name.casefold() not in names)
        return [*tables, *(m for m in others if real_file(m.source) not in taken)]

    def _follow_tables(self, settings: Settings) -> list[str]:
        """Find each named table again, also if it was renamed. Returns a warning for each lost."""
        now = {_key(table): (table, own) for table, own in settings.tables}
        new = [key for key in now if key not in self._known_tables]
        self._known_tables, lost = set(now), []
        for named in (each for each in self._named if isinstance(each, ConfiguredModel)):
            old = self._tables[key][0] if (key := _key(named)) in self._tables else named
            same_model = [each for each in new if now[each][0].model == old.model]
            # Of several, the one with the same settings is the one that was renamed.
            same_model.sort(key=lambda each, old=old: now[each][0].values != old.values)
            if _key(old) in now:
                self._tables[key] = now[_key(old)]
            elif same_model:
                self._tables[key] = now[same_model[0]]
                new.remove(same_model[0])
            else:
                lost.append(f"The config file no longer has {old.name}, so it is served as it was.")
        return lost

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
                    return next((model for model in models if model.key == key), None)
            listed = (model for model in models if folded in map(str.casefold, model.names))
            if found := next(listed, None) or self._by_own_name(text):
                return found
        return None

    def _by_own_name(self, name: str) -> OfferedModel | None:
        """Of several tables for one model, the first answers to that model's name.

        As in every verb, the library's names come before the name of a table's file.
        """
        stem = name.removesuffix(".gguf")
        here = [model for model in reversed(self.models) if not model.lack]
        models = {model.source: model for model in here}
        files = [model for source, model in models.items() if isinstance(source, Path)]
        found = [model for model in files if _own_name(model.source).casefold() == stem.casefold()]
        was_named = [model for model in found if model.key == model.source]
        if not (was_named or (found and stem != name)):
            keys = self._library
            if listed := find_model(stem, keys):
                return next((model for model in here if model.key == keys[listed]), None)
        if len(found := was_named or found) > 1:
            raise OptionError(f"{excerpt(name)} could be {some_of([m.name for m in found])}.")
        return found[0] if found else None

    def _with_aliases(self, model: OfferedModel) -> OfferedModel:
        aliases = self._aliases.get(model.key, [])
        has_own_name = model.key == _key(model.source)  # which an alias replaces
        names = [*aliases, *model.names[bool(aliases and has_own_name) :]]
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
            self._aliases.setdefault(model.key, []).append(name)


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
    return OfferedModel(
        names=table.names, key=_key(table), source=source, settings=settings, table=table, lack=lack
    )


def _lacks(models: Sequence[OfferedModel]) -> list[str]:
    return [f"{model.name} cannot be served yet: {model.lack}" for model in models if model.lack]


def _followed(source: ModelSource) -> ModelSource:
    """Swap a conversion's path for its name, which stays when it is converted again."""
    if isinstance(source, Path) and conversions_folder() in source.parents:
        return next((model for model in library(folders=()) if model.path == source), source)
    return source


def _key(source: ModelSource) -> object:
    if isinstance(source, ConfiguredModel):
        return ConfiguredModel, source.name.casefold()
    return source if isinstance(source, Path) else source.name.key


def _with_tables(
    models: Sequence[OfferedModel], tables: Sequence[OfferedModel]
) -> list[OfferedModel]:
    """Give each model that was named for itself its first table, with the names that are free."""
    taken = {name.casefold() for model in models for name in model.names}
    firsts = {real_file(table.source): table for table in reversed(tables) if not table.lack}
    found = []
    for model in models:
        first = None if model.table else firsts.get(real_file(model.source))
        free = [name for name in first.names if name.casefold() not in taken] if first else []
        taken.update(map(str.casefold, free))
        own = {"names": (*model.names, *free), "key": model.key, "source": model.source}
        found.append(replace(first, **own) if first else model)
    return found


def _answering(
    listed: Sequence[LibraryModel], models: Sequence[OfferedModel]
) -> dict[LibraryModel, object]:
    """Return the key of the first model that has each one's file, under whatever path."""
    keys = {real_file(model.source): model.key for model in reversed(models) if not model.lack}
    own = {model.key for model in models}
    return {
        each: _key(each) if _key(each) in own else keys[file]
        for each in listed
        if (file := real_file(each)) in keys
    }


def _own_name(source: LibraryModel | Path) -> str:
    return as_utf8(model_stem(source.name)) if isinstance(source, Path) else str(source.name)
