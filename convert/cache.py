"""Convert a checkpoint once, and find the file again."""

import hashlib
import os
import re
from pathlib import Path

from ..modelfile.resolve import open_source
from ..options.convert import ContentOptions, SourceOptions
from ..options.output import WriteOptions
from ..report import Reporter
from ..storage.disk.places import cache_folder
from ..storage.source import Folder, Source
from .checkpoint.checkpoint import Checkpoint, open_checkpoint
from .checkpoint.shards import ADAPTER_FILES, MODEL_FILES
from .deliver import deliver
from .from_checkpoint import read_checkpoint
from .plan import make_plan
from .projector import PREFIX, has_projector, read_projector

OUTPUT_VERSION = 1
"""Raise this whenever the same checkpoint converts to other bytes, so that caches are renewed."""

_SETTINGS_FILE = re.compile(
    r"\w*config\.json|(added_tokens|special_tokens_map)\.json"
    r"|tokenizer\.(json|model)|chat_template\.(json|jinja)|additional_chat_templates/.*\.jinja"
)


def cached_conversion(
    source: str | Path,
    *,
    revision: str | None = None,
    mmproj: bool = False,
    reporter: Reporter | None = None,
) -> Path:
    """Return a GGUF of a folder or Hub id, in its own precision. The first call converts it.

    It is converted again when a file that the conversion reads changes, or `OUTPUT_VERSION` does.
    The older file is then removed. With `mmproj`, a model that sees gets its projector beside it.
    """
    reporter = reporter or Reporter()
    return convert_once(open_source(source, revision, reporter), reporter, mmproj=mmproj)


def convert_once(source: Source, reporter: Reporter, *, mmproj: bool = False) -> Path:
    """Do the work of `cached_conversion` for a source that is already open."""
    checkpoint = open_checkpoint(SourceOptions(source=source.location), reporter, source)
    models, name = cache_folder() / "models", _file_name(checkpoint)
    place = _origin(source) + (f"@{source.revision}" if source.is_remote else "")
    # Another revision may have the same files.
    path = next(models.glob(f"*/{name}"), models / f"{source.name}-{_digest(place)}" / name)
    projector = path.with_name(PREFIX + name)
    lacks_projector = mmproj and not projector.exists() and has_projector(checkpoint)
    if path.exists() and not lacks_projector:
        return path
    model = read_checkpoint(checkpoint, ContentOptions(mmproj=mmproj), reporter)
    contents = {} if path.exists() else {path: model}
    contents |= {projector: read_projector(checkpoint, model, reporter)} if lacks_projector else {}
    for output, content in contents.items():
        plan = make_plan(content, [], reporter)
        reporter.notice(f"Converting {source.location} once, to {output}.")
        deliver(plan, WriteOptions(output=output, force=True), reporter)
    for outdated in set(path.parent.glob("*.gguf")) - {path, projector}:
        outdated.unlink(missing_ok=True)
    return path


def _file_name(checkpoint: Checkpoint) -> str:
    inputs = [
        (_origin(source), [(file, source.file_fingerprint(file)) for file in _inputs(source)])
        for source in checkpoint.sources
    ]
    return f"v{OUTPUT_VERSION}-{_digest(repr(inputs))}.gguf"


def _inputs(source: Source) -> list[str]:
    """List the files that a conversion reads."""
    listed = source.files() + source.files("additional_chat_templates")
    files = set(filter(_SETTINGS_FILE.fullmatch, listed))
    # The card gives only labels, such as the licence, and on the Hub it is edited often.
    if not source.is_remote:
        files.add("README.md")
    for names in (MODEL_FILES, ADAPTER_FILES):
        if weights := next(filter(source.has, names), None):
            index = source.read_json(weights) if weights.endswith(".json") else {}
            shards = index.get("weight_map")
            files |= {weights, *map(str, shards.values() if isinstance(shards, dict) else ())}
    return sorted(filter(source.has, files))


def _origin(source: Source) -> str:
    return str(source.root.resolve()) if isinstance(source, Folder) else source.location


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:12]
