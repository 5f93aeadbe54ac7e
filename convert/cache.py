"""Convert a checkpoint once, and find the file again."""

import math
import re
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from ..library.adding import name_conversion
from ..library.conversions import (
    conversion_path,
    conversions_folder,
    is_damaged,
    origin_of,
    projector_path,
)
from ..library.listing import LibraryModel, pin_present_names
from ..library.resolve import open_source
from ..model.projector import text_only_on_failure
from ..options.convert import ContentOptions, SourceOptions
from ..options.output import WriteOptions
from ..quant.mix import Mix, usual_mix
from ..report import BusyError, ExistsError, Quiet, Reporter
from ..storage.disk.input import sample_of
from ..storage.disk.lock import locked_folder, remove_all_abandoned, remove_if_empty
from ..storage.disk.ownership import Ledger, is_gguf, require_no_link_above, require_no_links
from ..storage.gguf.splitting import FileLayout
from ..storage.source import Source
from .content import ModelContent
from .read.checkpoint.checkpoint import Checkpoint, open_checkpoint
from .read.checkpoint.shards import ADAPTER_FILES, MODEL_FILES
from .read.from_checkpoint import read_checkpoint
from .read.projector import has_projector, read_projector
from .write.outputs import write_outputs
from .write.plan import make_plan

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

    It is converted again if it is damaged, if a file that the conversion reads has changed, or if
    glmtool now writes other bytes. The older file is then removed. With `mmproj`, a model that sees
    gets its projector beside it.
    """
    reporter = reporter or Reporter()
    return ConversionCache(reporter).get(open_source(source, revision, reporter), mmproj=mmproj)


@dataclass(frozen=True)
class ConversionCache:
    """Converts checkpoints into the library."""

    reporter: Reporter

    def get(self, source: Source, *, mmproj: bool) -> Path:
        """Return a checkpoint's GGUF in its own precision. If that is here, nothing is written."""
        checkpoint = self._open(source)
        path = conversion_path(source, _key(checkpoint), "")
        if _lacking(checkpoint, path, mmproj):
            self._add(checkpoint, None, path, mmproj)
        return path

    def pull(self, source: Source, kind: str, *, mmproj: bool) -> LibraryModel:
        """Convert a checkpoint to a type, and name the result in the library."""
        mix, checkpoint = usual_mix(kind), self._open(source)
        return self._add(
            checkpoint, mix, conversion_path(source, _key(checkpoint), mix.name), mmproj
        )

    def layouts(self, source: Source, types: Sequence[str]) -> dict[str, list[FileLayout]]:
        """Return the files that a checkpoint would give in each of these types, without weights."""
        quiet = Quiet()  # the conversion says the same later
        content = read_checkpoint(self._open(source), ContentOptions(), quiet)
        plan = make_plan(content, mixes := list(map(usual_mix, types)), quiet)
        return {mix.name: layout.files for mix, layout in zip(mixes, plan.layouts, strict=True)}

    def _open(self, source: Source) -> Checkpoint:
        return open_checkpoint(SourceOptions(source=source.location), self.reporter, source)

    def _add(
        self, checkpoint: Checkpoint, mix: Mix | None, path: Path, mmproj: bool
    ) -> LibraryModel:
        """Of two that want the same file, the second waits and then finds it made."""
        pin_present_names()
        reporter = self.reporter
        with ExitStack() as stack:
            try:
                stack.enter_context(locked_folder(path.parent))
            except BusyError:
                reporter.notice(f"Waiting for another conversion of {checkpoint.source.location}.")
                stack.enter_context(locked_folder(path.parent, patience=math.inf))
            stack.callback(remove_if_empty, path.parent)
            remove_all_abandoned(path.parent)
            if lacking := [p for p in _lacking(checkpoint, path, mmproj) if not self._reuse(p)]:
                model = read_checkpoint(checkpoint, ContentOptions(mmproj=mmproj), reporter)
                if path in lacking:
                    self._write(checkpoint, model, [mix] if mix else [], path)
                if (projector := projector_path(path)) in lacking:
                    with text_only_on_failure(reporter):
                        seeing = read_projector(checkpoint, model, reporter)
                        self._write(checkpoint, seeing, [], projector)
            return name_conversion(path, checkpoint.source, reporter)

    def _reuse(self, path: Path) -> bool:
        """Clear a file's place, and link another revision's copy there if there is one."""
        (ledger := Ledger(path.parent)).require_usable()
        require_no_links([path])
        if path.exists():
            if not (ledger.knows(path) or is_gguf(path)):
                raise ExistsError(f"{path} is not a file that glmtool wrote.", "Move it away.")
            require_no_link_above([path], conversions_folder())
            self.reporter.notice(f"{path} is damaged, and is made again.")
            path.unlink()
        for other in conversions_folder().glob(f"*/{path.name}"):
            if Ledger(other.parent).owns(other):
                with suppress(OSError):  # the disk has no hard links
                    path.hardlink_to(other)
                    ledger.add(path)
                    return True
        return False

    def _write(
        self, checkpoint: Checkpoint, content: ModelContent, mixes: list[Mix], path: Path
    ) -> None:
        plan = make_plan(content, mixes, self.reporter)
        self.reporter.notice(f"Converting {checkpoint.source.location} once, to {path}.")
        write_outputs(plan, WriteOptions(output=path), self.reporter)
        Ledger(path.parent).add(path)


def _lacking(checkpoint: Checkpoint, path: Path, mmproj: bool) -> list[Path]:
    """Return those of a conversion's files that are missing or damaged."""
    projector = projector_path(path)
    lacks_projector = mmproj and is_damaged(projector) and has_projector(checkpoint)
    return [*[path] * is_damaged(path), *[projector] * lacks_projector]


def _key(checkpoint: Checkpoint) -> str:
    """Return a text that changes with any file that a conversion reads."""
    parts = []
    for source in checkpoint.sources:
        files = _inputs(source)
        sample = None if source.is_remote else sample_of(list(map(source.local, files)))
        parts.append((origin_of(source), [(f, source.file_fingerprint(f)) for f in files], sample))
    return repr(parts)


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
