"""The models on this machine: the GGUFs in the Hub's cache, and glmtool's own conversions."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from gguf import Keys, LlamaFileType

from ..modelfile.model_file import open_model
from ..modelfile.projector import PREFIX, is_projector_name, projector_in_repository
from ..report import GlmtoolError, NotFoundError, OptionError, excerpt, nearest, some_of
from ..storage.disk.input import LocalFile
from ..storage.disk.places import cache_folder
from ..storage.gguf.names import model_stem
from .hub_gguf import label_of, models_among, whole_files

_REPOSITORY = re.compile(r"https://[^/]+/([^/]+/[^/]+)")


@dataclass(frozen=True, kw_only=True)
class Listed:
    """A model in the library."""

    name: str
    """owner/repo:TYPE, or folder:TYPE for a checkpoint on this machine."""
    files: tuple[Path, ...]
    projector: Path | None = None
    is_converted: bool = False
    """True if it is in glmtool's cache, and false if it is in the Hub's."""

    @property
    def path(self) -> Path:
        return self.files[0]

    @property
    def size(self) -> int:
        return sum(file.stat().st_size for file in self.files)

    @property
    def shorter_names(self) -> set[str]:
        """It also answers to its file's stem, and to its name without the owner or the type."""
        names = {self.name, self.name.partition(":")[0]}
        names |= {name.partition("/")[2] for name in names}
        return {name.casefold() for name in (*names, model_stem(self.path.name)) if name}


def conversions_folder() -> Path:
    return cache_folder() / "models"


def library() -> list[Listed]:
    return sorted([*_downloads(), *conversions()], key=lambda model: model.name.casefold())


def find_listed(name: str, models: Sequence[Listed]) -> Listed | None:
    """A whole name wins over a shorter one. A name that fits several models is an error."""
    wanted = name.casefold()
    found = [model for model in models if model.name.casefold() == wanted]
    found = found or [model for model in models if wanted in model.shorter_names]
    if len(found) > 1:
        raise OptionError(
            f"{excerpt(name)} could be {some_of([model.name for model in found], 20)}.",
            "Give the whole name.",
        )
    return found[0] if found else None


def require_listed(name: str, models: Sequence[Listed]) -> Listed:
    if model := find_listed(name, models):
        return model
    hint = nearest(name, [model.name for model in models]) or "`glmtool list` shows those here."
    raise NotFoundError(f"The library has no model {excerpt(name)}.", hint.strip())


def conversions() -> list[Listed]:
    """Of two with one name, such as two revisions, the older is named for its folder."""
    found: dict[str, Listed] = {}
    paths = (path for path in conversions_folder().glob("*/v*.gguf") if path.is_file())
    for path in sorted(paths, key=lambda path: -path.stat().st_mtime):
        origin, kind = _origin_and_type(path)
        name = f"{origin}:{kind}"
        name = f"{path.parent.name}:{kind}" if name.casefold() in found else name
        projector = projector_of_conversion(path)
        found[name.casefold()] = Listed(
            name=name,
            files=(path,),
            projector=projector if projector.exists() else None,
            is_converted=True,
        )
    return list(found.values())


def pulled_type(path: Path) -> str:
    """A conversion is VERSION-DIGEST-TYPE.gguf. One in its checkpoint's precision has no type."""
    return "".join(path.stem.split("-")[2:])


def projector_of_conversion(path: Path) -> Path:
    """Every type of one checkpoint shares a projector."""
    version, _, rest = path.stem.partition("-")
    return path.with_name(f"{PREFIX}{version}-{rest.partition('-')[0]}.gguf")


def remove(model: Listed) -> None:
    """Delete a model's files, and its projector if no other model uses that."""
    others = {other.projector for other in library() if other.path != model.path}
    files = [*model.files, *({model.projector} - others)]
    if model.is_converted:
        for file in filter(None, files):
            file.unlink()
        with suppress(OSError):  # it holds other types
            model.path.parent.rmdir()
    else:
        from ..storage.hub.stored import remove_downloads

        remove_downloads(filter(None, files))


def _downloads() -> Iterator[Listed]:
    from ..storage.hub.stored import downloaded_ggufs  # huggingface_hub is slow to import

    for repo_id, paths, all_files in downloaded_ggufs():
        for stem, files in models_among(paths).items():
            if files := whole_files(files):
                projector = projector_in_repository(files[0], filter(is_projector_name, paths))
                yield Listed(
                    name=f"{repo_id}:{label_of(stem, all_files)}",
                    files=tuple(paths[file] for file in files),
                    projector=paths.get(projector or ""),
                )


def _origin_and_type(path: Path) -> tuple[str, str]:
    """A damaged file is listed too, so that it can be removed."""
    folder, kind = path.parent.name.rpartition("-")[0], pulled_type(path)
    with suppress(GlmtoolError, ValueError):
        header = open_model(LocalFile(path)).header
        url = _REPOSITORY.fullmatch(header.get(Keys.General.SOURCE_REPO_URL, str) or "")
        own = LlamaFileType(header.get(Keys.General.FILE_TYPE, int)).name.partition("_")[2]
        return url[1] if url else folder, kind or own
    return folder, kind or "damaged"


def by_path(paths: Iterable[Path]) -> list[Listed]:
    """Describe any GGUFs. Those outside the library are named for their files."""
    listed = {model.path: model for model in library()}
    return [listed.get(path) or Listed(name=model_stem(path.name), files=(path,)) for path in paths]
