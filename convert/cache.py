"""Convert a checkpoint once, and find the file again."""

import hashlib
import os
from importlib.metadata import version
from pathlib import Path

from ..options.convert import ContentOptions, SourceOptions
from ..options.output import WriteOptions
from ..report import Reporter
from ..storage.disk.places import cache_folder
from ..storage.source import Folder
from .checkpoint.checkpoint import open_checkpoint
from .deliver import deliver
from .from_checkpoint import read_checkpoint
from .plan import make_plan


def cached_conversion(
    source: str | Path, *, revision: str | None = None, reporter: Reporter | None = None
) -> Path:
    """Return a GGUF of a folder or Hub id, in its own precision. The first call converts it.

    It is converted again when the checkpoint or glmtool changes, and the older file is removed.
    """
    reporter = reporter or Reporter()
    checkpoint = open_checkpoint(SourceOptions(source=source, revision=revision), reporter)
    named = checkpoint.source
    place = named.root.resolve() if isinstance(named, Folder) else f"{source}@{revision}"
    folder = cache_folder() / "models" / f"{named.name}-{_digest(str(place))}"
    state = [version("glmtool"), *(part.fingerprint() for part in checkpoint.sources)]
    path = folder / f"{_digest(repr(state))}.gguf"
    if not path.is_file():
        plan = make_plan(read_checkpoint(checkpoint, ContentOptions(), reporter), [], reporter)
        reporter.notice(f"Converting {named.location} once, to {path}.")
        deliver(plan, WriteOptions(output=path, force=True), reporter)
        for outdated in set(folder.glob("*.gguf")) - {path}:
            outdated.unlink(missing_ok=True)
    return path


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:12]
