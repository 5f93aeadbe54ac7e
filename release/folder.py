"""A release's folder: which of its files are ours, and writing those that describe the GGUFs."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from ..audit.rules.folder import MANIFEST
from ..audit.verification.outcome import StepResult
from ..audit.verification.results import Verification
from ..convert import OutputFile
from ..convert.write.ollama import MODELFILE, PARAMS, TEMPLATE
from ..measure.quality import Quality
from ..report import Reporter, some_of
from ..storage.disk.output import holds, write_bytes
from ..storage.disk.ownership import Ledger, require_no_links, require_no_model, require_replaceable
from ..storage.gguf.names import model_stem
from ..storage.resume import record_of
from .card import CARD
from .chart import CHART
from .licences import is_licence

LEFT_OUT = ".left-out"
_EDITABLE = (CARD, CHART, MODELFILE, TEMPLATE, PARAMS)
_IMATRIX = re.compile(r"imatrix(-default|-[0-9a-f]+)?\.gguf")


@dataclass(frozen=True)
class ImatrixUse:
    """The importance matrix that one model was quantised with."""

    name: str
    dataset: str | None
    chunks: int | None
    path: Path | None
    """The file that has its very bytes, if this run has one."""


@dataclass(frozen=True, kw_only=True)
class ReleasedModel(OutputFile):
    """One model of a release."""

    imatrix: ImatrixUse | None = None
    quality: Quality | None = None
    """None for the baseline, and until the gate has measured it."""
    verification: Verification | None = None
    """None until the gate has run it."""

    @property
    def steps(self) -> tuple[StepResult, ...]:
        return self.verification.steps if self.verification else ()


@dataclass(frozen=True)
class ReleaseFolder:
    """The folder's ledger has a receipt for each text, imatrix, and GGUF that passed the gate."""

    path: Path
    ledger: Ledger
    force: bool
    reporter: Reporter

    @property
    def released(self) -> list[Path]:
        """The GGUFs that an earlier run released, and that are still here."""
        return [path for path in self._known() if record_of(path).heading() and _is_model(path)]

    @property
    def imatrices(self) -> list[Path]:
        """The importance matrices that earlier runs made, and that are still here."""
        return [path for path in self._known() if _IMATRIX.fullmatch(path.name)]

    def is_edited(self, name: str) -> bool:
        """Tell whether the user has changed a text that we wrote, and that is theirs to edit."""
        path = self.path / name
        is_editable = _is_editable(name) and not self.force and self.ledger.knows(path)
        return is_editable and path.is_file() and not (path.is_symlink() or self.ledger.owns(path))

    def require_writable(self, names: Iterable[str], known: Mapping[str, bytes]) -> None:
        """Refuse now what `write` would refuse. `known` has the texts that are ready already."""
        self.ledger.require_usable()
        for name in names:
            require_no_links([path := self.path / name])
            if not (self.is_edited(name) or (name in known and holds(path, known[name]))):
                require_no_model(path)
                require_replaceable(path, self.force, self.ledger)

    def write(self, name: str, data: bytes) -> Path:
        """Write a text, unless the user has edited it."""
        require_no_links([path := self.path / name])
        if not self.is_edited(name):
            write_bytes(path, data, self.force, ledger=self.ledger)
            if self.force:  # a file that had these bytes already was not written
                self.note([path])
        elif not holds(path, data):
            self.reporter.warning(
                f"{path} was edited, and is kept, so it lacks what this run has changed. For a new "
                "one, move it away and release again."
            )
        return path

    def gone(self, files: Sequence[Path]) -> list[str]:
        """Name the GGUFs that earlier runs released, and that are not among `files`."""
        known = {path.name for path in self.ledger.paths if path.suffix == ".gguf"}
        return sorted(known - {path.name for path in files})

    def outdated_edits(self, texts: Iterable[str], gone: Sequence[str]) -> Iterator[str]:
        """Yield a sentence for each of these texts that was edited, and names what has `gone`."""
        for name in filter(self.is_edited, texts):
            text = unquote((path := self.path / name).read_text("utf-8", errors="replace"))
            if named := [n for n in gone if re.search(rf"(?<!\w){re.escape(n)}(?!\w)", text)]:
                yield f"{path} names {some_of(named)}, which is no longer in the release."

    def note(self, paths: Iterable[Path]) -> None:
        """Record files that another step wrote."""
        for path in paths:
            if not self.ledger.vouches_for(path):
                self.ledger.add(path)

    def remove_manifest(self) -> None:
        """Mark the release as unfinished."""
        if not self.ledger.remove(path := self.path / MANIFEST):
            require_no_links([path])
            require_replaceable(path, self.force, self.ledger)
            path.unlink()

    def remove_other_texts(self, current: Iterable[Path]) -> None:
        """Remove our unchanged texts that the release no longer has."""
        for path in {*self._known()} - {*current}:
            if _is_editable(path.name):
                self.ledger.remove(path)

    def set_aside(self, shards: Iterable[Path]) -> Path:
        """Move a model to .left-out, unless something of the user's is in the way.

        Returns the folder that it is then in. In neither is it part of the release.
        """
        ledger = Ledger(aside := self.path / LEFT_OUT)
        moves = {shard: aside / shard.name for shard in shards}
        if any(map(Path.is_symlink, [aside, *moves, *moves.values()])) or aside.is_file():
            return self.path
        if ledger.heading() is None:
            return self.path
        for place in moves.values():
            is_ours = self._was_set_aside(place) or (self.force and place.is_file())
            if place.exists() and not is_ours:
                return self.path
        aside.mkdir(exist_ok=True)
        for shard, place in moves.items():
            ledger.add(place, shard)
            shard.replace(place)
        return aside

    def remove_set_aside(self, released: Iterable[Path]) -> None:
        """Remove our unchanged copies in .left-out of the models that are now released."""
        ledger, stems = (
            Ledger(aside := self.path / LEFT_OUT),
            {model_stem(p.name) for p in released},
        )
        if aside.is_symlink() or not aside.is_dir():
            return
        for path in aside.glob("*.gguf"):
            if model_stem(path.name) in stems and self._was_set_aside(path):
                path.unlink()
        if [*aside.iterdir()] == [ledger.path] and ledger.heading():
            ledger.path.unlink()
            aside.rmdir()

    def _was_set_aside(self, path: Path) -> bool:
        """An earlier glmtool kept no ledger there, but the resume record may know the file."""
        return Ledger(path.parent).owns(path) or record_of(self.path / path.name).owns(path)

    def _known(self) -> list[Path]:
        paths = (self.path / known.name for known in self.ledger.paths)
        return sorted(filter(os.path.lexists, paths))


def _is_editable(name: str) -> bool:
    return name in _EDITABLE or is_licence(name)


def _is_model(path: Path) -> bool:
    return path.suffix == ".gguf" and not _IMATRIX.fullmatch(path.name)
