"""The checkpoints that glmtool has converted into its own cache.

Each source has a folder, NAME-HASH, whose hash is of the source's place and revision. A file there
is vVERSION-HASH[-TYPE].gguf, whose hash is of all that the conversion read. It has no type if it is
in the checkpoint's own precision. All types of one hash share a projector.
"""

import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from gguf import Keys, LlamaFileType

from ..model.model_file import open_model, open_whole_model
from ..model.projector import PREFIX
from ..report import GlmtoolError
from ..storage.disk.input import LocalFile
from ..storage.disk.ownership import Ledger
from ..storage.disk.places import cache_folder
from ..storage.source import Folder, Source
from .names import MAIN, SHORT_HASH, ModelName, as_utf8
from .stored import StoredModel, modified

OUTPUT_VERSION = 2
"""Raise this whenever the same checkpoint converts to other bytes, so that caches are renewed."""

_FOLDER = re.compile(r"(?s)(?P<name>.*)-(?P<hash>[0-9a-f]{12})")
_KEY = r"(?P<key>(?:v(?P<version>\d+)-)?(?P<hash>[0-9a-f]{12}))"
_MODEL = re.compile(rf"{_KEY}(?:-(?P<type>\w+))?\.gguf")
_PROJECTOR = re.compile(rf"{PREFIX}{_KEY}\.gguf")
_REPOSITORY = re.compile(r"https://[^/]+/([^/]+/[^/]+)")


@dataclass(frozen=True, kw_only=True)
class Converted(StoredModel):
    """One conversion."""

    key: str
    """The start of its file's name, which stands for the converter and for what that read."""
    version: int
    pulled_type: str
    """Empty if it is in the checkpoint's own precision."""

    @property
    def content(self) -> Path:
        return self.path

    def possible_names(self) -> list[ModelName]:
        folder, place = self.path.parent.name.rsplit("-", 1)
        repo_id, label = self._labels()
        is_main = not repo_id or place in (short_hash(f"{repo_id}@{r}") for r in (None, MAIN))
        revisions = [*[""] * is_main, place[:SHORT_HASH], self.key[-12:][:SHORT_HASH]]
        revisions.append(f"{place}-{self.path.stem}")
        return [ModelName(repo_id or as_utf8(folder), each, label) for each in revisions]

    def is_damaged(self) -> bool:
        return is_damaged(self.path)

    def is_outdated(self) -> bool:
        return self.version < OUTPUT_VERSION

    def _labels(self) -> tuple[str | None, str]:
        """Read its repository and its type. A damaged file needs a name too, to be removed."""
        with suppress(GlmtoolError, ValueError):
            header = open_model(LocalFile(self.path)).header
            url = _REPOSITORY.fullmatch(header.get(Keys.General.SOURCE_REPO_URL, str) or "")
            own = LlamaFileType(header.get(Keys.General.FILE_TYPE, int)).name.partition("_")[2]
            return url and url[1], self.pulled_type or own
        return None, self.pulled_type or "damaged"


def conversions_folder() -> Path:
    """Return the folder that holds all conversions."""
    return cache_folder() / "models"


def source_folders() -> list[Path]:
    """Return the folder of each source that has been converted."""
    return sorted(path for path in conversions_folder().glob("*/") if _FOLDER.fullmatch(path.name))


def conversions() -> Iterator[Converted]:
    """Yield every conversion. Those with a better claim to a name come first."""
    found = (each for folder in source_folders() for each in conversions_in(folder))
    yield from sorted(found, key=lambda each: (not each.pulled_type, -modified(each.path)))


def conversions_in(folder: Path) -> list[Converted]:
    """Return the conversions in one source's folder."""
    return [
        Converted(
            cache=conversions_folder(),
            files=(path,),
            projector=projector if (projector := projector_path(path)).exists() else None,
            key=parts["key"],
            version=int(parts["version"] or 0),
            pulled_type=parts["type"] or "",
        )
        for path in folder.glob("*.gguf")
        if (parts := _MODEL.fullmatch(path.name)) and not path.is_dir()
    ]


def unused_projectors(folder: Path) -> list[Path]:
    """Return the projectors in a source's folder that no conversion there uses."""
    used = {each.projector for each in conversions_in(folder)}
    found = (path for path in folder.glob("*.gguf") if _PROJECTOR.fullmatch(path.name))
    return [path for path in found if path not in used]


def conversion_path(source: Source, inputs: str, pulled_type: str) -> Path:
    """Return where a conversion belongs. `inputs` is a text that changes with all that it reads."""
    revision = f"@{None if source.revision == MAIN else source.revision}" * source.is_remote
    folder = f"{source.name}-{short_hash(origin_of(source) + revision)}"
    parts = [f"v{OUTPUT_VERSION}", short_hash(inputs), pulled_type]
    return conversions_folder() / folder / f"{'-'.join(filter(None, parts))}.gguf"


def projector_path(conversion: Path) -> Path:
    """Return where a conversion's projector belongs."""
    parts = _MODEL.fullmatch(conversion.name)
    assert parts
    return conversion.with_name(f"{PREFIX}{parts['key']}.gguf")


def is_damaged(path: Path) -> bool:
    """Hold a model or a projector to its receipt, or to its own header if it has none."""
    if (ledger := Ledger(path.parent)).knows(path):
        return not ledger.vouches_for(path)
    try:
        open_whole_model(path)
    except GlmtoolError:
        return True
    return False


def origin_of(source: Source) -> str:
    """Return a source's Hub id, or its folder's full path."""
    return str(source.root.resolve()) if isinstance(source, Folder) else source.location


def short_hash(text: str) -> str:
    """Hash a text for use in a file's name."""
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:12]
