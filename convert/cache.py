"""Convert a checkpoint once, and find the file again."""

import hashlib
import os
import re
from pathlib import Path

from ..library.listing import conversions_folder, projector_of_conversion, pulled_type
from ..library.resolve import open_source
from ..modelfile.projector import PREFIX, text_only_on_failure
from ..options.convert import ContentOptions, SourceOptions
from ..options.output import WriteOptions
from ..quant.mix import Mix
from ..report import Reporter
from ..storage.source import Folder, Source
from .checkpoint.checkpoint import Checkpoint, open_checkpoint
from .checkpoint.shards import ADAPTER_FILES, MODEL_FILES
from .content import ModelContent
from .deliver import deliver
from .from_checkpoint import read_checkpoint
from .plan import make_plan
from .projector import has_projector, read_projector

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
    return convert_into_cache(checkpoint, None, reporter, mmproj=mmproj)


def convert_into_cache(
    checkpoint: Checkpoint, mix: Mix | None, reporter: Reporter, *, mmproj: bool
) -> Path:
    """With no mix, the file has the checkpoint's own precision."""
    source, models, stem = checkpoint.source, conversions_folder(), _file_stem(checkpoint)
    place = _origin(source) + (f"@{source.revision}" if source.is_remote else "")
    ending = f"-{mix.name}.gguf" if mix else ".gguf"
    # Another revision may have the same files.
    found = models.glob(f"*/{stem}{ending}")
    path = next(found, models / f"{source.name}-{_digest(place)}" / (stem + ending))
    projector = projector_of_conversion(path)
    lacks_projector = mmproj and not projector.exists() and has_projector(checkpoint)
    if path.exists() and not lacks_projector:
        return path
    model = read_checkpoint(checkpoint, ContentOptions(mmproj=mmproj), reporter)

    def write(content: ModelContent, mixes: list[Mix], output: Path) -> None:
        plan = make_plan(content, mixes, reporter)
        reporter.notice(f"Converting {source.location} once, to {output}.")
        deliver(plan, WriteOptions(output=output, force=True), reporter)

    if not path.exists():
        write(model, [mix] if mix else [], path)
    if lacks_projector:
        with text_only_on_failure(reporter):
            write(read_projector(checkpoint, model, reporter), [], projector)
    _remove_outdated(path)
    return path


def _remove_outdated(path: Path) -> None:
    """Remove older files of the same type, and then any projector that is left without a model."""
    for older in set(path.parent.glob("*.gguf")) - {path}:
        if not older.name.startswith(PREFIX) and pulled_type(older) == pulled_type(path):
            older.unlink(missing_ok=True)
    in_use = set(map(projector_of_conversion, path.parent.glob("v*.gguf")))
    for projector in set(path.parent.glob(f"{PREFIX}*.gguf")) - in_use:
        projector.unlink(missing_ok=True)


def _file_stem(checkpoint: Checkpoint) -> str:
    inputs = [
        (_origin(source), [(file, source.file_fingerprint(file)) for file in _inputs(source)])
        for source in checkpoint.sources
    ]
    return f"v{OUTPUT_VERSION}-{_digest(repr(inputs))}"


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
