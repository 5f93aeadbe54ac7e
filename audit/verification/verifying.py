"""The verb `verify`, for one file or for several."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from ...convert.read.checkpoint.checkpoint import open_checkpoint
from ...library.resolve import fetch_gguf
from ...measure.logits import is_saved_logits
from ...measure.runner import read_runnable, why_unloadable
from ...model.model_file import ModelFile, open_model
from ...options.audit import VerifyOptions
from ...options.declare import input_paths
from ...options.measure import TextOptions
from ...options.running import DeviceOptions
from ...report import OptionError, Reporter
from ...storage.disk.input import LocalFile
from ...storage.disk.output import check_output
from ...storage.disk.ownership import require_apart, require_no_model
from ...storage.disk.work import scratch_file
from . import limits, oracle
from .baseline import Baseline, BaselineModel, saved_baseline
from .outcome import skipped
from .results import Ranking, Verification, ranking_of
from .text import read_text
from .verifier import Verifier


def verify_file(
    file: str | Path,
    options: VerifyOptions,
    passage: TextOptions,
    devices: DeviceOptions,
    reporter: Reporter,
) -> Verification:
    """Run `verify` on one GGUF."""
    return verify_files([file], options, passage, devices, reporter).files[0]


def verify_files(
    files: Sequence[str | Path],
    options: VerifyOptions,
    passage: TextOptions,
    devices: DeviceOptions,
    reporter: Reporter,
) -> Ranking:
    """Run `verify` on GGUFs of one model, and compare them. All are opened before any is run."""
    if not files:
        raise OptionError("There is no file to verify.", "Name one.")
    if files[1:] and options.save_logits and options.baseline is None:
        raise OptionError("With several files, --save-logits needs a --baseline.")
    checkpoint = options.origin and open_checkpoint(options.origin, reporter)
    if options.logits:
        oracle.require_transformers(checkpoint)
    models = [open_model(LocalFile(fetch_gguf(file, reporter))) for file in files]
    verifier = Verifier(checkpoint, devices, reporter, options.behaviour, options.logits)
    if not (loadable := [model for model in models if not why_unloadable(model)]):
        results = [verifier.judge(verifier.examine(model)) for model in models]
    elif options.baseline is not None:
        with ExitStack() as stack:
            path = fetch_gguf(options.baseline, reporter)
            baseline = _open_baseline(path, verifier, loadable, options, passage, stack)
            results = verifier.against(baseline, models, [options.max_kl] * len(models))
    elif options.save_logits:
        results = [_as_baseline(verifier, models[0], options, passage)]
    else:
        results = _alone(verifier, models, loadable, passage)
    return ranking_of([result.overruling(options.overruled_for("")) for result in results])


def _alone(
    verifier: Verifier, models: list[ModelFile], loadable: list[ModelFile], passage: TextOptions
) -> list[Verification]:
    """Verify files with no baseline. Any option about the text asks for their perplexity."""
    chunks = {}
    for model in loadable if passage != TextOptions() else ():
        (text := read_text(model, passage, verifier.reporter)).require_unseen_by(model)
        chunks[model] = text.chunks
    results = (verifier.judge(verifier.examine(each, chunks=chunks.get(each))) for each in models)
    unmeasured = skipped(limits.BASELINE, "It needs --baseline.")
    return [
        replace(result, steps=(*result.steps, unmeasured)) if model in loadable else result
        for model, result in zip(models, results, strict=True)
    ]


def _as_baseline(
    verifier: Verifier, model: ModelFile, options: VerifyOptions, passage: TextOptions
) -> Verification:
    """Verify a file, and save its own logits and replies."""
    assert options.save_logits
    devices, reporter = verifier.devices, verifier.reporter
    inputs = _inputs_beside(options, verifier, [model], passage)
    own = BaselineModel(model, read_text(model, passage, reporter), devices, reporter)
    found = verifier.examine(model)
    own.keep(own.exact(found.replies), options.save_logits, options.force, inputs)
    return verifier.judge(found)


def _open_baseline(
    path: Path,
    verifier: Verifier,
    models: list[ModelFile],
    options: VerifyOptions,
    passage: TextOptions,
    stack: ExitStack,
) -> Baseline:
    """Refuse whatever cannot be compared, and only then have the baseline reply."""
    keep, reporter = options.save_logits, verifier.reporter
    if is_saved_logits(path):
        if keep:
            raise OptionError(f"{path} is saved logits already, so leave out --save-logits.")
        baseline = saved_baseline(path, models[0], passage)
        for model in models:
            baseline.require_comparable(model)
        if options.behaviour and not baseline.replies:
            reporter.notice(
                f"{path} has no replies to today's cases, so behaviour is judged alone."
            )
        return baseline
    other = read_runnable(path)
    inputs = _inputs_beside(options, verifier, [*models, other], passage)
    source = BaselineModel(other, read_text(other, passage, reporter), verifier.devices, reporter)
    baseline = source.on_demand(
        passage, lambda: stack.enter_context(scratch_file("baseline.logits"))
    )
    for model in models:
        baseline.require_comparable(model)
    baseline.replies = source.reply() if options.behaviour else ()
    if keep:
        baseline.parts.append(source.keep(baseline.replies, keep, options.force, inputs))
    return baseline


def _inputs_beside(
    options: VerifyOptions, verifier: Verifier, models: list[ModelFile], passage: TextOptions
) -> list[LocalFile]:
    """Return the files that the logits are made from, and refuse now a bad place to save them."""
    inputs = [file for model in models for file in model.local_files]
    inputs += (LocalFile(path).opened() for path in input_paths(passage))
    if keep := options.save_logits:
        sources = verifier.checkpoint.sources if verifier.checkpoint else ()
        theirs = (file for each in sources for file in (*each.model_files(), *each.inputs.values()))
        require_apart([keep], [*inputs, *theirs])
        require_no_model(keep)
        check_output(keep, 0, options.force)
    return inputs
