"""The verb `release`."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..audit.manifest import list_files, sums_text
from ..audit.rules.folder import MANIFEST, SUMS
from ..audit.verification.results import Verification
from ..convert import OutputFile
from ..convert.mixes import read_outputs
from ..convert.write.ollama import MODELFILE, PARAMS, TEMPLATE, OllamaSetup, ollama_setup
from ..model.model_file import ModelFile, open_whole_model
from ..options.declare import input_paths
from ..options.release import ReleaseOptions, is_name_of
from ..options.running import DeviceOptions
from ..report import (
    ChangedError,
    ExistsError,
    OptionError,
    Reporter,
    UnsupportedError,
    excerpt,
    some_of,
)
from ..storage.disk.input import LocalFile
from ..storage.disk.lock import locked_folder, remove_all_abandoned
from ..storage.disk.ownership import require_apart
from ..storage.gguf.header import stand_in
from .card import CARD, card_of, read_card_template
from .chart import CHART, chart_of
from .earlier import remove_unplanned, require_same_experts
from .folder import ReleasedModel, ReleaseFolder
from .gate import FaultError, Gate
from .ladder import Ladder, write_ladder
from .manifest import manifest_fields, write_manifest
from .migration import migrated_ledger
from .naming import with_file_names
from .origin import OpenedSource, open_origin
from .planning import LadderPlan, plan_ladder, shards_of
from .records import RECORDS, Records, last_card_template, write_records
from .rivals import Rival, RivalFiles, open_given_rivals, require_pruned_alike
from .summary import FileSummary, summaries_of
from .timing import announce
from .uploading import open_repository, outdated_files, require_same_model, upload, upload_command

_COST_OF_FORCE = "--force also removes the types that you do not name, and replaces edited files."


@dataclass(frozen=True)
class Release:
    """A finished release: where its manifest is, and the command that uploads it."""

    manifest: Path
    upload_command: str
    files: tuple[Path, ...] = ()
    """Its GGUFs, or in a dry run those that it would have."""
    url: str | None = None
    """Its page on the Hub, if it was uploaded."""
    models: tuple[FileSummary, ...] = ()
    """Its models, those that were left out, and the files that it was compared with."""
    estimated_seconds: float | None = None
    """The time that it was expected to take, before it began."""


class LeftOutError(FaultError):
    """A type failed a step and was left out. `release` has the rest, which is finished."""

    release: Release


def make_release(options: ReleaseOptions, devices: DeviceOptions, reporter: Reporter) -> Release:
    """Convert, check and describe a release, and upload it if that was asked for."""
    try:
        return _make_release(options, devices, reporter)
    except (ExistsError, ChangedError) as error:
        if "--force" in str(error):  # the layers below speak of one file, and know no release
            error.remedy = f"{error.remedy} {_COST_OF_FORCE}".strip()
            error.args = (f"{error.cause} {error.remedy}",)
        raise


def _make_release(options: ReleaseOptions, devices: DeviceOptions, reporter: Reporter) -> Release:
    path, publishing = options.folder, options.publishing
    outputs = read_outputs(options.types.or_the_usual())
    if path.is_dir() and Path(options.origin.source).expanduser().resolve() == path.resolve():
        raise OptionError(f"{path} is the checkpoint itself.", "Give the release another folder.")
    template = publishing.card_template and read_card_template(publishing.card_template)
    destination = open_repository(publishing) if publishing.upload else None
    origin = open_origin(options, reporter)
    if destination and not options.force:
        require_same_model(destination, origin.name)
    inputs = [*input_paths(options), *filter(None, [outputs.imatrix])]
    origin = replace(origin, content=origin.content.also_reading(inputs))
    named = [LocalFile(each).opened() for each in inputs]  # each is read repeatedly
    gate = Gate(origin, options, devices, reporter)
    _try_texts(origin, gate, given := open_given_rivals(options.rivals, reporter))
    ollama = _for_ollama(origin, publishing.ollama_template, reporter)
    with migrated_ledger(path, origin.licences, dry_run=options.dry_run) as ledger:
        folder = ReleaseFolder(path, ledger, options.force, reporter)
        origin = with_file_names(origin, options, folder)
        template = last_card_template(folder) if template is None else template
        folder.require_writable([CARD, SUMS, MANIFEST, RECORDS], {})  # planning may run the model
        plan = plan_ladder(origin, outputs, options, devices, folder)
        _require_known_outputs(options, plan.models)
        require_pruned_alike(given, plan.content, is_chosen=False)
        texts = _text_names(plan.models, ollama, origin.licences)
        _require_writable(folder, plan, texts, origin)
        names = [*(each.name for each in plan.paths), *texts]
        if destination and not options.force:
            _require_no_dead_links(folder, texts, plan.paths)
        if destination and (outdated := outdated_files(destination, folder, names)):
            reporter.notice(f"The upload will remove {some_of(outdated)}, of the last release.")
        seconds = announce(plan, options, devices, reporter)
        if options.dry_run:
            rows = tuple(FileSummary(str(each.name), "planned", each.size) for each in plan.models)
            return _result(options, origin, plan.paths, names, rows, seconds)
        with locked_folder(path):
            remove_all_abandoned(path)
            ladder = _write(origin, plan, given, folder, template)
            models, rivals = _measure(gate, ladder, plan.records, options)
            missed = _set_aside_misses(folder, models)
            ladder = replace(ladder, models=[m for m in models if m not in missed])
            fields = manifest_fields(options, origin, ladder, missed, rivals)
            for file in named:
                file.require_unchanged()
            texts = {CARD: card_of(fields, ladder.content.metadata, template, ollama)}
            texts |= _ollama_files(ollama, ladder.recommended) if ollama else {}
            names = _describe(folder, fields, ladder, texts, origin.licences)
            rows = summaries_of(models, rivals)
            result = _result(options, origin, ladder.paths, names, rows, seconds)
            if missed:
                raise _left_out(missed.values(), options, result)
            url = upload(publishing, folder, names, reporter) if publishing.upload else None
    return replace(result, url=url)


def _measure(
    gate: Gate, ladder: Ladder, records: Records, options: ReleaseOptions
) -> tuple[list[ReleasedModel], dict[Rival, Verification]]:
    """Take the models through the gate, and measure their rivals on the same text."""
    rivals = RivalFiles(ladder, options.rivals, gate.devices.threads, gate.reporter)
    with closing(rivals.paths()) as paths:
        found = gate.admit(ladder, records, paths)
    return found.models, dict(zip(rivals.found, found.rivals, strict=True))


def _result(
    options: ReleaseOptions,
    origin: OpenedSource,
    ggufs: Sequence[Path],
    names: Sequence[str],
    models: tuple[FileSummary, ...],
    seconds: float,
) -> Release:
    repository = options.publishing.hub_id or f"{origin.name}-GGUF"
    command = upload_command(repository, options.folder, names)
    return Release(options.folder / MANIFEST, command, tuple(ggufs), None, models, seconds)


def _left_out(reasons: Iterable[str], options: ReleaseOptions, rest: Release) -> LeftOutError:
    error = LeftOutError(
        f"{' '.join(reasons)} The rest of {options.folder} is a whole release.",
        "Nothing was uploaded. " * options.publishing.upload
        + "Leave that type out, try --best, or accept it as --overrule q2_k:loops would.",
    )
    error.release = rest
    return error


def _text_names(
    models: Sequence[OutputFile], ollama: OllamaSetup | None, licences: Mapping[str, bytes]
) -> list[str]:
    """Name the small files that a release of these models may have."""
    names = [CARD, *([CHART] if models[1:] else []), *licences, SUMS, MANIFEST]
    return [*names, *(_ollama_files(ollama, models[0]) if ollama else [])]


def _require_writable(
    folder: ReleaseFolder, plan: LadderPlan, texts: Sequence[str], origin: OpenedSource
) -> None:
    written = [*(folder.path / name for name in texts), *shards_of(plan.files)]
    others = [
        plan.imatrix,
        folder.ledger.path,
        folder.path / RECORDS,
        plan.request.search.save_recipe,
    ]
    require_apart([*written, *filter(None, others)], origin.content.inputs)
    folder.require_writable(texts, origin.licences)
    plan.require_free(folder)


def _require_no_dead_links(
    folder: ReleaseFolder, texts: Sequence[str], files: Sequence[Path]
) -> None:
    if sentences := list(folder.outdated_edits(texts, folder.gone(files))):
        raise ChangedError(" ".join(sentences), "Correct that, or move it away for a new one.")


def _write(
    origin: OpenedSource,
    plan: LadderPlan,
    rivals: Sequence[ModelFile],
    folder: ReleaseFolder,
    template: str | None,
) -> Ladder:
    """Write the GGUFs. The last manifest stays for as long as its files do."""
    if folder.force:
        folder.remove_manifest()
        remove_unplanned(folder, plan.files, origin.content)
    if kept := [str(model.name) for model in plan.kept]:
        folder.reporter.notice(
            f"Keeping {', '.join(kept)} from the last release. To drop a type, delete its files."
        )
    ladder = write_ladder(origin, plan, folder, folder.reporter)
    write_records(folder, plan.records, template)
    require_same_experts(ladder.models, ladder.content)
    require_pruned_alike(rivals, ladder.content, is_chosen=True)
    folder.remove_manifest()
    return ladder


def _try_texts(origin: OpenedSource, gate: Gate, rivals: Sequence[ModelFile]) -> None:
    """Try the template, the texts and the rivals now, so that a bad one does not cost hours."""
    with stand_in(origin.content.metadata, []) as path:
        vocabulary = open_whole_model(path)
        gate.try_chat_settings(vocabulary)
        gate.try_text(vocabulary, rivals)


def _require_known_outputs(options: ReleaseOptions, planned: list[OutputFile]) -> None:
    names = [str(file.name) for file in planned[1:] if file.name]
    everything = [str(file.name) for file in planned]
    for name, _ in options.steps.overruled:
        if name and name not in map(str.lower, everything):
            raise OptionError(
                f"--overrule names {excerpt(name)}. The outputs are {', '.join(everything)}."
            )
    for name in options.limits.max_kl_for or ():
        if not any(is_name_of(name, each) for each in names):
            raise OptionError(
                f"--max-kl-for names {excerpt(name)}. "
                f"The outputs that are measured are {', '.join(names)}."
            )


def _for_ollama(origin: OpenedSource, in_go: bool, reporter: Reporter) -> OllamaSetup | None:
    try:
        return ollama_setup(origin.content, reporter, in_go=in_go)
    except UnsupportedError as error:
        reporter.warning(f"The release has no files for Ollama. {error}")
        return None


def _ollama_files(setup: OllamaSetup, model: OutputFile) -> dict[str, str]:
    in_go = {TEMPLATE: setup.template} if setup.template else {}
    modelfile = setup.modelfile([shard.name for shard in model.shards])
    return {**in_go, PARAMS: setup.params, MODELFILE: modelfile}


def _set_aside_misses(
    folder: ReleaseFolder, models: Sequence[ReleasedModel]
) -> dict[ReleasedModel, str]:
    """Move each model that failed a step out of the release, and return why."""
    missed = {}
    for model in models:
        if evidence := model.verification and model.verification.evidence:
            missed[model] = (
                f"{model.name} is left out. {evidence} "
                f"Its files are in {folder.set_aside(model.shards)}."
            )
    return missed


def _describe(
    folder: ReleaseFolder,
    fields: dict[str, Any],
    ladder: Ladder,
    texts: Mapping[str, str],
    licences: Mapping[str, bytes],
) -> list[str]:
    """Write the small files, and return the names of all of the release's files.

    The manifest comes last, since it says that the release is whole.
    """
    folder.note(ladder.paths)
    ggufs = list_files(ladder.paths, folder.reporter)
    texts = {SUMS: sums_text(ggufs), **texts, **({CHART: c} if (c := chart_of(fields)) else {})}
    small = {name: text.encode(errors="replace") for name, text in texts.items()} | dict(licences)
    written = [folder.write(name, data) for name, data in small.items()]
    gone = [*folder.gone(ladder.paths), *(each["name"] for each in fields["left_out"])]
    for sentence in folder.outdated_edits(small, gone):
        folder.reporter.warning(f"{sentence} Correct it before you upload.")
    folder.remove_other_texts(written)
    folder.remove_set_aside(ladder.paths)
    write_manifest(folder, fields, ggufs, written)
    return [*(file.name for file in ggufs), *small, MANIFEST]
