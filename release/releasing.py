"""The verb `release`."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..audit.manifest import list_files, sums_text, unlisted_files
from ..audit.rules.folder import MANIFEST, SUMS
from ..convert import OutputFile
from ..convert.mixes import read_outputs
from ..convert.ollama import MODELFILE, PARAMS, TEMPLATE, OllamaSetup, ollama_setup
from ..convert.result import recommended
from ..measure.corpus import corpus_chunks, text_chunks
from ..measure.logits import Quality
from ..modelfile.model_file import open_whole_model
from ..options.declare import input_paths
from ..options.release import Limits, ReleaseOptions
from ..options.running import DeviceOptions
from ..report import ExistsError, OptionError, Reporter, UnsupportedError, excerpt, some_of
from ..storage.disk.input import LocalFile
from ..storage.disk.lock import locked_folder, remove_all_abandoned
from ..storage.disk.output import write_bytes, write_text
from ..storage.disk.ownership import require_apart
from ..storage.gguf.header import stand_in
from .card import CARD, CHART, card_of, chart_of, read_card_template
from .gate import FaultError, Gate
from .ladder import MATRIX, Ladder, plan_ladder, write_ladder
from .manifest import manifest_fields, manifest_text
from .origin import Origin, open_origin

_EDITABLE = (CARD, MODELFILE, TEMPLATE, PARAMS)
# Each editable file has a hidden copy, to tell whether it has been edited.
_OWN_FILES = (MANIFEST, SUMS, CHART, MATRIX, *_EDITABLE, *(f".{name}" for name in _EDITABLE))
_LEFT_OUT = ".left-out"


@dataclass(frozen=True)
class Release:
    """A finished release: where its manifest is, and the command that uploads it."""

    manifest: Path
    upload_command: str
    files: tuple[Path, ...] = ()
    """Its GGUFs, or in a dry run those that it would have."""
    url: str | None = None
    """Its page on the Hub, if it was uploaded."""


def make_release(options: ReleaseOptions, devices: DeviceOptions, reporter: Reporter) -> Release:
    folder, publishing = options.folder, options.publishing
    outputs = read_outputs(options.types.or_the_usual())
    if folder.is_dir() and Path(options.origin.source).expanduser().resolve() == folder.resolve():
        raise OptionError(f"{folder} is the checkpoint itself.", "Give the release another folder.")
    template = publishing.card_template and read_card_template(publishing.card_template)
    if publishing.upload:
        from ..storage.hub.upload import require_login  # huggingface_hub is slow to import

        require_login(str(publishing.hub_id))
    origin = open_origin(options, reporter)
    origin = replace(origin, content=origin.content.also_reading(input_paths(options)))
    require_apart((folder / name for name in _OWN_FILES), origin.content.inputs)
    named = [LocalFile(path).opened() for path in input_paths(options)]  # each is read repeatedly
    gate = Gate(origin, options.evaluation, devices, reporter)
    _try_texts(origin, options, gate)
    planned, ollama = plan_ladder(origin, outputs, options, devices), _for_ollama(origin, reporter)
    _require_known_outputs(options.limits, planned)
    upload = ["hf", "upload", publishing.repository or f"{origin.name}-GGUF", str(folder), "."]
    result = Release(folder / MANIFEST, shlex.join([*upload, "--exclude", ".*"]))
    if options.dry_run:
        return replace(result, files=tuple(path for file in planned for path in file.shards))
    with locked_folder(folder):
        if options.force:  # the files that it lists are about to go
            (folder / MANIFEST).unlink(missing_ok=True)
        remove_all_abandoned(folder)
        ladder = write_ladder(origin, outputs, options, devices, reporter)
        if strays := unlisted_files(folder, [path.name for path in ladder.paths]):
            raise ExistsError(f"{folder} also has {some_of(strays)}, which is not of this release.")
        (folder / MANIFEST).unlink(missing_ok=True)
        models = [model.path for model in ladder.models]
        qualities = dict(
            zip(models, gate.admit(models, ladder.projector and ladder.projector.path), strict=True)
        )
        missed = _set_aside_misses(ladder, qualities, options.limits)
        ladder = replace(ladder, models=[model for model in ladder.models if model not in missed])
        fields = manifest_fields(options, origin, ladder, qualities, list(missed))
        for file in named:
            file.require_unchanged()
        texts = {CARD: card_of(fields, origin.content.metadata, template, bool(ollama))}
        texts |= _ollama_files(ollama, recommended(ladder.models)) if ollama else {}
        _describe(options, fields, ladder, texts, origin.licences, reporter)
        if missed:
            raise FaultError(
                f"{' '.join(missed.values())} The release in {folder} is whole without what is "
                f"over its limit, which is in {_LEFT_OUT}.",
                "Nothing was uploaded. Leave that out, or raise its limit." * publishing.upload,
            )
        if publishing.upload:
            from ..storage.hub.upload import upload_folder

            url = upload_folder(folder, str(publishing.hub_id), private=publishing.private)
            result = replace(result, url=url)
    return replace(result, files=tuple(ladder.paths))


def _try_texts(origin: Origin, options: ReleaseOptions, gate: Gate) -> None:
    """Try the template and both texts now, so that a bad one does not cost hours of converting."""
    with stand_in(origin.content.metadata, []) as path:
        vocabulary = open_whole_model(path)
        gate.try_chat_settings(vocabulary)
        text_chunks(vocabulary, options.evaluation)
        if corpus := options.search.corpus:
            corpus_chunks(vocabulary, corpus)


def _require_known_outputs(limits: Limits, planned: list[OutputFile]) -> None:
    names = [str(file.name) for file in planned[1:] if file.name]
    for name in limits.max_kl_for or ():
        if name.lower() not in map(str.lower, names):
            raise OptionError(
                f"--max-kl-for names {excerpt(name)}. "
                f"The outputs that are measured are {', '.join(names)}."
            )


def _for_ollama(origin: Origin, reporter: Reporter) -> OllamaSetup | None:
    try:
        return ollama_setup(origin.content, reporter)
    except UnsupportedError as error:
        reporter.warning(f"The release has no files for Ollama. {error}")
        return None


def _ollama_files(setup: OllamaSetup, model: OutputFile) -> dict[str, str]:
    local = {MODELFILE: setup.modelfile(model.path.name)} if len(model.shards) == 1 else {}
    return {TEMPLATE: setup.template, PARAMS: setup.params, **local}


def _set_aside_misses(
    ladder: Ladder, qualities: Mapping[Path, Quality | None], limits: Limits
) -> dict[OutputFile, str]:
    """Move each model that is over its limit out of the release, and return why."""
    missed = {}
    for model in ladder.models:
        quality, limit = qualities[model.path], limits.of(str(model.name))
        if quality and limit is not None and not quality.kl_divergence <= limit:
            missed[model] = (
                f"{model.name} diverges by {quality.kl_divergence:.3g}, "
                f"over the limit of {limit:g}."
            )
            (aside := model.path.with_name(_LEFT_OUT)).mkdir(exist_ok=True)
            for shard in model.shards:
                shard.replace(aside / shard.name)
    return missed


def _describe(
    options: ReleaseOptions,
    fields: dict[str, Any],
    ladder: Ladder,
    texts: Mapping[str, str],
    licences: Mapping[str, bytes],
    reporter: Reporter,
) -> None:
    """The manifest comes last, since it says that the release is whole."""
    folder, files = options.folder, list_files(ladder.paths, reporter)
    write_text(folder / SUMS, sums_text(files), True)
    if chart := chart_of(fields):
        write_text(folder / CHART, chart, True)
    for name, data in licences.items():
        if options.force or not (folder / name).exists():
            write_bytes(folder / name, data, True)
    for name, text in texts.items():
        ours, shown = folder / f".{name}", folder / name
        unedited = [text.encode(errors="replace"), *([ours.read_bytes()] if ours.exists() else [])]
        if shown.exists() and shown.read_bytes() not in unedited and not options.force:
            reporter.warning(
                f"{shown} was edited, and is kept. The new one is {ours.name}, beside it."
            )
        else:
            write_text(shown, text, True)
        write_text(ours, text, True)
    write_text(folder / MANIFEST, manifest_text(fields, files), True)
