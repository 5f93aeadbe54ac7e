"""The verb `release`."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..audit.manifest import list_files, sums_text, unlisted_files
from ..audit.rules.folder import MANIFEST, SUMS
from ..convert.checkpoint.card import read_card
from ..convert.checkpoint.checkpoint import open_checkpoint
from ..convert.content import ModelContent
from ..convert.from_checkpoint import read_checkpoint
from ..convert.mixes import read_outputs
from ..measure.corpus import corpus_chunks, text_chunks
from ..modelfile.model_file import open_whole_model
from ..options.audit import ReferenceOptions
from ..options.convert import ContentOptions, SourceOptions
from ..options.declare import input_paths
from ..options.release import ReleaseOptions
from ..options.running import DeviceOptions
from ..report import ExistsError, OptionError, Reporter, some_of
from ..storage.disk.input import LocalFile
from ..storage.disk.lock import locked_folder
from ..storage.disk.output import partial_of, require_apart, write_text
from ..storage.gguf.header import stand_in
from ..storage.source import Source
from .card import CARD, CHART, card_of, chart_of
from .gate import Gate
from .ladder import MATRIX, write_ladder
from .manifest import manifest_fields, manifest_text

_OUR_CARD = f".{CARD}"  # kept beside the card, to tell whether the card has been edited
_OWN_FILES = (MANIFEST, SUMS, CARD, _OUR_CARD, CHART, MATRIX)


@dataclass(frozen=True)
class Release:
    """A finished release: where its manifest is, and the command that uploads it."""

    manifest: Path
    upload_command: str


def make_release(options: ReleaseOptions, devices: DeviceOptions, reporter: Reporter) -> Release:
    source, folder, outputs = options.source, options.folder, read_outputs(options.types)
    if options.search.calibrate and outputs.imatrix and not any(m.gptq for m in outputs.mixes):
        raise OptionError("Give --calibrate or --imatrix, not both.")
    if folder.is_dir() and Path(source).expanduser().resolve() == folder.resolve():
        raise OptionError(f"{folder} is the checkpoint itself.", "Give the release another folder.")
    where = SourceOptions(source=source, revision=options.revision, stream=options.stream)
    checkpoint = open_checkpoint(where, reporter)
    origin, content = checkpoint.source, read_checkpoint(checkpoint, ContentOptions(), reporter)
    content = content.also_reading(input_paths(options))
    require_apart((folder / name for name in _OWN_FILES), content.inputs)
    named = [LocalFile(path).opened() for path in input_paths(options)]  # each is read repeatedly
    _try_texts(content, options)
    commit = origin.commit if origin.is_remote else options.revision
    reference = ReferenceOptions(source=source, source_revision=commit)
    gate = Gate(reference, options.evaluation, options.max_kl, devices, reporter)
    with locked_folder(folder):
        if options.force:  # the files that it lists are about to go
            (folder / MANIFEST).unlink(missing_ok=True)
        for name in _OWN_FILES:
            partial_of(folder / name).unlink(missing_ok=True)  # left by a run that was killed
        ladder = write_ladder(content, outputs, options, devices, reporter)
        if strays := unlisted_files(folder, [path.name for path in ladder.paths]):
            raise ExistsError(f"{folder} also has {some_of(strays)}, which is not of this release.")
        (folder / MANIFEST).unlink(missing_ok=True)
        qualities = gate.admit([model.path for model in ladder.models])
        fields = manifest_fields(options, origin, content, ladder, qualities)
        for file in named:
            file.require_unchanged()
        _describe(folder, fields, ladder.paths, origin, options.force, reporter)
    upload = ["hf", "upload", options.repository or f"{origin.name}-GGUF", str(folder), "."]
    return Release(folder / MANIFEST, shlex.join([*upload, "--exclude", ".*"]))


def _try_texts(content: ModelContent, options: ReleaseOptions) -> None:
    """Tokenize both texts now, so that a bad one is refused before hours of converting."""
    with stand_in(content.metadata, []) as path:
        vocabulary = open_whole_model(path)
        text_chunks(vocabulary, options.evaluation)
        if corpus := options.search.corpus:
            corpus_chunks(vocabulary, corpus)


def _describe(
    folder: Path,
    fields: dict[str, Any],
    paths: Sequence[Path],
    origin: Source,
    force: bool,
    reporter: Reporter,
) -> None:
    """The manifest comes last, since it says that the release is whole."""
    files, card = list_files(paths, reporter), card_of(fields, read_card(origin, Reporter()))
    write_text(folder / SUMS, sums_text(files))
    if chart := chart_of(fields):
        write_text(folder / CHART, chart)
    ours, shown = folder / _OUR_CARD, folder / CARD
    unedited = [card.encode(errors="replace"), *([ours.read_bytes()] if ours.exists() else [])]
    if shown.exists() and shown.read_bytes() not in unedited and not force:
        reporter.warning(
            f"{shown} was edited, and is kept. The new card is {ours.name}, beside it."
        )
    else:
        write_text(shown, card)
    write_text(ours, card)
    write_text(folder / MANIFEST, manifest_text(fields, files))
