"""The models that a server offers, and the names by which a request chooses one."""

from collections.abc import Sequence
from dataclasses import replace
from http import HTTPStatus
from pathlib import Path

from ..library.listing import Listed, by_path, find_listed, library
from ..report import NotFoundError, OptionError, excerpt, some_of
from .errors import ApiError


class Catalogue:
    """Some GGUFs, or else the whole library, which may change while the server runs."""

    def __init__(self, paths: Sequence[Path], aliases: Sequence[str]) -> None:
        self._is_library, self._aliases = not paths, {}
        if len(paths) == 1:
            name = aliases[-1] if aliases else paths[0].stem
            self._models = [Listed(name=name, files=(paths[0],))]
            return
        self._models = by_path(paths) if paths else library()
        if not self._models:
            raise NotFoundError(
                "No model is named, and the library is empty.",
                "Run `glmtool serve MODEL`, or `glmtool pull NAME` first.",
            )
        self._aliases = self._read_aliases(aliases)
        names = [model.name.casefold() for model in self.models]
        if twice := next((name for name in names if names.count(name) > 1), None):
            raise OptionError(f"Two models are called {excerpt(twice)}.", "Give each an --alias.")

    @property
    def models(self) -> list[Listed]:
        """Each has its alias for a name, if it has one."""
        return list(map(self._with_alias, self._models))

    def refresh(self) -> None:
        """Notice what has been pulled or removed. This reads the disk."""
        if self._is_library:
            self._models = library()

    def find(self, name: object) -> Listed | None:
        if len(self._models) == 1 and not self._is_library:
            return self._models[0]
        if not isinstance(name, str):
            return None
        wanted = name.casefold()
        found = next((model for model in self.models if model.name.casefold() == wanted), None)
        found = found or find_listed(wanted.removesuffix(".gguf"), self._models)
        is_removed = self._is_library and found and not found.path.exists()
        return self._with_alias(found) if found and not is_removed else None

    def require(self, name: object) -> Listed:
        """Look again for a name that `find` does not know. With one model, any name is its own."""
        self.refresh()
        models = self.models
        if found := self.find(name) or (len(models) == 1 and models[0]):
            return found
        offered = f"This server has {some_of([model.name for model in models], 50) or 'none'}."
        if not (name and isinstance(name, str)):
            raise ApiError(400, f"The request must name a model. {offered}", field="model")
        message = f"There is no model {excerpt(name)}. {offered}"
        raise ApiError(HTTPStatus.NOT_FOUND, message, code="model_not_found", field="model")

    def _with_alias(self, model: Listed) -> Listed:
        return replace(model, name=self._aliases.get(model.path, model.name))

    def _read_aliases(self, aliases: Sequence[str]) -> dict[Path, str]:
        named, in_turn = {}, iter(() if self._is_library else self._models)
        for alias in aliases:
            name, is_pair, target = alias.partition("=")
            stem = Path(target).name.removesuffix(".gguf") if target.endswith(".gguf") else target
            model = find_listed(stem, self._models) if is_pair else next(in_turn, None)
            if not (name and model):
                raise OptionError(
                    f"--alias {excerpt(alias)} is for none of the models.",
                    f"Write NAME=MODEL, with one of {some_of([m.name for m in self._models], 20)}.",
                )
            named[model.path] = name
        return named
